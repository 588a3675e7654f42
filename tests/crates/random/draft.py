"""A graph that is drawn node by node, with ONNX Runtime telling each result's shape."""

import random

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

OPSET = 20
# The batch that graphs are drawn at. No other size of theirs has this factor.
DRAWN_ROWS = 11


class Misfit(Exception):
    """The move does not suit the values at hand."""


def run(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)[0]


def assemble(nodes, inputs, constants, output):
    initializers = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "drawn", inputs, [output], initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=10)


class Draft:
    """Every tensor that moves pass on is `f32`, and has the batch first."""

    def __init__(self, seed):
        self.dice, self.noise = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.constants, self.values = [], {}, {}
        channels, side = self.pick(1, 3, 4, 8, 17), self.pick(4, 6, 9)
        self.sizes = self.pick([channels, side, side + 1], [channels, side], [side, 16], [channels])
        self.values["x"] = self.sample(DRAWN_ROWS)
        self.trail = ["x"]

    def pick(self, *choices):
        return self.dice.choice(choices)

    def sample(self, rows):
        return self.noise.standard_normal([rows, *self.sizes], np.float32)

    def shape(self, name):
        return list(self.values[name].shape)

    def known(self, value, dtype=np.float32):
        name = f"k{len(self.values)}"
        self.constants[name] = self.values[name] = np.array(value, dtype)
        return name

    def integers(self, *values):
        return self.known(values, np.int64)

    def weights(self, *shape, terms=1):
        return self.known(self.noise.standard_normal(shape) / terms**0.5)

    def node(self, kind, *inputs, **attributes):
        name = f"t{len(self.values)}"
        node = helper.make_node(kind, inputs, [name], name, **attributes)
        operands = {each: self.values[each] for each in inputs if each}
        try:
            value = run(assemble([node], [], operands, onnx.ValueInfoProto(name=name)), {})
        except Exception as error:
            raise Misfit from error
        if not 0 < value.size < 40_000:
            raise Misfit
        self.nodes.append(node)
        self.values[name] = value
        return name

    def model(self):
        port = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["N", *self.sizes])
        read = {name for node in self.nodes for name in node.input}
        constants = {name: value for name, value in self.constants.items() if name in read}
        return assemble(self.nodes, [port], constants, onnx.ValueInfoProto(name=self.trail[-1]))
