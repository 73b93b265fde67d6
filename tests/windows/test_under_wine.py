"""The node, the client and a simulation, with Windows's own Python and wheels under Wine."""

import json
import os
import re
import subprocess
import sys
from subprocess import PIPE

import pytest

from rarefed import NodeClient
from rarefed_shared import documents
from tests.support import cohorts, private, programs
from tests.support.figures import DEFAULT_POLICY
from tests.support.processes import SHARED
from tests.support.real_data import ROOT
from tests.support.waiting import until

VERSION = (ROOT / ".python-version").read_text().strip()


class Windows:
    def __init__(self, folder):
        self.home, self.wine = folder / "python", programs.find("wine")
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")} | {
            "WINEPREFIX": str(folder / "wine"),
            "LC_ALL": "C.UTF-8",  # of the names of files
            "WINEDEBUG": "-all",
            "WINEPATH": f"{self.home};{self.home}/Library/bin",
            "WINEDLLOVERRIDES": "ucrtbase=n,b",  # Wine's own lacks functions that NumPy calls
        }

    def install(self):
        def run(*command, **more):
            subprocess.run(command, check=True, env=self.environment | more, capture_output=True)

        create = ("micromamba", "create", "--yes", "--platform=win-64", "--channel=conda-forge")
        run(*create, "--prefix", self.home, f"python={VERSION}", CONDA_OVERRIDE_WIN="10")
        wheels = ("--python-platform=windows", f"--python-version={VERSION}", "--system-certs")
        where = ("--target", self.home / "Lib/site-packages", "-c", ROOT / "constraints.txt")
        run(sys.executable, "-m", "uv", "pip", "install", *wheels, *where, ROOT)
        # Wine 8 has no ProcessPrng, which Rust's libraries call, and crashes in WMI.
        (exports := self.home / "shim.def").write_text(
            "EXPORTS\nProcessPrng = advapi32.SystemFunction036\n"
        )
        linker = programs.find("x86_64-w64-mingw32-ld")
        run(linker, "--shared", "-e0", "-o", self.home / "bcryptprimitives.dll", exports)
        (self.home / "DLLs/_wmi.pyd").unlink()
        run(self.wine, "winecfg", "-v", "win10")

    def start(self, *arguments, **options):
        command = [self.wine, self.home / "python.exe", "-m", "rarefed", *map(str, arguments)]
        return subprocess.Popen(command, env=self.environment, stdin=subprocess.DEVNULL, **options)

    def rarefed(self, *arguments):
        process = self.start(*arguments, stdout=PIPE, stderr=PIPE)
        printed, errors = process.communicate(timeout=400)
        assert process.returncode == 0, errors.decode(errors="replace")
        return printed.decode()


@pytest.fixture(scope="module")
def windows(tmp_path_factory):
    machine = Windows(tmp_path_factory.mktemp("windows"))
    machine.install()
    return machine


def test_a_windows_node_trains_with_linux_ones_through_a_kill(windows, fleet):
    client, tables = fleet.aggregator(), cohorts.frames(private.SIZES)
    site = cohorts.write_site(fleet.folder / "Köln", tables.pop("west"), DEFAULT_POLICY)
    fleet.nodes(client, tables, policy=DEFAULT_POLICY)
    state, join = site.with_name("state"), client.invite("Köln").invitation
    serve = ("node", "serve", site, "--state", state, "--join", join, "--http-port", 0)

    def start():
        fleet.processes["windows"] = node = windows.start(*serve, stdout=PIPE, stderr=PIPE)
        until(lambda: node.poll() is not None or NodeClient.of_state(state).status().connected, 150)
        assert node.poll() is None, node.stderr.read()

    start()

    (study := fleet.folder / "study.yaml").write_text(documents.to_yaml(cohorts.study(name="≥ 65")))
    login = ("--url", client.url, "--token", SHARED["RAREFED_ADMIN_TOKEN"])
    run = json.loads(windows.rarefed("runs", "start", study, "--json", *login))
    until(lambda: "searching" in (client.run(run["id"]).activity or "searching"))
    fleet.kill("windows")
    start()
    assert "≥ 65" in windows.rarefed("runs", "show", run["id"], "--wait", *login)
    assert client.run(run["id"]).sites["Köln"].metrics.auroc > 0.7
    for other in (cohorts.study(recipe="regression"), private.study()):
        finished = client.wait(client.start(other).id)
        assert finished.state == "finished", finished.error

    assert "FAILED" not in windows.rarefed("node", "doctor", "--state", state)
    windows.rarefed("runs", "export", run["id"], "--out", fleet.folder / "out", *login)
    risks = windows.rarefed("predict", fleet.folder / "out", site.with_name("rows.csv"))
    assert len(re.findall(r"^0\.\d+", risks, re.M)) == private.SIZES["west"]


def test_a_simulation(windows, tmp_path):
    windows.rarefed("generate", "--sites", 2, "--rows", 400, "--out", tmp_path)
    sites = (f"--site=site-{n}={tmp_path}/site-{n}.csv" for n in (1, 2))
    windows.rarefed("simulate", tmp_path / "study.yaml", *sites, "--out", tmp_path / "out")
    assert json.loads((tmp_path / "out/result.json").read_text())["state"] == "finished"
