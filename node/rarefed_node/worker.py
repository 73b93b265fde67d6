"""Does steps' work on each run's rows, which it keeps open between steps."""

import contextlib
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from rarefed_node.control import floors, limits
from rarefed_node.control.overlap import Changes
from rarefed_node.control.snapshots import Snapshots
from rarefed_node.data.cohort import Cohort
from rarefed_node.data.problems import DataError, NotNowError
from rarefed_node.gate.gate import Answer, Gate
from rarefed_node.link.run_key import RunKey
from rarefed_node.site_data import SiteData
from rarefed_node.site_file import SiteFile
from rarefed_node.state import NodeState
from rarefed_node.training.trainer import Trainer
from rarefed_shared.arrays import Tensors
from rarefed_shared.plan.messages import Brief
from rarefed_shared.plan.proof import PLEDGE_BYTES


@dataclass
class _OpenRun:
    gate: Gate
    asked: tuple[str, SiteFile]  # the study's digest, and the site file that it was checked against
    pinned: bool
    patients: int  # before any were held back
    changes: Changes | None = None  # to the source's rows, until they are pinned
    latest: tuple[Brief, Answer] | None = None  # spares the work when a task is repeated


class Worker:
    def __init__(self, state: NodeState, stop: threading.Event) -> None:
        self._state = state
        self._snapshots = Snapshots(state.store, state.folder / "snapshots", stop)
        self._runs: dict[str, _OpenRun] = {}
        self._checked: set[str] = set()

    def keep_only(self, run_ids: set[str]) -> None:
        self._runs = {run_id: run for run_id, run in self._runs.items() if run_id in run_ids}
        self._checked &= run_ids

    def close(self, run_id: str) -> None:
        self._runs.pop(run_id, None)

    def prune(self, deleted_runs: Iterable[str]) -> None:
        self._snapshots.prune(self._state.site_file(), deleted_runs)

    def check_unapproved(self, brief: Brief) -> None:
        """Refuses training that is too short for this site's rows, so that nobody approves it in
        vain. They are read only if the study leaves that open, and no fault in them is told."""
        file, study = self._state.site_file(), brief.plan.study
        is_new = brief.run_id not in self._checked and brief.plan.trains
        if is_new and floors.depends_on_rows(file.policy, study):
            with contextlib.suppress(DataError, NotNowError):
                site = SiteData("", study, Cohort.load(file, study), Trainer())
                limits.refuse(floors.against_site(file.policy, site))
        self._checked.add(brief.run_id)

    def open(self, site: str, brief: Brief) -> _OpenRun:
        run, file, study = self._runs.get(brief.run_id), self._state.site_file(), brief.plan.study
        asked = brief.study_digest, file
        if run is None or run.asked != asked:
            rows, pinned = self._snapshots.open(file, site, brief.run_id, study)
            if brief.plan.trains:
                limits.refuse(floors.against_site(file.policy, rows))
            run = self._runs[brief.run_id] = _OpenRun(
                self._gate(file, rows), asked, pinned, rows.cohort.count_patients()
            )
        return run

    def _gate(self, file: SiteFile, rows: SiteData) -> Gate:
        return Gate(rows, file.policy.min_cell, partial(self._snapshots.changed_pools, file, rows))

    def _guarded(self, site: str, brief: Brief) -> _OpenRun:
        run = self.open(site, brief)
        if not run.pinned and run.changes is None:
            rows, run.changes = self._snapshots.guarded(self._state.site_file(), run.gate.site)
            run.gate = self._gate(run.asked[1], rows)
        return run

    def pledge(self, site: str, brief: Brief, key: RunKey) -> bytes:
        """Of the run's rows. Waits if the site has lost those that it began the run with."""
        if brief.plan.study.privacy:  # with the run's key, a guess at the rows could be checked
            return bytes(PLEDGE_BYTES)
        run = self._guarded(site, brief)
        pledge = key.pledge(site, run.gate.site.cohort.fingerprint)
        if brief.plan.pledges.get(site, pledge.hex()) != pledge.hex():
            self.close(brief.run_id)  # so that a restored source is read afresh
            raise NotNowError(
                "other-rows",
                "its rows are not those that it began the run with",
                f"Run {brief.run_id} began on other rows. Restore that export and its site file.",
            )
        return pledge

    def answer(self, site: str, brief: Brief, tensors: Tensors, secret: bytes) -> Answer:
        """`brief` and `tensors` have been verified."""
        run = self._guarded(site, brief)
        if run.latest and run.latest[0] == brief:
            return run.latest[1]
        rows, file = run.gate.site, self._state.site_file()
        limits.refuse(limits.against_work(file.policy, brief.plan, brief.step, rows))
        if not run.pinned:
            self._snapshots.pin(file, brief.run_id, rows, run.patients, run.changes or Changes())
            run.pinned = True
        run.latest = None
        with self._state.monitoring.step_seconds.labels(brief.step.kind).time():
            once = partial(self._state.budget.drawn, brief, site)
            answer = run.gate.answer(brief, tensors, secret, once)
        if answer.model:
            self._state.models.keep(answer.model)
        if answer.model and answer.own:
            self._state.results.keep(answer.model.card, answer.own)
        run.latest = brief, answer
        return answer
