"""Settings that both ends of the gRPC link must share.

Any byte that arrives shows that a link lives. A ping's reply would not do, since on a slow link it
queues behind the data. An end that only sends gets its bytes from the other's heartbeats.
"""

PROTOCOL_VERSION = 2

HEARTBEAT_SECONDS = 4  # an end with nothing to send sends an empty frame this often
PATIENCE_SECONDS = 20  # for the first byte after a ping, and for any short call

_PING_SECONDS = 6  # of silence, after which an end pings
_LONGEST_QUEUE_SECONDS = 1800  # for a ping's own reply

Options = list[tuple[str, int | str]]

_BOTH: Options = [
    ("grpc.keepalive_time_ms", _PING_SECONDS * 1000),
    ("grpc.keepalive_timeout_ms", PATIENCE_SECONDS * 1000),
    ("grpc.http2.ping_timeout_ms", _LONGEST_QUEUE_SECONDS * 1000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    # A probe of the bandwidth is a ping too, and no other is sent while it is stuck in a queue.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 8 << 20),
]
CLIENT_OPTIONS: Options = [
    *_BOTH,
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_receive_message_length", 32 << 20),  # the brief of the largest study is not chunked
]
SERVER_OPTIONS: Options = [
    *_BOTH,
    ("grpc.http2.min_ping_interval_without_data_ms", _PING_SECONDS * 500),  # or it ejects clients
    ("grpc.so_reuseport", 0),  # or a second server would silently share a taken port
]


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
