"""Work on several columns at once. Arrow and NumPy release the GIL."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

_THREADS_FROM_ROWS = 20_000
_MOST_THREADS = 8  # each holds a few copies of its column


def each[K, T](work: Callable[[K], T], keys: Iterable[K], rows: int) -> dict[K, T]:
    keys = list(keys)
    if rows < _THREADS_FROM_ROWS:
        return {key: work(key) for key in keys}
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        return dict(zip(keys, pool.map(work, keys), strict=True))
