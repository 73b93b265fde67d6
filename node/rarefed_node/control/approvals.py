"""What the operator has agreed to. An approval is bound to a study's exact content."""

import json
import sqlite3

from rarefed_node import views
from rarefed_node.control import ledger, plain_words
from rarefed_node.control.store import Store, now
from rarefed_shared.errors import NotFoundError, RefusedError
from rarefed_shared.notices import Hold
from rarefed_shared.plan.plan import Plan
from rarefed_shared.study import Study

ID_LENGTH = 16


class Approvals:
    def __init__(self, store: Store) -> None:
        self._store = store

    def hold(self, plan: Plan, automatic: bool) -> Hold | None:
        """Notes what is asked. Returns why it must wait, if it must; raises if it was rejected."""
        digest, masked = plan.study.digest(), plan.masked or plan.goal == "score"
        with self._store.transaction() as db:
            row = db.execute("SELECT * FROM studies WHERE digest = ?", (digest,)).fetchone()
            if row is None or not _covers(row, plan.rounds, masked):
                asked = (json.dumps(plan.roster), masked, plan.rounds)
                row = db.execute(
                    "INSERT INTO studies (digest, study, first_seen, roster, masked, rounds_asked) "
                    "VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE "
                    "SET roster = ?, masked = ?, rounds_asked = ? RETURNING *",
                    (digest, plan.study.model_dump_json(), now(), *asked, *asked),
                ).fetchone()
                if automatic and row["rejection"] is None:
                    row = _approve(db, row, plan.rounds)
        if row["rejection"] is not None:
            raise RefusedError("rejected", f"its operator rejected the study: {row['rejection']}")
        if self.paused:
            return Hold(code="paused", message="paused by its operator")
        if not _covers(row, plan.rounds, masked):
            more = " of more rounds" if 0 < row["rounds_approved"] < plan.rounds else ""
            return Hold(code="approval", message=f"awaiting its operator's approval{more}")
        return None

    def approve(self, study_id: str, approval: views.Approval) -> views.AskedStudy:
        with self._store.transaction() as db:
            row = _find(db, study_id)
            overlap = (approval.allow_overlap, row["digest"])
            db.execute("UPDATE studies SET allow_overlap = ? WHERE digest = ?", overlap)
            row = _approve(db, row, approval.rounds or row["rounds_asked"])
            decision = {"study": study_id, "rounds": row["rounds_approved"]}
            ledger.note(db, "approved", decision | {"allow_overlap": approval.allow_overlap})
            return _view(row)

    def reject(self, study_id: str, reason: str) -> views.AskedStudy:
        with self._store.transaction() as db:
            update = "UPDATE studies SET rejection = ?, rounds_approved = 0 WHERE digest = ?"
            db.execute(update, (reason, _find(db, study_id)["digest"]))
            ledger.note(db, "rejected", {"study": study_id, "reason": reason})
            return _view(_find(db, study_id))

    def get(self, study_id: str) -> views.AskedStudy:
        with self._store.transaction() as db:
            return _view(_find(db, study_id))

    def newest(self, before: int, limit: int) -> list[tuple[int, views.AskedStudy]]:
        with self._store.transaction() as db:
            query = "SELECT * FROM studies WHERE number < ? ORDER BY number DESC LIMIT ?"
            rows = db.execute(query, (before or 2**62, limit)).fetchall()
        return [(row["number"], _view(row)) for row in rows]

    @property
    def paused(self) -> bool:
        with self._store.transaction() as db:
            return db.execute("SELECT 1 FROM settings WHERE name = 'paused'").fetchone() is not None

    def pause(self, paused: bool) -> None:
        with self._store.transaction() as db:
            db.execute("DELETE FROM settings WHERE name = 'paused'")
            if paused:
                db.execute("INSERT INTO settings VALUES ('paused', ?)", (now(),))
            ledger.note(db, "paused" if paused else "resumed", {})


def _covers(row: sqlite3.Row, rounds: int, masked: bool) -> bool:
    return bool(rounds <= row["rounds_approved"] and (masked or row["approved_unmasked"]))


def _approve(db: sqlite3.Connection, row: sqlite3.Row, rounds: int) -> sqlite3.Row:
    approved: sqlite3.Row = db.execute(
        "UPDATE studies SET rejection = NULL, rounds_approved = ?, approved_unmasked = NOT masked "
        "WHERE digest = ? RETURNING *",
        (rounds, row["digest"]),
    ).fetchone()
    return approved


def _find(db: sqlite3.Connection, study_id: str) -> sqlite3.Row:
    query = "SELECT * FROM studies WHERE substr(digest, 1, ?) = ?"
    row: sqlite3.Row | None = db.execute(query, (ID_LENGTH, study_id)).fetchone()
    if row is None:
        raise NotFoundError("There is no study with this id. `rarefed node studies` shows them.")
    return row


def _view(row: sqlite3.Row) -> views.AskedStudy:
    study, sites = Study.model_validate_json(row["study"]), json.loads(row["roster"])
    covered = _covers(row, row["rounds_asked"], row["masked"])
    return views.AskedStudy(
        id=row["digest"][:ID_LENGTH],
        state="rejected" if row["rejection"] else "approved" if covered else "pending",
        first_seen=row["first_seen"],
        sites=sites,
        masked=row["masked"],
        rounds_asked=row["rounds_asked"],
        rounds_approved=row["rounds_approved"],
        rejection=row["rejection"],
        summary=plain_words.summary(study, sites, row["masked"], row["rounds_asked"]),
        study=study,
    )
