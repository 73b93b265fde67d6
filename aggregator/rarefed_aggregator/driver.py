"""Drives one run's state machine: commits its changes, sends its tasks and times its deadline."""

import asyncio
import time
from collections.abc import Callable, Mapping

import structlog

from rarefed_aggregator.links import Link
from rarefed_aggregator.monitoring import Monitoring
from rarefed_aggregator.run import commands
from rarefed_aggregator.run.machine import Machine
from rarefed_aggregator.run.state import Arrays, Change, RunRecord
from rarefed_aggregator.store.runs import AuditedAction, RunStore, Stored
from rarefed_shared import views
from rarefed_shared.arrays import Tensors
from rarefed_shared.errors import NotFoundError, UnavailableError
from rarefed_shared.notices import Ending, Hold

log = structlog.get_logger()

Command = Callable[[RunRecord, Tensors], Change]

_RECENT_EVENTS = 64
SLOW_SECONDS = 15  # from which a run names the sites whose answer it lacks
_HEARING_SECONDS = 5  # after one site's refusal, for the others'

_AWAY = Hold(code="not-connected", message="not connected")
_LATE = Hold(code="deadline", message="past the step's deadline")
_SLOW = Hold(code="slow", message="still at work, or on a slow link")


def _ending(before: RunRecord, run: RunRecord, site: str) -> Ending:
    if before.scoring and site not in run.results:
        return "unscored"
    if run.status == "active" or (site in run.excluded and not before.scoring):
        return "left-out"
    return run.status


