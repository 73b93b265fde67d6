"""An HTTP API as both servers offer it: RFC 9457 errors, a body limit, probes and safe binding."""

import asyncio
import contextlib
import ipaddress
import socket
import ssl
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rarefed_shared.documents import describe
from rarefed_shared.errors import (
    ConflictError,
    InputError,
    RarefedError,
    UnauthorizedError,
    UnavailableError,
)
from rarefed_shared.service.files import write_private

RENEWAL_SECONDS = 5  # between two looks at the certificate's file
_PROBLEM_TYPE = "application/problem+json"


class Problem(BaseModel):
    """An error, as RFC 9457 lays it out."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    text = detail.encode(errors="replace").decode()
    body = Problem(title=HTTPStatus(status).phrase, status=status, detail=text).model_dump()
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return JSONResponse(body, status, {**challenge, **(headers or {})}, _PROBLEM_TYPE)


_CONTENT = {_PROBLEM_TYPE: {"schema": Problem.model_json_schema()}}
PROBLEMS: dict[int | str, dict[str, Any]] = {
    "4XX": {"content": _CONTENT, "description": "The request is at fault, as `detail` says."},
    422: {"content": _CONTENT, "description": "The input is not valid, as `detail` says."},
    503: {"content": _CONTENT, "description": "The service cannot do this now. Try again."},
}
ZIP: dict[int | str, dict[str, Any]] = {
    200: {"content": {"application/zip": {}}, "description": "The model's folder, zipped."}
}
BYTES: dict[int | str, dict[str, Any]] = {200: {"content": {"application/octet-stream": {}}}}

# For a route that parses the study itself, because it may be YAML.
_STUDY = {"schema": {"$ref": "#/components/schemas/Study"}}
STUDY_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/json": _STUDY, "application/yaml": _STUDY},
    }
}


async def _bearer_token(
    given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> str:
    if given is None:
        raise UnauthorizedError("Send a token as `Authorization: Bearer TOKEN`.")
    return given.credentials


BearerToken = Annotated[str, Depends(_bearer_token)]


class _Bodies:
    """Limits a body's size, which FastAPI's own option would refuse in plain text.

    It also ignores the stated type, so that a plain `curl -d` works. That is safe from cross-site
    forms, because no cookie can stand in for a token.
    """

    def __init__(self, app: ASGIApp, limit: int) -> None:
        self.app, self.limit = app, limit

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        size = 0
        scope["headers"] = [pair for pair in scope["headers"] if pair[0] != b"content-type"]

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > self.limit:
                raise HTTPException(413, f"The body is over the limit of {self.limit >> 20} MiB.")
            return message

        await self.app(scope, counted, send)


def create_app(
    title: str, description: str, max_body: int, not_ready: Callable[[], str | None]
) -> FastAPI:
    """`not_ready` gives the reason why the service should get no traffic, if there is one."""
    app = FastAPI(
        title=title,
        description=description,
        version=version("rarefed"),
        strict_content_type=False,
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
        docs_url=None,  # its own viewer loads from outside
        redoc_url=None,
        # Telemetry would hand request bodies and exception texts to whatever exporter is installed.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.add_middleware(_Bodies, limit=max_body)

    @app.exception_handler(RarefedError)
    async def _ours(_: Request, error: RarefedError) -> Response:
        return problem(error.status, str(error))

    @app.exception_handler(HTTPException)
    async def _http(_: Request, error: HTTPException) -> Response:
        return problem(error.status_code, error.detail, error.headers)

    @app.exception_handler(RequestValidationError)
    async def _invalid(_: Request, error: RequestValidationError) -> Response:
        return problem(422, describe(error.errors()))

    @app.exception_handler(Exception)
    async def _unforeseen(_request: Request, _error: Exception) -> Response:
        return problem(500, "The server met an internal error. Its log says where.")

    @app.get("/healthz", tags=["probes"])
    async def healthz() -> dict[str, str]:
        """The process is alive."""
        return {"status": "ok"}

    @app.get("/readyz", tags=["probes"], responses={503: PROBLEMS[503]})
    async def readyz() -> dict[str, str]:
        """The service can do its work."""
        if reason := not_ready():
            raise UnavailableError(reason)
        return {"status": "ready"}

    return app


def metrics_response(registry: CollectorRegistry) -> Response:
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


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
        family, _, _, _, address = socket.getaddrinfo(options.host, options.port)[0]
        exposed = not ipaddress.ip_address(address[0]).is_loopback
        if exposed and not (options.tls_cert or options.behind_proxy):
            raise InputError(
                f"HTTP on {options.host} would carry tokens in the clear. Give --tls-cert and "
                "--tls-key, or --behind-proxy if a proxy in front provides TLS."
            )
        listener = socket.create_server(address, family=family)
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
    host = f"[{host}]" if ":" in host else host
    url = f"http{'s' if options.tls_cert else ''}://{host}:{listener.getsockname()[1]}"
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
