"""Which items of TRIPOD+AI (Collins et al., 2024) a report answers, and which are the authors'."""

from typing import NamedTuple

from rarefed_shared import views


class Item(NamedTuple):
    number: str
    topic: str
    section: str | None = None  # of the report, if it answers the item
    rest: str | None = None  # what the authors must still write


def _methods(run: views.Run) -> list[Item]:
    goal = run.study.goal
    method, trains = "Method" if goal != "describe" else None, goal == "train"
    is_scored = goal == "validate" or any(site.external for site in run.sites.values())

    def item(number: str, topic: str, section: str | None, rest: str | None = None) -> Item:
        return Item(number, topic, section, rest if section else topic)

    items = [
        item("5a", "Where the data came from, and whom they represent", None),
        item("5b", "The dates of accrual and follow-up", None),
        item("6a", "The centres", "Participants", "Their setting and location"),
        item("6b", "Eligibility", "Participants", "Any choice made before the sites' exports"),
        item("6c", "Treatments received", None),
        item("7", "Preparation of the data", method, "Each site's cleaning and quality checks"),
        item("8a", "The outcome's codes", "To repeat this run", "How and when it was assessed"),
        item("8b, 8c", "Who assessed the outcome, and their blinding", None),
        *[item("9a", "How the predictors were chosen", None)] * (goal != "validate"),
        item("9b", "The predictors", "To repeat this run", "How and when each was measured"),
        item("9c", "Who assessed any subjective predictor", None),
        item("10", "Sample size", "Sample size" if run.sample_size else None),
        item("11", "Handling of missing data", method, "Why values are missing"),
    ]
    between = "That privacy left no figures by centre" if run.privacy else None
    if goal != "validate":
        items.append(
            item("12a–c", "Use of the data, inputs, model and internal validation", method)
        )
    items.append(item("12d, 12e", "Measures, and differences between centres", method, between))
    if is_scored:
        items.append(item("12f, 12g", "How risks were worked out, and recalibrated", method))
    return [
        *items,
        *[item("13", "Class imbalance", method)] * trains,
        item("14", "Approach to fairness", None),
        *[item("15", "The output and its threshold", method)] * (goal != "validate"),
        item("16", "How the data for evaluation differ from those for development", None),
        item("17", "Ethical approval and consent", None),
        item("18a–e", "Funding, conflicts, protocol, registration and data sharing", None),
        item("18f", "The software and study", "To repeat this run", "Where readers can get them"),
        item("19", "Involvement of patients and the public", None),
    ]


def _results(run: views.Run) -> list[Item]:
    goal, tested = run.study.goal, bool(run.pooled and run.pooled.model.rows)
    is_external = any(site.external for site in run.sites.values())
    updating = (
        "Performance of the sites together"
        if tested and run.pooled and run.pooled.recalibrated
        else None
    )
    performance, subgroups = "Performance, with intervals", "Performance in key subgroups"
    items = [
        Item("20a", "The flow of patients", "Participants"),
        Item("20b", "Their characteristics", "Baseline characteristics", "Key dates and treatments")
        if run.baseline
        else Item("20b", "", None, "The patients' characteristics"),
        *[Item("20c", "", None, "How these patients differ from those in development")]
        * (goal == "validate" or is_external),
        Item("21", "Patients and events in each analysis", "Participants"),
        *[
            Item(
                "22",
                "The model",
                "The regression" if run.regression else "To repeat this run",
                "How others may obtain it",
            )
        ]
        * (goal == "train"),
        Item(
            "23a",
            performance,
            "Performance of the sites together",
            None if run.study.evaluation.subgroups else subgroups,
        )
        if tested
        else Item("23a", "", None, performance),
    ]
    if len(run.within_site_sites) > 1 and not run.privacy:
        items.append(Item("23b", "Differences between centres", "Performance at each site"))
    if section := updating or ("External validation" if is_external else None):
        items.append(Item("24", "Results of recalibration", section))
    return items


def items(run: views.Run) -> list[Item]:
    def authors(number: str, topic: str) -> Item:
        return Item(number, topic, None, topic)

    return [
        authors("1, 2", "The title and abstract"),
        authors("3a–c, 4", "Background, intended use, known inequalities and objectives"),
        *_methods(run),
        *_results(run),
        authors("25", "Interpretation"),
        Item("26", "Limits of the method", "Caveats", "Limits of the data and the study"),
        authors("27a–c", "Use in care, and next steps"),
    ]
