"""HTTP to either service, with problems raised as Rarefed's own errors."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from rarefed_shared.errors import InputError, UnauthorizedError, UnavailableError, error_for


def path(*parts: str) -> str:
    """A route under /v1. A name stays one segment, whatever it holds."""
    return "/v1/" + "/".join(quote(part, safe="").replace(".", "%2E") for part in parts)


class Transport:
    def __init__(self, url: str, token: str | None) -> None:
        token = (token or "").strip()
        if not token:
            raise UnauthorizedError("No token was given. Set RAREFED_TOKEN, or pass --token.")
        if not (token.isascii() and token.isprintable()):
            raise UnauthorizedError("The token has characters that no token has. Copy it again.")
        try:
            base = httpx.URL(url)
        except httpx.InvalidURL:
            base = httpx.URL()
        if base.scheme not in ("http", "https") or not base.host:
            raise InputError(f'"{url}" is not a URL such as http://127.0.0.1:8000.')
        self.url = url
        self._http = httpx.Client(
            base_url=base,
            headers={"Authorization": f"Bearer {token}"},
            timeout=httpx.Timeout(120, connect=10),
            verify=ssl.create_default_context() if base.scheme == "https" else False,
            trust_env=base.host not in ("127.0.0.1", "localhost", "::1"),  # no proxy for loopback
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    @contextmanager
    def _open(self, method: str, route: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, route, **options) as response:
                if not response.is_success:
                    response.read()
                    raise error_for(response.status_code, self._detail(response))
                yield response
        except httpx.TransportError as error:
            raise UnavailableError(
                f"Cannot reach {self.url}: {error}. Is it running, and is RAREFED_URL right?"
            ) from None

    def _detail(self, response: httpx.Response) -> str:
        if response.headers.get("content-type") == "application/problem+json":
            return str(response.json()["detail"])
        return f"{self.url} answered {response.status_code} {response.reason_phrase}."

    def _send(self, method: str, route: str, **options: Any) -> httpx.Response:
        with self._open(method, route, **options) as response:
            response.read()
            return response

    def _one[M: BaseModel](self, kind: type[M], method: str, route: str, **options: Any) -> M:
        return kind.model_validate_json(self._send(method, route, **options).content)

    def _all[M: BaseModel](self, kind: type[M], route: str, **query: str | int) -> Iterator[M]:
        """Every item of a paged list, fetching pages as they are needed."""
        while True:
            response = self._send("GET", route, params=query or None)
            yield from map(kind.model_validate, response.json())
            if "next" not in response.links:
                return
            route, query = response.links["next"]["url"], {}
