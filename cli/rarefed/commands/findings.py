"""What a run has found, as text for a terminal."""

from typing import TYPE_CHECKING

from rarefed.commands.output import table

if TYPE_CHECKING:
    from rarefed_shared import views
    from rarefed_shared.results import (
        ColumnSummary,
        Description,
        Estimate,
        GroupSummary,
        Performance,
        Quartiles,
        Regression,
    )

_WARNINGS = 12


def show_run(run: views.Run, as_json: bool) -> None:
    if as_json:
        print(run.model_dump_json(indent=1))
        return
    rounds = f"round {run.round} of {run.rounds}"
    if not run.rounds:
        rounds = "a regression" if run.study.needs_every_feature else f"to {run.study.goal}"
    masked = "masked" if run.masked else "not masked"
    print(f"Run {run.id} ({run.name}): {run.state}, {rounds}, {masked}")
    if run.privacy:
        print(f"Private: it has spent ε = {run.privacy.epsilon:g} at δ = {run.privacy.delta:g}.")
    if run.result_versions[1:] or (run.result_versions and not run.result_version):
        listed = ", ".join(f"{one.number} (round {one.round})" for one in run.result_versions)
        print(f"Finished versions, for --version: {listed}")
    if run.activity:
        print(f"Now: {run.activity}")
    for name, why in run.waiting_reasons.items():
        print(f"Waiting for {name}: {why}")
    _flow(run)
    if run.description:
        _description(run, run.description)
    if run.regression:
        _coefficients(run, run.regression)
    if any(site.performance for site in run.sites.values()):
        _results(run)
    elif run.privacy and run.pooled:
        _private_results(run.pooled)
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


def _results(run: views.Run) -> None:
    rows, notes = [], dict[str, list[str]]()
    for name, site in run.sites.items():
        m, local = site.metrics, site.performance and site.performance.local
        alone = local.metrics.auroc if local else None
        shown = {"auroc": m.auroc, "macro_f1": m.macro_f1, "f1": m.f1, "brier": m.brier}
        figures = [alone, m.macro_f1, m.f1, m.accuracy]
        if run.study.model:
            figures = [m.observed_expected, m.calibration_slope]
        rows.append(
            [name + " (external)" * site.external, site.rows, m.auroc, *figures, m.brier, m.loss]
        )
        for reason in dict.fromkeys(m.reasons[key] for key in shown if shown[key] is None):
            notes.setdefault(reason, []).append(name)
    print()
    titles = ["O/E", "slope"] if run.study.model else ["alone", "macro-F1", "F1", "accuracy"]
    table(["site", "rows", "AUROC", *titles, "Brier", "loss"], rows)
    rows_are = f"{run.study.folds}-fold cross-validation" if run.study.folds else "test rows"
    if run.study.model:
        print("\nFigures are of the model as it stands, on all rows. The export is recalibrated.")
    else:
        print(
            f'\nFigures are from {rows_are}. "alone" is the AUROC of the site\'s own local model.'
        )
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
    if run.pooled and (m := run.pooled.model.holding("auroc").metrics).concordance is not None:
        print(f"Harrell's C: {m.concordance:.3f}{_interval(m.intervals.get('concordance'))}")
    if run.pooled and (gain := run.pooled.gain):
        print(f"Gain over training alone: {gain.value:+z.3f}{_interval(gain.interval)}")
    if (
        run.pooled
        and not run.pooled.model.by_construction
        and (m := run.pooled.model.metrics).observed_expected is not None
    ):
        bounds = _interval(m.intervals.get("observed_expected"))
        print(f"Observed over expected: {m.observed_expected:.3f}{bounds}")
    for name, one in run.comparisons.items():
        print(f"AUROC less that of {name}: {_difference(one.difference)}")
        if one.rows and run.pooled and one.rows != run.pooled.model.rows:
            print(f"  The patients differ: that is over only {one.rows:,} of the rows.")


def _private_results(pooled: Performance) -> None:
    print()
    show_groups(pooled)
    metrics = pooled.model.metrics
    for name, title in (
        ("auroc", "Within-site AUROC"),
        ("observed_expected", "Observed over expected"),
    ):
        if (value := getattr(metrics, name)) is not None:
            print(f"{title}: {value:.3f}{_interval(metrics.intervals.get(name))}")
    print("Intervals include the noise. Each site's own figures are on its node.")


def _interval(bounds: tuple[float, float] | None, digits: int = 3) -> str:
    return f" (95% interval {bounds[0]:z.{digits}f} to {bounds[1]:z.{digits}f})" if bounds else ""


def show_groups(performance: Performance) -> None:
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


def _difference(estimate: Estimate | None) -> str:
    if estimate is None:
        return "withheld or undefined"
    p = (
        ""
        if estimate.p is None
        else ", p < 0.001"
        if estimate.p < 0.001
        else f", p = {estimate.p:.2g}"
    )
    return f"{estimate.value:+z.4f}{_interval(estimate.interval, 4)}{p}"


