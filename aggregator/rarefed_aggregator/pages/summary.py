"""A run's findings in a few sentences, each of which says whom it is about."""

from collections.abc import Collection, Iterator

from rarefed_shared import views
from rarefed_shared.results import FEW_EVENTS, Group

_NAMED_SITES = 8


def _sites(count: int) -> str:
    return f"{count} site{'s' * (count != 1)}"


def covered(sites: Collection[str] | None, run: views.Run) -> str:
    """Some of a run's sites, in as few words as will say which."""
    own = [name for name, site in run.sites.items() if not site.external]
    if sites is None:
        return "the sites' test rows"
    others = [name for name in own if name not in sites]
    if not others:
        return f"all {_sites(len(own))}" if own[1:] else own[0]
    if len(sites) <= max(len(others), 3):
        return ", ".join(sites) or "no site"
    return f"{len(sites)} of the {len(own)} sites (not {', '.join(others)})"


def _between(bounds: tuple[float, float] | None, style: str = ".3f") -> str:
    return f", 95% interval {bounds[0]:{style}} to {bounds[1]:{style}}" if bounds else ""


def sentences(run: views.Run) -> Iterator[str]:
    yield from _findings(run)
    if run.privacy:
        yield (
            f"All that left the sites is differentially private for each patient, with ε = "
            f"{run.privacy.epsilon:g} and δ = {run.privacy.delta:g}. So every figure carries "
            "noise, which its interval includes."
        )


def _findings(run: views.Run) -> Iterator[str]:
    if run.study.goal == "describe":
        yield from _describing(run)
        return
    yield _validating(run) if run.study.model else _training(run)
    tested = run.pooled.model if run.pooled else None
    if tested and tested.rows:
        yield from _testing(run, tested)
    elif tested and tested.rows is None:
        cause = "be noise" if run.privacy else "reveal a small count at one site"
        yield f"Its pooled figures are withheld, as they would {cause}."
    elif (run.pooled and run.pooled.left_out) or any(site.external for site in run.sites.values()):
        yield "No rows were held out at its own sites."
    else:
        yield "It has not been tested on held-out rows, so nothing here says how well it works."
    if run.pooled and (left_out := run.pooled.left_out) and left_out.rows:
        where = f"Scoring {covered(left_out.sites, run)} each with a model trained without it"
        yield from _elsewhere(where, left_out, _ratios(run, "left_out"))
    external = {name: site for name, site in run.sites.items() if site.external}
    for name, site in list(external.items())[:_NAMED_SITES]:
        if site.performance:
            yield from _elsewhere(
                f"At {name}, which did not train it",
                site.performance.model,
                _ratios(run, "model", name),
            )


def _about(run: views.Run) -> str:
    """The patients of a private run."""
    flow, sites = run.flow, _sites(len(run.sites.keys() - run.left_out.keys()))
    patients = flow and flow.screened - sum(one.excluded for one in flow.steps)
    return f"about {patients or 0:,} patients at {sites}"


def _describing(run: views.Run) -> Iterator[str]:
    rows = [site.rows for site in run.sites.values() if site.rows]
    cohort = _about(run) if run.privacy else f"{sum(rows):,} rows at {_sites(len(rows))}"
    yield f"The study would have {cohort}. Nothing was trained."
    if not (run.description and run.study.target):
        return
    if counted := run.description.sites:
        counts = run.description.class_counts.items()
        listed = ", ".join(f'{count:,} "{name}"' for name, count in counts)
        listed = "about " * bool(run.privacy) + listed
        yield f"By outcome, there are {listed}, at {covered(counted, run)}."
    else:
        yield "The counts by outcome are withheld, as they would reveal a small one."
    if size := run.sample_size:
        yield (
            f"That is {'enough' if size.is_enough else 'too few'} to develop a model with "
            f"{size.parameters} parameters, which needs {size.rows_needed:,} rows and "
            f"{size.events_needed:,} events. These rows would carry {size.most_parameters}."
        )
    elif counted and not run.privacy:
        yield "Some class has no patient, so no model of it can be developed."
    shares = {
        one.feature: one.between_sites or 0
        for one in sorted(run.description.columns, key=lambda one: one.between_sites or 0)
    }
    if most := sorted((n for n in shares if shares[n] >= 0.05), key=lambda n: -shares[n])[:5]:
        listed = ", ".join(f"{name} ({shares[name]:.0%})" for name in most)
        yield f"By the share of variance between them, sites differ most in {listed}."


def _aim(run: views.Run) -> str:
    classes, target = run.study.classes, run.study.target
    aim = (
        f'the risk of "{classes[1]}"'
        if len(classes) == 2
        else f"which of {len(classes)} classes holds"
    )
    if times := run.study.follow_up:
        aim = f'the risk of the event by the time that "{times.time}" is {times.horizon:g}'
    return f'{aim} (column "{target and target.column}")'


def _validating(run: views.Run) -> str:
    given = run.study.model
    what = "a published formula" if not given or given.formula else given.words
    return f"This run validates {what} for {_aim(run)}. No row was sent from its site."


def _comparing(run: views.Run) -> Iterator[str]:
    for name, one in run.comparisons.items():
        ranked = one.holding("auroc")
        if not (difference := one.difference):
            yield f'The comparison with "{name}" is withheld or undefined.'
            continue
        is_fewer = run.pooled and one.rows != run.pooled.model.rows
        yield (
            f'"{name}" has a within-site AUROC of {ranked.metrics.auroc:.3f}. On those patients, '
            f"this model's differs by {difference.value:+z.4f}"
            f"{_between(difference.interval, '+z.4f')}."
            + f" That is over only {one.rows:,} of the rows, from {covered(one.sites, run)}."
            * bool(is_fewer)
        )


