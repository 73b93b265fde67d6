"""The services as real processes of the `rarefed` command."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

from rarefed import Client, NodeClient
from tests.support import cohorts
from tests.support.waiting import free_port, until

COMMAND = Path(sys.executable).with_name("rarefed")
SHARED = {
    "RAREFED_SECRET": "a secret that replicas share",
    "RAREFED_ADMIN_TOKEN": "first-admin-token",
}


def rarefed(*arguments, check=True, timeout=600, cap=None, **options):
    """`cap` is on its memory, in bytes."""
    done = subprocess.run(
        [*["prlimit", f"--data={cap}"] * bool(cap), COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert (done.returncode == 0) == check, done.stderr
    return done


def run_script(script, folder):
    """A document's commands. Returns what they print, and stops whatever they leave running."""
    environment = os.environ | {"PATH": f"{COMMAND.parent}:{os.environ['PATH']}"}
    with (folder / "output").open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-e", "-c", script],
            cwd=folder,
            env=environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            assert shell.wait(240) == 0, (folder / "output").read_text()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    return (folder / "output").read_text()


class Fleet:
    def __init__(self, folder, environment=()):
        self.folder, self.processes, self._commands = folder, {}, {}
        self.environment = dict(environment)  # for the processes that start from now on
        self.grpc_port = free_port()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in self.processes:
            self.kill(name)

    def start(self, name, *arguments):
        """Without arguments, starts it again as it was."""
        command = self._commands[name] = arguments or self._commands[name]
        with (self.folder / f"{name}.log").open("a") as log:
            environment = os.environ | SHARED | self.environment
            self.processes[name] = subprocess.Popen(
                [COMMAND, *map(str, command)], stderr=log, env=environment
            )

    def kill(self, name, number=signal.SIGKILL):
        self.processes[name].send_signal(number)
        return self.processes[name].wait(30)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def aggregator(self, *more, name="aggregator", grpc_port=None):
        port = free_port()
        ports = ("--http-port", port, "--grpc-port", grpc_port or self.grpc_port)
        self.start(name, "aggregator", "serve", "--state", self.folder / name, *ports, *more)
        return Client(f"http://127.0.0.1:{port}", SHARED["RAREFED_ADMIN_TOKEN"])

    def nodes(self, client, tables, *more, policy=None):
        """`tables` maps each site to its rows, or to its site file."""
        until(lambda: list(client.sites()) is not None)
        for name, rows in tables.items():
            folder = self.folder / name
            site = rows if isinstance(rows, Path) else cohorts.write_site(folder, rows, policy)
            join = ("--join", client.invite(name).invitation, "--http-port", 0)
            self.start(name, "node", "serve", site, "--state", folder / "state", *join, *more)
        until(lambda: all(site.state == "online" for site in client.sites()), 180)
        return {name: NodeClient.of_state(self.folder / name / "state") for name in tables}
