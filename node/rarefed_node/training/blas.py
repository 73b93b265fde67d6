"""The BLAS libraries under NumPy and numba."""

from functools import cache

import threadpoolctl

# With AVX-512, OpenBLAS multiplies by a transposed matrix without first copying it, as long as
# the result has at most this many values (sgemm_small_kernel_permit_skylakex.c).
_SMALL_RESULT = 1200
_AVX512 = {"SkylakeX", "Cooperlake", "SapphireRapids"}


@cache
def libraries() -> threadpoolctl.ThreadpoolController:
    """Also holds them to one thread, since small products are slower on several."""
    import scipy.linalg.cython_blas  # noqa: F401  # numba's BLAS must be loaded to be found

    loaded = threadpoolctl.ThreadpoolController().select(user_api="blas")
    loaded.limit(limits=1)
    return loaded


@cache
def small_result() -> int:
    """The size of result into which it pays to cut a backward product, or 0 if it never does."""
    kinds = {library.get("architecture") for library in libraries().info()}
    return _SMALL_RESULT if kinds and kinds <= _AVX512 else 0
