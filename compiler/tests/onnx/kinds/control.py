"""Branches, loops, sequences and recurrent layers."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from case import Case, Stored, f32, floats, graph, i64, integers, node

TRUE = Stored(np.array(True))


def branches() -> Iterator[Case]:
    choose = """
        t = Relu(x)
        y = If(c) <then_branch = a () => (float[] p) { p = MatMul(t, w) },
                   else_branch = b () => (float[] q) { q = If(d) <
                       then_branch = e () => (float[] r) { r = Identity(t) },
                       else_branch = f () => (float[] s) { s = Identity(w) }> }>
    """
    for c, d in product((False, True), repeat=2):
        for condition in (np.array(c), Stored(np.array([c]))):
            yield graph(choose, x=floats(3, 3), w=Stored(floats(3, 3)), c=condition, d=np.array(d))
        unequal = """y = If(c) <then_branch = a () => (float[] p) { p = Reshape(x, s) },
                                else_branch = b () => (float[] q) { q = Neg(x) }>"""
        yield graph(unequal, x=floats(2, 3), s=i64([6] if d else [2, 3]), c=np.array(c))


def loops() -> Iterator[Case]:
    doubling = """
        y, rows = Loop(n, c, x) <body = b (int64 i, bool go, float[2] v)
            => (bool more, float[] next, float[] row) {
            next = Add(v, v) top = ReduceMax<keepdims = 0>(next) more = Less(top, limit)
            k = Cast<to = 1>(i) row = Mul(v, k) }>
        scaled = Mul(rows, limit) size = Shape(rows)
    """
    for trips, limit in product((1, 3, 20, 2**63 - 1), (1, 100)):
        for count in (i64(trips), Stored(i64(trips))):
            yield graph(
                doubling, "y,rows,scaled,size", n=count, c=TRUE, x=f32([1, -2]), limit=f32(limit)
            )
    yield graph(doubling, n=i64(5), c=np.array(False), x=floats(2), limit=f32(9))
    counted = """
        last, rows = Loop(n, c, x) <body = b (int64 i, bool go, float[3] v)
            => (bool more, float[] next, float[] row) {
            more = Identity(go) p = MatMul(v, w) next = Tanh(p) row = Identity(next) }>
        y = ReduceMean(rows)
    """
    for trips in (i64(4), Stored(i64(40))):
        yield graph(counted, "y,last", n=trips, c=TRUE, x=floats(3), w=Stored(floats(3, 3)))
    # As tf2onnx writes it: a counter ends the loop, and the weight and a shape are carried along.
    counting = """
        t, last, w2, s2, rows = Loop("", c, start, x, w, s) <body = b (
            int64 i, bool go, int64 n, float[3] v, float[3, 3] m, int64[2] z
        ) => (bool more, int64 n1, float[] next, float[] m1, int64[] z1, float[] row) {
            n1 = Add(n, step) more = Less(n1, end) m1 = Identity(m) z1 = Identity(z)
            p = MatMul(v, m) next = Tanh(p) row = Reshape(next, z) }>
        y = Transpose(rows)
    """
    for step, end in ((1, 1), (1, 7), (3, 1000)):
        known = {"start": 0, "step": step, "end": end, "s": [3, 1]}
        stored = {name: Stored(i64(value)) for name, value in known.items()}
        yield graph(
            counting, "y,t,last,w2", c=TRUE, x=floats(3), w=Stored(floats(3, 3) / 3), **stored
        )
    growing = """
        y = Loop(n, c, x) <body = b (int64 i, bool go, float[] v) => (bool more, float[] next) {
            more = Identity(go) e = Unsqueeze(i, zero) head = Slice(x, zero, e)
                next = Concat<axis = 0>(v, head) }>
    """
    yield graph(growing, n=i64(3), c=TRUE, x=floats(4), zero=Stored(i64([0])))
    nested = """
        y = Loop(n, c, x) <body = b (int64 i, bool go, float[2] v) => (bool more, float[] next) {
            more = Identity(go)
            next = Loop(i, c, v) <body = d (int64 j, bool on, float[2] u)
                => (bool still, float[] sum) {
                still = Identity(on) sum = Add(u, x) }> }>
    """
    yield graph(nested, n=i64(4), c=TRUE, x=floats(2))
    swapping = """
        a, b = Loop(n, c, x, z) <body = g (int64 i, bool go, float[2] u, float[2] v)
            => (bool m, float[] p, float[] q) {
            m = Identity(go) p = Identity(v) q = Identity(u) }>
    """
    yield graph(swapping, "a,b", n=i64(3), c=TRUE, x=floats(2), z=floats(2))
    for axis, backwards, steps in product((0, 1), (0, 1), (3, 20)):
        scan = f"""
            y, rows = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [{axis}],
                scan_output_axes = [{1 - axis}],
                scan_input_directions = [{backwards}], scan_output_directions = [{1 - backwards}],
                body = b (float[] v, float[] e) => (float[] next, float[] row) {{ next = Add(v, e)
                    row = Mul(next, k) }}>
        """
        x = floats(steps, 2)
        yield graph(scan, "y,rows", s=floats(2), x=x.T.copy() if axis else x, k=f32(3))


def sequences() -> Iterator[Case]:
    collecting = """
        none = SequenceEmpty() parts = SplitToSequence<axis = 1, keepdims = 0>(x)
            n = SequenceLength(parts)
        all = Loop(n, c, none) <body = b (int64 i, bool go, seq(float) s)
            => (bool more, seq(float) next) {
            more = Identity(go) e = SequenceAt(parts, i) r = Relu(e) next = SequenceInsert(s, r) }>
        fewer = SequenceErase(all) y = ConcatFromSequence<axis = -1, new_axis = 1>(fewer)
            one = SequenceAt(all, at)
    """
    yield graph(collecting, "y,one", x=floats(2, 4), c=TRUE, at=i64(-2))
    mapping = """
        parts = SplitToSequence(x, two)
        all = SequenceMap(parts, k) <body = b (float[] e, float[] f) => (float[] p)
            { p = Mul(e, f) }>
        y = ConcatFromSequence<axis = 0>(all)
    """
    yield graph(mapping, x=floats(5, 2), two=Stored(i64(2)), k=floats(2))
    yield graph(
        "o = Optional(x) y = OptionalGetElement(o) has = OptionalHasElement(o)",
        "y,has",
        x=floats(2),
    )


def recurrent() -> Iterator[Case]:
    variants: list[tuple[str, int, dict[str, Any]]] = [
        ("RNN", 1, {}),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {}),
        ("LSTM", 4, {"clip": 0.7, "input_forget": 1}),
    ]
    directions = ("forward", "reverse", "bidirectional")
    for (kind, gates, attributes), direction, steps in product(variants, directions, (3, 20)):
        count = 1 + (direction == "bidirectional")
        shapes = ((gates * 5, 4), (gates * 5, 5), (gates * 10,))
        x, weights = floats(steps, 2, 4), [Stored(floats(count, *shape) / 3) for shape in shapes]
        states = [floats(count, 2, 5)] + [floats(count, 2, 5), Stored(floats(count, 15))] * (
            kind == "LSTM"
        )
        attributes = attributes | {"direction": direction, "hidden_size": 5}
        outputs = "y,h,c" if kind == "LSTM" else "y,h"
        yield node(kind, x, *weights[:2], outputs=outputs, **attributes)
        yield node(
            kind,
            x,
            *weights,
            np.array([steps, 2], np.int32),
            *states,
            outputs=outputs,
            **attributes,
        )
    # Without peepholes, an LSTM with lengths is one kernel too.
    weights = [Stored(floats(2, *shape) / 3) for shape in ((20, 4), (20, 5), (40,))]
    lengths, both = np.array([7, 0, 20], np.int32), "bidirectional"
    yield node(
        "LSTM", floats(20, 3, 4), *weights, lengths, outputs="y,h,c", direction=both, hidden_size=5
    )
    curves: dict[str, Any] = {
        "activation_alpha": [0.3, 0.1],
        "activation_beta": [0.4],
        "hidden_size": 2,
    }
    operands = floats(4, 1, 3), floats(1, 8, 3), floats(1, 8, 2)
    yield node(
        "LSTM", *operands, outputs=",h", activations=["HardSigmoid", "Relu", "LeakyRelu"], **curves
    )
    for (count, steps), columns in product(((1, 3), (2, 3), (1, 17)), ((), (20,))):
        codes = [Stored(integers(-64, 64, count, rows, 20, dtype=np.int8)) for rows in (4, 5)]
        grid = (
            Stored(abs(floats(count, *columns)) / 99),
            Stored(np.zeros((count, *columns), np.int8)),
        )
        x = floats(steps, 1 + (steps > 3), 4)
        operands = x, *codes, Stored(floats(count, 40)), *[None] * 4, *grid, *grid
        direction = "forward" if count == 1 else "bidirectional"
        yield node(
            "com.microsoft::DynamicQuantizeLSTM",
            *operands,
            outputs="y,h,c",
            direction=direction,
            hidden_size=5,
        )


def cases() -> Iterator[Case]:
    for kind in (branches, loops, sequences, recurrent):
        yield from kind()
