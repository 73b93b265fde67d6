"""Whole runs through the real services."""

import itertools
import time
from pathlib import Path

import numpy as np
import psutil

from rarefed_aggregator.pages.report import render
from rarefed_shared import documents, views
from rarefed_shared.study import Study
from tests.benchmarks import harness, rivals
from tests.benchmarks.harness import finish, paper_study, ratio, report, round_seconds
from tests.support import real_data
from tests.support.processes import rarefed

SEEDS = itertools.count(1)  # every run has its own, so that nothing is answered from a cache


def idle(rounds, masking=True, width=128):
    """Rounds of one batch."""
    training = {"rounds": rounds, "local_steps": 1, "hidden": [width, width], "learning_rate": 1e-3}
    return paper_study(training, federation={"masking": masking}, seed=next(SEEDS))


def peak_bytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def job_seconds(client):
    return harness.median_seconds(lambda: finish(client, paper_study(seed=next(SEEDS))), 1)


def default_seconds(client):
    keys = paper_study().model_dump(include={"name", "target", "features"})
    return harness.median_seconds(lambda: finish(client, keys | {"seed": next(SEEDS)}), 1)


def job(peers):
    """The paper's job, from submit to finish, and peak memory."""
    with harness.paper_services() as (fleet, client):
        start = time.perf_counter()
        finish(client, paper_study())
        first = time.perf_counter() - start
        ours = np.median([job_seconds(client) for _ in range(5)])
        node, server = (peak_bytes(fleet.processes[n].pid) / 1e6 for n in ("site-1", "aggregator"))
    ratio("The paper's job: plain torch loop / Rarefed", harness.torch_loop()[0], ours)
    report("  the first run after the services start", f"{first:.3g} s")
    report("  peak memory of a node, and of the aggregator", f"{node:.0f}, {server:.0f} MB")
    for peer, environment in peers.items():
        theirs = rivals.run(peer, environment, 128, 20, 5)
        ratio(f"The paper's job: {peer} / Rarefed", theirs.seconds, ours)
        if peer == "flare":
            ratio("  peak memory of a site", theirs.site_bytes / 1e6, node, "MB")
            ratio("  peak memory of the server", theirs.server_bytes / 1e6, server, "MB")


def against(checkout):
    """This code and that of another checkout, taking turns on the same jobs."""
    jobs = {
        "The paper's job": (21, job_seconds),
        "The default recipe on its rows": (9, default_seconds),
        "An idle round": (7, lambda client: round_seconds(client, idle(60))),
        "An idle round of 25 MB": (2, lambda c: round_seconds(c, idle(5, True, harness.WIDE))),
    }
    with harness.paper_services() as (_, ours), harness.paper_services(checkout) as (_, theirs):
        for name, (turns, timed) in jobs.items():
            here, there = np.median([(timed(ours), timed(theirs)) for _ in range(turns)], axis=0)
            ratio(f"{name}: this code / the checkout", 1e3 * here, 1e3 * there, "ms")


def cold(_):
    """`rarefed simulate` of the paper's job, from the shell."""
    folder = harness.paper_job()
    (folder / "study.yaml").write_text(documents.to_yaml(paper_study()))
    sites = [f"--site={site}={folder / site}.csv" for site in harness.PAPER_ROWS]
    command = ("simulate", folder / "study.yaml", *sites, "--out", folder / "out")
    ours = harness.median_seconds(lambda: rarefed(*command), 3)
    ratio("Cold start: torch loop with imports / `rarefed simulate`", harness.torch_loop()[1], ours)


def rounds(peers):
    """Rounds with next to no training, masked and not, with a small model and one of 25 MB."""
    with harness.paper_services() as (_, client):
        small, large = (
            {flag: 1e3 * round_seconds(client, idle(count, flag, width)) for flag in (True, False)}
            for count, width in ((200, 128), (6, harness.WIDE))
        )
    for name, ours in (("An idle round", small), ("An idle round of 25 MB", large)):
        report(f"{name}: masked", f"{ours[True]:.3g} ms", f"unmasked {ours[False]:.3g} ms")
    for peer, environment in peers.items():
        theirs = (
            1e3 * rivals.run(peer, environment, 128, 0, 8 if peer == "flare" else 3).round_seconds
        )
        ratio(f"An idle round: {peer} / Rarefed masked", theirs, small[True], "ms")
    if "flare" in peers:
        theirs = 1e3 * rivals.run("flare", peers["flare"], harness.WIDE, 0, 5).round_seconds
        ratio("An idle round of 25 MB: flare / Rarefed unmasked", theirs, large[False], "ms")
        ratio("An idle round of 25 MB: flare / Rarefed masked", theirs, large[True], "ms")


