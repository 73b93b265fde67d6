"""Work on one machine: a training step, reading and training on a large table, and prediction."""

import json
import subprocess
import sys
import time
import timeit
from functools import partial

import httpx
import numpy as np
import pandas as pd

from rarefed import load_model
from rarefed.simulation.in_process import federate
from rarefed.simulation.synthetic import generate
from rarefed_node.data.cohort import Cohort
from rarefed_node.site_file import SiteFile
from rarefed_node.training.batches import Block
from rarefed_node.training.trainer import Trainer
from rarefed_shared import documents
from rarefed_shared.model.network import Network
from rarefed_shared.study import Study
from rarefed_shared.training import Settings
from tests.benchmarks import harness
from tests.benchmarks.federation import peak_bytes
from tests.benchmarks.harness import median_seconds, ratio, report
from tests.support import cohorts
from tests.support.exports import save_model
from tests.support.processes import Fleet
from tests.support.waiting import free_port, until

SHAPES = [  # widths, batch
    ((5, 32, 2), 16),
    ((50, 64, 64, 2), 256),
    ((500, 32, 32, 10), 1024),
    ((20, 256, 256, 3), 64),
    ((500, 256, 10), 16),
    ((100, 512, 512, 2), 256),
    ((5, 1024, 1024, 2), 16),
    ((500, 1024, 1024, 10), 1024),
]


def _step_seconds(engine, widths, batch):
    random = np.random.default_rng(0)
    steps = int(np.clip(1e9 / (batch * Network(widths).size), 2, 300))
    x = random.standard_normal((steps, batch, widths[0]), np.float32)
    targets = np.eye(widths[-1], dtype=np.float32)[random.integers(widths[-1], size=(steps, batch))]
    engine.run(Block(x, targets))
    return median_seconds(lambda: engine.run(Block(x, targets)), 5) / steps


def step(_):
    """One training step on one core: the engine that a node picks, against torch and BLAS."""
    import torch

    from rarefed_node.training.reference import TorchEngine

    Trainer().warm_up()
    paper = ((10, 128, 128, 2), 24)
    for widths, batch in [paper, *SHAPES]:
        network = Network(widths)
        job = (network, network.initial(0), Settings(batch_size=batch))
        ours = 1e6 * _step_seconds(Trainer().start_engine(*job), widths, batch)
        theirs = 1e6 * _step_seconds(TorchEngine(*job, "cpu"), widths, batch)
        ratio(f"A step of {widths}, batch {batch}: torch / Rarefed", theirs, ours, "µs")
        if (widths, batch) == paper:
            eager = TorchEngine(*job, "cpu")
            eager._optimizer = torch.optim.Adam(eager._module.parameters())
            ratio(
                "  torch eager, with its default Adam / Rarefed",
                1e6 * _step_seconds(eager, *paper),
                ours,
                "µs",
            )
            square = np.ones((768, 768), np.float32)
            peak = 768**3 / min(timeit.repeat(partial(np.dot, square, square), number=1, repeat=20))
            products = batch * (3 * network.matrix_size - widths[0] * widths[1])
            ratio("  Rarefed / its products at BLAS's peak", ours, 1e6 * products / peak, "µs")


def _large_site(rows):
    folder = harness.scratch() / f"large-{rows}"
    if not folder.exists():
        generate(folder, sites=1, rows=rows, features=50, prevalence=0.05, seed=0)
    return documents.load(Study, folder / "study.yaml"), folder / "site-1.csv"


def load(_):
    """Reading a million rows by 50 columns."""
    study, table = _large_site(10**6)
    theirs = median_seconds(lambda: pd.read_csv(table, engine="pyarrow"), 5)
    ours = median_seconds(lambda: Cohort.load(SiteFile(source=table), study), 5)
    ratio("Reading 1,000,000 × 50: Rarefed / pandas with pyarrow", ours, theirs)


_READING = """
import pathlib, sys, time
from rarefed.startup import configure_libraries
configure_libraries()
from rarefed_node.data.cohort import Cohort, SiteFile, Study
from rarefed_shared.documents import load
table, study = map(pathlib.Path, sys.argv[1:])
study, start = load(Study, study), time.perf_counter()
Cohort.load(SiteFile(source=table), study)
print(time.perf_counter() - start)
"""


