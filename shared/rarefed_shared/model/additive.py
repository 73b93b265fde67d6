"""A sum of one broken line for each input, and its average with a network."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rarefed_shared.arrays import Doubles, Floats, Indices
from rarefed_shared.model.network import Network

if TYPE_CHECKING:
    from rarefed_shared.model.onnx_graph import Graph

_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class Additive:
    """Its weights are a (terms × outputs) matrix, and then a bias."""

    lines: tuple[int, ...]  # the inputs that are terms as they are
    bends: tuple[tuple[int, float], ...]  # an input and a knot: the term is how far it is beyond

    @property
    def owners(self) -> list[int]:
        """Each term's input."""
        return [*self.lines, *(place for place, _ in self.bends)]

    def terms(self, inputs: Floats) -> Floats:
        """(rows × terms)."""
        terms = inputs.take(self.owners, axis=1)
        bent = terms[:, len(self.lines) :]
        bent -= np.array([knot for _, knot in self.bends], np.float32)
        np.maximum(bent, 0, out=bent)
        return terms

    def layer(self, weights: Floats) -> tuple[Floats, Floats]:
        rows = weights.reshape(len(self.owners) + 1, -1)
        return rows[:-1], rows[-1]

    def raw(self, weights: Floats, inputs: Floats, rows: Indices | None = None) -> Doubles:
        matrix, bias = self.layer(weights)
        scores = np.empty((len(bias), len(inputs if rows is None else rows)))
        for start in range(0, scores.shape[1], _BLOCK_ROWS):
            part = slice(start, start + _BLOCK_ROWS)
            x = inputs[part] if rows is None else inputs.take(rows[part], axis=0)
            scores[:, part] = (self.terms(x) @ matrix + bias).T
        return scores

    def parts(self, weights: Floats, inputs: Floats, usual: Floats, toward: Doubles) -> Doubles:
        rises = (self.terms(inputs) - self.terms(usual)) * (toward @ self.layer(weights)[0].T)
        parts = np.zeros(inputs.shape[::-1])
        np.add.at(parts, self.owners, rises.T)
        return parts.T

    def to_onnx(self, graph: Graph, weights: Floats, inputs: str) -> str:
        lines, knots = len(self.lines), [knot for _, knot in self.bends]
        x = graph.add("Gather", inputs, graph.constant(self.owners, np.int64), axis=1)
        x = graph.add("Sub", x, graph.constant([0] * lines + knots))
        x = graph.add("Max", x, graph.constant([-np.inf] * lines + [0] * len(knots)))
        return graph.add("Gemm", x, *map(graph.constant, self.layer(weights)))


@dataclass(frozen=True)
class Average:
    """Its weights are the network's, and then the additive model's."""

    network: Network
    additive: Additive
    factors: tuple[float, float]  # of their raw outputs

    @property
    def size(self) -> int:
        return self.network.size + (len(self.additive.owners) + 1) * self.network.widths[-1]

    def members(self, weights: Floats) -> list[tuple[float, Network | Additive, Floats]]:
        split = np.split(weights, [self.network.size])
        return list(zip(self.factors, (self.network, self.additive), split, strict=True))

    def raw(self, weights: Floats, inputs: Floats, rows: Indices | None = None) -> Doubles:
        a, b = (factor * one.raw(own, inputs, rows) for factor, one, own in self.members(weights))
        return a + b

    def parts(self, weights: Floats, inputs: Floats, usual: Floats, toward: Doubles) -> Doubles:
        a, b = (one.parts(own, inputs, usual, f * toward) for f, one, own in self.members(weights))
        return a + b

    def to_onnx(self, graph: Graph, weights: Floats, inputs: str) -> str:
        scaled = (
            graph.add("Mul", one.to_onnx(graph, own, inputs), graph.constant(factor))
            for factor, one, own in self.members(weights)
        )
        return graph.add("Add", *scaled)
