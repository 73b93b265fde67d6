"""The command as a user meets it."""

import io
import json
import socket
import subprocess
import sys

import pandas as pd
import pytest

from rarefed_shared import documents
from tests.support import cohorts
from tests.support.processes import rarefed
from tests.support.waiting import until


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frames = cohorts.frames(cohorts.SITES | {"tiny": 2})
    table = pd.concat(rows.assign(hospital=name) for name, rows in frames.items())
    table.sample(frac=1, random_state=0).to_csv("all.csv", index=False)
    (tmp_path / "study.yaml").write_text(documents.to_yaml(cohorts.quick()))
    return tmp_path


SIMULATE = (
    "simulate",
    "study.yaml",
    "--table",
    "all.csv",
    "--site-column",
    "hospital",
    "--out",
    "out",
)


@pytest.mark.slow
def test_simulate_a_papers_recipe_then_predict(files):
    study = cohorts.study(recipe="paper-balanced-mixup", training={"local_epochs": 4})
    (files / "study.yaml").write_text(documents.to_yaml(study))
    result = json.loads(rarefed(*SIMULATE, "--json").stdout)
    assert result == json.loads((files / "out/result.json").read_text())
    assert (result["state"], result["round"], list(result["left_out"])) == ("finished", 5, ["tiny"])
    assert {name: site["rows"] for name, site in result["sites"].items()} == cohorts.SITES
    assert (files / "out/model.onnx").exists()
    assert "tiny was left out" in (files / "out/report.html").read_text()
    table = pd.read_csv("all.csv")
    for site in ([], ["--site", "west"]):
        risks = pd.read_csv(io.StringIO(rarefed("predict", "out/model", "all.csv", *site).stdout))
        assert list(risks.columns) == ["risk", "label"] and len(risks) == len(table)
        assert risks.risk.corr(table.age) > 0.5
    assert (
        "Its sites: north, south, west"
        in rarefed("predict", "out", "all.csv", "--site", "x", check=False).stderr
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",smoker,", ",smokes,", 'column "smoker": there is no such column'),
        (",1,north", ",7,north", "not among the study's classes (0, 1)"),
        (",hospital", ",clinic", "Correct --site-column"),
    ],
)
@pytest.mark.slow
def test_a_wrong_table_gives_one_clear_message(files, old, new, message):
    (files / "all.csv").write_text((files / "all.csv").read_text().replace(old, new))
    error = rarefed(*SIMULATE, check=False).stderr
    assert error.startswith("Error: all.csv") and message in error and error.count("\n") == 1


def test_a_fault_found_at_a_node_is_told_with_its_rows(files):
    cohorts.frame(50).assign(sex="other").to_csv("b.csv")
    sites = ("--site", "a=all.csv", "--site", "b=b.csv")
    error = rarefed("simulate", "study.yaml", *sites, "--out", "out", check=False).stderr
    assert 'Error: b: b.csv, column "sex"' in error and "(rows 2, 3" in error


@pytest.mark.slow
def test_a_taken_port_a_bad_invitation_and_a_second_server_fail_clearly(files, stack):
    client = stack.aggregator()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for ports in (("--http-port", port), ("--http-port", 0, "--grpc-port", port)):
            error = rarefed("aggregator", "serve", "--state", "s", *ports, check=False).stderr
            assert "Address already in use" in error and ports[-2] in error
    second = rarefed("aggregator", "serve", "--state", stack.folder / "aggregator", check=False)
    assert "Another aggregator is already using" in second.stderr

    voided = client.invite("a").invitation
    client.invite("a")
    for token, message in (
        (voided[:-40], "damaged or incomplete"),
        (voided, "not the site's current"),
    ):
        node = ("node", "serve", "all.csv", "--state", "n", "--http-port", 0, "--join", token)
        error = rarefed(*node, check=False).stderr
        assert message in error and token[-60:] not in error
    wrong = rarefed("runs", "list", "--url", client.url, "--token", "wrong", check=False)
    assert wrong.stderr == "Error: The token is wrong or has been revoked.\n"