def _training(run: views.Run) -> str:
    if fit := run.regression:
        return (
            f"This regression estimates {_aim(run)} from {len(run.study.features)} features. It is "
            f"the exact fit to {fit.rows:,} complete rows from {covered(fit.sites, run)}, and no "
            "row was sent from its site."
        )
    if run.privacy:
        return (
            f"This model estimates {_aim(run)} from {len(run.study.features)} features. The study "
            f"had {_about(run)}, and no row was sent from its site."
        )
    trained = [site for site in run.sites.values() if site.rounds_trained]
    rows = sum(site.training_rows or 0 for site in trained)
    partly = sum(site.rounds_trained < run.round for site in trained)
    return (
        f"This model estimates {_aim(run)} from "
        f"{len(run.study.features)} features. It was trained on {rows:,} rows at "
        f"{_sites(len(trained))}, and no row was sent from its site."
        + f" {_sites(partly)} missed some of its {run.round} rounds."
        * bool(partly)
    )


def _testing(run: views.Run, tested: Group) -> Iterator[str]:
    how = "held-out rows"
    if run.study.model:
        how = "rows as it stands"
    elif run.study.folds:
        how = f"rows by {run.study.folds}-fold cross-validation"
    whom = f"{tested.rows:,} {how}"
    if run.privacy:
        whom = f"about {whom.replace('rows', 'patients')}"
    yield f"It was tested on {whom}, from {covered(tested.sites, run)}."
    if (area := run.within_site_auroc) is not None:
        ranked = tested.holding("auroc").ranked_rows
        whom = f" That is over {ranked:,} rows from" if ranked else " That is over"
        yield (
            "Of two patients at one site with different outcomes, it ranks them the right way "
            f"round {area:.0%} of the time (within-site AUROC {area:.3f}"
            f"{_between(run.within_site_interval)}; chance is 50%)."
            + f"{whom} {covered(run.within_site_sites, run)}."
            * (ranked != tested.rows and not run.privacy)
        )
    if run.between_sites and (reach := run.between_sites.new_site):
        yield f"At another site like these, expect an AUROC from {reach[0]:.2f} to {reach[1]:.2f}."
    labelled = tested.holding("sensitivity")
    if labelled.metrics.sensitivity is not None and labelled.metrics.ppv is not None:
        yield (
            f"At its thresholds it flags {labelled.metrics.sensitivity:.0%} of the events, "
            f"and {labelled.metrics.ppv:.0%} of those whom it flags have one"
            + f", at {covered(labelled.sites, run)}" * (labelled is not tested)
            + "."
        )
    if (ratio := tested.metrics.observed_expected) is not None and not tested.by_construction:
        low, high = tested.metrics.intervals.get("observed_expected", (0, 0))
        bounds = _between((100 * low, 100 * high) if high and run.privacy else None, ".0f")
        yield f"For every 100 events expected, {100 * ratio:.0f} occurred{bounds}."
    if run.study.model and (slope := tested.metrics.calibration_slope) is not None:
        bounds = _between(tested.metrics.intervals.get("calibration_slope"), ".2f")
        yield f"Its calibration slope is {slope:.2f}{bounds}; under 1, its risks are too extreme."
    yield from _comparing(run)
    yield from _joining(run)
    if (rarest := min((tested.class_counts or {}).values(), default=0)) < FEW_EVENTS:
        yield (
            f"The test rows hold only {'about ' * bool(run.privacy)}{rarest} of the rarest class. "
            f"With fewer than {FEW_EVENTS}, these figures are too uncertain to conclude much."
        )


def _joining(run: views.Run) -> Iterator[str]:
    if run.pooled and (gain := run.pooled.gain):
        yield (
            f"Joining changed the within-site AUROC by {gain.value:+z.3f} from that of the sites' "
            f"own models{_between(gain.interval, '+z.3f')}."
        )
    gains = [
        round(site.metrics.auroc - local.metrics.auroc, 9)
        for site in run.sites.values()
        if site.performance and (local := site.performance.local) and not site.external
        if site.metrics.auroc is not None and local.metrics.auroc is not None
    ]
    if gains:
        higher, lower = sum(one > 0 for one in gains), sum(one < 0 for one in gains)
        yield (
            f"Of the {_sites(len(gains))} that published both, the federated model has the higher "
            f"AUROC at {higher}, the same at "
            f"{len(gains) - higher - lower} and the lower at {lower}."
        )


def _ratios(run: views.Run, key: str, only: str | None = None) -> list[float]:
    """Each site's observed over expected. Pooled, their errors would cancel."""
    sites = (site for name, site in run.sites.items() if only in (None, name))
    groups = (getattr(site.performance, key, None) for site in sites)
    ratios = (one.metrics.observed_expected for one in groups if one and not one.by_construction)
    return [ratio for ratio in ratios if ratio is not None]


def _elsewhere(where: str, group: Group, ratios: list[float]) -> Iterator[str]:
    metrics = group.metrics
    if metrics.auroc is None:
        return
    sentence = (
        f"{where}, the AUROC on {group.ranked_rows or group.rows:,} rows was "
        f"{metrics.auroc:.3f}{_between(metrics.intervals.get('auroc'))}."
    )
    if ratios:
        low, high = (f"{100 * ratio:.0f}" for ratio in (min(ratios), max(ratios)))
        occurred = f"from {low} to {high} occurred, by site" if ratios[1:] else f"{low} occurred"
        sentence += f" For every 100 events that it expected before recalibration, {occurred}."
    yield sentence
