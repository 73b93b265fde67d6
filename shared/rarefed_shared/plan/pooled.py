"""The pooled figures, from the last step's sum. Each covers the sites that its group names."""

from collections.abc import Iterator
from typing import NamedTuple

from rarefed_shared import coverage
from rarefed_shared.notices import Absence, undefined
from rarefed_shared.results import Assessment, Curves, Group, Performance
from rarefed_shared.stats import curves, lines, metrics
from rarefed_shared.steps import groups, paired
from rarefed_shared.steps.context import Context
from rarefed_shared.steps.evaluate import beside_model, curve_edges, table_of
from rarefed_shared.steps.groups import GroupKey
from rarefed_shared.steps.survey import line_parts
from rarefed_shared.sums import Total

_EXACT_AFTER = 2e-4  # a Newton step this short leaves an error well under 1e-6

_NO_SITE = Absence(code="withheld", message="withheld: it would reveal a site's small count")
_NOT_ALL = Absence(
    code="withheld",
    message="withheld for these sites together, as it would reveal a small count at one of them",
)
_ELSEWHERE = undefined("it is given for the wider group")


class _Piece(NamedTuple):
    """What one sum gives."""

    sites: list[str]
    counts: dict[str, int] | None
    figures: metrics.Figures = {}
    curves: list[Curves] = []
    ranked_rows: int | None = None


def performance(context: Context, total: Total) -> Performance:
    assessed = {
        key.name: _group(context, total, place, key)
        for place, key in enumerate(groups.keys(context))
    }
    return Performance.of(
        assessed, metrics.gain(total.reals("gain")), paired.differences(context, total)
    )


def _group(context: Context, total: Total, place: int, key: GroupKey) -> Group:
    sites = context.census.covered(key.table.name)
    counts = context.outcome.counts("errors", total.reals(f"errors {place}")) or {}
    if not sites:
        return Group(sites=sites, metrics=Assessment.missing(_NO_SITE))
    if not sum(counts.values()):
        empty = Assessment.missing(metrics.NO_ROWS)
        return Group(sites=sites, rows=0, class_counts=counts, metrics=empty)
    pieces = [*_aspects(context, total, place, key), *_curves(context, total, key)]
    whole = [one for one in pieces if one.sites == sites]
    figures = _lines(context, total, key, all(counts.values()))
    for one in pieces:
        figures |= one.figures if one.sites == sites else dict.fromkeys(one.figures, _NOT_ALL)
    return Group(
        sites=sites,
        rows=sum(counts.values()),
        class_counts=counts,
        ranked_rows=next((one.ranked_rows for one in whole if one.counts is None), None),
        metrics=metrics.measure(Assessment, figures, metrics.TWO_CLASSES),
        curves=[curve for one in whole for curve in one.curves],
        narrower=[
            Group(
                sites=one.sites,
                rows=rows,
                class_counts=one.counts,
                ranked_rows=one.ranked_rows,
                metrics=metrics.measure(Assessment, one.figures, _ELSEWHERE),
                curves=one.curves,
            )
            for one in pieces
            if one.sites != sites and (rows := one.ranked_rows or sum((one.counts or {}).values()))
        ],
        by_construction=key.by_construction,
    )


def _aspects(context: Context, total: Total, place: int, key: GroupKey) -> Iterator[_Piece]:
    outcome = context.outcome
    for aspect in outcome.figure_parts:
        terms, sites = (
            total.reals(f"{aspect} {place}"),
            context.census.covered(table_of(key, aspect)),
        )
        ranked_rows = round(terms[0]) if aspect == "ranking" else None
        yield _Piece(
            sites, outcome.counts(aspect, terms), outcome.figures(aspect, terms), [], ranked_rows
        )


def _lines(context: Context, total: Total, key: GroupKey, both: bool) -> dict[str, metrics.Figure]:
    preview, sizes = context.findings.preview, context.outcome.line_sizes
    assert preview
    fits = {
        size: lines.newton_step(total.reals(part), preview.lines[part])
        for part, (owner, size) in line_parts(context).items()
        if owner == key
    }
    exact = [one if one and one.moved < _EXACT_AFTER else None for one in map(fits.get, sizes)]
    return dict(metrics.of_lines(exact, both)) if sizes else {}


def _curves(context: Context, total: Total, key: GroupKey) -> Iterator[_Piece]:
    names, drawn, is_beside = context.outcome.strata_names, [], key.name == beside_model(context)
    owners = groups.drawn_keys(context)
    table = next((name for name, one in owners.items() if one == key), None)
    if not (table := coverage.CURVES if is_beside else table):
        return
    counts = dict.fromkeys(names, 0)
    for k, edges in curve_edges(context, table, owners[table]).items():
        if not (terms := total.reals(f"{k} {table}")).any():
            return
        others, counts[names[k]] = (round(one.sum()) for one in terms[:2])
        counts |= {names[0]: others} if len(names) == 2 else {}
        drawn.append(curves.curves(names[k], terms, edges, plain=is_beside))
    yield _Piece(context.census.covered(table), counts, curves=drawn)
