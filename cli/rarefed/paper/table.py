"""Table 2 over many seeds, beside the published figures."""

import csv
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from rarefed.paper.cohorts import FILES
from rarefed.paper.experiments import PAPER_RECIPES, POOLED, Experiment, Scores
from rarefed_shared.arrays import Doubles
from rarefed_shared.results import Metrics

Results = Mapping[Experiment, Scores]

# Table 2 as printed: loss, accuracy and "F-Score", local and then federated, for each recipe.
_PUBLISHED = {
    "framingham": (
        (0.408, 84.52, 50.63, 0.396, 84.64, 45.84),
        (0.402, 84.76, 47.38, 0.398, 84.64, 49.41),
        (0.585, 69.52, 56.95, 0.537, 74.05, 59.08),
    ),
    "cleveland": (
        (0.720, 62.50, 61.90, 0.670, 54.17, 35.14),
        (0.581, 72.92, 72.62, 0.632, 58.33, 49.58),
        (0.560, 66.67, 66.61, 0.582, 70.83, 70.78),
    ),
    "long-beach": (
        (0.685, 62.50, 46.93, 0.845, 20.83, 17.24),
        (0.623, 66.67, 49.47, 0.720, 50.00, 48.57),
        (0.730, 75.00, 69.75, 0.555, 79.17, 70.52),
    ),
    "switzerland": (
        (0.696, 83.33, 45.45, 0.851, 12.50, 11.11),
        (0.635, 83.33, 45.45, 0.729, 45.83, 40.80),
        (0.665, 70.83, 41.46, 0.440, 91.67, 72.73),
    ),
}
_PUBLISHED_METRICS = ("loss", "accuracy", "macro_f1")
_PERCENT = ("accuracy", "f1", "macro_f1")
_SHOWN = {
    "loss": "Loss",
    "accuracy": "Accuracy",
    "f1": "F1",
    "macro_f1": "Macro-F1",
    "auroc": "AUROC",
    "brier": "Brier",
}


def _methods() -> Iterator[tuple[str, str]]:
    for recipe in (*PAPER_RECIPES, "default"):
        yield from ((recipe, "local"), (recipe, "federated"))
    yield POOLED, "pooled"


def mean_and_margin(by_seed: ArrayLike) -> tuple[Doubles, Doubles]:
    """The mean over the last axis, and half of its 95% interval. One seed gives no interval."""
    values = np.asarray(by_seed, np.float64)
    seeds = values.shape[-1]
    spread = stats.t.ppf(0.975, seeds - 1) * stats.sem(values, axis=-1) if seeds > 1 else np.nan
    return values.mean(axis=-1), spread * np.ones(values.shape[:-1])


def write_csv(results: Results, seeds: int, path: Path) -> None:
    with path.open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["recipe", "setting", "site", "seed", *Metrics.figures()])
        for recipe, setting in _methods():
            for site in FILES:
                for seed in range(seeds):
                    metrics = results[Experiment(recipe, seed)][setting][site]
                    figures = (getattr(metrics, name) for name in Metrics.figures())
                    table.writerow([recipe, setting, site, seed, *figures])


def _cell(
    results: Results, seeds: int, method: tuple[str, str], sites: list[str], name: str
) -> str:
    recipe, setting = method
    outcomes = [results[Experiment(recipe, seed)][setting] for seed in range(seeds)]
    by_seed = [np.mean([getattr(outcome[site], name) for site in sites]) for outcome in outcomes]
    factor, digits = (100, 1) if name in _PERCENT else (1, 3)
    mean, margin = mean_and_margin(factor * np.array(by_seed))
    text = f"{mean:.{digits}f}" + (f" ± {margin:.{digits}f}" if seeds > 1 else "")
    if recipe in PAPER_RECIPES and name in _PUBLISHED_METRICS:
        column = 3 * (setting == "federated") + _PUBLISHED_METRICS.index(name)
        printed = [_PUBLISHED[site][PAPER_RECIPES.index(recipe)][column] for site in sites]
        text += f" ({np.mean(printed):.{digits}f})"
    return text


def markdown(results: Results, seeds: int) -> str:
    lines = [f"Mean ± 95% interval over {seeds} seeds. The paper's single run is in brackets."]
    for title, sites in [*((site, [site]) for site in FILES), ("Mean of the four", list(FILES))]:
        rows = [["Recipe", "Setting", *_SHOWN.values()]]
        for method in _methods():
            rows.append([*method, *(_cell(results, seeds, method, sites, n) for n in _SHOWN)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        lines += ["", f"### {title}", ""]
        lines += [
            "| " + " | ".join(map(str.ljust, row, widths, strict=True)) + " |" for row in rows
        ]
    return "\n".join(lines)
