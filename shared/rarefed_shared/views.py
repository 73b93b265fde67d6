"""The bodies of the aggregator's REST API, as the server writes them and the client reads them."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from rarefed_shared.columns import Text
from rarefed_shared.documents import Body
from rarefed_shared.notices import Activity, FailureCode, HoldCode, Notice
from rarefed_shared.results import (
    Assessment,
    BetweenSites,
    Blend,
    Coefficient,
    CohortFlow,
    ColumnSummary,
    Comparison,
    Description,
    Effect,
    Estimate,
    Metrics,
    Performance,
    Regression,
    SampleSize,
    Trial,
)
from rarefed_shared.study import Goal, SiteName, Study
from rarefed_shared.training import MAX_ROUNDS, Settings

RunState = Literal["waiting", "running", "finished", "failed", "cancelled"]
Role = Literal["viewer", "operator", "admin"]


class View(BaseModel):
    """Unknown keys are ignored, so that an older client can read a newer server."""

    model_config = ConfigDict(defer_build=True, protected_namespaces=())


class RunSite(View):
    """One site's part in a run."""

    rows: int | None = Field(None, description="Rows with an outcome.")
    training_rows: int | None = None
    test_rows: int | None = None
    without_outcome: int | None = Field(None, description="Rows left out. Null if few.")
    class_counts: dict[str, int] | None = Field(None, description="Null if any count is small.")
    excluded: list[int] | None = Field(None, description="By the steps of `flow`. Null if few.")
    threshold: float | None = Field(None, description="The risk from which it labels an event.")
    external: bool = Field(False, description="It scored the model without having trained it.")
    rounds_trained: int = Field(0, description="Of the final model. 0 if it never contributed.")
    metrics: Assessment = Field(description="The model on the site's test rows.")
    performance: Performance | None = None


class ResultVersion(View):
    """What a run had when it finished. It never changes."""

    number: int
    round: int
    model_sha256: str | None


class RunSummary(View):
    id: str
    name: str
    state: RunState
    created_at: datetime
    round: int = Field(description="Finished rounds of the final model.")
    rounds: int = Field(description="Planned rounds. A search may still choose fewer.")
    waiting_for: list[str] = Field([], description="Sites that hold the run up.")
    waiting_reasons: dict[str, str] = Field({}, description="Why it waits for each.")
    waiting_codes: dict[str, HoldCode] = Field({}, description="The same, for programs.")


class PrivacySpent(View):
    epsilon: float
    delta: float


class RunOutline(RunSummary):
    activity: str | None = Field(description="The open step, in words.")
    progress: float = Field(0, description="An estimate from 0 to 1, which does not fall.")
    error: str | None = Field(description="Why the run failed.")
    error_code: FailureCode | None = None
    masked: bool
    privacy: PrivacySpent | None = Field(None, description="What it has spent so far.")
    result_version: int | None = Field(None, description="The one shown, if the run is finished.")
    result_versions: list[ResultVersion] = Field([], description="One for each time it finished.")


class Standing(RunOutline):
    """A run without its figures, and what can usefully be done with it now."""

    goal: Goal
    sites: list[str] = Field(description="Those in the run.")
    left_out: dict[str, str]
    warnings: list[str]
    refused_by: list[str] = Field(description="The sites on whose word it failed.")
    commands: list[Literal["extend", "cancel", "resume", "score", "delete"]]
    can_go_without: list[str] = Field(description="Of the sites that it waits for or failed on.")
    took_part: list[str] = Field(description="Sites to which the model is not new.")
    advice: list[str] = Field(description="The way forward from a wait or a failure.")


class Downloads(ResultVersion):
    """Every version has a report and its JSON."""

    has_model: bool
    has_onnx: bool
    note: str | None = Field(description="Why a model has no ONNX.")


class StudyCheck(View):
    problem: str | None = Field(description="Why a run of it would not start.")
    study: dict[str, Any] | None = Field(None, description="Without its defaults, if it is valid.")
    classes: list[str] = Field([], description="In order, which a JSON object may not keep.")
    yaml: str | None = Field(None, description="The same text as YAML, if it can be read.")
    sites: list[str] = []
    masked: bool = False
    warnings: list[str] = []


