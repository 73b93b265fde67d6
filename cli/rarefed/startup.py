"""What a process of the command does before it loads anything heavy."""

import sys


def without_pandas() -> None:
    """pyarrow imports pandas wherever it is installed, at a cost of 0.3 s and 50 MB."""
    sys.modules.setdefault("pandas", None)  # type: ignore[arg-type]
