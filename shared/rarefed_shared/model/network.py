"""The multilayer perceptron, held as one flat vector: every weight matrix, then every bias."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Literal

import numpy as np

from rarefed_shared.arrays import Doubles, Floats, Indices
from rarefed_shared.model.slots import Slots

if TYPE_CHECKING:
    from rarefed_shared.model.onnx_graph import Graph

_BLOCK_VALUES = 1 << 17  # a block of activations stays in the processor's cache


@dataclass(frozen=True)
class Network:
    widths: tuple[int, ...]  # inputs, hidden layers with ReLU, outputs
    kind: Literal["network"] = "network"

    @cached_property
    def matrix_size(self) -> int:
        return sum(a * b for a, b in pairwise(self.widths))

    @cached_property
    def size(self) -> int:
        return self.matrix_size + sum(self.widths[1:])

    def layers(self, weights: Floats) -> list[tuple[Floats, Floats]]:
        """Views of each layer's (inputs × outputs) matrix and bias."""
        layers, matrix, bias = [], 0, self.matrix_size
        for a, b in pairwise(self.widths):
            layers.append((weights[matrix:][: a * b].reshape(a, b), weights[bias:][:b]))
            matrix, bias = matrix + a * b, bias + b
        return layers

    def initial(self, seed: int) -> Floats:
        """As torch.nn.Linear draws them. Logistic regression has no symmetry to break."""
        weights = np.zeros(self.size, np.float32)
        if len(self.widths) > 2:
            generator = np.random.default_rng(seed)
            for matrix, bias in self.layers(weights):
                bound = 1 / math.sqrt(len(matrix))
                matrix[:] = generator.uniform(-bound, bound, matrix.shape)
                bias[:] = generator.uniform(-bound, bound, bias.shape)
        return weights

    def raw(self, weights: Floats, inputs: Floats, rows: Indices | None = None) -> Doubles:
        """From (rows × inputs), or only these `rows` of it, to (outputs × rows) of logits."""
        *hidden, (last, last_bias) = self.layers(weights)
        scores = np.empty((self.widths[-1], len(inputs if rows is None else rows)))
        block = max(256, _BLOCK_VALUES // max(self.widths))
        for start in range(0, scores.shape[1], block):
            part = slice(start, start + block)
            x = inputs[part] if rows is None else inputs.take(rows[part], axis=0)
            for matrix, bias in hidden:
                x = x @ matrix
                x += bias
                np.maximum(x, 0, out=x)
            scores[:, part] = (x @ last).T
        return scores + last_bias[:, None]

    def raw_of_slots(self, weights: Floats, slots: Slots, rows: Indices) -> Doubles:
        """As `raw`."""
        (matrix, bias), *later = self.layers(weights)
        x = slots.times(matrix, rows) + bias
        for matrix, bias in later:
            x = np.maximum(x, 0, out=x) @ matrix + bias
        return np.ascontiguousarray(x.T, float)

    def parts(self, weights: Floats, inputs: Floats, usual: Floats, toward: Doubles) -> Doubles:
        """By DeepLIFT's rescale rule (Shrikumar et al., 2017): each unit passes on the share of its
        input's change that reaches its output, so the parts add up exactly."""
        *hidden, (last, _) = self.layers(weights)
        x, reference, passed = inputs.astype(float), usual.astype(float), []
        for matrix, bias in hidden:
            before, usually = x @ matrix + bias, reference @ matrix + bias
            x, reference = np.maximum(before, 0), np.maximum(usually, 0)
            passed.append((x - reference) / np.where(before == usually, 1, before - usually))
        slopes = toward @ last.T
        for (matrix, _), share in zip(hidden[::-1], passed[::-1], strict=True):
            slopes = slopes * share @ matrix.T
        return np.asarray(slopes * (inputs - usual), float)

    def to_onnx(self, graph: Graph, weights: Floats, inputs: str) -> str:
        x = inputs
        for depth, (matrix, bias) in enumerate(self.layers(weights)):
            x = graph.add("Relu", x) if depth else x
            x = graph.add("Gemm", x, graph.constant(matrix), graph.constant(bias))
        return x
