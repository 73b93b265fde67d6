"""Results on standard output and progress on standard error. Users' text is never markup."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from pydantic import BaseModel

    from rarefed_shared import views
    from rarefed_shared.results import Performance

M = TypeVar("M", bound="BaseModel")
T = TypeVar("T")

_WARNINGS = 12


def say(message: str) -> None:
    print(message, file=sys.stderr)


def once_written(read: Callable[[], T]) -> T:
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


def listing(items: Iterable[M], as_json: bool, **columns: Callable[[M], object]) -> None:
    if as_json:
        print("[" + ",\n".join(item.model_dump_json() for item in items) + "]")
    else:
        header = [name.replace("_", " ") for name in columns]
        table(header, ([column(item) for column in columns.values()] for item in items))


@contextlib.contextmanager
def progress() -> Iterator[Callable[["views.Event"], None]]:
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

        def show(event: "views.Event") -> None:
            if event.type == "site":
                bar.console.out(event.message, highlight=False)
            elif event.activity != "training":
                bar.update(
                    task, description=event.message, completed=event.round, total=event.rounds
                )

        yield show


def show_run(run: "views.Run", as_json: bool) -> None:
    if as_json:
        print(run.model_dump_json(indent=1))
        return
    rounds = f"round {run.round} of {run.rounds}"
    masked = "masked" if run.masked else "not masked"
    print(f"Run {run.id} ({run.name}): {run.state}, {rounds}, {masked}")
    if run.result_versions[1:] or (run.result_versions and not run.result_version):
        listed = ", ".join(f"{one.number} (round {one.round})" for one in run.result_versions)
        print(f"Finished versions, for --version: {listed}")
    if run.activity:
        print(f"Now: {run.activity}")
    for name, why in run.waiting_reasons.items():
        print(f"Waiting for {name}: {why}")
    if any(site.performance for site in run.sites.values()):
        _results(run)
    by_reason: dict[str, list[str]] = {}
    for name, why in run.left_out.items():
        by_reason.setdefault(why, []).append(name)
    for why, names in by_reason.items():
        trained = {n: run.sites[n].rounds_trained for n in names if n in run.sites}
        shown = (f"{n} after training {trained[n]} rounds" if trained.get(n) else n for n in names)
        print(f"Left out: {', '.join(shown)} ({why})")
    if earlier := run.warnings[:-_WARNINGS]:
        print(f"{len(earlier)} more warnings are in the report and in --json.")
    for warning in run.warnings[-_WARNINGS:]:  # one about the finished model comes last
        print(f"Warning: {warning}")
    if run.error:
        print(f"Failed: {run.error}")


def _results(run: "views.Run") -> None:
    rows, notes = [], dict[str, list[str]]()
    for name, site in run.sites.items():
        m, local = site.metrics, site.performance and site.performance.local
        alone = local.metrics.auroc if local else None
        shown = {"auroc": m.auroc, "macro_f1": m.macro_f1, "f1": m.f1, "brier": m.brier}
        rows.append([name + " (external)" * site.external, site.rows, m.auroc, alone])
        rows[-1] += [m.macro_f1, m.f1, m.accuracy, m.brier, m.loss]
        for reason in dict.fromkeys(m.reasons[key] for key in shown if shown[key] is None):
            notes.setdefault(reason, []).append(name)
    print()
    table(["site", "rows", "AUROC", "alone", "macro-F1", "F1", "accuracy", "Brier", "loss"], rows)
    rows_are = f"{run.study.folds}-fold cross-validation" if run.study.folds else "test rows"
    print(f'\nFigures are from {rows_are}. "alone" is the AUROC of the site\'s own local model.')
    if any(site.external for site in run.sites.values()):
        print("An external site scored all of its rows with the model as shipped.")
    for reason, names in notes.items():
        print(f"– {reason} ({', '.join(names)})")
    if run.within_site_auroc is not None:
        covered = len(run.within_site_sites)
        print(
            f"Within-site AUROC: {run.within_site_auroc:.3f}{_interval(run.within_site_interval)}, "
            f"over {covered} site{'s' * (covered != 1)}"
        )
    if run.pooled and (gain := run.pooled.gain):
        print(f"Gain over training alone: {gain.value:+z.3f}{_interval(gain.interval)}")


def _interval(bounds: tuple[float, float] | None) -> str:
    return f" (95% interval {bounds[0]:z.3f} to {bounds[1]:z.3f})" if bounds else ""


def show_groups(performance: "Performance") -> None:
    shown = {
        "auroc": "AUROC",
        "brier": "Brier",
        "observed_expected": "O/E",
        "calibration_slope": "slope",
        "sensitivity": "sensitivity",
        "ppv": "PPV",
    }
    rows = [
        [name, group.rows, " / ".join(map(str, (group.class_counts or {}).values()))]
        + [getattr(group.metrics, figure) for figure in shown]
        for name, group in performance.groups()
    ]
    table(["", "rows", "by class", *shown.values()], rows)
