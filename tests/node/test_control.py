"""The hospital stays in control, through its node's own API."""

import hashlib
import json
import struct
from unittest.mock import Mock

import httpx
import numpy as np
import pandas as pd
import pytest

from rarefed import load_model
from rarefed_aggregator.coordinator import Coordinator
from rarefed_node import responder, task_queue
from rarefed_node.gate.gate import Gate
from rarefed_shared.errors import InputError
from tests.support import cohorts
from tests.support.waiting import until

MANUAL = {"approval": "manual"}


def pending(node):
    return until(lambda: [one for one in node.studies() if one.state == "pending"])[0]


def one_site(stack, rows=None, policy=None, **site):
    stack.aggregator()
    return stack.node("north", cohorts.frame(300) if rows is None else rows, policy, **site)


def test_a_study_waits_for_approval_of_its_exact_content(stack):
    node, client = one_site(stack, policy=MANUAL), stack.client
    run = client.start(cohorts.quick())
    until(
        lambda: client.run(run.id).waiting_reasons == {"north": "awaiting its operator's approval"}
    )
    assert {entry.kind for entry in node.ledger(run.id)} == {"hold"}
    asked = pending(node)
    assert "Reads these columns: age, chol, smoker, sex." in asked.summary
    node.approve(asked.id, rounds=5)
    assert client.wait(run.id).state == "finished"

    assert client.wait(client.extend(run.id, 2).id).round == 5  # within what was approved
    client.extend(run.id, 1)
    assert (pending(node).id, pending(node).rounds_asked) == (asked.id, 6)
    node.approve(asked.id)
    assert client.wait(run.id).round == 6

    other = client.start(cohorts.quick(seed=1))
    node.reject(pending(node).id, "No ethics approval")
    assert (
        client.wait(other.id).error == "north: its operator rejected the study: No ethics approval"
    )


def test_approval_of_a_masked_run_does_not_cover_an_unmasked_one(stack):
    client = stack.federation(MANUAL, {"north": 100, "south": 100})
    run = client.start(cohorts.quick())
    stack.nodes["north"].approve(pending(stack.nodes["north"]).id)
    client.drop(run.id, "south")
    assert not pending(stack.nodes["north"]).masked


def test_pause_holds_work_across_a_restart_and_never_blocks_the_api(stack):
    node, client = one_site(stack), stack.client
    run = client.start(cohorts.quick({"local_steps": 9_000_000, "hidden": [256, 256]}))
    until(
        lambda: [(w.step, w.state) for w in node.status().work] == [("training round 1", "working")]
    )
    assert node.pause().paused
    until(lambda: client.run(run.id).waiting_reasons == {"north": "paused by its operator"})
    stack.stop("north")
    node = stack.node("north")
    until(lambda: client.run(run.id).waiting_reasons == {"north": "paused by its operator"})
    node.resume()
    until(lambda: client.run(run.id).state == "running")


@pytest.mark.parametrize(
    ("policy", "training", "cause"),
    [
        ({"min_rows": 301}, {}, "policy.min_rows"),
        ({"columns": ["age", "sex", "smoker", "outcome"]}, {}, '"chol" is not among the columns'),
        ({"max_parameters": 50}, {}, "policy.max_parameters"),
        ({"max_rounds": 2}, {}, "policy.max_rounds"),
        ({"max_work": 1000}, {}, "policy.max_work"),
        ({"require_masking": True}, {}, "policy.require_masking"),
        ({}, {"batch_size": 1, "local_steps": 1}, "fewer than 5 rows"),
    ],
)
def test_the_node_enforces_its_own_policy(stack, policy, training, cause):
    one_site(stack, policy=policy)
    run = stack.finish(cohorts.quick(training))
    assert run.state == "failed" and cause in run.error and run.round == 0


def test_the_patient_identifier_cannot_be_a_feature(stack):
    one_site(stack, patient_id="mrn")
    study = cohorts.quick(features={"MRN": {"type": "category", "values": ["P0-1"]}})
    assert "patient identifier" in stack.finish(study).error


def test_a_corrected_site_file_needs_no_restart_and_the_run_resumes(stack):
    rows = cohorts.frame(300).rename(columns={"chol": "Cholesterol"})
    one_site(stack, rows)
    run = stack.finish(cohorts.quick())
    assert 'north: its data, column "chol": there is no such column' in run.error
    (stack.folder / "north/site.yaml").write_text("source: [")
    stack.client.resume(run.id)
    until(
        lambda: stack.client.run(run.id).waiting_reasons == {"north": "its site file is not valid"}
    )
    cohorts.write_site(stack.folder / "north", rows, columns={"chol": {"from": "Cholesterol"}})
    assert stack.client.wait(run.id).state == "finished"


