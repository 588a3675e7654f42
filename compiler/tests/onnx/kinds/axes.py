"""Axes, indices and element types, with each opset's own meaning."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from case import Case, Stored, f32, floats, graph, i64, integers, node

INTEGERS = (np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64)


def rows() -> Iterator[Case]:
    for operator, opset, axis in product(
        ("Softmax", "LogSoftmax", "Hardmax"), (11, 13), (None, 0, 1, -1)
    ):
        yield node(operator, floats(2, 3, 5), opset=opset, axis=axis)
    for name, keep in product(
        ("Sum", "Mean", "Max", "Prod", "L1", "L2", "LogSumExp", "SumSquare"), (0, 1)
    ):
        yield node(f"Reduce{name}", floats(3, 4, 5), opset=11, axes=[-1, 0], keepdims=keep)
        yield node(f"Reduce{name}", floats(3, 4, 5), Stored(i64([1])), opset=18, keepdims=keep)
    yield node("ReduceMean", integers(-50, 50, 3, 7, dtype=np.int32), Stored(i64([1])))
    for exclusive, reverse, axis in product((0, 1), (0, 1), (0, -1)):
        yield node(
            "CumSum", integers(-9, 9, 3, 4), Stored(i64(axis)), exclusive=exclusive, reverse=reverse
        )
    for largest, axis in product((0, 1), (0, 1)):
        yield node(
            "TopK",
            integers(0, 4, 6, 7),
            Stored(i64([3])),
            outputs="y,i",
            largest=largest,
            axis=axis,
        )
    yield node("TopK", floats(4, 5), opset=9, outputs="y,i", k=2)


def indices() -> Iterator[Case]:
    for axis, dtype, shape in product((0, 1, -1), (np.int32, np.int64), ((), (1,), (2, 3))):
        index = integers(-4, 4, *shape, dtype=dtype)
        yield node("Gather", Stored(floats(4, 4, 4)), index, axis=axis)
        yield node("Gather", floats(4, 4, 4), Stored(index), axis=axis)
    for axis in (0, -1):
        yield node("GatherElements", floats(4, 4), integers(-4, 4, 3, 2), axis=axis)
        yield node("OneHot", integers(-6, 6, 2, 3), Stored(i64(4)), Stored(f32([-1, 2])), axis=axis)
        for merge in ("add", "mul", "min", "max"):
            index = integers(-4, 4, 3, 3)
            yield node(
                "ScatterElements", floats(4, 4), index, floats(3, 3), axis=axis, reduction=merge
            )
    yield node("GatherND", floats(2, 3, 4), integers(-3, 3, 2, 5, 1), batch_dims=1)
    yield node("ScatterND", floats(3, 4, 2), i64([[0, -1], [-2, 1]]), floats(2, 2))
    yield node("Compress", floats(3, 4), Stored(np.array([True, False, True])), axis=1)
    yield graph(
        "i = NonZero(m) y = Gather(x, i)", x=floats(4), m=Stored(i64([[0, 2, 0], [1, 0, 3]]))
    )


def slices() -> Iterator[Case]:
    x, bounds = floats(2, 5), (-(2**63), -7, -2, 0, 3, 2**63 - 1)
    for start, end, step in product(bounds, bounds, (2, -2, -(2**63))):
        # The specification clamps a start that is before the first element to it.
        first = max(start, -5)
        operands = [Stored(i64([value])) for value in (start, end, -1, step)]
        yield node("Slice", x, *operands).giving(x[:, first:end:step])
    yield node("Slice", x, opset=9, starts=[1, -3], ends=[9, -1])
    yield node("Split", floats(7, 2), opset=18, outputs="a,b,c", num_outputs=3)
    yield node("Split", floats(2, 7), opset=11, outputs="a,b", axis=-1, split=[0, 7])


def products() -> Iterator[Case]:
    # With square operands, a bias along the wrong axis would still fit.
    for flip_a, flip_b, bias in product((0, 1), (0, 1), ((), (3,), (3, 1), (1, 3), (3, 3))):
        operands = floats(3, 3), Stored(floats(3, 3)), Stored(floats(*bias))
        yield node("Gemm", *operands, transA=flip_a, transB=flip_b, alpha=0.5, beta=2.0)
    sizes = dict(zip("abcdeA", (2, 3, 4, 5, 1, 6), strict=True))
    equations = (
        "ab,bc abc,acd->abd abcd,abAd->abcA ab,c->cab aab->ba aba,bc->c abc-> "
        "ab,bc,cd->da ae,be->ab "
        "ab,ab->ab cbA ...ab,...bc->...ac a...,b...->ba... ab,cd->"
    )
    for equation in equations.split():
        terms = equation.split("->")[0].replace("...", "dc").split(",")
        operands = tuple(floats(*[sizes[label] for label in term]) for term in terms)
        yield node("Einsum", *operands, equation=equation).giving(
            f32(np.einsum(equation, *operands))
        )
    a, b = floats(1, 4, 2, 3), floats(5, 1, 3)
    yield node("Einsum", a, b, equation="...ij, ...j -> ...i").giving(
        np.einsum("...ij,...j->...i", a, b)
    )
    for side in (1, 3, 6):
        yield node("Det", floats(2, side, side))


def transforms() -> Iterator[Case]:
    # The longer ones are split into factors, unless they are prime.
    for length, parts, inverse in product((7, 300, 257, 1024), (1, 2), (0, 1)):
        x = floats(2, length, parts)
        signal = x[..., 0] + 1j * x[..., 1:].sum(-1)
        y = np.fft.ifft(signal) if inverse else np.fft.fft(signal)
        yield node("DFT", x, opset=17, inverse=inverse).giving(f32(np.stack([y.real, y.imag], -1)))
    for length in (5, 12):
        yield node("DFT", floats(2, 3, 8, 1), Stored(i64(length)), opset=20, onesided=1)
    for length in (16, 400):
        x, window = floats(2, 900, 1), floats(length)
        y = np.fft.rfft(
            np.lib.stride_tricks.sliding_window_view(x[..., 0], length, 1)[:, ::160] * window
        )
        yield node("STFT", x, Stored(i64(160)), Stored(window)).giving(
            f32(np.stack([y.real, y.imag], -1))
        )


def types() -> Iterator[Case]:
    for dtype in INTEGERS:
        low = 0 if np.issubdtype(dtype, np.unsignedinteger) else -11
        a, b = (
            integers(low, 11, 3, 9, dtype=dtype),
            integers(1, 5, 9, dtype=dtype) * dtype(-1 if low else 1),
        )
        yield node("Mod", a, b).giving(np.mod(a, b))
        yield node("Mod", a, b, fmod=1).giving(np.fmod(a, b))
        yield node("Div", a, b).giving(np.trunc(a / b).astype(dtype))
        yield node("Clip", a, None, Stored(np.array(4, dtype))).giving(np.minimum(a, dtype(4)))
        for code, to in (
            (1, np.float32),
            (6, np.int32),
            (9, np.bool_),
            (10, np.float16),
            (11, np.float64),
        ):
            yield node("Cast", a, to=code).giving(a.astype(to))
    for base, exponent in product((np.float32, np.float64, np.int32), (np.float32, np.int64)):
        yield node("Pow", integers(1, 9, 5, dtype=base), integers(0, 4, 5, dtype=exponent))
    x = f32([-1e30, -30, -1e-6, 0, 1e-6, 0.5, 30, 1e30])
    yield node("Asinh", x).giving(np.arcsinh(x))
    yield node("Sinh", x[1:-1]).giving(np.sinh(x[1:-1]))
    yield node("Clip", floats(9), opset=7, min=-0.5)
    yield node("Range", *(Stored(i64(value)) for value in (10, -4, -3)))


def cases() -> Iterator[Case]:
    for kind in (rows, indices, slices, products, transforms, types):
        yield from kind()
