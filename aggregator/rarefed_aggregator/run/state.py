"""A run between two commits, and the change that one commit makes.

Invariants:
- A `RunRecord` with its `Arrays` is all that is needed to go on. Nothing else survives a restart.
- Fields are replaced, never mutated, so a change that fails to commit leaves no trace.
- `serial` rises whenever the open step or its members change. Older tickets are then void.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

from rarefed_shared import views
from rarefed_shared.arrays import Fixed, Tensors
from rarefed_shared.model.file import Model
from rarefed_shared.notices import Activity, FailureCode, Notice
from rarefed_shared.plan.messages import Brief, Report
from rarefed_shared.plan.plan import Plan
from rarefed_shared.plan.proof import Proof, tensors_digest
from rarefed_shared.results import CohortFlow, ColumnSummary, Effect, Flow, Performance, Regression
from rarefed_shared.stats.trace import Trace
from rarefed_shared.study import Study

Status = Literal["active", "finished", "failed", "cancelled"]

_OF_A_VERSION = ("constant-model", "no-calibration", "not-pooled", "not-scored")


class Contribution(BaseModel):
    """What a site sent beside its terms."""

    report: Report
    stamp: str
    endorsement: str
    card_signature: str


class Seal(BaseModel):
    """The contributors to a masked sum. It is committed before any share is asked for."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    contributions: dict[str, Contribution]
    keys: bytes  # a MaskingRequest with every member's channel and offer


class Arrays(NamedTuple):
    """What is stored beside a run's record."""

    checkpoint: Tensors = {}
    masked_sum: Fixed | None = None  # goes with the record's seal
    earlier: Tensors = {}  # these two go with its proof: the checkpoint before the last step,
    total: Fixed | None = None  # and that step's sum with its tag

    def after(self, change: Change) -> Arrays:
        checkpoint = self.checkpoint if change.checkpoint is None else change.checkpoint
        if change.total is None:
            return self._replace(checkpoint=checkpoint, masked_sum=change.masked_sum)
        return Arrays(checkpoint, None, self.checkpoint, change.total)


class RunRecord(BaseModel):
    format: Literal[2] = 2
    id: str
    created_at: datetime
    software: str
    status: Status = "active"
    error: str | None = None
    error_code: FailureCode | None = None
    commits: int = 0
    events: int = 0

    # A failed or cancelled run keeps its open step, so that it can be resumed.
    training: Plan
    scoring: Plan | None = None  # while a new site scores the finished model

    # What lets nodes check each step.
    keys: dict[str, str] = {}  # of the sites that have enrolled
    key_id: str = ""  # of the key that they share, from the first sum on
    checkpoint_digest: str = tensors_digest({})
    proof: Proof | None = None  # of the last step that closed
    verifiable: bool = True  # False if it began under format 1, and so has no proof

    # The attempt at the open step.
    absent: tuple[str, ...] = ()  # missed a deadline, and not heard from since
    serial: int = 0
    salt: int = 0
    salt_token: str = ""
    seal: Seal | None = None
    bound: tuple[
        str, ...
    ] = ()  # under privacy, nodes unmask a step only for its first seal's sites

    # What is only reported.
    progress: float = 0
    refused_by: tuple[str, ...] = ()  # the sites on whose word it failed
    excluded: dict[str, str] = {}  # sites that are no longer in the run, and why
    flows: dict[str, Flow] = {}
    baseline: tuple[ColumnSummary, ...] = ()
    flow: CohortFlow | None = None
    last_round: views.Round | None = None
    rounds_trained: dict[str, int] = {}
    fitted_at: tuple[str, ...] = ()
    versions: tuple[views.ResultVersion, ...] = ()
    model_sha256: str | None = None
    results: dict[str, Report] = {}
    pooled: Performance | None = None
    regression: Regression | None = None
    effects: dict[str, Effect] = {}
    trace: Trace | None = None
    card_signatures: dict[str, str] = {}
    importance: dict[str, float] = {}
    warnings: tuple[Notice, ...] = ()

    @property
    def plan(self) -> Plan:
        """The one that is being carried out."""
        return self.scoring or self.training

    def set_plan(self, plan: Plan) -> None:
        setattr(self, "scoring" if self.scoring else "training", plan)

    @property
    def study(self) -> Study:
        return self.training.study

    @property
    def round(self) -> int:
        return self.training.findings.round

    @property
    def rounds(self) -> int:
        return self.training.rounds

    @property
    def members(self) -> tuple[str, ...]:
        """The sites that the open step asks."""
        return self.bound or tuple(site for site in self.plan.roster if site not in self.absent)

    def includes(self, site: str) -> bool:
        """Whether the site may hear of this run and answer in it."""
        return site in self.plan.roster

    def brief(self) -> Brief:
        return Brief(
            run_id=self.id,
            plan=self.plan,
            tensors=self.checkpoint_digest,
            keys={site: self.keys.get(site, "") for site in self.training.roster},
            members=self.members,
            salt=self.salt,
            salt_token=self.salt_token,
        )


