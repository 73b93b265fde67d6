"""From a task to the message that answers it: policy, approval, work, masking and the ledger.

Every message about a run is made here, so nothing leaves that the ledger does not list.
"""

import json
import threading
from dataclasses import dataclass
from functools import lru_cache

import structlog
from pydantic import ValidationError

from rarefed_node.control import ledger, limits
from rarefed_node.data.problems import DataError, NotNowError
from rarefed_node.link import masker
from rarefed_node.link.identity import Identity
from rarefed_node.state import NodeState
from rarefed_node.training.trainer import StoppedError
from rarefed_node.worker import Worker
from rarefed_proto.v1 import federation_pb2 as pb
from rarefed_proto.v1 import masking_pb2 as masking
from rarefed_shared import sums
from rarefed_shared.arrays import Tensors
from rarefed_shared.documents import describe
from rarefed_shared.errors import ForbiddenError, RarefedError, RefusedError, UnavailableError
from rarefed_shared.model.file import digest_all
from rarefed_shared.notices import FailureCode, Hold
from rarefed_shared.plan.messages import Brief, Report

log = structlog.get_logger()

_KEY_PHASES = {
    masking.PHASE_CHANNEL: "masking key",
    masking.PHASE_OFFER: "masking offer",
    masking.PHASE_UNMASK: "masking shares",
}
_DISK_FULL = Hold(code="disk", message="its disk is full or cannot be written")


@dataclass(frozen=True)
class Reply:
    frame: pb.NodeFrame
    tensors: Tensors
    retry: bool = False  # the hold will pass by itself, so the task is tried again soon


@lru_cache(maxsize=8)
def parse(content: str) -> Brief:
    try:
        return Brief.model_validate_json(content)
    except ValidationError as error:
        raise ForbiddenError(f"the task is not valid: {describe(error.errors())}") from None


def _held(task: pb.Task, hold: Hold, retry: bool) -> Reply:
    message = pb.Hold(ticket=task.ticket, reason=hold.message, code=hold.code)
    return Reply(pb.NodeFrame(hold=message), {}, retry)


def _for_ledger(brief: Brief, report: Report) -> str:
    summed = [one.words for one in brief.step.releases(brief.plan).values() if one.summed]
    return json.dumps(report.model_dump(mode="json") | {"summed": summed})


class Responder:
    """Used from one thread. `stop` interrupts the work in progress."""

    def __init__(self, state: NodeState) -> None:
        self._state = state
        self.stop = threading.Event()
        self._worker = Worker(state, self.stop)

    def keep_only(self, run_ids: set[str]) -> None:
        self._worker.keep_only(run_ids)
        try:
            with self._state.store.transaction() as db:
                masker.forget(db, run_ids)
        except UnavailableError as error:
            log.warning("could not erase masking keys yet", cause=str(error))

    def respond(self, identity: Identity, task: pb.Task, tensors: Tensors) -> Reply | None:
        """None if the work was interrupted."""
        try:
            try:
                return self._respond(identity, task, tensors)
            except NotNowError as error:
                log.warning("task held", cause=str(error))
                return self._hold(task, error.hold, retry=True)
            except (StoppedError, UnavailableError, OSError):
                raise
            except Exception as error:
                return self._refuse(task, error)
        except StoppedError:
            return None
        except (UnavailableError, OSError) as error:
            # The one message with no ledger entry, since the ledger is what cannot be written.
            log.error("cannot write state", cause=getattr(error, "strerror", None) or str(error))
            return _held(task, _DISK_FULL, retry=True)

    def _respond(self, identity: Identity, task: pb.Task, tensors: Tensors) -> Reply:
        brief = parse(task.brief)
        if hold := self._admit(identity, task, brief):
            return self._hold(task, hold)
        if task.masking.phase in _KEY_PHASES:
            return self._exchange_keys(identity, task, brief)
        return self._answer(identity, task, brief, tensors)

    def _admit(self, identity: Identity, task: pb.Task, brief: Brief) -> Hold | None:
        """Raises what the policy refuses, and returns what the operator has yet to allow."""
        if brief.run_id != task.ticket.run_id:
            raise ForbiddenError("the task's brief is for another run.")
        if bool(task.masking.phase) != brief.masked:
            raise ForbiddenError("the step is not masked as the study says.")
        policy = self._state.site_file().policy
        limits.refuse(limits.against_brief(policy, identity.site, brief))
        if hold := self._state.approvals.hold(brief.plan, policy.approval == "auto"):
            return hold
        self._worker.open(identity.site, brief)  # a fault in the data is told at once
        return None

    def _exchange_keys(self, identity: Identity, task: pb.Task, brief: Brief) -> Reply:
        answer, phase = pb.Answer(ticket=task.ticket), task.masking.phase
        with self._state.store.transaction() as db:
            masks = masker.Masker(db, identity, brief, task.masking.peers)
            if phase == masking.PHASE_CHANNEL:
                answer.masking.channel.CopyFrom(masks.channel())
            elif phase == masking.PHASE_OFFER:
                answer.masking.offer.CopyFrom(masks.offer())
            else:
                shares = masks.shares(list(task.masking.contributors), task.brief)
                answer.masking.shares.update(shares)
            return self._record(Reply(pb.NodeFrame(answer=answer), {}), _KEY_PHASES[phase])

    def _answer(self, identity: Identity, task: pb.Task, brief: Brief, tensors: Tensors) -> Reply:
        weights = digest_all(tensors)
        terms, report, _ = self._worker.answer(identity.site, brief, tensors, weights)
        if hold := self._state.approvals.hold(brief.plan, False):  # paused in the meantime
            return self._hold(task, hold)
        answer, values = (
            pb.Answer(ticket=task.ticket, report=report.model_dump_json()),
            terms.values,
        )
        with self._state.store.transaction() as db:
            if brief.masked:
                masks = masker.Masker(db, identity, brief, task.masking.peers)
                values = masks.mask(values, task.brief, weights)
                answer.masking.offer.CopyFrom(masks.offer())
            reply = Reply(pb.NodeFrame(answer=answer), {sums.TERMS: values})
            return self._record(reply, brief.step.kind, _for_ledger(brief, report), brief.masked)

    def _hold(self, task: pb.Task, hold: Hold, retry: bool = False) -> Reply:
        figures = json.dumps({"reason": hold.message, "code": hold.code})
        return self._record(_held(task, hold, retry), "hold", figures)

    def _refuse(self, task: pb.Task, error: Exception) -> Reply:
        code: FailureCode = error.code if isinstance(error, RefusedError) else "other"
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
        self._worker.close(task.ticket.run_id)  # so that a corrected source is read afresh
        remedy = error.remedy if isinstance(error, masker.RedoError) else pb.REMEDY_UNSPECIFIED
        refusal = pb.Refusal(ticket=task.ticket, reason=reason[:4000], remedy=remedy, code=code)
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
