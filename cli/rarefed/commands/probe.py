"""`rarefed probe`: a container's health check. It loads nothing but the standard library."""

import http.client
import ssl
from typing import Annotated
from urllib.parse import urlsplit

import typer

from rarefed.commands.options import State
from rarefed_shared.errors import UnavailableError


def probe(
    state: State,
    alive: Annotated[bool, typer.Option("--alive", help="Ask /healthz, not /readyz.")] = False,
) -> None:
    """Succeed if the service on this state folder is ready."""
    url = urlsplit((state / "http.url").read_text())
    connection = http.client.HTTPConnection(url.netloc, timeout=5)
    if url.scheme == "https":  # no token is sent, and the certificate is for another name
        unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        unchecked.check_hostname, unchecked.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection(url.netloc, timeout=5, context=unchecked)
    try:
        connection.request("GET", "/healthz" if alive else "/readyz")
        response = connection.getresponse()
    except OSError as error:
        raise UnavailableError(f"{url.geturl()} does not answer: {error}.") from None
    if response.status != 200:
        raise UnavailableError(response.read().decode())
