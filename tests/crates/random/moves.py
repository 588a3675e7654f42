"""Ways to extend a draft. Each takes a tensor, and gives another."""

import math

import numpy as np
from draft import Misfit
from onnx import TensorProto


def window(d, x):
    taps = [d.pick(1, 2, 3, 3, 5) for _ in d.shape(x)[2:]]
    if not taps:
        raise Misfit
    steps = {key: [d.pick(1, 1, 2, 3) for _ in taps] for key in ("strides", "dilations")}
    return {"kernel_shape": taps, "pads": [d.dice.randrange(size) for size in 2 * taps], **steps}


def convolve(d, x):
    settings, channels = window(d, x), d.shape(x)[1]
    groups, each = d.pick(1, 1, channels), d.pick(1, 2, 9)
    taps, kind = settings["kernel_shape"], d.pick("Conv", "Conv", "ConvTranspose")
    sizes = [groups * each, channels // groups] if kind == "Conv" else [channels, each]
    weights = d.weights(*sizes, *taps, terms=channels // groups * math.prod(taps))
    return d.node(kind, x, weights, d.weights(groups * each), group=groups, **settings)


def pooling_window(d, x):
    settings = window(d, x)
    del settings["dilations"]
    taps, pads = settings["kernel_shape"], settings["pads"]
    # ONNX Runtime pools a window that is larger than its padded input, which ONNX forbids.
    spans = zip(d.shape(x)[2:], pads, pads[len(taps) :], taps, strict=False)
    if any(size + before + after < tap for size, before, after, tap in spans):
        raise Misfit
    return settings


def average(d, x):
    return d.node("AveragePool", x, count_include_pad=d.pick(0, 1), **pooling_window(d, x))


def dense(d, x):
    depth, width = d.shape(x)[-1], d.pick(1, 5, 16, 35)
    return d.node(
        "Add", d.node("MatMul", x, d.weights(depth, width, terms=depth)), d.weights(width)
    )


def combine(d, x):
    alike = [other for other in d.trail if d.shape(other) == d.shape(x)]
    row = d.weights(*[d.pick(1, size) for size in d.shape(x)[1:]])
    other = d.pick(row, d.known(d.pick(0, 1, -0.5, 3)), d.pick(*alike))
    return d.node(d.pick("Add", "Sub", "Mul"), *d.pick((x, other), (other, x)))


def squash(d, x):
    return d.node(d.pick("Tanh", "Sigmoid", "Erf", "Neg", "Abs", "LeakyRelu", "Elu"), x)


def gelu(d, x):
    gate = d.node("Add", d.node("Erf", d.node("Div", x, d.known(2**0.5))), d.known(1))
    return d.node("Mul", d.node("Mul", x, d.known(0.5)), gate)


def normalise(d, x):
    last, channels = d.integers(-1), d.shape(x)[1]
    if d.pick(True, False):
        scale, shift, mean = (d.weights(channels) for _ in range(3))
        return d.node("BatchNormalization", x, scale, shift, mean, d.known(np.full(channels, 0.7)))
    x = d.pick(x, d.node("Sub", x, d.node("ReduceMean", x, last)))
    power = d.node("ReduceMean", d.node("Mul", x, x), last)
    return d.node("Div", x, d.node("Sqrt", d.node("Add", power, d.known(0.1))))


def rearrange(d, x):
    rank = len(d.shape(x))
    axis = d.dice.randrange(1, rank)
    size = d.shape(x)[axis]
    match d.dice.randrange(5):
        case 0:
            return d.node("Transpose", x, perm=[0, *d.dice.sample(range(1, rank), rank - 1)])
        case 1:
            return d.node("Reshape", x, d.integers(0, d.pick(1, 2, size), -1))
        case 2:
            return d.node("Concat", x, d.node("Neg", x), axis=axis)
        case 3:
            return d.node("Gather", x, d.integers(size - 1, 0, -size, size // 2), axis=axis)
    return d.node("Pad", x, d.integers(1, 2), "", d.integers(axis))


def hide(d, x):
    """Takes some elements out, whatever they hold."""
    kept = d.known(d.noise.random(d.shape(x)[1:]) < 0.6, bool)
    return d.node("Where", d.pick(kept, d.node("Equal", x, x)), x, d.known(d.pick(0, 2)))


def attend(d, x):
    if len(d.shape(x)) != 3:
        raise Misfit
    _, tokens, width = d.shape(x)
    memory = d.node("Transpose", d.node("MatMul", x, d.weights(width, width)), perm=[0, 2, 1])
    scores = d.node("Mul", d.node("MatMul", d.node("Tanh", x), memory), d.known(0.1))
    seen = d.known(np.tri(tokens) * (np.arange(tokens) % 3 < 2), bool)
    scores = d.node("Where", seen, scores, d.known(d.pick(-np.inf, np.finfo(np.float32).min)))
    return d.node("MatMul", d.node("Softmax", scores), d.weights(tokens, width))


def bend(d, x):
    return d.node(d.pick("Relu", "HardSwish", "Softplus", "Softmax", "Softsign"), x)


def pool(d, x):
    return d.node("MaxPool", x, **pooling_window(d, x))


def reduce(d, x):
    axis = d.integers(d.dice.randrange(1, len(d.shape(x))))
    return d.node(d.pick("ReduceMax", "ReduceMin", "ReduceSum", "ReduceL2"), x, axis)


def mix_rows(d, x):
    if d.pick(True, False):
        return d.node("Sub", x, d.node("ReduceMean", x, d.integers(0)))
    return d.node("CumSum", x, d.known(0, np.int64), reverse=1)


def count_rows(d, x):
    """Adds a number or a column that follows from the batch's size."""
    rows, one = d.node("Shape", x, end=1), d.known(1, np.int64)
    count, table = d.node("Squeeze", rows), d.weights(20)
    match d.dice.randrange(6):
        case 0:
            column = d.node("HannWindow", count)
        case 1:
            column = d.node("Slice", table, d.integers(0), rows)
        case 2:
            column = d.node("Slice", table, d.node("Neg", rows), d.integers(20))
        case 3:
            column = d.node("Mod", rows, d.integers(d.pick(2, 4)))
        case 4:
            column = d.node("Equal", rows, d.integers(d.pick(3, 5, 7)))
        case _:
            column = d.node("Range", one, d.node("Add", count, one), one)
    column = d.node("Cast", column, to=TensorProto.FLOAT)
    return d.node("Add", x, d.node("Reshape", column, d.integers(-1, *[1] * len(d.shape(x)[1:]))))


# IEEE 754 says what these make of NaN and infinity. For the others it is left to each engine.
EXACT = [convolve] * 3 + [combine, rearrange, dense] * 2 + [average, gelu, normalise, hide, attend]
OTHERS = [squash, bend, pool, reduce]
ACROSS_ROWS = [mix_rows, count_rows, count_rows]
