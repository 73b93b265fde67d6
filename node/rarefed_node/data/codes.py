"""Cells that name one of a few things: booleans, categories and the outcome."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarefed_node.data.table import Cells, to_numpy
from rarefed_node.site_file import Rule
from rarefed_shared.model.inputs import Values
from rarefed_shared.study import Feature, Target, value_key

UNREADABLE = np.inf  # stands for a cell that is neither a value nor a gap

MISSING = (
    *("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "\\n"),
    *("?", ".", "-", "--", "–", "—", "missing", "unknown"),
)
TRUTHS = {
    **dict.fromkeys(("0", "no", "n", "false", "f"), 0),
    **dict.fromkeys(("1", "yes", "y", "true", "t"), 1),
}


def _with_synonyms(codes: dict[str, int]) -> dict[str, int]:
    """If the study lists just a yes and a no, such as 0 and 1, other spellings of them count."""
    by_truth = {TRUTHS.get(key): code for key, code in codes.items()}
    if len(codes) == 2 and by_truth.keys() == {0, 1}:
        return {word: by_truth[truth] for word, truth in TRUTHS.items()} | codes
    return codes


def declared(column: Feature | Target) -> dict[str, int]:
    """The code of each spelling that the study accepts."""
    if isinstance(column, Feature) and column.type == "boolean":
        return TRUTHS
    groups: Sequence[Sequence[str]] = (
        list(column.classes.values())
        if isinstance(column, Target)
        else [(value,) for value in column.values]
    )
    return _with_synonyms({value_key(v): code for code, group in enumerate(groups) for v in group})


def vocabulary(column: Feature | Target, rule: Rule) -> dict[str, float]:
    """Every spelling that is understood at this site. Later entries win."""
    codes: dict[str, float] = dict.fromkeys(MISSING, np.nan) | declared(column)
    meanings = dict(codes)
    if isinstance(column, Target):
        meanings = {value_key(name): code for code, name in enumerate(column.classes)} | meanings
    return (
        codes
        | {value_key(k): meanings.get(value_key(v), UNREADABLE) for k, v in rule.values.items()}
        | {value_key(code): np.nan for code in rule.missing}
    )


def as_text(cells: Cells) -> Cells:
    try:
        return cells.cast(pa.string())
    except pa.ArrowException:  # lists, or bytes that are not text
        return pa.chunked_array([[cell and repr(cell) for cell in cells.to_pylist()]], pa.string())


def distinct(cells: Cells) -> tuple[list[str], np.typing.NDArray[np.integer]]:
    """The column's different texts, with "" for an empty cell, and each row's place among them."""
    if not pa.types.is_primitive(cells.type):
        cells = as_text(cells)
    encoded = pc.dictionary_encode(cells, null_encoding="encode").combine_chunks()
    texts = [text or "" for text in as_text(encoded.dictionary).to_pylist()]
    return texts, to_numpy(encoded.indices)


def code_of(text: str, known: Mapping[str, float]) -> float:
    return known.get(value_key(text.strip().strip('"')), UNREADABLE)


def read(cells: Cells, known: Mapping[str, float]) -> Values:
    texts, places = distinct(cells)
    return np.array([code_of(text, known) for text in texts], np.float32).take(places)
