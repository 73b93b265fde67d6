"""The open step of a run: who still owes what, the running sum, and when to go on.

Messages and deadlines go in through `answer`, `refuse`, `heard` and `expire`. `change` says what
to commit, if anything; once that is durable, `after` gives the machine for the next step.

Invariants:
- A site counts once for a ticket. A repeated, late or foreign reply changes nothing.
- Terms are checked, then added on arrival. No site's terms are kept.
- Only a deadline or an operator makes a dropout.
"""

import copy
import hashlib
from functools import cached_property
from typing import assert_never

import numpy as np
from pydantic import ValidationError

from rarefed_aggregator.run import recording, transitions, unmasking
from rarefed_aggregator.run.state import Change, RunRecord, Seal
from rarefed_aggregator.run.transitions import CLEAR, Action, Situation
from rarefed_proto.v1 import federation_pb2 as pb
from rarefed_proto.v1 import masking_pb2 as masking
from rarefed_shared import sums
from rarefed_shared.arrays import Fixed, Tensors
from rarefed_shared.errors import InputError
from rarefed_shared.notices import FailureCode, known
from rarefed_shared.plan.messages import Report
from rarefed_shared.plan.stage import PlanError
from rarefed_shared.sums import Vector
from rarefed_shared.wire import masks

_MAX_ATTEMPTS = 8  # at one step with one set of members, whatever the sites ask for


