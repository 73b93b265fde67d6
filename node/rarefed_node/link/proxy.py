"""Which proxy a node dials through. The link and the doctor both go by this, and gRPC's own
reading of the environment is turned off, since it ignores what it does not understand."""

import base64
import contextlib
import ipaddress
import os
from typing import NamedTuple
from urllib.parse import unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from rarefed_shared.errors import InputError
from rarefed_shared.wire import link

_PROXIES = ("grpc_proxy", "https_proxy", "HTTPS_PROXY", "http_proxy")
_EXCEPTIONS = ("no_proxy", "NO_PROXY")


class Proxy(NamedTuple):
    host: str
    port: int
    headers: dict[str, str]

    def __str__(self) -> str:
        return link.address(self.host, self.port)


def _first_set(names: tuple[str, ...]) -> tuple[str, str]:
    return next(((name, os.environ[name]) for name in names if os.environ.get(name)), ("", ""))


def _is_exempt(address: str) -> bool:
    host, listed = urlsplit("//" + address).hostname or "", _first_set(_EXCEPTIONS)[1]
    for entry in ("127.0.0.0/8", "::1", *listed.split(",")):
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return host == "localhost" or bool(proxy_bypass_environment(address, {"no": listed}))


def _parsed(where: str, text: str) -> Proxy:
    """An error does not quote the text, which may hold a password."""
    try:
        url = urlsplit(text.strip() if "://" in text else f"http://{text.strip()}")
        host, port = url.hostname, url.port or 80
    except ValueError:
        host = None
    if not host:
        raise InputError(f"{where} is not a proxy's address, such as http://proxy:3128.")
    if url.scheme != "http":
        raise InputError(
            f"{where} names a proxy that speaks {url.scheme}, and a node needs a plain CONNECT. "
            "Give `--proxy http://HOST:PORT`: what goes through it is TLS anyway."
        )
    login = base64.b64encode(
        f"{unquote(url.username or '')}:{unquote(url.password or '')}".encode()
    )
    headers = {"Proxy-Authorization": f"Basic {login.decode()}"} if url.username else {}
    return Proxy(host, port, headers)


def for_address(address: str, stated: str | None) -> Proxy | None:
    """A stated proxy is always used. The environment's is not for this machine or `no_proxy`."""
    if stated:
        return _parsed("--proxy", stated)
    name, text = _first_set(_PROXIES)
    return _parsed(name, text) if text and not _is_exempt(address) else None


def channel_options(proxy: Proxy | None) -> link.Options:
    if not proxy:
        return [("grpc.enable_http_proxy", 0)]
    os.environ["no_grpc_proxy"] = "invalid"  # noqa: SIM112  # no host, and it hides no_proxy
    headers = [("grpc.http_connect_headers", f"{k}:{v}") for k, v in proxy.headers.items()]
    return [("grpc.http_proxy", f"http://{proxy}"), *headers]
