"""From a step's exact results to the terms and the report that may leave.

A result leaves only under a release that its step declares, and only into the parts and the field
that the release names. Each kind of result has one rule.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, assert_never

import numpy as np

from rarefed_node.gate import columns, disclosure, pools, risks
from rarefed_node.site_data import SiteData
from rarefed_shared.arrays import Tensors
from rarefed_shared.coverage import CURVES
from rarefed_shared.model.file import Model
from rarefed_shared.plan.messages import MAX_WARNINGS, Brief, Report
from rarefed_shared.plan.plan import Plan
from rarefed_shared.results import MAX_COUNT, Flow, Performance
from rarefed_shared.steps import exact
from rarefed_shared.steps.site import TEST, TRAINING
from rarefed_shared.sums import Term, Vector


class Answer(NamedTuple):
    terms: Vector
    report: Report
    model: Model | None = None  # these two stay at the site
    own: Performance | None = None


@dataclass(frozen=True)
class _Passed:
    """What is left of a result. A part that is not here stays zero, and a figure null."""

    summed: Mapping[str, Term] = field(default_factory=dict)
    readable: object = None
    own: Performance | None = None  # with nothing withheld, for the site's operator


class Gate:
    def __init__(self, site: SiteData, min_cell: int) -> None:
        self.site, self.min_cell = site, min_cell

    def answer(self, brief: Brief, tensors: Tensors, secret: bytes) -> Answer:
        """Does the step's work. The same brief, tensors and rows always give the same figures.

        `secret` is known to the step's sites, and not to the aggregator.
        """
        plan, site = brief.plan, self.site
        flow = self._external_flow if plan.goal == "score" else self._flow
        if brief.layout and brief.step.masking().sum == "none":
            raise AssertionError("the step has a sum that it would not mask")
        terms, fields = Vector(brief.layout), dict[str, object](flow=flow)
        if plan.needs_census and not plan.census.holds_for(brief.members):
            return Answer(terms, Report(flow=flow))
        site.use_tensors(brief.tensors)
        work, releases = (
            brief.step.work(plan, brief.attempt, site, tensors),
            brief.step.releases(plan),
        )
        own = None
        for name, result in work.results.items():
            release, passed = releases[name], self._pass(result, plan, secret)
            if (
                release not in brief.step.may_release
                or passed.summed.keys() - release.summed.keys()
                or not (release.readable or passed.readable is None)
            ):
                raise AssertionError(f"the release {name} does not declare all of its result")
            for part, term in passed.summed.items():
                terms.put(part, term, len(brief.members))
            if release.readable and passed.readable is not None:
                fields[release.readable] = passed.readable
            own = own or passed.own
        # Once they are masked, the aggregator can check only the sum.
        brief.check(tensors, terms, flow.training_rows, 1)
        model = (
            plan.model(brief.run_id, tensors, {site.name: work.own_fit}) if work.own_fit else None
        )
        return Answer(terms, Report.model_validate(fields), model, own)

    def _pass(self, result: exact.Exact, plan: Plan, secret: bytes) -> _Passed:
        site, min_cell = self.site, self.min_cell
        match result:
            case exact.Terms():
                return _Passed(result.parts)
            case exact.Shares():
                return _Passed(pools.entering(result, plan.census, site.name, min_cell))
            case exact.Standings():
                standings = pools.standings(result, min_cell)
                return _Passed({result.part: pools.in_own_place(standings, plan.roster, site.name)})
            case exact.OwnMinCell():
                own = np.array(min(min_cell, MAX_COUNT))
                return _Passed({result.part: pools.in_own_place(own, plan.roster, site.name)})
            case exact.PoolCounts():
                return _Passed(pools.probes(result, plan.census, site.name, secret))
            case exact.Figure():
                is_small = result.reveals is not None and disclosure.small(result.reveals, min_cell)
                return _Passed(readable=None if is_small else result.value)
            case exact.ColumnMoments():
                return _Passed(columns.moment_terms(site, result.rows, min_cell))
            case exact.ColumnWarnings():
                warnings = columns.warnings(site, result.rows, result.usual, min_cell)
                return _Passed(readable=tuple(warnings)[:MAX_WARNINGS])
            case exact.TrainingRisks():
                return _Passed(readable=risks.training_metrics(site, result.scored, min_cell))
            case exact.TestRisks():
                whole = risks.performance(site, result, 1, in_pool=False)
                if min_cell <= 1:
                    return _Passed(readable=whole, own=whole)
                in_pool = plan.goal == "train" and site.name in plan.census.tables[CURVES].pool
                return _Passed(
                    readable=risks.performance(site, result, min_cell, in_pool), own=whole
                )
            case _:
                assert_never(result)

    @cached_property
    def _flow(self) -> Flow:
        """The counts of rows, which go with every answer."""
        site, names = self.site, self.site.outcome.strata_names
        counts = np.bincount(site.outcome.strata(site.y), minlength=len(names)).tolist()
        # The split is stratified, so the counts of the whole would give those of either side.
        sides = [site.strata_counts(site.rows(side)) for side in (TRAINING, TEST)]
        is_small = disclosure.small(sides, self.min_cell)
        lacking = site.cohort.without_outcome
        return Flow(
            rows=len(site.y),
            training_rows=len(site.rows(TRAINING)),
            test_rows=len(site.y if site.study.folds else site.rows(TEST)),
            without_outcome=None if disclosure.small(lacking, self.min_cell) else lacking,
            class_counts=None if is_small else dict(zip(names, counts, strict=True)),
        )

    @property
    def _external_flow(self) -> Flow:
        return self._flow.model_copy(update={"training_rows": 0, "test_rows": self._flow.rows})
