"""What a release stored must open whole in every later one.

Each archive holds an aggregator's and two nodes' state folders, on made-up rows and with throwaway
keys: one finished run, its export, and one run that was stopped in the middle of training.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rarefed import load_model


@pytest.mark.parametrize("version", ["1"])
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
    assert run.model_dump(mode="json", include=then["finished"].keys()) == then["finished"]
    assert len(list(client.rounds(run.id))) == run.round
    node, _ = (stack.node(name, moved=True) for name in ("north", "south"))
    assert len(list(node.ledger(run.id))) == then["ledger_entries"]
    predicted = node.predict(json.loads(rows.to_json(orient="records")), run.id)
    np.testing.assert_allclose([one.risk for one in predicted], then["risks"], atol=1e-5)

    assert client.wait(then["active"]).state == "finished"  # under the approvals given back then
    assert client.wait(client.extend(run.id, 1).id).round == run.round + 1
