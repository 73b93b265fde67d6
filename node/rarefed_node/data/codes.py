"""Cells that name one of a few things: booleans, categories and the outcome."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from rarefed_node.data.table import Column
from rarefed_node.site_file import Rule
from rarefed_shared.columns import CENSORED, EVENT, Feature, Status, Target, value_key
from rarefed_shared.model.inputs import Values

UNREADABLE = np.inf  # stands for a cell that is neither a value nor a gap

# These may mean "missing", or may be a value: no complication, a negative test.
DOUBTFUL = frozenset(("none", "-", "--", "–", "—"))
GAPS = DOUBTFUL | {
    *("", "na", "n/a", "n.a.", "<na>", "nan", "null", "\\n", "?", ".", "missing", "unknown"),
    *("#n/a", "#div/0!", "#value!", "#num!", "#null!"),  # a formula whose input is missing
}
TRUTHS = {
    **dict.fromkeys(("0", "no", "n", "false", "f", "unchecked"), 0),
    **dict.fromkeys(("1", "yes", "y", "true", "t", "checked"), 1),
}

_WHOLE = re.compile(r"([+-]?\d+)[.,](0+)")


def is_yes_or_no(keys: Sequence[str]) -> bool:
    return len(keys) == 2 and {TRUTHS.get(key) for key in keys} == {0, 1}


@lru_cache(maxsize=4096)
def _spellings(groups: tuple[tuple[str, ...], ...]) -> dict[str, int]:
    """The code of each spelling. If the study lists just a yes and a no, any other counts too."""
    codes = {value_key(value): code for code, group in enumerate(groups) for value in group}
    if not is_yes_or_no(list(codes)):
        return codes
    by_truth = {TRUTHS[key]: code for key, code in codes.items()}
    return {word: by_truth[truth] for word, truth in TRUTHS.items()}


def groups_of(kind: Feature | Target) -> tuple[tuple[str, ...], ...]:
    """The study's spellings of each code."""
    if isinstance(kind, Target):
        return tuple(kind.classes.values())
    return tuple((level,) for level in kind.levels)


def _look_up(text: str, known: Mapping[str, float], stored_as_number: bool) -> float | None:
    key = value_key(text)
    if key in known:
        return known[key]
    if len(key) > 1 and key[0] == key[-1] == '"':
        return _look_up(key[1:-1], known, stored_as_number)
    if (whole := _WHOLE.fullmatch(key)) and (whole[2] != "000" or whole[1] + "000" not in known):
        return known.get(whole[1])
    if stored_as_number and (number := as_number(key)) is not None:
        # A number has lost the zeros of "01" and "2.50".
        matches = {code for spelling, code in known.items() if as_number(spelling) == number}
        return matches.pop() if len(matches) == 1 else None
    return None


def as_number(text: str) -> float | None:
    """A code from a site file or a study as a number, unless it could be read in two ways."""
    if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[+-]?\d*,(?!\d{3}$)\d+", text, re.I):
        return float(text.replace(",", "."))
    return None


def stated(rule: Rule) -> dict[str, str | None]:
    """What the site file says that each cell means, by its key. None is a gap."""
    meanings: dict[str, str | None] = {value_key(key): one for key, one in rule.values.items()}
    return meanings | dict.fromkeys(map(value_key, rule.missing))


def read(column: Column, kind: Feature | Target, rule: Rule) -> Values:
    """Each cell's code. The site file decides first, then a value label, then the cell itself."""
    groups = groups_of(kind)
    spellings = _spellings(groups)
    names = spellings
    if isinstance(kind, Target):
        names = {value_key(name): code for code, name in enumerate(kind.classes)} | spellings
    own = {
        key: np.nan if meaning is None else _meaning(meaning, names)
        for key, meaning in stated(rule).items()
    }
    texts, places = column.distinct()
    is_number = column.is_numeric or column.numbers is not None
    labels = [column.labels.get(text) for text in texts]
    by_code = [_look_up(text, spellings, is_number) for text in texts]
    by_label = [None if label is None else names.get(value_key(label)) for label in labels]
    # Once a label shows that the file's codes are not the study's, no labelled code is trusted.
    codes_differ = any(
        names.get(value_key(label)) not in (None, _look_up(code, spellings, is_number))
        for code, label in column.labels.items()
    )
    values, doubtful = list[float](), list[int]()
    for text, label, code, labelled in zip(texts, labels, by_code, by_label, strict=True):
        readings = (
            _look_up(text, own, is_number),
            None if label is None else own.get(value_key(label)),
            labelled,
            None if label is not None and codes_differ else code,
        )
        value = next((one for one in readings if one is not None), None)
        if value is None:
            key = value_key(label or text).strip('"')
            value = np.nan if key in GAPS else UNREADABLE
            doubtful += [len(values)] * (key in DOUBTFUL)
        values.append(value)
    coded = np.array(values, np.float32)
    if isinstance(kind, Status):
        coded[doubtful] = UNREADABLE
        # Several other values and no event are another way to spell it, and not all censored.
        if (coded == EVENT).any() or np.count_nonzero(np.isinf(coded) | (coded == CENSORED)) < 2:
            coded[np.isinf(coded)] = CENSORED
        return coded.take(places)
    if doubtful and not _leaves_no_doubt(kind, groups, coded):
        coded[doubtful] = UNREADABLE
    return coded.take(places)


def _meaning(text: str, names: Mapping[str, int]) -> float:
    key = value_key(text)
    return names.get(key, np.nan if key in GAPS else UNREADABLE)


def _leaves_no_doubt(kind: Feature | Target, groups: Sequence[Sequence[str]], seen: Values) -> bool:
    """Whether "None" or a dash can only be a gap: each of the study's values is spelled otherwise.

    An outcome must also be a yes or a no, since a gap there costs the patient.
    """
    keys = [value_key(value) for group in groups for value in group]
    if isinstance(kind, Target) and not is_yes_or_no(keys):
        return False
    return len(np.unique(seen[np.isfinite(seen)])) == len(groups)
