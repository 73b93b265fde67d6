"""Dialling out: enrolment, the stream that is reopened for ever, and certificate renewal."""

import asyncio
import itertools
import random
from collections.abc import Iterator
from datetime import UTC, datetime

import grpc
import structlog

from rarefed_node.control import ledger
from rarefed_node.link import doctor
from rarefed_node.link import identity as identities
from rarefed_node.link.identity import Identity, dial, expiry
from rarefed_node.state import NodeState
from rarefed_node.task_queue import Outbox, TaskQueue
from rarefed_proto.v1 import federation_pb2 as pb
from rarefed_proto.v1.federation_pb2_grpc import FederationServiceStub
from rarefed_shared import sums
from rarefed_shared.arrays import Tensors
from rarefed_shared.errors import InputError, RarefedError, UnavailableError
from rarefed_shared.notices import Ending, known
from rarefed_shared.wire import frames
from rarefed_shared.wire.invitation import Invitation
from rarefed_shared.wire.link import PATIENCE_SECONDS, PROTOCOL_VERSION

log = structlog.get_logger()

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 3.0
_REFUSED_PAUSE = 30.0  # when the aggregator answered, and said no
_MAX_TASK_BYTES = 5 * sums.MAX_BYTES  # a sum, and a run's tensors with a strategy's memory, twice
_REFUSALS = (
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.ABORTED,
)


def _pauses() -> Iterator[float]:
    """Jittered, so that sites that lost the link together do not come back together."""
    pause = _FIRST_PAUSE
    while True:
        yield pause * random.uniform(0.5, 1)
        pause = min(pause * 1.6, _LONGEST_PAUSE)


def _has_failed(sender: asyncio.Task[None]) -> bool:
    """For a cause of its own. After the link's end, reading tells the cause."""
    return not sender.cancelled() and frames.log_if_unforeseen(sender.exception())


