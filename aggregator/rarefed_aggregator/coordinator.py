"""Joins the active runs to the connected sites, and carries out operators' commands."""

import asyncio
import secrets
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from importlib.metadata import version

import structlog

from rarefed_aggregator.access.sites import Sites
from rarefed_aggregator.driver import Command, Driver
from rarefed_aggregator.links import Link, Message
from rarefed_aggregator.monitoring import Monitoring
from rarefed_aggregator.run import commands, given
from rarefed_aggregator.run.state import Arrays, Change, RunRecord
from rarefed_aggregator.store.runs import AuditedAction, RunStore, Stored
from rarefed_proto.v1 import federation_pb2 as pb
from rarefed_shared import views
from rarefed_shared.arrays import Tensors
from rarefed_shared.errors import (
    ConflictError,
    ForbiddenError,
    InputError,
    NotFoundError,
    UnavailableError,
)
from rarefed_shared.model.file import Model
from rarefed_shared.notices import Hold, HoldCode, Notice, known
from rarefed_shared.study import Study

log = structlog.get_logger()

MAX_ACTIVE_RUNS = 100
_MAX_REASON = 4000
_TOLD_DELETIONS = 5000  # to a node when it connects
_VERSION = version("rarefed")


class Coordinator:
    def __init__(
        self, store: RunStore, sites: Sites, monitoring: Monitoring, tasks: asyncio.TaskGroup
    ) -> None:
        self.store, self._sites, self._monitoring, self._tasks = store, sites, monitoring, tasks
        self.links: dict[str, Link] = {}
        self.drivers: dict[str, Driver] = {}
        self.deleted: deque[str] = deque(maxlen=_TOLD_DELETIONS)
        self._turn = asyncio.Lock()  # for commands that may make a run active
        self.admitting = asyncio.Lock()  # so that no site connects in the middle of its revocation
        monitoring.sites_online.set_function(lambda: len(self.links))
        monitoring.active_runs.set_function(lambda: len(self.drivers))

    async def resume_runs(self) -> None:
        """Gives a driver to every active run that has none."""
        self.deleted.clear()
        self.deleted.extend(await asyncio.to_thread(self.store.deleted, _TOLD_DELETIONS))
        for run_id in await asyncio.to_thread(self.store.active):
            if run_id not in self.drivers:
                self._launch(await asyncio.to_thread(self.store.load, run_id))

    def _launch(self, stored: Stored) -> None:
        async def drive() -> None:
            await driver.drive()
            if self.drivers.get(stored.run.id) is driver:
                del self.drivers[stored.run.id]

        driver = Driver(stored, self.store, self.links, self._monitoring)
        self.drivers[stored.run.id] = driver
        self._tasks.create_task(drive())

    # Sites.

    def connect(self, site: str, key: str) -> tuple[Link, list[str]]:
        """The site's new link, which replaces any older one, and its active runs."""
        if old := self.links.get(site):
            old.close(ConflictError("Another node has connected with this site's identity."))
        link = self.links[site] = Link(site, key)
        run_ids = []
        for run_id, driver in self.drivers.items():
            if driver.machine and driver.run.includes(site):
                run_ids.append(run_id)
                driver.connected(link)
        log.info("site connected", site=site)
        return link, run_ids

    def disconnect(self, link: Link) -> None:
        if self.links.get(link.site) is link:  # an old link's end must not cancel a new one
            del self.links[link.site]
            log.info("site disconnected", site=link.site)
            for driver in self.drivers.values():
                driver.announce()

    async def revoke(self, site: str, actor: str) -> None:
        async with self.admitting:
            await asyncio.to_thread(self._sites.revoke, site, actor)
        if link := self.links.get(site):
            link.close(ForbiddenError(f"This identity of {site} has been revoked."))
            self.disconnect(link)

    def message_for(self, link: Link, run_id: str) -> Message | None:
        driver, site = self.drivers.get(run_id), link.site
        ending = link.endings.pop(run_id, "")
        if not (driver and driver.machine and driver.run.includes(site)):
            withdrawal = pb.Withdrawal(run_id=run_id, deleted=run_id in self.deleted, ending=ending)
            return pb.AggregatorFrame(withdrawal=withdrawal), {}
        if not driver.awaits(link):
            return None
        task, tensors = driver.machine.task(site)
        return pb.AggregatorFrame(task=task), tensors

    def room_for(self, ticket: pb.Ticket) -> int:
        """The bytes of tensors worth keeping from an answer to this ticket."""
        driver = self.drivers.get(ticket.run_id)
        return 2 * driver.machine.answer_bytes + (1 << 20) if driver and driver.machine else 0

    def receive(self, link: Link, frame: pb.NodeFrame, tensors: Tensors | InputError) -> None:
        site, subject = link.site, frame.WhichOneof("subject")
        if subject in (None, "hello") or link.closed.done():
            return
        driver = self.drivers.get(getattr(frame, subject).ticket.run_id)
        if not (driver and driver.machine and driver.run.includes(site)):
            return
        held = driver.holds.pop(site, None)
        if subject == "answer":
            if reason := driver.machine.answer(site, frame.answer, tensors):
                log.warning("update refused", run=driver.run.id, site=site, reason=reason)
                self._monitoring.refused.labels(site).inc()
        elif subject == "refusal":
            frame.refusal.reason = _printable(frame.refusal.reason)
            if driver.machine.refuse(site, frame.refusal):
                link.nudge(driver.run.id)
        elif frame.hold.reason:
            code = known(HoldCode, frame.hold.code)
            driver.holds[site] = Hold(code=code, message=_printable(frame.hold.reason))
        driver.wake()
        if held != driver.holds.get(site) or driver.machine.overdue or driver.is_slow:
            driver.announce()

    # Operators.

    async def start(self, study: Study, actor: str, key: str | None) -> tuple[RunRecord, bool]:
        """The run, and whether it is new. A repeated idempotency key returns the earlier run."""
        study, earlier = await asyncio.to_thread(self._completed, study)
        async with self._turn:
            if key and (run_id := await asyncio.to_thread(self.store.with_key, key)):
                run = await self.get(run_id)
                if run.study.digest() != study.digest():
                    raise InputError("This Idempotency-Key was already used for another study.")
                return run, False
            change = await self._first_change(study, earlier)
            await self._activate(change, Arrays(), AuditedAction(actor, "start run"), key)
            return change.run, True

    async def rehearse(self, study: Study) -> RunRecord:
        """The run that `start` would begin, or its refusal. Nothing is stored or sent."""
        return (await self._first_change(*await asyncio.to_thread(self._completed, study))).run

    def _completed(self, study: Study) -> tuple[Study, dict[str, given.Earlier]]:
        named = dict.fromkeys(one.run for one in study.given.values() if one.run)
        earlier = {run_id: self._earlier(run_id) for run_id in named}
        return given.completed(study, earlier), earlier

    async def _first_change(self, study: Study, earlier: dict[str, given.Earlier]) -> Change:
        roster, invited = await self.roster(study.federation.sites)
        enrolled = await asyncio.to_thread(self._sites.public_keys)
        keys = {site: enrolled.get(site, "") for site in roster}
        change = commands.start(
            secrets.token_hex(6), study, keys, datetime.now(UTC), _VERSION, earlier
        )
        if invited:
            message = f"Not in this run, as they have not joined: {', '.join(invited)}."
            change.warn(Notice(code="not-joined", message=message))
        return change

    def _earlier(self, run_id: str) -> given.Earlier:
        try:
            run = self.store.get(run_id)
        except NotFoundError as error:
            raise InputError(f"The study names a model that is not here. {error}") from None
        if not run.versions or run.study.goal == "describe":
            raise ConflictError(f"Run {run_id} has no finished model.")
        model = Model.from_archive(self.store.model(run_id, len(run.versions)))
        return given.of_run(self.store.result(run_id, len(run.versions)), model)

    async def roster(self, named: tuple[str, ...] | None) -> tuple[list[str], list[str]]:
        """The sites of a run, and the invited ones that it goes without because none was named."""
        status = {row.name: row.status for row in await asyncio.to_thread(self._sites.rows)}
        if named is None:
            invited = [name for name in status if status[name] == "invited"]
            enrolled = [name for name in status if status[name] == "enrolled"]
            if invited and not enrolled:
                raise ConflictError(
                    f"No site has joined yet (invited: {', '.join(invited)}). Start their nodes, "
                    "or name them under federation.sites so that the run waits for them."
                )
            return enrolled, invited
        if unknown := [name for name in named if status.get(name, "revoked") == "revoked"]:
            raise InputError(
                f"Not invited, or revoked: {', '.join(unknown[:20])}. "
                "`rarefed sites list` shows the sites."
            )
        return list(named), []

    async def command(self, run_id: str, command: Command, audited: AuditedAction) -> RunRecord:
        async with self._turn:
            driver = self.drivers.get(run_id)
            if driver and (run := await driver.command(command, audited)):
                return run
            stored = await asyncio.to_thread(self.store.load, run_id)
            change = command(stored.run, stored.arrays.checkpoint)
            await self._activate(change, stored.arrays, audited, None)
            for site in (
                change.run.excluded.keys() - stored.run.excluded.keys()
            ) & self.links.keys():
                self.links[site].end(run_id, "left-out")
            return change.run

    async def _activate(
        self, change: Change, arrays: Arrays, audited: AuditedAction, key: str | None
    ) -> None:
        if change.run.status == "active" and len(self.drivers) >= MAX_ACTIVE_RUNS:
            raise ConflictError(f"{MAX_ACTIVE_RUNS} runs are active. Cancel one, or wait.")
        try:
            await asyncio.to_thread(self.store.commit, change, audited, key)
        except UnavailableError:
            self._tasks.create_task(self._look_again())
            raise
        log.info("run command", run=change.run.id, action=audited.action, actor=audited.actor)
        if change.run.status == "active":
            self._launch(Stored(change.run, arrays.after(change)))

    async def _look_again(self) -> None:
        """A commit that reported failure may have gone through, leaving a run with no driver."""
        while True:
            try:
                async with self._turn:
                    return await self.resume_runs()
            except UnavailableError:
                await asyncio.sleep(1)

    async def delete(self, run_id: str, actor: str) -> None:
        async with self._turn:
            if (await self.get(run_id)).status == "active":
                raise ConflictError(f"Run {run_id} is active. Cancel it first.")
            await asyncio.to_thread(self.store.delete, run_id, actor)
            self.deleted.append(run_id)
            for link in self.links.values():
                link.nudge(run_id)

    async def get(self, run_id: str) -> RunRecord:
        driver = self.drivers.get(run_id)
        if driver and driver.machine:
            return driver.run
        return await asyncio.to_thread(self.store.get, run_id)

    def waiting(self, run_id: str) -> dict[str, Hold]:
        driver = self.drivers.get(run_id)
        return driver.waiting() if driver else {}

    def view[Shown: views.RunOutline](
        self, run: RunRecord, of: Callable[[RunRecord, dict[str, Hold]], Shown]
    ) -> Shown:
        """With what only its driver knows."""
        if run.status != "active":
            return of(run, {})
        view = of(run, self.waiting(run.id))
        if (driver := self.drivers.get(run.id)) and driver.trouble:
            view.state, view.activity = "waiting", f"paused. {driver.trouble}"
        return view


def _printable(reason: str) -> str:
    """A site's words are shown on other people's terminals."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in reason[:_MAX_REASON])
