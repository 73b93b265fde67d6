"""From a task to the message that answers it: policy, approval, verification, work and masking.

Every message about a run is made here, and the ledger lists it, unless the ledger cannot be
written. Only "the hold is over", which says no more, is made by the task queue.
"""

import json
import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import structlog

from rarefed_node.briefs import parse
from rarefed_node.control import ledger, limits, standings
from rarefed_node.control.approvals import AWAITING
from rarefed_node.control.standings import Standing
from rarefed_node.data.problems import DataError, NotNowError
from rarefed_node.link import run_key
from rarefed_node.link.identity import Identity
from rarefed_node.link.masker import Masker
from rarefed_node.link.run_key import Channels, RedoError
from rarefed_node.link.signing import sign
from rarefed_node.state import NodeState
from rarefed_node.training.trainer import StoppedError
from rarefed_node.verification import alarms, attempts, given_models
from rarefed_node.verification.alarms import TamperingError
from rarefed_node.verification.follower import Follower, endorsed
from rarefed_node.verification.tags import Tagger
from rarefed_node.worker import Worker
from rarefed_proto.v1 import federation_pb2 as pb
from rarefed_proto.v1 import masking_pb2 as masking
from rarefed_shared import sums
from rarefed_shared.arrays import Tensors
from rarefed_shared.errors import RarefedError, RefusedError, UnavailableError
from rarefed_shared.notices import Ending, FailureCode, Hold
from rarefed_shared.plan.messages import Brief, Report
from rarefed_shared.plan.proof import PLEDGE_BYTES
from rarefed_shared.sums import Vector

log = structlog.get_logger()

_KEY_PHASES = {
    masking.PHASE_CHANNEL: "masking key",
    masking.PHASE_DEAL: "the run's key, sealed",
    masking.PHASE_OFFER: "masking offer",
    masking.PHASE_CONFIRM: "signed list of contributors",
    masking.PHASE_UNMASK: "masking shares",
}
_DISK_FULL = Hold(code="disk", message="its disk is full or cannot be written")


@dataclass(frozen=True)
class Reply:
    frame: pb.NodeFrame
    tensors: Tensors
    retry: bool = False  # the hold will pass by itself, so the task is tried again soon
    is_told: bool = False  # the aggregator has this hold already, so it is not sent again
    cause: str = ""  # of a hold, if only the operator may hear it


def _held(task: pb.Task, hold: Hold, retry: bool) -> Reply:
    message = pb.Hold(ticket=task.ticket, reason=hold.message, code=hold.code)
    return Reply(pb.NodeFrame(hold=message), {}, retry)


def _phases_of(brief: Brief) -> Collection[int]:
    keys = (masking.PHASE_CHANNEL, masking.PHASE_DEAL) if brief.plan.mode == "together" else ()
    return (
        (*_KEY_PHASES, masking.PHASE_INPUT) if brief.masked else (*keys, masking.PHASE_UNSPECIFIED)
    )


def _for_ledger(brief: Brief, report: Report, terms: Vector, site: str) -> str:
    releases, place = brief.step.releases(brief.plan).values(), brief.plan.roster.index(site)
    apart = {
        p: terms.parts[p][..., place].tolist() for one in releases if one.apart for p in one.summed
    }
    summed = [one.words for one in releases if one.summed and not one.apart]
    return json.dumps(report.model_dump(mode="json") | apart | {"summed": summed})


