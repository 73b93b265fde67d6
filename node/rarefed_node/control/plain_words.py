"""A request as its approver should read it. What leaves is the steps' own list of it."""

from collections.abc import Iterable, Iterator

from rarefed_node.control import budget
from rarefed_node.data.complaints import span
from rarefed_node.views import AskedStudy
from rarefed_shared import recipes
from rarefed_shared.notices import named
from rarefed_shared.plan.plan import Plan
from rarefed_shared.steps.releases import Release
from rarefed_shared.study import Study


def _aim(asked: AskedStudy) -> str:
    study = asked.study
    if not study.target:
        return "Describes the patients, and trains nothing."
    classes = (f"{name}: {', '.join(codes)}" for name, codes in study.target.classes.items())
    target = f'"{study.target.column}" ({" or ".join(classes)})'
    if times := study.follow_up:
        others = f"; competing: {', '.join(times.competing)}" * bool(times.competing)
        codes = ", ".join(times.event) + others
        target = f'"{times.column}" ({codes}) by "{times.time}" {times.horizon:g}'
    if asked.mode == "score":
        return f"Scores a finished model on all patients, trained to predict {target}."
    if study.model:
        return f"Checks and recalibrates a model of {target} on all patients: {study.model.words}"
    if study.goal == "describe":
        return f"Describes the patients by {target}, and trains nothing."
    return f"Trains a model to predict {target}."


def _listed(releases: Iterable[Release]) -> str:
    """Only these have lines of their own within a line of the summary."""
    return "".join(f"\n  - {one.words}" for one in releases)


def _formulas(asked: AskedStudy) -> Iterator[str]:
    """Each is on one line, so that none can pass for a line of the summary."""
    study = asked.study
    lines = [f"Includes only patients for whom: {one}" for one in study.include]
    lines += [
        f"Works out {n} as: {one.formula}" for n, one in study.declared.items() if one.formula
    ]
    lines += [f"Compares with {one.words}" for name, one in study.given.items() if name]
    yield from (" ".join(line.split()) for line in lines)
    for one in asked.given:
        yield (
            f"The model of run {one.run_id} ({one.study}) was signed by {named(one.sites)}. "
            f"Their fingerprint is {one.fingerprint}, as in their approval of that run."
        )


def summary(asked: AskedStudy) -> list[str]:
    study, names, scores = asked.study, named(asked.sites), asked.mode == "score"
    read = [name for name, one in study.declared.items() if not one.formula]
    lines = [
        " ".join(_aim(asked).split()),
        f"Reads these columns: {', '.join(read)}.",
        *_bounds(study),
        *_formulas(asked),
        f"Sites that trained and signed it: {names}." if scores else f"Sites taking part: {names}.",
    ]
    if asked.not_enrolled:
        lines.append(f"Not enrolled yet: {', '.join(asked.not_enrolled)}. You will be asked again.")
    if asked.fingerprint:
        lines.append(
            f"Their fingerprint is {asked.fingerprint}. Compare it with their operators, and not "
            "through the coordinator: if one sees another, a site is forged."
        )
    if not scores and study.goal == "train":
        lines += _of_training(asked)
    if study.evaluation.subgroups and study.goal != "describe":
        lines.append(f"Reports test figures by {', '.join(study.evaluation.subgroups)}.")
    return [*lines, *(_of_privacy(asked) if study.privacy else _what_leaves(asked))]


def unusual(asked: AskedStudy, has_approval: bool) -> Iterator[str]:
    """`has_approval`: the same study was approved, with these sites or with others."""
    study, is_together = asked.study, asked.mode == "together"
    if is_together and not asked.masked:
        yield "Not masked: the coordinator sees this site's own part of every sum."
    elif is_together and asked.fewest_contributors == 2:
        yield "Two sites: in a sum over two, the other site can work out this site's part."
    if asked.not_enrolled:
        yield f"Sites that have not joined yet: {named(asked.not_enrolled)}."
    if is_together and study.goal == "train" and study.recipe.startswith("paper"):
        yield "The paper's recipe: its model remembers single patients more than the default's."
    if asked.state == "pending" and asked.rounds_approved:
        yield f"More rounds: you approved {asked.rounds_approved}, and it now asks for more."
    elif asked.state == "pending" and has_approval and is_together:
        yield "Other sites: you approved this study before, but its sites or their keys differ."


