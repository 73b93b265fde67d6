"""Serving an HTTP API: safe binding, TLS, and its renewal."""

import asyncio
import contextlib
import ipaddress
import socket
import ssl
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from rarefed_shared.errors import (
    ConflictError,
    InputError,
)
from rarefed_shared.service.files import write_private
from rarefed_shared.wire.link import address

RENEWAL_SECONDS = 5  # between two looks at the certificate's file


@dataclass(frozen=True)
class HttpOptions:
    host: str = "127.0.0.1"
    port: int = 0
    tls_cert: Path | None = None
    tls_key: Path | None = None
    behind_proxy: bool = False


def listen(options: HttpOptions) -> socket.socket:
    """Takes the port before anything else starts, so that a taken one fails at once."""
    if (options.tls_cert is None) != (options.tls_key is None):
        raise InputError("Give --tls-cert and --tls-key together.")
    try:
        family, _, _, _, place = socket.getaddrinfo(options.host, options.port)[0]
        exposed = not ipaddress.ip_address(place[0]).is_loopback
        if exposed and not (options.tls_cert or options.behind_proxy):
            raise InputError(
                f"HTTP on {options.host} would carry tokens in the clear. Give --tls-cert and "
                "--tls-key, or --behind-proxy if a proxy in front provides TLS."
            )
        listener = socket.create_server(place, family=family)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    except OSError as error:
        raise ConflictError(
            f"Cannot serve HTTP on {options.host}:{options.port}: {error.strerror}. "
            "Choose another with --http-port or --http-host."
        ) from None
    return listener


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the service that owns this server decides when to stop


async def _follow_renewals(context: ssl.SSLContext, certificate: Path, key: Path | None) -> None:
    """A pair that is half written, or does not match yet, leaves the old one in place."""
    served = b""
    while True:
        with contextlib.suppress(OSError):
            if (content := certificate.read_bytes()) != served:
                for one in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), context):
                    one.load_cert_chain(certificate, key)
                served = content
        await asyncio.sleep(RENEWAL_SECONDS)


@contextlib.asynccontextmanager
async def serving(
    app: FastAPI, listener: socket.socket, options: HttpOptions, state: Path
) -> AsyncIterator[str]:
    """Serves `app` during the block. Yields its URL, which it also writes to `state/http.url`."""
    config = uvicorn.Config(
        app,
        ssl_certfile=options.tls_cert,
        ssl_keyfile=options.tls_key,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=3,
    )
    try:
        config.load()
    except OSError as error:
        raise InputError(f"Cannot use --tls-cert and --tls-key: {error.strerror}.") from None
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(options.host, options.host)
    url = f"http{'s' if options.tls_cert else ''}://{address(host, listener.getsockname()[1])}"
    server = _Server(config)
    task = asyncio.create_task(server.serve([listener]))
    renewals = None
    if config.ssl and options.tls_cert:
        renewals = asyncio.create_task(
            _follow_renewals(config.ssl, options.tls_cert, options.tls_key)
        )
    try:
        write_private(state / "http.url", url.encode())
        yield url
    finally:
        server.should_exit = True
        if renewals:
            renewals.cancel()
        await task
