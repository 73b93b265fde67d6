"""An ONNX graph under construction. Values are known by their names."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import NodeProto, TensorProto, helper, numpy_helper


class Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def _name(self) -> str:
        return f" {len(self.nodes) + len(self.constants)}"  # no feature's name starts with a space

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), self._name()))
        return self.constants[-1].name

    def add(self, operator: str, *inputs: str, name: str = "", **attributes: object) -> str:
        name = name or self._name()
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))  # type: ignore[arg-type]
        return name