def sites(_):
    """Round time and the aggregator's memory as sites grow."""
    for count in (25, 100, 400):
        table = harness.scratch() / "sites.csv"
        frame = harness.rows_like_the_papers(50 * count, 0)
        frame.assign(site=np.arange(len(frame)) % count).to_csv(table, index=False)
        with harness.simulated(paper_study(), table, "site") as (federation, client, _):
            clear, masked = (1e3 * round_seconds(client, idle(5, flag)) for flag in (False, True))
            memory = peak_bytes(federation._hosts["aggregator"].pid) / 1e6
        detail = (
            f"{clear / count:.2g} ms a site; masked {masked:.0f} ms; aggregator {memory:.0f} MB"
        )
        report(f"An idle round at {count} sites, unmasked", f"{clear:.0f} ms", detail)


def hospitals(_):
    """The stroke trial by hospital, with the default recipe and masking."""
    study, table = real_data.EXAMPLES / "stroke-trial.yaml", real_data.folder("ist") / "ist.csv.gz"
    out, start = harness.scratch() / "hospitals", time.perf_counter()
    rarefed(
        "simulate", study, "--table", table, "--site-column", "HOSPNUM", "--out", out, timeout=None
    )
    run = views.Run.model_validate_json((out / "result.json").read_bytes())
    detail = (
        f"{len(run.sites)} sites, {len(run.left_out)} left out; AUROC {run.within_site_auroc:.3f}"
    )
    report("The stroke trial by hospital", f"{time.perf_counter() - start:.0f} s", detail)
    report("  rendering its report", f"{harness.median_seconds(lambda: render(run, []), 3):.2f} s")


def regression(_):
    """A logistic regression on the stroke trial's four largest countries, submit to finish."""
    study, frame = (
        documents.load(Study, real_data.EXAMPLES / "stroke-trial.yaml"),
        real_data.stroke_table(),
    )
    frame = frame[frame.COUNTRY.isin(frame.COUNTRY.value_counts().index[:4])]
    frame.to_csv(table := harness.scratch() / "countries.csv", index=False)
    keys = study.model_dump(include={"name", "target", "features"}) | {"recipe": "regression"}
    firth = keys | {"training": {"firth": True}}  # the type of stroke separates a small group
    keys["features"] = {name: one for name, one in keys["features"].items() if name != "STYPE"}
    with harness.simulated(Study(**firth), table, "COUNTRY", "default") as (_, client, _):
        start = time.perf_counter()
        run = finish(client, keys)
        first = time.perf_counter() - start
        later = harness.median_seconds(lambda: finish(client, keys | {"seed": next(SEEDS)}), 7)
        corrected = harness.median_seconds(lambda: finish(client, firth | {"seed": next(SEEDS)}), 3)
    size = f"{run.regression.rows:,} rows, {len(run.coefficients)} terms"
    report("A regression with its test figures", f"{later:.2f} s", size)
    report("  the first run after the services start", f"{first:.2f} s")
    report("  with the type of stroke and Firth's correction", f"{corrected:.2f} s")


def soak(_):
    """Memory and file descriptors over 5,000 masked rounds."""
    with harness.paper_services() as (fleet, client):
        watched = {
            name: psutil.Process(fleet.processes[name].pid) for name in ("aggregator", "site-1")
        }

        def sample(event):
            if event.type == "round" and event.round in (500, 2500, 5000):
                for name, process in watched.items():
                    memory, files = process.memory_info().rss / 1e6, process.num_fds()
                    report(
                        f"Round {event.round}: {name}", f"{memory:.1f} MB", f"{files} descriptors"
                    )

        assert client.wait(client.start(idle(5000)).id, sample).round == 5000
