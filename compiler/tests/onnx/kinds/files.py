"""The ways in which a file can spell a graph, and values that are shared."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import onnx
from case import Case, Stored, assemble, f32, floats, generator, graph, i64, integers, node
from onnx import helper, numpy_helper


def scalars_and_gaps() -> Iterator[Case]:
    for dtype in (np.int8, np.uint8, np.int16, np.uint16):
        text = """q = QuantizeLinear(x, s, z) t = DequantizeLinear(q, s, z)
                  y = ReduceSum<keepdims = 0>(t)"""
        for x in (f32([0.25, 0.75, -100, 1e6]), f32(1.25)):
            yield graph(text, x=x, s=Stored(f32(0.5)), z=Stored(np.array(3, dtype)))
    for operator in ("Add", "Max", "Pow", "Less"):
        yield node(operator, f32(2), f32(3))
    for operator in ("Shape", "Size", "Transpose", "Squeeze", "ReduceMax", "Sigmoid"):
        yield node(operator, f32(2))
    yield node("Concat", floats(2, 0), floats(2, 3), axis=1)
    yield node("MatMul", floats(2, 0), floats(0, 3)).giving(np.zeros((2, 3), np.float32))
    yield node("Pad", floats(2, 3), Stored(i64([1, 0])), None, Stored(i64([-1])))
    yield node("Slice", floats(6), Stored(i64([0])), Stored(i64([5])), None, Stored(i64([2])))
    for low, high in product(
        (None, Stored(f32(-0.3)), f32(-0.2)), (None, Stored(f32(0.3)), f32(0.4))
    ):
        yield node("Clip", floats(8), low, high)
    for operator, value in product(
        ("Softmax", "Exp", "Relu", "Sigmoid", "Tanh"), (-np.inf, -3.4e38)
    ):
        text = f"t = Where(x, v, m) y = {operator}(t)"
        yield graph(
            text, x=np.array([True, False, True]), v=Stored(floats(3)), m=Stored(f32(value))
        )


def spellings() -> Iterator[Case]:
    names = [
        "0",
        "a/b:0",
        "a.b.0",
        "a_b_0",
        "type",
        "self",
        "Self",
        "_",
        "é",
        " ",
        "a\nb",
        '"',
        "{}",
    ]
    total = helper.make_node("Sum", names, ["fn"], name='say "hi"\n*/ </b>')
    yield assemble([total], {name: floats(2) for name in names}, ["fn"], 13)

    text = "a = Reshape(x, s) b = Relu(a) c = Mul(a, w) d = Add(b, c) y = Sub(d, a)"
    plain = graph(text, opset=8, x=floats(2, 3), s=Stored(i64([3, 2])), w=Stored(floats(2)))
    for change in ("listed", "shuffled", "spelt domain", "unused"):
        model = onnx.load_from_string(plain.model.SerializeToString())
        if change == "listed":
            model.ir_version = 3
            for stored in model.graph.initializer:
                model.graph.input.insert(
                    0, helper.make_tensor_value_info(stored.name, stored.data_type, stored.dims)
                )
        elif change == "shuffled":
            del model.graph.node[:]
            model.graph.node.extend(
                plain.model.graph.node[int(at)] for at in generator.permutation(5)
            )
        elif change == "spelt domain":
            model.opset_import[0].domain = model.graph.node[1].domain = "ai.onnx"
        else:
            model.opset_import.append(helper.make_opsetid("com.example", 99))
            model.graph.node.append(helper.make_node("Unheard", ["a"], ["u"], domain="com.example"))
            model.graph.initializer.append(
                helper.make_tensor("text", onnx.TensorProto.STRING, [1], [b"a"])
            )
        yield Case(model, plain.inputs, plain.answers())

    # Each element type has its own field besides the raw bytes.
    for code in (1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 16):
        values = integers(-99, 99, 2, 3).astype(helper.tensor_dtype_to_np_dtype(code))
        case = graph("y = Gather(w, x)", x=i64([1, 0]))
        case.model.graph.initializer.append(helper.make_tensor("w", code, [2, 3], values.flatten()))
        yield case.giving(values[::-1])
    for indices in (i64([1, 5]), i64([[0, 1], [1, 2]])):
        case = graph("y = Neg(w)")
        parts = numpy_helper.from_array(f32([3, 4]), "w"), numpy_helper.from_array(indices)
        case.model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
        yield case.giving(-f32([[0, 3, 0], [0, 0, 4]]))


def functions() -> Iterator[Case]:
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    definitions = (
        "Leak <slope: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }",
        "Twice <rate> (a, top) => (b, c) "
        "{ t = local.Leak<slope: float = @rate>(a) b = Clip(t, , top) c = Neg(a) }",
    )
    x = f32([-2, 1, 3])
    for text, y in (
        ("y = local.Leak(x)", [-1, 1, 3]),
        ("t = local.Leak<slope = 0.25>(x) y = local.Leak(t)", [-0.25, 1, 3]),
        ("y, u = local.Twice<rate = 2.0>(x, m)", [-4, 1, 2]),
        ("t, u = local.Twice(x) y = Add(t, u)", [1, 0, 0]),
    ):
        case = graph(text, x=x, m=Stored(f32(2)))
        case.model.functions.extend(
            onnx.parser.parse_function(header + body) for body in definitions
        )
        yield case.giving(f32(y))


def sharing() -> Iterator[Case]:
    for view in (
        "Identity(t)",
        "Flatten<axis = 0>(t)",
        "Transpose(t)",
        "Dropout(t)",
        "Cast<to = 1>(t)",
    ):
        text = f"t = Relu(x) a = {view} b = Identity(x) c = Identity(k) d = Identity(a)"
        yield graph(text, "a,t,b,c,d", x=floats(2, 3), k=Stored(f32([7])))
    producers = (
        "Conv(x, w)",
        "MatMul(x, w)",
        "Softmax(x)",
        "LayerNormalization(x, s)",
        "Add(x, s)",
    )
    for producer, outputs in product(producers, ("y", "y,c", "r,y")):
        weights = {"w": Stored(floats(3, 3, 3)), "s": Stored(floats(3))}
        yield graph(
            f"c = {producer} r = Relu(c) y = Add(c, r)", outputs, 21, x=floats(1, 3, 3), **weights
        )


def cases() -> Iterator[Case]:
    for kind in (scalars_and_gaps, spellings, functions, sharing):
        yield from kind()
