"""Large tables as CSV that a spreadsheet can open safely."""

import re
from collections.abc import Mapping, Sequence
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rarefed_shared.text_cells import as_text_cell

_BLOCK_ROWS = 1 << 16


def _csv_cell(text: str) -> str:
    text = as_text_cell(text)
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text


def text_cells(texts: Sequence[str], places: NDArray[np.integer]) -> pa.Array:
    """A column for `write_csv`, from its different texts and each row's place among them."""
    return pa.array(map(_csv_cell, texts), pa.string()).take(places)


def write_csv(columns: Mapping[str, pa.Array], lines: NDArray[np.integer], out: BinaryIO) -> None:
    """Writes each row at its place in `lines`, from 0, and leaves the lines between empty.

    Arrow's own writer can do neither that, nor quote only the cells that need it.
    """
    out.write((",".join(map(_csv_cell, columns)) + "\n").encode())
    rows = pc.binary_join_element_wise(*columns.values(), ",", null_handling="replace")
    skipped = pc.binary_repeat("\n", np.diff(lines, prepend=-1) - 1)
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = (part[start : start + _BLOCK_ROWS] for part in (skipped, rows))
        out.write("".join(pc.binary_join_element_wise(*block, "\n", "").to_pylist()).encode())
