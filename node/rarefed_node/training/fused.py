"""The fused engine: many steps of the torch engine's arithmetic in one call, without the GIL."""

import contextlib
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from numpy.typing import NDArray

from rarefed_node.training import blas
from rarefed_node.training.batches import Block
from rarefed_shared.arrays import Floats
from rarefed_shared.model.network import Network
from rarefed_shared.training import ADAM_EPSILON, SMALLEST_GRADIENT, Settings

_BETA1, _BETA2 = 0.9, 0.999  # torch's defaults

# Dead units decay their moments and weights toward zero, and denormals are a hundredfold slower.
_TINY = np.float32(1e-18)
_TINY_SQUARE = np.float32(1e-34)
_ZERO = np.float32(0)


_COMPILED: list[Any] = []


def _compiled[F: Callable[..., object]](function: F) -> F:
    # Not full fast-math: a NaN must survive, so that a diverged model is noticed.
    flags = {"contract", "reassoc", "nsz", "arcp", "afn"}
    compiled = numba.njit(nogil=True, fastmath=flags, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):  # no folder can be written, so each start compiles
        compiled.enable_caching()
    _COMPILED.append(compiled)
    return cast(F, compiled)


def forget_compiled() -> None:
    """Empties the cache on disk."""
    for compiled in _COMPILED:
        compiled.recompile()


@_compiled
def _adam(
    w: Floats, g: Floats, m: Floats, v: Floats, keep: np.float32, rate: np.float32, eps: np.float32
) -> None:
    for i in range(len(w)):
        slope = _ZERO if abs(g[i]) <= np.float32(SMALLEST_GRADIENT) else g[i]
        first = np.float32(_BETA1) * m[i] + np.float32(1 - _BETA1) * slope
        second = np.float32(_BETA2) * v[i] + np.float32(1 - _BETA2) * slope * slope
        m[i] = first = _ZERO if abs(first) < _TINY else first
        v[i] = second = _TINY_SQUARE if second < _TINY_SQUARE else second
        weight = keep * w[i] - rate * first / (np.sqrt(second) + eps)
        w[i] = _ZERO if abs(weight) < _TINY else weight


@_compiled
def _group_lasso(matrix: Floats, shrink: np.float32) -> None:
    for row in range(len(matrix)):
        square = _ZERO
        for j in range(matrix.shape[1]):
            square += matrix[row, j] * matrix[row, j]
        factor = max(np.float32(1) - shrink / (np.sqrt(square) + np.float32(1e-12)), _ZERO)
        for j in range(matrix.shape[1]):
            matrix[row, j] *= factor


@_compiled
def _cross_entropy(scores: Floats, bias: Floats, targets: Floats, delta: Floats) -> float:
    """The batch's mean loss. Leaves its gradient with respect to the scores in `delta`."""
    batch, classes = scores.shape
    loss = 0.0
    for row in range(batch):
        top = scores[row, 0] + bias[0]
        for k in range(1, classes):
            top = max(top, scores[row, k] + bias[k])
        total = mass = _ZERO
        for k in range(classes):
            shifted = scores[row, k] + bias[k] - top
            delta[row, k] = np.exp(shifted) if shifted > -25 else _ZERO
            total += delta[row, k]
            mass += targets[row, k]
            loss -= targets[row, k] * shifted
        loss += mass * np.log(total)
        for k in range(classes):
            delta[row, k] = (delta[row, k] * mass / total - targets[row, k]) / np.float32(batch)
    return float(loss / batch)


@_compiled
def _from_slots(
    values: Floats, places: NDArray[np.int32], matrix: Floats, of_patterns: Floats, out: Floats
) -> None:
    """The first layer's product. `of_patterns` is that of the patterns."""
    out[:] = 0
    for row in range(len(values)):
        for slot in range(values.shape[1]):
            place, value = places[row, slot], values[row, slot]
            if place < len(matrix):
                for j in range(out.shape[1]):
                    out[row, j] += value * matrix[np.uintp(place), j]
            else:
                for j in range(out.shape[1]):
                    out[row, j] += value * of_patterns[np.uintp(place - len(matrix)), j]


@_compiled
def _add_slots(
    values: Floats, places: NDArray[np.int32], first: int, delta: Floats, gradient: Floats
) -> None:
    """Of the places from the `first`, for which `gradient` has rows."""
    for row in range(len(values)):
        for slot in range(values.shape[1]):
            place, value = places[row, slot] - first, values[row, slot]
            if place >= 0 and place < len(gradient):
                for j in range(delta.shape[1]):
                    gradient[np.uintp(place), j] += value * delta[row, j]


@_compiled
def _to_slots(
    values: Floats, places: NDArray[np.int32], patterns: Floats, delta: Floats, gradient: Floats
) -> None:
    """The first layer's gradient."""
    of_patterns = np.zeros((len(patterns), gradient.shape[1]), np.float32)
    _add_slots(values, places, len(gradient), delta, of_patterns)
    np.dot(patterns.T, of_patterns, gradient)
    _add_slots(values, places, 0, delta, gradient)


