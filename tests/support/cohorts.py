"""Small made-up studies and cohorts."""

import json
import os
import time

import numpy as np
import pandas as pd

from rarefed_node.data.cohort import Cohort
from rarefed_node.data.numbers import compact
from rarefed_node.site_file import ANY_TRAINING
from rarefed_shared.study import Study

FEATURES = {
    "age": {"type": "number", "unit": "years", "range": [18, 110]},
    "chol": {"type": "number"},
    "smoker": {"type": "boolean"},
    "sex": {"type": "category", "values": ["female", "male"]},
}
TARGET = {"column": "outcome", "classes": {"well": ["0"], "ill": ["1"]}}
TIMED = {
    "type": "time-to-event",
    "time": "days",
    "column": "status",
    "event": [1],
    "competing": [2],
    "horizon": 1005,
}
SITES = {"north": 300, "south": 200, "west": 140}


def study(**changes):
    return Study.model_validate({"name": "trial", "target": TARGET, "features": FEATURES} | changes)


def quick(training=None, **changes):
    """A study with no search, which takes a few milliseconds a round."""
    settings = {"rounds": 3, "local_steps": 8, "hidden": [8], "learning_rate": 0.02}
    settings |= {"scaling": "federation-zscore", "calibrate": True} | (training or {})
    changes = {"evaluation": {"local_baseline": False}} | changes
    return study(recipe="paper-balanced-mixup", training=settings, **changes)


def frame(rows, seed=0, intercept=-1.5):
    random = np.random.default_rng(seed)
    age, chol = random.uniform(30, 90, rows).round(), random.normal(220, 40, rows).round(1)
    smoker, male = random.random(rows) < 0.3, random.random(rows) < 0.5
    risk = 1 / (1 + np.exp(-(intercept + (age - 60) / 14 + (chol - 220) / 60 + smoker)))
    return pd.DataFrame(
        {
            "mrn": [f"P{seed}-{n}" for n in range(rows)],
            "age": age,
            "chol": np.where(random.random(rows) < 0.1, np.nan, chol),
            "smoker": smoker.astype(int),
            "sex": np.where(male, "male", "female"),
            "outcome": (random.random(rows) < risk).astype(int),
        }
    )


def timed(rows, competing=True):
    """With a time to an event, a competing one or censoring. Many times are tied."""
    random = np.random.default_rng(len(rows))
    rates = [
        1 / 2500,
        np.exp((rows.age - 60) / 25 + 0.6 * rows.smoker) / 2500,
        competing / 6000 + 1e-12,
    ]
    times = np.array([random.exponential(1 / np.broadcast_to(one, len(rows))) for one in rates])
    days, status = 10 * np.ceil(times.min(axis=0) / 10), times.argmin(axis=0)
    return rows.assign(
        days=days, status=status, outcome=((status == 1) & (days <= 1005)).astype(int)
    )


def frames(sizes=SITES):
    return {name: frame(rows, seed) for seed, (name, rows) in enumerate(sizes.items())}


def cohort(rows, by_patient=False):
    columns = {name: compact(rows[name].to_numpy(float)) for name in ("age", "chol", "smoker")}
    columns["sex"] = rows.sex.map({"female": 0, "male": 1}).to_numpy(float)
    if "days" in rows:  # with TIMED as the target
        columns |= {name: compact(rows[name].to_numpy(float)) for name in ("days", "status")}
    patients = pd.util.hash_array(rows.mrn.to_numpy(object)) if by_patient else None
    return Cohort(columns, rows.outcome.to_numpy(np.intp), patients)


def cohorts(sizes=SITES):
    return {name: cohort(rows) for name, rows in frames(sizes).items()}


def backdate(file):
    """So that no process waits to see whether it is still being written."""
    os.utime(file, (time.time() - 60,) * 2)


def write_site(folder, rows, policy=None, **more):
    """A table and its site file. By default, studies need no approval and no masking, and may
    train as briefly as they like."""
    folder.mkdir(parents=True, exist_ok=True)
    rows.to_csv(folder / "rows.csv", index=False)
    backdate(folder / "rows.csv")
    policy = {"approval": "auto", "require_masking": False} | ANY_TRAINING | (policy or {})
    site = {"source": "rows.csv", "policy": policy} | more
    (folder / "site.yaml").write_text(json.dumps(site))
    return folder / "site.yaml"