def _bounds(study: Study) -> Iterator[str]:
    features = study.declared.items()
    if ranges := [f"{name} {span(one)}" for name, one in features if one.range]:
        yield f"Counts a number as missing outside its range: {'; '.join(ranges)}."
    if categories := [f"{name} ({', '.join(one.values)})" for name, one in features if one.values]:
        yield f"Counts patients in these categories: {'; '.join(categories)}."


def _of_training(asked: AskedStudy) -> Iterator[str]:
    study = asked.study
    stated = study.model_dump(mode="json")["training"]
    how = f"Trains for up to {asked.rounds_asked} rounds with the recipe {study.recipe}"
    if study.privacy:
        how = "Trains a logistic regression on noisy gradients"
    elif study.recipe == "regression":
        how = "Fits a regression to the complete cases"
    tries = recipes.searches(study) and not study.privacy
    yield (
        how
        + "".join(f", {name} {value}" for name, value in stated.items())
        + (", after trying several models on training rows." if tries else ".")
    )
    if study.folds:
        yield f"Trains on all patients, and tests by {study.folds}-fold cross-validation."
    elif study.evaluation.test_when:
        yield f"Tests on the patients for whom: {' '.join(study.evaluation.test_when.split())}"
    else:
        yield f"Holds out {study.test_fraction:.0%} of the patients to test the model."
    if study.evaluation.leave_one_site_out:
        yield "Also trains one model without each site."


def _what_leaves(asked: AskedStudy) -> Iterator[str]:
    releases = Plan(study=asked.study, mode=asked.mode, roster=tuple(asked.sites)).may_release
    readable = _listed(one for one in releases if one.can_be_read)
    yield f"The coordinator can read, of this site alone:{readable}"
    if summed := _listed(one for one in releases if not one.can_be_read):
        fewest = asked.fewest_contributors
        if not asked.masked:
            yield f"NOT masked: it can also read, of this site alone:{summed}"
        else:
            yield f"Masked: it sees only sums over {fewest} sites or more of:{summed}"
    if summed and asked.study.goal == "train":
        yield (
            "The model is learnt from your patients, and the coordinator keeps it. Someone who has "
            "a patient's values may be able to tell from it that the patient took part."
        )
    yield "Counts under min_cell are withheld. No row is sent, and no code arrives."


def _of_privacy(asked: AskedStudy) -> Iterator[str]:
    privacy, standing = asked.study.privacy, asked.budget
    assert privacy and standing
    yield (
        f"Is differentially private, with ε = {privacy.epsilon:g} and δ = {privacy.delta:g} for "
        f"each patient. This approval is for run {asked.run_id} alone."
    )
    left = "It has no limit (policy.max_epsilon)."
    if standing.left is not None:
        left = f"{standing.left:g} of {standing.max_epsilon:g} is left."
    yield (
        f"It asks for {budget.cost(privacy):g} of this site's privacy budget, of which other runs "
        f"have spent {standing.spent:g} and reserved {standing.reserved:g}. {left}"
    )
    sums = _listed(Plan(study=asked.study, roster=("site",)).may_release)
    if asked.masked:
        fewest = asked.fewest_contributors
        yield f"Masked: the coordinator sees noisy sums over {fewest} sites or more of:{sums}"
    else:
        yield f"NOT masked, so this site adds all of the noise itself to:{sums}"
    yield "Nothing else leaves, not even a count of rows. No row is sent, and no code arrives."
