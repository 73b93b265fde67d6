"""A request as its approver should read it."""

from collections.abc import Iterator

from rarefed_node.views import AskedStudy
from rarefed_shared import recipes


def summary(asked: AskedStudy) -> list[str]:
    study, sites = asked.study, asked.sites
    aim = f'to predict "{study.target.column}" ({" or ".join(study.classes)})'
    names = ", ".join(sites[:12]) + (f" and {len(sites) - 12} more" if len(sites) > 12 else "")
    scores = asked.goal == "score"
    lines = [
        f"Scores a finished model, trained {aim}." if scores else f"Trains a model {aim}.",
        f"Reads these columns: {', '.join(study.features)}.",
        f"Sites that trained and signed it: {names}." if scores else f"Sites taking part: {names}.",
    ]
    if asked.not_enrolled:
        lines.append(f"Not enrolled yet: {', '.join(asked.not_enrolled)}. You will be asked again.")
    if asked.fingerprint:
        lines.append(
            f"Their fingerprint is {asked.fingerprint}. Compare it with their operators, and not "
            "through the coordinator: if one sees another, a site is forged."
        )
    if scores:
        lines.append("Scores all of this site's patients.")
        lines.append(
            "Sends this site's row counts, calibration and figures, which the aggregator can read. "
            "No row leaves, and no code arrives."
        )
    else:
        lines += _of_training(asked)
    if study.evaluation.subgroups:
        lines.append(f"Reports test figures by {', '.join(study.evaluation.subgroups)}.")
    return lines


def _of_training(asked: AskedStudy) -> Iterator[str]:
    study = asked.study
    stated = study.model_dump(mode="json")["training"]
    yield (
        f"Trains for up to {asked.rounds_asked} rounds with the recipe {study.recipe}"
        + "".join(f", {name} {value}" for name, value in stated.items())
        + (", after trying several models on training rows." if recipes.searches(study) else ".")
    )
    if study.folds:
        yield f"Trains on all patients, and tests by {study.folds}-fold cross-validation."
    else:
        yield f"Holds out {study.test_fraction:.0%} of the patients to test the model."
    if asked.masked:
        fewest = asked.fewest_contributors
        yield f"Masked: the aggregator sees only sums over {fewest} sites or more."
    else:
        yield "NOT masked: the aggregator sees this site's own model updates."
    yield (
        "Sends column means and variances, model updates, counts by outcome and group of risk, and "
        "this site's row counts, calibration and test figures. No row leaves, and no code arrives."
    )
    if study.evaluation.leave_one_site_out:
        yield "Also trains one model without each site."
