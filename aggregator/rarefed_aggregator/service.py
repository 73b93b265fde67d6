"""The aggregator as a process: HTTP is always up; it runs runs only while it leads."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit

import structlog

from rarefed_aggregator import gateway
from rarefed_aggregator.access.authority import Authority
from rarefed_aggregator.access.sites import Sites
from rarefed_aggregator.access.tokens import Tokens
from rarefed_aggregator.api.app import create_app
from rarefed_aggregator.api.context import Leading, Service
from rarefed_aggregator.coordinator import Coordinator
from rarefed_aggregator.standby import Replica, Standby
from rarefed_aggregator.store.database import Database, default_url
from rarefed_aggregator.store.leadership import leading, sole_user
from rarefed_aggregator.store.runs import RunStore
from rarefed_shared.errors import InputError, RarefedError, UnavailableError
from rarefed_shared.service.files import write_private
from rarefed_shared.service.serving import HttpOptions, listen, serving
from rarefed_shared.wire.link import address

log = structlog.get_logger()

_LOOPBACK = "127.0.0.1"
_MIN_SECRET = 16


@dataclass(frozen=True)
class Options:
    state: Path
    database: str | None = None
    public_hosts: tuple[str, ...] = ()  # NAME or NAME:PORT, as sites dial them
    grpc_host: str | None = None
    grpc_port: int = 0
    replica_host: str | None = None  # where the other replicas reach this one
    http: HttpOptions = field(default_factory=HttpOptions)
    secret: str | None = field(default=None, repr=False)
    admin_token: str | None = field(default=None, repr=False)
    certificate_lifetime: timedelta = timedelta(days=365)

    @property
    def bind_host(self) -> str:
        """With no public name, no site elsewhere could be invited, so nothing else is exposed."""
        return self.grpc_host or ("0.0.0.0" if self.public_hosts else _LOOPBACK)


def _split(public_host: str) -> tuple[str, int | None]:
    try:
        parts = urlsplit("//" + public_host)
        if parts.hostname and parts.netloc == public_host and not parts.username:
            return parts.hostname.encode("idna").decode(), parts.port
    except ValueError:
        pass
    raise InputError(f'--public-host takes NAME or NAME:PORT, not "{public_host}".')


def _secret(options: Options) -> str:
    file = options.state / "secret.key"
    if options.secret is None and not file.exists():
        write_private(file, secrets.token_urlsafe(32).encode())
    return options.secret or file.read_text().strip()


@contextlib.asynccontextmanager
async def running(options: Options) -> AsyncIterator[tuple[Service, asyncio.Task[None]]]:
    """Starts the aggregator. Yields the service, and a task that ends only in a fatal error."""
    for name, value in (("SECRET", options.secret), ("ADMIN_TOKEN", options.admin_token)):
        if value is not None and len(value) < _MIN_SECRET:
            raise InputError(f"RAREFED_{name} needs at least {_MIN_SECRET} characters.")
    if options.replica_host and not (options.grpc_port and len(options.replica_host) <= 50):
        raise InputError("--replica-host takes up to 50 characters, and needs a fixed --grpc-port.")
    public = [_split(host) for host in options.public_hosts or (_LOOPBACK,)]
    options.state.mkdir(mode=0o700, parents=True, exist_ok=True)
    database = Database(options.database or default_url(options.state))
    service = Service(Standby(bool(options.replica_host), options.http))
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(database.engine.dispose)
        stack.enter_context(sole_user(database))
        listener = stack.enter_context(listen(options.http))
        gateway.check_port(options.bind_host, options.grpc_port)
        service.url = await stack.enter_async_context(
            serving(create_app(service), listener, options.http, options.state)
        )
        replica = Replica(options.replica_host or "", options.grpc_port, listener.getsockname()[1])
        task = asyncio.create_task(_keep_leading(options, public, database, service, replica))
        try:
            yield service, task
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)


async def serve(options: Options) -> None:
    async with running(options) as (_, task):
        await task


async def _keep_leading(
    options: Options,
    public: list[tuple[str, int | None]],
    database: Database,
    service: Service,
    replica: Replica,
) -> None:
    while True:
        try:
            service.why_not = "This aggregator is standing by: another leads the database."
            standing_by = service.standby.standing_by(options.bind_host, options.grpc_port)
            async with (
                leading(database, replica.name, standing_by) as lost,
                asyncio.TaskGroup() as tasks,
            ):
                await _lead(options, public, database, service, tasks, lost)
        except* UnavailableError as group:
            service.why_not = str(group.exceptions[0])
            log.warning("not leading", cause=service.why_not)
        except* RarefedError as group:
            raise group.exceptions[0] from None
        await asyncio.sleep(1)


async def _lead(
    options: Options,
    public: list[tuple[str, int | None]],
    database: Database,
    service: Service,
    tasks: asyncio.TaskGroup,
    lost: Callable[[], Awaitable[object]],
) -> None:
    authority = await asyncio.to_thread(Authority.stored, database, _secret(options))
    tokens = Tokens(database)
    await asyncio.to_thread(tokens.ensure_admin, options.state / "admin.token", options.admin_token)
    sites = Sites(database, authority, options.certificate_lifetime)
    coordinator = Coordinator(RunStore(database), sites, service.monitoring, tasks)
    await coordinator.resume_runs()
    names = list(dict.fromkeys([*(host for host, _ in public), "localhost", _LOOPBACK]))
    async with gateway.serving(
        address(options.bind_host, options.grpc_port),
        names,
        options.certificate_lifetime,
        authority,
        sites,
        coordinator,
    ) as port:
        addresses = tuple(address(host, stated or port) for host, stated in public)
        service.lead(Leading(coordinator, sites, tokens, addresses))
        log.info("aggregator ready", http=service.url, grpc=list(addresses))
        try:
            await lost()
        finally:
            service.stand_down()
