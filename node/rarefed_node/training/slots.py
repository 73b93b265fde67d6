"""Rows whose categories have many values, as a few indices each in place of a dense row.

A row is the sum of its slots' values times what their places stand for. A place under the number of
inputs stands for that input alone, and a later one for a pattern over all inputs. The first pattern
is what the scaling makes of a value that is absent, and each other one a category's gap.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarefed_shared.arrays import Floats
from rarefed_shared.balanced_mixup import Mix
from rarefed_shared.model.inputs import Columns, encode
from rarefed_shared.steps.site import Inputs

_MANY_VALUES = 16
_SAVING = 10  # inputs for each slot, from which slots are quicker than a dense product


class Slots(NamedTuple):
    places: NDArray[np.int32]  # (rows × slots)
    values: Floats  # likewise
    patterns: Floats  # (patterns × inputs)

    def mixed(self, mix: Mix) -> tuple[NDArray[np.int32], Floats]:
        """A mix of two rows has the slots of both, each by its share."""
        places, values = self.places[mix.first], self.values[mix.first]
        if mix.second is None or mix.share is None:
            return places, values
        share = mix.share[:, None]
        return (
            np.hstack([places, self.places[mix.second]]),
            np.hstack([share * values, (1 - share) * self.values[mix.second]]),
        )


def of(columns: Columns, inputs: Inputs) -> Slots | None:
    """None where they would save little."""
    (rows, count), levels = inputs.matrix.shape, dict[str, list[int]]()
    for place, one in enumerate(inputs.scaling):
        if one.level is not None:
            levels.setdefault(one.feature, []).append(place)
    many = {name: own for name, own in levels.items() if len(own) >= _MANY_VALUES}
    others = np.delete(np.arange(count), [place for own in many.values() for place in own])
    if _SAVING * (len(others) + len(many) + 1) > count:
        return None
    patterns = np.zeros((1 + len(many), count), np.float32)
    places = [np.tile(np.append(others, count), (rows, 1))]
    values = [inputs.matrix[:, others], np.ones((rows, 1), np.float32)]
    for pattern, (name, own) in enumerate(many.items(), 1):
        scaling = tuple(inputs.scaling[place] for place in own)
        absent, gap = encode({name: np.array([-1, np.nan])}, scaling)
        patterns[0, own], patterns[pattern, own] = absent, gap - absent
        is_gap = np.isnan(columns[name])
        taken = np.array(own)[np.nan_to_num(columns[name]).astype(np.intp)]
        present = inputs.matrix[np.arange(rows), taken] - patterns[0, taken]
        places.append(np.where(is_gap, count + pattern, taken))
        values.append(np.where(is_gap, 1, present))
    return Slots(
        np.column_stack(places).astype(np.int32, order="C"),
        np.column_stack(values).astype(np.float32, order="C"),
        patterns,
    )
