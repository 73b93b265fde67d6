"""Which plots a run has, and what is in each."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle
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
    log_axis,
)
from rarefed_shared import views
from rarefed_shared.results import Curves, Group, Performance
from rarefed_shared.stats.metrics import wilson

_SHOWN_FEATURES = 25


def _calibration(shown: list[tuple[str, Curves]], suffix: str) -> Chart:
    series = [
        Series(
            name,
            [(risk, seen) for risk, seen, _ in points.calibration],
            colour,
            "line and dots",
            dash,
        )
        for (name, points), colour, dash in zip(shown, cycle(PALETTE), cycle(DASHES))
    ]
    top = max(max(point) for one in series for point in one.points)
    x, y = (axis(label, 0, top, percent=True) for label in ("Predicted risk", "Observed"))
    ideal = Series("Ideal", [(0, 0), (x.high, x.high)], GREY, dash="2 2", width=1)
    return Chart(f"Calibration{suffix}", x, y, [*series, ideal])


def _treat_all(curves: Curves, last: float) -> list[tuple[float, float]]:
    """It follows from the prevalence, so it needs none of the model's few thresholds."""
    threshold, _, everyone = curves.decision[0]
    prevalence = threshold + everyone * (1 - threshold)
    thresholds = (min(prevalence, last, 0.999) * n / 20 for n in range(21))
    return [(t, (prevalence - t) / (1 - t)) for t in thresholds]


def _decision(shown: list[tuple[str, Curves]], suffix: str) -> Chart:
    """Treating all is drawn for the first one's patients."""
    curves = shown[0][1]
    top = max(_treat_all(one, 0)[0][1] for _, one in shown)  # no net benefit exceeds the prevalence
    rows = [row for _, one in shown for row in one.decision]
    useful = [t for t, model, _ in rows if model > 0.03 * top] or [curves.decision[0][0]]
    x = axis("Risk threshold", 0, min(max([0.05, *useful]) * 1.2, 1), percent=True)
    y, series = axis("Net benefit", 0, max(top, 0.001)), []
    for (name, one), colour, dash in zip(shown, cycle(PALETTE), cycle(DASHES)):
        points = [(t, model) for t, model, _ in one.decision if t <= x.high]
        series.append(
            Series(name, points, colour, "line and dots" if len(points) < 15 else "line", dash)
        )
    everyone = Series("Treat all", _treat_all(curves, x.high), "#111111", dash="4 3", width=1)
    nobody = Series("Treat none", [(0, 0), (x.high, 0)], GREY, dash="2 2", width=1)
    return Chart(f"Decision curve{suffix}", x, y, [*series, everyone, nobody])


def side_by_side(groups: Sequence[tuple[str, Group]]) -> Iterator[Chart]:
    """The decision and calibration curves of several models."""
    drawn = [(name, curves) for name, one in groups if (curves := one.holding("curves").curves)]
    for place, first in enumerate(drawn[0][1] if drawn[1:] else ()):
        suffix = f": {first.event}" * (len(drawn[0][1]) > 1)
        shown = [(name, curves[place]) for name, curves in drawn if place < len(curves)]
        if deciding := [one for one in shown if one[1].decision]:
            yield _decision(deciding, suffix)
        yield _calibration(shown, suffix)


def _distribution(curves: Curves, suffix: str) -> Chart:
    series = []
    for place, name, colour, dash in ((2, curves.event, BLUE, ""), (1, "Others", ORANGE, "6 3")):
        counts = [row[place] for row in curves.distribution]
        over = (sum(counts[start:]) / max(sum(counts), 1) for start in range(len(counts)))
        points = [(row[0], share) for row, share in zip(curves.distribution, over, strict=True)]
        series.append(Series(name, points, colour, dash=dash))
    x = axis("Predicted risk", 0, curves.distribution[-1][0], percent=True)
    y = axis("Share with this risk or more", 0, 1, percent=True)
    return Chart(f"Risk by outcome{suffix}", x, y, series)


def of_performance(performance: Performance) -> Iterator[Chart]:
    others = [
        ("Recalibrated", performance.recalibrated),
        ("Uncalibrated", performance.uncalibrated),
    ]
    drawn = performance.model.holding("curves").curves
    for place, curves in enumerate(drawn):
        suffix = f": {curves.event}" * (len(drawn) > 1)
        shown = [("As it stands" if performance.recalibrated else "Model", curves)]
        shown += [
            (name, theirs[place])
            for name, one in others
            if one and (theirs := one.holding("curves").curves)
        ]
        if curves.calibration:
            yield _calibration(shown, suffix)
        if curves.decision and curves.distribution:
            yield _decision([("Model", curves)], suffix)
            yield _distribution(curves, suffix)


