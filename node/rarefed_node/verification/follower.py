"""A node's own copy of each run's plan. It does a step only if it arrives at that step itself.

From the plan as it was and a sum that it has verified, the node works out the plan as it is. The
aggregator's numbers may differ from its own in the last bits, as logarithms do between processors.
Within a tight tolerance it adopts them, so that all sites hold the same bits.

A verified sum also vouches for the state that it was made in, since its tag is keyed by that state.
So a node keeps nothing on disk, and after a restart or a missed step asks for that state.
"""

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import ValidationError

from rarefed_node.link.run_key import RedoError, RunKey
from rarefed_node.link.signing import digest, verifies
from rarefed_node.verification import given_models
from rarefed_node.verification.alarms import TamperingError
from rarefed_proto.v1 import federation_pb2 as pb
from rarefed_shared import sums
from rarefed_shared.arrays import Tensors
from rarefed_shared.plan import proof as proofs
from rarefed_shared.plan.messages import Brief
from rarefed_shared.plan.plan import Plan
from rarefed_shared.plan.proof import TAG_LIMBS, Proof, tensors_digest
from rarefed_shared.plan.stage import PlanError
from rarefed_shared.plan.stages import Evaluating
from rarefed_shared.sums import Vector
from rarefed_shared.wire.keys import fingerprint

# Relative only: a spread of 0 must not become 1e-15, which would magnify a column.
TOLERANCE = 1e-12
TENSOR_TOLERANCE = 2.0**-22  # two of float32's last bits
SOLVED_TOLERANCE = 2.0**-26  # of a tensor's largest value, as LAPACK errs by that and not by each


@dataclass(frozen=True)
class State:
    plan: Plan
    tensors: Tensors
    tensors_digest: str

    @classmethod
    def of(cls, plan: Plan, tensors: Tensors) -> State:
        return cls(plan, tensors, tensors_digest(tensors))

    @cached_property
    def content(self) -> bytes:
        """Of all but the added rounds, since planning more does not change a step."""
        plan = self.plan.model_dump_json(exclude={"added_rounds"})
        return hashlib.sha256((plan + self.tensors_digest).encode()).digest()

    @cached_property
    def digest(self) -> bytes:
        """States are compared by this. `==` would not notice columns in another order."""
        return digest(self.content, self.plan.added_rounds)


@dataclass(frozen=True)
class Followed:
    """The aggregator's state, which is now the node's, and what the node itself arrived at."""

    adopted: State
    derived: State


def endorsed(brief: Brief, state: State) -> bytes:
    """What a site signs of a model that it has helped to train."""
    return digest("model", brief.run_id, state.digest, fingerprint(brief.keys))


def _send_state() -> RedoError:
    return RedoError(pb.REMEDY_SEND_STATE, "it needs the run's state to check this step")


class Follower:
    def __init__(self) -> None:
        self._runs: dict[str, Followed] = {}

    def keep_only(self, run_ids: set[str]) -> None:
        self._runs = {run_id: run for run_id, run in self._runs.items() if run_id in run_ids}

    def follow(self, brief: Brief, proof_json: str, sent: Tensors, key: RunKey | None) -> Followed:
        """Raises unless the brief's plan is the one that follows. Scoring has no `key`."""
        held, claimed = self._runs.get(brief.run_id), State(brief.plan, {}, brief.tensors).digest
        if held and held.adopted.digest == claimed:
            return held
        try:
            proof = Proof.model_validate_json(proof_json) if proof_json else None
        except ValidationError:
            raise TamperingError("the proof of the last step is malformed.") from None
        earlier = held.adopted if held else None
        if proof and proof.earlier:
            earlier = State.of(proof.earlier, proofs.unprefixed(proofs.EARLIER, sent))
        if key is None:
            plan, tensors = _to_score(brief, proof, earlier)
        elif proof is None:
            plan = Plan(study=brief.plan.study, roster=brief.plan.roster, given=brief.plan.given)
            weights = given_models.weights(plan, proofs.unprefixed(proofs.CURRENT, sent))
            plan, tensors, _ = plan.start(weights)
        else:
            plan, tensors = _advanced(proof, earlier, sent, key)
        derived = State.of(_amended(plan, tensors, brief.plan), tensors)
        adopted = derived
        if derived.digest != claimed:
            if not _is_close_plan(derived.plan, brief.plan):
                raise TamperingError("the step does not follow from the study and its sums.")
            adopted = State(brief.plan, tensors, derived.tensors_digest)
        if derived.tensors_digest != brief.tensors:
            if proof and not proof.earlier:
                raise _send_state()
            adopted = _with_their_tensors(brief, tensors, proofs.unprefixed(proofs.CURRENT, sent))
        self._runs[brief.run_id] = followed = Followed(adopted, derived)
        return followed


