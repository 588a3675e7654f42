"""Quantised files as tools write them. Steps are powers of two, so that no answer is in doubt."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from case import Array, Case, Stored, f32, floats, graph, integers, node
from numpy.typing import DTypeLike

SIGNS = (np.uint8, np.int8)


def codes(dtype: DTypeLike, *shape: int) -> Array:
    limits = np.iinfo(np.dtype(dtype))
    return integers(limits.min, limits.max + 1, *shape, dtype=dtype)


def steps(*shape: int) -> Stored:
    return Stored(f32(2.0 ** integers(-9, -6, *shape)))


def grid(name: str, step: float, dtype: DTypeLike) -> dict[str, Array | Stored]:
    zero = np.array(111 if dtype == np.uint8 else -14, dtype)
    return {f"{name}s": Stored(f32(step)), f"{name}z": Stored(zero)}


def snap(name: str, source: str, on: str) -> str:
    """Nodes that round `source` to the grid `on`."""
    quantise = f"{name}q = QuantizeLinear({source}, {on}s, {on}z)"
    return f"{quantise} {name} = DequantizeLinear({name}q, {on}s, {on}z) "


def weights(shape: tuple[int, ...], axis: int) -> Iterator[dict[str, Array | Stored]]:
    """Signed and unsigned, symmetric and not, for the tensor and for each channel."""
    for dtype, each, symmetric in product(SIGNS, ((), (shape[axis],)), (True, False)):
        middle = np.full(each, 128 if dtype == np.uint8 else 0, dtype)
        zero = middle if symmetric else codes(dtype, *each)
        yield {"w": Stored(codes(dtype, *shape)), "ws": steps(*each), "wz": Stored(zero)}


def pairs() -> Iterator[Case]:
    bias = {"b": Stored(integers(-999, 999, 6, dtype=np.int32)), "bs": steps(6)}
    convolutions = [((6, 6, 3, 3), 1), ((6, 2, 3, 3), 3), ((6, 1, 3, 3), 6)]
    for at, (shape, groups) in enumerate(convolutions):
        for index, w in enumerate(weights(shape, 0)):
            dtype = SIGNS[(at + index) % 2]
            text = snap("a", "x", "x") + "k = DequantizeLinear<axis = 0>(w, ws, wz) "
            text += "c = DequantizeLinear<axis = 0>(b, bs) "
            text += f"p = Conv<pads = [1, 1, 1, 1], group = {groups}>(a, k, c) "
            text += snap("d", "p", "y") + "e = Add(d, a) f = Relu(e) " + snap("g", "f", "y")
            text += "h = MaxPool<kernel_shape = [2, 2]>(g) " + snap("i", "h", "y")
            text += "j = GlobalAveragePool(i) " + snap("y", "j", "x")
            grids = grid("x", 1 / 32, dtype) | grid("y", 1 / 8, dtype)
            yield graph(text, "g,y", x=floats(2, 6, 5, 5), **grids, **w, **bias)
    for index, w in enumerate(weights((20, 9), 1)):
        grids = grid("x", 1 / 32, SIGNS[index % 2]) | grid("y", 1 / 4, SIGNS[index // 2 % 2])
        text = snap("a", "x", "x") + "k = DequantizeLinear<axis = 1>(w, ws, wz) p = MatMul(a, k) "
        text += snap("b", "p", "y") + "t = Transpose<perm = [0, 2, 1]>(b) " + snap("c", "t", "y")
        text += "y = MatMul(b, c) s = Concat<axis = 2>(a, b) z = QuantizeLinear(s, ys, yz)"
        yield graph(text, "y,z", x=floats(2, 5, 20), **grids, **w)
    for w in weights((7, 12), 0):
        text = snap("a", "x", "x") + "k = DequantizeLinear<axis = 0>(w, ws, wz) "
        text += "y = Gemm<transB = 1, alpha = 0.5>(a, k) z = Gather(k, rows)"
        rows = integers(-7, 7, 2, 3)
        yield graph(text, "y,z", x=floats(3, 12), rows=rows, **grid("x", 1 / 32, np.int8), **w)


def operators() -> Iterator[Case]:
    """QLinear operators, and the integer products of dynamic quantisation."""
    x, y = grid("x", 1 / 32, np.uint8).values(), grid("y", 1 / 4, np.uint8).values()
    bias = Stored(integers(-999, 999, 4, dtype=np.int32))
    for w in weights((4, 3, 3, 3), 0):
        image = codes(np.uint8, 1, 3, 6, 7)
        if w["wz"].value.ndim == 0 or len(set(w["wz"].value)) == 1:
            yield node("QLinearConv", image, *x, *w.values(), *y, bias, pads=[1, 0, 1, 2])
        if w["wz"].value.ndim == 0:
            for pads in ([0] * 4, [2, 1, 0, 1]):
                yield node("ConvInteger", image, w["w"], codes(np.uint8), w["wz"], pads=pads)
    for shape, groups in (((6, 6, 3, 3), 1), ((6, 2, 3, 3), 3), ((6, 1, 3, 3), 6)):
        for w in weights(shape, 0):
            if w["wz"].value.ndim == 0:
                text = "q, s, z = DynamicQuantizeLinear(x) p = ConvInteger"
                text += f"<pads = [1, 2, 0, 1], strides = [1, 2], group = {groups}>(q, w, z, wz) "
                text += "f = Cast<to = 1>(p) both = Mul(s, ws) y = Mul(f, both)"
                yield graph(text, "y,p", x=floats(2, 6, 5, 7), **w)
    for w in weights((18, 5), 1):
        # ONNX Runtime's pass against saturation does not know the operator's later version.
        yield node("QLinearMatMul", codes(np.uint8, 2, 3, 18), *x, *w.values(), *y, opset=20)
        yield node("MatMulInteger", codes(np.uint8, 3, 18), w["w"], codes(np.uint8), w["wz"])
        text = "q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, z, wz) "
        text += "f = Cast<to = 1>(p) both = Mul(s, ws) y = Mul(f, both)"
        yield graph(text, x=floats(2, 3, 18), **w)


def cases() -> Iterator[Case]:
    yield from pairs()
    yield from operators()
