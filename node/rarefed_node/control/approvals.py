"""What the operator has agreed to.

A request is a study's exact content with its roster of keys, its fewest contributors and whether it
is masked. Each has its own id, so approving one never approves what was not shown. An approval
also covers any request that is safer: some of the same sites, with no fewer contributors. Each run
of a private study spends budget, so each is a request of its own.
"""

import hashlib
import json
import sqlite3
from typing import NamedTuple, Self

from rarefed_node import views
from rarefed_node.control import ledger, plain_words, standings
from rarefed_node.control.budget import Budget
from rarefed_node.control.store import Store, now
from rarefed_node.link.signing import digest as digest_of
from rarefed_shared.errors import NotFoundError, RefusedError
from rarefed_shared.model.signed import signed_content
from rarefed_shared.notices import Hold
from rarefed_shared.plan.messages import Brief
from rarefed_shared.study import Study
from rarefed_shared.wire.keys import fingerprint

AWAITING = Hold(code="approval", message="awaiting its operator's approval")

_ID_LENGTH = 16
_SELECT = "SELECT requests.*, study, rejection FROM requests JOIN studies USING (digest)"

# In a roster, "" is a site that has not enrolled. This is one that was approved by name alone,
# under format 1. It takes the first key that it is seen with.
_BY_NAME = "*"


class _Request(NamedTuple):
    mode: str
    roster: dict[str, str]
    fewest: int
    masked: bool
    given: str  # JSON of the earlier models
    only_run: str

    @classmethod
    def of_brief(cls, brief: Brief) -> Self:
        plan = brief.plan  # scoring adds nothing up, so there is nothing to mask
        given = [
            views.EarlierModel(
                run_id=run_id,
                study=one.card.study,
                sha256=hashlib.sha256(signed_content(one.card).encode()).hexdigest(),
                sites=list(one.keys),
                fingerprint=fingerprint(one.keys),
            ).model_dump()
            for run_id, one in plan.given.items()
        ]
        masked = plan.masked or plan.mode == "score"
        only_run = brief.run_id if plan.study.privacy else ""
        return cls(plan.mode, brief.keys, plan.fewest, masked, json.dumps(given), only_run)

    @classmethod
    def of_row(cls, row: sqlite3.Row) -> Self:
        roster, masked = json.loads(row["roster"]), bool(row["masked"])
        return cls(row["mode"], roster, row["fewest"], masked, row["given"], row["only_run"])

    def covers(self, other: _Request) -> bool:
        is_the_same = all(
            getattr(self, n) == getattr(other, n) for n in ("mode", "given", "only_run")
        )
        if not is_the_same or self.fewest > other.fewest or self.masked > other.masked:
            return False
        if (has_same_sites := self.roster == other.roster) or self.mode == "score":
            return has_same_sites
        return all(
            site in self.roster and key in ("", self.roster[site])
            for site, key in other.roster.items()
        )


class Approvals:
    def __init__(self, store: Store, budget: Budget) -> None:
        self._store, self._budget = store, budget

    def hold(self, brief: Brief, automatic: bool) -> Hold | None:
        """Notes what is asked. Returns why it must wait, if it must; raises if it was rejected."""
        digest, rounds = brief.study_digest, _rounds(brief)
        asked = _Request.of_brief(brief)
        with self._store.transaction() as db:
            rows = db.execute(f"{_SELECT} WHERE digest = ?", (digest,)).fetchall()
            if _adopt_keys(db, rows, asked):
                return self.hold(brief, automatic)
            if rows and (rejection := rows[0]["rejection"]) is not None:
                raise RefusedError("rejected", f"its operator rejected the study: {rejection}")
            allowed = [row["rounds_approved"] for row in rows if _Request.of_row(row).covers(asked)]
            approved = max(allowed, default=0)
            if approved < rounds:
                request_id = _note(db, brief, digest, asked, rows)
                if automatic:
                    _approve(db, _find(db, request_id), approved := rounds)
        if self.paused:
            return Hold(code="paused", message="paused by its operator")
        if approved < rounds:
            what = " of more rounds" if approved else ""
            own = (row for row in rows if row["only_run"] == asked.only_run)
            if not approved and any(row["rounds_approved"] for row in own):
                what = " of a change in the sites"
            return Hold(code="approval", message=AWAITING.message + what)
        return None

    def request_for(self, brief: Brief) -> str:
        """The one that the run goes by. It is noted if it is new, as when the policy refuses it."""
        digest, asked = brief.study_digest, _Request.of_brief(brief)
        with self._store.transaction() as db:
            rows = db.execute(f"{_SELECT} WHERE digest = ?", (digest,)).fetchall()
            for row in rows:
                if row["rounds_approved"] >= _rounds(brief) and _Request.of_row(row).covers(asked):
                    return str(row["id"])
            return _note(db, brief, digest, asked, rows)

    def approve(self, request_id: str, approval: views.Approval) -> views.AskedStudy:
        with self._store.transaction() as db:
            row = _find(db, request_id)
            overlap = (approval.allow_overlap, row["digest"])
            db.execute("UPDATE studies SET allow_overlap = ? WHERE digest = ?", overlap)
            _approve(db, row, approval.rounds or row["rounds_asked"])
            view = self._view(_find(db, request_id))
            decision = {
                "study": request_id,
                "rounds": view.rounds_approved,
                "fingerprint": view.fingerprint,
                "fewest_contributors": view.fewest_contributors,
                "allow_overlap": approval.allow_overlap,
            }
            ledger.note(db, "approved", decision)
            return view

    def reject(self, request_id: str, reason: str) -> views.AskedStudy:
        """Refuses the study with any roster."""
        with self._store.transaction() as db:
            digest = _find(db, request_id)["digest"]
            db.execute("UPDATE studies SET rejection = ? WHERE digest = ?", (reason, digest))
            db.execute("UPDATE requests SET rounds_approved = 0 WHERE digest = ?", (digest,))
            ledger.note(db, "rejected", {"study": request_id, "reason": reason})
            return self._view(_find(db, request_id))

    def get(self, request_id: str) -> views.AskedStudy:
        with self._store.transaction() as db:
            return self._view(_find(db, request_id))

    def newest(self, before: int, limit: int) -> list[tuple[int, views.AskedStudy]]:
        with self._store.transaction() as db:
            query = f"{_SELECT} WHERE requests.number < ? ORDER BY requests.number DESC LIMIT ?"
            rows = db.execute(query, (before or 2**62, limit)).fetchall()
        return [(row["number"], self._view(row)) for row in rows]

    def _view(self, row: sqlite3.Row) -> views.AskedStudy:
        query = "SELECT 1 FROM requests WHERE digest = ? AND only_run = ? AND rounds_approved"
        with self._store.transaction() as db:
            runs = standings.of_request(db, row["digest"], row["id"])
            has_approval = bool(db.execute(query, (row["digest"], row["only_run"])).fetchone())
        view = _described(row, runs, self._budget)
        view.summary = plain_words.summary(view)
        view.unusual = list(plain_words.unusual(view, has_approval))
        return view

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


