"""Runs at the stated limits that take too long for a test."""

import itertools
import json
import time

import numpy as np
import psutil

from rarefed_node.site_file import ANY_TRAINING
from rarefed_shared.study import MAX_SITES
from rarefed_shared.training import MAX_ROUNDS
from tests.benchmarks import harness
from tests.benchmarks.federation import peak_bytes
from tests.support import cohorts
from tests.support.processes import Fleet

POLICY = {"approval": "auto"} | ANY_TRAINING


def brief_study(**training):
    return harness.paper_study({"rounds": 1, "local_steps": 1, "hidden": []} | training)


def timed(name, client, study, pids):
    start = time.perf_counter()
    run = harness.finish(client, study)
    size = f"{len(run.sites):,} sites, {run.round:,} rounds"
    memory = f"largest process {max(map(peak_bytes, pids)) / 1e9:.2f} GB"
    harness.report(name, f"{time.perf_counter() - start:.0f} s", f"{size}; {memory}")


def at_two_sites(name, study, source=None):
    """The first site reads `source`, if there is one."""
    with Fleet(harness.fresh_folder()) as fleet:
        client, files = fleet.aggregator(), {}
        for site, own in (("site-2", source), ("site-3", None)):
            table = own or harness.paper_job() / f"{site}.csv"
            files[site] = fleet.folder / f"{site}.yaml"
            files[site].write_text(json.dumps({"source": str(table), "policy": POLICY}))
        fleet.nodes(client, files)
        timed(name, client, study, [one.pid for one in fleet.processes.values()])


def most_rounds(_):
    """A masked run of 100,000 rounds."""
    at_two_sites("The most rounds", brief_study(rounds=MAX_ROUNDS, learning_rate=1e-3))


def largest_model(_):
    """A masked run of a model with just under 20 million parameters."""
    at_two_sites("The largest model", brief_study(hidden=[4465, 4465], learning_rate=1e-3))


def largest_source(_):
    """A run on a CSV file of just under 8 GiB, of whose 1,011 columns the study reads 11."""
    table, unread = harness.scratch() / "large.csv", ",0.1234" * 1000
    with table.open("w") as file:
        for seed in itertools.count():
            head, *rows = harness.rows_like_the_papers(1000, seed).to_csv(index=False).split()
            text = "".join(f"{row}{unread}\n" for row in rows)
            if not seed:
                file.write(head + "".join(f",z{n}" for n in range(1000)) + "\n")
            if file.tell() + len(text) > 8 << 30:
                break
            file.write(text)
    cohorts.backdate(table)
    at_two_sites(f"The largest source, of {1000 * seed:,} rows", brief_study(), table)
    table.unlink()


def most_sites(_):
    """A masked run at 2,000 sites."""
    frame, study = harness.rows_like_the_papers(30 * MAX_SITES, 0), brief_study()
    table = harness.scratch() / "most.csv"
    frame.assign(site=np.arange(len(frame)) % MAX_SITES).to_csv(table, index=False)
    with harness.simulated(study, table, "site") as (_, client, _):
        timed("The most sites", client, study, [p.pid for p in psutil.Process().children(True)])
