"""The terms that pair a run's model with a given one now, and with another run's later."""

import numpy as np

from rarefed_shared.outcomes.outcome import Summary
from rarefed_shared.results import Differences
from rarefed_shared.stats import metrics
from rarefed_shared.stats.ranking import GAIN_TERMS
from rarefed_shared.stats.trace import Influence, Trace
from rarefed_shared.steps import groups
from rarefed_shared.steps.context import Context
from rarefed_shared.steps.exact import Shares
from rarefed_shared.steps.scoring import Scores
from rarefed_shared.steps.site import TRACE_LENGTH, SiteRows
from rarefed_shared.sums import Layout, Part, Term, Total, fine

TRACE_LAYOUT = {
    "trace patients": Part((2,)),
    "trace brier": Part((TRACE_LENGTH,), True, True),
    "trace ranked": Part((2,), True),
    "trace auroc": Part((TRACE_LENGTH,), True, True),
}


def _errors(ours: Summary, theirs: Summary) -> Term:
    return Term(metrics.mean_terms(ours.squared_errors - theirs.squared_errors))


def at_site(ours: Summary, theirs: Summary) -> Differences:
    gain = ours.gain_terms(theirs)
    brier = metrics.mean_difference(_errors(ours, theirs).values)
    return Differences(None if gain is None else metrics.gain(gain), brier)


def layout(context: Context) -> Layout:
    parts: dict[str, Part] = {}
    for name in groups.compared_keys(context):
        parts |= {
            f"auroc less {name}": fine(GAIN_TERMS),
            f"brier less {name}": fine(metrics.MEAN_TERMS),
        }
    return parts


def shares(context: Context, scored: Scores) -> Shares:
    terms = {}
    for name, keys in groups.compared_keys(context).items():
        theirs, ours = (scored.groups[key].summary for key in keys)
        terms[keys[0].table.name] = {f"brier less {name}": _errors(ours, theirs)}
        if (gain := ours.gain_terms(theirs)) is not None:
            terms[keys[0].ranking] = {f"auroc less {name}": Term(gain)}
    return Shares(terms)


def differences(context: Context, total: Total) -> dict[str, Differences]:
    return {
        name: Differences(
            metrics.gain(total.reals(f"auroc less {name}")),
            metrics.mean_difference(total.reals(f"brier less {name}")),
        )
        for name in groups.compared_keys(context)
    }


def trace_shares(site: SiteRows, scored: Scores) -> Shares:
    key, (rows, summary) = next(iter(scored.groups.items()))
    if not (count := len(rows)):
        return Shares({})
    errors, ranking = summary.squared_errors, summary.ranking
    influences = [errors - errors.mean(), *([count * ranking.influence] if ranking else [])]
    mapped = site.trace(rows, np.array(influences))
    patients = Term(np.array([count, site.token(rows)]))
    terms = {key.table.name: {"trace patients": patients, "trace brier": Term(mapped[0])}}
    if ranking:
        ranked = Term(np.array([count, count**2 * ranking.unseen]))
        terms[key.ranking] = {"trace ranked": ranked, "trace auroc": Term(mapped[1])}
    return Shares(terms)


def trace(total: Total) -> Trace:
    (rows, token), (ranked, unseen) = total.counts("trace patients"), total.reals("trace ranked")
    return Trace(
        patients=int(token),
        auroc=Influence.of(total.reals("trace auroc") / ranked, unseen / ranked**2)
        if ranked
        else None,
        brier=Influence.of(total.reals("trace brier") / rows) if rows else None,
    )