def _rounds(brief: Brief) -> int:
    """An approval is for some rounds, so a study that trains nothing asks for one."""
    return max(brief.plan.rounds, 1)


def _adopt_keys(db: sqlite3.Connection, rows: list[sqlite3.Row], asked: _Request) -> bool:
    for row in (row for row in rows if f'"{_BY_NAME}"' in row["roster"]):
        keys = json.loads(row["roster"])
        seen = {s: key for s, key in asked.roster.items() if key and keys.get(s) == _BY_NAME}
        if seen and asked.roster.keys() <= keys.keys():
            roster = json.dumps(keys | seen)
            db.execute("UPDATE requests SET roster = ? WHERE id = ?", (roster, row["id"]))
            return True
    return False


def _note(
    db: sqlite3.Connection, brief: Brief, digest: str, asked: _Request, rows: list[sqlite3.Row]
) -> str:
    """Stores a request in place of any that this run made before and nobody has decided."""
    same = (row["id"] for row in rows if _Request.of_row(row) == asked)
    request_id: str = next(same, digest_of(digest, asked).hex()[:_ID_LENGTH])
    study = (digest, brief.plan.study.model_dump_json())
    db.execute("INSERT OR IGNORE INTO studies (digest, study) VALUES (?, ?)", study)
    stale = "DELETE FROM requests WHERE run_id = ? AND id != ? AND NOT rounds_approved"
    db.execute(stale, (brief.run_id, request_id))
    terms = asked._replace(roster=json.dumps(asked.roster))  # type: ignore[arg-type]
    db.execute(
        "INSERT INTO requests (id, digest, first_seen, mode, roster, fewest, masked, given, "
        "only_run, run_id, rounds_asked) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT "
        "DO UPDATE SET run_id = excluded.run_id, rounds_asked = excluded.rounds_asked",
        (request_id, digest, now(), *terms, brief.run_id, _rounds(brief)),
    )
    return request_id


def _approve(db: sqlite3.Connection, row: sqlite3.Row, rounds: int) -> None:
    db.execute("UPDATE studies SET rejection = NULL WHERE digest = ?", (row["digest"],))
    db.execute("UPDATE requests SET rounds_approved = ? WHERE id = ?", (rounds, row["id"]))


def _find(db: sqlite3.Connection, request_id: str) -> sqlite3.Row:
    row: sqlite3.Row | None = db.execute(f"{_SELECT} WHERE id = ?", (request_id,)).fetchone()
    if row is None:
        raise NotFoundError(
            "There is no study with this id, or its sites have changed since. "
            "`rarefed node studies` shows them."
        )
    return row


def _state(row: sqlite3.Row, runs: list[views.StudyRun]) -> str:
    if row["rejection"]:
        return "rejected"
    is_asked = not runs or any(one.state == "waiting" for one in runs)
    if is_asked and row["rounds_asked"] > row["rounds_approved"]:
        return "pending"
    if row["rounds_approved"]:
        return "approved"
    return "refused" if runs[0].code == "policy" else "withdrawn"


def _described(row: sqlite3.Row, runs: list[views.StudyRun], budget: Budget) -> views.AskedStudy:
    request = _Request.of_row(row)
    return views.AskedStudy(
        id=row["id"],
        state=_state(row, runs),
        first_seen=row["first_seen"],
        mode=row["mode"],
        sites=list(request.roster),
        not_enrolled=[site for site, key in request.roster.items() if not key],
        fingerprint=None if _BY_NAME in request.roster.values() else fingerprint(request.roster),
        fewest_contributors=request.fewest,
        masked=request.masked,
        given=json.loads(request.given),
        run_id=request.only_run or None,
        budget=budget.standing(without=request.only_run) if request.only_run else None,
        rounds_asked=row["rounds_asked"],
        rounds_approved=row["rounds_approved"],
        rejection=row["rejection"],
        summary=[],
        runs=runs,
        study=Study.model_validate_json(row["study"]),
    )
