"""A real aggregator and real nodes as child processes on loopback."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from rarefed.client import Client
from rarefed.simulation import FATAL
from rarefed_shared.errors import RarefedError

_NODE_BYTES = 400 << 20  # a generous figure for one node's process
_STOP_SECONDS = 10


def _processes_for(sites: int) -> int:
    """One for each site, unless they would fill half of the memory, or cannot be forked."""
    if sys.platform == "win32":
        return 1
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(sites, max(os.cpu_count() or 1, memory // 2 // _NODE_BYTES))


class LocalFederation:
    def __init__(self, folder: Path, http_port: int) -> None:
        self.folder = folder
        self._hosts = {role: self._spawn(role) for role in ("aggregator", "nodes")}
        self._order("aggregator", {"state": str(folder / "aggregator"), "port": http_port})

    def _spawn(self, role: str) -> subprocess.Popen[str]:
        with (self.folder / f"{role}.log").open("w") as log:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", "rarefed.simulation.host", role],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,  # Ctrl-C reaches the parent alone, which stops the rest
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )

    def _order(self, role: str, orders: object) -> None:
        pipe = self._hosts[role].stdin
        assert pipe
        try:
            print(json.dumps(orders), file=pipe, flush=True)
        except OSError:
            raise self._failure(role) from None

    def _failure(self, role: str) -> RarefedError:
        lines = (self.folder / f"{role}.log").read_text("utf-8", "replace").splitlines()
        for line in lines:
            with contextlib.suppress(ValueError, KeyError, TypeError):  # a library's own line
                if (entry := json.loads(line))["code"] == FATAL:
                    return RarefedError(entry["cause"])
        return RarefedError(f"The simulation's {role} stopped. {' '.join(lines[-1:])}")

    def check(self) -> None:
        for role, host in self._hosts.items():
            if host.poll() is not None:
                raise self._failure(role)

    @property
    def token(self) -> str:
        return (self.folder / "aggregator" / "admin.token").read_text()

    def enrol(self, site_files: Mapping[str, Path], with_api: bool) -> Client:
        """Starts a node for each site file, with its state beside it, and waits for them all."""
        output = self._hosts["aggregator"].stdout
        if not (url := output and output.readline().strip()):
            self._hosts["aggregator"].wait()
            raise self._failure("aggregator")
        client = Client(url, self.token)
        nodes = [
            {"site_file": str(path), "invitation": client.invite(name).invitation, "api": with_api}
            for name, path in site_files.items()
        ]
        processes = _processes_for(len(nodes))
        self._order("nodes", [nodes[start::processes] for start in range(processes)])
        while any(site.state != "online" for site in client.sites()):
            self.check()
            time.sleep(0.02 + len(nodes) / 2000)
        return client

    def stop(self) -> None:
        """A host stops when its input closes."""
        hosts = list(reversed(self._hosts.values()))
        for host in hosts:
            with contextlib.suppress(OSError):
                if host.stdin:
                    host.stdin.close()
        for host in hosts:
            with contextlib.suppress(subprocess.TimeoutExpired):
                host.wait(_STOP_SECONDS)
            if sys.platform != "win32":
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(host.pid, signal.SIGKILL)
            with host:
                host.kill()


@contextlib.contextmanager
def local_federation(http_port: int = 0) -> Iterator[LocalFederation]:
    """Its state, which holds copies of the rows, is private and is deleted at the end."""
    with tempfile.TemporaryDirectory(prefix="rarefed-", ignore_cleanup_errors=True) as folder:
        federation = LocalFederation(Path(folder), http_port)
        try:
            yield federation
        finally:
            federation.stop()
