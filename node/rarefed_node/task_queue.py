"""The node's tasks: one for each run, done in turn on a worker thread.

Work goes on while the link is down. A reply is sent only on the stream that brought its task;
after a reconnection the aggregator repeats the task, and the finished work answers it at once.
"""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass

from rarefed_node import views
from rarefed_node.briefs import parse
from rarefed_node.link.identity import Identity
from rarefed_node.responder import Reply, Responder
from rarefed_proto.v1 import federation_pb2 as pb
from rarefed_shared.arrays import Tensors
from rarefed_shared.errors import RarefedError
from rarefed_shared.notices import Ending

_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 3, 120

Outbox = asyncio.Queue[Reply]


@dataclass
class _QueuedTask:
    task: pb.Task
    tensors: Tensors
    outbox: Outbox
    state: str = "queued"
    told: pb.Hold | None = None  # the hold that the aggregator has, and is not sent again


class TaskQueue:
    def __init__(self, responder: Responder) -> None:
        self._responder = responder
        self._queued: dict[str, _QueuedTask] = {}  # oldest first, so runs take turns
        self._current: _QueuedTask | None = None
        self._active: set[str] = set()
        self._tidy = False
        self._endings: dict[str, Ending] = {}
        self._deleted: set[str] = set()
        self._wake = asyncio.Event()

    def take(self, task: pb.Task, tensors: Tensors, outbox: Outbox) -> None:
        run_id = task.ticket.run_id
        self._drop(run_id, unless_brief=task.brief)
        self._queued[run_id] = _QueuedTask(task, tensors, outbox)
        self._active.add(run_id)
        self._wake.set()

    def _drop(self, run_id: str, unless_brief: str | None = None) -> None:
        self._queued.pop(run_id, None)
        current = self._current.task if self._current else None
        if current and current.ticket.run_id == run_id and current.brief != unless_brief:
            self._responder.stop.set()

    def keep_only(self, run_ids: set[str]) -> None:
        for run_id in self._active - run_ids:
            self._drop(run_id)
        self._active, self._tidy = run_ids, True
        self._wake.set()

    def withdraw(self, run_id: str, ending: Ending) -> None:
        if ending != "other":  # as when the run is deleted, which does not change how it ended
            self._endings[run_id] = ending
        self.keep_only(self._active - {run_id})

    def prune(self, deleted_runs: Iterable[str]) -> None:
        self._deleted.update(deleted_runs)
        self._wake.set()

    def reconsider(self) -> None:
        """The operator has decided something, so every task is looked at again."""
        for queued_task in self._queued.values():
            if queued_task is not self._current and queued_task.state != "queued":
                # Says at once that the wait is over; a hold that still applies is sent again.
                lifted = pb.NodeFrame(hold=pb.Hold(ticket=queued_task.task.ticket))
                queued_task.outbox.put_nowait(Reply(lifted, {}))
            queued_task.state, queued_task.told = "queued", None
        self._wake.set()

    def interrupt(self) -> None:
        self._responder.stop.set()

    def work(self) -> list[views.Work]:
        listed = []
        for run_id, queued_task in self._queued.items():
            try:
                brief = parse(queued_task.task.brief)
            except RarefedError:
                continue  # it is about to be refused
            step = brief.step.activity()[1]
            listed.append(
                views.Work(
                    run_id=run_id, study=brief.plan.study.name, step=step, state=queued_task.state
                )
            )
        return listed

    async def serve(self, identity: Callable[[], Identity], turn: asyncio.Semaphore | None) -> None:
        loop, responder = asyncio.get_running_loop(), self._responder
        with ThreadPoolExecutor(1, "work") as worker:
            try:
                while True:
                    self._wake.clear()
                    if self._tidy:
                        self._tidy, endings, self._endings = False, self._endings, {}
                        active = set(self._active)
                        await loop.run_in_executor(worker, responder.keep_only, active, endings)
                    elif self._deleted:
                        deleted, self._deleted = self._deleted, set()
                        await loop.run_in_executor(worker, responder.prune, deleted)
                    elif self._next():
                        async with turn or nullcontext():
                            if queued_task := self._next():
                                await self._work_on(queued_task, identity(), worker)
                            del queued_task
                    else:
                        await self._wake.wait()
            finally:
                responder.stop.set()

    def _next(self) -> _QueuedTask | None:
        return next((one for one in self._queued.values() if one.state == "queued"), None)

    async def _work_on(self, queued: _QueuedTask, identity: Identity, worker: Executor) -> None:
        loop, responder = asyncio.get_running_loop(), self._responder
        responder.stop.clear()
        began, self._current, queued.state = loop.time(), queued, "working"
        reply = await loop.run_in_executor(
            worker, responder.respond, identity, queued.task, queued.tensors, queued.told
        )
        self._current = None
        self._finish(queued, reply, loop.time() - began)

    def _finish(self, queued_task: _QueuedTask, reply: Reply | None, seconds: float) -> None:
        run_id = queued_task.task.ticket.run_id
        if self._queued.get(run_id) is not queued_task:
            return  # a newer task, or the run's end, has replaced it
        if reply is None:
            queued_task.state = "queued"
            return
        if not reply.is_told:
            queued_task.outbox.put_nowait(reply)
        if not reply.frame.HasField("hold"):
            del self._queued[run_id]
            return
        if not reply.is_told:
            queued_task.told = reply.frame.hold
        if queued_task.state == "working":  # else the operator decided while it was being looked at
            queued_task.state = reply.cause or reply.frame.hold.reason
        if reply.retry:  # a try may read the whole source, so a slow one is repeated less often
            pause = max(_RETRY_SECONDS, min(5 * seconds, _LONGEST_RETRY_SECONDS))
            asyncio.get_running_loop().call_later(pause, self._retry, queued_task)

    def _retry(self, queued_task: _QueuedTask) -> None:
        if queued_task is not self._current:
            queued_task.state = "queued"
            self._wake.set()
