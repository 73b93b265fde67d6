"""A run between two commits, and the change that one commit makes.

Invariants:
- A `Run` with its checkpoint is all that is needed to go on. Nothing else survives a restart.
- Fields are replaced, never mutated, so a change that fails to commit leaves no trace.
- `serial` rises whenever the open step or its members change. Older tickets are then void.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict

from rarefed_shared import recipes, views
from rarefed_shared.model.calibration import Calibration
from rarefed_shared.model.file import Model
from rarefed_shared.model.inputs import Scaling
from rarefed_shared.results import ColumnSummary, Flow, Performance, Trial
from rarefed_shared.steps import Brief, Report, Step
from rarefed_shared.study import Study
from rarefed_shared.training import Settings
from rarefed_shared.wire import masks
from rarefed_shared.wire.fixed_point import Fixed
from rarefed_shared.wire.frames import Tensors

Status = Literal["active", "finished", "failed", "cancelled"]


class Seal(BaseModel):
    """The contributors to a masked sum. It is committed before any share is asked for."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    reports: dict[str, Report]
    peers: bytes  # a MaskingRequest with every member's channel and offer


class Run(BaseModel):
    format: Literal[1] = 1
    id: str
    created_at: datetime
    software: str
    study: Study
    status: Status = "active"
    error: str | None = None
    commits: int = 0
    events: int = 0

    # Who takes part.
    roster: tuple[str, ...]
    absent: tuple[str, ...] = ()  # missed a deadline, and not heard from since
    left_out: dict[str, str] = {}
    visitor: str | None = None  # an outside site that is scoring the finished model

    # The open step. A failed or cancelled run keeps it, so that it can be resumed.
    step: Step | None
    serial: int = 0
    salt: int = 0
    seal: Seal | None = None

    # What the steps so far have found.
    flows: dict[str, Flow] = {}
    scaling: Scaling | None = None
    baseline: tuple[ColumnSummary, ...] = ()
    trials: tuple[Trial, ...] = ()
    settings: Settings | None = None
    slope: float = 1
    added_rounds: int = 0
    round: int = 0
    last_round: views.Round | None = None
    model_sha256: str | None = None
    calibration: Calibration | None = None
    results: dict[str, Report] = {}
    pooled: Performance | None = None
    importance: dict[str, float] = {}
    warnings: tuple[str, ...] = ()

    @property
    def rounds(self) -> int:
        planned = self.settings.rounds if self.settings else recipes.most_rounds(self.study)
        return planned + self.added_rounds

    @property
    def members(self) -> tuple[str, ...]:
        """The sites that the open step asks."""
        if self.visitor:
            return (self.visitor,)
        return tuple(site for site in self.roster if site not in self.absent)

    @property
    def masked(self) -> bool:
        return self.study.masked(len(self.roster))

    @property
    def needed(self) -> int:
        """The answers without which a step cannot go on."""
        if self.visitor:
            return 1
        sites = len(self.roster)
        stated = min(self.study.federation.min_sites or sites, sites)
        return max(stated, masks.quorum(sites)) if self.masked else stated

    @property
    def training_rows(self) -> int:
        return sum(self.flows[site].training_rows for site in self.roster if site in self.flows)

    def includes(self, site: str) -> bool:
        """Whether the site may hear of this run and answer in it."""
        return site == self.visitor or site in self.roster

    def brief(self, step: Step) -> Brief:
        return Brief(
            run_id=self.id,
            study=self.study,
            roster=self.roster,
            members=self.members,
            rounds=self.rounds,
            salt=self.salt,
            scaling=self.scaling,
            step=step,
        )


@dataclass
class Change:
    """What one transaction writes."""

    run: Run
    checkpoint: Tensors | None = None  # None keeps the stored one
    masked_sum: Fixed | None = None  # goes with `run.seal`
    model: Model | None = None
    events: list[views.Event] = field(default_factory=list)
    rounds: list[views.Round] = field(default_factory=list)

    @classmethod
    def reopening(cls, run: Run) -> "Change":
        """A change after which the open step starts afresh."""
        update = {"commits": run.commits + 1, "serial": run.serial + 1, "seal": None}
        return cls(run.model_copy(update=update))

    def tell(
        self, kind: Literal["state", "step", "round", "site", "warning"], message: str
    ) -> None:
        run = self.run
        run.events += 1
        event = views.Event(
            id=run.events, type=kind, message=message, round=run.round, rounds=run.rounds
        )
        self.events.append(event)

    def warn(self, message: str) -> None:
        if message not in self.run.warnings:
            self.run.warnings += (message,)
            self.tell("warning", message)

    def end(self, status: Status, error: str | None = None) -> None:
        """Stops the run. If only a visitor's scoring was open, the run stays finished."""
        run = self.run
        if run.visitor:
            if status != "finished":
                self.warn(f"{run.visitor} did not score the model. {error or 'It was cancelled.'}")
            status, error, run.visitor = "finished", None, None
        run.status, run.error = status, error
        if status == "finished":
            run.step = None
        self.tell("state", f"{status}: {error}" if error else status)

    def leave_out(self, reasons: dict[str, str]) -> None:
        run = self.run
        run.roster = tuple(site for site in run.roster if site not in reasons)
        run.absent = tuple(site for site in run.absent if site not in reasons)
        run.left_out = run.left_out | reasons
        if len(run.members) < run.needed:
            run.absent = ()
        for site, reason in reasons.items():
            self.tell("site", f"{site} is left out: {reason}")
