"""Rarefed from Python: `draft` and `simulate` take a DataFrame, `Client` drives an aggregator, and
`load_model` opens an export."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rarefed.client import Client, NodeClient
    from rarefed.notebook import draft, simulate
    from rarefed.prediction import RiskModel, load_model
    from rarefed.result import Result
    from rarefed_shared.errors import RarefedError

__all__ = [
    "Client",
    "NodeClient",
    "RarefedError",
    "Result",
    "RiskModel",
    "draft",
    "load_model",
    "simulate",
]

_HOMES = {
    "Client": "rarefed.client",
    "NodeClient": "rarefed.client",
    "RarefedError": "rarefed_shared.errors",
    "Result": "rarefed.result",
    "draft": "rarefed.notebook",
    "simulate": "rarefed.notebook",
    "RiskModel": "rarefed.prediction",
    "load_model": "rarefed.prediction",
}


def __getattr__(name: str) -> object:
    """Imports on first use, so that the command starts without numeric libraries."""
    if name not in _HOMES:
        raise AttributeError(f"module 'rarefed' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)
