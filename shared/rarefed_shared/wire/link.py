"""Settings that both ends of the gRPC link must share.

Frames show that a link lives. gRPC's own pings cannot, since on a slow link their replies queue
behind the data, and it takes no other bytes for a sign of life. They only clear away connections.
"""

PROTOCOL_VERSION = 2

HEARTBEAT_SECONDS = 4  # an end with nothing to send sends an empty frame this often
PATIENCE_SECONDS = 24  # for the next frame, and for any short call
SLOWEST_BYTES = 4000  # a second. A large frame is announced, and gets this much longer

_PING_SECONDS, _LONGEST_QUEUE_SECONDS = 60, 1800

Options = list[tuple[str, int | str]]

_BOTH: Options = [
    ("grpc.keepalive_time_ms", _PING_SECONDS * 1000),
    ("grpc.keepalive_timeout_ms", _LONGEST_QUEUE_SECONDS * 1000),
    ("grpc.http2.ping_timeout_ms", _LONGEST_QUEUE_SECONDS * 1000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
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
