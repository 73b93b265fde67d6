"""Who is asked in a step, and how often.

A step may be asked for again, as after a crash or a restored backup, and then gets the same answer.
It gets another only where dropouts or a dropped site have changed it, and only so many times.
"""

import hmac
import sqlite3

from rarefed_node.link.run_key import RunKey
from rarefed_node.link.signing import digest
from rarefed_node.verification.alarms import TamperingError
from rarefed_node.verification.follower import Followed
from rarefed_shared.errors import RefusedError
from rarefed_shared.plan.messages import Brief

MAX_VARIANTS = 16


def check_sites(brief: Brief, site: str, own_key: str) -> None:
    plan, members = brief.plan, brief.members
    named = plan.study.federation.sites or brief.keys
    if plan.mode == "score":
        fits = plan.roster == members == (site,) and site not in brief.keys
    else:
        fits = plan.mode == "together" and plan.roster == tuple(brief.keys) and site in members
    if not fits or brief.keys.keys() - named or list(brief.keys) != sorted(brief.keys):
        raise TamperingError("the step's sites are not the study's.")
    if plan.mode == "together" and brief.keys[site] != own_key:
        raise TamperingError("the roster has another key under this site's name.")
    asked = set(members)
    if len(members) < plan.fewest or members != tuple(s for s in plan.roster if s in asked):
        raise TamperingError("the step has too few of the run's sites, or others.")


def check_salt(brief: Brief, key: RunKey | None) -> None:
    """Other randomness is allowed only where some site has asked for it."""
    expected = key.salt_token(brief.plan, brief.salt).hex() if key and brief.salt else ""
    if not hmac.compare_digest(expected, brief.salt_token) or (brief.salt and not expected):
        raise TamperingError("the round is repeated with other randomness, for no reason.")


def record(db: sqlite3.Connection, brief: Brief, followed: Followed) -> None:
    """In the transaction that lets the step's answer out."""
    where = brief.run_id, brief.plan.position
    derived, adopted = followed.derived.content, followed.adopted.content
    members = digest(brief.members, brief.salt)
    query = "SELECT derived, adopted, members FROM attempts WHERE run_id = ? AND position = ?"
    earlier = [tuple(row) for row in db.execute(query, where)]
    if any(row[0] == derived and row[1] != adopted for row in earlier):
        raise TamperingError("the step is repeated with slightly other numbers.")
    if (derived, adopted, members) in earlier:
        return
    if len(earlier) >= MAX_VARIANTS:
        raise RefusedError("policy", f"it has already done this step in {MAX_VARIANTS} ways.")
    db.execute("INSERT INTO attempts VALUES (?, ?, ?, ?, ?)", (*where, derived, adopted, members))
