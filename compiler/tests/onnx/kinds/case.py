"""A small ONNX model with its inputs and its right answers."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

Array = NDArray[Any]

INTEGER_PRODUCTS = {"QLinearConv", "QLinearMatMul", "MatMulInteger", "QGemm", "QAttention"}
INTEGER_PRODUCTS |= {"MatMulIntegerToFloat", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}

generator = np.random.default_rng(0)


def floats(*shape: int, dtype: DTypeLike = np.float32) -> Array:
    return np.asarray(generator.standard_normal(shape), dtype)


def integers(low: int, high: int, *shape: int, dtype: DTypeLike = np.int64) -> Array:
    return np.asarray(generator.integers(low, high, shape), dtype)


def between(low: int, high: int) -> int:
    """A number from `low` to `high`, both included."""
    return int(generator.integers(low, high + 1))


def i64(value: Any) -> Array:
    return np.array(value, np.int64)


def i32(value: Any) -> Array:
    return np.array(value, np.int32)


def f32(value: Any) -> Array:
    return np.array(value, np.float32)


@dataclass
class Stored:
    """An operand that is stored in the file, and is not an input."""

    value: Array


@dataclass
class Case:
    model: onnx.ModelProto
    inputs: dict[str, Array]
    expected: list[Array] | None = None
    """The answers by the specification, where they do not come from ONNX Runtime."""
    error: str | None = None
    """Words of the error that is the right outcome."""

    def answers(self) -> list[Array]:
        if self.expected is not None:
            return self.expected
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        if any(node.op_type in INTEGER_PRODUCTS for node in self.model.graph.node):
            # These saturate on a processor that lacks VNNI, unless an optimiser pass recodes them.
            options.graph_optimization_level = (
                onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
            )
            options.add_session_config_entry("session.x64quantprecision", "1")
        session = onnxruntime.InferenceSession(self.model.SerializeToString(), options)
        return list(session.run(None, self.inputs))

    def giving(self, *expected: Array) -> "Case":
        return Case(self.model, self.inputs, list(expected))

    def failing(self, words: str) -> "Case":
        return Case(self.model, self.inputs, [], words)

    def with_unused(self, **parts: Any) -> "Case":
        """The same answers, though these parts of the inputs hold what an old buffer may."""
        inputs = {name: x.copy() for name, x in self.inputs.items()}
        for name, part in parts.items():
            rubbish = [np.nan, np.inf, -np.inf, 3e38]
            inputs[name][part] = generator.choice(rubbish, inputs[name][part].shape)
        return Case(self.model, inputs, self.answers())

    def write(self, folder: Path) -> None:
        data = folder / "test_data_set_0"
        data.mkdir(parents=True)
        onnx.save(self.model, folder / "model.onnx")
        (folder / "model.txt").write_text(onnx.printer.to_text(self.model.graph)[:1500])
        if self.error:
            (folder / "error.txt").write_text(self.error)
        for role, tensors in (("input", list(self.inputs.values())), ("output", self.answers())):
            for index, tensor in enumerate(tensors):
                onnx.save_tensor(numpy_helper.from_array(tensor), data / f"{role}_{index}.pb")


def assemble(
    nodes: list[onnx.NodeProto], operands: dict[str, Array | Stored], outputs: list[str], opset: int
) -> Case:
    inputs = {name: value for name, value in operands.items() if not isinstance(value, Stored)}
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    stored = [
        numpy_helper.from_array(x.value, name)
        for name, x in operands.items()
        if isinstance(x, Stored)
    ]
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    graph = helper.make_graph(nodes, "case", ports, results, stored)
    domains = {"": opset, "com.microsoft": 1, "ai.onnx.ml": 3, "local": 1}
    opsets = [helper.make_opsetid(domain, version) for domain, version in domains.items()]
    return Case(helper.make_model(graph, opset_imports=opsets, ir_version=10), inputs)


def node(
    operator: str,
    *operands: Array | Stored | None,
    opset: int = 21,
    outputs: str = "y",
    **attributes: Any,
) -> Case:
    """One node. Commas separate `outputs`. An empty one is omitted, as is an operand of `None`.

    An attribute that has the name of a parameter is written with `_` after it.
    """
    domain, _, name = operator.rpartition("::")
    names = ["" if operand is None else f"x{index}" for index, operand in enumerate(operands)]
    attributes = {key.removesuffix("_"): value for key, value in attributes.items()}
    proto = helper.make_node(name, names, outputs.split(","), domain=domain, **attributes)
    given = {
        name: operand for name, operand in zip(names, operands, strict=True) if operand is not None
    }
    return assemble([proto], given, [output for output in proto.output if output], opset)


def graph(text: str, outputs: str = "y", opset: int = 21, **operands: Array | Stored) -> Case:
    """Nodes in ONNX's textual syntax."""
    nodes = onnx.parser.parse_graph(f"case () => () {{ {text} }}").node
    return assemble(list(nodes), operands, outputs.split(","), opset)
