"""The node's tasks: one for each run, done in turn on a worker thread.

Work goes on while the link is down. A reply is sent only on the stream that brought its task;
after a reconnection the aggregator repeats the task, and the finished work answers it at once.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from rarefed_node import views
from rarefed_node.link.identity import Identity
from rarefed_node.responder import Reply, Responder, parse
from rarefed_proto.v1 import federation_pb2 as pb
from rarefed_shared.errors import RarefedError
from rarefed_shared.wire.frames import Tensors

_RETRY_SECONDS = 3

Outbox = asyncio.Queue[Reply]


@dataclass
class _Errand:
    task: pb.Task
    models: Tensors
    outbox: Outbox
    state: str = "queued"


class Desk:
    def __init__(self, responder: Responder) -> None:
        self._responder = responder
        self._errands: dict[str, _Errand] = {}  # oldest first, so runs take turns
        self._current: _Errand | None = None
        self._active: set[str] = set()
        self._tidy = False
        self._wake = asyncio.Event()

    def take(self, task: pb.Task, models: Tensors, outbox: Outbox) -> None:
        run_id = task.ticket.run_id
        self._drop(run_id, unless_brief=task.brief)
        self._errands[run_id] = _Errand(task, models, outbox)
        self._active.add(run_id)
        self._wake.set()

    def _drop(self, run_id: str, unless_brief: str | None = None) -> None:
        self._errands.pop(run_id, None)
        current = self._current.task if self._current else None
        if current and current.ticket.run_id == run_id and current.brief != unless_brief:
            self._responder.stop.set()

    def keep_only(self, run_ids: set[str]) -> None:
        for run_id in self._active - run_ids:
            self._drop(run_id)
        self._active, self._tidy = run_ids, True
        self._wake.set()

    def withdraw(self, run_id: str) -> None:
        self.keep_only(self._active - {run_id})

    def reconsider(self) -> None:
        """The operator has decided something, so every task is looked at again."""
        for errand in self._errands.values():
            if errand is not self._current and errand.state != "queued":
                # Says at once that the wait is over; a hold that still applies is sent again.
                lifted = pb.NodeFrame(hold=pb.Hold(ticket=errand.task.ticket))
                errand.outbox.put_nowait(Reply(lifted, {}))
            errand.state = "queued"
        self._wake.set()

    def interrupt(self) -> None:
        self._responder.stop.set()

    def work(self) -> list[views.Work]:
        listed = []
        for run_id, errand in self._errands.items():
            try:
                brief = parse(errand.task.brief)
            except RarefedError:
                continue  # it is about to be refused
            step = f"{brief.step.kind} {getattr(brief.step, 'round', '')}".strip()
            listed.append(
                views.Work(run_id=run_id, study=brief.study.name, step=step, state=errand.state)
            )
        return listed

    async def serve(self, identity: Callable[[], Identity]) -> None:
        loop, responder = asyncio.get_running_loop(), self._responder
        with ThreadPoolExecutor(1, "work") as worker:
            try:
                while True:
                    self._wake.clear()
                    queued = (one for one in self._errands.values() if one.state == "queued")
                    if self._tidy:
                        self._tidy = False
                        await loop.run_in_executor(worker, responder.keep_only, set(self._active))
                    elif errand := next(queued, None):
                        responder.stop.clear()
                        self._current, errand.state = errand, "working"
                        reply = await loop.run_in_executor(
                            worker, responder.respond, identity(), errand.task, errand.models
                        )
                        self._current = None
                        self._finish(errand, reply)
                        del errand, reply
                    else:
                        await self._wake.wait()
            finally:
                responder.stop.set()

    def _finish(self, errand: _Errand, reply: Reply | None) -> None:
        run_id = errand.task.ticket.run_id
        if self._errands.get(run_id) is not errand:
            return  # a newer task, or the run's end, has replaced it
        if reply is None:
            errand.state = "queued"
            return
        errand.outbox.put_nowait(reply)
        if not reply.frame.HasField("hold"):
            del self._errands[run_id]
            return
        if errand.state == "working":  # else the operator decided while it was being looked at
            errand.state = reply.frame.hold.reason
        if reply.retry:
            asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._retry, errand)

    def _retry(self, errand: _Errand) -> None:
        if errand is not self._current:
            errand.state = "queued"
            self._wake.set()
