"""The two steps from which nodes learn who may enter a sum: see `coverage`."""

from collections.abc import Mapping
from typing import Literal

from rarefed_shared import coverage
from rarefed_shared.arrays import Fixed, Tensors
from rarefed_shared.coverage import Census, Cover
from rarefed_shared.notices import Activity
from rarefed_shared.steps import groups
from rarefed_shared.steps import releases as leaves
from rarefed_shared.steps.context import Attempt, Context
from rarefed_shared.steps.exact import OwnMinCell, PoolCounts, PoolHistory, Shares, Standings
from rarefed_shared.steps.releases import Release
from rarefed_shared.steps.site import SiteRows
from rarefed_shared.steps.step import Cost, Masking, UncheckedStep, Work
from rarefed_shared.sums import Part, Term, Total

PRIME = 2**31 - 1
_LARGEST_POOLED_CELL = 100  # a probe grows with min_cell. Beyond this, hiding sites stay out


def standings_of(context: Context, row: Fixed, sites: tuple[str, ...]) -> dict[str, int]:
    """From a part with a place for each site of the roster."""
    by_site = dict(zip(context.roster, row.tolist(), strict=True))
    return {site: by_site[site] for site in sites}


class _CensusStep(UncheckedStep):
    def activity(self) -> tuple[Activity, str]:
        return "profiling", "counting the sites that have few patients"

    def cost(self, context: Context, rows: int) -> Cost:
        return Cost(0, 0)


class Count(_CensusStep):
    """Each site says which of its tables it may publish, as its report will show anyway."""

    may_release = (
        leaves.STANDINGS,
        leaves.MIN_CELL,
    )

    kind: Literal["count"] = "count"

    def releases(self, context: Context) -> dict[str, Release]:
        sites, tables = len(context.roster), len(groups.class_tables(context))
        return {
            "standings": leaves.STANDINGS.of(
                {"standings": Part((tables, sites))},
            ),
            "min_cell": leaves.MIN_CELL.of({"min_cells": Part((sites,))}),
        }

    def masking(self) -> Masking:
        return Masking((), None, "plain")

    def work(self, context: Context, attempt: Attempt, site: SiteRows, tensors: Tensors) -> Work:
        tables = [table.counts(context, site) for table in groups.class_tables(context)]
        standings = Standings("standings", tables, tables)
        return Work({"standings": standings, "min_cell": OwnMinCell("min_cells")})

    def census(self, context: Context, total: Total) -> Census:
        void = context.findings.census
        sites = tuple(site for site in total.sites if not void or site in void.sites)
        min_cells = tuple(standings_of(context, total.counts("min_cells"), sites).values())
        may_pool = context.masked and max(min_cells, default=0) <= _LARGEST_POOLED_CELL
        covers: dict[str, Cover] = {}
        for table, row in zip(groups.class_tables(context), total.counts("standings"), strict=True):
            coarser = [covers[name] for name in table.coarser]
            covers[table.name] = coverage.cover(
                standings_of(context, row, sites), may_pool, coarser
            )
        census = Census(sites=sites, state="counted", min_cells=min_cells, tables=covers)
        return census if any(one.pool for one in covers.values()) else _settled(context, census, {})


class Probe(_CensusStep):
    """Whether each pool has `min_cell` patients of each class, and nothing of how many.

    For every small value t, the sum holds r × (count − t) modulo PRIME, in a secret order and with
    a secret r. So a zero says that the count is small (Damgård, Geisler and Krøigaard, 2007).
    """

    may_release = (
        leaves.POOL_SIZES,
        leaves.POOL_RANKED,
        leaves.POOL_CHANGED,
    )

    kind: Literal["probe"] = "probe"

    def _tables(self, context: Context) -> list[groups.Table]:
        return [t for t in groups.class_tables(context) if context.census.tables[t.name].pool]

    def releases(self, context: Context) -> dict[str, Release]:
        tables, probes = self._tables(context), context.census.min_cell - 1
        sizes = {t.name: Part((t.size(context) * probes,)) for t in tables}
        changed = {f"changed {t.name}": Part((1,)) for t in tables if t.of_values}
        ranked = {f"ranked {t.name}": Part((t.levels(context),)) for t in tables}
        return {
            "sizes": leaves.POOL_SIZES.of(sizes),
            "ranked": leaves.POOL_RANKED.of(ranked),
            "changed": leaves.POOL_CHANGED.of(changed),
        }

    def masking(self) -> Masking:
        return Masking((), None, "pooled")

    def work(self, context: Context, attempt: Attempt, site: SiteRows, tensors: Tensors) -> Work:
        own = [t for t in self._tables(context) if site.name in context.census.tables[t.name].pool]
        counts = {table.name: table.counts(context, site) for table in own}
        ranked = {t.name: {f"ranked {t.name}": Term(t.is_ranked(context, site))} for t in own}
        history = PoolHistory({table.name: table.of_values for table in own if table.of_values})
        return Work({"sizes": PoolCounts(counts), "ranked": Shares(ranked), "changed": history})

    def census(self, context: Context, total: Total) -> Census:
        census, ranked = context.census, {}
        for table in self._tables(context):
            ranked[table.name] = total.counts(f"ranked {table.name}").tolist()
            # Where one site alone has both classes, the pool's count of one class may be its own.
            is_safe = (total.counts(table.name) % PRIME).all() and 1 not in ranked[table.name]
            if (
                not is_safe
                or (table.of_values and total.counts(f"changed {table.name}").any())
                or any(census.tables[one] != context.census.tables[one] for one in table.coarser)
            ):
                census = census.with_tables(
                    {table.name: Cover(hiding=census.tables[table.name].hiding)}
                )
        return _settled(context, census, ranked)


def _settled(context: Context, census: Census, ranked: Mapping[str, list[int]]) -> Census:
    """With the covers that follow from those by class. `ranked` are the sites of each pool that
    have an AUROC, by level."""
    covers = {}
    for table in groups.class_tables(context) if context.study.goal != "describe" else ():
        cover = census.tables[table.name]
        for level in range(table.levels(context)):
            # If just one has none, all rows less the ranked ones are that site's.
            one_lacks = cover.pool and len(cover.pool) - ranked[table.name][level] == 1
            kept = Cover(hiding=cover.hiding) if one_lacks else cover
            covers[groups.ranking_table(table.name, level)] = kept
    # Nearly every site has a small cell among its groups of risk, so all but open ones hide them.
    standings = {
        site: coverage.HIDES if min_cell > 1 else coverage.PUBLISHES
        for site, min_cell in zip(census.sites, census.min_cells, strict=True)
    }
    for name, table in groups.curve_tables(context).items():
        covers[name] = coverage.cover(standings, context.masked, [census.tables[table.name]])
    return census.with_tables(covers).model_copy(update={"state": "settled"})


def next_step(census: Census | None) -> Count | Probe | None:
    """What must come before a step that needs the census."""
    if census is None or census.state == "void":
        return Count()
    return Probe() if census.state == "counted" else None
