"""A run's report: one page that needs no other file, laid out as TRIPOD+AI asks."""

from collections.abc import Iterator, Sequence
from functools import cache
from importlib.resources import files

import jinja2

from rarefed_aggregator.pages import plots
from rarefed_shared import documents, views
from rarefed_shared.results import FEW_EVENTS, Assessment, Group

_PLOTTED_SITES = 40  # beyond this, sites have a row in each table but no plots of their own

_PERCENT = ("sensitivity", "specificity", "ppv", "npv", "accuracy")


def _figure(metrics: Assessment, name: str, interval: bool = True) -> str:
    value = getattr(metrics, name)
    if value is None:
        return "withheld" if metrics.reason_codes.get(name) == "withheld" else "–"
    style = ".0%" if name in _PERCENT else ".3f" if name in ("brier", "loss", "auroc") else "z.2f"
    bounds = metrics.intervals.get(name) if interval else None
    return f"{value:{style}}" + (f" ({bounds[0]:{style}} to {bounds[1]:{style}})" if bounds else "")


def _rarest(group: Group) -> int | None:
    return min(group.class_counts.values()) if group.class_counts else None


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "figure": _figure,
        "rarest": _rarest,
        "count": lambda n: "withheld" if n is None else f"{n:,}",
        "number": lambda x: "–" if x is None else f"{x:,.0f}" if abs(x) >= 1e4 else f"{x:.4g}",
    }
    environment.globals |= {"plots": plots, "FEW_EVENTS": FEW_EVENTS}
    return environment


def _joining(run: views.Run) -> Iterator[str]:
    pairs = [
        (site.test_rows or 0, site.metrics.auroc, local.metrics.auroc)
        for site in run.sites.values()
        if site.performance and (local := site.performance.local) and not site.external
        if site.metrics.auroc is not None and local.metrics.auroc is not None
    ]
    if rows := sum(pair[0] for pair in pairs):
        gain = sum(n * (federated - alone) for n, federated, alone in pairs) / rows
        better = sum(federated > alone for _, federated, alone in pairs)
        yield (
            f"Compared with a site's own model, the federated one has the higher AUROC at "
            f"{better} of {len(pairs)} sites; on average the difference is {gain:+z.3f}."
        )


def _summary(run: views.Run) -> Iterator[str]:
    trained = [site for site in run.sites.values() if not site.external]
    rows = sum(site.training_rows or 0 for site in trained)
    classes = run.study.classes
    aim = (
        f'the risk of "{classes[1]}"'
        if len(classes) == 2
        else f"which of {len(classes)} classes holds"
    )
    yield (
        f'This model estimates {aim} (column "{run.study.target.column}") from '
        f"{len(run.study.features)} features. It was trained on {rows:,} rows at {len(trained)} "
        f"site{'s' * (len(trained) != 1)}, and no row left its site."
    )
    if run.pooled is None:
        yield "It has not been tested on held-out rows, so nothing here says how well it works."
        return
    tested, metrics = run.pooled.model, run.pooled.model.metrics
    if (area := run.within_site_auroc) is not None:
        yield (
            f"It was tested on {tested.rows:,} held-out rows. Of two patients at one site with "
            f"different outcomes, it ranks them the right way round {area:.0%} of the time "
            f"(within-site AUROC {area:.3f}; chance is 50%)."
        )
    if metrics.observed_expected is not None:
        yield (
            f"For every 100 events expected, {100 * metrics.observed_expected:.0f} occurred. "
            f"At the sites' thresholds it flags {_figure(metrics, 'sensitivity', False)} of the "
            f"events, and {_figure(metrics, 'ppv', False)} of those whom it flags have one."
        )
    yield from _joining(run)
    if (rarest := _rarest(tested) or 0) < FEW_EVENTS:
        yield (
            f"The test rows hold only {rarest} of the rarest class. With fewer than {FEW_EVENTS}, "
            "these figures are too uncertain to conclude much."
        )


def render(run: views.Run, rounds: Sequence[views.Round]) -> str:
    return (
        _templates()
        .get_template("report.html")
        .render(
            run=run,
            rounds=rounds,
            summary=list(_summary(run)),
            tested={name: site for name, site in run.sites.items() if site.performance},
            plot_sites=len(run.sites) <= _PLOTTED_SITES,
            binary=len(run.study.classes) == 2,
            study_yaml=documents.to_yaml(run.study),
            style=files("rarefed_shared.service").joinpath("static/style.css").read_text("utf-8"),
        )
    )


def render_curves(rounds: Sequence[views.Round]) -> str:
    return _templates().get_template("curves.html").render(rounds=rounds)
