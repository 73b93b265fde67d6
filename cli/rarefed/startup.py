"""What a process of the command does before it loads anything heavy."""

import os
import sys


class _NoPandas:
    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("The command does not use pandas.", name=name)


def lighten() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its own lines would break the JSON log
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # its own keeps what it has freed
    # pyarrow imports pandas wherever it is installed, at a cost of 0.3 s and 50 MB.
    sys.meta_path.insert(0, _NoPandas())
