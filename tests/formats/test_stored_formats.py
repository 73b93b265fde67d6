"""What a release stored must open whole in every later one.

Each archive holds an aggregator's and its nodes' state folders, on made-up rows and with throwaway
keys: finished runs, an export, and a run that was stopped while it was active.
"""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rarefed import load_model
from rarefed_shared.errors import RarefedError
from tests.support import cohorts, postgres


@pytest.mark.parametrize("version", ["1", "2"])
def test_stored_state_opens_and_its_runs_go_on(stack, tmp_path, version):
    shutil.unpack_archive(Path(__file__).with_name(f"{version}.tar.xz"), tmp_path, filter="data")
    then, rows = (
        json.loads((tmp_path / "then.json").read_text()),
        pd.read_csv(tmp_path / "north/rows.csv"),
    )
    exported = load_model(tmp_path / "export").predict_proba(rows, "north")[:, 1]
    np.testing.assert_allclose(exported, then["risks"], atol=1e-5)

    client = stack.aggregator()
    run = client.run(then["finished"]["id"])
    assert_holds(run.model_dump(mode="json"), then["finished"])
    assert {site.rounds_trained for site in run.sites.values()} == {run.round}
    assert len(list(client.rounds(run.id))) == run.round
    node, _ = (stack.node(name, moved=True) for name in ("north", "south"))
    assert len(list(node.ledger(run.id))) == then["ledger_entries"]
    for other in then.get("others", ()):  # a regression, a description and a private run
        assert_holds(client.run(other["id"]).model_dump(mode="json"), other)
    assert node.status().budget.spent == then.get("spent", 0)
    predicted = node.predict(json.loads(rows.to_json(orient="records")), run.id)
    np.testing.assert_allclose([one.risk for one in predicted], then["risks"], atol=1e-5)

    assert client.wait(then["active"]).state == "finished"  # under the approvals given back then
    assert client.wait(client.extend(run.id, 1).id).round == run.round + 1
    assert_holds(client.run(run.id, version=1).model_dump(mode="json"), then["finished"])


def assert_holds(now, then, place="run"):
    """All that was there still is. Keys may have been added."""
    if isinstance(then, dict):
        for key in then:
            assert_holds(now[key], then[key], f"{place}.{key}")
    elif isinstance(then, list):
        for ours, theirs in zip(now, then, strict=True):
            assert_holds(ours, theirs, place)
    else:
        assert now == then, place


@pytest.mark.slow
def test_a_postgresql_database_opens_whole(stack, tmp_path, postgres_url):
    shutil.unpack_archive(Path(__file__).with_name("1-postgresql.tar.xz"), tmp_path, filter="data")
    restore = [postgres.program("pg_restore"), "-d", postgres_url, tmp_path / "aggregator.dump"]
    subprocess.run(restore, check=True)
    then, client = (
        json.loads((tmp_path / "then.json").read_text()),
        stack.aggregator(database=postgres_url),
    )
    runs = {name: client.run(run["id"]) for name, run in then["runs"].items()}
    assert_holds({name: run.model_dump(mode="json") for name, run in runs.items()}, then["runs"])
    finished = runs["finished"]
    assert_holds(
        [one.model_dump(mode="json") for one in client.rounds(finished.id)], then["rounds"]
    )
    assert finished.sites["east"].external and runs["constant"].notices[-1].code == "constant-model"
    assert "withheld" in finished.sites["east"].metrics.reason_codes.values()
    client.export(finished.id, tmp_path / "again")
    assert "is from Rarefed 0.1.0" in (tmp_path / "again/report.html").read_text()
    risks = load_model(tmp_path / "again").predict_proba(
        pd.read_csv(tmp_path / "north/rows.csv"), "north"
    )
    np.testing.assert_allclose(risks[:, 1], then["risks"], atol=1e-6)

    north, _ = (stack.node(name, moved=True) for name in ("north", "south"))
    assert len(list(north.ledger(finished.id))) == then["ledger_entries"]
    assert client.wait(then["active"]).state == "finished"
    assert client.wait(client.resume(runs["cancelled"].id).id).round == 40
    assert {one.state for one in north.studies()} == {"approved"}
    assert finished.id in [run.run_id for one in north.studies() for run in one.runs]

    with pytest.raises(RarefedError, match="before sites signed their models"):
        client.score_at(finished.id, "east")
    signed = client.wait(client.resume(finished.id).id)
    assert (signed.state, signed.round) == ("finished", finished.round)
    stack.node("west", cohorts.frame(300, 9))
    assert client.wait(client.score_at(finished.id, "west").id).sites["west"].external
