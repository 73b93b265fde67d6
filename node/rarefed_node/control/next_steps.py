"""A run's standing in words, with what the site's operator must do about it."""

import sqlite3

from rarefed_node import views

_BY_ITSELF = "The run then goes on by itself."

_WAITS = {
    "approval": ("It waits for your decision.", "Read the study, then approve or reject it."),
    "paused": ("It waits while this node is paused.", "Resume the node."),
    "data": ("It waits on a fault in our data.", f"Mend the data or the site file. {_BY_ITSELF}"),
    "policy": ("Our policy does not allow it with so few patients.", "Reject the study."),
    "source-changing": ("It waits for our export to be written.", None),
}
_ANY_WAIT = "It waits on a fault at this site.", f"Mend the fault. {_BY_ITSELF}"

_REFUSALS = {
    "data": ("It stopped on a fault in our data.", "Mend the data or the site file, and then {}."),
    "policy": ("Our policy refused it.", "To take part, change the site's policy, and then {}."),
    "rejected": ("You rejected it.", None),
    "tampering": ("This node caught a false task, and stopped.", "Tell the other hospitals."),
}
_ANY_REFUSAL = "This node could not do its part.", "Mend the fault, and then {}."

_ENDINGS = {
    "finished": "It has finished.",
    "failed": "It failed, though this site refused nothing. The coordinator can see why.",
    "cancelled": "The coordinator cancelled it.",
    "left-out": "It went on without this site.",
    "unscored": "The coordinator no longer asks this site to score it.",
    "other": "It has stopped, and this node was not told how.",
}


def told(row: sqlite3.Row) -> views.StudyRun:
    state, ending, cause, to_do = row["state"], row["ending"], row["cause"], None
    if state == "refused":
        words, to_do = _REFUSALS.get(row["code"], _ANY_REFUSAL)
        asking = "ask the coordinator to resume the run. It does not go on by itself"
        if ending in ("left-out", "finished"):
            words, asking = f"{words} {_ENDINGS['left-out']}", "ask the coordinator for a new run"
        elif ending == "unscored":
            asking = "ask the coordinator to have the model scored here again"
        to_do = to_do and to_do.format(asking)
    elif ending:
        state = {"other": "ended", "unscored": "cancelled"}.get(ending, ending)
        words, cause = _ENDINGS[ending], ""
    elif state == "waiting":
        words, to_do = _WAITS.get(row["code"], _ANY_WAIT)
    else:
        words = "It is under way, or waits for other sites."
    return views.StudyRun(
        run_id=row["run_id"],
        study_id=row["request"],
        study=row["name"],
        first_seen=row["first_seen"],
        state=state,
        code=row["code"] if state in ("waiting", "refused") else None,
        words=words,
        cause=cause or None,
        to_do=to_do,
    )
