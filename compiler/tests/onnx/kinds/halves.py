"""`f32` models whose intermediate values do not fit in `f16`."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from case import Case, Stored, f32, floats, graph, node

SPELT_OUT_NORM = """
    m = ReduceMean<axes = [-1]>(t) d = Sub(t, m) q = Pow(d, two) v = ReduceMean<axes = [-1]>(q)
    e = Add(v, eps) s = Sqrt(e) y = Div(d, s)
"""


def cases() -> Iterator[Case]:
    ones = np.ones((1, 1, 70_000), np.float32)
    for operator in ("ReduceMean", "ReduceL2", "GlobalAveragePool", "Softmax"):
        yield node(operator, ones, opset=13)
    yield node("AveragePool", 300 * ones[..., :600], kernel_shape=[300], strides=[300])
    yield node("ReduceMean", ones.astype(np.float16), opset=13).giving(
        np.ones((1, 1, 1), np.float16)
    )

    # Each comes alone, and after a product, whose result is kept in `f16`.
    identity = Stored(np.eye(2, dtype=np.float32))
    for first, size in product(("t = Identity(x)", "t = MatMul(x, w)"), (400, 30_000)):
        x, stored = (
            f32([[size, -size], [5, 5]]),
            {"w": identity, "two": Stored(f32(2)), "eps": Stored(f32(1e-12))},
        )
        yield graph(f"{first} {SPELT_OUT_NORM}", "y", 13, x=x, **stored)
        yield graph(f"{first} y = LayerNormalization(t, s)", x=x, w=identity, s=Stored(f32([1, 2])))
    for first, huge in product(("t = Identity(x)", "t = MatMul(x, w)"), (-1e5, -1e12, -3.4e38)):
        yield graph(
            f"{first} u = Mul(t, m) y = Softmax(u)",
            x=f32([[0, 1]]),
            w=identity,
            m=Stored(f32(huge)),
        )
        masked = "n = Mul(h, m) u = Add(t, n) p = Softmax(u) y = MatMul(p, w)"
        yield graph(
            f"{first} {masked}",
            x=floats(2, 2),
            h=f32([[0, 1], [0, 0]]),
            w=identity,
            m=Stored(f32(huge)),
        )
