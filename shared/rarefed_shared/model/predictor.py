"""What a learner ends in: a function from inputs to raw outputs, given one vector of weights."""

from typing import TYPE_CHECKING, Protocol

from rarefed_shared.arrays import Doubles, Floats, Indices

if TYPE_CHECKING:
    from rarefed_shared.model.onnx_graph import Graph


class Predictor(Protocol):
    @property
    def size(self) -> int:
        """The number of weights, and about the multiply-adds for one row."""

    def raw(self, weights: Floats, inputs: Floats, rows: Indices | None = None) -> Doubles:
        """From (rows × inputs), or only these `rows` of it, to (outputs × rows)."""

    def parts(self, weights: Floats, inputs: Floats, usual: Floats, toward: Doubles) -> Doubles:
        """(rows × inputs), which add up to each row's outputs less those of the one `usual` row.
        `toward` is (rows × outputs), and says how each output counts."""

    def to_onnx(self, graph: Graph, weights: Floats, inputs: str) -> str:
        """Adds the nodes from (rows × inputs) to (rows × outputs)."""