class Machine:
    def __init__(
        self,
        run: RunRecord,
        checkpoint: Tensors,
        masked_sum: Fixed | None = None,
        keys: unmasking.Keys | None = None,
    ) -> None:
        assert run.status == "active"
        self.run, self.checkpoint = run, checkpoint
        self.brief = run.brief()
        self.members = self.brief.members
        self.answer_bytes = 8 * sums.length(self.brief.layout)
        self._masked = self.brief.masked
        keys = unmasking.Keys.from_peers(run.seal.peers) if run.seal else keys
        self._keys = keys or unmasking.Keys()
        self._next_offers: dict[str, masking.Offer] = {}
        self._total = masked_sum
        self._reports = dict(run.seal.reports) if run.seal else {}
        self._heard: set[str] = set()
        self._attempts = 0
        self.frozen = False  # while its change is being committed, it takes no reply
        self._open_phase()

    def _open_phase(self) -> None:
        self.asked: tuple[str, ...] = self.members
        if not self._masked:
            self._phase = CLEAR
        elif self.run.seal:
            self._phase, self.asked = masking.PHASE_UNMASK, tuple(self.run.seal.reports)
        elif not self._keys.channels.keys() >= set(self.members):
            self._phase = masking.PHASE_CHANNEL
        elif self._keys.offers.keys() != set(self.members):
            self._phase = masking.PHASE_OFFER
        else:
            self._phase = masking.PHASE_INPUT
        # Keys are not stored, so a restart may bring new ones to the same attempt. A reply made
        # under the old keys must not match the new ticket.
        keys = self._keys.channels if self._phase == masking.PHASE_OFFER else self._keys.offers
        public = b"".join(keys[site].public_key for site in sorted(keys)) if self._masked else b""
        self.request_id = (
            f"{self.run.serial}.{self._phase}.{hashlib.sha256(public).hexdigest()[:16]}"
        )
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

    def task(self, site: str) -> tuple[pb.Task, Tensors]:
        """What to send to a site that is `awaited`."""
        task = pb.Task(
            ticket=pb.Ticket(run_id=self.run.id, request_id=self.request_id), brief=self._brief_json
        )
        if self._masked:
            contributors = self.asked if self._phase == masking.PHASE_UNMASK else ()
            circle = masks.circles(self.members)[site]
            task.masking.CopyFrom(self._keys.request(self._phase, site, circle, contributors))
        names = self.brief.step.tensors(self.brief.plan) if self._working else ()
        return task, {name: self.checkpoint[name] for name in names}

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

    def refuse(self, site: str, refusal: pb.Refusal) -> None:
        self.heard(site)
        if self._awaits(site, refusal.ticket):
            self.awaited.remove(site)
            self._refusals[site] = refusal

    def answer(self, site: str, answer: pb.Answer, tensors: Tensors | InputError) -> str | None:
        """Returns why the answer was refused, if it was."""
        self.heard(site)
        if not self._awaits(site, answer.ticket):
            return None
        try:
            if isinstance(tensors, InputError):
                raise tensors
            if self._masked:
                circle = masks.circles(self.members)[site]
                unmasking.check_reply(self._phase, answer.masking, circle)
            if self._working:
                self._add(site, self._report(site, answer.report), tensors)
        except InputError as error:
            reason = f"its answer was refused: {error}"
            self.refuse(site, pb.Refusal(ticket=answer.ticket, reason=reason, code="bad-answer"))
            return reason
        self.awaited.remove(site)
        # A copy: a part of a protobuf message keeps all of it alive, tensor included.
        self._replies[site] = copy.deepcopy(answer.masking)
        if not self.awaited and self._action() == Action.NEXT_PHASE:
            self._next_phase()
        return None

    def _report(self, site: str, content: str) -> Report:
        try:
            report = Report.model_validate_json(content)
        except ValidationError:
            raise InputError("its report is malformed or not finite") from None
        first, outputs = self.run.flows.get(site, report.flow), self.brief.plan.outcome.outputs
        if report.flow.training_rows != first.training_rows or not first.training_rows:
            raise InputError("its training rows are not those that the run began with")
        fit = report.calibration
        if fit and not len(fit.intercepts) == len(fit.thresholds) == outputs:
            raise InputError("its calibration has the wrong shape")
        return report

    def _add(self, site: str, report: Report, tensors: Tensors) -> None:
        terms = tensors.get(sums.TERMS)
        length = self.answer_bytes // 8
        if terms is None or len(tensors) > 1 or terms.shape != (length,):
            raise InputError(f"its terms have the wrong shape; the step takes {length:,} values")
        if terms.dtype != np.int64:
            fault = "not in fixed point" if np.isfinite(terms).all() else "not finite"
            raise InputError(f"its terms are {fault}")
        if not self._masked:
            own = Vector(self.brief.layout, terms)
            self.brief.check(self.checkpoint, own, report.flow.training_rows, 1)
        if self._total is None:
            self._total = terms.copy()
        else:
            self._total += terms
        self._reports[site] = report

    def _next_phase(self) -> None:
        if self._phase == masking.PHASE_CHANNEL:
            self._keys = unmasking.Keys({s: r.channel for s, r in self._replies.items()})
        else:
            offers = {site: reply.offer for site, reply in self._replies.items()}
            self._keys = unmasking.Keys(self._keys.channels, offers)
        self._open_phase()

    @property
    def blocked(self) -> bool:
        """Whether the step is past its deadline with too few answers to go on."""
        return self.overdue and len(self._replies) + len(self._refusals) < self.run.needed

    def _situation(self) -> Situation:
        if self._phase == masking.PHASE_UNMASK:
            complete = unmasking.can_unmask(self.members, self._replies)
        else:
            complete = len(self._replies) == len(self.asked)
        if complete:
            return Situation.COMPLETE
        if self._refusals:
            return Situation.REFUSED
        if self.awaited and not self.overdue:
            return Situation.OPEN
        if self.blocked:
            return Situation.RETURNED if self._returned else Situation.BLOCKED
        sites = self._reports.keys()
        if self._phase == CLEAR or (
            self._phase == masking.PHASE_INPUT
            and unmasking.can_unmask(self.members, sites)
            and masks.connected(self.members, sites)
        ):
            return Situation.SUFFICIENT
        return Situation.SHORT

    def _action(self) -> Action:
        return transitions.STEP[self._phase][self._situation()]

    def change(self) -> Change | None:
        """What to commit now, if anything. It leaves the machine as it was."""
        match action := self._action():
            case Action.WAIT | Action.NEXT_PHASE:
                return None
            case Action.SEAL:
                return self._seal()
            case Action.CLOSE:
                return self._close()
            case Action.RETRY:
                late = self.awaited | (set(self.members) - set(self.asked))
                return self._retry(set() if self.blocked else late)
            case Action.SETTLE_REFUSALS:
                return self._after_refusals()
            case _:
                assert_never(action)

    def _seal(self) -> Change:
        seal = Seal(reports=dict(sorted(self._reports.items())), peers=self._keys.peers())
        run = self.run.model_copy(update={"commits": self.run.commits + 1, "seal": seal})
        return Change(run, masked_sum=self._total)

    def _retry(self, missing: set[str]) -> Change:
        change = Change.reopening(self.run)
        self._mark_absent(change, missing)
        return change

    def _mark_absent(self, change: Change, missing: set[str]) -> None:
        absent = (set(self.run.absent) | missing) - self._heard
        change.run.absent = tuple(sorted(absent))
        for site in sorted(missing):
            change.tell("site", f"{site} missed the deadline; going on without it")
        for site in sorted(self._returned):
            change.tell("site", f"{site} is back")

    def _after_refusals(self) -> Change | None:
        final = {s: r.reason for s, r in sorted(self._refusals.items()) if not r.remedy}
        if not final and self._attempts < _MAX_ATTEMPTS:
            change = self._retry(set(self.members) - set(self.asked))
            remedies = {refusal.remedy for refusal in self._refusals.values()}
            change.run.salt += pb.REMEDY_NEW_RANDOMNESS in remedies
            return change
        final = final or {site: refusal.reason for site, refusal in sorted(self._refusals.items())}
        run = self.run
        sites = len(run.plan.roster)
        if sites - len(final) < (run.study.federation.min_sites or sites):
            change = Change.reopening(run)
            code = known(FailureCode, self._refusals[min(final)].code)
            change.fail(code, "\n".join(f"{site}: {reason}" for site, reason in final.items()))
            return change
        if self.awaited and not self.overdue:
            return None  # others may refuse too, and each restart of the step costs them all
        change = self._retry(set())
        change.exclude(final)
        return change

    def _close(self) -> Change:
        assert self._total is not None
        total, reports = self._total, dict(sorted(self._reports.items()))
        if self._masked:
            shares = {site: reply.shares for site, reply in self._replies.items()}
            total = unmasking.unmask(total, self.members, reports, self._keys, shares)
        summed = Vector(self.brief.layout, total)
        change = self._retry(set(self.members) - reports.keys())
        try:
            rows = sum(report.flow.training_rows for report in reports.values())
            if self._masked:
                self.brief.check(self.checkpoint, summed, rows, len(reports))
            with np.errstate(divide="raise", invalid="raise", over="raise"):
                recording.close_step(change, self.checkpoint, summed, reports)
        except PlanError as error:
            change = Change.reopening(self.run)
            change.fail(error.code, str(error))
        except (InputError, ValueError, ArithmeticError, IndexError) as error:
            cause = error if isinstance(error, InputError) else "its values are inconsistent"
            change = Change.reopening(self.run)
            change.fail("bad-sum", f"The sum over {', '.join(reports)} was refused: {cause}.")
        return change

    def after(self, change: Change) -> "Machine | None":
        """The machine that goes on from a committed change, unless the run has stopped."""
        run = change.run
        if run.status != "active":
            return None
        checkpoint = self.checkpoint if change.checkpoint is None else change.checkpoint
        if run.seal:
            machine = Machine(run, checkpoint, change.masked_sum)
            machine._next_offers = {site: reply.offer for site, reply in self._replies.items()}
            machine._heard, machine._attempts = self._heard, self._attempts
            return machine
        # Offers are made for one set of members, and a step without a sum leaves them unused.
        offers = self._next_offers if self._masked else self._keys.offers
        keys = unmasking.Keys(self._keys.channels, offers if run.members == self.members else {})
        machine = Machine(run, checkpoint, keys=None if self._refusals else keys)
        if self._refusals and run.members == self.members:
            machine._attempts = self._attempts + 1
        machine._heard = self._heard.intersection(run.absent)
        return machine
