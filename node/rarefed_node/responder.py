"""From a task to the message that answers it: policy, approval, work, masking and the ledger.

Every message about a run is made here, so nothing leaves that the ledger does not list.
"""

import hashlib
import json
import threading
from dataclasses import dataclass
from functools import lru_cache

import structlog
from pydantic import ValidationError

from rarefed_node.control import ledger, limits
from rarefed_node.control.releases import Releases
from rarefed_node.data.problems import DataError, NotNowError
from rarefed_node.link import masker
from rarefed_node.link.identity import Identity
from rarefed_node.state import NodeState
from rarefed_node.training.trainer import StoppedError
from rarefed_node.work.answer import Answer, answer
from rarefed_node.work.site import Site
from rarefed_proto.v1 import federation_pb2 as pb
from rarefed_proto.v1 import masking_pb2 as masking
from rarefed_shared import sums
from rarefed_shared.documents import describe
from rarefed_shared.errors import ForbiddenError, RarefedError, UnavailableError
from rarefed_shared.steps import Brief
from rarefed_shared.wire.frames import Tensors

log = structlog.get_logger()

_KINDS = {
    masking.PHASE_CHANNEL: "masking key",
    masking.PHASE_OFFER: "masking offer",
    masking.PHASE_UNMASK: "masking shares",
}


@dataclass(frozen=True)
class Reply:
    frame: pb.NodeFrame
    tensors: Tensors
    retry: bool = False  # the hold will pass by itself, so the task is tried again soon


@dataclass
class _OpenRun:
    site: Site
    digest: str
    pinned: bool
    latest: tuple[str, bytes, Answer] | None = None  # spares the work when a task is repeated


@lru_cache(maxsize=8)
def parse(content: str) -> Brief:
    try:
        return Brief.model_validate_json(content)
    except ValidationError as error:
        raise ForbiddenError(f"the task is not valid: {describe(error.errors())}") from None


