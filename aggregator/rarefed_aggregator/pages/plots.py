"""Which plots a run has, and what is in each."""

from collections.abc import Iterator, Sequence
from typing import Literal

from rarefed_aggregator.pages.charts import (
    BLUE,
    DASHES,
    GREY,
    ORANGE,
    PALETTE,
    Chart,
    Estimate,
    Series,
    axis,
    forest,
)
from rarefed_shared import views
from rarefed_shared.results import Curves, Group, Performance

_SHOWN_FEATURES = 25


def _calibration(after: Curves, before: Curves | None, suffix: str) -> Chart:
    shown = [(after, "Recalibrated" if before else "Model", BLUE, "")]
    shown += [(before, "Before recalibration", ORANGE, "6 3")] if before else []
    series = [
        Series(
            name,
            [(risk, seen) for risk, seen, _ in points.calibration],
            colour,
            "line and dots",
            dash,
        )
        for points, name, colour, dash in shown
    ]
    top = max(max(point) for one in series for point in one.points)
    x, y = (axis(label, 0, top, percent=True) for label in ("Predicted risk", "Observed"))
    ideal = Series("Ideal", [(0, 0), (x.high, x.high)], GREY, dash="2 2", width=1)
    return Chart(f"Calibration{suffix}", x, y, [*series, ideal])


def _decision(curves: Curves, suffix: str) -> Chart:
    top = max(max(model, everyone) for _, model, everyone in curves.decision)
    useful = [t for t, model, _ in curves.decision if model > 0.03 * top]
    x = axis("Risk threshold", 0, min(max([0.05, *useful]) * 1.2, 1), percent=True)
    y = axis("Net benefit", 0, max(top, 0.001))
    rows = [row for row in curves.decision if row[0] <= x.high]
    return Chart(
        f"Decision curve{suffix}",
        x,
        y,
        [
            Series("Model", [(t, model) for t, model, _ in rows], BLUE),
            Series("Treat all", [(t, everyone) for t, _, everyone in rows], ORANGE, dash="6 3"),
            Series("Treat none", [(0, 0), (x.high, 0)], GREY, dash="2 2", width=1),
        ],
    )


def _distribution(curves: Curves, suffix: str) -> Chart:
    series = []
    for place, name, colour, dash in ((1, "Others", ORANGE, "6 3"), (2, curves.event, BLUE, "")):
        total = max(sum(row[place] for row in curves.distribution), 1)
        points = [
            point
            for row in curves.distribution
            for low, share in [(row[0], row[place] / total)]
            for point in ((low, 0), (low, share), (low + 0.05, share), (low + 0.05, 0))
        ]
        series.append(Series(name, points, colour, "area", dash, 1.2))
    right, top = (max(point[i] for one in series for point in one.points) for i in (0, 1))
    x, y = axis("Predicted risk", 0, right, True), axis("Share of the group", 0, top, True)
    return Chart(f"Risk by outcome{suffix}", x, y, series)


def of_performance(performance: Performance) -> Iterator[Chart]:
    after = performance.model.curves
    before = (
        {c.event: c for c in performance.uncalibrated.curves} if performance.uncalibrated else {}
    )
    for curves in after:
        if curves.calibration and curves.decision and curves.distribution:
            suffix = f": {curves.event}" * (len(after) > 1)
            yield _calibration(curves, before.get(curves.event), suffix)
            yield _decision(curves, suffix)
            yield _distribution(curves, suffix)


def _auroc(group: Group | None) -> Estimate:
    if group is None:
        return Estimate(None)
    return Estimate(group.metrics.auroc, group.metrics.intervals.get("auroc"))


def by_site(run: views.Run, against: str, name: str) -> Chart | None:
    """Each site's AUROC beside that of its `local` or its `left_out` model, if there is one."""
    rows = [
        (site, [_auroc(one.performance.model), _auroc(getattr(one.performance, against))])
        for site, one in run.sites.items()
        if one.performance and one.metrics.auroc is not None
    ]
    if not any(other.value is not None for _, (_, other) in rows):
        return None
    return forest("AUROC by site", "AUROC and 95% interval", rows, ["Federated", name], 0.5)


def importance(run: views.Run) -> Chart | None:
    ranked = sorted(run.importance.items(), key=lambda pair: -pair[1])[:_SHOWN_FEATURES]
    rows = [(name, [Estimate(rise)]) for name, rise in ranked]
    return forest("Permutation importance", "Rise in test loss", rows, [""], 0) if rows else None


def of_rounds(rounds: Sequence[views.Round]) -> Iterator[Chart]:
    """A line for each site. Beyond a few sites, colours could not be told apart anyway."""
    sites = sorted({site for one in rounds for site in one.sites})
    few = len(sites) <= len(PALETTE)
    for title, label in (("Training loss", "Loss"), ("AUROC on training rows", "AUROC")):
        series: list[Series] = []
        for place, site in enumerate(sites):
            records = [(one.round, one.sites[site]) for one in rounds if site in one.sites]
            values = [(n, s.loss if label == "Loss" else s.metrics.auroc) for n, s in records]
            if points := [(n, value) for n, value in values if value is not None]:
                kind: Literal["line", "dots"] = "line" if len(points) > 1 else "dots"
                name = site if few else "Each site" * (not series)
                style = (PALETTE[place], kind, DASHES[place]) if few else ("#56B4E9", kind, "")
                series.append(Series(name, points, *style, width=1.8 if few else 0.8))
        if label == "Loss" and rounds:
            overall = [(one.round, one.loss) for one in rounds]
            series.append(Series("All sites", overall, "#111111", "line" if rounds[1:] else "dots"))
        if ys := [y for one in series for _, y in one.points]:
            x = axis("Round", 1, rounds[-1].round, whole=True)
            yield Chart(title, x, axis(label, min(ys), max(ys)), series, width=460)
