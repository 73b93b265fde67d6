"""When a node catches the aggregator out, it says so and does no more for that run."""

import json
import sqlite3

from rarefed_node import views
from rarefed_node.control import ledger
from rarefed_node.control.store import now
from rarefed_shared.errors import RefusedError

_SHOWN = 20


class TamperingError(RefusedError):
    """A task that no honest aggregator would send."""

    def __init__(self, cause: str) -> None:
        super().__init__("tampering", f"it has stopped working for this run: {cause}")
        self.cause = cause


def record(db: sqlite3.Connection, run_id: str, cause: str) -> bool:
    """Whether this is the run's first."""
    insert = "INSERT OR IGNORE INTO alarms VALUES (?, ?, ?)"
    if is_first := bool(db.execute(insert, (run_id, now(), cause)).rowcount):
        ledger.record(db, run_id, "ALARM", (), json.dumps({"cause": cause}))
    return is_first


def require_none(db: sqlite3.Connection, run_id: str) -> None:
    if row := db.execute("SELECT cause FROM alarms WHERE run_id = ?", (run_id,)).fetchone():
        raise TamperingError(row["cause"])


def newest(db: sqlite3.Connection) -> list[views.Alarm]:
    rows = db.execute("SELECT * FROM alarms ORDER BY at DESC LIMIT ?", (_SHOWN,))
    return [views.Alarm(**dict(row)) for row in rows]