class Responder:
    """Used from one thread. `stop` interrupts the work in progress."""

    def __init__(self, state: NodeState) -> None:
        self._state = state
        self.stop = threading.Event()
        self._releases = Releases(state.store, state.folder / "snapshots", self.stop)
        self._runs: dict[str, _OpenRun] = {}

    def keep_only(self, run_ids: set[str]) -> None:
        self._runs = {run_id: run for run_id, run in self._runs.items() if run_id in run_ids}
        try:
            with self._state.store.transaction() as db:
                masker.forget(db, run_ids)
        except UnavailableError as error:
            log.warning("could not erase masking keys yet", cause=str(error))

    def respond(self, identity: Identity, task: pb.Task, models: Tensors) -> Reply | None:
        """None if the work was interrupted."""
        try:
            try:
                return self._respond(identity, task, models)
            except NotNowError as error:
                log.warning("task held", cause=str(error))
                return self._hold(task, error.reason, retry=True)
            except (StoppedError, UnavailableError, OSError):
                raise
            except Exception as error:
                return self._refuse(task, error)
        except StoppedError:
            return None
        except (UnavailableError, OSError) as error:
            # The one message with no ledger entry, since the ledger is what cannot be written.
            log.error("cannot write state", cause=getattr(error, "strerror", None) or str(error))
            hold = pb.Hold(ticket=task.ticket, reason="its disk is full or cannot be written")
            return Reply(pb.NodeFrame(hold=hold), {}, retry=True)

    def _respond(self, identity: Identity, task: pb.Task, models: Tensors) -> Reply:
        brief, state = parse(task.brief), self._state
        if brief.run_id != task.ticket.run_id:
            raise ForbiddenError("the task's brief is for another run.")
        run = self._runs.get(brief.run_id)
        digest = run.digest if run and run.site.study == brief.study else brief.study.digest()
        file = state.site_file()
        limits.refuse(limits.against_brief(file.policy, identity.site, brief))
        if reason := state.approvals.hold(brief, digest, file.policy.approval == "auto"):
            return self._hold(task, reason)
        if run is None or run.digest != digest or run.site.min_cell != file.policy.min_cell:
            site, pinned = self._releases.open(file, identity.site, brief.run_id, brief.study)
            run = self._runs[brief.run_id] = _OpenRun(site, digest, pinned)

        phase, has_sum = task.masking.phase, bool(sums.layout(brief))
        if bool(phase) != (has_sum and brief.study.masked(len(brief.roster))):
            raise ForbiddenError("the step is not masked as the study says.")
        frame = pb.NodeFrame(answer=pb.Answer(ticket=task.ticket))
        tensors: Tensors = {}
        weights = hashlib.sha256()
        for name in sorted(models):
            weights.update(models[name].data)
        if phase not in _KINDS:
            done = self._work(run, brief, task.brief, models, weights.digest())
            if reason := state.approvals.hold(brief, digest, False):  # paused in the meantime
                return self._hold(task, reason)
            frame.answer.report, tensors = done.report.model_dump_json(), {sums.TERMS: done.terms}

        with state.store.transaction() as db:
            if phase:
                masks = masker.Masker(db, identity, brief, task.masking.peers)
                reply = frame.answer.masking
                if phase == masking.PHASE_CHANNEL:
                    reply.channel.CopyFrom(masks.channel())
                elif phase == masking.PHASE_UNMASK:
                    reply.shares.update(masks.shares(list(task.masking.contributors), task.brief))
                else:
                    if phase == masking.PHASE_INPUT:
                        masked = masks.mask(tensors[sums.TERMS], task.brief, weights.digest())
                        tensors = {sums.TERMS: masked}
                    reply.offer.CopyFrom(masks.offer())
            kind = _KINDS.get(phase, brief.step.kind)
            return self._record(
                Reply(frame, tensors), kind, frame.answer.report, phase == masking.PHASE_INPUT
            )

    def _work(
        self, run: _OpenRun, brief: Brief, content: str, models: Tensors, weights: bytes
    ) -> Answer:
        if run.latest and run.latest[:2] == (content, weights):
            return run.latest[2]
        limits.refuse(limits.against_work(self._state.site_file().policy, run.site, brief, models))
        if not run.pinned:
            self._releases.pin(brief.run_id, run.site)
            run.pinned = True
        run.latest = None
        with self._state.monitoring.step_seconds.labels(brief.step.kind).time():
            done = answer(run.site, brief, models)
        if done.model:
            self._state.models.keep(done.model)
        run.latest = content, weights, done
        return done

    def _hold(self, task: pb.Task, reason: str, retry: bool = False) -> Reply:
        reply = Reply(pb.NodeFrame(hold=pb.Hold(ticket=task.ticket, reason=reason)), {}, retry)
        return self._record(reply, "hold", json.dumps({"reason": reason}))

    def _refuse(self, task: pb.Task, error: Exception) -> Reply:
        if isinstance(error, DataError):
            reason = f"{error.tell('outside')}\nIts operator can run `rarefed node check`."
        elif isinstance(error, RarefedError):
            reason = str(error)
        else:  # a library's message may quote a value
            reason = f"its node met an internal error ({type(error).__name__}). See its log."
            log.error("internal error", exc_info=error)
        log.warning("task refused", run=task.ticket.run_id, reason=reason)
        self._state.monitoring.refused.inc()
        self._runs.pop(task.ticket.run_id, None)  # so that a corrected source is read afresh
        remedy = error.remedy if isinstance(error, masker.RedoError) else pb.REMEDY_UNSPECIFIED
        refusal = pb.Refusal(ticket=task.ticket, reason=reason[:4000], remedy=remedy)
        reply = Reply(pb.NodeFrame(refusal=refusal), {})
        return self._record(reply, "refusal", json.dumps({"reason": refusal.reason}))

    def _record(self, reply: Reply, kind: str, figures: str, masked: bool = False) -> Reply:
        frame = reply.frame
        run_id = getattr(frame, frame.WhichOneof("subject") or "").ticket.run_id
        head = memoryview(frame.SerializeToString(deterministic=True))
        content = [head, *(tensor.data for tensor in reply.tensors.values())]
        with self._state.store.transaction() as db:
            size = ledger.record(db, run_id, kind, content, figures or "{}", masked)
        self._state.monitoring.sent_bytes.inc(size)
        return reply
