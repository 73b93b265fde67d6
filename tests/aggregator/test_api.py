"""The control plane, over real HTTP, with real nodes behind it."""

import json
import re

import httpx
import pytest
from sklearn.metrics import roc_auc_score

from rarefed import NodeClient, RarefedError, load_model
from rarefed.simulation.in_process import federate
from rarefed_aggregator import coordinator, driver
from rarefed_shared import documents
from rarefed_shared.errors import ConflictError, InputError, NotFoundError
from tests.support import cohorts, figures
from tests.support.waiting import until

LONG = {"rounds": 50_000}


def test_a_run_from_start_to_export(stack, tmp_path):
    client = stack.federation()
    started = stack.http.post("/v1/runs", content=documents.to_yaml(cohorts.quick()))
    assert started.status_code == 201
    events = []
    run = client.wait(started.json()["id"], events.append)
    assert (run.state, run.round, run.masked, run.sites["north"].rows) == ("finished", 3, True, 300)
    assert run.model_sha256 == federate(cohorts.quick(), cohorts.cohorts(), 5)[0].model_sha256
    assert [event.round for event in events if event.type == "round"] == [1, 2, 3]
    assert [event.message for event in client.events(run.id, events[-2].id)] == ["finished"]

    extended = client.wait(client.extend(run.id, 2).id)
    assert extended.round == 5 and extended.model_sha256 != run.model_sha256
    rounds = list(client.rounds(run.id))
    assert [one.round for one in rounds] == [1, 2, 3, 4, 5] and rounds[-1].loss < rounds[0].loss
    assert all(0.6 < site.metrics.auroc < 1 for one in rounds[2:] for site in one.sites.values())

    assert client.export(run.id, tmp_path / "out") == []
    written = {path.name for path in (tmp_path / "out").iterdir()}
    assert written == {"result.json", "model", "model.onnx", "report.html"}
    metrics = stack.http.get("/metrics").text
    assert "rarefed_rounds_total 5.0" in metrics and "rarefed_sites_online 3.0" in metrics
    assert 'rarefed_certificate_expiry_timestamp_seconds{site="west"}' in metrics


def test_cancel_resume_and_delete(stack):
    client = stack.federation()
    run = client.start(cohorts.quick(LONG))
    until(lambda: client.run(run.id).round >= 2)
    with pytest.raises(ConflictError, match="Cancel it first"):
        client.delete(run.id)
    stopped = client.cancel(run.id)
    assert client.wait(run.id).model_sha256 == stopped.model_sha256
    until(lambda: not stack.nodes["north"].status().work)
    client.resume(run.id)
    until(lambda: client.run(run.id).round > stopped.round)
    client.cancel(run.id)
    client.delete(run.id)
    assert stack.http.get(f"/v1/runs/{run.id}").status_code == 404
    actions = [entry.action for entry in client.audit() if entry.subject == run.id]
    assert actions == ["start run", "cancel run", "resume run", "cancel run", "delete run"]


def test_a_run_waits_for_a_named_site_and_says_so(stack):
    client = stack.federation(sizes={"north": 100, "south": 100})
    client.invite("late")
    study = cohorts.quick(federation={"sites": ["north", "south", "late"]})
    first, second = client.start(study), client.start(study)
    assert (first.state, first.waiting_reasons) == ("waiting", {"late": "not connected"})
    assert client.wait(client.drop(first.id, "late").id).left_out.keys() == {"late"}
    stack.node("late", cohorts.frame(100, 7))
    assert client.wait(second.id).sites["late"].rows == 100
    with pytest.raises(InputError, match="Not invited, or revoked: typo"):
        client.start(cohorts.quick(federation={"sites": ["typo"]}))


def test_many_slow_sites_are_not_named_again_at_each_answer(stack, monkeypatch):
    monkeypatch.setattr(driver, "SLOW_SECONDS", 0)
    client, events = stack.federation(sizes={f"s{n}": 60 for n in range(7)}), []
    client.wait(client.start(cohorts.quick()).id, events.append)
    told = [one.message for one in events if one.type == "waiting"]
    assert "waiting for more than 5 sites (still at work, or on a slow link)" in told
    assert 1 < max(message.count("still at work") for message in told) <= 5


def test_a_deadline_goes_on_with_min_sites_and_the_missing_site_rejoins(stack):
    client = stack.federation()
    study = cohorts.quick(LONG, federation={"min_sites": 2, "deadline_seconds": 1})
    run = client.start(study)
    until(lambda: client.run(run.id).round)
    stack.stop("west")
    until(lambda: list(client.rounds(run.id))[-1].missing == ["west"])
    stack.node("west")
    until(lambda: list(client.rounds(run.id))[-1].missing == [])


def test_a_short_run_is_not_stuck_behind_a_long_one(stack):
    client = stack.federation()
    long = client.start(cohorts.quick(LONG))
    assert stack.finish(cohorts.quick()).state == "finished"
    assert client.run(long.id).state == "running" and client.run(long.id).round >= 2


