"""Each kind of study, and what is done with its model, through each interface."""

import json

import httpx
import pandas as pd

from rarefed import load_model
from tests.benchmarks import harness
from tests.benchmarks.federation import SEEDS
from tests.support import cohorts, private
from tests.support.processes import SHARED, Fleet, rarefed

SIZES = {"north": 1500, "south": 900, "west": 400}
KINDS = {
    "describe": {"goal": "describe"},
    "validate": {"goal": "validate", "model": private.FORMULA},
    "regression": {"recipe": "regression"},
    "Cox regression": {"recipe": "regression", "target": cohorts.TIMED},
    "private": {"features": private.FEATURES, "privacy": {"epsilon": 1}},
    "default, time to event": {"target": cohorts.TIMED},
    "default, with a comparison": {"evaluation": {"compare": {"old": private.FORMULA}}},
}


def _site(folder, rows):
    """Under the default policy, but for approval."""
    file = cohorts.write_site(folder, rows)
    file.write_text("source: rows.csv\npolicy: {approval: auto}")
    return file


def _timed(name, *actions):
    seconds = [harness.median_seconds(action, 1) for action in actions]
    harness.report(f"  {name}", " / ".join(f"{one:.2f}" for one in seconds))


def _studies(client, http, folder):
    def study(keys):
        base = {"name": "bench", "target": cohorts.TARGET, "features": cohorts.FEATURES}
        return base | keys | {"seed": next(SEEDS)}

    def by_command(keys):
        (file := folder / "study.yaml").write_text(json.dumps(study(keys)))
        login = "--url", client.url, "--token", SHARED["RAREFED_ADMIN_TOKEN"]
        rarefed("runs", "start", file, "--wait", *login)

    def by_rest(keys):
        route = f"/v1/runs/{http.post('/v1/runs', json=study(keys)).json()['id']}"
        http.get(f"{route}/events")
        assert http.get(route).json()["state"] == "finished"

    harness.finish(client, study({}))  # so that none of them pays for loading the engine
    for name, keys in KINDS.items():
        _timed(
            name,
            lambda keys=keys: by_command(keys),
            lambda keys=keys: by_rest(keys),
            lambda keys=keys: harness.finish(client, study(keys)),
        )


def _explanations(client, node, folder, rows):
    run = next(client.runs())
    client.export(run.id, model := folder / "model")
    rows.to_csv(table := folder / "patients.csv", index=False)
    cohorts.backdate(table)
    patients = json.loads(rows[list(cohorts.FEATURES)].to_json(orient="records"))
    body = {"run_id": run.id, "patients": patients, "explain": True}
    _timed(
        f"{len(rows):,} explained risks",
        lambda: rarefed("predict", model, table, "--site", "north", "--explain"),
        lambda: node._http.post("/v1/predict", json=body).raise_for_status(),
        lambda: load_model(model).explain(pd.read_csv(table), "north"),
    )


def features(_):
    """Each kind of study by command, REST and Python, at a usual size and ten times that."""
    for factor in (1, 10):
        sizes = {name: factor * rows for name, rows in SIZES.items()}
        tables = {name: cohorts.timed(rows) for name, rows in cohorts.frames(sizes).items()}
        print(f"With {sum(sizes.values()):,} rows, seconds by command / REST / Python:")
        login = {"Authorization": f"Bearer {SHARED['RAREFED_ADMIN_TOKEN']}"}
        with Fleet(folder := harness.fresh_folder()) as fleet:
            client = fleet.aggregator()
            nodes = fleet.nodes(client, {n: _site(folder / n, rows) for n, rows in tables.items()})
            with httpx.Client(base_url=client.url, headers=login, timeout=600) as http:
                _studies(client, http, folder)
            _explanations(client, nodes["north"], folder, tables["north"])
