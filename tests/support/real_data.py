"""Public data sets as federations. They are found through RAREFED_TEST_DATA and never committed."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rarefed.paper import cohorts, experiments
from rarefed_node.data.cohort import Cohort
from rarefed_node.site_file import SiteFile
from rarefed_shared import documents
from rarefed_shared.study import Study
from tests.support.cohorts import backdate

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "deploy" / "examples"


def folder(name):
    """A test skips without RAREFED_TEST_DATA, but fails if that is set and lacks the data."""
    if not (root := os.environ.get("RAREFED_TEST_DATA")):
        pytest.skip(f"needs the public data in $RAREFED_TEST_DATA/{name}")
    if not (path := Path(root) / name).is_dir():
        pytest.fail(f"RAREFED_TEST_DATA is set, but {path} is missing")
    return path


def _by_site(study, frame, sites, scratch):
    found = {}
    for name, rows in frame.groupby(sites):
        rows.to_csv(scratch / "site.csv", index=False)
        backdate(scratch / "site.csv")
        found[str(name)] = Cohort.load(SiteFile(source=scratch / "site.csv"), study)
    return study, found


def stroke_table(min_rows=200):
    frame = pd.read_csv(folder("ist") / "ist.csv.gz", dtype=str, keep_default_na=False)
    return frame[frame.groupby("COUNTRY").COUNTRY.transform("size") >= min_rows]


def stroke(scratch):
    study = documents.load(Study, EXAMPLES / "stroke-trial.yaml")
    return _by_site(study, stroke_table(), "COUNTRY", scratch)


def thyroid_table(classes):
    files = [folder("thyroid") / f"ann-{part}.data" for part in ("train", "test")]
    frame = pd.concat([pd.read_csv(file, header=None).iloc[:, :22] for file in files])
    frame.columns = [*(f"x{n}" for n in range(21)), "diagnosis"]
    features = {f"x{n}": {"type": "boolean" if 1 <= n <= 15 else "number"} for n in range(21)}
    groups = {"normal": [3], "sick": [1, 2]} if classes == 2 else {f"c{n}": [n] for n in (1, 2, 3)}
    target = {"column": "diagnosis", "classes": groups}
    frame["shard"] = np.arange(len(frame)) % 4
    return Study(name="thyroid", target=target, features=features), frame


def thyroid(scratch, classes=2):
    return _by_site(*thyroid_table(classes), "shard", scratch)


def heart_table():
    """The demo's table, which pip can fetch anywhere."""
    table = ROOT / "out" / "heart.csv"
    subprocess.run([sys.executable, ROOT / "deploy/demo/fetch_table.py", table], check=True)
    return table


def heart(scratch):
    study = documents.load(Study, EXAMPLES / "heart-disease.yaml")
    return _by_site(study, pd.read_csv(heart_table(), dtype=str), "dataset", scratch)


def paper(scratch):
    cohorts.write(folder("paper"), scratch / "paper", cleaned=True)
    return cohorts.STUDY, experiments.load(scratch / "paper")
