"""An HTTP API as both servers offer it: RFC 9457 errors, a body limit and probes."""

from collections.abc import Callable, Mapping
from http import HTTPStatus
from importlib.metadata import version
from typing import Annotated, Any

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
    RarefedError,
    UnauthorizedError,
    UnavailableError,
)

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
