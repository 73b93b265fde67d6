"""What the benchmarks share: the paper's job, real services to run it on, and the output."""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from rarefed.simulation import sites
from rarefed.simulation.federation import local_federation
from rarefed_node.site_file import ANY_TRAINING, SiteFile
from rarefed_shared.study import Study
from tests.support import cohorts
from tests.support.processes import Fleet

PEERS = Path(__file__).with_name("peers")
PAPER_ROWS = {"site-1": 4240, "site-2": 282, "site-3": 200, "site-4": 123}
WIDE = 2500  # hidden units that make a model of 25 MB


def report(name, figure, detail=""):
    print(f"{name:<58} {figure:>12}  {detail}", flush=True)


def ratio(name, theirs, ours, unit="s"):
    report(name, f"{theirs / ours:.3g}×", f"{theirs:.3g} / {ours:.3g} {unit}")


def median_seconds(action, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


@cache
def scratch():
    scratch.keep = tempfile.TemporaryDirectory(prefix="rarefed-bench-")
    return Path(scratch.keep.name)


def fresh_folder():
    return Path(tempfile.mkdtemp(dir=scratch()))


def code_of(checkout):
    """The environment in which the `rarefed` command runs another checkout's code."""
    parts = ("aggregator", "cli", "node", "proto", "shared")
    return {"PYTHONPATH": ":".join(str(checkout / part) for part in parts)} if checkout else {}


def paper_study(training=None, **more):
    return Study(
        name="bench",
        target=cohorts.TARGET,
        features={f"x{n}": {"type": "number"} for n in range(10)},
        recipe="paper-balanced-mixup",
        training=training or {},
        evaluation={"local_baseline": False},
        **more,
    )


def rows_like_the_papers(rows, seed):
    random = np.random.default_rng(seed)
    x = random.random((rows, 10), np.float32)
    y = random.random(rows) < 1 / (1 + np.exp(5 - x[:, :4] @ [3, 2, 1, 0.5]))
    return pd.DataFrame(x).add_prefix("x").assign(outcome=y.astype(int))


@cache
def paper_job():
    """Made-up rows in the paper's shapes: tables for Rarefed, and training rows for the others."""
    (folder := scratch() / "job").mkdir()
    for seed, (site, rows) in enumerate(PAPER_ROWS.items()):
        frame = rows_like_the_papers(rows, seed)
        frame.to_csv(folder / f"{site}.csv", index=False)
        cohorts.backdate(folder / f"{site}.csv")
        training = frame[: round(0.8 * rows)]
        np.savez(folder / site, x=training.to_numpy(np.float32)[:, :10], y=training.outcome)
    return folder


@cache
def torch_loop():
    """Seconds of the plain loop, alone and with its imports: the median of three runs."""
    runs = []
    for _ in range(3):
        start = time.perf_counter()
        printed = subprocess.check_output([sys.executable, PEERS / "plain.py", paper_job()])
        runs.append((float(printed), time.perf_counter() - start))
    return tuple(np.median(runs, axis=0))


@contextlib.contextmanager
def paper_services(checkout=None):
    """Five processes of the `rarefed` command, with the default security and durability. The policy
    is the default too, but allows the idle and unmasked rounds that are timed."""
    with Fleet(fresh_folder(), code_of(checkout)) as fleet:
        client = fleet.aggregator()
        knows_floors = not checkout or (checkout / "node/rarefed_node/control/floors.py").exists()
        policy = {"approval": "auto", "require_masking": False} | (
            ANY_TRAINING if knows_floors else {}
        )
        files = {site: fleet.folder / f"{site}.yaml" for site in PAPER_ROWS}
        for site, file in files.items():
            file.write_text(
                json.dumps({"source": str(paper_job() / f"{site}.csv"), "policy": policy})
            )
        fleet.nodes(client, files)
        yield fleet, client


@contextlib.contextmanager
def simulated(study, table, site_column, policy="open"):
    """Many sites, several to a process, as `rarefed simulate` runs them."""
    with local_federation() as federation:
        files, left_out, _ = sites.from_table(
            study,
            SiteFile(source=table),
            site_column,
            5,
            sites.POLICIES[policy],
            federation.folder / "sites",
        )
        yield federation, federation.enrol(files, with_api=False), left_out


def finish(client, study):
    run = client.wait(client.start(study).id)
    assert run.state == "finished", run.error
    return run


def round_seconds(client, study):
    """The median time between rounds of one run."""
    times = []
    run = client.wait(
        client.start(study).id, lambda e: e.type == "round" and times.append(time.perf_counter())
    )
    assert run.state == "finished", run.error
    return float(np.median(np.diff(times)))