class Driver:
    """Lives while its run is active. Memory moves on only after the database has."""

    def __init__(
        self, stored: Stored, store: RunStore, links: Mapping[str, Link], monitoring: Monitoring
    ) -> None:
        self._store, self._links, self._monitoring = store, links, monitoring
        self.run = stored.run
        self.machine: Machine | None = None
        self.holds: dict[str, Hold] = {}  # sites that wait for their operator, and why
        self.recent: list[views.Event] = []  # spares followers a query for each step
        self.trouble: str | None = None  # why the last commit failed
        self.changed = asyncio.Event()  # set and replaced whenever there is news for followers
        self._wake = asyncio.Event()
        self._turn = asyncio.Lock()
        self._request_id: str | None = None
        self._deadline: asyncio.TimerHandle | None = None
        self._slowness: asyncio.TimerHandle | None = None
        self.is_slow = False
        self._hearing: asyncio.TimerHandle | None = None
        self._opened = time.monotonic()
        self._commit_uncertain = (
            False  # whether a commit that reported failure may have gone through
        )
        self._keys_to_check = True
        self._adopt(stored.run, Machine(*stored))
        self.wake()

    def connected(self, link: Link) -> None:
        """A site of the run has connected, perhaps with another key than it had."""
        assert self.machine
        self.holds.pop(link.site, None)
        self.machine.heard(link.site)
        self._keys_to_check = True
        link.nudge(self.run.id)
        self.wake()
        self.announce()

    def awaits(self, link: Link) -> bool:
        """A site is not asked under a key that is no longer its own."""
        has_key = self.run.scoring or self.run.keys.get(link.site) == link.key
        return bool(self.machine and link.site in self.machine.awaited and has_key)

    def wake(self) -> None:
        self._wake.set()

    def announce(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()

    async def drive(self) -> None:
        pause = 0.1
        try:
            while self.machine:
                await self._wake.wait()
                self._wake.clear()
                try:
                    async with self._turn:
                        await self._settle()
                    pause = 0.1
                except Exception as error:  # one run's trouble must not stop the others
                    known = isinstance(error, UnavailableError)
                    self.trouble = str(error) if known else "The aggregator met an internal error."
                    log.warning(
                        "run paused", run=self.run.id, cause=self.trouble, exc_info=not known
                    )
                    self.announce()
                    await asyncio.sleep(pause := min(2 * pause, 5))
                    self.wake()
        finally:
            self._stop_timers()

    def _stop_timers(self) -> None:
        for timer in filter(None, (self._deadline, self._slowness, self._hearing)):
            timer.cancel()
        self._hearing, self.is_slow = None, False

    async def command(self, command: Command, audited: AuditedAction) -> RunRecord | None:
        """Returns None if the run stopped before the command's turn came."""
        async with self._turn:
            try:
                await self._reload_if_uncertain()
                if self.machine is None:
                    return None
                await self._commit(command(self.run, self.machine.arrays.checkpoint), audited)
                return self.run
            finally:
                self.wake()

    async def _settle(self) -> None:
        await self._reload_if_uncertain()
        while self.machine and (change := self._new_keys() or self.machine.change(self._at_work())):
            before = self.run
            await self._commit(change, None)
            self._monitoring.rounds.inc(self.run.round - before.round)
            if before.plan.step and before.plan.step is not self.run.plan.step:
                seconds, self._opened = time.monotonic() - self._opened, time.monotonic()
                self._monitoring.step_seconds.labels(before.plan.step.kind).observe(seconds)
        self._dispatch()

    def _at_work(self) -> set[str]:
        """The sites whose verdict is worth a short wait, once one has refused."""
        if not (self.machine and self.machine.is_refused):
            return set()
        loop = asyncio.get_running_loop()
        self._hearing = self._hearing or loop.call_later(_HEARING_SECONDS, self.wake)
        is_over = loop.time() >= self._hearing.when() - 0.1  # a timer may fire a little early
        return set() if is_over else self._links.keys() - self.holds.keys()

    def _new_keys(self) -> Change | None:
        if not self._keys_to_check:
            return None
        change = commands.rekey(self.run, {site: link.key for site, link in self._links.items()})
        self._keys_to_check = change is not None  # until it has been committed
        return change

    async def _commit(self, change: Change, audited: AuditedAction | None) -> None:
        machine = self.machine
        assert machine
        # The change was made from the answers so far. One that came during the commit would be
        # added to a sum that is being stored, or be lost with the old machine.
        machine.frozen = self._commit_uncertain = True
        await asyncio.to_thread(self._store.commit, change, audited)
        self._commit_uncertain = False
        for event in change.events:
            if event.type in ("state", "site"):
                log.info("run " + event.type, run=self.run.id, message=event.message)
        self.recent = (self.recent + change.events)[-_RECENT_EVENTS:]
        self._adopt(change.run, machine.after(change))

    async def _reload_if_uncertain(self) -> None:
        """Goes on from whatever the database holds. Sites answer again from their caches."""
        if not self._commit_uncertain:
            return
        try:
            stored = await asyncio.to_thread(self._store.load, self.run.id)
        except NotFoundError:
            stored = Stored(self.run.model_copy(update={"status": "cancelled"}), Arrays())
        self._commit_uncertain, self.recent = False, []
        if (
            self.machine
            and stored.run.commits == self.run.commits
            and stored.run.status == "active"
        ):
            self.machine.frozen, self._request_id = False, None
            self._dispatch()
        else:
            self._adopt(stored.run, Machine(*stored) if stored.run.status == "active" else None)
        if self.machine:
            for site in self._links:  # what was heard in the meantime went with the old machine
                self.machine.heard(site)

    def _adopt(self, run: RunRecord, machine: Machine | None) -> None:
        before, self.run, self.machine, self.trouble = self.run, run, machine, None
        staying = {*run.plan.roster} if machine else set()
        for site in {*before.plan.roster} - staying:
            self.holds.pop(site, None)
            if link := self._links.get(site):
                link.end(run.id, _ending(before, run, site))
        self._dispatch()
        self.announce()

    def _dispatch(self) -> None:
        machine = self.machine
        if machine is None or machine.request_id == self._request_id:
            return
        self._request_id = machine.request_id
        for site in machine.awaited:
            if link := self._links.get(site):
                link.nudge(self.run.id)
        if self.is_slow:
            self.announce()
        self._stop_timers()
        loop, seconds = asyncio.get_running_loop(), self.run.study.federation.deadline_seconds
        self._deadline = loop.call_later(seconds, self._expire, machine.request_id)
        self._slowness = loop.call_later(SLOW_SECONDS, self._grow_slow)

    def _grow_slow(self) -> None:
        self.is_slow = True
        self.announce()

    def _expire(self, request_id: str) -> None:
        if self.machine:
            self.machine.expire(request_id)
            self.wake()
            self.announce()

    def waiting(self) -> dict[str, Hold]:
        """The sites that hold the run up, and why."""
        machine = self.machine
        if machine is None:
            return {}
        waiting = {}
        for site in sorted(machine.awaited | set(self.run.absent if machine.blocked else ())):
            if site not in self._links:
                waiting[site] = _AWAY
            elif site in self.holds:
                waiting[site] = self.holds[site]
            elif machine.blocked:
                waiting[site] = _LATE
            elif self.is_slow:
                waiting[site] = _SLOW
        return waiting