@_compiled
def _steps(
    state: Floats,
    anchor: Floats,
    widths: NDArray[np.int64],
    slices: NDArray[np.int64],
    scratch: Floats,
    inputs: Floats,
    targets: Floats,
    places: NDArray[np.int32],
    patterns: Floats,
    done: int,
    learning_rate: float,
    decay: float,
    mu: float,
    shrink: float,
) -> float:
    w, g, m, v = state[0], state[1], state[2], state[3]  # padded with zeros, which stay zero
    batch, layers = inputs.shape[1], len(widths) - 1
    decayed = 0
    for layer in range(layers):
        decayed += widths[layer] * widths[layer + 1]
    matrices = []
    matrix_grads = []
    biases = []
    bias_grads = []
    outputs = []
    deltas = []
    at, bias_at, free = 0, decayed, 0
    for layer in range(layers):
        a, b = widths[layer], widths[layer + 1]
        matrices.append(w[at : at + a * b].reshape(a, b))
        matrix_grads.append(g[at : at + a * b].reshape(a, b))
        biases.append(w[bias_at : bias_at + b])
        bias_grads.append(g[bias_at : bias_at + b])
        outputs.append(scratch[0][free : free + batch * b].reshape(batch, b))
        deltas.append(scratch[1][free : free + batch * b].reshape(batch, b))
        at, bias_at, free = at + a * b, bias_at + b, free + batch * b

    loss = 0.0
    for step in range(len(inputs)):
        for layer in range(layers):
            out, bias = outputs[layer], biases[layer]
            if layer or not len(places):
                np.dot(outputs[layer - 1] if layer else inputs[step], matrices[layer], out)
            else:
                _from_slots(inputs[step], places[step], matrices[0], patterns @ matrices[0], out)
            if layer < layers - 1:
                for row in range(batch):
                    for j in range(len(bias)):
                        value = out[row, j] + bias[j]
                        out[row, j] = _ZERO if value < 0 else value
        loss += _cross_entropy(outputs[-1], biases[-1], targets[step], deltas[-1])

        for layer in range(layers - 1, -1, -1):
            delta, out, bias_grad = deltas[layer], outputs[layer], bias_grads[layer]
            bias_grad[:] = 0
            for row in range(batch):
                if layer < layers - 1:
                    for j in range(len(bias_grad)):
                        delta[row, j] = delta[row, j] if out[row, j] > 0 else _ZERO
                for j in range(len(bias_grad)):
                    bias_grad[j] += delta[row, j]
            if layer or not len(places):
                np.dot(
                    (outputs[layer - 1] if layer else inputs[step]).T, delta, matrix_grads[layer]
                )
            else:
                _to_slots(inputs[step], places[step], patterns, delta, matrix_grads[0])
            if layer:
                rows, below = slices[layer], deltas[layer - 1]
                for row in range(0, batch, rows):
                    np.dot(delta[row : row + rows], matrices[layer].T, below[row : row + rows])

        if mu:
            for i in range(len(anchor)):
                g[i] += np.float32(mu) * (w[i] - anchor[i])
        root = np.sqrt(1 - _BETA2 ** (done + step + 1))
        rate = np.float32(learning_rate * root / (1 - _BETA1 ** (done + step + 1)))
        eps, keep = np.float32(ADAM_EPSILON * root), np.float32(1 - learning_rate * decay)
        _adam(w[:decayed], g[:decayed], m[:decayed], v[:decayed], keep, rate, eps)
        _adam(w[decayed:], g[decayed:], m[decayed:], v[decayed:], np.float32(1), rate, eps)
        if shrink:
            _group_lasso(matrices[0], np.float32(shrink))
    return loss


def _aligned(rows: int, length: int) -> Floats:
    """Zeros, with each row starting on a cache line."""
    length += -length % 16
    memory = np.zeros(rows * length + 16, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + rows * length].reshape(rows, length)


class FusedEngine:
    def __init__(self, network: Network, weights: Floats, settings: Settings) -> None:
        self._widths = np.array(network.widths, np.int64)
        self._state = _aligned(4, len(weights))  # weights, gradient and Adam's two moments
        self._weights: Floats = self._state[0, : len(weights)]
        self._weights[:] = weights
        batch = settings.batch_size
        self._scratch = _aligned(2, batch * sum(network.widths[1:]))
        # Rows of the batch in each backward product. Cutting it into a few slices is faster.
        fitting = [blas.small_result() // width // 4 * 4 for width in network.widths]
        self._slices = np.array([n if 8 <= n < batch <= 4 * n else batch for n in fitting])
        self._anchor = np.array(weights if settings.mu else (), np.float32)
        self._rates = (
            float(settings.learning_rate),
            float(settings.weight_decay),
            float(settings.mu),
            settings.shrink(network.widths[1]),
        )
        self._done = 0

    def run(self, block: Block) -> float:
        done, self._done = self._done, self._done + len(block.inputs)
        arrays = (self._state, self._anchor, self._widths, self._slices, self._scratch)
        return _steps(*arrays, *block, done, *self._rates)

    def weights(self) -> Floats:
        return self._weights
