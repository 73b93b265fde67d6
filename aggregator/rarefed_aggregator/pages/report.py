"""A run's report: one page that needs no other file, laid out as TRIPOD+AI asks."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import jinja2

from rarefed_aggregator.pages import plots, summary, tripod
from rarefed_shared import documents, views
from rarefed_shared.notices import named
from rarefed_shared.results import FEW_EVENTS, Assessment, Estimate, Group

_PLOTTED_SITES = 40  # beyond this, sites have a row in each table but no plots of their own

_PERCENT = ("sensitivity", "specificity", "ppv", "npv", "accuracy")


def _figure(metrics: Assessment, name: str) -> str:
    value = getattr(metrics, name)
    if value is None:
        return "withheld" if metrics.reason_codes.get(name) == "withheld" else "–"
    style = (
        ".0%"
        if name in _PERCENT
        else ".3f"
        if name in ("brier", "auroc", "concordance")
        else "z.2f"
    )
    bounds = metrics.intervals.get(name)
    return f"{value:{style}}" + (f" ({bounds[0]:{style}} to {bounds[1]:{style}})" if bounds else "")


def _difference(estimate: Estimate | None) -> str:
    if estimate is None:
        return "–"
    text, bounds = f"{estimate.value:+z.4f}", estimate.interval
    return f"{text} ({bounds[0]:+z.4f} to {bounds[1]:+z.4f})" if bounds else text


def _p_value(estimate: Estimate | None) -> str:
    p = estimate.p if estimate else None
    return "–" if p is None else "< 0.001" if p < 0.001 else f"{p:.2g}"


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
        "difference": _difference,
        "p_value": _p_value,
        "rarest": _rarest,
        "held_by": lambda figure, group: group.holding(figure),
        "named": named,
        "count": lambda n: "withheld" if n is None else f"{n:,}",
        "number": lambda x: "–" if x is None else f"{x:,.0f}" if abs(x) >= 1e4 else f"{x:.4g}",
    }
    environment.tests["given_by"] = lambda name, group: (
        getattr(group.holding(name).metrics, name) is not None
    )
    style = files("rarefed_shared.service").joinpath("static/style.css").read_text("utf-8")
    environment.globals |= {"plots": plots, "FEW_EVENTS": FEW_EVENTS, "style": style}
    return environment


def render(run: views.Run, rounds: Sequence[views.Round]) -> str:
    return (
        _templates()
        .get_template("report.html")
        .render(
            run=run,
            rounds=rounds,
            summary=list(summary.sentences(run)),
            tested={
                name: site
                for name, site in run.sites.items()
                if site.performance and not site.external
            },
            external={
                name: site for name, site in run.sites.items() if site.performance and site.external
            },
            covered=lambda sites: summary.covered(sites, run),
            plot_sites=len(run.sites) <= _PLOTTED_SITES,
            binary=len(run.study.classes) == 2,
            timed=bool(run.study.follow_up),
            study_yaml=documents.to_yaml(run.study),
            tripod=tripod.items(run),
        )
    )


def render_comparison(compared: views.RunComparison) -> str:
    return (
        _templates()
        .get_template("comparison.html")
        .render(compared=compared, binary=True, timed=bool(compared.first.study.follow_up))
    )


def render_curves(rounds: Sequence[views.Round]) -> str:
    return _templates().get_template("curves.html").render(rounds=rounds)
