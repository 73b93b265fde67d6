"""`rarefed node …`: the site operator's tools."""

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rarefed.commands import findings, options, output
from rarefed.commands.options import Json, Token, Url
from rarefed_shared.errors import InputError

if TYPE_CHECKING:
    from rarefed.client import NodeClient

app = options.group("Run and look after a hospital's node.")

SiteFile = Annotated[Path, typer.Argument(metavar="SITE_FILE", help="A site file, or a table.")]
Id = Annotated[str, typer.Argument(metavar="ID", help="From `rarefed node studies`.")]
State = Annotated[
    Path | None,
    typer.Option(
        envvar="RAREFED_STATE", metavar="DIR", help="The node's state folder. Or --url and --token."
    ),
]
Join = Annotated[
    str | None, typer.Option(envvar="RAREFED_JOIN", metavar="TOKEN", help="The site's invitation.")
]
Addresses = Annotated[
    list[str] | None,
    typer.Option(
        "--aggregator",
        envvar="RAREFED_AGGREGATOR",
        metavar="HOST:PORT",
        help="Dial this instead of the invitation's address. Repeatable.",
    ),
]
Proxy = Annotated[
    str | None,
    typer.Option(
        envvar="RAREFED_PROXY", metavar="URL", help="An HTTP CONNECT proxy. Default: HTTPS_PROXY."
    ),
]


def _node(state: Path | None, url: str | None, token: str | None) -> NodeClient:
    from rarefed.client import DEFAULT_NODE_URL, NodeClient

    if not (state or token):
        raise InputError("Name the node's state folder with --state, or give --url and --token.")
    return NodeClient.of_state(state) if state else NodeClient(url or DEFAULT_NODE_URL, token)


@app.command()
def serve(
    site_file: Annotated[
        Path,
        typer.Argument(
            metavar="SITE_FILE", envvar="RAREFED_SITE_FILE", help="A site file, or a table."
        ),
    ],
    state: options.State,
    join: Join = None,
    join_file: Annotated[
        Path | None, typer.Option(envvar="RAREFED_JOIN_FILE", help="A file with the invitation.")
    ] = None,
    addresses: Addresses = None,
    proxy: Proxy = None,
    http_host: options.HttpHost = "127.0.0.1",
    http_port: options.HttpPort = 8001,
    tls_cert: options.TlsCert = None,
    tls_key: options.TlsKey = None,
    behind_proxy: options.BehindProxy = False,
) -> None:
    """Serve a site. The first start joins, and writes node.token in --state for the node's API."""
    from rarefed_node import service
    from rarefed_shared.service import logs
    from rarefed_shared.service.lifetime import run_until_signal
    from rarefed_shared.service.serving import HttpOptions

    logs.configure()
    if join_file and join_file.is_file():
        join = join or join_file.read_text("utf-8-sig", "replace")
    http = HttpOptions(http_host, http_port, tls_cert, tls_key, behind_proxy)
    settings = service.Options(site_file, state, join, tuple(addresses or ()), proxy, http)
    run_until_signal(service.serve(settings))


@app.command()
def check(site_file: SiteFile, study: options.StudyFile, as_json: Json = False) -> None:
    """List every problem of the site's data with a study. It needs no running node."""
    from rarefed_node import site_file as site_files
    from rarefed_node.control.check import check as check_site
    from rarefed_node.control.check import plan_for
    from rarefed_shared import documents
    from rarefed_shared.study import Study

    site, asked = site_files.load(site_file), documents.load(Study, study)
    verdict = output.once_written(lambda: check_site(site, plan_for(asked)))
    if as_json:
        print(verdict.model_dump_json(indent=1))
    else:
        if verdict.columns:
            classes = ", ".join(f"{name} {count:,}" for name, count in verdict.class_counts.items())
            others = {
                **{f"excluded by {words}": count for words, count in verdict.excluded.items()},
                "gathered into another": verdict.gathered_rows,
                "blank": verdict.blank_rows,
                "of titles or labels": verdict.heading_rows - 1,
            }
            rest = "".join(f"; {count:,} {what}" for what, count in others.items() if count > 0)
            print(
                f"{verdict.rows:,} rows ({classes}); {verdict.without_outcome:,} without an outcome"
                f"{rest}\n"
            )
            rows = [
                [c.name, c.source or "(absent)", c.gaps, c.out_of_range] for c in verdict.columns
            ]
            output.table(["column", "read from", "gaps", "of which out of range"], rows)
            print()
        for kind, lines in (("Warning", verdict.warnings), ("Problem", verdict.problems)):
            for line in lines:
                print(f"{kind}: {line}")
        print("Ready for this study." if verdict.ok else "Not ready for this study.")
    raise typer.Exit(0 if verdict.ok else 1)


