"""Commands that need no running service."""

import signal
import sys
import time
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from rarefed.commands import findings, output
from rarefed.commands.options import Json, Out, StudyFile
from rarefed_shared import extras
from rarefed_shared.errors import InputError

ModelDir = Annotated[Path, typer.Argument(metavar="MODEL_DIR", help="An export, or its model.")]
TableFile = Annotated[Path, typer.Argument(metavar="TABLE", help="A table, or a site file.")]
SiteName = Annotated[
    str | None, typer.Option(metavar="NAME", help="Use this site's own calibration and threshold.")
]


def _named_paths(pairs: list[str]) -> dict[str, Path]:
    from rarefed_shared.study import check_site_name

    paths: dict[str, Path] = {}
    for pair in pairs:
        name, _, path = pair.partition("=")
        if not path or name in paths:
            raise InputError(f'--site takes NAME=PATH with each name once, not "{pair}".')
        try:
            paths[check_site_name(name)] = Path(path).expanduser()
        except ValueError as error:
            raise InputError(f"--site {name}: {error}.") from None
    return paths


def simulate(
    study_file: StudyFile,
    out: Out,
    table: Annotated[Path | None, typer.Option(help="One table with all sites' rows.")] = None,
    site_column: Annotated[str | None, typer.Option(help="Its column of site names.")] = None,
    site: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=PATH", help="A site's table or site file. Repeatable."),
    ] = None,
    min_rows: Annotated[
        int, typer.Option(min=1, help="With --table: leave out sites with fewer rows.")
    ] = 5,
    policy: Annotated[
        Literal["open", "default"],
        typer.Option(help="For bare tables. `default` releases only what real nodes would."),
    ] = "open",
    serve: Annotated[bool, typer.Option("--serve", help="Stay up after the run.")] = False,
    http_port: Annotated[int, typer.Option(min=0, max=65535, help="For --serve.")] = 0,
    as_json: Json = False,
) -> None:
    """Run a study on a real federation on this machine, and export the results."""
    from rarefed.simulation import simulate as simulating
    from rarefed.simulation.federation import local_federation
    from rarefed_shared import documents
    from rarefed_shared.study import Study

    if bool(site) == bool(table) or bool(table) != bool(site_column):
        raise InputError(
            "Give either --table with --site-column, or --site NAME=PATH for each site."
        )
    study, paths = documents.load(Study, study_file), _named_paths(site or [])
    out.mkdir(parents=True, exist_ok=True)
    for number in signal.Signals:
        if number.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
            signal.signal(number, signal.default_int_handler)
    with local_federation(http_port) as federation:
        from rarefed.simulation import sites
        from rarefed_node import site_file

        folder, left_out = federation.folder / "sites", dict[str, str]()
        rules = sites.POLICIES[policy]
        if table and site_column:
            split = partial(
                sites.from_table, study, site_file.load(table), site_column, min_rows, rules, folder
            )
            files, left_out, warnings = output.once_written(split)
        else:
            files = sites.from_files(paths, rules, folder)
            warnings = output.once_written(partial(sites.try_reading, study, files))
        for warning in warnings:
            output.say(f"Warning: {warning}")
        simulating.check_study(study, files)
        output.say(f"Starting an aggregator and {len(files)} nodes over mutual TLS…")
        manual = [n for n, f in files.items() if site_file.load(f).policy.approval == "manual"]
        client = federation.enrol(files, with_api=serve or bool(manual))
        if serve:
            output.say(output.setting(RAREFED_URL=client.url, RAREFED_TOKEN=federation.token))
        for name in files if serve else manual:
            state = files[name].parent
            output.say(f"Node {name}: {(state / 'http.url').read_text()} or --state {state}")
        with output.progress() as show:
            run = simulating.run_study(federation, client, study, show)
        result = simulating.result(client, run.id, files, left_out)
        notes = result.export(out) + [f"Model: {out / 'model'}"] * bool(result.archive)
        findings.show_run(result.run, as_json)
        sys.stdout.flush()
        for line in (*notes, f"Report: {out / 'report.html'}"):
            output.say(line)
        if serve:
            output.say(f"Serving the dashboard at {client.url}. Ctrl-C stops everything.")
        while serve:
            federation.check()
            time.sleep(1)


def generate(
    out: Out,
    sites: Annotated[int, typer.Option(min=1, max=2000)] = 4,
    rows: Annotated[int, typer.Option(min=1, max=10**8, help="At each site.")] = 1000,
    features: Annotated[int, typer.Option(min=8, max=2000)] = 10,
    prevalence: Annotated[float, typer.Option(min=0.0001, max=0.9999)] = 0.1,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Write synthetic cohorts with known true risks, and a study for them."""
    import shlex
    import subprocess

    from rarefed.simulation import synthetic

    synthetic.generate(out, sites, rows, features, prevalence, seed)
    pairs = [f"--site=site-{n}={out / f'site-{n}.csv'}" for n in range(1, min(sites, 8) + 1)]
    command = ["rarefed", "simulate", str(out / "study.yaml"), *pairs, f"--out={out / 'result'}"]
    line = subprocess.list2cmdline(command) if sys.platform == "win32" else shlex.join(command)
    output.say(f"Wrote {sites} sites and study.yaml to {out}. Try:\n{line}")


def draft(
    table: TableFile, target: Annotated[str, typer.Option(metavar="COL", help="The outcome.")]
) -> None:
    """Print a study for a table, to be edited. Likely identifiers are flagged and left out."""
    from rarefed_node import site_file
    from rarefed_node.data.draft import draft as propose

    name = table.name.partition(".")[0] or "study"
    print(output.once_written(lambda: propose(site_file.load(table), target, name)), end="")


def predict(
    model: ModelDir,
    table: TableFile,
    site: SiteName = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Copy this column to the output. Repeatable."),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add each feature's part in the log-odds.")
    ] = False,
) -> None:
    """Print each row's risk and label as CSV."""
    from rarefed.prediction import load_model

    loaded = load_model(model)
    write = partial(loaded.write_csv, table, site, sys.stdout.buffer, keep or (), explain)
    for warning in output.once_written(write):
        output.say(f"Warning: {warning}")
    if (threshold := loaded.threshold(site)) is None:
        output.say("The label is the class whose risk is the largest multiple of its threshold.")
    else:
        output.say(f'The label is "{loaded.classes[1]}" from a risk of {threshold:.1%} up.')


def onnx(
    model: ModelDir,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")],
    site: SiteName = None,
) -> None:
    """Write a model as ONNX, with the federation's calibration or a site's own."""
    from rarefed.prediction import load_model

    out.write_bytes(load_model(model).to_onnx(site))


def paper(
    out: Out,
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The raw files. Missing ones are downloaded.")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, max=10_000, help="Splits to average over.")] = 20,
    only: Annotated[str | None, typer.Option(metavar="table|figures")] = None,
) -> None:
    """Repeat the paper's experiments over many seeds."""
    if only not in (None, "table", "figures"):
        raise InputError("--only takes `table` or `figures`.")
    extras.require("paper", "`rarefed paper`", "sklearn", "matplotlib")
    from rarefed.paper.reproduce import reproduce

    print(reproduce(data or out / "raw", out, seeds, only))
    output.say(f"Wrote the results to {out}.")
