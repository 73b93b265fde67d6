"""From a step's exact results to the terms and the report that may leave.

A result leaves only under a release that its step declares, and only into the parts and the field
that the release names. Each kind of result has one rule.
"""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple, assert_never

import numpy as np

from rarefed_node.control.earlier_pools import Pools
from rarefed_node.gate import columns, description, disclosure, noise, pools, risks, signs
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
    """`changed` says which of some pools are nearly those of an earlier run."""

    def __init__(
        self, site: SiteData, min_cell: int, changed: Callable[[Pools], set[str]] = lambda _: set()
    ) -> None:
        self.site, self.min_cell, self._changed = site, min_cell, changed

    def answer(
        self,
        brief: Brief,
        tensors: Tensors,
        secret: bytes,
        once: Callable[[Callable[[], Vector]], Vector] = operator.call,
    ) -> Answer:
        """Does the step's work. The same brief, tensors and rows always give the same figures.

        `secret` is known to the step's sites, and not to the aggregator. Under privacy, `once`
        is given the draw of the noisy terms, and repeats an earlier one if there is any.
        """
        plan, site = brief.plan, self.site
        if plan.study.privacy:
            terms = once(partial(noise.noisy_terms, brief, site, tensors))
            return Answer(terms, Report(), *noise.own_results(brief, site, tensors))
        flow = self._external_flow if plan.mode == "score" else self._flow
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
            case exact.Signs():
                own_secret, sites = secret + result.part.encode(), len(plan.roster)
                return _Passed(
                    {result.part: signs.blinded(result.values, site.name, sites, own_secret)}
                )
            case exact.Standings():
                standings = pools.standings(result, min_cell)
                return _Passed({result.part: pools.in_own_place(standings, plan.roster, site.name)})
            case exact.OwnMinCell():
                own = np.array(min(min_cell, MAX_COUNT))
                return _Passed({result.part: pools.in_own_place(own, plan.roster, site.name)})
            case exact.PoolCounts():
                return _Passed(pools.probes(result, plan.census, site.name, secret))
            case exact.PoolHistory():
                asked = {t: (c, plan.census.tables[t].pool) for t, c in result.columns.items()}
                near = self._changed(asked) if asked else ()
                return _Passed({f"changed {table}": Term(np.ones(1)) for table in near})
            case exact.Exclusions():
                return _Passed(self._exclusion_terms())
            case exact.ColumnsByClass() | exact.Sides():
                return _Passed(self._described(result, plan, secret))
            case exact.Figure():
                is_small = result.reveals is not None and disclosure.small(result.reveals, min_cell)
                return _Passed(readable=None if is_small else result.value)
            case exact.ColumnMoments():
                return _Passed(columns.moment_terms(site, min_cell))
            case exact.ColumnWarnings():
                warnings = columns.warnings(site, result.usual, min_cell)
                return _Passed(readable=tuple(warnings)[:MAX_WARNINGS])
            case exact.TrainingRisks():
                return _Passed(readable=risks.training_metrics(site, result.scored, min_cell))
            case exact.TestRisks():
                whole = risks.performance(site, result, 1, in_pool=False)
                if min_cell <= 1:
                    return _Passed(readable=whole, own=whole)
                in_pool = plan.mode == "together" and site.name in plan.census.tables[CURVES].pool
                return _Passed(
                    readable=risks.performance(site, result, min_cell, in_pool), own=whole
                )
            case _:
                assert_never(result)

    def _described(
        self, result: exact.ColumnsByClass | exact.Sides, plan: Plan, secret: bytes
    ) -> dict[str, Term]:
        site, census, min_cell = self.site, plan.census, self.min_cell
        if not pools.is_counted(census, site.name, min_cell):
            return {}
        covered = {name: site.name in census.covered(t) for name, t in result.tables.items()}
        if isinstance(result, exact.ColumnsByClass):
            return description.terms(site, covered, min_cell)
        sides = description.sides(site, result, covered, min_cell)
        return {"sides": signs.blinded(sides, site.name, len(plan.roster), secret)}

    @cached_property
    def _excluded(self) -> tuple[list[int], bool]:
        """The rows that each of the study's exclusions took, and whether those counts may leave."""
        cohort = self.site.cohort
        counts = [*cohort.excluded, *[cohort.without_outcome] * bool(self.site.study.target)]
        is_small = disclosure.small([*counts, cohort.fewest_excluded], self.min_cell)
        return counts, cohort.has_exact_flow and not is_small

    def _exclusion_terms(self) -> dict[str, Term]:
        (counts, is_exact), unit = self._excluded, max(self.min_cell, 1)
        terms = {
            "included": Term(np.array([len(self.site.y)])),
            "excluded": Term(np.array(counts, int)),
        }
        if is_exact:
            return terms
        rounded = disclosure.rounded(
            np.array(counts), ["excluded"] * len(counts), self.site.salt, unit
        )
        return terms | {"excluded": Term(rounded), "rounded": Term(np.array([1, unit**2]))}

    @cached_property
    def _flow(self) -> Flow:
        """The counts of rows, which go with every answer."""
        site, names = self.site, self.site.outcome.strata_names
        counts = np.bincount(site.outcome.strata(site.y), minlength=len(names)).tolist()
        # The split is stratified, so the counts of the whole would give those of either side.
        sides = [site.strata_counts(site.rows(side)) for side in (TRAINING, TEST)]
        is_small = disclosure.small(sides, self.min_cell)
        excluded, is_exact = self._excluded
        return Flow(
            rows=len(site.y),
            training_rows=len(site.rows(TRAINING)),
            test_rows=len(site.y if site.study.folds else site.rows(TEST)),
            without_outcome=site.cohort.without_outcome if is_exact else None,
            excluded=tuple(excluded) if is_exact else None,
            class_counts=None if is_small else dict(zip(names, counts, strict=True)),
        )

    @property
    def _external_flow(self) -> Flow:
        return self._flow.model_copy(update={"training_rows": 0, "test_rows": self._flow.rows})
