"""Running a service until it is told to stop."""

import asyncio
import contextlib
import gc
import signal
import sys
from collections.abc import Coroutine
from typing import Any

if sys.platform == "win32":
    from asyncio import run

    STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)
else:
    from uvloop import run

    STOPPING = (signal.SIGINT, signal.SIGTERM)


def run_until_signal(service: Coroutine[Any, Any, None]) -> None:
    """A signal to stop cancels the service once, which lets its `finally` blocks drain."""

    async def main() -> None:
        loop, task = asyncio.get_running_loop(), asyncio.create_task(service)

        def stop(*_: object) -> None:
            if not loop.is_closed():
                loop.call_soon_threadsafe(lambda: task.cancelling() or task.cancel())

        for number in STOPPING:
            signal.signal(number, stop)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    gc.freeze()  # the libraries' objects live for ever, and walking them would stall a round
    run(main())
