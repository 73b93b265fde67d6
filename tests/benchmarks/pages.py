"""How long the pages take to show a large federation's history."""

import tempfile
import time
from contextlib import closing
from pathlib import Path

from rarefed_aggregator.run import commands
from rarefed_node.control import ledger
from rarefed_node.control.store import Store
from rarefed_shared.model.file import Model
from tests.benchmarks import harness
from tests.support import browser, cohorts, services
from tests.support.waiting import until

SITES, RUNS, ENTRIES = 400, 1000, 100_000


def _with_many_sites(stack, finished):
    """The finished run again, with one real site's results under every name."""
    store = stack.service.leading.coordinator.store
    run, names = store.get(finished.id), tuple(f"site {n}" for n in range(SITES))
    change = commands.start("f" * 12, run.study, dict.fromkeys(names, ""), run.created_at, "")
    spread = {
        key: dict.fromkeys(names, getattr(run, key)["north"])
        for key in ("flows", "results", "rounds_trained")
    }
    plan = run.training.model_copy(update={"roster": names})
    change.run = run.model_copy(update=spread | {"id": "f" * 12, "commits": 0, "training": plan})
    change.model, change.is_version = Model.from_archive(store.model(run.id, 1)), True
    store.commit(change)


def _lengthen_ledger(folder, run_id):
    with closing(Store(folder / "node.db")) as store, store.transaction() as db:
        rows = db.execute("SELECT * FROM ledger WHERE run_id = ?", (run_id,)).fetchall()
        for n in range(ENTRIES):
            row, content = rows[n % len(rows)], [memoryview(b"sent")]
            own = run_id if n % 10 == 0 else f"{n // 100:012x}"
            ledger.record(db, own, row["kind"], content, row["figures"], row["masked"])


def _history(stack):
    client = stack.federation(sizes={"south": 300})
    north = stack.node("north", cohorts.frame(400, 5))
    finished = stack.finish(cohorts.study())
    names = [client.invite(f"site {n}").name for n in range(SITES - 2)]
    _with_many_sites(stack, finished)
    for seed in range(RUNS):
        waiting = client.start(cohorts.quick(seed=seed, federation={"sites": ["north", *names]}))
        until(lambda run=waiting: next(north.ledger(run.id), None))
        if seed < RUNS - 1:
            client.cancel(waiting.id)
    stack.stop("north")
    _lengthen_ledger(stack.folder / "north/state", finished.id)
    stack.node("north")
    return finished.id, waiting.id


def pages(_):
    """Each page with 400 sites, 1,000 runs and 100,000 ledger entries."""
    with tempfile.TemporaryDirectory() as folder, services.Stack(Path(folder)) as stack:
        finished, waiting = _history(stack)
        with browser.opened() as context:
            dashboard = browser.sign_in(context, stack.client.url, stack.token, "new")
            hospital = browser.at_node(context, stack.folder / "north", "check")
            for page, place, words in (
                (dashboard, "tokens", "(you)"),
                (dashboard, "runs", "Older"),
                (dashboard, "sites", "site 397"),
                (dashboard, f"run/{waiting}", "Go on without site 397"),
                (dashboard, f"run/{'f' * 12}", "TRIPOD"),
                (dashboard, f"compare/{'f' * 12}/{finished}", "AUROC at site 399"),
                (dashboard, "audit", "Older"),
                (hospital, "studies", "Older"),
                (hospital, "ledger", "Older"),
                (hospital, f"ledger/all/{finished}", "messages left"),
                (hospital, "ledger", "messages left"),
            ):
                page.bring_to_front()
                began = time.perf_counter()
                page.evaluate("(place) => (location.hash = place)", place)
                page.wait_for_function("(w) => document.body.innerText.includes(w)", arg=words)
                harness.report(f"#{place}: {words}", "", f"{time.perf_counter() - began:.2f} s")
                page.evaluate("location.hash = 'elsewhere/1'")
            began = time.perf_counter()
            page.evaluate("location.hash = 'ledger'")
            with hospital.expect_download(timeout=120_000) as download:
                browser.press(hospital, "Download for an auditor")
            size = download.value.path().stat().st_size >> 20
            harness.report(f"The ledger as {size} MB", "", f"{time.perf_counter() - began:.2f} s")