def test_a_finished_model_is_scored_and_calibrated_at_a_new_site(stack):
    client = stack.federation()
    run = stack.finish(cohorts.quick())
    newcomer = stack.node("east", cohorts.frame(900, 8, intercept=0.5))
    scored = client.wait(client.score_at(run.id, "east").id)
    east = scored.sites["east"]
    assert east.external and (east.training_rows, east.test_rows, east.rounds_trained) == (
        0,
        900,
        0,
    )
    client.export(run.id, stack.folder / "shipped", version=1)
    rows, model = cohorts.frame(900, 8, intercept=0.5), load_model(stack.folder / "shipped")
    risk = model.predict_proba(rows)[:, 1]
    assert east.metrics.auroc == pytest.approx(roc_auc_score(rows.outcome, risk))
    assert east.metrics.observed_expected == pytest.approx(rows.outcome.sum() / risk.sum())
    recalibrated = east.performance.recalibrated
    assert east.metrics.observed_expected > 1.5 and not east.performance.model.by_construction
    assert 0.98 < recalibrated.metrics.observed_expected < 1.02 and recalibrated.by_construction
    page = stack.http.get(f"/v1/runs/{run.id}/report").text
    assert re.findall(r"(\d+) occurred", page) == [f"{100 * east.metrics.observed_expected:.0f}"]
    assert (scored.model_sha256, scored.pooled) == (run.model_sha256, run.pooled)
    assert [model.run_id for model in newcomer.models()] == [run.id]

    stack.node("tiny", cohorts.frame(10, 9))
    refused = client.wait(client.score_at(run.id, "tiny").id)
    assert refused.state == "finished" and "tiny did not score the model" in refused.warnings[-1]


def test_a_finished_result_never_changes_and_an_export_is_of_one_version(stack, tmp_path):
    client = stack.federation()
    first = stack.finish(cohorts.quick())
    stack.node("east", cohorts.frame(300, 8))
    scored = client.wait(client.score_at(first.id, "east").id)
    page = stack.http.get(f"/v1/runs/{first.id}/report").text

    client.extend(first.id, 50_000)
    until(lambda: client.run(first.id).round > 10)
    with pytest.raises(ConflictError, match="or name a finished version"):
        client.export(first.id, tmp_path)
    cancelled = client.cancel(first.id)
    assert (cancelled.pooled, cancelled.result_version, "east" in cancelled.sites) == (
        None,
        None,
        False,
    )
    assert client.export(first.id, tmp_path) == [
        "This is version 2. The run has not finished since."
    ]
    assert json.loads((tmp_path / "result.json").read_text()) == scored.model_dump(mode="json")
    assert json.loads((tmp_path / "model/model.json").read_text())["sha256"] == first.model_sha256
    assert (tmp_path / "report.html").read_text() == page
    assert (client.run(first.id, 1), client.run(first.id, 2)) == (first, scored)
    with pytest.raises(NotFoundError, match="has no version 3"):
        client.run(first.id, 3)


def test_adding_rounds_makes_a_new_version_and_the_node_keeps_its_figures_for_each(stack):
    client = stack.federation()
    stack.node("few", figures.with_events(200, 3))
    first = stack.finish(cohorts.quick(test_fraction=None, evaluation={"folds": 3}))
    second = client.wait(client.extend(first.id, 2).id)
    assert [(one.number, one.round) for one in second.result_versions] == [(1, 3), (2, 5)]
    assert client.run(first.id, 1) == first and second.model_sha256 != first.model_sha256
    assert second.sites["few"].metrics.reason_codes["auroc"] == "withheld"
    node = NodeClient.of_state(stack.folder / "few/state")
    own = list(node.results(first.id))
    assert [(one.round, one.sha256) for one in own] == [
        (5, second.model_sha256),
        (3, first.model_sha256),
    ]
    assert own[0].performance.model.class_counts == {"well": 197, "ill": 3}
    assert str(own[0].performance.model.metrics.brier) not in json.dumps(
        [one.figures for one in node.ledger()]
    )
    (north, _) = stack.nodes["north"].results(first.id)
    assert north.performance.model.metrics.auroc == second.sites["north"].metrics.auroc
    with pytest.raises(NotFoundError, match="no figures for this run"):
        list(node.results("0" * 12))


def test_idempotency_keys_paging_and_the_limit_on_active_runs(stack, monkeypatch):
    client = stack.aggregator()
    client.invite("away")
    study = cohorts.quick(federation={"sites": ["away"]})
    ids = [client.start(study, key).id for key in ("a", "b", "a", "c")]
    assert ids[0] == ids[2] and len(set(ids)) == 3
    with pytest.raises(InputError, match="another study"):
        client.start(study.model_copy(update={"seed": 1}), "a")
    first = stack.http.get("/v1/runs?limit=2")
    second = stack.http.get(first.links["next"]["url"])
    assert [run["id"] for run in first.json() + second.json()] == [ids[3], ids[1], ids[0]]
    assert "next" not in second.links
    monkeypatch.setattr(coordinator, "MAX_ACTIVE_RUNS", 3)
    with pytest.raises(ConflictError, match="3 runs are active"):
        client.start(study)


