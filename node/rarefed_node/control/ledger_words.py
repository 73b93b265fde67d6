"""A ledger entry in plain words."""

from collections.abc import Mapping
from typing import Any

from rarefed_shared.steps import releases

OF_KINDS = {
    "enrolment": "This site's name and public key, to join",
    "masking key": "A public key for the run",
    "the run's key, sealed": "The run's key, encrypted for other sites",
    "masking offer": "Keys for the next step's masks",
    "signed list of contributors": "A signature of who is in a sum",
    "masking shares": "Shares that take the masks off a sum",
    "hold": "Word that this site makes the run wait",
    "refusal": "Word that this site will not go on",
    "request": "A request to try a step again",
    "profile": "A profile of the study's columns",
    "review": "Warnings about the study's columns",
    "count": "Which counts are small here",
    "probe": "Whether the sites with small counts have enough together",
    "describe": "A description of the patients",
    "locate": "Roughly where the columns' quantiles lie",
    "prepare": "Groundwork for the additive model",
    "descend": "A step in fitting the additive model",
    "vet": "Whether there are enough patients for the regression",
    "derive": "A step in fitting the regression",
    "train": "A round of training",
    "validate": "How well each candidate model does",
    "refit": "A step in recalibrating the model",
    "calibrate": "A step in calibrating the model",
    "survey": "Groundwork for the test figures",
    "evaluate": "Test figures",
    "headcount": "Noisy counts of patients",
    "follow": "Noisy counts of when follow-up ended",
    "tabulate": "Noisy histograms of the columns",
    "gradient": "A noisy step of training",
    "gauge": "Noisy counts of patients by risk and outcome",
    # These send nothing.
    "ALARM": "ALARM: the aggregator sent a false task",
    "held back": "A few changes in the data were held back",
    "privacy budget": "The run began to spend its privacy budget",
    "operator approved": "You approved a study",
    "operator rejected": "You rejected a study",
    "operator paused": "You paused the node",
    "operator resumed": "You resumed the node",
}

_RELEASES = [one for one in vars(releases).values() if isinstance(one, releases.Release)]
_READABLE = {one.readable: one.words for one in _RELEASES if one.readable} | {
    "min_cells": releases.MIN_CELL.words,
    "standings": releases.STANDINGS.words,
    "reason": "why it waited or refused, with no value",
}


def what_left(figures: Mapping[str, Any], masked: bool) -> tuple[list[str], list[str]]:
    """What can be read of this site alone, and what only in a sum."""
    readable = [words for key, words in _READABLE.items() if figures.get(key)]
    terms = list(figures.get("summed", ()))
    return (readable, terms) if masked else (readable + terms, [])
