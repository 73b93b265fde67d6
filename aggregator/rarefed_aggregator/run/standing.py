"""What an operator can usefully do with a run now. It offers less than `commands` takes."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from rarefed_aggregator.run import commands, results
from rarefed_aggregator.run.state import RunRecord
from rarefed_shared import views
from rarefed_shared.errors import RarefedError
from rarefed_shared.notices import FailureCode, Hold, HoldCode

_ON_ITS_OWN = "The run then goes on by itself."
_CHANGE = "Copy the study, change it, and start again."

_WAITS: dict[HoldCode, str] = {
    "approval": f"Ask the site's operator to open the study on the node's page. {_ON_ITS_OWN}",
    "paused": f"Ask the site's operator to resume the node. {_ON_ITS_OWN}",
    "not-connected": "Ask the site's operator to start the node, or to run `rarefed node doctor`.",
    "deadline": "Ask the site's operator whether the node is still at work.",
    "slow": "Wait: a site that is connected is making progress.",
    "source-changing": f"The site's export is still being written. {_ON_ITS_OWN}",
}
_ANY_WAIT = f"Ask the site's operator to mend what the node's page says. {_ON_ITS_OWN}"

_FAILURES: dict[FailureCode, str] = {
    "data": "If the fault is in the study, copy and correct it. If it is in a site's data, its "
    "operator sees it on the node's page: resume the run once it is mended.",
    "policy": "Copy the study and change it to fit, or resume once the site's policy allows it.",
    "rejected": "Resume the run if the site approves it after all, or copy and change the study.",
    "tampering": "The site does no more for this run. Find the cause before you start another.",
    "empty-class": _CHANGE,
    "not-estimable": _CHANGE,
    "separation": _CHANGE,
    "too-few": _CHANGE,
}
_ANY_FAILURE = "Resume the run to try the step again, or copy the study and start another."
_FAIL_AGAIN = ("tampering", "empty-class", "not-estimable", "separation", "too-few")


def _passes(check: Callable[..., object], *arguments: Any) -> bool:
    try:
        check(*arguments)
    except RarefedError:
        return False
    return True


def _against_going_without(run: RunRecord, sites: Collection[str]) -> str | None:
    """Those that refused must all go. Of those that it waits for, one may be enough."""
    others = len(run.plan.roster) - (len(run.refused_by) or 1)
    if run.scoring or not others:
        return "no site would be left"
    if run.plan.masked and others < 2:
        return "one site would be left, unmasked, which nodes refuse by default"
    if not _passes(commands.check_roster, run.study, others):
        return "the study needs more sites than would be left"
    if set(sites) & set(run.bound):
        return "the sites have signed this private step with it"
    return None


def _advice(run: RunRecord, waiting: Mapping[str, Hold]) -> Iterator[str]:
    yield from dict.fromkeys(_WAITS.get(one.code, _ANY_WAIT) for one in waiting.values())
    if run.status == "failed":
        yield _FAILURES.get(run.error_code or "other", _ANY_FAILURE)


def of(run: RunRecord, waiting: Mapping[str, Hold]) -> views.Standing:
    stuck = run.refused_by or [site for site, hold in waiting.items() if hold.code != "slow"]
    advice = list(_advice(run, waiting))
    if obstacle := stuck and _against_going_without(run, stuck):
        advice.append(f"It cannot go on without {'them' if stuck[1:] else stuck[0]}: {obstacle}.")
    offered = {
        "extend": run.status == "finished",
        "cancel": True,
        "resume": run.status != "finished" and run.error_code not in _FAIL_AGAIN,
        "score": True,
    }
    taken = [c for c in offered if offered[c] and _passes(commands.status_after, run, c)]
    known = {*run.training.roster, *run.excluded}
    return views.Standing(
        **dict(results.outline(run, waiting)),
        goal=run.study.goal,
        sites=list(run.training.roster),
        left_out=run.excluded,
        warnings=[one.message for one in run.warnings],
        refused_by=list(run.refused_by),
        commands=taken + ["delete"] * (run.status != "active"),
        can_go_without=[] if obstacle else list(stuck),
        took_part=sorted(one for one in known if not _passes(commands.check_is_new, run, one)),
        advice=advice,
    )
