"""A node stops when it is told to, wherever its link happens to be."""

import asyncio
import time

from rarefed_node.link.uplink import Uplink
from rarefed_node.responder import Responder
from rarefed_node.state import NodeState
from rarefed_node.task_queue import TaskQueue
from tests.support import cohorts
from tests.support.services import call


def test_one_cancellation_ends_the_link_at_any_moment_of_a_failing_call(stack, tmp_path):
    stack.aggregator()
    stack.node("north", cohorts.frame(50))
    stack.stop("north")
    stack.stop("aggregator")
    state = NodeState(tmp_path / "north/site.yaml", tmp_path / "north/state")
    uplink = Uplink(state, TaskQueue(Responder(state)), (), None)

    async def ends_if_cancelled_after(turns):
        task = asyncio.create_task(uplink.attend())
        for _ in range(turns):
            await asyncio.sleep(0)
            time.sleep(0.002)  # lets gRPC's own threads find the port closed
        task.cancel()
        ended, _ = await asyncio.wait([task], timeout=1)
        while task.cancel():
            await asyncio.sleep(0.01)
        return bool(ended)

    try:
        assert [turns for turns in range(30) if not call(ends_if_cancelled_after(turns))] == []
    finally:
        state.store.close()
