"""The paper's figures 2, 3 and 4, with error bands."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from rarefed.paper import cohorts
from rarefed.paper.experiments import ALPHAS, PAPER_RECIPES, ROUNDS, Experiment, varied
from rarefed.paper.table import Results, mean_and_margin
from rarefed_node.data.cohort import Cohort
from rarefed_node.site_data import SiteData
from rarefed_node.training.trainer import Trainer
from rarefed_shared.steps.context import Findings

_NAMES = ("No MixUp", "MixUp", "Balanced-MixUp")
_COLOURS = ("#777777", "#E69F00", "#0072B2")  # Okabe and Ito's, which colour-blind readers can tell


def tsne(framingham: Cohort, path: Path) -> None:
    study = cohorts.STUDY.model_copy(update={"test_fraction": 0})
    matrix = SiteData("", study, framingham, Trainer()).inputs(Findings()).matrix
    points = TSNE(random_state=0).fit_transform(matrix)
    figure = Figure(figsize=(7, 6), layout="constrained")
    axes = figure.subplots()
    for label, (name, colour) in enumerate(zip(study.classes, _COLOURS[:0:-1], strict=True)):
        x, y = points[framingham.outcomes == label].T
        axes.scatter(x, y, s=6, color=colour, label=name)
    axes.set(xticks=[], yticks=[], title="Figure 2: t-SNE of the Framingham teaching data")
    axes.legend(markerscale=3)
    figure.savefig(path, dpi=130)


def _bands(
    results: Results,
    seeds: int,
    xs: Sequence[float],
    experiment: Callable[[str, str, int, float], Experiment],
    label: str,
) -> Figure:
    figure = Figure(figsize=(10, 7.5), layout="constrained")
    for site, axes in zip(cohorts.FILES, figure.subplots(2, 2).flat, strict=True):
        for recipe, name, colour in zip(PAPER_RECIPES, _NAMES, _COLOURS, strict=True):
            for setting, line in (("federated", "-o"), ("local", "--")):
                runs = [[experiment(recipe, setting, seed, x) for seed in range(seeds)] for x in xs]
                scores = [[results[run][setting][site].macro_f1 for run in row] for row in runs]
                mean, margin = mean_and_margin(100 * np.array(scores, np.float64))
                axes.plot(xs, mean, line, color=colour, label=f"{name}, {setting}", markersize=4)
                axes.fill_between(xs, mean - margin, mean + margin, color=colour, alpha=0.12, lw=0)
        axes.set(title=site, xlabel=label, ylabel="Macro-F1 (%)", xticks=xs)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def by_alpha(results: Results, seeds: int, path: Path) -> None:
    figure = _bands(results, seeds, ALPHAS, lambda r, _, seed, x: varied(r, seed, x, None), "α")
    figure.suptitle(f"Figure 3: the effect of α (mean and 95% interval over {seeds} seeds)")
    figure.savefig(path, dpi=110)


def by_rounds(results: Results, seeds: int, path: Path) -> None:
    def experiment(recipe: str, setting: str, seed: int, rounds: float) -> Experiment:
        return varied(recipe, seed, None, int(rounds) if setting == "federated" else None)

    figure = _bands(results, seeds, ROUNDS, experiment, "Rounds, at 100 epochs in all")
    figure.suptitle(f"Figure 4: the effect of rounds (mean and 95% interval over {seeds} seeds)")
    figure.savefig(path, dpi=110)