@pytest.mark.parametrize(
    ("body", "status", "detail"),
    [
        ("{", 422, "not valid YAML or JSON"),
        (json.dumps({"name": "x", "featurs": {}}), 422, 'did you mean \\"features\\"'),
        ("x" * (2 << 20), 413, "over the limit of 1 MiB"),
        (cohorts.quick().model_dump_json(), 409, "A run needs a site"),
    ],
    ids=range(4),
)
def test_bad_requests_are_rfc_9457_problems(stack, body, status, detail):
    stack.aggregator()
    response = stack.http.post("/v1/runs", content=body)
    assert (response.status_code, response.json()["status"]) == (status, status)
    assert response.headers["content-type"] == "application/problem+json"
    assert detail in response.text


NEEDS = {
    "viewer": "GET /metrics, GET /v1/whoami, GET /v1/sites, GET /v1/runs, GET /v1/runs/{id}, "
    + ", ".join(
        f"GET /v1/runs/{{id}}/{part}"
        for part in [
            "rounds",
            "events",
            "model",
            "onnx",
            "report",
            "curves",
            "standing",
            "versions",
            "study",
            "compare/{other}",
            "compare/{other}/report",
        ]
    ),
    "operator": "POST /v1/runs, POST /v1/check, DELETE /v1/runs/{id}/sites/{name}, "
    + ", ".join(f"POST /v1/runs/{{id}}/{part}" for part in ["rounds", "cancel", "resume", "sites"]),
    "admin": "DELETE /v1/runs/{id}, POST /v1/sites, DELETE /v1/sites/{name}, GET /v1/tokens, "
    "POST /v1/tokens, DELETE /v1/tokens/{name}, GET /v1/audit",
}


def test_each_route_against_each_role(stack):
    client = stack.aggregator()
    revoked = client.create_token("gone", "admin").token
    client.revoke_token("gone")
    tokens = {role: client.create_token(f"a-{role}", role).token for role in NEEDS}
    needs = {route: role for role, routes in NEEDS.items() for route in routes.split(", ")}
    described = stack.http.get("/openapi.json").json()["paths"]
    routes = {f"{method.upper()} {path}" for path in described for method in described[path]}
    assert routes == {*needs, "GET /healthz", "GET /readyz"}
    with httpx.Client(base_url=client.url, verify=False) as anyone:
        assert anyone.get("/healthz").status_code == anyone.get("/readyz").status_code == 200
        for route, needed in needs.items():
            method, path = re.sub(r"\{\w+\}", "0", route).split()
            assert anyone.request(method, path).status_code == 401, route
            for role, token in {"wrong": "x", "revoked": revoked, **tokens}.items():
                headers = {"Authorization": f"Bearer {token}"}
                status = anyone.request(method, path, headers=headers).status_code
                if role not in NEEDS:
                    assert status == 401, (route, role)
                elif list(NEEDS).index(role) < list(NEEDS).index(needed):
                    assert status == 403, (route, role)
                else:
                    assert status in (200, 404, 422), (route, role)


def test_the_openapi_description_is_complete(stack):
    stack.aggregator()
    text = stack.http.get("/openapi.json").text
    described = json.loads(text)
    assert (
        set(re.findall(r'#/components/schemas/(\w+)"', text))
        <= described["components"]["schemas"].keys()
    )
    for path, operations in described["paths"].items():
        for operation in operations.values():
            assert operation["description"], path
            assert path.endswith("z") or operation["security"], path


def test_the_last_admin_token_cannot_be_revoked(stack):
    with pytest.raises(RarefedError, match="last admin token"):
        stack.aggregator().revoke_token("admin")


@pytest.mark.slow
def test_a_commit_that_fails_pauses_the_run_and_loses_nothing(stack, monkeypatch):
    client = stack.federation()
    undisturbed = stack.finish(cohorts.quick({"rounds": 6}))
    store = stack.service.leading.coordinator.store
    commit, calls = store.commit, iter(range(10**6))

    def unreliable(*arguments):
        number = next(calls)
        if number % 5 == 2:
            raise coordinator.UnavailableError("lost before the commit")
        commit(*arguments)
        if number % 5 == 4:
            raise coordinator.UnavailableError("lost after the commit")

    monkeypatch.setattr(store, "commit", unreliable)
    run = stack.finish(cohorts.quick({"rounds": 6}))
    assert run.model_sha256 == undisturbed.model_sha256
    assert [one.round for one in client.rounds(run.id)] == [1, 2, 3, 4, 5, 6]