def test_a_run_stays_on_its_snapshot_across_a_restart(stack):
    one_site(stack)
    planned, run = stack.finish(cohorts.quick({"rounds": 5})), stack.finish(cohorts.quick())
    stack.stop("north")
    cohorts.write_site(stack.folder / "north", cohorts.frame(500, 5))
    stack.node("north")
    extended = stack.client.wait(stack.client.extend(run.id, 2).id)
    assert (extended.sites["north"].rows, extended.model_sha256) == (300, planned.model_sha256)
    assert stack.finish(cohorts.quick()).sites["north"].rows == 500


def test_the_operator_hears_what_was_held_back_and_may_let_it_through(stack):
    node = one_site(stack)
    first = stack.finish(cohorts.quick())
    cohorts.write_site(stack.folder / "north", pd.concat([cohorts.frame(300), cohorts.frame(2, 5)]))
    second = stack.finish(cohorts.quick())
    assert (second.model_sha256, second.warnings) == (first.model_sha256, first.warnings)
    (note,) = (entry for entry in node.ledger(second.id) if entry.kind == "held back")
    assert (note.figures["rows_left_out"], note.bytes) == (2, 0)
    node.approve(next(node.studies()).id, allow_overlap=True)
    assert stack.finish(cohorts.quick()).sites["north"].rows == 302


def test_snapshots_of_deleted_runs_are_pruned_and_still_count(stack):
    one_site(stack)
    folder, runs = stack.folder / "north/state/snapshots", []
    for rows in (300, 300, 400):
        cohorts.write_site(stack.folder / "north", cohorts.frame(400)[:rows])
        runs.append(stack.finish(cohorts.quick()))
    stack.client.delete(runs[0].id)
    stack.client.delete(runs[2].id)
    until(lambda: len(list(folder.iterdir())) == 1)
    assert stack.client.wait(stack.client.extend(runs[1].id, 1).id).state == "finished"
    stack.stop("north")
    stack.client.delete(runs[1].id)
    stack.node("north")
    until(lambda: not list(folder.iterdir()))
    cohorts.write_site(stack.folder / "north", cohorts.frame(400)[:302])
    assert stack.finish(cohorts.quick()).sites["north"].rows == 300


def test_a_run_waits_quietly_for_a_few_cells_to_be_mended(stack, received, monkeypatch):
    monkeypatch.setattr(task_queue, "_RETRY_SECONDS", 0.01)
    node = one_site(stack, cohorts.frame(300).assign(sex=["x"] + ["male"] * 299))
    monkeypatch.setattr(responder, "log", log := Mock())
    run = stack.client.start(cohorts.quick())
    until(lambda: log.warning.call_count > 2)
    assert len(list(node.ledger(run.id))) == 1
    assert stack.client.run(run.id).waiting_codes == {"north": "approval"} and len(received) == 1
    until(lambda: 'column "sex": some values' in node.status().work[0].state)
    cohorts.write_site(stack.folder / "north", cohorts.frame(300))
    assert stack.client.wait(run.id).state == "finished"


@pytest.fixture
def received(monkeypatch):
    """The bytes of every message that reaches the aggregator, by site."""
    messages, receive = [], Coordinator.receive

    def recording(self, link, frame, tensors):
        head = type(frame).FromString(frame.SerializeToString())
        head.ClearField("tensors")
        head.ClearField("more")
        body = b"".join(tensor.tobytes() for tensor in tensors.values())
        messages.append((link.site, head.SerializeToString(deterministic=True) + body))
        receive(self, link, frame, tensors)

    monkeypatch.setattr(Coordinator, "receive", recording)
    return messages


def test_the_ledger_lists_every_message_that_arrived(stack, received):
    stack.federation()
    run = stack.finish(cohorts.quick())
    stack.stop("north")
    entries = list(stack.node("north").ledger(run.id))
    arrived = {(len(m), hashlib.sha256(m).hexdigest()) for site, m in received if site == "north"}
    assert len(arrived) > 10 and arrived <= {(entry.bytes, entry.sha256) for entry in entries}
    evaluation = next(entry for entry in entries if entry.kind == "evaluate")
    assert (
        evaluation.masked
        and "the test loss with each feature shuffled" in evaluation.figures["summed"]
    )
    shown = evaluation.figures["performance"]["model"]["metrics"]["auroc"]
    assert shown == run.sites["north"].metrics.auroc


