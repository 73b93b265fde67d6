"""The bodies of the node's own REST API."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from rarefed_shared.columns import Text
from rarefed_shared.documents import Body
from rarefed_shared.results import Performance
from rarefed_shared.study import Study
from rarefed_shared.training import MAX_ROUNDS
from rarefed_shared.views import View


class Work(View):
    run_id: str
    study: str
    step: str
    state: str = Field(description="Queued, working, or why it is held.")


class Alarm(View):
    """The node caught the aggregator sending a false task, and does no more for that run."""

    run_id: str
    at: datetime
    cause: str


class Budget(View):
    """The site's privacy budget, in ε at δ = 10⁻⁶."""

    max_epsilon: float | None
    spent: float
    reserved: float = Field(description="By active runs, beyond what they have spent.")
    left: float | None = Field(description="Null if there is no limit.")


class StudyRun(View):
    """Where a run stands, as far as this site knows."""

    run_id: str
    study_id: str
    study: str
    first_seen: datetime
    state: Literal[
        "waiting", "running", "refused", "finished", "failed", "cancelled", "left-out", "ended"
    ] = Field(
        description="The first and third are this site's doing. `ended`: it is not known how."
    )
    code: str | None = Field(description="Of the wait or the refusal.")
    words: str
    cause: str | None
    to_do: str | None = Field(description="What the site's operator must do next.")


class Status(View):
    site: str | None = Field(description="Null until the node has enrolled.")
    connected: bool
    link: str = Field(description="The state of the link, or why it is down.")
    paused: bool
    device: str
    certificate_expires_at: datetime | None
    work: list[Work]
    alarms: list[Alarm] = []
    budget: Budget | None = None
    waiting: list[StudyRun] = Field([], description="The runs that wait for this site.")
    site_file_problem: str | None = Field(None, description="No work is done until it is mended.")


class EarlierModel(View):
    """One that a study names by its run."""

    run_id: str
    study: str
    sha256: str = Field(description="Of all that its sites signed.")
    sites: list[str] = Field(description="Those that made it.")
    fingerprint: str


class AskedStudy(View):
    id: str = Field(description="Names this exact study with these sites and keys.")
    state: Literal["pending", "approved", "rejected", "refused", "withdrawn"] = Field(
        description="The last two need no decision: the policy or the run's end came first."
    )
    first_seen: datetime
    mode: Literal["together", "score"] = Field("together", description="`score`: at a new site.")
    sites: list[str] = Field(description="Those that train the model, or that trained it.")
    not_enrolled: list[str] = []
    fingerprint: str | None = Field(None, description="Of their keys, for operators to compare.")
    fewest_contributors: int = Field(1, description="No step closes with fewer sites.")
    masked: bool
    given: list[EarlierModel] = []
    run_id: str | None = Field(None, description="A private study is approved for one run.")
    budget: Budget | None = Field(None, description="For a private study: as it is without it.")
    rounds_asked: int = Field(description="1 for a study that trains nothing.")
    rounds_approved: int
    rejection: str | None
    summary: list[str] = Field(description="The study in plain words.")
    unusual: list[str] = Field([], description="What an approver must not miss.")
    runs: list[StudyRun] = Field([], description="The latest, newest first.")
    study: Study


class Approval(Body):
    rounds: int | None = Field(
        None, ge=1, le=MAX_ROUNDS, description="Allow up to this many. Default: those asked for."
    )
    allow_overlap: bool = Field(
        False, description="Hold back no change from the next run, however few."
    )


class Rejection(Body):
    reason: Text = Field(description="Sent to the coordinator.")


class LedgerEntry(View):
    id: int
    at: datetime
    run_id: str | None
    kind: str
    masked: bool
    bytes: int
    sha256: str
    figures: dict[str, Any] = Field(
        description="All that the aggregator can read of the message, and what is `summed`."
    )
    has_terms: bool = Field(False, description="They were not masked, so the ledger has a copy.")
    study: str | None = Field(None, description="Its name.")
    words: str = Field("", description="What it is.")
    readable: list[str] = Field([], description="What the aggregator can read of this site alone.")
    summed: list[str] = Field([], description="What it can read only in the sites' sum.")


class LedgerLine(View):
    """Entries of one kind together."""

    words: str
    masked: bool
    entries: int
    bytes: int


class LedgerSummary(View):
    messages: int = Field(description="Entries that left the site.")
    bytes: int
    readable: list[str]
    summed: list[str]
    lines: list[LedgerLine]


class ColumnCheck(View):
    name: str
    source: str | None = Field(description="Its name in the source. Null if it is absent.")
    gaps: int
    out_of_range: int


class Check(View):
    ok: bool
    problems: list[str]
    warnings: list[str] = []
    rows: int = 0
    without_outcome: int = 0
    excluded: dict[str, int] = Field({}, description="Rows, by the first criterion that they fail.")
    blank_rows: int = 0
    heading_rows: int = Field(0, description="Titles, the header and labels.")
    gathered_rows: int = Field(0, description="Those that `one_row_per` joined to another.")
    class_counts: dict[str, int] = {}
    columns: list[ColumnCheck] = []


class ReceivedModel(View):
    run_id: str
    study: str
    round: int
    sha256: str
    received_at: datetime


class OwnResult(View):
    """The site's figures for one version of a run's model, with nothing withheld."""

    run_id: str
    study: str
    round: int
    sha256: str
    performance: Performance


class Choice(View):
    label: str
    code: str | None = Field(description="What to send for it.")


class FormField(View):
    """One value of a patient, as the site's source has it."""

    name: str = Field(description="Its key in `patient`.")
    type: Literal["number", "date", "choice", "text"]
    hint: str
    choices: list[Choice] = []


class PatientForm(View):
    study: str
    classes: list[str]
    horizon: float | None
    needs_every_feature: bool
    fields: list[FormField]


Patient = dict[str, float | bool | str | None]


class PredictRequest(Body):
    run_id: str | None = Field(None, description="May be left out while the node has one model.")
    patient: Patient | None = Field(None, description="In the site's own names, codes and units.")
    patients: list[Patient] | None = Field(None, max_length=100_000)
    explain: bool = Field(False, description="Also give each feature's part in each risk.")


class Explanation(View):
    """The baseline and the parts add up to the log-odds of the risk."""

    baseline: float = Field(description="Of a patient with the mean of every feature.")
    parts: dict[str, float]


class Prediction(View):
    """A patient who is empty or has an implausible value gets no risk, and `notes` says why."""

    risk: float | None = Field(description="Of the event. Null beyond two classes.")
    risks: dict[str, float]
    label: str | None
    threshold: float | None = Field(None, description="The risk from which the label is the event.")
    explanation: Explanation | None = None
    notes: list[str] = []


class Predictions(View):
    run_id: str
    predictions: list[Prediction]
