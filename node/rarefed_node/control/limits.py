"""What the node refuses whatever the aggregator asks, and whatever its operator has approved."""

from collections.abc import Iterator

from rarefed_node.control import floors
from rarefed_node.data.table import loose_key
from rarefed_node.site_data import SiteData
from rarefed_node.site_file import Policy, SiteFile
from rarefed_shared import learners
from rarefed_shared.errors import RefusedError
from rarefed_shared.plan.plan import Plan
from rarefed_shared.steps.site import TRAINING
from rarefed_shared.steps.step import Step
from rarefed_shared.steps.train import Train
from rarefed_shared.study import Study

# Noise takes the place of the rules on small counts, which it does not at a larger ε than this.
_USUAL_EPSILON = 10


class RowsRefusedError(RefusedError):
    """A refusal that depends on the site's rows."""


def refuse(objections: Iterator[str], kind: type[RefusedError] = RefusedError) -> None:
    if listed := list(objections):
        raise kind("policy", "\n".join(listed))


def _against_privacy(policy: Policy, study: Study) -> Iterator[str]:
    if policy.require_privacy and not study.privacy:
        yield "it takes part only in studies with `privacy` (policy.require_privacy)."
    if study.privacy and policy.max_epsilon is None and study.privacy.epsilon > _USUAL_EPSILON:
        yield f"it allows ε up to {_USUAL_EPSILON} unless it sets a budget (policy.max_epsilon)."


def against_columns(site: SiteFile, study: Study) -> Iterator[str]:
    allowed = site.policy.columns and {loose_key(name) for name in site.policy.columns}
    identifiers = {loose_key(name) for name in (site.patient_id, site.one_row_per) if name}
    for name in study.sources:
        if (local := site.local_name(name)) is None:
            continue
        if loose_key(local) in identifiers:
            yield f'"{name}" is the site\'s patient identifier, which no study may use.'
        elif allowed is not None and loose_key(local) not in allowed:
            yield f'"{name}" is not among the columns that the site allows (policy.columns).'


def against_rows(policy: Policy, patients: int) -> Iterator[str]:
    if patients < max(policy.min_rows, 1):
        yield f"it has fewer than {policy.min_rows} patients for this study (policy.min_rows)."


def against_plan(policy: Policy, plan: Plan) -> Iterator[str]:
    """Before approval, and again at every step. It reads no row."""
    yield from _against_privacy(policy, plan.study)
    if plan.study.privacy and plan.mode != "together":
        yield "the study is private, so no site sends figures of its own."
    if plan.trains:
        yield from floors.against_study(policy, plan.study)
    if policy.require_masking and plan.mode == "together" and not plan.masked:
        yield (
            "it takes part only in masked runs, which need two sites or more "
            "(policy.require_masking)."
        )
    if plan.rounds > policy.max_rounds:
        yield f"it allows at most {policy.max_rounds:,} rounds (policy.max_rounds)."
    sizes = [one.card.predictor.size for one in plan.given.values()]
    if plan.study.goal == "train":
        sizes.append(learners.of(plan.study).sizes(plan).largest)
    if max(sizes, default=0) > policy.max_parameters:
        yield f"it allows at most {policy.max_parameters:,} parameters (policy.max_parameters)."


def against_work(policy: Policy, plan: Plan, step: Step, site: SiteData) -> Iterator[str]:
    rows = len(site.rows(TRAINING))
    if rows < policy.min_cell and not plan.study.privacy:
        yield f"it would train on fewer than {policy.min_cell} rows (policy.min_cell)."
    if isinstance(step, Train):
        yield from floors.against_round(policy, step, site)
    if step.cost(plan, rows).work > policy.max_work:
        yield f"a step is more work than it allows (policy.max_work is {policy.max_work:.3g})."