def _flow(run: views.Run) -> None:
    if run.flow and (run.study.exclusions[1:] or run.study.goal != "train"):
        print()
        steps = [
            [" ".join(one.requirement.split())[:60], one.excluded, one.remaining]
            for one in run.flow.steps
        ]
        table(["", "excluded", "remaining"], [["At the sites", 0, run.flow.screened], *steps])
        if run.flow.sites_rounded:
            print(f"{run.flow.sites_rounded} of the sites rounded their exclusions at random.")
        if margin := run.flow.count_margin:
            print(f"These are patients, with noise: each exclusion is ± {margin:.0f}.")


def _coefficients(run: views.Run, regression: Regression) -> None:
    is_binary = len(run.study.classes) == 2
    rows = (
        [
            one.term if is_binary else f"{one.outcome}: {one.term}",
            *(f"{x:.4g}" for x in (one.estimate, one.se, one.ratio)),
            "{:.4g} to {:.4g}".format(*one.ratio_interval),
            f"{one.p:.2g}",
        ]
        for one in regression.coefficients
    )
    print()
    ratio = "hazard ratio" if run.study.follow_up else "odds ratio"
    table(["term", "estimate", "SE", ratio, "95% interval", "p"], rows)
    print(f"\nFitted to {regression.rows:,} rows at {len(regression.sites)} of the sites.")


def _share(share: float | None, margin: float = 0) -> str:
    return "–" if share is None else f"{share:.1%}" + f" ± {100 * margin:.1f}" * bool(margin)


def _summary(one: ColumnSummary | GroupSummary, is_share: bool, quartiles: Quartiles | None) -> str:
    if one.mean is None or is_share:
        return _share(one.mean, one.margin)
    margin, sd = (
        f" ± {one.margin:.2g}" * bool(one.margin),
        "–" if one.sd is None else f"{one.sd:.3g}",
    )
    median = quartiles and f", median {quartiles.median:{'g' if quartiles.step else '.3g'}}"
    return f"{one.mean:.4g}{margin} ({sd}){median or ''}"


def _of_class(one: GroupSummary | None, is_share: bool) -> str:
    return _summary(one, is_share, one.quartiles) if one else "withheld"


def _description(run: views.Run, description: Description) -> None:
    classes = run.study.classes if run.study.target else ()
    print()
    if run.privacy:
        counts = ", ".join(f"{name} {n:,}" for name, n in description.class_counts.items())
        print(f"Patients: {counts} (each ± {description.count_margin:.0f})")
    else:
        table(
            ["site", "rows", *classes],
            (
                [name, site.rows, *((site.class_counts or {}).get(one) for one in classes)]
                for name, site in run.sites.items()
            ),
        )
    print()
    table(
        ["mean (SD), or share", "all", *classes, "missing", "between sites"],
        (
            [
                f"{line.feature}: {line.value}" if line.value else line.feature,
                _summary(line, bool(line.value), more.quartiles),
                *(_of_class(more.by_class.get(name), bool(line.value)) for name in classes),
                _share(line.missing, line.missing_margin),
                _share(more.between_sites),
            ]
            for line, more in zip(run.baseline, description.columns, strict=True)
        ),
    )
    if run.privacy:
        print("\n± is the noise, at 95%. The report has it for every figure.")
    else:
        print("\nA site with few patients may round a count or stay out of a line: see the report.")
    if size := run.sample_size:
        print(
            f"{size.rows:,} rows with {size.events:,} events are "
            f"{'enough' if size.is_enough else 'TOO FEW'} for {size.parameters} parameters, "
            f"which need {size.rows_needed:,} rows with {size.events_needed:,}."
        )


def show_comparison(compared: views.RunComparison) -> None:
    runs = {"A": compared.first, "B": compared.second}
    groups = {name: run.pooled.model for name, run in runs.items() if run.pooled}
    table(
        ["", "run", "study", "rows", "AUROC", "Brier"],
        (
            [
                name,
                run.id,
                run.name,
                groups[name].rows,
                run.within_site_auroc,
                groups[name].metrics.brier,
            ]
            for name, run in runs.items()
        ),
    )
    print(f"\nAUROC, A less B: {_difference(compared.difference)}")
    print(f"Brier score, A less B: {_difference(compared.brier_difference)}")
    print(
        *["Both were tested on the same patients."] * compared.same_patients,
        *compared.notes,
        sep="\n",
    )
    curves = (group.holding("curves").curves for group in groups.values())
    for ours, theirs in zip(*curves, strict=False):
        a, b = ({t: benefit for t, benefit, _ in one.decision} for one in (ours, theirs))
        everyone = {t: benefit for t, _, benefit in (*theirs.decision, *ours.decision)}
        print(f"\nNet benefit for {ours.event}, at the risks for which each run has it:")
        rows = ([f"{t:.1%}", a.get(t), b.get(t), everyone[t]] for t in sorted(everyone))
        table(["from a risk of", "A", "B", "treat all"], rows)
