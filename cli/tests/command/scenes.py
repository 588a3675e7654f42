"""Each function writes one test's files into the current folder, or checks what a test wrote.

Expected values come from ONNX Runtime and NumPy.
"""

import ctypes
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, parser

RANDOM = np.random.default_rng(0)
TYPES = ["bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"]
TYPES += ["float16", "float32", "float64"]


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def folder(name, text, *data_sets, **weights):
    """Writes a model in ONNX's text syntax, with ONNX Runtime's outputs for each data set."""
    model = parser.parse_model('<ir_version: 10, opset_import: ["" : 18]>' + text)
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    Path(name).mkdir()
    onnx.save(model, f"{name}/model.onnx")
    for number, inputs in enumerate(data_sets):
        session = onnxruntime.InferenceSession(f"{name}/model.onnx")
        outputs = session.run(
            None, {port.name: x for port, x in zip(model.graph.input, inputs, strict=True)}
        )
        Path(f"{name}/test_data_set_{number}").mkdir()
        for kind, tensors in ("input", inputs), ("output", outputs):
            for index, tensor in enumerate(tensors):
                store(f"{name}/test_data_set_{number}/{kind}_{index}.pb", tensor)


def store(path, array):
    onnx.save_tensor(numpy_helper.from_array(array), path)


def load(path):
    return numpy_helper.to_array(onnx.load_tensor(path))


def dense(name="dense"):
    """An open batch, two inputs, and a float and an integer output."""
    text = """dense (float[N, 4] x, float[3] shift) => (float[N, 3] scores, int64[N] best) {
        product = MatMul(x, w)
        scores = Sub(product, shift)
        best = ArgMax<axis = 1, keepdims = 0>(scores)
    }"""
    sets = [[floats(batch, 4), floats(3)] for batch in (2, 5, 5)]
    folder(name, text, *sets, w=floats(4, 3))
    np.save("x.npy", sets[1][0])
    np.save("shift.npy", sets[1][1])
    np.save("wide.npy", floats(5, 6))
    np.save("doubles.npy", sets[1][0].astype(np.float64) / 3)
    np.save("text.npy", np.array(["a"]))


def wide():
    """A product that is large enough to have several kernel configurations."""
    text = "wide (float[30, 64] x) => (float[30, 96] y) { y = MatMul(x, w) }"
    folder("wide", text, [floats(30, 64)], w=floats(64, 96))


def deep():
    """A product with several tiles along its depth, and ragged ones along its sides."""
    text = "deep (float[30, 256] x) => (float[30, 40] y) { y = MatMul(x, w) }"
    folder("deep", text, [floats(30, 256)], w=floats(256, 40))


def transformer():
    """One block of an encoder, as an exporter spells it out, at sizes that leave ragged tiles."""
    text = """transformer (int64[1, 21] tokens, float[1, 1, 1, 21] mask) => (float[1, 21, 48] y) {
        x = Gather(words, tokens)
        heads = Constant<value_ints = [1, 21, 2, 24]>()
        rows = Constant<value_ints = [1, 21, 48]>()
        scale = Constant<value_float = 0.2>()
        q0 = MatMul(x, wq)  q1 = Reshape(q0, heads)  q = Transpose<perm = [0, 2, 1, 3]>(q1)
        k0 = MatMul(x, wk)  k1 = Reshape(k0, heads)  k = Transpose<perm = [0, 2, 3, 1]>(k1)
        v0 = MatMul(x, wv)  v1 = Reshape(v0, heads)  v = Transpose<perm = [0, 2, 1, 3]>(v1)
        s0 = MatMul(q, k)  s1 = Mul(s0, scale)  s2 = Add(s1, mask)  shares = Softmax(s2)
        a0 = MatMul(shares, v)  a1 = Transpose<perm = [0, 2, 1, 3]>(a0)  a2 = Reshape(a1, rows)
        a3 = MatMul(a2, wo)  a4 = Add(a3, x)  z = LayerNormalization(a4, gain, bias)
        f0 = MatMul(z, up)  f1 = Tanh(f0)  f2 = MatMul(f1, down)  y = Add(f2, z)
    }"""
    shapes = dict.fromkeys(["wq", "wk", "wv", "wo"], (48, 48)) | {"up": (48, 72), "down": (72, 48)}
    weights = {name: floats(*shape) / 7 for name, shape in shapes.items()}
    weights |= {"words": floats(50, 48), "gain": floats(48), "bias": floats(48)}
    mask = np.where(np.arange(21) < 18, 0, -1e4).astype(np.float32).reshape(1, 1, 1, 21)
    folder("transformer", text, [RANDOM.integers(0, 50, (1, 21)), mask], **weights)