class Responder:
    """Used from one thread. `stop` interrupts the work in progress."""

    def __init__(self, state: NodeState) -> None:
        self._state = state
        self.stop = threading.Event()
        self._worker, self._follower = Worker(state, self.stop), Follower()
        self._noted: dict[str, object] = {}  # so that a step that changes no standing writes none

    def keep_only(self, run_ids: set[str], endings: Mapping[str, Ending]) -> None:
        self._worker.keep_only(run_ids)
        self._follower.keep_only(run_ids)
        self._noted.clear()
        try:
            with self._state.store.transaction() as db:
                run_key.forget(db, run_ids)
                self._state.budget.keep_only(run_ids)
                standings.end(db, run_ids, endings)
        except UnavailableError as error:
            log.warning("could not erase masking keys yet", cause=str(error))

    def prune(self, deleted_runs: set[str]) -> None:
        try:
            self._worker.prune(deleted_runs)
        except (UnavailableError, OSError) as error:
            log.warning("could not prune snapshots yet", cause=str(error))

    def respond(
        self, identity: Identity, task: pb.Task, tensors: Tensors, told: pb.Hold | None = None
    ) -> Reply | None:
        """None if the work was interrupted. `told` is the hold that was last sent for the task."""
        try:
            reply = self._answer_or_object(identity, task, tensors)
            if reply.frame.HasField("hold") and (hold := reply.frame.hold) != told:
                self._record(reply, "hold", json.dumps({"reason": hold.reason, "code": hold.code}))
        except StoppedError:
            return None
        except (UnavailableError, OSError) as error:
            # It has no ledger entry, since the ledger is what cannot be written.
            log.error("cannot write state", cause=getattr(error, "strerror", None) or str(error))
            reply = _held(task, _DISK_FULL, retry=True)
        return replace(reply, is_told=reply.frame.HasField("hold") and reply.frame.hold == told)

    def _answer_or_object(self, identity: Identity, task: pb.Task, tensors: Tensors) -> Reply:
        try:
            return self._respond(identity, task, tensors)
        except NotNowError as error:
            log.warning("task held", cause=str(error))
            return self._hold(task, error.hold, Standing("waiting", error.hold.code, str(error)))
        except (DataError, limits.RowsRefusedError) as error:
            return self._tell_of(task, error)
        except RedoError as error:
            return self._ask_again(task, error)
        except StoppedError, UnavailableError, OSError:
            raise
        except Exception as error:
            return self._refuse(task, error)

    def _respond(self, identity: Identity, task: pb.Task, sent: Tensors) -> Reply:
        with self._state.store.transaction() as db:
            alarms.require_none(db, task.ticket.run_id)
        brief = parse(task.brief)
        if hold := self._admit(identity, task, brief):
            return self._hold(task, hold)
        if task.masking.phase in _KEY_PHASES:
            return self._exchange_keys(identity, task, brief)
        return self._answer(identity, task, brief, sent)

    def _admit(self, identity: Identity, task: pb.Task, brief: Brief) -> Hold | None:
        """Raises what the policy refuses, and returns what the operator has yet to allow."""
        if brief.run_id != task.ticket.run_id:
            raise TamperingError("the task's brief is for another run.")
        attempts.check_sites(brief, identity.site, identity.public_key)
        given_models.check_cards(brief.plan)
        policy = self._state.site_file().policy
        limits.refuse(limits.against_plan(policy, brief.plan))
        limits.refuse(self._state.budget.against(brief.plan.study, brief.run_id))
        if task.masking.phase not in _phases_of(brief):
            raise TamperingError("the step is not masked as the study says.")
        if policy.approval == "manual":
            self._worker.check_unapproved(brief)
        if hold := self._state.approvals.hold(brief, policy.approval == "auto"):
            return hold
        self._worker.open(identity.site, brief)  # a fault in the data is told at once
        self._state.budget.reserve(brief)
        self._stand(task, Standing("running"))
        return None

    def _exchange_keys(self, identity: Identity, task: pb.Task, brief: Brief) -> Reply:
        request, reply = task.masking, masking.MaskingReply()
        with self._state.store.transaction() as db:
            channels = Channels(db, identity, brief)
            if request.phase == masking.PHASE_CHANNEL:
                reply = channels.open()
            elif request.phase == masking.PHASE_DEAL:
                reply.dealt.update(channels.deal(channels.run_key(request), request.peers))
            else:
                masker = Masker(db, identity, brief, task, channels.run_key(request))
                if request.phase == masking.PHASE_OFFER:
                    reply.offer.CopyFrom(masker.offer(request.slot))
                elif request.phase == masking.PHASE_CONFIRM:
                    reply.confirmation = masker.confirm()
                else:
                    reply.shares.update(masker.shares())
            frame = pb.NodeFrame(answer=pb.Answer(ticket=task.ticket, masking=reply))
            return self._record(Reply(frame, {}), _KEY_PHASES[request.phase])

    def _answer(self, identity: Identity, task: pb.Task, brief: Brief, sent: Tensors) -> Reply:
        site, key = identity.site, None
        if brief.plan.mode == "together":
            with self._state.store.transaction() as db:
                key = Channels(db, identity, brief).run_key(task.masking)
        attempts.check_salt(brief, key)
        followed = self._follower.follow(brief, task.proof, sent, key)
        state = followed.adopted
        pledge = self._worker.pledge(site, brief, key) if key else bytes(PLEDGE_BYTES)
        secret = key.step_secret(state.digest, brief.attempt) if key else b""
        terms, report, model, _ = self._worker.answer(site, brief, state.tensors, secret)
        if hold := self._state.approvals.hold(brief, False):  # paused in the meantime
            return self._hold(task, hold)

        # Nobody checks a scoring site's empty sum, so its tag needs no secret.
        tagger = key.tagger(state.digest, brief.attempt) if key else Tagger(b"")
        values, stamp = tagger.tagged(site, pledge, terms.values, self._state.budget.secret(brief))
        answer = pb.Answer(ticket=task.ticket, report=report.model_dump_json(), stamp=stamp)
        if model and key:
            answer.endorsement = sign(identity, endorsed(brief, state))
            answer.card_signature = sign(identity, given_models.to_sign(model.card, brief.keys))
        with self._state.store.transaction() as db:
            attempts.record(db, brief, followed)
            if brief.masked and key:
                masker = Masker(db, identity, brief, task, key)
                masker.mask(values, state.tensors)
                answer.masking.offer.CopyFrom(masker.offer(task.masking.slot + 1))
            reply = Reply(pb.NodeFrame(answer=answer), {sums.TERMS: values})
            self._record(
                reply, brief.step.kind, _for_ledger(brief, report, terms, site), brief.masked
            )
            if terms.parts and not brief.masked:
                ledger.keep_terms(db, terms.parts)
            return reply

    def _tell_of(self, task: pb.Task, error: DataError | limits.RowsRefusedError) -> Reply:
        """To the coordinator, a fault in a few cells looks like any wait for the operator. Under
        privacy, so does all that depends on the rows."""
        if not parse(task.brief).plan.study.privacy:
            if not isinstance(error, DataError):
                return self._refuse(task, error)
            min_cell = self._state.last_good_file.policy.min_cell
            if told := [one for one in error.faults if not one.is_about_few(min_cell)]:
                return self._refuse(task, DataError(error.source, *told))
        log.warning("task held", cause=str(error))
        is_data = isinstance(error, DataError)
        own = Standing("waiting", "data" if is_data else "policy", str(error))
        cause = f"{'mend the data' if is_data else 'reject it'}: {error}"
        return replace(self._hold(task, AWAITING, own), cause=cause)

    def _stand(self, task: pb.Task, standing: Standing) -> None:
        """A task that may be false adds no study to the operator's list."""
        run_id, brief = task.ticket.run_id, None
        if standing.code != "tampering":
            brief = parse(task.brief)
        noted = standing, brief and brief.keys
        if standing.state != "running" or self._noted.get(run_id) != noted:
            with self._state.store.transaction() as db:
                request = self._state.approvals.request_for(brief) if brief else None
                standings.note(db, run_id, request, standing)
            self._noted[run_id] = noted

    def _hold(self, task: pb.Task, hold: Hold, fault: Standing | None = None) -> Reply:
        """After a `fault` at the site, the task is tried again until that has been mended."""
        self._stand(task, fault or Standing("waiting", hold.code))
        return _held(task, hold, retry=bool(fault))

    def _ask_again(self, task: pb.Task, error: RedoError) -> Reply:
        refusal = pb.Refusal(
            ticket=task.ticket, reason=str(error), remedy=error.remedy, salt_token=error.salt_token
        )
        figures = json.dumps({"reason": refusal.reason})
        return self._record(Reply(pb.NodeFrame(refusal=refusal), {}), "request", figures)

    def _raise_alarm(self, run_id: str, cause: str) -> None:
        with self._state.store.transaction() as db:
            is_first = alarms.record(db, run_id, cause)
        if is_first:
            log.critical("ALARM: the aggregator sent a false task", run=run_id, cause=cause)
            self._state.monitoring.alarms.inc()

    def _refuse(self, task: pb.Task, error: Exception) -> Reply:
        code: FailureCode = error.code if isinstance(error, RefusedError) else "other"
        if isinstance(error, TamperingError):
            self._raise_alarm(task.ticket.run_id, error.cause)
        if isinstance(error, DataError):
            code = "data"
            reason = f"{error.tell('outside')}\nIts operator can run `rarefed node check`."
        elif isinstance(error, RarefedError):
            reason = str(error)
        else:  # a library's message may quote a value
            reason = f"its node met an internal error ({type(error).__name__}). See its log."
            log.error("internal error", exc_info=error)
        log.warning("task refused", run=task.ticket.run_id, reason=reason)
        self._state.monitoring.refused.inc()
        self._stand(task, Standing("refused", code, str(error) if code == "data" else reason))
        self._worker.close(task.ticket.run_id)  # so that a corrected source is read afresh
        refusal = pb.Refusal(ticket=task.ticket, reason=reason[:4000], code=code)
        figures = json.dumps({"reason": refusal.reason, "code": code})
        return self._record(Reply(pb.NodeFrame(refusal=refusal), {}), "refusal", figures)

    def _record(self, reply: Reply, kind: str, figures: str = "{}", masked: bool = False) -> Reply:
        frame = reply.frame
        run_id = getattr(frame, frame.WhichOneof("subject") or "").ticket.run_id
        head = memoryview(frame.SerializeToString(deterministic=True))
        content = [head, *(tensor.data for tensor in reply.tensors.values())]
        with self._state.store.transaction() as db:
            size = ledger.record(db, run_id, kind, content, figures, masked)
        self._state.monitoring.sent_bytes.inc(size)
        return reply
