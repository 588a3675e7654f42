"""Operators that read or write where the data says, and fail if that is nowhere."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from case import Case, Stored, f32, floats, graph, i32, i64, integers, node


def moving_slice(start: int, distance: int, step: int) -> Case:
    text = "e = Add(i, k) y = Slice(x, i, e, axis, step)"
    known = {"k": distance, "axis": -1, "step": step}
    stored = {name: Stored(i64([value])) for name, value in known.items()}
    return graph(text, x=floats(2, 7), i=i64([start]), **stored)


def slices() -> Iterator[Case]:
    for distance, step in ((3, 1), (4, 2), (-2, -1), (-5, -3)):
        for start in range(-9, 9):
            case, count = moving_slice(start, distance, step), len(range(0, distance, step))
            # Python clamps a start that is outside, and the length may then be right by chance.
            is_whole = -7 <= start < 7 and len(range(7)[start : start + distance : step]) == count
            is_whole &= (start < 0) == (start + distance < 0)
            yield case if is_whole else case.failing("the start of a slice")
    numbers = {"zero": i64([0]), "one": i64(1), "three": i64(3), "all": i64([2**63 - 1])}
    stored = {name: Stored(value) for name, value in numbers.items()}
    # `x[:, 3 * i : 3 * (i + 1)]`, with the bounds of both axes in one list.
    text = "j = Cast<to = 7>(i) a = Mul(j, three) next = Add(j, one) b = Mul(three, next) "
    text += "c = Unsqueeze(a, zero) d = Unsqueeze(b, zero) s = Concat<axis = 0>(zero, c) "
    text += "e = Concat<axis = 0>(all, d) y = Slice(x, s, e)"
    yield graph(text, x=floats(2, 9), i=i32(2), **stored)
    # A crop that ends at a corner.
    text = "s = Sub(corner, size) y = Slice(x, s, corner)"
    yield graph(text, x=floats(5, 6), corner=i64([4, 6]), size=Stored(i64([2, 3])))
    # Chunks at a counter: the last one is short, or their number comes with the data.
    body = """body = step (int64 i, bool go, float sum) => (bool on, float next) {
        on = Identity(go) j = Mul(i, three) s = Unsqueeze(j, zero) e = Add(s, three)
        part = Slice(x, s, e) total = ReduceMax<keepdims = 0>(part) next = Add(sum, total) }"""
    for length, trips in ((8, Stored(i64(3))), (12, i64(4))):
        operands = {"n": trips, "go": Stored(np.array(True)), "first": f32(0)}
        yield graph(f"y = Loop<{body}>(n, go, first)", x=floats(length), **operands, **stored)


def regions() -> Iterator[Case]:
    inside = [[0, 0, 9, 7], [1.5, 2, 4, 3.5], [3, 1, 9, 7], [4, 4, 4, 4]]
    outside = [[-3, -2.5, 5, 12], [20, 20, 31, 33]]
    modes = "half_pixel", "output_half_pixel"
    for mode, transform, ratio, scale in product(("avg", "max"), modes, (0, 2), (1.0, 0.5)):
        operands = floats(2, 3, 8, 10), f32(inside + outside), integers(0, 2, 6)
        settings = {"mode": mode, "sampling_ratio": ratio, "spatial_scale": scale}
        settings |= {"coordinate_transformation_mode": transform}
        yield node("RoiAlign", *operands, output_height=2, output_width=3, **settings)
    # Nearly all of this box's samples lie outside the image.
    for mode in ("avg", "max"):
        yield node(
            "RoiAlign", -abs(floats(1, 1, 2, 1)), f32([[-90, -70, 101, 88]]), i64([0]), mode=mode
        )
    x = floats(1, 2, 8, 10)
    yield node("RoiAlign", x, Stored(f32(inside)), Stored(i64([0] * 4)), opset=10, output_width=2)
    yield node("RoiAlign", x, f32(inside[1:2]), i64([0])).with_unused(x0=np.s_[:, :, 6:])
    yield node("RoiAlign", x, f32(inside[:1]), i64([1])).failing("the image of a box")


def lengths() -> Iterator[Case]:
    for (name, gates), direction in product(
        {"RNN": 1, "GRU": 3, "LSTM": 4}.items(), ("forward", "reverse")
    ):
        weights = Stored(floats(1, 2 * gates, 3)), Stored(floats(1, 2 * gates, 2)), None
        settings = {"hidden_size": 2, "direction": direction, "outputs": "y,h"}
        x, first = floats(4, 3, 3), floats(1, 3, 2)
        case = node(name, x, *weights, i32([2, 0, 4]), first, **settings)
        yield case.with_unused(x0=np.arange(4)[:, None] >= i32([2, 0, 4]))
    yield node(name, x, *weights, i32([2, 5, 4]), **settings).failing("from 0 to 4, but is 5")
    yield node("ReverseSequence", x, i64([1, -1, 4])).failing("from 0 to 4, but is -1")
    cache, update = floats(2, 5, 3), floats(2, 2, 3)
    yield node("TensorScatter", cache, update, i64([3, 0]), opset=24)
    yield node("TensorScatter", cache, update, i64([4, 12]), opset=24, mode="circular")
    for start in (4, -2):
        case = node("TensorScatter", cache, update, i64([0, start]), opset=24)
        yield case.failing(f"from 0 to 3, but is {start}")


def targets() -> Iterator[Case]:
    for name in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"):
        scores, weights = floats(3, 4), abs(floats(4))
        yield node(name, scores, i64([1, -100, 3]), weights, ignore_index=-100)
        yield node(name, scores, i64([1, -1, 3]), ignore_index=-100).failing("a target must be")
    angles = floats(6, 2), floats(6, 2)
    case = node("RotaryEmbedding", floats(1, 2, 2, 4), *angles, i64([[-1, 0]]), opset=23)
    yield case.failing("from 0 to 5, but is -1")
    grid = f32([[[[np.inf, 0], [-1e30, 1e30], [0.3, 7]]]])
    yield node("GridSample", floats(1, 1, 3, 3), grid).giving(np.zeros((1, 1, 1, 3), np.float32))


def cases() -> Iterator[Case]:
    for kind in (slices, regions, lengths, targets):
        yield from kind()
