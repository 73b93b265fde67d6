"""`rarefed aggregator …`"""

import os
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from rarefed.commands import options, output

app = options.group("Run and look after the aggregator.")

Database = Annotated[
    str | None,
    typer.Option(envvar="RAREFED_DATABASE", metavar="URL", help="Default: SQLite in --state."),
]


def _secret(variable: str) -> str | None:
    """Secrets are no options, which any user could read in the process list."""
    if file := os.environ.get(f"{variable}_FILE"):
        return Path(file).read_text("utf-8-sig").strip()
    return os.environ.get(variable)


def _pass_on_database_password() -> None:
    if password := _secret("RAREFED_DATABASE_PASSWORD"):
        os.environ["PGPASSWORD"] = password


@app.command()
def serve(
    state: options.State,
    database: Database = None,
    public_host: Annotated[
        list[str] | None,
        typer.Option(
            envvar="RAREFED_PUBLIC_HOST",
            metavar="NAME[:PORT]",
            help="A name that sites dial. Repeatable. Without one, only this machine can join.",
        ),
    ] = None,
    grpc_host: Annotated[
        str | None,
        typer.Option(envvar="RAREFED_GRPC_HOST", help="Default: 0.0.0.0 with a --public-host."),
    ] = None,
    grpc_port: Annotated[
        int, typer.Option(envvar="RAREFED_GRPC_PORT", min=0, max=65535, help="The port sites dial.")
    ] = 7443,
    replica_host: Annotated[
        str | None,
        typer.Option(
            envvar="RAREFED_REPLICA_HOST",
            help="This replica's own address. With it, a standby passes traffic on to the leader.",
        ),
    ] = None,
    http_host: options.HttpHost = "127.0.0.1",
    http_port: options.HttpPort = 8000,
    tls_cert: options.TlsCert = None,
    tls_key: options.TlsKey = None,
    behind_proxy: options.BehindProxy = False,
    certificate_days: Annotated[
        float,
        typer.Option(
            envvar="RAREFED_CERTIFICATE_DAYS", min=1e-5, max=3650, help="A certificate's lifetime."
        ),
    ] = 365,
) -> None:
    """Serve the federation. The first start makes the CA and writes admin.token in --state.

    RAREFED_SECRET encrypts the CA's key, and RAREFED_ADMIN_TOKEN sets the first token. Without
    them, both are made and kept in --state. RAREFED_DATABASE_PASSWORD is PostgreSQL's. Each of
    the three can instead be read from the file that VARIABLE_FILE names.
    """
    from rarefed_aggregator import service
    from rarefed_shared.service import logs
    from rarefed_shared.service.lifetime import run_until_signal
    from rarefed_shared.service.serving import HttpOptions

    logs.configure()
    _pass_on_database_password()
    settings = service.Options(
        state=state,
        database=database,
        public_hosts=tuple(public_host or ()),
        grpc_host=grpc_host,
        replica_host=replica_host,
        grpc_port=grpc_port,
        http=HttpOptions(http_host, http_port, tls_cert, tls_key, behind_proxy),
        secret=_secret("RAREFED_SECRET"),
        admin_token=_secret("RAREFED_ADMIN_TOKEN"),
        certificate_lifetime=timedelta(days=certificate_days),
    )
    run_until_signal(service.serve(settings))


@app.command()
def backup(state: options.State, out: options.Out) -> None:
    """Copy a SQLite state folder, also while it is in use. Serve the copy to restore it."""
    from rarefed_aggregator.store.upkeep import back_up

    back_up(state, out)
    output.say(f"Backed up to {out}. It holds the CA's key and its secret: keep it private.")


@app.command()
def recover_token(state: options.State, database: Database = None) -> None:
    """Print a new admin token, straight from the database, when all others are lost."""
    from rarefed_aggregator.store.upkeep import new_admin_token

    _pass_on_database_password()
    print(new_admin_token(state, database))


@app.command()
def audit(
    as_json: options.Json = False, url: options.Url = None, token: options.Token = None
) -> None:
    """Show who did what."""
    output.listing(
        options.aggregator(url, token).audit(),
        as_json,
        at=lambda entry: entry.at,
        who=lambda entry: entry.actor,
        did=lambda entry: entry.action,
        to=lambda entry: entry.subject,
    )
