"""A TCP relay on loopback, which can be an HTTP CONNECT proxy, be slow, and go silent."""

import contextlib
import math
import queue
import socket
import socketserver
import threading
import time


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections to one port of this machine, and to nowhere else."""

    daemon_threads, block_on_close = True, False

    def __init__(self, port, connect=False, rate=math.inf, delay=0):
        """`rate` is in bytes a second, each way, behind a buffer without end."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target, self.connect, self.port = port, connect, self.server_address[1]
        self.rate, self.delay, self.heads, self.passed = rate, delay, [], 0
        self.requests, self.epoch, self.silent = [], 0, False
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def partition(self):
        """Drops every byte from now on, without closing anything, as a dead VPN does."""
        self.silent, self.epoch = True, self.epoch + 1

    def heal(self):
        self.silent = False


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        relay, epoch = self.server, None if self.server.silent else self.server.epoch
        if relay.connect:
            head = b""
            while not head.endswith(b"\r\n\r\n"):
                if not (byte := self.request.recv(1)):
                    return
                head += byte
            relay.heads.append(head.decode())
            relay.requests.append(head.split(b"\r\n")[0].decode())
            if f":{relay.target} " not in relay.requests[-1]:
                self.request.sendall(b"HTTP/1.1 403 Forbidden\r\n\r\n")
                return
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")

        def fill(source, buffer):
            with contextlib.suppress(OSError):
                while data := source.recv(4096 if relay.rate < math.inf else 1 << 18):
                    buffer.put((time.monotonic() + relay.delay, data))
            buffer.put((0, b""))

        def pump(source, sink):
            buffer = queue.SimpleQueue()
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=fill, args=(source, buffer), daemon=True).start()
            with contextlib.suppress(OSError):
                for due, data in iter(buffer.get, (0, b"")):
                    time.sleep(max(due - time.monotonic(), 0) + len(data) / relay.rate)
                    if relay.epoch == epoch:
                        sink.sendall(data)
                        relay.passed += len(data)
            with contextlib.suppress(OSError):
                if relay.epoch == epoch:
                    sink.shutdown(socket.SHUT_RDWR)

        with (
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", relay.target)) as far,
        ):
            back = threading.Thread(target=pump, args=(far, self.request), daemon=True)
            back.start()
            pump(self.request, far)
            back.join()
