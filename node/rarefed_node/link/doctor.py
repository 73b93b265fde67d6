"""Walks a connection one step at a time, and names the step that fails."""

import asyncio
import http.client
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import urlsplit

import grpc

from rarefed_node.link import proxy as proxies
from rarefed_node.link.identity import Identity, dial, expiry
from rarefed_proto.v1 import federation_pb2 as pb
from rarefed_proto.v1.federation_pb2_grpc import FederationServiceStub
from rarefed_shared.errors import InputError
from rarefed_shared.wire.invitation import Invitation
from rarefed_shared.wire.link import PROTOCOL_VERSION

_TIMEOUT = 10
_MAX_SKEW_SECONDS = 300
_NOT_YET_VALID, _EXPIRED, _WRONG_NAME, _WRONG_ADDRESS = 9, 10, 62, 64  # OpenSSL's X509_V_ERR codes


class Finding(NamedTuple):
    step: str
    ok: bool
    detail: str


def examine(credential: Invitation, address: str, proxy: str | None) -> Iterator[Finding]:
    """Findings in order. The first that is not ok is the last."""
    for finding in _steps(credential, address, proxy):
        yield finding
        if not finding.ok:
            return


def _steps(credential: Invitation, address: str, stated_proxy: str | None) -> Iterator[Finding]:
    try:
        target = urlsplit("//" + address)
        host, port = target.hostname or "", target.port or 443
    except ValueError:
        yield Finding("address", False, "give it as HOST:PORT.")
        return
    try:
        proxy = proxies.for_address(address, stated_proxy)
    except InputError as error:
        yield Finding("proxy", False, str(error))
        return
    first_host, first_port = (proxy.host, proxy.port) if proxy else (host, port)
    first = f"the proxy {proxy}" if proxy else address
    try:
        addresses = socket.getaddrinfo(first_host, first_port, type=socket.SOCK_STREAM)
    except OSError as error:
        yield Finding("name look-up", False, f"{first_host} does not resolve: {error.strerror}.")
        return
    yield Finding("name look-up", True, f"{first_host} is {addresses[0][4][0]}")
    try:
        socket.create_connection((first_host, first_port), _TIMEOUT).close()
    except OSError as error:
        cause = error.strerror or "no answer"
        remedy = "Check that it is running, and that the firewall lets this port out."
        yield Finding("proxy" if proxy else "TCP", False, f"{first}: {cause}. {remedy}")
    yield Finding("TCP", True, f"{first} accepts connections")

    with closing(http.client.HTTPConnection(first_host, first_port, _TIMEOUT)) as link:
        if proxy:
            link.set_tunnel(host, port, proxy.headers)
        try:
            link.connect()
        except (OSError, http.client.HTTPException) as error:
            yield Finding("proxy", False, f"{first} did not open a tunnel to {address}: {error}")
        yield Finding(
            "proxy", True, f"{first} opened a tunnel" if proxy else "none is used for this address"
        )
        yield _handshake(link.sock, host, credential)

    if (end := expiry(credential)) < datetime.now(UTC):
        remedy = "If this machine's clock is right, ask the coordinator for a new invitation."
        yield Finding("identity", False, f"its certificate expired on {end:%Y-%m-%d}. {remedy}")
    if isinstance(credential, Identity):
        yield from asyncio.run(_probe(credential, address, stated_proxy))


def _handshake(connection: socket.socket, host: str, credential: Invitation) -> Finding:
    context = ssl.create_default_context(cadata=credential.authority)
    context.set_alpn_protocols(["h2"])
    try:
        context.wrap_socket(connection, server_hostname=host).close()
    except ssl.SSLCertVerificationError as error:
        if error.verify_code in (_NOT_YET_VALID, _EXPIRED):
            now = f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
            return Finding(
                "clock", False, f"the {error.verify_message} at {now}. Check both clocks."
            )
        if error.verify_code in (_WRONG_NAME, _WRONG_ADDRESS):
            remedy = f"The coordinator must add `--public-host {host}`."
            return Finding("TLS name", False, f"the certificate is not for {host}. {remedy}")
        cause = "This is another server, or something on the way inspects TLS."
        return Finding("TLS", False, f"the certificate is not from this federation. {cause}")
    except OSError:
        return Finding("TLS", False, "the port does not speak TLS. Is it the gRPC port?")
    return Finding("TLS name", True, f"the certificate is the federation's, and is for {host}")


async def _probe(identity: Identity, address: str, proxy: str | None) -> list[Finding]:
    request = pb.ProbeRequest(protocol_version=PROTOCOL_VERSION)
    try:
        async with dial(identity, address, proxy) as channel:
            response = await FederationServiceStub(channel).Probe(request, timeout=_TIMEOUT)
    except grpc.aio.AioRpcError as error:
        step = "version" if error.code() == grpc.StatusCode.FAILED_PRECONDITION else "identity"
        return [Finding(step, False, error.details() or "the aggregator did not answer")]
    skew = abs(time.time() - response.time)
    return [
        Finding("version", True, f"both speak protocol {PROTOCOL_VERSION}"),
        Finding("identity", True, f"{identity.site}, until {expiry(identity):%Y-%m-%d}"),
        Finding("clock", skew < _MAX_SKEW_SECONDS, f"{skew:.0f} s from the aggregator's"),
    ]
