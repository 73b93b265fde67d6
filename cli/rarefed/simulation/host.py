"""A simulation's child process: `python -m rarefed.simulation.host aggregator|nodes`.

It reads its orders from standard input and stops when that closes, so it ends with its parent
however the parent dies. The nodes' host loads the libraries and the compiled engine once and then
forks, which is safe because no gRPC channel exists yet.
"""

import asyncio
import contextlib
import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

import structlog

from rarefed.simulation import FATAL
from rarefed.startup import configure_libraries
from rarefed_shared.errors import RarefedError
from rarefed_shared.service import logs
from rarefed_shared.service.lifetime import run_until_signal
from rarefed_shared.service.serving import HttpOptions


def _stop_after(wait: Callable[[], object]) -> None:
    def watch() -> None:
        wait()
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def _serve(service: Coroutine[Any, Any, None]) -> int:
    # On Windows, a read that waits on standard input itself stalls the loading of libraries.
    orders = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _stop_after(lambda: os.read(orders, 1))
    try:
        run_until_signal(service)
    except RarefedError as error:
        structlog.get_logger().error("stopped", code=FATAL, cause=str(error))
        return 1
    return 0


def _aggregator() -> int:
    from rarefed_aggregator import service

    orders = json.loads(sys.stdin.readline())

    async def serve() -> None:
        options = service.Options(Path(orders["state"]), http=HttpOptions(port=orders["port"]))
        async with service.running(options) as (running, task):
            ready = asyncio.create_task(running.leads.wait())
            ready.add_done_callback(
                lambda _: print(running.url if running.leading else "", flush=True)
            )
            await task

    return _serve(serve())


def _nodes() -> int:
    from rarefed_node import service
    from rarefed_node.training.trainer import Trainer

    Trainer().warm_up()
    own, *others = json.loads(sys.stdin.readline() or "[[]]")

    async def serve(nodes: list[dict[str, Any]]) -> None:
        async with contextlib.AsyncExitStack() as stack:
            tasks, turn = [], asyncio.Semaphore(-(-(os.cpu_count() or 1) // (1 + len(others))))
            for node in nodes:
                site, http = Path(node["site_file"]), HttpOptions() if node["api"] else None
                options = service.Options(
                    site, site.parent, node["invitation"], http=http, turn=turn
                )
                tasks.append(await stack.enter_async_context(service.running(options)))
            await asyncio.gather(*tasks)

    if sys.platform != "win32" and others:
        for group in others:
            if os.fork() == 0:
                os._exit(_serve(serve(group)))
        _stop_after(os.wait)  # the end of any node ends the simulation
    return _serve(serve(own))


if __name__ == "__main__":
    configure_libraries()
    logs.configure()
    code = {"aggregator": _aggregator, "nodes": _nodes}[sys.argv[1]]()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if sys.argv[1] == "nodes" and sys.platform != "win32":
        os.killpg(0, signal.SIGTERM)
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()
    os._exit(code)  # everything is closed; unloading the libraries would only take time
