"""A site's part in the census, and in the sums that the census lets it enter."""

import hashlib
import json
from collections.abc import Sequence

import numpy as np

from rarefed_node.gate import disclosure
from rarefed_shared import coverage
from rarefed_shared.arrays import Fixed, Indices
from rarefed_shared.coverage import Census
from rarefed_shared.errors import RefusedError
from rarefed_shared.steps.census import PRIME
from rarefed_shared.steps.exact import PoolCounts, Shares, Standings
from rarefed_shared.sums import Term


def in_own_place(values: Indices, roster: Sequence[str], site: str) -> Term:
    """With a last axis for the roster, so that the sum keeps each site's values apart."""
    return Term(np.multiply.outer(values, np.array(roster) == site))


def standings(asked: Standings, min_cell: int) -> Indices:
    def standing(table: Indices, by_class: Indices) -> int:
        if not disclosure.small(table, min_cell):
            return coverage.PUBLISHES
        shows_a_zero = not (by_class.all() or disclosure.small(by_class, min_cell))
        return coverage.HIDES_NOBODY if shows_a_zero else coverage.HIDES

    return np.array(list(map(standing, asked.tables, asked.by_class, strict=True)))


def is_counted(census: Census, site: str, min_cell: int) -> bool:
    if site not in census.sites:
        return False
    if min_cell > max(census.min_cells[census.sites.index(site)], 1):
        raise RefusedError(
            "policy",
            "its policy.min_cell has been raised since the run counted its sites. Start a new run.",
        )
    return True


def entering(shares: Shares, census: Census, site: str, min_cell: int) -> dict[str, Term]:
    if not is_counted(census, site, min_cell):
        return {}
    entered = (parts for table, parts in shares.by_table.items() if site in census.covered(table))
    return {part: term for parts in entered for part, term in parts.items()}


def probes(counts: PoolCounts, census: Census, site: str, secret: bytes) -> dict[str, Term]:
    return {
        name: Term(
            _probe(
                table.ravel(),
                census.tables[name].pool,
                site,
                census.min_cell,
                secret + name.encode(),
            )
        )
        for name, table in counts.tables.items()
    }


def _probe(
    counts: Indices, pool: tuple[str, ...], site: str, min_cell: int, secret: bytes
) -> Fixed:
    """One site's terms of r × (the pool's count − t), for each cell and each small t."""
    place, size = pool.index(site), len(counts) * (min_cell - 1)

    def draws(*use: object) -> Fixed:
        stream = hashlib.shake_256(json.dumps([secret.hex(), *use]).encode()).digest(8 * size)
        return np.asarray(np.frombuffer(stream, "<u8") % (PRIME - 1) + 1, np.int64)

    gaps = np.subtract.outer(counts, np.arange(1, min_cell) * (place == 0)).ravel() % PRIME
    # The pads cancel. Without them, the carries of the sum would tell of the counts.
    pad = draws("pad", place) - draws("pad", (place + 1) % len(pool))
    terms = (gaps * draws("factor") + pad) % PRIME
    shuffled: Fixed = terms[np.argsort(draws("order"), kind="stable")]
    return shuffled
