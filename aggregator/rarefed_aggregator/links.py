"""The sites that are connected now, and what is waiting to be sent to each."""

import asyncio
from collections.abc import Callable

from rarefed_proto.v1 import federation_pb2 as pb
from rarefed_shared.arrays import Tensors
from rarefed_shared.errors import RarefedError
from rarefed_shared.notices import Ending

Message = tuple[pb.AggregatorFrame, Tensors]


class Link:
    """One site's stream.

    It queues runs, not messages: what to send is decided when the stream is ready for it. So a
    slow site holds up no other, is never sent a stale task, and serves its runs in turn.
    """

    def __init__(self, site: str, key: str) -> None:
        self.site, self.key = site, key
        self.closed: asyncio.Future[RarefedError] = asyncio.get_running_loop().create_future()
        self.endings: dict[str, Ending] = {}  # that the site has yet to be told
        self._due: dict[str, None] = {}
        self._wake = asyncio.Event()

    def nudge(self, run_id: str) -> None:
        self._due[run_id] = None
        self._wake.set()

    def end(self, run_id: str, ending: Ending) -> None:
        self.endings[run_id] = ending
        self.nudge(run_id)

    def close(self, why: RarefedError) -> None:
        if not self.closed.done():
            self.closed.set_result(why)

    async def next(self, message_for: Callable[[Link, str], Message | None]) -> Message:
        while True:
            while self._due:
                run_id = next(iter(self._due))
                del self._due[run_id]
                if message := message_for(self, run_id):
                    return message
            self._wake.clear()
            await self._wake.wait()
