"""From a step's exact results to the terms and the report that may leave.

A result leaves only under a release that its step declares, and only into the parts and the field
that the release names. Each kind of result has one rule.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, assert_never

import numpy as np

from rarefed_node.gate import columns, disclosure, risks
from rarefed_node.site_data import SiteData
from rarefed_shared.arrays import Tensors
from rarefed_shared.model.file import Model
from rarefed_shared.plan.messages import MAX_WARNINGS, Brief, Report
from rarefed_shared.results import Flow
from rarefed_shared.stats.log_odds import log_odds
from rarefed_shared.steps import exact
from rarefed_shared.steps.site import TEST, TRAINING
from rarefed_shared.sums import Term, Vector


class Answer(NamedTuple):
    terms: Vector
    report: Report
    model: Model | None  # stays at the site


@dataclass(frozen=True)
class _Passed:
    """What is left of a result. A part that is not here stays zero, and a figure null."""

    summed: Mapping[str, Term] = field(default_factory=dict)
    readable: object = None


class Gate:
    def __init__(self, site: SiteData, min_cell: int) -> None:
        self.site, self.min_cell = site, min_cell

    def answer(self, brief: Brief, tensors: Tensors) -> Answer:
        """Does the step's work. The same brief, tensors and rows always give the same answer."""
        plan, site = brief.plan, self.site
        work = brief.step.work(plan, brief.attempt, site, tensors)
        releases = brief.step.releases(plan)
        terms, fields = Vector(brief.layout), dict[str, object](flow=self._flow)
        for name, result in work.results.items():
            release, passed = releases[name], self._pass(result)
            if passed.summed.keys() - release.summed.keys() or not (
                release.readable or passed.readable is None
            ):
                raise AssertionError(f"the release {name} does not declare all of its result")
            for part, term in passed.summed.items():
                terms.put(part, term, len(brief.members))
            if release.readable and passed.readable is not None:
                fields[release.readable] = passed.readable
        # Once they are masked, the aggregator can check only the sum.
        brief.check(tensors, terms, self._flow.training_rows, 1)
        model = (
            plan.model(brief.run_id, tensors, {site.name: work.own_fit}) if work.own_fit else None
        )
        return Answer(terms, Report.model_validate(fields), model)

    def _pass(self, result: exact.Exact) -> _Passed:
        min_cell = self.min_cell
        match result:
            case exact.Terms(reveals=counts) | exact.Figure(reveals=counts) if (
                counts is not None and disclosure.small(counts, min_cell)
            ):
                return _Passed()
            case exact.Terms():
                return _Passed(result.parts)
            case exact.Figure():
                return _Passed(readable=result.value)
            case exact.ColumnMoments():
                return _Passed(columns.moment_terms(self.site, result.rows, min_cell))
            case exact.ColumnWarnings():
                warnings = columns.warnings(self.site, result.rows, result.usual, min_cell)
                return _Passed(readable=tuple(warnings)[:MAX_WARNINGS])
            case exact.Residuals(derivatives=(observed, expected, curvature), scale=scale):
                gradient = disclosure.blur(observed.astype(np.int64), min_cell) - expected
                return _Passed(
                    {"gradient": Term(gradient * scale), "curvature": Term(curvature * scale)}
                )
            case exact.RiskHistogram():
                histograms = [
                    disclosure.merged_histogram(log_odds(one), result.rows, min_cell)
                    for one in result.risks
                ]
                return _Passed({"histograms": Term(np.array(histograms))})
            case exact.TrainingRisks():
                return _Passed(readable=risks.training_metrics(result.summary, min_cell))
            case exact.TestRisks():
                return _Passed(*risks.of_test_rows(result, min_cell))
            case _:
                assert_never(result)

    @cached_property
    def _flow(self) -> Flow:
        """The counts of rows, which go with every answer."""
        site, counts = self.site, self.site.strata_counts(slice(None))
        by_class = dict(zip(site.outcome.strata_names, counts.tolist(), strict=True))
        lacking = site.cohort.without_outcome
        return Flow(
            rows=len(site.y),
            training_rows=len(site.rows(TRAINING)),
            test_rows=len(site.rows(TEST)),
            without_outcome=None if disclosure.small(lacking, self.min_cell) else lacking,
            class_counts=None if disclosure.small(counts, self.min_cell) else by_class,
        )
