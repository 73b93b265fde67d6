"""The site's privacy budget, and the noisy answers on which it was spent.

Invariants, which hold across restarts because a draw is stored before it leaves:
- A step of a run is drawn for once. Asked again, it gets the same terms and costs nothing.
- A run's draws never cost more than its study's ε.
- A run holds all of its ε while it is active, and afterwards what it has spent. Together, runs
  never hold more than `max_epsilon`.

Runs' ε are added up at δ = 10⁻⁶. That overstates their total, and so holds at the same δ.
"""

import json
import secrets
import sqlite3
from collections.abc import Callable, Collection, Iterator

import numpy as np

from rarefed_node import views
from rarefed_node.control import ledger, limits
from rarefed_node.control.store import Store
from rarefed_node.gate.noise import declared
from rarefed_node.link.signing import digest
from rarefed_node.site_file import Policy
from rarefed_shared import accounting
from rarefed_shared.errors import RefusedError
from rarefed_shared.plan.messages import Brief
from rarefed_shared.steps.context import Spent
from rarefed_shared.study import DELTA, Privacy, Study
from rarefed_shared.sums import Vector


def cost(privacy: Privacy, share: float = 1) -> float:
    """In ε at the budget's δ."""
    if privacy.delta <= DELTA or not share:
        return accounting.spent(privacy.epsilon, privacy.delta, share)
    return accounting.rounded_up(share * accounting.rho_of(privacy.epsilon, privacy.delta), DELTA)


def _refuse(reason: str) -> RefusedError:
    return RefusedError("policy", reason)


class Budget:
    def __init__(self, store: Store, policy: Callable[[], Policy]) -> None:
        self._store, self._policy = store, policy

    def standing(self, without: str | None = None) -> views.Budget:
        """`without` a run."""
        with self._store.transaction() as db:
            rows = db.execute("SELECT * FROM budgets WHERE run_id IS NOT ?", (without,)).fetchall()
        spent = held = 0.0
        for row in rows:
            privacy = Privacy(epsilon=row["epsilon"], delta=row["delta"])
            own = cost(privacy, Spent.model_validate_json(row["spent"]).most)
            spent, held = spent + own, held + (cost(privacy) if row["is_active"] else own)
        most = self._policy().max_epsilon
        return views.Budget(
            max_epsilon=most,
            spent=round(spent, 9),
            reserved=round(held - spent, 9),
            left=None if most is None else max(round(most - held, 9), 0),
        )

    def _held(self, brief: Brief) -> sqlite3.Row | None:
        with self._store.transaction() as db:
            query = "SELECT * FROM budgets WHERE run_id = ?"
            row: sqlite3.Row | None = db.execute(query, (brief.run_id,)).fetchone()
        return row

    def against(self, study: Study, run_id: str | None) -> Iterator[str]:
        """If there is no room for a run of it. It reads no row, so anyone may hear of it."""
        if not (privacy := study.privacy) or self._policy().max_epsilon is None:
            return
        standing = self.standing(without=run_id)
        if standing.left is not None and cost(privacy) > standing.left:
            others = f", while other runs have reserved {standing.reserved:g}"
            yield (
                f"the study asks for ε = {cost(privacy):g}, and the site's privacy budget has "
                f"{standing.left:g} left{others * bool(standing.reserved)} (policy.max_epsilon)."
            )

    def reserve(self, brief: Brief) -> None:
        """Before any draw, so that runs which race for the budget do not both stop half way."""
        if not (privacy := brief.plan.study.privacy):
            return
        with self._store.transaction() as db:
            row = self._held(brief)
            if row and row["digest"] != brief.study_digest:
                raise _refuse("the run's study has changed since it began.")
            if row and row["is_active"]:
                return
            limits.refuse(self.against(brief.plan.study, brief.run_id))
            run = brief.run_id, brief.study_digest, privacy.epsilon, privacy.delta
            db.execute(
                "INSERT INTO budgets VALUES (?, ?, ?, ?, '{}', ?, 1) "
                "ON CONFLICT DO UPDATE SET is_active = 1",
                (*run, secrets.token_bytes(32)),
            )

    def keep_only(self, run_ids: Collection[str]) -> None:
        """Other runs give back what they have not spent."""
        with self._store.transaction() as db:
            active = db.execute("SELECT run_id FROM budgets WHERE is_active").fetchall()
            ended = [(run_id,) for (run_id,) in active if run_id not in run_ids]
            db.executemany("UPDATE budgets SET is_active = 0 WHERE run_id = ?", ended)

    def secret(self, brief: Brief) -> bytes:
        """Of a private run, and known to no other site."""
        return bytes(row["secret"]) if (row := self._held(brief)) else b""

    def drawn(self, brief: Brief, site: str, draw: Callable[[], Vector]) -> Vector:
        """The step's noisy terms. `draw` makes them, unless they have been made before."""
        plan, step, where = brief.plan, declared(brief), (brief.run_id, brief.plan.position)
        asked = digest(plan.model_dump_json(include={"step", "findings"}), brief.tensors)
        with self._store.transaction() as db:
            query = "SELECT * FROM draws WHERE run_id = ? AND position = ?"
            earlier = db.execute(query, where).fetchone()
            is_first = not db.execute("SELECT 1 FROM draws WHERE run_id = ?", where[:1]).fetchone()
        if earlier and earlier["asked"] != asked:
            raise _refuse("it has already spent its budget for this step, on other sums before it.")
        if earlier and not _is_replaced(earlier, brief):
            return Vector(brief.layout, np.frombuffer(earlier["terms"], "<i8").astype(np.int64))
        terms = draw()
        with self._store.transaction() as db:
            self.reserve(brief)
            row = self._held(brief)
            assert row
            spent = Spent.model_validate_json(row["spent"])
            if is_first and site in plan.pledges:  # it has answered before, and lost its state
                spent = plan.findings.spent
            if not earlier and (spent := spent.plus(step.side, step.share)).most > 1 + 1e-9:
                raise _refuse("the run's steps would spend more than its study's ε.")
            absent = max(len(plan.roster) - plan.fewest, earlier["absent"] if earlier else 0)
            sized = json.dumps(plan.roster), absent, plan.noise_sharers
            db.execute(
                "INSERT OR REPLACE INTO draws VALUES (?, ?, ?, ?, ?, ?, ?)",
                (*where, asked, *sized, terms.values.astype("<i8").tobytes()),
            )
            update = "UPDATE budgets SET spent = ? WHERE run_id = ?"
            db.execute(update, (spent.model_dump_json(), brief.run_id))
            if is_first:
                details = json.dumps({"epsilon": row["epsilon"], "delta": row["delta"]})
                ledger.record(db, brief.run_id, "privacy budget", (), details)
        return terms


def _is_replaced(earlier: sqlite3.Row, brief: Brief) -> bool:
    """Fewer sites must each add more noise. A new draw is free only where the lists of contributors
    to the old and the new must have an honest signer in common, who signs only one of them."""
    plan, roster = brief.plan, json.loads(earlier["roster"])
    if earlier["sharers"] == 1 or list(plan.roster) == roster:
        return False
    if not set(plan.roster) < set(roster) or plan.fewest - earlier["absent"] < 2:
        raise _refuse("it has sized this step's noise for other sites. Start a new run.")
    return True
