"""A TCP relay on loopback, which can be an HTTP CONNECT proxy and can go silent."""

import contextlib
import socket
import socketserver
import threading


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections to one port of this machine, and to nowhere else."""

    daemon_threads, block_on_close = True, False

    def __init__(self, port, connect=False):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target, self.connect, self.port = port, connect, self.server_address[1]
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
            relay.requests.append(head.split(b"\r\n")[0].decode())
            if f":{relay.target} " not in relay.requests[-1]:
                self.request.sendall(b"HTTP/1.1 403 Forbidden\r\n\r\n")
                return
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")

        def pump(source, sink):
            with contextlib.suppress(OSError):
                while data := source.recv(65536):
                    if relay.epoch == epoch:
                        sink.sendall(data)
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