def describe(_):
    """Describing a million rows by 50 columns on a real node, against only reading them."""
    study, table = _large_site(10**6)
    (site := table.with_name("site.yaml")).write_text(
        "source: site-1.csv\npolicy: {approval: auto, require_masking: false}"
    )
    described, reads, runs = study.model_copy(update={"goal": "describe"}), [], []
    for turn in range(5):  # each is the first read of a new process
        (folder := harness.scratch() / f"describe-{turn}").mkdir()
        reading = [sys.executable, "-c", _READING, table, table.with_name("study.yaml")]
        reads.append(float(subprocess.check_output(reading)))
        with Fleet(folder) as fleet:
            client = fleet.aggregator()
            fleet.nodes(client, {"site": site})
            runs.append(median_seconds(partial(harness.finish, client, described), 1))
    ratio(
        "Describing 1,000,000 × 50, submit to finish / reading", np.median(runs), np.median(reads)
    )


def large(_):
    """The default recipe at one site of a million rows, and of ten million."""
    times = []
    for rows in (10**6, 10**7):
        study, table = _large_site(rows)
        (site := table.with_name("site.yaml")).write_text(
            "source: site-1.csv\npolicy: {approval: auto, require_masking: false}"
        )
        with Fleet(table.parent) as fleet:
            client = fleet.aggregator()
            fleet.nodes(client, {"site": site})
            idle, start = peak_bytes(fleet.processes["site"].pid), time.perf_counter()
            run = harness.finish(client, study)
            times.append(time.perf_counter() - start)
            memory = peak_bytes(fleet.processes["site"].pid) - idle
        ratio(
            f"{rows:,} rows: default recipe / torch loop's paper job",
            times[-1],
            harness.torch_loop()[0],
        )
        ratio(
            "  memory beyond start-up / the float32 matrix", memory / 1e9, rows * 50 * 4 / 1e9, "GB"
        )
        report("  AUROC", f"{run.within_site_auroc:.3f}")
    ratio("Ten million rows / one million", times[1], times[0])


_EMPTY_SERVICE = """
import fastapi, sys, uvicorn
app = fastapi.FastAPI()
@app.post("/v1/predict")
async def empty(): return {}
uvicorn.run(app, port=int(sys.argv[1]), log_level="error")
"""


def predict(_):
    """A batch against onnxruntime, and one patient against an empty FastAPI route."""
    import onnxruntime

    study = cohorts.quick({"hidden": [64, 64]})
    save_model(federate(study, cohorts.cohorts())[1], harness.scratch() / "model")
    model, rows = load_model(harness.scratch()), cohorts.frame(200_000)
    session = onnxruntime.InferenceSession(model.to_onnx())
    feed = {name: rows[[name]].to_numpy(np.float32) for name in ("age", "chol", "smoker")}
    feed["sex"] = rows[["sex"]].to_numpy(object)
    theirs = median_seconds(lambda: session.run(None, feed), 9)
    ours = median_seconds(lambda: model.predict_proba(rows), 9)
    ratio("200,000 predictions: Rarefed / onnxruntime", 1e3 * ours, 1e3 * theirs, "ms")

    body, port = json.dumps({"patient": json.loads(rows.iloc[0].to_json())}), free_port()
    with Fleet(harness.scratch()) as fleet:
        client = fleet.aggregator()
        node = fleet.nodes(client, cohorts.frames({"north": 300}))["north"]
        harness.finish(client, study)
        token = (fleet.folder / "north/state/node.token").read_text()
        fleet.processes["empty"] = subprocess.Popen(
            [sys.executable, "-c", _EMPTY_SERVICE, str(port)]
        )
        until(lambda: httpx.post(f"http://127.0.0.1:{port}/v1/predict"))
        ours, theirs = (
            _call_seconds(url, token, body) for url in (node.url, f"http://127.0.0.1:{port}")
        )
    ratio("One patient over REST: Rarefed / an empty FastAPI route", 1e3 * ours, 1e3 * theirs, "ms")


def _call_seconds(url, token, body):
    with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}) as http:
        return median_seconds(
            lambda: http.post("/v1/predict", content=body).raise_for_status(), 2000
        )
