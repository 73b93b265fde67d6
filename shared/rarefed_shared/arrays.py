"""Names for the kinds of array. A docstring gives each one's shape."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
Fixed = NDArray[np.int64]  # counts, or real numbers in fixed point
Outcomes = NDArray[Any]  # a class's place for each row, or a record with more

Tensors = Mapping[str, NDArray[Any]]
