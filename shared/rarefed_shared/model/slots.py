"""Rows whose categories have many values, as a few indices each in place of a dense row.

A row is the sum of its slots' values times what their places stand for. A place under the number of
inputs stands for that input alone, and a later one for a pattern over all inputs. The first pattern
is what the scaling makes of a value that is absent, and each other one a category's gap.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarefed_shared.arrays import Floats, Indices
from rarefed_shared.model.inputs import Columns, Scaling, encode

_BLOCK_ROWS = 256
_MANY_VALUES = 16
_SAVING = 10  # inputs for each slot, from which slots are quicker than a dense product


class Slots(NamedTuple):
    places: NDArray[np.int32]  # (rows × slots)
    values: Floats  # likewise
    patterns: Floats  # (patterns × inputs)

    def times(self, matrix: Floats, rows: Indices) -> Floats:
        """The product of these rows and an (inputs × units) matrix."""
        stood_for = np.vstack([matrix, self.patterns @ matrix])
        product = np.empty((len(rows), matrix.shape[1]), np.float32)
        for start in range(0, len(rows), _BLOCK_ROWS):
            own = rows[start : start + _BLOCK_ROWS]
            taken = stood_for.take(self.places.take(own, axis=0), axis=0)
            product[start : start + _BLOCK_ROWS] = (self.values.take(own, axis=0)[:, None] @ taken)[
                :, 0
            ]
        return product


def of(columns: Columns, scaling: Scaling, matrix: Floats) -> Slots | None:
    """Of the encoded `matrix`. None where they would save little."""
    (rows, count), levels = matrix.shape, dict[str, list[int]]()
    for place, one in enumerate(scaling):
        if one.level is not None:
            levels.setdefault(one.feature, []).append(place)
    many = {name: own for name, own in levels.items() if len(own) >= _MANY_VALUES}
    others = np.delete(np.arange(count), [place for own in many.values() for place in own])
    if _SAVING * (len(others) + len(many) + 1) > count:
        return None
    patterns = np.zeros((1 + len(many), count), np.float32)
    places = [np.tile(np.append(others, count), (rows, 1))]
    values = [matrix[:, others], np.ones((rows, 1), np.float32)]
    for pattern, (name, own) in enumerate(many.items(), 1):
        absent, gap = encode({name: np.array([-1, np.nan])}, tuple(scaling[one] for one in own))
        patterns[0, own], patterns[pattern, own] = absent, gap - absent
        is_gap = np.isnan(columns[name])
        taken = np.array(own)[np.nan_to_num(columns[name]).astype(np.intp)]
        present = matrix[np.arange(rows), taken] - patterns[0, taken]
        places.append(np.where(is_gap, count + pattern, taken))
        values.append(np.where(is_gap, 1, present))
    return Slots(
        np.column_stack(places).astype(np.int32, order="C"),
        np.column_stack(values).astype(np.float32, order="C"),
        patterns,
    )
