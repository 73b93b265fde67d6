"""Options that several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from rarefed.client import Client

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Url = Annotated[str | None, typer.Option(envvar="RAREFED_URL", help="The service's HTTP address.")]
Token = Annotated[str | None, typer.Option(envvar="RAREFED_TOKEN", help="Its API token.")]
StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="A study file, YAML or JSON.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.")]

State = Annotated[
    Path, typer.Option(envvar="RAREFED_STATE", metavar="DIR", help="Where it keeps its state.")
]
HttpHost = Annotated[
    str, typer.Option(envvar="RAREFED_HTTP_HOST", help="Beyond loopback, it needs TLS or a proxy.")
]
HttpPort = Annotated[
    int, typer.Option(envvar="RAREFED_HTTP_PORT", min=0, max=65535, help="0 takes a free port.")
]
TlsCert = Annotated[
    Path | None, typer.Option(envvar="RAREFED_TLS_CERT", help="A PEM certificate, for HTTPS.")
]
TlsKey = Annotated[Path | None, typer.Option(envvar="RAREFED_TLS_KEY", help="Its private key.")]
BehindProxy = Annotated[
    bool,
    typer.Option(
        "--behind-proxy", envvar="RAREFED_BEHIND_PROXY", help="A proxy in front provides TLS."
    ),
]


def group(description: str) -> typer.Typer:
    return typer.Typer(
        help=description,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        add_completion=False,
    )


def aggregator(url: str | None, token: str | None) -> Client:
    from rarefed.client import Client

    return Client(url, token)
