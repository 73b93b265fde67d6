"""Which sites' rows enter each sum from which a count of patients would follow.

Such a sum gives away a table of counts: by class, by subgroup and class, or by class and label. A
site that may publish its own table enters the sum exactly. One that may not is hiding. Hiding sites
also enter exactly, as a pool, if the sum is masked and they hide one another. Otherwise they stay
out. So no total less the published sites is one site's own.
"""

from collections.abc import Collection, Sequence
from typing import Literal

from rarefed_shared.documents import Document

# Tables of counts by class. Under cross-validation, the training and the test rows are ALL.
ALL, TRAINING, TEST = "all", "training", "test"
CURVES = "curves"  # by class and group of risk

# What a site says of one of its tables.
PUBLISHES, HIDES, HIDES_NOBODY = 0, 1, 2  # the last is known to have no patient in some class


class Cover(Document):
    """Of one table."""

    hiding: tuple[str, ...] = ()
    pool: tuple[str, ...] = ()


class Census(Document):
    """It holds only for sums that all of its `sites` are in. Other sites add nothing to those."""

    sites: tuple[str, ...]
    state: Literal["counted", "settled", "void"]  # a counted one has pools yet to be probed
    min_cells: tuple[int, ...] = ()  # of each site
    tables: dict[str, Cover] = {}

    @property
    def min_cell(self) -> int:
        return max((1, *self.min_cells))

    def holds_for(self, sites: Collection[str]) -> bool:
        return set(self.sites) <= set(sites)

    def is_split_by(self, asked: Collection[str], answered: Collection[str]) -> bool:
        """Whether their sum may hold a part of a pool. With too few `asked`, it holds nothing."""
        has_pool = any(one.pool for one in self.tables.values())
        return has_pool and self.holds_for(asked) and not self.holds_for(answered)

    def covered(self, table: str) -> list[str]:
        cover = self.tables[table]
        out = set(cover.hiding).difference(cover.pool)
        return [site for site in self.sites if site not in out]

    def voided(self, still_there: Collection[str]) -> Census:
        """The next count takes in no other site, so that one which comes and goes cannot keep a
        run from ending."""
        return Census(sites=tuple(s for s in self.sites if s in still_there), state="void")

    def with_tables(self, tables: dict[str, Cover]) -> Census:
        return self.model_copy(update={"tables": self.tables | tables})


def cover(standings: dict[str, int], masked: bool, coarser: Sequence[Cover] = ()) -> Cover:
    """`coarser` are the tables that follow from this one by adding up cells.

    A site that stays out of one of those stays out of this one. Their pools enter whole or not at
    all, since the difference of the two sums would show a part of them.
    """
    hiding = tuple(site for site, standing in standings.items() if standing != PUBLISHES)
    pool = set(hiding)
    for other in coarser:
        pool -= set(other.hiding).difference(other.pool)
    while split := [other for other in coarser if set() < pool & set(other.pool) < set(other.pool)]:
        pool -= set(split[0].pool)
    is_safe = masked and sum(standings[site] == HIDES for site in pool) >= 2
    return Cover(hiding=hiding, pool=tuple(sorted(pool)) if is_safe else ())
