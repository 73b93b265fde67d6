"""Every legal transition of a run, as data. `machine` and `commands` only look things up here."""

from enum import Enum, auto
from typing import Literal

from rarefed_aggregator.run.state import Status
from rarefed_proto.v1 import masking_pb2 as masking

CLEAR = masking.PHASE_UNSPECIFIED  # the one phase of a step whose sum is not masked


class Situation(Enum):
    """Where a phase stands. The first that holds is the one that counts."""

    KEY_LOST = auto()  # no member has the run's key to deal
    COMPLETE = auto()  # it has all that it needs
    REFUSED = auto()  # a site has refused
    OPEN = auto()  # answers may still come in time
    BLOCKED = auto()  # past its deadline, with too few answers for any step
    RETURNED = auto()  # blocked, but an absent site is back, which was not asked
    SUFFICIENT = auto()  # past its deadline, with enough answers for this phase
    SHORT = auto()  # past its deadline, with a quorum that is not enough for this phase


class Action(Enum):
    WAIT = auto()
    NEXT_PHASE = auto()  # keys are kept in memory only, so this commits nothing
    SEAL = auto()  # commit the masked sum and its contributors
    CLOSE = auto()  # give the sum to the plan
    RETRY = auto()  # begin the step again, without the sites that are late
    SETTLE_REFUSALS = auto()  # retry, leave the sites out, or fail
    FAIL = auto()


_ANY_PHASE = {
    Situation.REFUSED: Action.SETTLE_REFUSALS,
    Situation.OPEN: Action.WAIT,
    Situation.BLOCKED: Action.WAIT,
    Situation.RETURNED: Action.RETRY,
    Situation.SHORT: Action.RETRY,
}
_COMPLETE, _SUFFICIENT = Situation.COMPLETE, Situation.SUFFICIENT

STEP: dict[int, dict[Situation, Action]] = {
    CLEAR: _ANY_PHASE | {_COMPLETE: Action.CLOSE, _SUFFICIENT: Action.CLOSE},
    masking.PHASE_CHANNEL: _ANY_PHASE | {_COMPLETE: Action.NEXT_PHASE},
    masking.PHASE_DEAL: _ANY_PHASE
    | {_COMPLETE: Action.NEXT_PHASE, Situation.KEY_LOST: Action.FAIL},
    masking.PHASE_OFFER: _ANY_PHASE | {_COMPLETE: Action.NEXT_PHASE},
    masking.PHASE_INPUT: _ANY_PHASE | {_COMPLETE: Action.SEAL, _SUFFICIENT: Action.SEAL},
    masking.PHASE_CONFIRM: _ANY_PHASE | {_COMPLETE: Action.NEXT_PHASE},
    masking.PHASE_UNMASK: _ANY_PHASE | {_COMPLETE: Action.CLOSE},
}

Command = Literal["extend", "cancel", "resume", "drop", "score"]
# Two kinds of finished run: one that a new site is scoring, and one that its sites never signed.
Standing = Status | Literal["scoring", "unsigned"]

# What an operator's command makes of a run. One that is not listed is refused.
COMMANDS: dict[Command, dict[Standing, Status]] = {
    "extend": dict.fromkeys(("active", "finished", "unsigned", "failed", "cancelled"), "active"),
    "cancel": {"active": "cancelled", "scoring": "finished"},
    "resume": {"failed": "active", "cancelled": "active", "unsigned": "active"},
    "drop": {"active": "active", "failed": "active", "cancelled": "cancelled"},
    "score": {"finished": "active"},
}