def test_no_planted_value_reaches_the_aggregator_or_a_log(stack, received, capfd, monkeypatch):
    from rarefed_shared.service import logs

    logs.configure()
    rows = cohorts.frame(300).astype(object)
    rows.loc[0, ["mrn", "chol"]] = "MARKER-ID", 987654.125  # a maximum
    rows.loc[1, "chol"] = -876543.25  # and a minimum
    rows["sparse"] = [765432.5] + [0] * 299
    features = cohorts.FEATURES | {"sparse": {"type": "number"}}
    studies = [
        cohorts.study(features=features),
        cohorts.study(features=features, recipe="paper-mixup", training={"local_epochs": 1}),
    ]
    one_site(stack, rows, patient_id="mrn")
    runs = [stack.finish(study) for study in studies]
    assert [run.state for run in runs] == ["finished"] * 2

    for column in ("age", "smoker", "sex", "outcome", None):
        spoilt = rows.copy()
        if column:
            spoilt.loc[5:12, column] = "MARKER-CELL"
        cohorts.write_site(stack.folder / "north", spoilt, patient_id="mrn")
        if not column:  # no header, so that patients' values stand where names should
            spoilt.to_csv(stack.folder / "north" / "rows.csv", header=False)
        runs.append(stack.finish(studies[0]))
        assert runs[-1].state == "failed"
    cohorts.write_site(stack.folder / "north", rows, patient_id="mrn")
    monkeypatch.setattr(Gate, "answer", lambda *_: float("MARKER-IN-A-LIBRARYS-ERROR"))
    assert "internal error (ValueError)" in stack.finish(studies[0]).error

    node_token = (stack.folder / "north/state/node.token").read_text()
    logged = "".join(capfd.readouterr())
    assert "task refused" in logged and node_token not in logged and stack.token not in logged
    everything = [logged.encode(), *(message for _, message in received)]
    everything += [path.read_bytes() for path in (stack.folder / "aggregator").iterdir()]
    everything += [stack.http.get(f"/v1/runs/{run.id}/report").content for run in runs]
    everything.append(stack.http.get("/metrics").content)
    markers = [b"MARKER", b"P0-17"]
    for value in (987654.125, -876543.25, 765432.5):
        markers += [str(abs(value)).encode(), struct.pack("<d", value), struct.pack("<f", value)]
        markers += [struct.pack("<q", int(value * 2**24)), str(value / 240)[:9].encode()]
    assert not [marker for marker in markers if any(marker in blob for blob in everything)]


@pytest.mark.parametrize("scaling", ["federation-zscore", "site-minmax"])
def test_prediction_uses_the_sites_calibration_and_needs_no_aggregator(stack, tmp_path, scaling):
    rows = cohorts.frame(300)
    local = rows.assign(chol=rows.chol / 40).rename(columns={"chol": "Chol mmol"})
    node = one_site(stack, local, columns={"chol": {"from": "Chol mmol", "scale": 40}})
    run = stack.finish(cohorts.quick({"scaling": scaling}))
    stack.stop("aggregator")
    stack.stop("north")
    node = stack.node("north", connected=False)
    predictions = node.predict(json.loads(local.to_json(orient="records")))
    expected = load_model(tmp_path / f"north/state/models/{run.id}.zip").predict_proba(
        rows, "north"
    )
    np.testing.assert_allclose([one.risk for one in predictions], expected[:, 1], atol=1e-6)
    assert expected[:, 1].mean() == pytest.approx(rows.outcome.mean(), abs=0.03)

    patient = {"AGE": "61", "Chol mmol": None, "smoker": "yes", "sex": "Male"}
    assert 0 < node.predict([patient])[0].risk < 1
    for change, fault in [
        ({"AGE": 610}, "outside 18 to 110 years"),
        ({"AGE": "old"}, "not numbers"),
        ({"sex": "x"}, "not among the study's"),
    ]:
        with pytest.raises(InputError, match=fault):
            node.predict([patient | change])
    with pytest.raises(InputError, match='no "Chol mmol"'):
        node.predict([{"age": 61, "chol": 200, "smoker": 1, "sex": "male"}])


def test_every_route_of_the_node_but_the_probes_needs_its_token(stack):
    with httpx.Client(base_url=one_site(stack).url, verify=False) as http:
        for path, operations in http.get("/openapi.json").json()["paths"].items():
            for method in operations:
                headers = {"Authorization": f"Bearer {stack.token}"}
                status = http.request(
                    method, path.replace("{id}", "0"), headers=headers
                ).status_code
                assert status == (200 if path in ("/healthz", "/readyz") else 401), path
