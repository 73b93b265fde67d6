"""What a run hands to its users: the model, and the run's public view."""

from collections.abc import Mapping
from typing import Any

from rarefed_aggregator.run.state import RunRecord, Status
from rarefed_shared import accounting, views
from rarefed_shared.arrays import Tensors
from rarefed_shared.model.file import Fit, Model
from rarefed_shared.notices import Absence, Hold, undefined
from rarefed_shared.results import Assessment, Description, Group, Performance, SampleSize
from rarefed_shared.stats import between_sites, sample_size
from rarefed_shared.stats.metrics import NO_ROWS
from rarefed_shared.steps.context import FINAL

_MISSED = Absence(code="undefined", message="the site missed the evaluation's deadline")
_LEFT = undefined("the site left the run before it was evaluated")
_DESCRIBED = undefined("the study only describes")
_PRIVATE = Absence(code="withheld", message="withheld: a private run leaves it at the site's node")
_NOT_YET = Absence(code="pending", message="the run has not been evaluated")


def model_of(run: RunRecord, checkpoint: Tensors) -> Model:
    plan = run.training
    own = {site: report.calibration for site, report in run.results.items()}
    if not plan.settings.calibrate:
        own = dict.fromkeys((*plan.roster, *own), plan.findings.models[FINAL].calibration)
    fits = {site: Fit(calibration=own.get(site)) for site in sorted({*plan.roster, *own})}
    return plan.model(run.id, checkpoint, fits)


def _site(run: RunRecord, name: str) -> views.RunSite:
    flow, result = run.flows.get(name), run.results.get(name)
    performance = result.performance if result else None
    if performance:
        metrics = performance.model.metrics
    elif run.study.privacy:
        metrics = Assessment.missing(_PRIVATE)
    elif result:
        metrics = Assessment.missing(_DESCRIBED if run.study.goal == "describe" else NO_ROWS)
    elif name in run.excluded:
        metrics = Assessment.missing(_LEFT)
    elif run.status == "finished":
        metrics = Assessment.missing(_MISSED)
    else:
        metrics = Assessment.missing(_NOT_YET)
    calibration = result.calibration if result and len(run.study.classes) == 2 else None
    return views.RunSite(
        **(flow.model_dump() if flow else {}),
        threshold=calibration.thresholds[1] if calibration else None,
        external=bool(result) and name not in run.training.roster,
        rounds_trained=run.rounds_trained.get(name, 0),
        metrics=metrics,
        performance=performance,
    )


def _within_sites(pooled: Performance | None, sites: Mapping[str, views.RunSite]) -> dict[str, Any]:
    if pooled and pooled.model.sites is not None:
        group = pooled.model.holding("auroc")
        lacking = {
            n for n, s in sites.items() if s.metrics.reason_codes.get("auroc") == "undefined"
        }
        covered = group.sites if group.metrics.auroc is not None else None
        return {
            "within_site_auroc": group.metrics.auroc,
            "within_site_interval": group.metrics.intervals.get("auroc"),
            "within_site_sites": [name for name in covered or () if name not in lacking],
        }
    # The pooled AUROC of 0.1.0 ranked across sites.
    areas = {
        n: (s.test_rows or 0, s.metrics.auroc)
        for n, s in sites.items()
        if s.metrics.auroc is not None
    }
    weight = sum(rows for rows, _ in areas.values())
    mean = sum(rows * area for rows, area in areas.values()) / weight if weight else None
    return {"within_site_auroc": mean, "within_site_sites": list(areas)}


def _sample_size(run: RunRecord) -> SampleSize | None:
    """Where the counts by class of the rows to train on are known."""
    counted: Description | Group | None = run.training.findings.description
    if run.training.trains and run.study.folds and run.pooled:
        counted = run.pooled.model
    return sample_size.of(run.study.features, counted.class_counts or {}) if counted else None


def _privacy(run: RunRecord) -> views.PrivacySpent | None:
    if not (asked := run.study.privacy):
        return None
    is_summed = run.bound or run.error_code == "too-few"
    spent = run.training.spent_with_step if is_summed else run.training.findings.spent
    epsilon = accounting.spent(asked.epsilon, asked.delta, spent.most)
    return views.PrivacySpent(epsilon=epsilon, delta=asked.delta)


def outline(run: RunRecord, waiting: Mapping[str, Hold]) -> views.RunOutline:
    """`waiting` names the sites that the run waits for, and why."""
    step = run.plan.step
    return views.RunOutline(
        id=run.id,
        name=run.study.name,
        state=state_of(run.status, waiting),
        created_at=run.created_at,
        round=run.round,
        rounds=run.rounds,
        **waiting_fields(waiting),
        activity=step.activity()[1] if step and run.status == "active" else None,
        progress=1 if run.status == "finished" else run.progress,
        error=run.error,
        error_code=run.error_code,
        masked=run.training.masked,
        privacy=_privacy(run),
        result_version=len(run.versions) or None if run.status == "finished" else None,
        result_versions=list(run.versions),
    )


def view(run: RunRecord, waiting: Mapping[str, Hold]) -> views.Run:
    names = sorted({*run.training.roster, *run.results, *run.rounds_trained})
    sites = {name: _site(run, name) for name in names}
    inside = {name: one for name, one in sites.items() if not one.external}
    return views.Run(
        **dict(outline(run, waiting)),
        warnings=[one.message for one in run.warnings],
        notices=list(run.warnings),
        model_sha256=run.model_sha256,
        study=run.study,
        settings=run.training.findings.settings
        if run.training.trains and not run.study.privacy
        else None,
        trials=list(run.training.findings.trials),
        sites=sites,
        left_out=run.excluded,
        baseline=list(run.baseline),
        blends=list(run.training.findings.blends),
        effects=run.effects,
        regression=run.regression,
        coefficients=run.regression.coefficients if run.regression else [],
        flow=run.flow,
        description=run.training.findings.description if run.status == "finished" else None,
        sample_size=_sample_size(run),
        comparisons=run.pooled.comparisons if run.pooled else {},
        pooled=run.pooled,
        **_within_sites(run.pooled, inside),
        between_sites=between_sites.summary({name: one.metrics for name, one in inside.items()}),
        importance=run.importance,
        version=run.software,
    )


def waiting_fields(waiting: Mapping[str, Hold]) -> dict[str, Any]:
    return {
        "waiting_for": list(waiting),
        "waiting_reasons": {site: hold.message for site, hold in waiting.items()},
        "waiting_codes": {site: hold.code for site, hold in waiting.items()},
    }


def state_of(status: Status, waiting: Mapping[str, Hold]) -> views.RunState:
    if status == "active":
        return "waiting" if any(one.code != "slow" for one in waiting.values()) else "running"
    return status
