"""Commands and routes, on inputs that are large in ways that the other benchmarks' are not."""

import httpx

from rarefed import NodeClient
from tests.benchmarks import harness, shapes
from tests.benchmarks.federation import idle
from tests.benchmarks.harness import median_seconds, report
from tests.support.processes import SHARED, rarefed


def _routes(service, url, token, run_id):
    with httpx.Client(
        base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=60
    ) as http:
        for path, methods in http.get("/openapi.json").json()["paths"].items():
            route = path.replace("{id}", run_id)
            if "get" in methods and http.get(route).is_success:
                seconds = median_seconds(lambda route=route: http.get(route), 3)
                report(f"  {service}: GET {path}", f"{1e3 * seconds:.0f} ms")


def _command(*arguments, shown=2):
    seconds = median_seconds(lambda: rarefed(*arguments), 1)
    report(f"  rarefed {' '.join(arguments[:shown])}", f"{seconds:.2f} s")


def breadth(_):
    """Routes and commands with a long history, a large ledger and many categories."""
    with harness.paper_services() as (fleet, client):
        for _ in range(100):
            harness.finish(client, idle(1))
        run, state = harness.finish(client, idle(1500)), fleet.folder / "site-1/state"
        token, entries = (
            SHARED["RAREFED_ADMIN_TOKEN"],
            len(list(NodeClient.of_state(state).ledger())),
        )
        print(f"After 101 runs, one of 1,500 rounds, with {entries:,} ledger entries:")
        _routes("aggregator", client.url, token, run.id)
        _routes(
            "node", (state / "http.url").read_text(), (state / "node.token").read_text(), run.id
        )
        login = ("--url", client.url, "--token", token)
        for arguments in (
            ("list",),
            ("show", run.id),
            ("export", run.id, "--out", fleet.folder / "x"),
        ):
            _command("runs", *arguments, *login)
        for name in ("status", "studies", "ledger", "models", "doctor"):
            _command("node", name, "--state", state)
        _command("--help")

    print("With 20,000 rows, and two categories of 1,000 and 300 values:")
    study, _, table, *_ = shapes.written(shapes.many_values)
    folder = table.parent
    _command("draft", table, "--target", "outcome", shown=1)
    _command("node", "check", table, study)
    _command(
        "simulate",
        study,
        "--table",
        table,
        "--site-column=site",
        "--out",
        folder / "codes",
        shown=1,
    )
    _command("predict", folder / "codes", table, shown=1)
    _command("onnx", folder / "codes", "--out", folder / "codes.onnx", shown=1)