@dataclass
class Change:
    """What one transaction writes."""

    run: RunRecord
    checkpoint: Tensors | None = None  # None keeps the stored one
    masked_sum: Fixed | None = None  # goes with `run.seal`
    total: Fixed | None = None  # goes with `run.proof`
    is_version: bool = False  # whether `run` is also kept as its latest version
    model: Model | None = None  # of that version
    events: list[views.Event] = field(default_factory=list)
    rounds: list[views.Round] = field(default_factory=list)

    @classmethod
    def reopening(cls, run: RunRecord) -> Change:
        """A change after which the open step starts afresh."""
        update = {"commits": run.commits + 1, "serial": run.serial + 1, "seal": None}
        return cls(run.model_copy(update=update))

    def set_checkpoint(self, tensors: Tensors) -> None:
        self.checkpoint, self.run.checkpoint_digest = tensors, tensors_digest(tensors)

    def clear_figures(self) -> None:
        """They belong to a version, which keeps them, and not to the model that trains on."""
        run = self.run
        run.results, run.pooled, run.importance, run.trace = {}, None, {}, None
        run.effects = {}
        run.warnings = tuple(one for one in run.warnings if one.code not in _OF_A_VERSION)

    def prove(
        self, brief: Brief, contributions: Mapping[str, Contribution], key_id: bytes, total: Fixed
    ) -> None:
        """Keeps the sum of the step that is closing, with which nodes will check the next."""
        run = self.run
        run.proof = Proof(
            members=brief.members,
            salt=brief.salt,
            stamps={site: one.stamp for site, one in contributions.items()},
            endorsements={
                s: one.endorsement for s, one in contributions.items() if one.endorsement
            },
            earlier=brief.plan,
        )
        signed = ((site, one.card_signature) for site, one in contributions.items())
        run.card_signatures = {site: signature for site, signature in signed if signature}
        self.total, run.key_id = total, key_id.hex()
        run.training = run.training.pledged(run.proof.pledges)

    def tell(
        self,
        kind: Literal["state", "step", "round", "site", "warning"],
        message: str,
        activity: Activity | None = None,
    ) -> None:
        run = self.run
        run.events += 1
        self.events.append(
            views.Event(
                id=run.events,
                type=kind,
                message=message,
                activity=activity,
                round=run.round,
                rounds=run.rounds,
            )
        )

    def warn(self, warning: Notice) -> None:
        if warning not in self.run.warnings:
            self.run.warnings += (warning,)
            self.tell("warning", warning.message)

    def fail(self, code: FailureCode, error: str) -> None:
        self.end("failed", error)
        self.run.error_code = code if self.run.status == "failed" else None

    def end(self, status: Status, error: str | None = None) -> None:
        """Stops the run. If only a new site's scoring was open, the run stays finished."""
        run = self.run
        if run.scoring:
            if status != "finished":
                cause = error or "It was cancelled."
                message = f"{run.scoring.roster[0]} did not score the model. {cause}"
                self.warn(Notice(code="not-scored", message=message))
            status, error, run.scoring = "finished", None, None
        run.status, run.error = status, error
        self.tell("state", f"{status}: {error}" if error else status)

    def exclude(self, reasons: dict[str, str]) -> None:
        run = self.run
        roster = tuple(site for site in run.training.roster if site not in reasons)
        run.training = run.training.model_copy(update={"roster": roster})
        run.absent = tuple(site for site in run.absent if site not in reasons)
        run.bound = () if reasons.keys() & set(run.bound) else run.bound
        run.excluded = run.excluded | reasons
        if len(run.members) < run.plan.fewest:
            run.absent = ()
        for site, reason in reasons.items():
            self.tell("site", f"{site} is left out: {reason}")