def _advanced(
    proof: Proof, earlier: State | None, sent: Tensors, key: RunKey
) -> tuple[Plan, Tensors]:
    total, stamps = sent.get(proofs.TOTAL), {s: bytes.fromhex(h) for s, h in proof.stamps.items()}
    if total is None or total.dtype != np.int64 or total.ndim != 1 or len(total) < TAG_LIMBS:
        raise TamperingError("the sum of the last step is missing or malformed.")
    if not (
        earlier and stamps and key.tagger(earlier.digest, proof.attempt).verifies(total, stamps)
    ):
        if proof.earlier is None:
            raise _send_state()  # the sum may be of another state than the one that we hold
        raise TamperingError("the sum of the last step is not what its contributors sent.")
    plan, terms = earlier.plan, total[:-TAG_LIMBS]
    assert plan.step  # a contributor has tagged it
    layout = plan.step.layout(plan)
    if len(terms) != sums.length(layout):
        raise TamperingError("the sum of the last step has the wrong length.")
    if len(stamps) < plan.fewest:
        raise TamperingError("the last step was closed with too few contributors.")
    try:
        return plan.pledged(proof.pledges).advance(earlier.tensors, Vector(layout, terms, stamps))[
            :2
        ]
    except PlanError:
        raise TamperingError("the run goes on although its sums show that it cannot.") from None


def _to_score(brief: Brief, proof: Proof | None, earlier: State | None) -> tuple[Plan, Tensors]:
    if not (proof and proof.earlier and earlier):
        raise TamperingError("the model comes with no signatures.")
    plan, signed = earlier.plan, endorsed(brief, earlier)
    signers = [
        site
        for site, signature in proof.endorsements.items()
        if verifies(brief.keys.get(site, ""), bytes.fromhex(signature), signed)
    ]
    if not plan.trains or plan.stage != Evaluating.name or len(signers) < plan.fewest:
        raise TamperingError("the model is not signed by the sites that trained it.")
    return plan.scoring_at(brief.members[0], earlier.tensors), earlier.tensors


def _amended(plan: Plan, tensors: Tensors, claimed: Plan) -> Plan:
    """After what a coordinator may do, within the approval: drop sites, and add rounds."""
    if claimed.mode != "together":
        return plan
    if claimed.roster != plan.roster:
        kept = tuple(site for site in plan.roster if site in claimed.roster)
        plan = plan.model_copy(update={"roster": kept})
    added = claimed.added_rounds - plan.added_rounds
    return plan.extended(added, tensors) if added > 0 and plan.trains else plan


def _is_close_plan(ours: Plan, theirs: Plan) -> bool:
    def is_close(a: object, b: object) -> bool:
        if isinstance(a, dict) and isinstance(b, dict):
            return list(a) == list(b) and all(is_close(a[key], b[key]) for key in a)
        if isinstance(a, list) and isinstance(b, list):
            return len(a) == len(b) and all(map(is_close, a, b, strict=True))
        if isinstance(a, float) and isinstance(b, float):
            return math.isclose(a, b, rel_tol=TOLERANCE)
        return a == b

    dumps = (plan.model_dump(mode="json") for plan in (ours, theirs))
    return ours.study == theirs.study and is_close(*dumps)


def _with_their_tensors(brief: Brief, ours: Tensors, theirs: Tensors) -> State:
    state = State.of(brief.plan, theirs)
    if state.tensors_digest == brief.tensors and ours.keys() == theirs.keys():
        pairs = [(ours[name], theirs[name]) for name in ours]
        if all(
            (a.shape, a.dtype) == (b.shape, b.dtype)
            and np.allclose(b, a, TENSOR_TOLERANCE, SOLVED_TOLERANCE * np.abs(a).max(initial=0))
            for a, b in pairs
        ):
            return state
    raise TamperingError("the weights are not those that follow from the sums.")
