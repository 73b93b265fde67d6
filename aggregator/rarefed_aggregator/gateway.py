"""The gRPC port that nodes dial: mutual TLS, enrolment, and each site's stream."""

import asyncio
import contextlib
import socket
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import grpc
from cryptography import x509
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from rarefed_aggregator.access.authority import Authority
from rarefed_aggregator.access.sites import Sites
from rarefed_aggregator.coordinator import Coordinator
from rarefed_aggregator.links import Link
from rarefed_proto.v1 import federation_pb2 as pb
from rarefed_proto.v1 import federation_pb2_grpc as rpc
from rarefed_shared.errors import ConflictError, ForbiddenError, RarefedError
from rarefed_shared.wire import frames, keys
from rarefed_shared.wire.link import PROTOCOL_VERSION, SERVER_OPTIONS

Context = grpc.aio.ServicerContext[Any, Any]

_SERVICE = pb.DESCRIPTOR.services_by_name["FederationService"].full_name
_CODES = {
    403: grpc.StatusCode.PERMISSION_DENIED,
    409: grpc.StatusCode.ABORTED,
    422: grpc.StatusCode.INVALID_ARGUMENT,
}


@contextlib.asynccontextmanager
async def _call(context: Context, version: int) -> AsyncIterator[x509.Certificate]:
    """Yields the caller's certificate, and turns our errors into gRPC statuses."""
    if version != PROTOCOL_VERSION:
        await context.abort(
            grpc.StatusCode.FAILED_PRECONDITION,
            f"The node speaks protocol version {version} and the aggregator {PROTOCOL_VERSION}. "
            "Upgrade the older one.",
        )
    try:
        (pem,) = context.auth_context()["x509_pem_cert"]
        certificate = x509.load_pem_x509_certificate(pem)
        if certificate.not_valid_after_utc < datetime.now(UTC):  # TLS checked it only on connect
            raise ForbiddenError("The certificate has expired.")
        yield certificate
    except RarefedError as error:
        await context.abort(_CODES.get(error.status, grpc.StatusCode.UNAVAILABLE), str(error))


class _Federation(rpc.FederationServiceServicer):
    def __init__(self, sites: Sites, coordinator: Coordinator) -> None:
        self._sites, self._coordinator = sites, coordinator

    async def Enrol(self, request: pb.EnrolRequest, context: Context) -> pb.EnrolResponse:
        async with _call(context, request.protocol_version) as shown:
            pem = await asyncio.to_thread(self._sites.enrol, shown, request.signing_request)
        return pb.EnrolResponse(certificate=pem.encode())

    async def Renew(self, request: pb.RenewRequest, context: Context) -> pb.RenewResponse:
        async with _call(context, PROTOCOL_VERSION) as shown:
            pem = await asyncio.to_thread(self._sites.renew, shown)
        return pb.RenewResponse(certificate=pem.encode())

    async def Probe(self, request: pb.ProbeRequest, context: Context) -> pb.ProbeResponse:
        async with _call(context, request.protocol_version) as shown:
            await asyncio.to_thread(self._sites.identify, shown)
        return pb.ProbeResponse(time=time.time())

    async def Attend(  # type: ignore[override]  # it writes to the context instead of yielding
        self, incoming: AsyncIterator[pb.NodeFrame], context: Context
    ) -> None:
        first = await anext(incoming := aiter(incoming), pb.NodeFrame())
        async with _call(context, first.hello.protocol_version) as shown:
            async with self._coordinator.admitting:
                site = await asyncio.to_thread(self._sites.identify, shown)
                link, run_ids = self._coordinator.connect(site, keys.to_text(shown.public_key()))
            pumps = [
                asyncio.create_task(self._send(link, run_ids, context)),
                asyncio.create_task(self._listen(link, incoming)),
            ]
            try:
                ends: list[asyncio.Future[Any]] = [link.closed, *pumps]
                await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            finally:
                self._coordinator.disconnect(link)
                for pump in pumps:
                    pump.cancel()
                for end in await asyncio.gather(*pumps, return_exceptions=True):
                    frames.log_if_unforeseen(end)
            if link.closed.done():
                raise link.closed.result()

    async def _send(self, link: Link, run_ids: list[str], context: Context) -> None:
        welcome = pb.Welcome(run_ids=run_ids, deleted_run_ids=self._coordinator.deleted)
        await context.write(pb.AggregatorFrame(welcome=welcome))
        next_message = partial(link.next, self._coordinator.message_for)
        await frames.write_all(context.write, next_message, pb.AggregatorFrame)

    async def _listen(self, link: Link, incoming: AsyncIterator[pb.NodeFrame]) -> None:
        room_for = self._coordinator.room_for
        incoming = frames.watched(incoming, lambda: link.close(RarefedError("The link is silent.")))
        async for head, tensors in frames.messages(incoming, lambda f: room_for(f.answer.ticket)):
            self._coordinator.receive(link, head, tensors)
            del head, tensors  # or an idle stream would keep the site's last update in memory


def _credentials(
    authority: Authority, hosts: Sequence[str], lifetime: timedelta
) -> grpc.ServerCredentials:
    """The server's key lives in memory only. A handshake replaces it once it has aged."""

    def fresh() -> grpc.ServerCertificateConfiguration:
        key = keys.new_key()
        pem = keys.certificate_pem(authority.for_server(key.public_key(), hosts, lifetime))
        pair = (keys.key_pem(key).encode(), pem.encode())
        return grpc.ssl_server_certificate_configuration([pair], authority.pem.encode())

    issued = datetime.now(UTC)

    def rotate() -> grpc.ServerCertificateConfiguration | None:
        nonlocal issued
        if datetime.now(UTC) - issued < lifetime / 3:
            return None
        issued = datetime.now(UTC)
        return fresh()

    fetcher: Callable[[], Any] = rotate
    return grpc.dynamic_ssl_server_credentials(fresh(), fetcher, require_client_authentication=True)


@contextlib.contextmanager
def _naming_the_port(address: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is taken"
        raise ConflictError(
            f"Cannot serve gRPC on {address}: {cause}. Choose another with --grpc-port."
        ) from None


def check_port(host: str, port: int) -> None:
    """Fails at start-up, also on a standby, and with the cause, which gRPC would not give."""
    with _naming_the_port(f"{host}:{port}"):
        family, _, _, _, address = socket.getaddrinfo(host, port)[0]
        socket.create_server(address, family=family).close()


@contextlib.asynccontextmanager
async def serving(
    address: str,
    hosts: Sequence[str],
    lifetime: timedelta,
    authority: Authority,
    sites: Sites,
    coordinator: Coordinator,
) -> AsyncIterator[int]:
    """Serves during the block, and yields the port."""
    server = grpc.aio.server(options=SERVER_OPTIONS)
    rpc.add_FederationServiceServicer_to_server(_Federation(sites, coordinator), server)
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    await checks.set(_SERVICE, health_pb2.HealthCheckResponse.SERVING)
    with _naming_the_port(address):
        port = server.add_secure_port(address, _credentials(authority, hosts, lifetime))
    await server.start()
    try:
        yield port
    finally:
        for link in coordinator.links.values():
            link.close(RarefedError("The aggregator is stopping."))
        await server.stop(grace=1)
