"""The `rarefed` command."""

import io
import sys
from typing import Annotated

import typer

from rarefed.commands import aggregator, local, members, node, options, output, probe, runs
from rarefed.startup import configure_libraries
from rarefed_shared.errors import RarefedError

app = options.group("Federated learning for hospitals with small, imbalanced tabular data.")
for command in (
    local.simulate,
    local.generate,
    local.draft,
    local.predict,
    local.onnx,
    local.paper,
):
    app.command()(command)
app.command()(probe.probe)
app.add_typer(aggregator.app, name="aggregator")
app.add_typer(members.sites, name="sites")
app.add_typer(members.tokens, name="tokens")
app.add_typer(runs.app, name="runs")
app.add_typer(node.app, name="node")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("rarefed"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    configure_libraries()


def main() -> None:
    for stream in (sys.stdout, sys.stderr):  # Windows writes to a file or a pipe in its code page
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    try:
        app()
    except RarefedError as error:
        output.say(f"Error: {error}")
        sys.exit(1)
    except OSError as error:
        output.say(f"Error: {error.filename or 'a file'}: {error.strerror or error}.")
        sys.exit(1)
