"""The node as a process: its own API, its link and its worker."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path

import structlog

from rarefed_node import site_file
from rarefed_node.api import create_app
from rarefed_node.link import proxy
from rarefed_node.link.uplink import Uplink
from rarefed_node.responder import Responder
from rarefed_node.state import NodeState
from rarefed_node.task_queue import TaskQueue
from rarefed_node.training.trainer import Trainer
from rarefed_shared.errors import InputError, RarefedError
from rarefed_shared.model.file import Card
from rarefed_shared.plan.messages import Brief, Report
from rarefed_shared.plan.proof import Proof
from rarefed_shared.service.files import exclusive
from rarefed_shared.service.serving import HttpOptions, listen, serving
from rarefed_shared.wire.invitation import Invitation

log = structlog.get_logger()


@dataclass(frozen=True)
class Options:
    site_file: Path
    state: Path
    join: str | None = field(default=None, repr=False)
    addresses: tuple[str, ...] = ()  # in place of the invitation's
    proxy: str | None = field(default=None, repr=False)
    http: HttpOptions | None = field(default_factory=HttpOptions)  # None: no API
    # Shared by the nodes of one process. All at work at once, they would starve their links.
    turn: asyncio.Semaphore | None = None


@contextlib.asynccontextmanager
async def running(options: Options) -> AsyncIterator[asyncio.Task[None]]:
    """Starts the node. Yields a task that ends only in a fatal error."""
    source = site_file.load(options.site_file).source
    if isinstance(source, Path) and not source.exists():
        raise InputError(f"The site's source {source} does not exist.")
    options.state.mkdir(mode=0o700, parents=True, exist_ok=True)
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(exclusive(options.state / "node.lock", "node"))
        state = NodeState(options.site_file, options.state)
        stack.callback(state.store.close)
        task_queue = TaskQueue(Responder(state))
        uplink = Uplink(state, task_queue, options.addresses, options.proxy)
        if not (uplink.identity or options.join):
            raise InputError("This node has not joined yet. Give its invitation with --join TOKEN.")
        credential = uplink.identity or Invitation.from_token(options.join or "")
        for address in options.addresses or credential.addresses:
            proxy.for_address(address, options.proxy)  # a wrong one is refused now
        invitation = None if uplink.identity else credential
        ready = asyncio.Event()
        if options.http:
            starting = "The node is enrolling or compiling its engine."
            app = create_app(
                state, task_queue, uplink, lambda: None if ready.is_set() else starting
            )
            listener = stack.enter_context(listen(options.http))
            url = await stack.enter_async_context(
                serving(app, listener, options.http, options.state)
            )
            log.info("node listening", http=url)
        task = asyncio.create_task(
            _work(state, task_queue, uplink, invitation, ready, options.turn)
        )
        try:
            yield task
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)


async def _work(
    state: NodeState,
    task_queue: TaskQueue,
    uplink: Uplink,
    invitation: Invitation | None,
    ready: asyncio.Event,
    turn: asyncio.Semaphore | None,
) -> None:
    if invitation:
        await uplink.enrol(invitation)
    await asyncio.to_thread(Trainer.for_site(state.site_file()).warm_up)
    for model in (Brief, Proof, Report, Card):  # or the first run would wait for their schemas
        model.model_rebuild()
    ready.set()
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(task_queue.serve(uplink.enrolled, turn))
            tasks.create_task(uplink.attend())
            tasks.create_task(uplink.renew())
    except* RarefedError as group:
        raise group.exceptions[0] from None


async def serve(options: Options) -> None:
    async with running(options) as task:
        await task
