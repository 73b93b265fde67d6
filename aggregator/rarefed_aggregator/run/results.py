"""What a run hands to its users: the pooled evaluation, the model, and the run's public view."""

from collections.abc import Mapping

from rarefed_aggregator.run.state import Change, Run, Status
from rarefed_shared import sums, views
from rarefed_shared.model.file import Card, Fit, Model
from rarefed_shared.model.network import digest
from rarefed_shared.results import Assessment, Group, Performance
from rarefed_shared.stats.curves import group
from rarefed_shared.stats.scored import Scored
from rarefed_shared.steps import FINAL, Evaluate, Report, network_for
from rarefed_shared.wire import fixed_point
from rarefed_shared.wire.frames import Tensors


def evaluated(
    change: Change,
    step: Evaluate,
    checkpoint: Tensors,
    total: sums.Parts,
    reports: Mapping[str, Report],
) -> None:
    run = change.run
    run.results = run.results | dict(reports)
    if step.pooled:
        run.calibration = step.calibration
        run.pooled = _pooled(run, total)
        if rows := int(total["rows"][0]):
            rises = fixed_point.decode(total["importance"], rows).tolist()
            run.importance = dict(zip(run.study.features, rises, strict=True))
    if constant := [site for site, report in reports.items() if report.constant]:
        change.warn(
            f"THE MODEL IS CONSTANT: it gives every patient at {', '.join(constant)} the same "
            "risk, so it has learnt nothing there. Try the default recipe or a lower learning_rate."
        )
    change.end("finished")
    change.model = model_of(run, checkpoint)


def _pooled(run: Run, total: sums.Parts) -> Performance | None:
    found: dict[tuple[str, ...], Group] = {}
    for place, name in enumerate(sums.groups(run.study)):
        counts = total["counts"][place]
        if counts.any() or len(name) > 1:
            scored = Scored.from_histograms(counts, total["flagged"][place])
            binned = scored if len(name) == 1 else ()
            found[name] = group(run.study.classes, scored, binned, bool(total["merged"][place]))
    if ("model",) not in found:
        return None
    return Performance(
        model=found["model",],
        uncalibrated=found.get(("uncalibrated",)),
        local=found.get(("local",)),
        subgroups={
            feature: {level: found[feature, level] for level in run.study.features[feature].levels}
            for feature in run.study.evaluation.subgroups
        },
    )


def model_of(run: Run, checkpoint: Tensors) -> Model:
    assert run.settings
    weights = checkpoint[FINAL]
    own = {site: report.calibration for site, report in run.results.items()}
    if not run.settings.calibrate:
        own = dict.fromkeys((*run.roster, *own), run.calibration)
    card = Card(
        study=run.study.name,
        run_id=run.id,
        round=run.round,
        sha256=digest(weights),
        features=run.study.features,
        classes=run.study.classes,
        widths=network_for(run.study, run.scaling, run.settings).widths,
        federation=Fit(scaling=run.scaling, calibration=run.calibration),
        sites={site: Fit(calibration=own.get(site)) for site in sorted({*run.roster, *own})},
    )
    return Model(card, weights)


def _site(run: Run, name: str) -> views.RunSite:
    flow, result = run.flows.get(name), run.results.get(name)
    performance = result.performance if result else None
    if performance:
        metrics = performance.model.metrics
    elif result:
        metrics = Assessment.missing("undefined: the site has no test rows")
    elif run.status == "finished":
        metrics = Assessment.missing("the site missed the evaluation's deadline")
    else:
        metrics = Assessment.missing("the run has not been evaluated")
    calibration = result.calibration if result and len(run.study.classes) == 2 else None
    return views.RunSite(
        **(flow.model_dump() if flow else {}),
        threshold=calibration.thresholds[1] if calibration else None,
        external=name not in run.roster,
        metrics=metrics,
        performance=performance,
    )


def view(run: Run, activity: str | None, waiting: Mapping[str, str]) -> views.Run:
    """`waiting` names the sites without which the run cannot go on, and why."""
    sites = {name: _site(run, name) for name in sorted({*run.roster, *run.results})}
    areas = [
        (site.test_rows or 0, site.metrics.auroc)
        for site in sites.values()
        if site.metrics.auroc is not None and not site.external
    ]
    weight = sum(rows for rows, _ in areas)
    return views.Run(
        id=run.id,
        name=run.study.name,
        state=state_of(run.status, waiting),
        created_at=run.created_at,
        round=run.round,
        rounds=run.rounds,
        waiting_for=list(waiting),
        waiting_reasons=dict(waiting),
        activity=activity,
        error=run.error,
        warnings=list(run.warnings),
        masked=run.masked,
        model_sha256=run.model_sha256,
        study=run.study,
        settings=run.settings,
        trials=list(run.trials),
        sites=sites,
        left_out=run.left_out,
        baseline=list(run.baseline),
        pooled=run.pooled,
        within_site_auroc=sum(rows * area for rows, area in areas) / weight if weight else None,
        importance=run.importance,
        version=run.software,
    )


def state_of(status: Status, waiting: Mapping[str, str]) -> views.RunState:
    if status == "active":
        return "waiting" if waiting else "running"
    return status
