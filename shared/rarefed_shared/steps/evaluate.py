"""The last step: a site calibrates on its training rows, and only then looks at its test rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np

from rarefed_shared.arrays import Doubles, Tensors
from rarefed_shared.model.calibration import Calibration
from rarefed_shared.model.file import Fit
from rarefed_shared.notices import Activity
from rarefed_shared.outcomes.outcome import Summary
from rarefed_shared.steps.calibrate import CALIBRATION_ROWS
from rarefed_shared.steps.context import FINAL, RISKS, Attempt, Context, model_without, seed_of
from rarefed_shared.steps.exact import Exact, Figure, Terms, TestRisks
from rarefed_shared.steps.progress import PROGRESS, progress
from rarefed_shared.steps.site import TEST, TRAINING, SiteRows, affordable_rows
from rarefed_shared.steps.step import Cost, Masking, Release, Step, Work
from rarefed_shared.study import Study
from rarefed_shared.sums import Part, Term, Vector

_IMPORTANCE_WORK = 2e10  # multiply-adds
_CONSTANCY_WORK = 1e8


def pooled_groups(study: Study) -> list[tuple[str, ...]]:
    """The sets of test risks that add up over sites, in their order in the sum."""
    subgroups = [
        (name, level)
        for name in study.evaluation.subgroups
        for level in study.features[name].levels
    ]
    return [("model",), ("uncalibrated",), ("local",), *subgroups]


class Evaluate(Step):
    """At a site that did not train the model, nothing is added up."""

    kind: Literal["evaluate"] = "evaluate"

    def activity(self) -> tuple[Activity, str]:
        return "evaluating", "evaluating"

    def tensors(self, context: Context) -> tuple[str, ...]:
        others = map(model_without, context.findings.without)
        return (FINAL, *others, *[RISKS] * context.settings.calibrate)

    def releases(self, context: Context) -> dict[str, Release]:
        study, pooled = context.study, context.goal == "train"
        summaries = context.outcome.summary_layout(len(pooled_groups(study))) if pooled else {}
        releases = {
            "test": Release("test figures, and histograms of risk", summaries, "performance"),
            "constant": Release("whether the model is constant", readable="constant"),
        }
        if pooled:
            parts = {"rows": Part((1,)), "importance": Part((len(study.features),), True, True)}
            releases["importance"] = Release("the test loss with each feature shuffled", parts)
        if context.settings.calibrate:
            own = Release("the site's intercepts and thresholds", readable="calibration")
            return releases | {"calibration": own}
        return releases | {"progress": PROGRESS}

    def cost(self, context: Context, rows: int) -> Cost:
        return Cost(float(rows) * context.predictor.size, context.predictor.size)

    def masking(self) -> Masking:
        return Masking((), None)

    def work(self, context: Context, attempt: Attempt, site: SiteRows, tensors: Tensors) -> Work:
        study, test = context.study, site.rows(TEST)
        raw, calibration = _calibrated(context, site, tensors, FINAL)
        results: dict[str, Exact] = {"constant": Figure(_is_constant(context, site, tensors))}
        if context.settings.calibrate:
            # Intercepts give the site's prevalence, and with it the count of a small class.
            results["calibration"] = Figure(calibration, site.strata_counts(site.rows(TRAINING)))
        else:
            results["progress"] = progress(context, site, tensors)
        if len(test):
            subgroups = {
                name: (study.features[name].levels, site.columns[name][test])
                for name in study.evaluation.subgroups
            }
            groups = pooled_groups(study) if context.goal == "train" else []
            whole = _test_risks(context, site, tensors, raw, calibration)
            results["test"] = TestRisks(whole, subgroups, groups)
        if len(test) and context.goal == "train":
            rises = _importance(context, site, tensors, calibration)
            terms = {"rows": Term(np.array([len(test)])), "importance": Term(rises, len(test))}
            results["importance"] = Terms(terms, reveals=site.strata_counts(test))
        own_scaling = None if context.findings.scaling else site.inputs(None).scaling
        return Work(results, Fit(scaling=own_scaling, calibration=calibration))

    def check(
        self,
        context: Context,
        tensors: Tensors,
        terms: Vector,
        largest: Mapping[str, int],
        rows: int,
    ) -> None:
        """Test rows were not profiled, so there is nothing to hold them against."""


def _calibrated(
    context: Context, site: SiteRows, tensors: Tensors, model: str
) -> tuple[Doubles, Calibration]:
    """A model's raw outputs on the test rows, and the site's calibration of it on training rows."""
    inputs, shared = site.inputs(context.findings.scaling).matrix, context.findings.calibration
    assert shared
    test = context.predictor.raw(tensors[model], inputs, site.rows(TEST))
    if not context.settings.calibrate:
        return test, shared
    rows = site.rows(TRAINING)[:CALIBRATION_ROWS]
    raw = context.predictor.raw(tensors[model], inputs, rows)
    rule = context.settings.threshold
    return test, context.outcome.calibrate_at_site(
        site.y[rows], raw, shared, tensors.get(RISKS), rule
    )


def _test_risks(
    context: Context, site: SiteRows, tensors: Tensors, raw: Doubles, calibration: Calibration
) -> dict[str, Summary]:
    outcome, y = context.outcome, site.y[site.rows(TEST)]

    def summary(raw: Doubles, calibration: Calibration) -> Summary:
        return outcome.summarise(y, outcome.risks(raw, calibration), calibration)

    whole = {"model": summary(raw, calibration)}
    if context.settings.calibrate:
        plain = outcome.uncalibrated(context.settings.threshold)
        whole["uncalibrated"] = replace(whole["model"], risks=outcome.risks(raw, plain))
    if context.study.evaluation.local_baseline:
        own_context, own_tensors = site.train_alone(context)
        whole["local"] = summary(*_calibrated(own_context, site, own_tensors, FINAL))
    if site.name in context.findings.without:
        whole["left_out"] = summary(*_calibrated(context, site, tensors, model_without(site.name)))
    return whole


def _is_constant(context: Context, site: SiteRows, tensors: Tensors) -> bool:
    training, predictor = site.rows(TRAINING), context.predictor
    rows = training[: affordable_rows(_CONSTANCY_WORK, predictor.size)]
    raw = predictor.raw(tensors[FINAL], site.inputs(context.findings.scaling).matrix, rows)
    low, high = np.quantile(raw - raw[0], [0.005, 0.995], axis=1)
    return len(training) > 1 and bool((high - low).max() < 1e-4)


def _importance(
    context: Context, site: SiteRows, tensors: Tensors, calibration: Calibration
) -> Doubles:
    """(features,): the rise in test loss when each is shuffled among the site's patients."""
    inputs, features = site.inputs(context.findings.scaling), context.study.features
    predictor, outcome = context.predictor, context.outcome
    rows = site.rows(TEST)[: affordable_rows(_IMPORTANCE_WORK, len(features) * predictor.size)]
    matrix, y = inputs.matrix[rows], site.y[rows]

    def loss() -> float:
        raw = predictor.raw(tensors[FINAL], matrix)
        return float(outcome.losses(y, calibration.apply(raw)).mean())

    places: dict[str, list[int]] = {name: [] for name in features}
    for place, one in enumerate(inputs.scaling):
        places[one.feature].append(place)
    random = np.random.default_rng(seed_of(context.study.seed, site.name, "importance"))
    before, rises = loss(), []
    for columns in places.values():
        kept = matrix[:, columns]
        matrix[:, columns] = kept[random.permutation(len(rows))]
        rises.append(loss() - before)
        matrix[:, columns] = kept
    return np.array(rises)