class Run(RunOutline):
    warnings: list[str]
    notices: list[Notice] = Field([], description="The warnings, each with its code.")
    model_sha256: str | None = Field(description="Digest of the global weights.")
    study: Study
    settings: Settings | None = Field(description="What the final model is trained with.")
    trials: list[Trial] = Field(description="What the search tried, and what it chose.")
    sites: dict[str, RunSite]
    left_out: dict[str, str] = Field(description="Sites that are no longer in the run, and why.")
    baseline: list[ColumnSummary] = Field(description="The federation's rows.")
    blends: list[Blend] = Field([], description="How the default weighed its two members.")
    effects: dict[str, Effect] = Field({}, description="Of the features that matter most.")
    regression: Regression | None = None
    coefficients: list[Coefficient] = Field([], description="Those of `regression`.")
    flow: CohortFlow | None = None
    description: Description | None = Field(None, description="With `goal: describe`.")
    sample_size: SampleSize | None = Field(None, description="Unless the goal is to validate.")
    comparisons: dict[str, Comparison] = Field({}, description="Those of `pooled`.")
    pooled: Performance | None = Field(
        description="Test rows together, of the sites that each group names."
    )
    within_site_auroc: float | None = Field(
        description="The mean of the sites' AUROCs, weighted by test rows."
    )
    within_site_interval: tuple[float, float] | None = None
    within_site_sites: list[str] = Field([], description="Those that it covers.")
    between_sites: BetweenSites | None = None
    importance: dict[str, float] = Field(
        description="The rise in test loss when a feature is shuffled within each site."
    )
    version: str = Field(description="The aggregator's version when the run began.")


class RunComparison(View):
    """Differences are the first run's figure less the second's."""

    first: Run
    second: Run
    same_patients: bool = Field(description="Whether both were tested on the very same patients.")
    difference: Estimate | None = Field(description="In the within-site AUROC.")
    brier_difference: Estimate | None
    notes: list[str] = Field(description="How the patients differ, and what else to know.")


class RoundSite(View):
    loss: float | None = Field(description="Mean loss on the site's mixed batches.")
    metrics: Metrics = Field(description="The round's global model on the site's training rows.")


class Round(View):
    round: int
    loss: float = Field(description="Mean training loss, weighted by rows.")
    sites: dict[str, RoundSite]
    missing: list[str] = Field(description="Sites that are not in this round's average.")


class Event(View):
    """One server-sent event. `waiting` events are live only, and have no `id`."""

    id: int | None = None
    type: Literal["state", "step", "round", "waiting", "site", "warning"]
    message: str
    activity: Activity | None = Field(None, description="Of the step that a `step` event opens.")
    round: int
    rounds: int


class Site(View):
    name: str
    state: Literal["invited", "expired", "offline", "online", "revoked"]
    expires_at: datetime = Field(description="Of its invitation, or else of its certificate.")


class Invited(Site):
    invitation: str = Field(description="Works once. It is shown only now.")
    replaces: bool = Field(False, description="It has voided an invitation that was still good.")


class Token(View):
    name: str
    role: Role
    created_at: datetime


class NewToken(Token):
    token: str = Field(description="Only its hash is stored, so it is shown only now.")


class AuditEntry(View):
    id: int
    at: datetime
    actor: str
    action: str
    subject: str


class MoreRounds(Body):
    rounds: int = Field(ge=1, le=MAX_ROUNDS, description="How many to add.")
    planned: int | None = Field(
        None, description="Add none unless the run's `rounds` is this. A repeat is then harmless."
    )


class SiteChoice(Body):
    name: SiteName


class InviteRequest(SiteChoice):
    valid_hours: float = Field(72, gt=0, le=24 * 30)


class TokenRequest(Body):
    name: Text = Field(pattern=r"^\w[\w.@-]*$")
    role: Role
