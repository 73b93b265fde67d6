"""Two finished runs, paired patient by patient from what each has kept."""

from collections.abc import Iterator

from rarefed_aggregator.run import results
from rarefed_aggregator.run.state import RunRecord
from rarefed_shared import views
from rarefed_shared.errors import ConflictError
from rarefed_shared.results import Estimate, Group
from rarefed_shared.stats import metrics


def _tested(run: RunRecord) -> Group:
    if not (run.pooled and run.pooled.model.rows):
        raise ConflictError(f"Run {run.id} has no pooled figures to compare.")
    return run.pooled.model


def _difference(first: RunRecord, second: RunRecord, figure: str) -> Estimate | None:
    a, b = (getattr(_tested(run).holding(figure).metrics, figure) for run in (first, second))
    if a is None or b is None:
        return None
    ours, theirs = (run.trace and getattr(run.trace, figure) for run in (first, second))
    return metrics.difference(a - b, ours.variance_less(theirs) if ours and theirs else 0)


def _how_patients_differ(first: RunRecord, second: RunRecord) -> Iterator[str]:
    a, b = _tested(first), _tested(second)
    for run, own, other in ((first, a, b), (second, b, a)):
        if alone := [site for site in own.sites or () if site not in (other.sites or ())]:
            yield f"only run {run.id} covers {', '.join(alone)}"
    if first.study.include != second.study.include:
        yield "their criteria differ"
    if first.study.target != second.study.target:
        yield "their targets differ"
    if a.rows != b.rows:
        yield f"one tested {a.rows:,} rows, and the other {b.rows:,}"


def compare(first: RunRecord, second: RunRecord) -> views.RunComparison:
    a, b, notes = _tested(first), _tested(second), []
    is_same = bool(first.trace and second.trace and first.trace.patients == second.trace.patients)
    if first.study.privacy or second.study.privacy:
        notes.append(
            "A private run cannot be paired, so differences have no interval, and the patients may "
            "differ. Go by each run's own interval."
        )
    elif not (first.trace and second.trace):
        notes.append("A run from Rarefed 0.1.0 cannot be paired, so differences have no interval.")
    elif not is_same:
        causes = "; ".join(_how_patients_differ(first, second)) or "the rows or their order differ"
        notes.append(
            f"THE PATIENTS DIFFER: {causes}. A difference may then come from the patients, and "
            "not from the models."
        )
    elif a.holding("auroc").sites != b.holding("auroc").sites:
        notes.append("The two AUROCs are over different sites, since one withholds more.")
    return views.RunComparison(
        first=results.view(first, {}),
        second=results.view(second, {}),
        same_patients=is_same,
        difference=_difference(first, second, "auroc"),
        brier_difference=_difference(first, second, "brier"),
        notes=notes,
    )