def check_dense():
    for index in range(2):
        expected = load(f"dense/test_data_set_1/output_{index}.pb")
        for found in np.load(f"npy/output_{index}.npy"), load(f"pb/output_{index}.pb"):
            np.testing.assert_allclose(found, expected, atol=1e-5, strict=True)
    assert onnx.load_tensor("pb/output_1.pb").name == "best"


def spoilt():
    """Copies of `dense`, each with one wrong stored output."""
    for name, index, change in [
        ("value", 0, lambda y: y * np.float32(1.001)),
        ("nan", 0, lambda y: np.where(y == y.max(), np.float32("nan"), y)),
        ("shape", 0, lambda y: y[None]),
        ("type", 0, lambda y: y.astype(np.float64)),
        ("integer", 1, lambda y: y + 1),
    ]:
        dense(name)
        path = f"{name}/test_data_set_1/output_{index}.pb"
        store(path, change(load(path)))
    dense()


def reshape():
    """Its second input decides a shape, and the data sets differ only in that input's value."""
    text = "reshape (float[6] x, int64[2] to) => (float[A, B] y) { n = Neg(x) y = Reshape(n, to) }"
    folder("reshape", text, [floats(6), np.array([2, 3])], [floats(6), np.array([3, 2])])


def unknown():
    folder("unknown", "unknown (float[2] x) => (float[2] y) { y = Frobnicate(x) }")


def arrays():
    """Every element type in both byte orders and both layouts, and ranks 0 and 1."""
    values = np.arange(24).reshape(2, 3, 4) % 7
    layouts = [(name, order, layout) for name in TYPES for order in "<>" for layout in "CF"]
    cases = [values.astype(np.dtype(t).newbyteorder(o), order=c) for t, o, c in layouts]
    return [*cases, np.array(2.5, np.float32), np.arange(3), np.zeros((0, 2), np.float32)]


def identity():
    inputs, outputs, nodes = [], [], []
    for index, array in enumerate(arrays()):
        np.save(f"{index}.npy", array)
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype.newbyteorder("="))
        inputs.append(onnx.helper.make_tensor_value_info(f"x{index}", element, array.shape))
        outputs.append(onnx.helper.make_tensor_value_info(f"y{index}", element, array.shape))
        nodes.append(onnx.helper.make_node("Identity", [f"x{index}"], [f"y{index}"]))
    graph = onnx.helper.make_graph(nodes, "identity", inputs, outputs)
    opsets = [onnx.helper.make_opsetid("", 18)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets), "identity.onnx")


def check_identity():
    for index, array in enumerate(arrays()):
        native = array.astype(array.dtype.newbyteorder("="))
        np.testing.assert_array_equal(np.load(f"out/output_{index}.npy"), native, strict=True)


def external():
    """A model whose weights are in a file of their own."""
    text = "dense (float[2, 4] x) => (float[2, 3] y) { y = MatMul(x, w) }"
    folder("dense", text, [floats(2, 4)], w=floats(4, 3))
    Path("data").mkdir()
    options = {"location": "data/weights.bin", "size_threshold": 0}
    onnx.save(onnx.load("dense/model.onnx"), "net.onnx", save_as_external_data=True, **options)


def heavy():
    """Enough weights that the macro embeds them by way of a file."""
    text = "heavy (float[1, 512] x) => (float[1, 256] y) { h = MatMul(x, w) y = Tanh(h) }"
    folder("heavy", text, w=floats(512, 256) / 16)


