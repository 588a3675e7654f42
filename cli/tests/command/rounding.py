"""Models for the rules of `verify`, with ONNX Runtime's outputs. It is called as scenes.py is."""

import logging
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, parser
from onnxruntime import quantization
from scenes import floats, folder, store

CONVOLUTIONS = """
    a = Conv<pads = [1, 1, 1, 1]>(x, u, first)  b = Relu(a)
    c = Conv<pads = [1, 1, 1, 1]>(b, v, second)
"""


def convolutions():
    weights = {"u": floats(12, 3, 3, 3) / 5, "v": floats(9, 12, 3, 3) / 7}
    return weights | {"first": floats(12) / 3, "second": floats(9) / 3}


def faulty(source, name, change):
    """Saves a model whose stored tensor `name` is what `change` makes of it."""
    model = onnx.load(f"{source}/model.onnx")
    (tensor,) = (it for it in model.graph.initializer if it.name == name)
    tensor.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(tensor).copy()), name))
    onnx.save(model, f"{source}/{change.__name__}.onnx")


def no_bias(bias):
    return np.zeros_like(bias)


def no_tail(weights):
    weights[:, -1, -1, -1] = 0
    return weights


def wrong_lane(weights):
    weights[-1] = weights[-2]
    return weights


def wrong_zero(zero):
    return np.array(zero + 1, zero.dtype)


def networks():
    image = [floats(1, 3, 12, 12)]
    header = "net (float[1, 3, 12, 12] x) => "
    for name, ports, end in [
        ("scores", "float[1, 9, 12, 12] y", "y = Tanh(c)"),
        ("labels", "int64[1, 1, 12, 12] y", "y = ArgMax<axis = 1>(c)"),
    ]:
        folder(name, f"{header}({ports}) {{ {CONVOLUTIONS} {end} }}", image, **convolutions())
        for tensor, change in ("second", no_bias), ("v", no_tail), ("v", wrong_lane):
            faulty(name, tensor, change)
    ends = """(float[1, 3, 12, 12] best, int64[1, 3, 12, 12] places, bool[1, 9, 12, 12] lit,
               float[1, 3, 12, 12] looked_up, uint8[1, 9, 12, 12] codes) {"""
    ends += CONVOLUTIONS
    ends += """best, places = TopK<axis = 1>(c, three)  lit = Greater(c, half)
        looked_up = Gather(table, places)  codes = QuantizeLinear(c, step, zero) }"""
    constants = {"three": np.array([3]), "half": np.float32(0.5), "table": floats(9) * 100}
    constants |= {"step": np.float32(0.05), "zero": np.uint8(120)}
    folder("choices", header + ends, image, **convolutions(), **constants)

    # Layers that amplify rounding, so that no fixed tolerance suits both this and the others.
    layers = [f"p{at} = MatMul(h{at}, w{at})  h{at + 1} = Sin(p{at})" for at in range(8)]
    text = f"net (float[4, 32] h0) => (float[4, 32] h8) {{ {' '.join(layers)} }}"
    folder("touchy", text, [floats(4, 32)], **{f"w{at}": floats(32, 32) / 2.5 for at in range(8)})


def quantised():
    """The three kinds of file that ONNX Runtime's quantiser writes."""
    logging.disable(logging.WARNING)
    text = f"""net (float[1, 3, 32, 32] x) => (float[1, 9, 32, 32] y) {{
        {CONVOLUTIONS} y = Conv(c, w) }}"""
    images = [floats(1, 3, 32, 32) for _ in range(3)]
    folder("plain", text, **convolutions(), w=floats(9, 9, 1, 1) / 3)

    class Samples:
        def __init__(self):
            self.feeds = iter({"x": image} for image in images)

        def get_next(self):
            return next(self.feeds, None)

    # With unsigned weights, no processor's products saturate.
    unsigned = quantization.QuantType.QUInt8
    for name in "QDQ", "QOperator", "dynamic":
        Path(name).mkdir()
        files = "plain/model.onnx", f"{name}/model.onnx"
        if name == "dynamic":
            quantization.quantize_dynamic(*files, weight_type=unsigned)
        else:
            form = quantization.QuantFormat[name]
            types = {"activation_type": unsigned, "weight_type": unsigned}
            quantization.quantize_static(*files, Samples(), quant_format=form, **types)
            faulty(name, "second_quantized", no_bias)
        faulty(name, "v_zero_point", wrong_zero)
        faulty(name, "v_quantized", wrong_lane)
        session = onnxruntime.InferenceSession(files[1])
        for number, image in enumerate(images):
            save(f"{name}/test_data_set_{number}", [image], session.run(None, {"x": image}))


def classifier():
    """One label from products with ragged tiles, for faults in a GPU's kernel."""
    text = """net (float[20, 80] x) => (int64[1] y) {
        a = Gemm(x, u, first)  b = Relu(a)  c = Gemm(b, v, second)
        rows = Constant<value_ints = [0]>()  mean = ReduceMean<keepdims = 0>(c, rows)
        y = ArgMax(mean)
    }"""
    weights = {"u": floats(80, 40) / 9, "v": floats(40, 24) / 6}
    # The label is so clear that no small fault changes it.
    biases = {"first": floats(40) / 3, "second": np.float32(3) * (np.arange(24) == 5)}
    folder("classifier", text, [floats(20, 80)], **weights, **biases)


def save(path, inputs, outputs):
    Path(path).mkdir(parents=True)
    for kind, tensors in ("input", inputs), ("output", outputs):
        for index, tensor in enumerate(tensors):
            store(f"{path}/{kind}_{index}.pb", tensor)


def sequences():
    """A recurrent cell with twelve data sets: in a row, apart, and with two out of order."""
    text = """cell (float[N, 8] x, float[1, 8] old) => (float[N, 8] y, float[1, 8] new) {
        p = MatMul(old, w)  y = Add(x, p)
        rows = Constant<value_ints = [0]>()  mean = ReduceMean(y, rows)  new = Tanh(mean)
    }"""
    model = parser.parse_model('<ir_version: 10, opset_import: ["" : 18]>' + text)
    model.graph.initializer.append(numpy_helper.from_array(floats(8, 8) / 3, "w"))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for name in "row", "apart", "swapped", "resized":
        state = np.zeros((1, 8), np.float32)
        for number in [*range(9), 10, 9, 11] if name == "swapped" else range(12):
            x = floats(2 if name == "resized" and number == 10 else 1, 8)
            outputs = session.run(None, {"x": x, "old": state})
            save(f"{name}/test_data_set_{number}", [x, state], outputs)
            state = state if name == "apart" else outputs[1]
        onnx.save(model, f"{name}/model.onnx")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
