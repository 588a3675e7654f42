"""Models whose sizes only a run knows. Expected values come from ONNX Runtime, with no padding."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
from scenes import RANDOM, floats, folder, store

NUMBERS = {
    **{f"i{n}": np.array([n]) for n in range(7)},
    **{f"m{n}": np.array([-n]) for n in range(1, 4)},
    **{f"s{n}": np.array(n) for n in range(3)},
    **{"end": np.array([2**63 - 1]), "start": np.array([-(2**63) + 1])},
    **{"zero": np.float32(0), "half": np.float32(0.5), "three": np.float32(3)},
}
WEIGHTS = {
    "w": floats(6, 6),
    "v": floats(6),
    "k": floats(6, 6, 3),
    "table": floats(40, 6),
    "gates": floats(2, 12, 6),
    "again": floats(2, 12, 3),
    "twice": np.array([1, 1, 2], np.float32),
    "less": np.array([1, 1, 0.5], np.float32),
    "ends": np.array([0, 2, 0, 0, 1, 0]),
}
CHANNELS = "c = Transpose<perm = [0, 2, 1]>(x) "
LENGTH = "n = Shape<start = 1, end = 2>(x) "

# Each takes `x: [B, T, 6]`, with NaN in its padding, and gives `y` of this rank.
OF_LENGTHS = {
    "mean": (2, "y = ReduceMean<keepdims = 0>(x, i1)"),
    "extremes": (3, "a = ReduceMax(x, i1) b = ReduceMin(x, i0) y = Sub(a, b)"),
    "product": (0, "a = Tanh(x) y = ReduceLogSumExp<keepdims = 0>(a)"),
    "position": (2, "y = ArgMax<axis = 1, keepdims = 0>(x)"),
    "softmax": (3, "y = LogSoftmax<axis = 1>(x)"),
    "running": (3, "y = CumSum(x, s1)"),
    "norms": (3, "a = MatMul(x, w) y = LayerNormalization(a, v)"),
    "instance": (3, CHANNELS + "y = InstanceNormalization(c, v, v)"),
    "attention": (3, CHANNELS + "a = MatMul(x, c) b = Softmax(a) y = MatMul(b, x)"),
    "causal": (3, CHANNELS + "a = MatMul(x, c) b = Trilu<upper = 0>(a) y = MatMul(b, x)"),
    "covariance": (3, 'y = Einsum<equation = "btc,btd->bcd">(x, x)'),
    "convolved": (3, CHANNELS + "y = Conv<pads = [1, 1], strides = [2]>(c, k, v)"),
    "transposed": (3, CHANNELS + "y = ConvTranspose<pads = [1, 0], strides = [2]>(c, k)"),
    "pooled": (3, CHANNELS + "y = MaxPool<kernel_shape = [3], pads = [1, 1]>(c)"),
    "resized": (3, CHANNELS + 'y = Resize<mode = "linear">(c, , twice)'),
    "recurrent": (4, "a = Transpose<perm = [1, 0, 2]>(x) "
                  'y = LSTM<direction = "bidirectional", hidden_size = 3>(a, gates, again)'),
    "last": (2, "a = Neg(s1) y = Gather<axis = 1>(x, a)"),
    "reversed": (3, "y = Slice(x, m1, start, i1, m1)"),
    "shifted": (3, "a = Slice(x, i1, end, i1) b = Slice(x, i0, m1, i1) c = Mul(a, b) "
                "y = ReduceSum(c, i1)"),
    "tail": (3, "a = Slice(x, m3, end, i1) y = ReduceSum(a, i1)"),
    "strided": (3, "y = Slice(x, i0, end, i1, i3)"),
    "joined": (3, "a = Neg(x) b = ReduceSum(x, i1) y = Concat<axis = 1>(x, b, a)"),
    "padded": (3, "y = Pad(x, ends, half)"),
    "edged": (3, 'y = Pad<mode = "edge">(x, ends)'),
    "tiled": (3, "r = Concat<axis = 0>(i1, i2, i1) y = Tile(x, r)"),
    "positions": (3, LENGTH + "p = Slice(table, i0, n) y = Add(x, p)"),
    "counted": (3, LENGTH + "s = Squeeze(n) r = Range(s0, s, s1) p = Gather(table, r) "
                "f = Cast<to = 1>(s) a = Add(x, p) y = Div(a, f)"),
    "flattened": (3, CHANNELS + "a = Flatten(c) b = CumSum(a, s1) s = Shape(x) y = Reshape(b, s)"),
    "rows": (3, "s = Concat<axis = 0>(m1, i3) a = Reshape(x, s) b = CumSum(a, s0) "
             "t = Shape(x) y = Reshape(b, t)"),
    "best": (3, "y, at = TopK<axis = 1, largest = 0>(x, i1)"),
    "quantised": (3, "a, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(a, s, z)"),
}  # fmt: skip

# Each takes `x: [2, 9, 6]`.
FOUND = "set = Greater(x, half) at = NonZero(set) rows = Transpose(at) "
COUNT = "a = Abs(x) b = ReduceMax<keepdims = 0>(a) c = Mul(b, three) n = Cast<to = 7>(c) "
OF_DATA = {
    "found": (2, FOUND + "y = Identity(at)"),
    "gathered": (1, FOUND + "y = GatherND(x, rows)"),
    "assigned": (3, FOUND + "a = GatherND(x, rows) b = Softmax(a) y = ScatterND(x, rows, b)"),
    "compressed": (3, "a = ReduceSum<keepdims = 0>(x, i0) b = ReduceSum<keepdims = 0>(a, i1) "
                   "c = Greater(b, zero) y = Compress<axis = 1>(x, c)"),
    "twice": (2, FOUND + "n = Shape<start = 1>(at) k = Min(n, i6) part = Slice(set, i0, k, i2) "
              "more = NonZero(part) y = Concat<axis = 1>(at, more)"),
    "few": (1, FOUND + "a = GatherND(x, rows) n = Shape(a) k = Min(n, i5) y, i = TopK(a, k)"),
    "cut": (3, COUNT + "e = Unsqueeze(n, i0) y = Slice(x, i1, e, i1)"),
    "chosen": (1, FOUND + """a = GatherND(x, rows) n = Size(a) none = Equal(n, s0)
        y = If(none) <then_branch = t () => (float[?] p) { p = Identity(v) },
                      else_branch = e () => (float[?] q) { q = Neg(a) }>"""),
    "suppressed": (2, "b = Slice(x, i0, i4, i2) t = Transpose<perm = [0, 2, 1]>(x) "
                   "y = NonMaxSuppression(b, t, i3, half, half)"),
    "voice": (3, COUNT + "m = Mul(n, n) r = Range(s0, m, s1) f = Cast<to = 1>(r) g = Sin(f) "
              "u = Unsqueeze(v, i1) h = Mul(u, g) e = Unsqueeze(h, i0) "
              "y = ConvTranspose<strides = [2]>(e, k)"),
}  # fmt: skip


def write(name, shape, rank, body, sets):
    whole = "ArgMax" in body or name in ("found", "twice", "suppressed")
    result = ("int64" if whole else "float") + (f"[{', '.join('?' * rank)}]" if rank else "")
    text = f"""{name} (float[{shape}] given) => ({result} y) {{
        one = Div(given, given) x = Mul(given, one) {body}
    }}"""
    made = {word.strip(",") for word in body.replace(" = ", "= ").split() if word.endswith("=")}
    known = {key: it for key, it in (NUMBERS | WEIGHTS).items() if f"{key}=" not in made}
    folder(name, text, *([x] for x in sets), **{k: np.asarray(it) for k, it in known.items()})


def lengths():
    onnxruntime.set_default_logger_severity(3)
    sizes = [(1, 1), (3, 2), (2, 5), (3, 7), (1, 6)]
    for name, (rank, body) in OF_LENGTHS.items():
        write(name, "B, T, 6", rank, body, [floats(*size, 6) for size in sizes])
    Path("names").write_text(" ".join(OF_LENGTHS))
    np.save("long.npy", floats(1, 8, 6))


def data():
    onnxruntime.set_default_logger_severity(3)
    for name, (rank, body) in OF_DATA.items():
        sets = [floats(2, 9, 6), floats(2, 9, 6) / 2, RANDOM.uniform(-0.4, -0.1, (2, 9, 6))]
        write(name, "2, 9, 6", rank, body, [x.astype(np.float32) for x in sets])
    Path("names").write_text(" ".join(OF_DATA))
    np.save("loud.npy", floats(2, 9, 6) * 9)


def decoder():
    """Attention over a cache that grows by `Concat`, with grouped heads, as Optimum exports it."""
    text = """decoder (float[1, 4, sequence_length, 8] x,
        float[1, 2, past_sequence_length, 8] "past_key_values.0.key",
        float[1, "past_sequence_length + 1"] mask)
        => (float[1, 4, ?, 8] y, float[1, 2, ?, 8] "present.0.key") {
        new = Slice(x, i0, i2, i1)
        "present.0.key" = Concat<axis = 2>("past_key_values.0.key", new)
        n = Shape<start = 2, end = 3>("present.0.key")
        apart = Unsqueeze("present.0.key", i2)
        wide = Concat<axis = 0>(i1, i2, i2, n, i1)
        repeated = Expand(apart, wide)
        heads = Concat<axis = 0>(i1, i4, n, m1)
        keys = Reshape(repeated, heads)
        across = Transpose<perm = [0, 1, 3, 2]>(keys)
        products = MatMul(x, across)
        scores = Add(products, mask)
        shares = Softmax(scores)
        y = MatMul(shares, keys)
    }"""
    folder("decoder", text, **{key: NUMBERS[key] for key in ["i0", "i1", "i2", "i4", "m1"]})
    session, past = onnxruntime.InferenceSession("decoder/model.onnx"), floats(1, 2, 0, 8)
    for number, count in enumerate([3, 1, 1, 5, 1, 1]):
        x, mask = floats(1, 4, count, 8), np.zeros((1, past.shape[2] + count), np.float32)
        y, past = session.run(None, {"x": x, "past_key_values.0.key": past, "mask": mask})
        Path(f"decoder/test_data_set_{number}").mkdir()
        np.savez(f"decoder/test_data_set_{number}/inputs.npz", x=x)
        store(f"decoder/test_data_set_{number}/output_0.pb", y)


def prompted():
    """The same decoder, after a file that only starts its cache."""
    decoder()
    text = """prompt (float[1, 2, count, 8] x) => (float[1, 2, count, 8] "present.0.key") {
        "present.0.key" = Neg(x)
    }"""
    folder("prompt", text)
    first, x, data = floats(1, 2, 3, 8), floats(1, 4, 1, 8), Path("data/test_data_set_0")
    feed = {"x": x, "past_key_values.0.key": -first, "mask": np.zeros((1, 4), np.float32)}
    data.mkdir(parents=True)
    np.savez(data / "inputs.npz", **{"prompt:x": first, "x": x})
    session = onnxruntime.InferenceSession("decoder/model.onnx")
    store(str(data / "output_0.pb"), session.run(None, feed)[0])


if __name__ == "__main__":
    globals()[sys.argv[1]]()
