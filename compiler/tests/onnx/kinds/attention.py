"""ONNX's `Attention`, as it stands since the corrections to its masks."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from case import Array, Case, floats, i64, node


def attend(queries: int, keys: int, *more: Array | None, **attributes: Any) -> Case:
    operands = floats(2, 4, queries, 4), floats(2, 2, keys, 4), floats(2, 2, keys, 3)
    return node("Attention", *operands, *more, **{"opset": 25} | attributes)


def windows() -> Iterator[dict[str, int]]:
    for causal, left, right in product((0, 1), (-1, 0, 2), (-1, 1)):
        yield {"is_causal": causal, "left_window_size": left, "right_window_size": right}


def offsets() -> Iterator[Case]:
    """Where the first query stands: at 0, after a past, or at the end of a cache's length."""
    unused = np.broadcast_to(np.arange(8) >= i64([[[6]], [[2]]]), (2, 2, 8))
    for window in windows():
        yield attend(3, 6, **window)
        yield attend(6, 2, **window)
        yield attend(2, 2, None, floats(2, 2, 4, 4), floats(2, 2, 4, 3), outputs="y,k,v", **window)
        for queries in (1, 3):
            case = attend(queries, 8, None, None, None, i64([6, 2]), **window)
            yield case.with_unused(x1=unused, x2=unused)
    lengths = None, None, None, i64([6, 2])
    yield attend(2, 8, *lengths, softcap=1.5, opset=24).with_unused(x1=unused, x2=unused)
    old = np.s_[:, :, :3]
    windowed = attend(1, 8, None, None, None, i64([6, 7]), is_causal=1, left_window_size=2)
    yield windowed.with_unused(x1=old, x2=old)
    yield attend(1, 4, None, None, None, i64([0, 4]), opset=24)
    for length in (-1, 5):
        case = attend(1, 4, None, None, None, i64([2, length]))
        yield case.failing(f"must be from 0 to 4, but is {length}")


def masked_rows() -> Iterator[Case]:
    """Left padding, under which the first queries see no key."""
    flags = np.broadcast_to(np.arange(4) >= i64([0, 2]).reshape(2, 1, 1, 1), (2, 1, 4, 4)).copy()
    flags[0, 0, 3] = False
    masks = flags, np.where(flags, floats(2, 1, 4, 4), -np.inf)
    for mask, causal, opset in product(masks, (0, 1), (23, 24)):
        settings = {"is_causal": causal, "opset": opset}
        yield attend(4, 4, mask, **settings)
        yield attend(4, 4, mask, softcap=2.0, **settings)
        yield attend(4, 4, mask, qk_matmul_output_mode=3, outputs="y,,,shares", **settings)
    for mask in masks:
        yield attend(4, 4, mask, None, None, i64([4, 3]), is_causal=1)


def cases() -> Iterator[Case]:
    yield from offsets()
    yield from masked_rows()
    yield from (attend(2, 3, softmax_precision=code) for code in (1, 11))
