"""A model as one ONNX graph, from raw feature values to calibrated risks."""

from functools import partial, reduce

import numpy as np
from onnx import TensorProto, helper

from rarefed_shared.columns import Feature
from rarefed_shared.errors import InputError
from rarefed_shared.formulas.evaluation import Maths, walk
from rarefed_shared.model.file import Card, Model
from rarefed_shared.model.inputs import LIMIT, Input, plausible
from rarefed_shared.model.onnx_graph import Graph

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

    def derived(self, card: Card, sources: dict[str, str]) -> tuple[dict[str, str], list[str]]:
        """The features that have a formula, and where any formula's value is outside its range."""
        sheet = card.sheet
        maths = Maths(
            self.add,
            lambda value: self.constant(value, np.float64),
            lambda name: self.add("Cast", sources[name], to=TensorProto.DOUBLE),
        )
        at = dict(walk(sheet.program, sheet.derived.values(), maths))
        strays = [
            self.add("Xor", self.add("IsNaN", at[place]), self.add("IsNaN", at[sheet.unbounded[n]]))
            for n, place in sheet.derived.items()
        ]
        names = sheet.derived.keys() & card.features.keys()
        cast = partial(self.add, "Cast", to=TensorProto.FLOAT)
        return {name: cast(at[sheet.derived[name]]) for name in sorted(names)}, strays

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
    if _OUTPUT in card.sources:
        raise InputError(f'A column named "{_OUTPUT}" clashes with the output of the ONNX model.')
    scaling, calibration = model.fit(site)
    values = {name: graph.number(name, column) for name, column in card.sources.items()}
    derived, strays = graph.derived(card, values)
    values |= derived
    gaps = {name: graph.add("IsNaN", values[name]) for name in card.features}
    filled = (graph.filled(one, values[one.feature], gaps[one.feature]) for one in scaling)
    x = graph.add("Concat", *filled, axis=1)
    x = graph.add("Sub", x, graph.constant([one.offset for one in scaling]))
    x = graph.add("Mul", x, graph.constant([one.spread and 1 / one.spread for one in scaling]))
    if scaling[0].clipped:
        x = graph.add("Clip", x, graph.constant(-LIMIT), graph.constant(LIMIT))
    x = card.outcome.to_onnx(graph, card.predictor.to_onnx(graph, model.weights, x), calibration)
    empty = reduce(partial(graph.add, "Or" if card.needs_every_feature else "And"), gaps.values())
    if derived:
        unknown = (graph.add("IsNaN", values[name]) for name in card.sources)
        strays.append(reduce(partial(graph.add, "And"), unknown))
    for name, limits in plausible(card.sheet.columns, scaling).items():
        strays.append(graph.implausible(derived.get(name, name), card.sheet.columns[name], limits))
    x = graph.add(
        "Where", reduce(partial(graph.add, "Or"), strays, empty), graph.constant(np.nan), x
    )
    shown = list(card.outcome.reported_risks)
    graph.add("Gather", x, graph.constant(shown, np.int64), name=_OUTPUT, axis=1)

    inputs = [
        helper.make_tensor_value_info(
            name, TensorProto.STRING if feature.values else TensorProto.FLOAT, ["N", 1]
        )
        for name, feature in card.sources.items()
    ]
    output = helper.make_tensor_value_info(_OUTPUT, TensorProto.FLOAT, ["N", len(shown)])
    body = helper.make_graph(graph.nodes, card.study, inputs, [output], graph.constants)
    exported = helper.make_model(
        body, opset_imports=_OPSETS, ir_version=_IR_VERSION, producer_name="rarefed"
    )
    facts = card.model_dump_json(include={"format", "run_id", "round", "sha256", "classes"})
    helper.set_model_props(exported, {"model": facts, "calibration": calibration.model_dump_json()})
    return bytes(exported.SerializeToString())
