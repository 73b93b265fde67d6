"""The pools in which the site has added up its columns by class.

Two pools that differ by one small site would give that site's few patients' values.
"""

import json
import sqlite3
from collections.abc import Mapping, Sequence

from rarefed_node.control import history
from rarefed_node.site_file import SiteFile

Pools = Mapping[str, tuple[Sequence[str], Sequence[str]]]  # by table: its columns, and its sites


def changed(db: sqlite3.Connection, file: SiteFile, rarest: int, pools: Pools) -> set[str]:
    """The tables whose pool is nearly an earlier one. The others are entered as having been used.

    `rarest` is the size of the site's smallest class. Once that has changed, so have its sums.
    """
    query = "SELECT sites FROM pools WHERE source_column = ? AND rarest = ?"
    subjects = {
        table: [(history.subject_of(file, name).column, rarest) for name in columns]
        for table, (columns, _) in pools.items()
    }

    def is_near(sites: Sequence[str], subject: tuple[str, int]) -> bool:
        apart = [len(set(sites) ^ set(json.loads(one))) for (one,) in db.execute(query, subject)]
        return 0 < min(apart, default=0) < file.policy.min_cell

    near = {t for t, (_, sites) in pools.items() if any(is_near(sites, s) for s in subjects[t])}
    db.executemany(
        "INSERT OR IGNORE INTO pools VALUES (?, ?, ?)",
        [(*s, json.dumps(sorted(pools[t][1]))) for t in pools.keys() - near for s in subjects[t]],
    )
    return near


def forget(db: sqlite3.Connection, file: SiteFile, columns: Sequence[str]) -> None:
    rows = [(history.subject_of(file, name).column,) for name in columns]
    db.executemany("DELETE FROM pools WHERE source_column = ?", rows)
