"""The open step of a run: who has yet to answer, and when to go on.

Messages and deadlines go in through `answer`, `refuse`, `heard` and `expire`. `change` says what
to commit, if anything; once that is durable, `after` gives the machine for the next step.

Invariants:
- A site counts once for a ticket. A repeated, late or foreign reply changes nothing.
- Only a deadline or an operator makes a dropout.
"""

import copy
import hashlib
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import assert_never

import numpy as np

from rarefed_aggregator.run import blame, recording, relay, transitions
from rarefed_aggregator.run.relay import Keys
from rarefed_aggregator.run.state import Arrays, Change, RunRecord, Seal
from rarefed_aggregator.run.tally import Tally
from rarefed_aggregator.run.transitions import CLEAR, Action, Situation
from rarefed_proto.v1 import federation_pb2 as pb
from rarefed_proto.v1 import masking_pb2 as masking
from rarefed_shared.arrays import Tensors
from rarefed_shared.errors import InputError
from rarefed_shared.notices import FailureCode, known
from rarefed_shared.plan import proof as proofs
from rarefed_shared.plan.stage import PlanError
from rarefed_shared.wire import masks

_MAX_ATTEMPTS = 8  # at one step with one set of members, whatever the sites ask for


class Machine:
    def __init__(self, run: RunRecord, arrays: Arrays, keys: Keys | None = None) -> None:
        assert run.status == "active"
        self.run, self.arrays = run, arrays
        self.brief = run.brief()
        self.members = self.brief.members
        self._tally = Tally(run, self.brief, arrays.checkpoint, arrays.masked_sum)
        self.answer_bytes = 8 * self._tally.length
        self._keys = Keys.parsed(run.seal.keys) if run.seal else keys or Keys()
        self._next_offers: dict[str, masking.Offer] = {}
        self._confirmations: dict[str, bytes] = {}
        self._behind: set[str] = set()  # sites that have asked for the run's state
        self._heard: set[str] = set()
        self._attempts = 0
        self.frozen = False  # while its change is being committed, it takes no reply
        self._open_phase()

    def _open_phase(self) -> None:
        keys, seal = self._keys, self.run.seal
        self.asked: tuple[str, ...] = tuple(seal.contributions) if seal else self.members
        if seal:
            is_whole = self.asked == self.members and not self.run.study.privacy
            settled = self._confirmations or is_whole
            self._phase = masking.PHASE_UNMASK if settled else masking.PHASE_CONFIRM
        elif self.run.scoring:
            self._phase = CLEAR
        elif not keys.channels.keys() >= set(self.members):
            self._phase = masking.PHASE_CHANNEL
        elif keys.lacking:
            self._phase, self.asked = masking.PHASE_DEAL, (keys.dealer,) if keys.dealer else ()
        elif not self.brief.masked:
            self._phase = CLEAR
        elif keys.offers.keys() != set(self.members):
            self._phase = masking.PHASE_OFFER
        else:
            self._phase = masking.PHASE_INPUT
        self._ring = masks.Ring(self.members, keys.key_id)
        # Keys are not stored, so a restart may bring new ones to the same attempt. A reply made
        # under the old keys must not match the new ticket.
        shown = keys.offers or keys.channels
        public = keys.key_id + b"".join(shown[site].public_key for site in sorted(shown))
        named = hashlib.sha256(public + repr(keys.lacking).encode()).hexdigest()[:16]
        self.request_id = f"{self.run.serial}.{self._phase}.{keys.slot}.{named}"
        self.awaited = set(self.asked)
        self.overdue = False
        self._replies: dict[str, masking.MaskingReply] = {}
        self._refusals: dict[str, pb.Refusal] = {}

    @property
    def _working(self) -> bool:
        """Whether this phase asks for the step's own work."""
        return self._phase in (CLEAR, masking.PHASE_INPUT)

    @cached_property
    def _brief_json(self) -> str:
        return self.brief.model_dump_json()

    @cached_property
    def _proof_json(self) -> str:
        """For a site that holds the earlier state."""
        assert self.run.proof
        return self.run.proof.model_dump_json(exclude={"earlier", "endorsements"})

    def task(self, site: str) -> tuple[pb.Task, Tensors]:
        """What to send to a site that is `awaited`."""
        task = pb.Task(
            ticket=pb.Ticket(run_id=self.run.id, request_id=self.request_id),
            brief=self._brief_json,
            masking=self._keys.request(self._phase, site, self._ring),
        )
        if self.run.seal:
            task.masking.contributors.extend(self.asked)
            task.masking.confirmations.update(self._confirmations)
        proof, arrays = self.run.proof, self.arrays
        if not self._working:
            return task, {}
        if not proof or arrays.total is None:  # a run begins with the weights of its given models
            return task, proofs.prefixed(proofs.CURRENT, arrays.checkpoint)
        if self.run.scoring:
            task.proof = proof.model_dump_json()
            return task, proofs.prefixed(proofs.EARLIER, arrays.earlier)
        if site in proof.stamps and site not in self._behind:
            task.proof = self._proof_json
            return task, {proofs.TOTAL: arrays.total}
        task.proof = proof.model_dump_json(exclude={"endorsements"})
        return task, {
            proofs.TOTAL: arrays.total,
            **proofs.prefixed(proofs.EARLIER, arrays.earlier),
            **proofs.prefixed(proofs.CURRENT, arrays.checkpoint),
        }

    def heard(self, site: str) -> None:
        """A sign of life. A site that has missed a deadline then rejoins at the next step."""
        self._heard.add(site)

    def expire(self, request_id: str) -> None:
        if request_id == self.request_id and not self.overdue:
            self.overdue = True
            self._heard -= self.awaited

    @property
    def _returned(self) -> set[str]:
        return self._heard.intersection(self.run.absent)

    def _awaits(self, site: str, ticket: pb.Ticket) -> bool:
        return ticket.request_id == self.request_id and site in self.awaited and not self.frozen

    def refuse(self, site: str, refusal: pb.Refusal) -> bool:
        """Returns whether to send the site its task again."""
        self.heard(site)
        if not self._awaits(site, refusal.ticket):
            return False
        if refusal.remedy == pb.REMEDY_SEND_STATE:
            is_news = site not in self._behind
            self._behind.add(site)
            return is_news
        self.awaited.remove(site)
        self._refusals[site] = refusal
        return False

    def answer(self, site: str, answer: pb.Answer, tensors: Tensors | InputError) -> str | None:
        """Returns why the answer was refused, if it was."""
        self.heard(site)
        if not self._awaits(site, answer.ticket):
            return None
        try:
            if isinstance(tensors, InputError):
                raise tensors
            self._keys.check_reply(self._phase, answer.masking, site, self._ring)
            if self._working:
                self._tally.add(site, answer, tensors)
        except InputError as error:
            reason = f"its answer was refused: {error}"
            self.refuse(site, pb.Refusal(ticket=answer.ticket, reason=reason, code="bad-answer"))
            return reason
        self.awaited.remove(site)
        # A copy: a part of a protobuf message keeps all of it alive, tensor included.
        self._replies[site] = copy.deepcopy(answer.masking)
        rules = transitions.STEP[self._phase]
        if rules[Situation.COMPLETE] == Action.NEXT_PHASE and self._is_complete():
            self._next_phase()
        return None

    def _next_phase(self) -> None:
        keys, replies = self._keys, self._replies
        if self._phase == masking.PHASE_CHANNEL:
            self._keys = Keys.of_channels(replies, bytes.fromhex(self.run.key_id))
        elif self._phase == masking.PHASE_DEAL:
            self._keys = replace(keys, lacking=(), dealt=dict(replies[self.asked[0]].dealt))
        elif self._phase == masking.PHASE_OFFER:
            offers = {site: reply.offer for site, reply in replies.items()}
            self._keys = replace(keys, offers=offers, dealt={})
        else:
            self._confirmations = {site: reply.confirmation for site, reply in replies.items()}
        self._open_phase()

    @property
    def blocked(self) -> bool:
        """Whether the step is past its deadline with too few answers to go on."""
        present = self.members if self._phase == masking.PHASE_DEAL else self.asked
        needed = len(self.run.bound) if self.run.bound and not self.run.seal else 0
        return self.overdue and len(present) - len(self.awaited) < (needed or self.run.plan.fewest)

    def _is_complete(self) -> bool:
        if self._phase == masking.PHASE_UNMASK:
            return relay.can_unmask(self._ring, self._replies)
        if self._phase == masking.PHASE_CONFIRM:
            return len(self._replies) >= self.run.plan.fewest
        return len(self._replies) == len(self.asked)

    def _situation(self) -> Situation:
        if not self.asked:
            return Situation.KEY_LOST
        if self._is_complete():
            return Situation.COMPLETE
        if self._refusals:
            return Situation.REFUSED
        if self.awaited and not self.overdue:
            return Situation.OPEN
        if self.blocked:
            return Situation.RETURNED if self._returned else Situation.BLOCKED
        if self._phase == CLEAR or (
            self._phase == masking.PHASE_INPUT
            and relay.can_unmask(self._ring, self._replies)
            and self.brief.hides(self._ring, self._replies)
        ):
            return Situation.SUFFICIENT
        return Situation.SHORT

    def _action(self) -> Action:
        return transitions.STEP[self._phase][self._situation()]

    @property
    def is_refused(self) -> bool:
        """Whether a site has refused for a cause that others may share."""
        return any(one.code in ("data", "policy") for one in self._refusals.values())

    def change(self, at_work: Collection[str] = ()) -> Change | None:
        """What to commit now, if anything. It leaves the machine as it was. A run does not fail
        before it has heard the sites that are `at_work`."""
        match action := self._action():
            case Action.WAIT | Action.NEXT_PHASE:
                return None
            case Action.SEAL:
                return self._seal()
            case Action.CLOSE:
                return self._close()
            case Action.RETRY:
                return self._retry(set() if self.blocked else self.awaited | self._dropouts)
            case Action.SETTLE_REFUSALS:
                return self._after_refusals(at_work)
            case Action.FAIL:
                return self._failure(
                    "key-lost",
                    "None of the sites that answered still has the run's key, so none can check "
                    "its steps. Resume it once one that has is back, or start a new run.",
                )
            case _:
                assert_never(action)

    @property
    def _dropouts(self) -> set[str]:
        """Members that are not in the sealed sum."""
        return set(self.members) - set(self.asked) if self.run.seal else set()

    def _failure(self, code: FailureCode, error: str) -> Change:
        change = Change.reopening(self.run)
        change.fail(code, error)
        return change

    def _seal(self) -> Change:
        seal = Seal(contributions=self._tally.contributions, keys=self._keys.serialised())
        run = self.run.model_copy(update={"commits": self.run.commits + 1, "seal": seal})
        run.bound = tuple(seal.contributions) if run.study.privacy else ()
        return Change(run, masked_sum=self._tally.total)

    def _retry(self, missing: set[str]) -> Change:
        change = Change.reopening(self.run)
        change.run.absent = tuple(sorted((set(self.run.absent) | missing) - self._heard))
        for site in sorted(missing):
            change.tell("site", f"{site} missed the deadline; going on without it")
        for site in sorted(self._returned):
            change.tell("site", f"{site} is back")
        return change

    def _after_refusals(self, at_work: Collection[str]) -> Change | None:
        run, refusals = self.run, dict(sorted(self._refusals.items()))
        final = {site: refusal.reason for site, refusal in refusals.items() if not refusal.remedy}
        if not final and self._attempts < _MAX_ATTEMPTS:
            change = self._retry(self._dropouts)
            for refusal in refusals.values():
                if refusal.remedy == pb.REMEDY_NEW_RANDOMNESS:
                    change.run.salt, change.run.salt_token = (
                        run.salt + 1,
                        refusal.salt_token[:64].hex(),
                    )
            return change
        final = final or {site: refusal.reason for site, refusal in refusals.items()}
        sites = needed = len(run.plan.roster)
        if run.study.goal == "describe" and all(refusals[s].code == "policy" for s in final):
            needed = min(sites, 2)  # that a site is too small is part of the answer
        if sites - len(final) < (run.study.federation.min_sites or needed):
            if self.awaited.intersection(at_work):
                return None
            code = known(FailureCode, refusals[min(final)].code)
            change = self._failure(code, blame.words(code, final, self.awaited, sites))
            change.run.refused_by = tuple(final) if change.run.status == "failed" else ()
            return change
        if self.awaited and not self.overdue:
            return None  # others may refuse too, and each restart of the step costs them all
        change = self._retry(set())
        change.exclude(final)
        return change

    def _close(self) -> Change:
        total, contributions = self._tally.total, self._tally.contributions
        assert total is not None
        if self.brief.masked:
            binding = masks.binding(self._brief_json)
            total = self._keys.unmask(total, self._ring, contributions, self._replies, binding)
        summed, checkpoint = self._tally.vector(total), self.arrays.checkpoint
        change = self._retry(set(self.members) - contributions.keys())
        if not self.run.scoring:
            change.prove(self.brief, contributions, self._keys.key_id, total)
        try:
            reports = {site: one.report for site, one in contributions.items()}
            if self.brief.masked:
                rows = sum(report.training_rows for report in reports.values())
                self.brief.check(checkpoint, summed, rows, len(reports))
            with np.errstate(divide="raise", invalid="raise", over="raise"):
                recording.close_step(change, checkpoint, summed, reports)
        except PlanError as error:
            return self._failure(error.code, str(error))
        except (InputError, ValueError, ArithmeticError, IndexError) as error:
            cause = error if isinstance(error, InputError) else "its values are inconsistent"
            sites = ", ".join(contributions)
            return self._failure("bad-sum", f"The sum over {sites} was refused: {cause}.")
        return change

    def after(self, change: Change) -> Machine | None:
        """The machine that goes on from a committed change, unless the run has stopped."""
        run, arrays = change.run, self.arrays.after(change)
        if run.status != "active":
            return None
        if run.seal:
            machine = Machine(run, arrays)
            machine._next_offers = {site: reply.offer for site, reply in self._replies.items()}
            machine._heard, machine._attempts = self._heard, self._attempts
            return machine
        machine = Machine(run, arrays, self._keys_for(run))
        if self._refusals and run.members == self.members:
            machine._attempts = self._attempts + 1
        machine._heard = self._heard.intersection(run.absent)
        return machine

    def _keys_for(self, run: RunRecord) -> Keys | None:
        """What is still of use in the next attempt. With None, all are exchanged again."""
        keys, same_members = self._keys, run.members == self.members
        if self._refusals or keys.lacking or run.keys != self.run.keys:
            return None
        if same_members and not self.brief.masked:
            return keys  # a step without a sum leaves the offers unused
        if same_members and self._next_offers.keys() == set(self.members):
            return keys.for_next_step(self._next_offers, 1)
        return keys.for_next_step({}, 2)  # some sites have made offers for the next slot
