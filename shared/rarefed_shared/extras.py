"""Large libraries that a plain install leaves out."""

from importlib.util import find_spec

from rarefed_shared.errors import InputError


def require(extra: str, user: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise InputError(
            f"{user} needs libraries that a plain install leaves out. "
            f'In Rarefed\'s folder, run `pip install ".[{extra}]"`.'
        )
