"""Does steps' work on each run's rows, which it keeps open between steps."""

import threading
from dataclasses import dataclass

from rarefed_node.control import limits
from rarefed_node.control.snapshots import Snapshots
from rarefed_node.data.problems import NotNowError
from rarefed_node.gate.gate import Answer, Gate
from rarefed_node.link.run_key import RunKey
from rarefed_node.state import NodeState
from rarefed_shared.arrays import Tensors
from rarefed_shared.plan.messages import Brief
from rarefed_shared.steps.site import TRAINING


@dataclass
class _OpenRun:
    gate: Gate
    asked: tuple[str, int]  # the study's digest, and min_cell
    pinned: bool
    latest: tuple[Brief, Answer] | None = None  # spares the work when a task is repeated


class Worker:
    def __init__(self, state: NodeState, stop: threading.Event) -> None:
        self._state = state
        self._snapshots = Snapshots(state.store, state.folder / "snapshots", stop)
        self._runs: dict[str, _OpenRun] = {}

    def keep_only(self, run_ids: set[str]) -> None:
        self._runs = {run_id: run for run_id, run in self._runs.items() if run_id in run_ids}

    def close(self, run_id: str) -> None:
        self._runs.pop(run_id, None)

    def open(self, site: str, brief: Brief) -> _OpenRun:
        run, file, study = self._runs.get(brief.run_id), self._state.site_file(), brief.plan.study
        asked = brief.study_digest, file.policy.min_cell
        if run is None or run.asked != asked:
            rows, pinned = self._snapshots.open(file, site, brief.run_id, study)
            run = self._runs[brief.run_id] = _OpenRun(Gate(rows, asked[1]), asked, pinned)
        return run

    def pledge(self, site: str, brief: Brief, key: RunKey) -> bytes:
        """Of the run's rows. Waits if the site has lost those that it began the run with."""
        run = self.open(site, brief)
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
        run = self.open(site, brief)
        if run.latest and run.latest[0] == brief:
            return run.latest[1]
        rows, policy = run.gate.site, self._state.site_file().policy
        limits.refuse(limits.against_work(policy, brief, len(rows.rows(TRAINING))))
        if not run.pinned:
            self._snapshots.pin(brief.run_id, rows, policy.min_cell)
            run.pinned = True
        run.latest = None
        with self._state.monitoring.step_seconds.labels(brief.step.kind).time():
            answer = run.gate.answer(brief, tensors, secret)
        if answer.model:
            self._state.models.keep(answer.model)
        if answer.model and answer.own:
            self._state.results.keep(answer.model.card, answer.own)
        run.latest = brief, answer
        return answer