@pytest.mark.slow
def test_the_coordinators_and_the_operators_commands(files, stack, monkeypatch):
    client = stack.federation({"approval": "manual"}, {"north": 300})
    monkeypatch.setenv("RAREFED_URL", client.url)
    monkeypatch.setenv("RAREFED_TOKEN", stack.token)
    state = ("--state", stack.folder / "north/state")
    run_id = rarefed("runs", "start", "study.yaml").stdout.strip()
    until(lambda: client.run(run_id).state == "waiting")
    assert "Waiting for north: awaiting" in rarefed("runs", "show", run_id).stdout
    listed = rarefed("node", "studies", *state).stdout
    assert "Reads these columns" in listed
    rarefed("node", "approve", listed.splitlines()[1].split()[0], "--rounds", 9, *state)
    client.wait(run_id)
    assert "round 5 of 5" in rarefed("runs", "extend", run_id, "--rounds", 2, "--wait").stdout
    rarefed("runs", "export", run_id, "--out", "export")
    assert json.loads(rarefed("runs", "list", "--json").stdout)[0]["state"] == "finished"
    assert "evaluate" in rarefed("node", "ledger", *state).stdout
    assert "FAILED" not in rarefed("node", "doctor", *state).stdout
    assert rarefed("sites", "invite", "St. Mary's").stdout.count("\n") == 1
    rarefed("sites", "revoke", "St. Mary's")
    assert [site.state for site in client.sites()] == ["online", "revoked"]
    assert "Ready for this study" in rarefed("node", "check", "all.csv", "study.yaml").stdout


@pytest.mark.slow
def test_the_remaining_commands(files, stack, monkeypatch):
    client = stack.federation(sizes={"north": 300})
    monkeypatch.setenv("RAREFED_URL", client.url)
    monkeypatch.setenv("RAREFED_TOKEN", stack.token)
    monkeypatch.setenv("RAREFED_STATE", str(stack.folder / "north/state"))
    rarefed("node", "pause")
    run_id = client.start(cohorts.quick()).id
    assert "(paused)" in rarefed("node", "status").stdout
    assert "cancelled" in rarefed("runs", "cancel", run_id).stdout
    rarefed("node", "resume")
    assert "finished" in rarefed("runs", "resume", run_id, "--wait").stdout
    assert run_id in rarefed("node", "models").stdout
    model = stack.folder / f"north/state/models/{run_id}.zip"
    scored = rarefed("predict", model, stack.folder / "north/site.yaml", "--site", "north")
    assert len(scored.stdout.splitlines()) == 301
    rarefed("onnx", model, "--site", "north", "--out", "north.onnx")
    assert (files / "north.onnx").stat().st_size

    stack.node("east", cohorts.frame(200, 9))
    assert "east (external)" in rarefed("runs", "score", run_id, "east", "--wait").stdout
    rarefed("node", "reject", next(stack.nodes["north"].studies()).id, "--reason", "No")
    failed = json.loads(
        rarefed("runs", "start", "study.yaml", "--wait", "--json", check=False).stdout
    )
    assert "north" in rarefed("runs", "drop", failed["id"], "north").stdout
    rarefed("runs", "delete", run_id)

    viewer = rarefed("tokens", "create", "reader", "--role", "viewer").stdout
    assert "online" in rarefed("sites", "list", "--token", viewer).stdout
    assert "reader" in rarefed("tokens", "list").stdout
    rarefed("tokens", "revoke", "reader")
    assert "revoke token" in rarefed("aggregator", "audit").stdout
    assert "age: {type: number}" in rarefed("draft", "all.csv", "--target", "outcome").stdout


def test_help_and_client_commands_import_no_numeric_library(stack):
    stack.aggregator()
    for arguments in (
        ["--help"],
        ["runs", "list", "--url", stack.client.url, "--token", stack.token],
    ):
        command = [sys.executable, "-X", "importtime", "-m", "rarefed", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
        assert "typer" in loaded and not loaded & {"numpy", "pyarrow", "torch", "numba", "scipy"}
