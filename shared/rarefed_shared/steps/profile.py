"""The first step: the moments of the columns. The first count of the census rides on it.

They are of all rows, since those of two splits would differ by a few patients.
"""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from rarefed_shared.arrays import Tensors
from rarefed_shared.notices import Activity
from rarefed_shared.stats.moments import GAP_TERMS, MAGNITUDE_BINS
from rarefed_shared.steps import releases as leaves
from rarefed_shared.steps.census import Count
from rarefed_shared.steps.context import Attempt, Context
from rarefed_shared.steps.exact import ColumnMoments, Exclusions, Terms
from rarefed_shared.steps.releases import Release
from rarefed_shared.steps.site import TRAINING, SiteRows
from rarefed_shared.steps.step import Cost, Masking, Step, Work, check_rows
from rarefed_shared.sums import Part, Term, Vector
from rarefed_shared.wire.fixed_point import LIMBS


class Profile(Step):
    may_release = (
        leaves.STRATA,
        leaves.EXCLUSIONS,
        leaves.MOMENTS,
        *Count.may_release,
    )

    kind: Literal["profile"] = "profile"

    def activity(self) -> tuple[Activity, str]:
        return "profiling", "profiling the data"

    def releases(self, context: Context) -> dict[str, Release]:
        study, strata = context.study, len(context.outcome.strata_names)
        numbers = sum(feature.type == "number" for feature in study.features.values())
        moments = {
            "moments": Part((study.inputs, 3, LIMBS), signed=True),
            "magnitudes": Part((numbers, MAGNITUDE_BINS)),
            "negative": Part((numbers,)),
            "common": Part((sum((len(one.levels) or 1) + 1 for one in study.features.values()),)),
            "gaps": Part((len(study.features), GAP_TERMS)),
        }
        return {
            "rows": leaves.STRATA.of(
                {"rows": Part((1,)), "has_stratum": Part((strata,))},
            ),
            "exclusions": leaves.EXCLUSIONS.of(
                {
                    "included": Part((1,)),
                    "excluded": Part((len(study.exclusions),)),
                    "rounded": Part((2,)),
                }
            ),
            "moments": leaves.MOMENTS.of(moments),
            **Count().releases(context),
        }

    def cost(self, context: Context, rows: int) -> Cost:
        return Cost(0, 0)

    def masking(self) -> Masking:
        return Masking((), None, "plain")

    def work(self, context: Context, attempt: Attempt, site: SiteRows, tensors: Tensors) -> Work:
        rows = site.rows(TRAINING)
        counts = {
            "rows": Term(np.array([len(rows)])),
            "has_stratum": Term(site.strata_counts(rows) > 0),
        }
        census = Count().work(context, attempt, site, tensors).results
        moments = ColumnMoments()
        return Work(
            {"rows": Terms(counts), "exclusions": Exclusions(), "moments": moments, **census}
        )

    def check(
        self,
        context: Context,
        tensors: Tensors,
        terms: Vector,
        largest: Mapping[str, int],
        rows: int,
    ) -> None:
        check_rows(terms, "rows", rows)
