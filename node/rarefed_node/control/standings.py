"""Where each run stands at this site. It is only shown to the operator, and decides nothing."""

import sqlite3
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from rarefed_node import views
from rarefed_node.control import next_steps
from rarefed_node.control.store import now
from rarefed_shared.notices import Ending

_SELECT = (
    "SELECT standings.*, json_extract(study, '$.name') AS name "
    "FROM standings JOIN studies USING (digest)"
)
_SHOWN = 50  # of one study's runs


class Standing(NamedTuple):
    state: Literal["waiting", "running", "refused"]
    code: str = ""
    cause: str = ""  # it may name rows, and stays at the site


def note(db: sqlite3.Connection, run_id: str, request: str | None, standing: Standing) -> None:
    """With no request, only a run that is known already."""
    db.execute(
        "INSERT OR IGNORE INTO standings SELECT ?, digest, id, ?, '', '', '', NULL "
        "FROM requests WHERE id = ?",
        (run_id, now(), request),
    )
    db.execute(
        "UPDATE standings SET request = coalesce(?, request), state = ?, code = ?, cause = ?, "
        "ending = NULL WHERE run_id = ?",
        (request, *standing, run_id),
    )


def end(db: sqlite3.Connection, active: Collection[str], endings: Mapping[str, Ending]) -> None:
    """Of every run but the active ones. One that had stopped may yet go on without this site."""
    runs = db.execute("SELECT run_id FROM standings WHERE ending IS NULL").fetchall()
    ended = [(endings.get(run_id, "other"), run_id) for (run_id,) in runs if run_id not in active]
    ended += [(one, run_id) for run_id, one in endings.items() if one == "left-out"]
    db.executemany("UPDATE standings SET ending = ? WHERE run_id = ?", ended)


def of_request(db: sqlite3.Connection, digest: str, request: str) -> list[views.StudyRun]:
    """Newest first, with the runs of any request for the study that another has replaced."""
    rows = db.execute(
        f"{_SELECT} WHERE digest = ? AND (request = ? OR request NOT IN (SELECT id FROM requests)) "
        "ORDER BY ending IS NOT NULL, first_seen DESC LIMIT ?",
        (digest, request, _SHOWN),
    )
    return sorted(map(next_steps.told, rows), key=lambda one: one.first_seen, reverse=True)


def waiting(db: sqlite3.Connection) -> list[views.StudyRun]:
    """Those that wait for this site, oldest first."""
    query = f"{_SELECT} WHERE ending IS NULL AND state = 'waiting' ORDER BY first_seen"
    return list(map(next_steps.told, db.execute(query)))
