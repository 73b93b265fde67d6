"""`rarefed runs …`"""

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rarefed.commands import findings, output
from rarefed.commands.options import Json, Out, StudyFile, Token, Url, aggregator, group

if TYPE_CHECKING:
    from rarefed.client import Client
    from rarefed_shared import views

app = group("Start runs, follow them and fetch their results.")

Id = Annotated[str, typer.Argument(metavar="ID", help="The run's id.")]
Site = Annotated[str, typer.Argument(metavar="SITE", help="The site's name.")]
Wait = Annotated[bool, typer.Option("--wait", help="Follow the run until it stops.")]
Version = Annotated[
    int | None, typer.Option(min=1, help="Of the result. Each time a run finishes, it makes one.")
]


def _report(client: Client, run: views.Run, wait: bool, as_json: bool) -> None:
    if wait:
        output.say(f"Following run {run.id}. Ctrl-C stops following, not the run.")
        with output.progress() as show:
            run = client.wait(run.id, lambda e: show(e) if e.round >= run.round else None)
    findings.show_run(run, as_json)
    if wait and run.state != "finished":
        raise typer.Exit(1)


@app.command()
def start(
    study: StudyFile,
    wait: Wait = False,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Start a run. Without --wait or --json, print only its id."""
    client = aggregator(url, token)
    run = client.start(study)
    if wait or as_json:
        _report(client, run, wait, as_json)
    else:
        print(run.id)


@app.command("list")
def list_runs(
    limit: Annotated[int, typer.Option(min=1, help="How many to show.")] = 200,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """List runs, newest first."""
    output.listing(
        islice(aggregator(url, token).runs(), limit),
        as_json,
        id=lambda run: run.id,
        study=lambda run: run.name,
        state=lambda run: run.state,
        round=lambda run: f"{run.round}/{run.rounds}",
        started=lambda run: run.created_at,
        waiting_for=lambda run: ", ".join(run.waiting_for),
    )


@app.command()
def show(
    run_id: Id,
    version: Version = None,
    wait: Wait = False,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Show a run's state and results."""
    client = aggregator(url, token)
    _report(client, client.run(run_id, version), wait and not version, as_json)


@app.command()
def extend(
    run_id: Id,
    rounds: Annotated[int, typer.Option(help="How many rounds to add.")],
    wait: Wait = False,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Train a run's model for more rounds."""
    client = aggregator(url, token)
    _report(client, client.extend(run_id, rounds), wait, as_json)


@app.command()
def cancel(run_id: Id, as_json: Json = False, url: Url = None, token: Token = None) -> None:
    """Stop a run. It can be resumed."""
    findings.show_run(aggregator(url, token).cancel(run_id), as_json)


@app.command()
def resume(
    run_id: Id, wait: Wait = False, as_json: Json = False, url: Url = None, token: Token = None
) -> None:
    """Go on with a failed or cancelled run from its last committed step."""
    client = aggregator(url, token)
    _report(client, client.resume(run_id), wait, as_json)


@app.command()
def drop(
    run_id: Id, site: Site, as_json: Json = False, url: Url = None, token: Token = None
) -> None:
    """Go on without a site."""
    findings.show_run(aggregator(url, token).drop(run_id, site), as_json)


@app.command()
def score(
    run_id: Id,
    site: Site,
    wait: Wait = False,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Score a finished model at a site that did not train it: as it is, then recalibrated."""
    client = aggregator(url, token)
    _report(client, client.score_at(run_id, site), wait, as_json)


@app.command()
def compare(
    first: Annotated[str, typer.Argument(metavar="A", help="A finished run's id.")],
    second: Annotated[str, typer.Argument(metavar="B", help="Another's.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a page with plots.")
    ] = None,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Show A's figures less B's, paired by patient, and both models' net benefit."""
    client = aggregator(url, token)
    compared = client.compare(first, second)
    if as_json:
        print(compared.model_dump_json(indent=1))
    else:
        findings.show_comparison(compared)
    if out:
        out.write_bytes(client.comparison_report(first, second))
        output.say(f"Report: {out}")


@app.command()
def export(
    run_id: Id, out: Out, version: Version = None, url: Url = None, token: Token = None
) -> None:
    """Write result.json, model/, model.onnx and report.html, all of one version."""
    for note in aggregator(url, token).export(run_id, out, version):
        output.say(note)
    output.say(f"Report: {out / 'report.html'}")


@app.command()
def delete(run_id: Id, url: Url = None, token: Token = None) -> None:
    """Delete a run that is not active, with its model."""
    aggregator(url, token).delete(run_id)
    output.say(f"Deleted run {run_id}.")