def odd_names():
    """Names that would be markup in a page, and code in a header."""
    text = """odd (float[16, 64] x) => (float[16, 64] y) {
        a = MatMul(x, u)
        b = MatMul(a, v)
        c = Relu(b)
        d = MatMul(c, w)
        e = Add(d, a)
        y = Softmax(e)
    }"""
    folder("odd", text, [floats(16, 64)], **{name: floats(64, 64) / 8 for name in "uvw"})
    model = onnx.load("odd/model.onnx")
    name = 'x */ "??/\n#error PREFIX <!-- <img src=a> \\ é /* data */'
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    names = ["</script><b>first</b>", "second", "second", "third", "third", "last"]
    for node, label in zip(model.graph.node, names, strict=True):
        node.name = label
    onnx.save(model, "odd/model.onnx")
    Path("input-name.txt").write_text(name, "utf-8")


def samples():
    text = """net (float[1, 8] x) => (float[1, 4] y) {
        [first] h = MatMul(x, a)
        [hidden] r = Relu(h)
        [second] y = MatMul(r, b)
    }"""
    stack = floats(12, 8)
    for name in "net", "other":
        folder(name, text, [stack[:1]], a=floats(8, 16), b=floats(16, 4))
    spoilt = np.where(np.arange(8) == 3, np.nan, stack[:1])
    contents = {
        "files": list(stack[:, None]),
        "stack": [stack],
        "empty": [],
        "wide": [stack, floats(1, 9)],
        "doubles": [stack[:1].astype(np.float64) / 3],
        "nan": [stack, spoilt],
    }
    for name, arrays in contents.items():
        Path(name).mkdir()
        for index, array in enumerate(arrays):
            np.save(f"{name}/{index}.npy", array)
    for index, array in enumerate(stack):
        Path(f"folders/{index}").mkdir(parents=True)
        np.save(f"folders/{index}/x.npy", array[None])


def check_ranges():
    ranges, x = tomllib.loads(Path("exact.ranges").read_text())["ranges"], np.load("stack/0.npy")
    a = numpy_helper.to_array(onnx.load("net/model.onnx").graph.initializer[0])
    np.testing.assert_allclose(ranges["x"], [x.min(), x.max()], rtol=1e-6)
    np.testing.assert_allclose(ranges["hidden"], [0, (x @ a).max()], rtol=1e-5)


def counter():
    text = """counter (float[1, 3] x, float[1, 3] total) => (float[1, 3] y, float[1, 3] sum) {
        sum = Add(x, total)
        y = Neg(sum)
    }"""
    onnx.save(
        parser.parse_model('<ir_version: 10, opset_import: ["" : 18]>' + text), "counter.onnx"
    )


def check_ctypes():
    class Buffer(ctypes.Structure):
        _fields_ = (("data", ctypes.c_void_p), ("bytes", ctypes.c_size_t))

    library, size = ctypes.CDLL("lib/libodd.so"), ctypes.c_size_t
    library.odd_last_error.restype = ctypes.c_char_p
    info, model = (size * 6)(), ctypes.c_void_p()
    assert library.odd_describe(info) == 0
    memory = np.empty(info[1] + 64, np.uint8)
    start = ctypes.c_void_p(memory.ctypes.data + -memory.ctypes.data % 64)
    assert library.odd_create(start, size(info[1]), ctypes.byref(model)) == 0

    def run(*arrays):
        x, y = (ctypes.byref(Buffer(array.ctypes.data, array.nbytes)) for array in arrays)
        return library.odd_run(model, x, size(1), y, size(1))

    x, expected = (load(f"odd/test_data_set_0/{kind}_0.pb") for kind in ("input", "output"))
    found = np.empty_like(expected)
    assert run(x, found) == 0
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert run(x[:1], found) == 3
    assert b"4096 bytes, not 256" in library.odd_last_error()
    assert library.odd_destroy(model) == 0


if __name__ == "__main__":
    globals()[sys.argv[1]]()
