"""The real services on one background event loop."""

import asyncio
import threading
from functools import cache

import httpx

from rarefed import Client, NodeClient
from rarefed_aggregator import service as aggregator
from rarefed_node import service as node
from rarefed_node.training.trainer import Trainer
from rarefed_shared.service.serving import HttpOptions
from tests.support import cohorts
from tests.support.waiting import free_port, until


@cache
def _loop():
    """One for the whole process, because grpc.aio ties its poller to a loop."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def call(coroutine):
    return asyncio.run_coroutine_threadsafe(coroutine, _loop()).result(120)


class Stack:
    def __init__(self, folder):
        self.folder, self.grpc_port = folder, free_port()
        self._running = {}
        Trainer().warm_up()  # so that no test's clock runs during the first compilation

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in reversed(list(self._running)):
            self.stop(name)

    def _enter(self, name, context):
        value = call(context.__aenter__())
        self._running[name] = context
        return value

    def stop(self, name):
        call(self._running.pop(name).__aexit__(None, None, None))

    def aggregator(self, **options):
        state = self.folder / "aggregator"
        settings = aggregator.Options(state, grpc_port=self.grpc_port, **options)
        self.service, task = self._enter("aggregator", aggregator.running(settings))
        until(lambda: self.service.leading or task.done())
        if task.done():
            task.result()
        self.token = (state / "admin.token").read_text()
        self.client = Client(self.service.url, self.token)
        headers = {"Authorization": f"Bearer {self.token}"}
        self.http = httpx.Client(base_url=self.service.url, headers=headers, verify=False)
        return self.client

    def node(
        self,
        name,
        rows=None,
        policy=None,
        proxy=None,
        connected=True,
        moved=False,
        port=0,
        join=None,
        **site,
    ):
        """Starts a site's node. Without rows, starts it again on its earlier state."""
        folder = self.folder / name
        if rows is not None:
            cohorts.write_site(folder, rows, policy, **site)
            join = join or self.client.invite(name).invitation
        options = node.Options(
            folder / "site.yaml",
            folder / "state",
            join,
            (f"127.0.0.1:{self.grpc_port}",) * moved,
            proxy,
            HttpOptions(port=port),
        )
        task = self._enter(name, node.running(options))
        own = NodeClient.of_state(folder / "state")
        until(lambda: task.done() or own.status().connected == connected)
        if task.done():
            task.result()
        return own

    def federation(self, policy=None, sizes=cohorts.SITES, **options):
        self.aggregator(**options)
        self.nodes = {n: self.node(n, rows, policy) for n, rows in cohorts.frames(sizes).items()}
        return self.client

    def finish(self, study):
        return self.client.wait(self.client.start(study).id)
