"""The steps before the last, which learn from the test rows what the pooled figures need."""

from typing import Literal

import numpy as np

from rarefed_shared.arrays import Tensors
from rarefed_shared.notices import Activity
from rarefed_shared.outcomes.outcome import Summary
from rarefed_shared.stats import curves, lines
from rarefed_shared.steps import groups
from rarefed_shared.steps import releases as leaves
from rarefed_shared.steps.context import Attempt, Context
from rarefed_shared.steps.exact import Exact, Shares, Standings
from rarefed_shared.steps.groups import GroupKey
from rarefed_shared.steps.progress import progress
from rarefed_shared.steps.releases import Release
from rarefed_shared.steps.scoring import Scores, scores
from rarefed_shared.steps.site import SiteRows
from rarefed_shared.steps.step import Cost, Masking, UncheckedStep, Work
from rarefed_shared.sums import Part, Term, fine


def line_parts(context: Context) -> dict[str, tuple[GroupKey, int]]:
    """The calibration lines that are being fitted, each with its group and size."""
    preview = context.findings.preview
    parts = {
        f"line {place} {size}": (key, size)
        for place, key in enumerate(groups.keys(context))
        for size in context.outcome.line_sizes
    }
    return {part: line for part, line in parts.items() if not preview or part in preview.lines}


def lines_release(context: Context) -> Release:
    parts = {part: fine(*lines.shape(size)) for part, (_, size) in line_parts(context).items()}
    return leaves.LINES.of(parts)


def line_shares(context: Context, scored: Scores) -> Shares:
    preview, shares = context.findings.preview, dict[str, dict[str, Term]]()
    for part, (key, size) in line_parts(context).items():
        terms = scored.groups[key].summary.line_terms(
            size, preview.lines[part] if preview else None
        )
        shares.setdefault(key.table.name, {})[part] = Term(terms)
    return Shares(shares)


class ScoringStep(UncheckedStep):
    """Test rows need not have been profiled, so there is nothing to hold its sum against."""

    def activity(self) -> tuple[Activity, str]:
        return "evaluating", "evaluating"

    def cost(self, context: Context, rows: int) -> Cost:
        sizes = [one.predictor.size for one in context.findings.models.values() if not one.without]
        return Cost(float(rows) * sum(sizes), max(sizes))

    def masking(self) -> Masking:
        return Masking((), None, "pooled")


class Survey(ScoringStep):
    may_release = (
        leaves.LINES,
        leaves.STANDINGS,
        leaves.WHEREABOUTS,
        leaves.PROGRESS,
    )

    kind: Literal["survey"] = "survey"
    iteration: int

    def releases(self, context: Context) -> dict[str, Release]:
        standings = Part((len(groups.label_tables(context)), len(context.roster)))
        releases = {
            "lines": lines_release(context),
            "standings": leaves.STANDINGS.of({"standings": standings}),
        }
        if self.iteration == 1:
            shape = (len(context.outcome.reported_risks), len(curves.THRESHOLDS) + 1)
            parts = dict.fromkeys(groups.drawn_keys(context), Part(shape))
            releases["risks"] = leaves.WHEREABOUTS.of(parts)
        return releases | ({"progress": leaves.PROGRESS} if self._follows_a_round(context) else {})

    def _follows_a_round(self, context: Context) -> bool:
        return self.iteration == 1 and not context.settings.calibrate and context.findings.round > 0

    def work(self, context: Context, attempt: Attempt, site: SiteRows, tensors: Tensors) -> Work:
        scored, tables = scores(context, site, tensors), groups.label_tables(context)
        by_class = [
            k.table.by_class(context, site)[: k.table.levels(context)] for k in tables.values()
        ]
        results: dict[str, Exact] = {
            "lines": line_shares(context, scored),
            "standings": Standings("standings", [scored.tables[n] for n in tables], by_class),
        }
        # The groups of risk are sized for the pool, whose sum anyone can work out.
        if self.iteration == 1:
            results["risks"] = Shares(
                {
                    table: {table: _whereabouts(context, scored.groups[key].summary)}
                    for table, key in groups.drawn_keys(context).items()
                    if site.name in (context.census.tables[table].pool or context.roster)
                }
            )
        if self._follows_a_round(context):
            results["progress"] = progress(context, site, tensors)
        return Work(results)


def _whereabouts(context: Context, summary: Summary) -> Term:
    """Where the middle one of every few rows lies. It only picks edges, and is in no figure."""
    few, places = context.census.min_cell, len(curves.THRESHOLDS) + 1
    middles = (np.sort(risks)[few // 2 :: few] for _, risks, _ in summary.against_rest())
    counts = [
        np.bincount(curves.places(one, curves.THRESHOLDS), minlength=places) for one in middles
    ]
    return Term(np.array(counts), few)