def _auroc(group: Group | None) -> Estimate:
    if group is None:
        return Estimate(None)
    metrics = group.holding("auroc").metrics
    return Estimate(metrics.auroc, metrics.intervals.get("auroc"))


def between_sites(run: views.Run) -> Chart | None:
    """The forest plot: each site that published its AUROC, and what they show together."""
    rows = [
        (name, [_auroc(one.performance.model), Estimate(None)])
        for name, one in run.sites.items()
        if one.performance and one.metrics.auroc is not None and not one.external
    ]
    summaries = {"Mean within sites": Estimate(run.within_site_auroc, run.within_site_interval)}
    if together := run.between_sites:
        summaries["Random effects"] = Estimate(together.auroc, together.interval)
        if together.new_site:
            summaries["Range at a new site"] = Estimate(together.auroc, together.new_site)
    if not rows or len(run.within_site_sites) < 2:
        return None
    rows += [(name, [Estimate(None), summary]) for name, summary in summaries.items()]
    return forest("AUROC by site", "AUROC and 95% interval", rows, ["Site", "Summary"], 0.5)


def by_site(run: views.Run, against: str, name: str) -> Chart | None:
    """Each site's AUROC beside that of its `local` or its `left_out` model, if there is one."""
    performances = [(site, one.performance) for site, one in run.sites.items() if not one.external]
    rows = [
        (site, [_auroc(one.model), other])
        for site, one in (*performances, ("Mean within sites", run.pooled))
        if one and (other := _auroc(getattr(one, against))).value is not None
    ]
    if not rows:
        return None
    return forest(
        f"AUROC: federated, and {name.lower()}",
        "AUROC and 95% interval",
        rows,
        ["Federated", name],
        0.5,
    )


def event_shares(run: views.Run) -> Chart | None:
    """Of the sites that published their counts by class, with Wilson's intervals."""
    rows, event = [], run.sample_size.event if run.sample_size else run.study.classes[-1]
    for name, site in run.sites.items():
        if site.class_counts and site.rows and len(site.class_counts) > 1:
            share, low, high = (100 * n for n in wilson(site.class_counts[event], site.rows))
            rows.append((name, [Estimate(share, (low, high))]))
    if len(rows) < 2 or not run.sample_size:
        return None
    overall = 100 * run.sample_size.events / run.sample_size.rows
    return forest(f'Share of "{event}" by site', "Per cent, and 95% interval", rows, [""], overall)


def ratios(run: views.Run) -> Iterator[Chart]:
    """A regression's, on a logarithmic axis."""
    label = "Hazard ratio" if run.study.follow_up else "Odds ratio"
    for outcome in run.study.classes[1:]:
        own = [
            one for one in run.coefficients if one.outcome == outcome and one.term != "intercept"
        ]
        rows = [(one.term, [Estimate(one.estimate, one.interval)]) for one in own]
        title = f"{label}s" + f": {outcome}" * (len(run.study.classes) > 2)
        chart = forest(title, "", rows, [""], 0)
        yield replace(
            chart, x=log_axis(f"{label} for one unit, and 95% interval", chart.x.low, chart.x.high)
        )


def effects(run: views.Run) -> Iterator[Chart]:
    """Numbers share one scale, and the values of all categories one plot."""
    label = "Change in log-odds"
    numbers = {name: one for name, one in run.effects.items() if one.values}
    every = [0, *(y for one in numbers.values() for y in one.log_odds)]
    for name, one in numbers.items():
        curve = Series("", list(zip(one.values, one.log_odds, strict=True)), BLUE)
        x = axis(run.study.features[name].unit or name, one.values[0], one.values[-1])
        yield Chart(name, x, axis(label, min(every), max(every)), [curve], height=220)
    rows = [
        (f"{name}: {level}", [Estimate(y)])
        for name, one in run.effects.items()
        for level, y in zip(one.levels[:_SHOWN_FEATURES], one.log_odds, strict=False)
    ]
    if rows:
        yield forest("Categories", label, rows, [""], 0)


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
