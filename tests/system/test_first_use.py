"""What a newcomer does first: the demo, an install elsewhere, and the README's own commands."""

import json
import os
import re
import signal
import subprocess
import sys
import sysconfig

import psutil
import pytest

from tests.support import real_data
from tests.support.processes import COMMAND, rarefed, run_script
from tests.support.real_data import ROOT
from tests.support.waiting import until


def test_the_demo(tmp_path):
    done = subprocess.run(
        ["make", "-s", "demo"], cwd=ROOT, capture_output=True, text=True, check=True
    )
    assert all(
        site in done.stdout for site in ("Cleveland", "Hungary", "Switzerland", "VA Long Beach")
    )
    assert done.stderr.endswith("Report: out/demo/report.html\n")
    assert json.loads((ROOT / "out/demo/result.json").read_text())["within_site_auroc"] > 0.75
    risks = rarefed("predict", ROOT / "out/demo/model", real_data.heart_table()).stdout
    assert len(risks.splitlines()) == 921


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout(tmp_path, source):
    """Only Rarefed itself is installed anew. Its dependencies are borrowed, to save minutes."""

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    run(sys.executable, "-m", "venv", "venv")
    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run("venv/bin/pip", "wheel", "--no-deps", ROOT)
        (target,) = tmp_path.glob("*.whl")
    run("venv/bin/pip", "install", "--no-deps", target)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert (
        str(packages) in run("venv/bin/python", "-c", "import rarefed_node as n; print(n)").stdout
    )

    hint = run("venv/bin/rarefed", "generate", "--sites", "2", "--rows", "300", "--out", "d").stderr
    run("sh", "-c", "venv/bin/" + hint.splitlines()[-1])
    assert json.loads((tmp_path / "d/result/result.json").read_text())["state"] == "finished"
    assert "<svg" in (tmp_path / "d/result/report.html").read_text()


def test_the_readmes_by_hand_path_works_as_written(tmp_path):
    section = (ROOT / "README.md").read_text().partition("## A federation by hand")[2]
    script = "".join(re.findall(r"```sh\n(.*?)```", section.partition("\n## ")[0], re.S))
    run_script(script, tmp_path)
    result = json.loads((tmp_path / "result/result.json").read_text())
    assert (result["state"], result["round"]) == ("finished", result["settings"]["rounds"] + 3)


@pytest.mark.parametrize(
    ("moment", "how"),
    [("Starting", signal.SIGINT), ("round 2", signal.SIGINT), ("round 2", signal.SIGKILL)],
)
def test_an_interrupted_simulation_leaves_no_process_behind(tmp_path, moment, how):
    study = (ROOT / "deploy/examples/heart-disease.yaml").read_text()
    (tmp_path / "study.yaml").write_text(study + "recipe: paper-mixup\ntraining: {rounds: 9000}\n")
    (scratch := tmp_path / "scratch").mkdir()
    table = ("--table", real_data.heart_table(), "--site-column", "dataset")
    with subprocess.Popen(
        [COMMAND, "simulate", "study.yaml", *table, "--out", "out"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        text=True,
    ) as simulation:
        next(line for line in simulation.stderr if line.startswith(moment))
        children = psutil.Process(simulation.pid).children(recursive=True)
        assert len(children) == 5 or moment == "Starting"  # the aggregator and four nodes
        simulation.send_signal(how)
        assert "Traceback" not in simulation.stderr.read() and simulation.wait(30) != 0

    def all_gone():
        return not any(one.is_running() and one.status() != "zombie" for one in children)

    assert until(all_gone, 15) if how == signal.SIGKILL else all_gone()
    assert how == signal.SIGKILL or not list(scratch.iterdir())