@app.command()
def doctor(
    state: State = None,
    join: Join = None,
    addresses: Addresses = None,
    proxy: Proxy = None,
    as_json: Json = False,
) -> None:
    """Find the step at which the connection to the aggregator fails."""
    import json

    from rarefed_node.link.doctor import examine
    from rarefed_node.link.identity import Identity
    from rarefed_shared.wire.invitation import Invitation

    credential = (state and Identity.load(state)) or (join and Invitation.from_token(join))
    if not credential:
        raise InputError("Give --state of a node that has joined, or its invitation with --join.")
    examined = {
        one: list(examine(credential, one, proxy)) for one in addresses or credential.addresses
    }
    if as_json:
        print(
            json.dumps({one: [step._asdict() for step in steps] for one, steps in examined.items()})
        )
    for address, steps in examined.items() if not as_json else ():
        rows = [[step.step, "ok" if step.ok else "FAILED", step.detail] for step in steps]
        output.table([address, "", ""], rows)
    raise typer.Exit(0 if any(steps[-1].ok for steps in examined.values()) else 1)


@app.command()
def status(
    state: State = None, as_json: Json = False, url: Url = None, token: Token = None
) -> None:
    """Show the link and the work in hand."""
    current = _node(state, url, token).status()
    if as_json:
        print(current.model_dump_json(indent=1))
        return
    print(f"{current.site or 'Not enrolled'}: {current.link}{' (paused)' * current.paused}")
    if (budget := current.budget) and (budget.spent or budget.reserved or budget.left is not None):
        left = "no limit" if budget.left is None else f"{budget.left:g} left"
        print(f"Privacy budget, in ε: {budget.spent:g} spent, {budget.reserved:g} reserved, {left}")
    if current.site_file_problem:
        print(f"No work is done until this is mended: {current.site_file_problem}")
    for alarm in current.alarms:
        print(f"ALARM: the aggregator sent a false task in run {alarm.run_id}: {alarm.cause}")
    for work in current.work:
        print(f"Run {work.run_id} ({work.study}), {work.step}: {work.state}")


@app.command()
def studies(
    state: State = None, as_json: Json = False, url: Url = None, token: Token = None
) -> None:
    """List the studies that the site has been asked to run, and spell out the pending ones."""
    asked = list(_node(state, url, token).studies())
    output.listing(
        asked,
        as_json,
        id=lambda one: one.id,
        study=lambda one: one.study.name,
        state=lambda one: one.state,
        last_run=lambda one: one.runs[0].state if one.runs else "",
        rounds_asked=lambda one: one.rounds_asked,
        approved=lambda one: one.rounds_approved,
        fingerprint=lambda one: one.fingerprint or "",
    )
    for one in asked:
        if one.state == "pending" and not as_json:
            print(f"\n{one.id} ({one.study.name}):", *one.unusual, *one.summary, sep="\n  ")


@app.command()
def approve(
    study_id: Id,
    rounds: Annotated[int | None, typer.Option(help="Allow up to this many rounds.")] = None,
    allow_overlap: Annotated[
        bool,
        typer.Option("--allow-overlap", help="Hold back no change from the next run."),
    ] = False,
    state: State = None,
    url: Url = None,
    token: Token = None,
) -> None:
    """Approve a study and its sites, exactly as they were shown."""
    one = _node(state, url, token).approve(study_id, rounds, allow_overlap)
    output.say(
        f"Approved {one.study.name}"
        + f" for up to {one.rounds_approved} rounds"
        * (one.study.goal == "train" and not one.run_id)
        + f" for run {one.run_id}" * bool(one.run_id)
        + "."
    )


@app.command()
def reject(
    study_id: Id,
    reason: Annotated[str, typer.Option(help="The coordinator will see this.")],
    state: State = None,
    url: Url = None,
    token: Token = None,
) -> None:
    """Refuse a study, also one that was approved before."""
    output.say(f"Rejected {_node(state, url, token).reject(study_id, reason).study.name}.")


@app.command()
def pause(state: State = None, url: Url = None, token: Token = None) -> None:
    """Stop work and send no more results until `resume`."""
    _node(state, url, token).pause()
    output.say("Paused. Runs that need this site will wait.")


@app.command()
def resume(state: State = None, url: Url = None, token: Token = None) -> None:
    """Go on after a pause."""
    _node(state, url, token).resume()
    output.say("Resumed.")


@app.command()
def ledger(
    run: Annotated[str | None, typer.Option(metavar="ID", help="Only this run's entries.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Only the newest so many.")] = None,
    state: State = None,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """List everything that the node has sent, newest first. --json adds the readable figures."""
    output.listing(
        islice(_node(state, url, token).ledger(run), limit),
        as_json,
        at=lambda entry: entry.at,
        run=lambda entry: entry.run_id or "",
        kind=lambda entry: entry.kind,
        masked=lambda entry: "masked" * entry.masked,
        bytes=lambda entry: entry.bytes,
        sha256=lambda entry: entry.sha256[:16],
    )


@app.command()
def results(
    run_id: Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")],
    state: State = None,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Show the site's own figures for a run, including those that it may not publish."""
    own = _node(state, url, token).results(run_id)
    if as_json:
        output.listing(own, as_json)
    for one in own:
        print(f"Run {one.run_id} ({one.study}) after {one.round} rounds. These stay at the site.")
        findings.show_groups(one.performance)


@app.command()
def models(
    state: State = None, as_json: Json = False, url: Url = None, token: Token = None
) -> None:
    """List the models that the node has received."""
    output.listing(
        _node(state, url, token).models(),
        as_json,
        run=lambda model: model.run_id,
        study=lambda model: model.study,
        round=lambda model: model.round,
        received=lambda model: model.received_at,
    )
