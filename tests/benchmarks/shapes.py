"""Tables and links of shapes that the paper's job does not have."""

import json
import os
import time
from functools import cache

import numpy as np
import pandas as pd

from rarefed.simulation.synthetic import generate
from rarefed_shared import documents
from rarefed_shared.study import Study
from tests.benchmarks import harness
from tests.benchmarks.federation import default_seconds
from tests.support import cohorts
from tests.support.processes import Fleet, rarefed
from tests.support.relay import Relay

DELAY = 0.05  # seconds, there and back


def many_values():
    """20,000 rows, with two categories of 1,000 and 300 values. One of those tells something."""
    random, rows = np.random.default_rng(0), cohorts.frame(20_000)
    features = dict(cohorts.FEATURES)
    for name, size in {"code": 1000, "ward": 300}.items():
        values = [f"{name}{n}" for n in range(size)]
        rows[name] = random.choice(values, len(rows))
        features[name] = {"type": "category", "values": values}
    is_grave = rows.ward.isin(features["ward"]["values"][:15]) & (random.random(len(rows)) < 0.5)
    return rows.assign(outcome=rows.outcome | is_grave), features


def many_numbers():
    """4,000 rows of 1,000 numbers, of which ten tell something."""
    random = np.random.default_rng(0)
    x = random.standard_normal((4000, 1000)).round(3)
    y = random.random(len(x)) < 1 / (1 + np.exp(2.5 - x[:, :10] @ np.linspace(0.7, 0.2, 10)))
    rows = pd.DataFrame(x).add_prefix("x")
    return rows.assign(outcome=y.astype(int)), {name: {"type": "number"} for name in rows}


@cache
def written(shape):
    """The arguments of `rarefed simulate` for the default recipe at two sites."""
    (folder := harness.scratch() / shape.__name__).mkdir()
    rows, features = shape()
    rows.assign(site=rows.index % 2).to_csv(table := folder / "rows.csv", index=False)
    cohorts.backdate(table)
    study = {"name": "bench", "target": cohorts.TARGET, "features": features}
    (folder / "study.yaml").write_text(json.dumps(study))
    return folder / "study.yaml", "--table", table, "--site-column", "site", "--out", folder / "out"


def simulation(arguments, checkout=None):
    """Its seconds, and its AUROC."""
    began, environment = time.perf_counter(), os.environ | harness.code_of(checkout)
    rarefed("simulate", *arguments, env=environment, timeout=None)
    seconds = time.perf_counter() - began
    return seconds, json.loads((arguments[-1] / "result.json").read_text())["within_site_auroc"]


def shapes(others):
    """`rarefed simulate` with many categories and with many numbers. It takes --earlier."""
    for shape in (many_values, many_numbers):
        arguments = written(shape)
        ours, area = simulation(arguments)
        harness.report(shape.__name__, f"{ours:.1f} s", f"AUROC {area:.3f}")
        for checkout in others.get("earlier", ()):
            theirs, area = simulation(arguments, checkout)
            harness.ratio(f"  {checkout.name} (AUROC {area:.3f}) / this code", theirs, ours)


def delay(_):
    """The default recipe on the paper's shapes, over links with 50 ms there and back."""
    seconds = {}
    for lag in (0, DELAY):
        with Fleet(harness.fresh_folder()) as fleet, Relay(fleet.grpc_port, delay=lag / 2) as relay:
            hosts = "--public-host", f"127.0.0.1:{relay.port}", "--grpc-host", "127.0.0.1"
            client = fleet.aggregator(*hosts)
            tables = {s: pd.read_csv(harness.paper_job() / f"{s}.csv") for s in harness.PAPER_ROWS}
            nodes = fleet.nodes(client, tables)
            seconds[lag] = np.median([default_seconds(client) for _ in range(4)][1:])
            trips = sum(one.bytes > 0 for one in nodes["site-1"].ledger(next(client.runs()).id))
    detail = f"{seconds[DELAY]:.1f} s against {seconds[0]:.1f} s; {trips} round trips in the last"
    harness.report(
        "The default recipe: added by delay", f"{seconds[DELAY] - seconds[0]:.1f} s", detail
    )


def large_regression(_):
    """A regression on 1,000,000 × 50 at two sites, against statsmodels on the pooled rows."""
    import statsmodels.api as sm

    generate(folder := harness.fresh_folder(), 2, 500_000, 50, prevalence=0.05, seed=0)
    study = documents.load(Study, folder / "study.yaml").model_copy(update={"recipe": "regression"})
    files, pooled = {}, []
    for name in ("site-1", "site-2"):
        rows = pd.read_csv(folder / f"{name}.csv", engine="pyarrow")
        pooled.append(rows.fillna(rows.mode().iloc[0]))
        pooled[-1].to_parquet(folder / f"{name}.parquet")
        files[name] = folder / f"{name}.yaml"
        files[name].write_text(f"source: {name}.parquet\npolicy: {{approval: auto}}")
    rows, target = pd.concat(pooled), study.target
    x = sm.add_constant(pd.get_dummies(rows[list(study.features)], drop_first=True).astype(float))
    y = rows[target.column].astype(str).isin(target.classes[study.classes[1]]).to_numpy(float)
    theirs = harness.median_seconds(lambda: sm.Logit(y, x.to_numpy()).fit(disp=0).bse, 3)
    with Fleet(folder) as fleet:
        client, heard = fleet.aggregator(), {}
        fleet.nodes(client, files)
        run = client.start(study)
        run = client.wait(run.id, lambda e: heard.setdefault(e.activity, time.perf_counter()))
    ended = time.perf_counter()
    assert run.regression.rows == len(rows), run.error
    harness.ratio(
        "The fit: statsmodels / Rarefed", theirs, heard["calibrating"] - heard["training"]
    )
    harness.ratio("  with its calibration and test figures", theirs, ended - heard["training"])
