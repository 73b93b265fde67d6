"""Closing a step: the plan takes its sum, and the run records what it and the sites reported."""

from collections.abc import Mapping

from rarefed_aggregator.run import equation, results
from rarefed_aggregator.run.state import Change, RunRecord
from rarefed_shared import views
from rarefed_shared.arrays import Tensors
from rarefed_shared.model import explaining
from rarefed_shared.model.file import Model, digest
from rarefed_shared.notices import Absence, Notice
from rarefed_shared.plan.messages import Report
from rarefed_shared.plan.stage import Figures
from rarefed_shared.plan.stages import require_patients
from rarefed_shared.results import Metrics
from rarefed_shared.steps import members
from rarefed_shared.steps.context import FINAL
from rarefed_shared.sums import Total

Reports = Mapping[str, Report]  # in order of name

_EFFECTS = 60  # features
_NOT_YET = Metrics.missing(
    Absence(
        code="pending",
        message="the site scores a round's model when it receives it, in the next step",
    )
)


def close_step(change: Change, checkpoint: Tensors, total: Total, reports: Reports) -> None:
    run = change.run
    _record_reports(change, reports)
    plan, tensors, all_figures = run.plan.advance(checkpoint, total)
    run.set_plan(plan)
    run.progress += (1 - run.progress) / (1 + plan.steps_left)
    run.salt, run.salt_token, run.bound = 0, "", ()
    if tensors is not checkpoint:
        change.set_checkpoint(tensors)
    for figures in all_figures:
        _record_figures(change, figures, tensors, reports)
    if plan.step:
        activity, words = plan.step.activity()
        change.tell("step", words, activity)
    else:
        _finish(change, tensors, reports)


def _record_reports(change: Change, reports: Reports) -> None:
    run = change.run
    if not (flows := {site: one.flow for site, one in reports.items() if one.flow}):
        return
    run.flows = run.flows | flows
    # The profile shows this too, but the only site with some class may have left since.
    counts = [run.flows[site].class_counts for site in run.training.roster if site in run.flows]
    names = run.plan.outcome.strata_names
    require_patients(
        run.plan, [n for n in names if all(c is not None and not c.get(n) for c in counts)]
    )
    for site, report in reports.items():
        for one in report.warnings:
            change.warn(Notice(code=one.code, message=f"{site}: {one.message}", column=one.column))
    # A round's metrics ride on a later step.
    if (record := run.last_round) and any(report.training for report in reports.values()):
        sites = dict(record.sites)
        for site, report in reports.items():
            if report.training:
                loss = sites[site].loss if site in sites else None
                sites[site] = views.RoundSite(loss=loss, metrics=report.training)
        change.rounds.append(record.model_copy(update={"sites": sites}))
        run.last_round = None


def _record_figures(change: Change, figures: Figures, tensors: Tensors, reports: Reports) -> None:
    run = change.run
    for warning in figures.warnings:
        change.warn(warning)
    if figures.baseline is not None:
        run.baseline = figures.baseline
    run.flow = figures.flow or run.flow
    run.regression = figures.regression or run.regression
    run.fitted_at = figures.fitted_at or run.fitted_at
    if figures.importance is not None:
        run.pooled, run.importance, run.trace = figures.pooled, figures.importance, figures.trace
    if (loss := figures.round_loss) is not None:
        missing = [site for site in run.plan.roster if site not in reports]
        sites = {s: views.RoundSite(loss=r.loss, metrics=_NOT_YET) for s, r in reports.items()}
        run.last_round = views.Round(round=run.round, loss=loss, sites=sites, missing=missing)
        run.rounds_trained = run.rounds_trained | {
            s: run.rounds_trained.get(s, 0) + 1 for s in reports
        }
        run.model_sha256 = digest(members.whole(run.plan, tensors, FINAL).weights)
        change.rounds.append(run.last_round)
        without = f", without {', '.join(missing)}" if missing else ""
        change.tell("round", f"round {run.round}: loss {loss:.4f}{without}")


def _warn_of_uncovered(change: Change, covered: list[str], reports: Reports) -> None:
    if uncovered := [site for site in reports if site not in covered]:
        message = (
            f"The pooled figures leave out {', '.join(uncovered)}, so that no total gives away a "
            "small count."
            + " Each site sees its own figures on its node."
            * bool(change.run.pooled)
        )
        change.warn(Notice(code="not-pooled", message=message))


def _finish(change: Change, tensors: Tensors, reports: Reports) -> None:
    run = change.run
    run.results = run.results | dict(reports)
    if constant := [site for site, report in reports.items() if report.constant]:
        message = (
            f"THE MODEL IS CONSTANT: it gives every patient at {', '.join(constant)} the same "
            "risk, so it has learnt nothing there. Try the default recipe or a lower learning_rate."
        )
        change.warn(Notice(code="constant-model", message=message))
    if run.pooled and not (run.scoring or run.study.privacy):
        _warn_of_uncovered(change, run.pooled.model.sites or [], reports)
    if description := run.training.findings.description:
        _warn_of_uncovered(change, description.sites, reports)
    change.end("finished")
    if run.study.goal != "describe":
        change.model = results.model_of(run, tensors)
    if change.model and run.study.goal == "train":
        _describe_model(run, change.model)
    version = views.ResultVersion(
        number=len(run.versions) + 1, round=run.round, model_sha256=run.model_sha256
    )
    run.versions += (version,)
    change.is_version = True


def _describe_model(run: RunRecord, model: Model) -> None:
    run.model_sha256 = model.card.sha256
    if run.regression:
        run.regression = run.regression.model_copy(update={"equation": equation.of(model)})
    else:
        ranked = sorted(model.card.features, key=lambda name: -run.importance.get(name, 0))
        run.effects = explaining.effects(model, ranked[:_EFFECTS])
