"""Running a service until it is told to stop."""

import asyncio
import contextlib
import gc
import signal
from collections.abc import Coroutine
from typing import Any

import uvloop


def run_until_signal(service: Coroutine[Any, Any, None]) -> None:
    """SIGINT and SIGTERM cancel the service once, which lets its `finally` blocks drain."""

    async def main() -> None:
        task = asyncio.create_task(service)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(
                number, lambda: task.cancelling() or task.cancel()
            )
        with contextlib.suppress(asyncio.CancelledError):
            await task

    gc.freeze()  # the libraries' objects live for ever, and walking them would stall a round
    uvloop.run(main())