class Uplink:
    def __init__(
        self, state: NodeState, task_queue: TaskQueue, addresses: tuple[str, ...], proxy: str | None
    ) -> None:
        self._state, self._tasks, self._addresses, self._proxy = state, task_queue, addresses, proxy
        self.identity = Identity.load(state.folder)
        self.connected = False
        self.status = "starting"
        self._unreachable = False
        self._address = ""
        state.monitoring.connected.set_function(lambda: self.connected)

    def enrolled(self) -> Identity:
        assert self.identity
        return self.identity

    def _note(self, status: str, unreachable: bool = False) -> None:
        self._unreachable = unreachable
        if status != self.status:
            self.status = status
            (log.info if self.connected else log.warning)("link", state=status)

    def _down(self, address: str, error: grpc.aio.AioRpcError) -> None:
        if error.code() in _REFUSALS:
            self._note(f"refused: {error.details()}")
        elif not self._unreachable:
            self._note(f"cannot reach {address}. `rarefed node doctor` finds the cause.", True)

    async def enrol(self, invitation: Invitation) -> None:
        """Waits for an aggregator that is down, but fails on one that says no."""
        key, signing_request = identities.enrolment_key(self._state.folder)
        request = pb.EnrolRequest(
            protocol_version=PROTOCOL_VERSION, signing_request=signing_request
        )
        with self._state.store.transaction() as db:
            ledger.record(db, None, "enrolment", [memoryview(signing_request)])
        addresses = itertools.cycle(self._addresses or invitation.addresses)
        for address, pause in zip(addresses, _pauses(), strict=False):
            if expiry(invitation) < datetime.now(UTC):
                raise InputError(
                    f"The invitation expired at {expiry(invitation):%Y-%m-%d %H:%M} UTC. Ask the "
                    "coordinator for a new one, or correct this machine's clock."
                )
            try:
                async with dial(invitation, address, self._proxy) as channel:
                    stub = FederationServiceStub(channel)
                    response = await stub.Enrol(request, timeout=PATIENCE_SECONDS)
            except grpc.aio.AioRpcError as error:
                details = error.details() or ""
                if error.code() in _REFUSALS:
                    raise InputError(details) from None
                if "CERTIFICATE_VERIFY_FAILED" in details or "verification" in details:
                    steps = doctor.examine(invitation, address, self._proxy)
                    if not (last := (await asyncio.to_thread(list, steps))[-1]).ok:
                        raise InputError(f"Cannot join at {address}: {last.detail}") from None
                self._down(address, error)
                await asyncio.sleep(pause)
            else:
                self.identity = Identity.issued(
                    self._state.folder, invitation, key, response.certificate
                )
                log.info("enrolled", site=invitation.site)
                return

    async def attend(self) -> None:
        pauses, addresses = _pauses(), self._addresses or self.enrolled().addresses
        for attempt, address in enumerate(itertools.cycle(addresses), 1):
            refused = False
            try:
                async with dial(self.enrolled(), address, self._proxy) as channel:
                    self._address = address
                    await self._stream(channel)
            except grpc.aio.AioRpcError as error:
                refused = error.code() in _REFUSALS
                self._down(address, error)
            except TimeoutError, asyncio.InvalidStateError, RarefedError:
                self._note(f"cannot reach {address}: it does not answer as an aggregator.", True)
            if self.connected:
                self.connected, pauses = False, _pauses()
                log.warning("link lost")
            if refused or attempt % len(addresses) == 0:
                await asyncio.sleep(_REFUSED_PAUSE if refused else next(pauses))

    async def _stream(self, channel: grpc.aio.Channel) -> None:
        call = FederationServiceStub(channel).Attend()
        outbox: Outbox = asyncio.Queue()

        async def next_reply() -> tuple[pb.NodeFrame, Tensors]:
            reply = await outbox.get()
            return reply.frame, reply.tensors

        async def send() -> None:
            await call.write(pb.NodeFrame(hello=pb.Hello(protocol_version=PROTOCOL_VERSION)))
            await frames.write_all(call.write, next_reply, pb.NodeFrame)

        sender = asyncio.create_task(send())
        sender.add_done_callback(lambda _: _has_failed(sender) and call.cancel())
        try:
            incoming = frames.watched(call, call.cancel)
            async for head, tensors in frames.messages(incoming, lambda _: _MAX_TASK_BYTES):
                if isinstance(tensors, InputError):
                    raise tensors
                match head.WhichOneof("subject"):
                    case "welcome":
                        self.connected = True
                        self._note(f"connected to {self._address}")
                        self._tasks.keep_only(set(head.welcome.run_ids))
                        self._tasks.prune(head.welcome.deleted_run_ids)
                    case "task":
                        self._tasks.take(head.task, tensors, outbox)
                    case "withdrawal":
                        ending = known(Ending, head.withdrawal.ending)
                        self._tasks.withdraw(head.withdrawal.run_id, ending)
                        self._tasks.prune([head.withdrawal.run_id] * head.withdrawal.deleted)
                del head, tensors
        except asyncio.CancelledError:
            raise TimeoutError from None  # the call was given up; `dial` tells if the task was
        finally:
            sender.cancel()
            await asyncio.gather(sender, return_exceptions=True)

    async def renew(self) -> None:
        """The open stream keeps its old certificate; the next one is dialled with the new."""
        pauses = _pauses()
        while True:
            identity = self.enrolled()
            self._state.monitoring.certificate_expiry.set(expiry(identity).timestamp())
            due = (identity.renew_at - datetime.now(UTC)).total_seconds()
            if due > 0 or not self.connected:
                await asyncio.sleep(min(due, 3600) if due > 0 else next(pauses))
                continue
            try:
                async with dial(identity, self._address, self._proxy) as channel:
                    stub = FederationServiceStub(channel)
                    response = await stub.Renew(pb.RenewRequest(), timeout=PATIENCE_SECONDS)
                self.identity = Identity.issued(
                    self._state.folder, identity, identity.key, response.certificate
                )
                log.info("certificate renewed")
            except grpc.aio.AioRpcError, OSError, UnavailableError:
                log.warning("certificate not renewed yet")
                await asyncio.sleep(_LONGEST_PAUSE + next(pauses))
