"""A standby passes its traffic on to the leader, so that every replica can be ready.

A node's connection is relayed byte for byte, and so stays mutual TLS from end to end.
"""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

import httpx
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from rarefed_shared import documents
from rarefed_shared.service import http
from rarefed_shared.service.serving import HttpOptions

_PASSED_ON = b"rarefed-passed-on"  # two standbys may each take the other for the leader
_OWN_HEADERS = (b"host", b"connection", b"content-length", b"transfer-encoding", b"date", b"server")


class Replica(NamedTuple):
    """Where the other replicas reach one."""

    host: str
    grpc_port: int
    http_port: int

    @property
    def name(self) -> str:
        return " ".join(map(str, self))

    @classmethod
    def named(cls, name: str) -> Replica | None:
        match name.split():
            case [host, grpc_port, http_port] if (grpc_port + http_port).isdecimal():
                return cls(host, int(grpc_port), int(http_port))
        return None


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(1 << 18):
            writer.write(data)
            await writer.drain()


class Standby:
    def __init__(self, is_passing_on: bool, options: HttpOptions) -> None:
        self._is_passing_on, self._options = is_passing_on, options
        self.is_ready = False
        self.leader: Replica | None = None

    @contextlib.asynccontextmanager
    async def standing_by(self, host: str, port: int) -> AsyncIterator[Callable[[str], None]]:
        """Yields what to tell the leader's name. The gRPC port is free again afterwards."""
        if not self._is_passing_on:
            yield lambda _: None
            return
        writers: set[asyncio.StreamWriter] = set()

        async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            writers.add(writer)
            with contextlib.suppress(OSError), contextlib.closing(writer):
                if leader := self.leader:
                    far = await asyncio.open_connection(leader.host, leader.grpc_port)
                    await asyncio.gather(_copy(reader, far[1]), _copy(far[0], writer))
            writers.discard(writer)

        def follow(name: str) -> None:
            if (leader := Replica.named(name)) != self.leader:
                for writer in writers:
                    writer.transport.abort()
            self.leader, self.is_ready = leader, True

        server = await asyncio.start_server(relay, host, port)
        try:
            yield follow
        finally:
            follow("")
            self.is_ready = False
            server.close()

    def _trust(self) -> ssl.SSLContext | bool:
        """Replicas share a certificate, which is not for their own addresses."""
        if not self._options.tls_cert:
            return False
        context = ssl.create_default_context(cafile=self._options.tls_cert)
        context.check_hostname, context.verify_flags = False, ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    async def _answer(self, request: Request, leader: Replica) -> Response:
        body = b""
        async for part in request.stream():
            if len(body := body + part) > documents.MAX_BYTES:
                break  # the leader refuses it
        scope, scheme = request.scope, "https" if self._options.tls_cert else "http"
        path = scope["raw_path"] + b"?" * bool(scope["query_string"]) + scope["query_string"]
        url = httpx.URL(scheme=scheme, host=leader.host, port=leader.http_port, raw_path=path)
        headers = [pair for pair in scope["headers"] if pair[0] not in _OWN_HEADERS]
        timeout = httpx.Timeout(120, connect=5)
        client = httpx.AsyncClient(verify=self._trust(), trust_env=False, timeout=timeout)
        try:
            asked = client.build_request(
                request.method, url, headers=[*headers, (_PASSED_ON, b"1")], content=body
            )
            answer = await client.send(asked, stream=True)
        except httpx.TransportError:
            await client.aclose()
            return http.problem(502, "The leading aggregator did not answer this standby.")

        async def content() -> AsyncIterator[bytes]:
            try:
                async for part in answer.aiter_raw():
                    yield part
            finally:
                await client.aclose()

        own = {k: v for k, v in answer.headers.items() if k.encode() not in _OWN_HEADERS}
        return StreamingResponse(content(), answer.status_code, own)

    def middleware(self, app: ASGIApp) -> ASGIApp:
        async def passing_on(scope: Scope, receive: Receive, send: Send) -> None:
            is_first = _PASSED_ON not in dict(scope["headers"])
            own = app
            if self.leader and is_first and scope["path"].startswith("/v1/"):
                own = await self._answer(Request(scope, receive), self.leader)
            await own(scope, receive, send)

        return passing_on
