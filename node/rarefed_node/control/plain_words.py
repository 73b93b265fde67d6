"""A study as its approver should read it."""

from collections.abc import Sequence

from rarefed_shared import recipes
from rarefed_shared.study import Study


def summary(study: Study, sites: Sequence[str], masked: bool, rounds: int) -> list[str]:
    classes = " or ".join(study.classes)
    others = ", ".join(sites[:12]) + (f" and {len(sites) - 12} more" if len(sites) > 12 else "")
    stated = study.model_dump(mode="json")["training"]
    lines = [
        f'Trains a model to predict "{study.target.column}" ({classes}).',
        f"Reads these columns: {', '.join(study.features)}.",
        f"Sites taking part: {others}.",
        f"Trains for up to {rounds} rounds with the recipe {study.recipe}"
        + "".join(f", {name} {value}" for name, value in stated.items())
        + (", after trying several models on training rows." if recipes.searches(study) else "."),
        f"Holds out {study.test_fraction:.0%} of the patients to test the model.",
        "Masked: the aggregator sees only the sum of the sites' updates."
        if masked
        else "NOT masked: the aggregator sees this site's own model updates.",
        "Sends column means and variances, model updates, histograms of risk, and this site's row "
        "counts, calibration and test figures. No row leaves, and no code arrives.",
    ]
    if study.evaluation.subgroups:
        lines.append(f"Reports test figures by {', '.join(study.evaluation.subgroups)}.")
    if study.evaluation.leave_one_site_out:
        lines.append("Also trains one model without each site.")
    return lines
