"""Settings that both ends of the gRPC link must share."""

PROTOCOL_VERSION = 2

# An idle link is pinged this often and is given as long again to reply, so that a silent link
# is noticed within twice this time. Both ends' options come from this one figure: a server ejects
# clients that ping more often than it was told to expect.
KEEPALIVE_SECONDS = 10

Options = list[tuple[str, int | str]]

_BOTH: Options = [
    ("grpc.keepalive_time_ms", KEEPALIVE_SECONDS * 1000),
    ("grpc.keepalive_timeout_ms", KEEPALIVE_SECONDS * 1000),
    ("grpc.http2.ping_timeout_ms", KEEPALIVE_SECONDS * 1000),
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
    ("grpc.http2.min_ping_interval_without_data_ms", KEEPALIVE_SECONDS * 500),
    ("grpc.so_reuseport", 0),  # or a second server would silently share a taken port
]
