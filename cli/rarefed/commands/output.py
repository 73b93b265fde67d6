"""Results on standard output and progress on standard error. Users' text is never markup."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import BaseModel

    from rarefed_shared import views


def say(message: str) -> None:
    print(message, file=sys.stderr)


def setting(**variables: str) -> str:
    """The command that sets them: PowerShell's on Windows. No value may hold a quotation mark."""
    if sys.platform == "win32":
        return "; ".join(f"$env:{name}='{value}'" for name, value in variables.items())
    return " ".join(["export", *(f"{name}={value}" for name, value in variables.items())])


def once_written[T](read: Callable[[], T]) -> T:
    """Waits for a source that another program is still writing."""
    from rarefed_node.data.settling import QUIET_SECONDS, StillWrittenError

    told = False
    while True:
        try:
            return read()
        except StillWrittenError as error:
            if not told:
                say(f"{error} Waiting for it; Ctrl-C stops.")
            told = True
            time.sleep(QUIET_SECONDS)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M}"
    return "–" if value is None else f"{value:,}" if type(value) is int else str(value)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns, which are never cut short and so survive a pipe or a narrow terminal."""
    from rich.cells import cell_len

    rows = list(rows)
    right = [
        all(not isinstance(row[i], str | datetime) for row in rows) for i in range(len(header))
    ]
    lines = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        pads = [" " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True)]
        cells = (p + t if r else t + p for t, p, r in zip(line, pads, right, strict=True))
        print("  ".join(cells).rstrip())


def listing[M: BaseModel](
    items: Iterable[M], as_json: bool, **columns: Callable[[M], object]
) -> None:
    if as_json:
        print("[" + ",\n".join(item.model_dump_json() for item in items) + "]")
    else:
        header = [name.replace("_", " ") for name in columns]
        table(header, ([column(item) for column in columns.values()] for item in items))


@contextlib.contextmanager
def progress() -> Iterator[Callable[[views.Event], None]]:
    """A live bar on a terminal; elsewhere, a line for each round and each change."""
    if not sys.stderr.isatty():
        yield (
            lambda event: say(event.message) if event.type in ("round", "waiting", "site") else None
        )
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    words = TextColumn("{task.description}", markup=False)
    columns = (SpinnerColumn(), BarColumn(), TimeElapsedColumn(), words)
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("starting", total=None)

        def show(event: views.Event) -> None:
            if event.type == "site":
                bar.console.out(event.message, highlight=False)
            elif event.activity != "training":
                bar.update(
                    task, description=event.message, completed=event.round, total=event.rounds
                )

        yield show
