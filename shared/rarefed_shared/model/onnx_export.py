"""A model as one ONNX graph, from raw feature values to calibrated risks."""

from functools import partial, reduce

import numpy as np
from onnx import TensorProto, helper

from rarefed_shared.errors import InputError
from rarefed_shared.model.file import Model
from rarefed_shared.model.inputs import LIMIT, Input, plausible
from rarefed_shared.model.onnx_graph import Graph
from rarefed_shared.study import Feature

_OPSETS = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 2)]
_IR_VERSION = 8  # the oldest that has these opsets, so that old runtimes open the file
_OUTPUT = "risk"


class _InputGraph(Graph):
    """With the nodes that take raw feature values to inputs."""

    def number(self, name: str, feature: Feature) -> str:
        """A category's code or a number, with NaN for a gap, an unknown or a stray value."""
        if feature.type == "category":
            return self.add(
                "LabelEncoder",
                name,
                domain="ai.onnx.ml",
                keys_strings=list(feature.values),
                values_floats=[float(code) for code in range(len(feature.values))],
                default_float=float("nan"),
            )
        if not feature.range:
            return name
        return self.add("Where", self.outside(name, feature.range), self.constant(np.nan), name)

    def outside(self, name: str, limits: tuple[float, float]) -> str:
        low, high = map(self.constant, limits)
        return self.add("Or", self.add("Less", name, low), self.add("Greater", name, high))

    def implausible(self, name: str, feature: Feature, limits: tuple[float, float]) -> str:
        """Zero outside a range only means "not measured"."""
        if not feature.range:
            return self.outside(name, limits)
        measured = self.add("Not", self.add("Equal", name, self.constant(0)))
        return self.add("And", self.outside(name, limits), measured)

    def filled(self, one: Input, value: str, gap: str) -> str:
        if one.gap:
            return self.add("Cast", gap, to=TensorProto.FLOAT)
        if one.log_unit:
            value = self.add("Asinh", self.add("Div", value, self.constant(one.log_unit)))
        if one.level is not None:
            equal = self.add("Equal", value, self.constant(one.level))
            value = self.add("Cast", equal, to=TensorProto.FLOAT)
        return self.add("Where", gap, self.constant(one.fill), value)


def to_onnx(model: Model, site: str | None = None) -> bytes:
    """With the federation's calibration, or with a site's own."""
    card, graph = model.card, _InputGraph()
    if _OUTPUT in card.features:
        raise InputError(f'A feature named "{_OUTPUT}" clashes with the output of the ONNX model.')
    scaling, calibration = model.fit(site)
    values = {name: graph.number(name, feature) for name, feature in card.features.items()}
    gaps = {name: graph.add("IsNaN", value) for name, value in values.items()}
    filled = (graph.filled(one, values[one.feature], gaps[one.feature]) for one in scaling)
    x = graph.add("Concat", *filled, axis=1)
    x = graph.add("Sub", x, graph.constant([one.offset for one in scaling]))
    x = graph.add("Mul", x, graph.constant([one.spread and 1 / one.spread for one in scaling]))
    x = graph.add("Clip", x, graph.constant(-LIMIT), graph.constant(LIMIT))
    x = card.outcome.to_onnx(graph, card.predictor.to_onnx(graph, model.weights, x), calibration)
    empty = reduce(partial(graph.add, "And"), gaps.values())
    limits = plausible(card.features, scaling)
    strays = [graph.implausible(name, card.features[name], limits[name]) for name in limits]
    x = graph.add(
        "Where", reduce(partial(graph.add, "Or"), strays, empty), graph.constant(np.nan), x
    )
    shown = list(card.outcome.reported_risks)
    graph.add("Gather", x, graph.constant(shown, np.int64), name=_OUTPUT, axis=1)

    inputs = [
        helper.make_tensor_value_info(
            name, TensorProto.STRING if feature.values else TensorProto.FLOAT, ["N", 1]
        )
        for name, feature in card.features.items()
    ]
    output = helper.make_tensor_value_info(_OUTPUT, TensorProto.FLOAT, ["N", len(shown)])
    body = helper.make_graph(graph.nodes, card.study, inputs, [output], graph.constants)
    exported = helper.make_model(
        body, opset_imports=_OPSETS, ir_version=_IR_VERSION, producer_name="rarefed"
    )
    facts = card.model_dump_json(include={"format", "run_id", "round", "sha256", "classes"})
    helper.set_model_props(exported, {"model": facts, "calibration": calibration.model_dump_json()})
    return bytes(exported.SerializeToString())
