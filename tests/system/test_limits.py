"""Each stated limit, at its value and just past it, in real processes under a cap on memory."""

import json
import resource

import httpx
import numpy as np
import pandas as pd
import pytest

from rarefed_node.site_file import ANY_TRAINING
from rarefed_shared.errors import InputError
from tests.support import cohorts, processes
from tests.support.processes import SHARED, rarefed

CAP = 3 << 30
NUMBER = {"type": "number"}
BRIEFLY = {"rounds": 1, "local_steps": 2, "hidden": []}
BASE = {
    "name": "limit",
    "target": cohorts.TARGET,
    "features": {"x0": NUMBER},
    "recipe": "paper-balanced-mixup",
    "training": BRIEFLY,
    "evaluation": {"local_baseline": False},
}


def numbers(count, first=0):
    return {f"x{n}": NUMBER for n in range(first, first + count)}


def category(count):
    return {"type": "category", "values": list(range(count))}


def evaluation(**keys):
    return {"evaluation": {"local_baseline": False} | keys}


def derived(formula):
    return {"features": {"y": NUMBER | {"formula": formula}}, "columns": {"x0": NUMBER}}


# The limit, and what a study of that size has.
STUDIES = {
    "features": (2000, lambda n: {"features": numbers(n)}),
    "columns": (2000, lambda n: {"columns": numbers(n, 1)}),
    "values": (1000, lambda n: {"features": {"k0": category(n)}}),
    "inputs": (
        10_000,
        lambda n: {"features": {f"k{k}": category(1000) for k in range(10)} | numbers(n - 10_000)},
    ),
    "classes": (50, lambda n: {"target": {"column": "k0", "classes": {k: [k] for k in range(n)}}}),
    "subgroups": (50, lambda n: {"columns": {"k0": category(n)}} | evaluation(subgroups=["k0"])),
    "criteria": (50, lambda n: {"include": [f"x0 > {-9 - k}" for k in range(n)]}),
    "compared": (
        10,
        lambda n: evaluation(compare={k: {"formula": f"logistic(x0 - {k})"} for k in range(n)}),
    ),
    "folds": (20, lambda n: evaluation(folds=n)),
    "terms": (400, lambda n: {"features": numbers(n), "recipe": "regression", "training": {}}),
    "formula's length": (8000, lambda n: derived("x0 +" + " " * (n - 5) + "1")),
    "formula's nesting": (32, lambda n: derived("(" * (n - 1) + "x0" + ")" * (n - 1))),
}


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    folder, random, files = tmp_path_factory.mktemp("limits"), np.random.default_rng(0), {}
    for name in ("north", "south"):
        rows = pd.DataFrame(random.standard_normal((1200, 2001), np.float32)).add_prefix("x")
        codes = pd.DataFrame(random.integers(50, size=(1200, 10))).add_prefix("k")
        rows = rows.join(codes).assign(outcome=random.integers(2, size=1200))
        rows.to_parquet(folder / f"{name}.parquet")
        site = {"source": f"{name}.parquet", "policy": {"approval": "auto"} | ANY_TRAINING}
        files[name] = folder / f"{name}.yaml"
        files[name].write_text(json.dumps(site))
    with processes.Fleet(folder) as fleet:
        client = fleet.aggregator()
        nodes = fleet.nodes(client, files)
        for process in fleet.processes.values():
            resource.prlimit(process.pid, resource.RLIMIT_DATA, (CAP, CAP))
        login = {"Authorization": f"Bearer {SHARED['RAREFED_ADMIN_TOKEN']}"}
        with httpx.Client(base_url=client.url, headers=login, timeout=60) as http:
            yield client, http, nodes["north"]


def test_studies_at_each_limit_finish_and_those_past_it_are_refused(capped):
    client, http, _ = capped
    for what, (limit, keys) in STUDIES.items():
        refusal = http.post("/v1/runs", json=BASE | keys(limit + 1))
        assert refusal.status_code == 422, what
        assert str(limit) in refusal.json()["detail"].replace(",", ""), what
        run = client.wait(client.start(BASE | keys(limit)).id)
        assert run.state == "finished", (what, run.error)


def test_what_is_too_long_to_finish_here_starts_at_its_limit_and_not_past_it(capped):
    _, http, _ = capped

    def problem(content):
        answer = http.post("/v1/check", content=content).json()
        return answer.get("detail") or answer["problem"]

    def of_training(**training):
        return problem(json.dumps(BASE | {"training": BRIEFLY | training}))

    assert not problem(json.dumps(BASE).ljust(1 << 20))
    assert "1 MiB" in problem(json.dumps(BASE).ljust((1 << 20) + 1))
    assert "16 levels" not in problem("[" * 16 + "]" * 16)
    assert "16 levels" in problem("[" * 17 + "]" * 17)
    assert not of_training(rounds=100_000) and "100000" in of_training(rounds=100_001)
    assert not of_training(hidden=[4469, 4469]) and "20,000,000" in of_training(hidden=[4470, 4470])
    sites = {"federation": {"sites": [f"s{n}" for n in range(2001)]}}
    assert "2000" in problem(json.dumps(BASE | sites))


def test_a_nodes_request(capped):
    client, _, node = capped
    run = client.wait(client.start(BASE).id)
    assert len(node.predict([{"x0": 0.5}] * 100_000, run.id)) == 100_000
    with pytest.raises(InputError, match="at most 100000"):
        node.predict([{"x0": 0.5}] * 100_001, run.id)
    body = json.dumps({"run_id": run.id, "patient": {"x0": 0.5}})
    for extra, status in ((0, 200), (1, 413)):
        answer = node._http.post("/v1/predict", content=body.ljust((32 << 20) + extra))
        assert answer.status_code == status


def test_a_source(tmp_path):
    (study := tmp_path / "study.yaml").write_text(cohorts.study().model_dump_json())
    rows, table = cohorts.frame(40), tmp_path / "rows.csv"

    def verdict(is_ready):
        cohorts.backdate(table)
        return rarefed("node", "check", table, study, check=is_ready, cap=CAP).stdout

    for columns in (20_000, 20_001):
        more = pd.DataFrame(np.ones((40, columns - rows.shape[1]), int)).add_prefix("x")
        rows.join(more).to_csv(table, index=False)
        assert ("20,000 columns" in verdict(columns == 20_000)) == (columns > 20_000)
    for titles in (99, 100):
        table.write_text("A title\n" * titles + rows.to_csv(index=False))
        assert ("Ready for" in verdict(titles == 99)) == (titles == 99)
    with table.open("ab") as file:
        file.truncate((8 << 30) + 1)  # it takes no room on the disk
    assert "8 GiB" in verdict(False)
