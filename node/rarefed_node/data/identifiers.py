"""Guessing which columns identify a patient, so that a draft leaves them out."""

import re
from collections.abc import Sequence

import numpy as np

from rarefed_shared.columns import name_key
from rarefed_shared.model.inputs import Values

_NAMES = re.compile(
    r"\b(id|ids|mrn|ssn|nhs|uuid|guid|name|surname|forename|firstname|lastname|initials|address|"
    r"street|zip|zipcode|postcode|phone|telephone|email|dob|birthdate|birthday|unnamed|seqn)\b"
    r"|\bbirth (date|day)\b|\bof birth\b|^(birth|index|level 0)$"
    r"|^(patient|pat|pt|u?subj|subject|participant|person|member|record|case|rand|study|hosp|"
    r"hospital|enc|encounter|visit|h?adm|admission|(icu ?)?stay|episode|account|accession|chart|"
    r"sample|row) ?(id|no|nr|nbr|num|number|key)$"
)
_ENDINGS = re.compile(r"(id|no|nr|nbr|num|number|key|code)$")


def is_named_so(name: str) -> bool:
    return bool(_NAMES.search(name_key(re.sub(r"(?<=[a-z])(?=[A-Z])|[_.-]", " ", name))))


def has_such_values(name: str, texts: Sequence[str], rows: int, numbers: Values | None) -> bool:
    """`texts` are the different values of `rows` cells, and `numbers` those cells, if numbers."""
    if rows < 20:
        return False
    if numbers is None:
        return len(texts) >= 0.98 * rows
    if (numbers != numbers.round()).any() or any(re.search(r"[., ']\d{3}", text) for text in texts):
        return False  # a fraction or a grouped thousand is a measurement
    if len(texts) >= 0.98 * rows:
        return True
    # With several rows for a patient, identifiers repeat. They are still long and alike, or sorted.
    low, high = float(numbers.min()), float(numbers.max())
    is_sorted = bool((np.diff(numbers) >= 0).all()) and (low <= 1 or low >= 1000)
    is_alike = low >= 1e6 or (low >= 1e4 and high < 1.5 * low)
    is_named = bool(_ENDINGS.search(name.lower())) and high >= 1000
    return len(texts) >= max(10, rows / 5) and (is_sorted or is_alike or is_named)
