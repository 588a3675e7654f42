"""Operators that are spelled out in others, on the numbers where a formula can go wrong."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from case import Case, Stored, f32, floats, i64, node

SIZES = [0, 1e-30, 1e-4, 0.5, 1, 3, 20, 45, 89, 100, 1e10, 1e20, 3e38, np.inf]
NUMBERS = f32([np.nan, *SIZES, *(-size for size in SIZES)])


def one_by_one(name: str, *others: np.ndarray, **attributes: float) -> Case:
    """With an output for each number, so that a large answer does not hide a small one's error."""
    case = node(name, NUMBERS, *others, **attributes)
    names = [f"y{at}" for at in range(len(NUMBERS))]
    split = node("Split", NUMBERS, outputs=",".join(names), num_outputs=len(names)).model.graph
    split.node[0].input[0] = "y"
    case.model.graph.node.extend(split.node)
    case.model.graph.output[0].name = names[0]
    case.model.graph.output.extend(split.output[1:])
    return case


def functions() -> Iterator[Case]:
    names = "Sinh Cosh Asinh Acosh Atanh Reciprocal Softplus Softsign Elu Selu Celu LeakyRelu Mish "
    names += "ThresholdedRelu HardSigmoid HardSwish Shrink IsNaN IsInf Clip"
    yield from (one_by_one(name) for name in names.split())
    yield one_by_one("Clip", f32(0))
    yield one_by_one("PRelu", f32([0]))
    yield node("Pow", f32([-1, -1, 2]), i64([2**24 + 1, 2**24, 3]))
    sizes = f32([0, 3, 7.5, np.inf])
    a, b = np.meshgrid(np.r_[sizes, -sizes], np.r_[sizes, -sizes])
    with np.errstate(all="ignore"):
        yield node("Mod", a, b, opset=28).giving(np.mod(a, b))
    for dtype, direction in product((np.int8, np.int32), ("LEFT", "RIGHT")):
        x, by = np.meshgrid(np.array([-128, -3, 5, 127], dtype), np.array([-1, 0, 2, 7, 40], dtype))
        shifted = (np.left_shift if direction == "LEFT" else np.right_shift)(x, by)
        yield node("BitShift", x, by, direction=direction, opset=28).giving(shifted)


def sums() -> Iterator[Case]:
    large = np.full((2, 4), 60000, np.float16)
    yield node("Mean", large, large, large).giving(large)
    yield node("LpNormalization", large, p=1).giving(np.full((2, 4), 0.25, np.float16))
    a = np.full((2, 64), 40, np.float16)
    yield node("Gemm", a, a, transB=1, alpha=0.125).giving(np.full((2, 2), 12800, np.float16))
    a, b = i64([[2**55 + 1, 3]]), i64([[1], [2]])
    yield node("Gemm", a, b, a[:, :1], alpha=3.0, beta=-2.0).giving(3 * a @ b - 2 * a[:, :1])
    rows = f32([[np.inf, 1, 2], [-np.inf, -np.inf, 0], [np.nan, 0, 1], [200, 201, -200]])
    for name in ("ReduceLogSumExp", "ReduceL1", "ReduceL2", "ReduceMean"):
        yield node(name, rows, Stored(i64([1])))
    yield node("CumSum", rows, Stored(i64(1)), exclusive=1)
    yield node("Trilu", rows, upper=0)


def weights_of_zero() -> Iterator[Case]:
    x = floats(1, 1, 1, 9)
    for mode in ("linear", "cubic"):
        # Every output lies on a pixel, so it is that pixel whatever the others are.
        settings = {"mode": mode, "coordinate_transformation_mode": "align_corners"}
        row = f32([[[[1, np.nan, np.inf, -np.inf, 2]]]])
        yield node("Resize", row, None, None, Stored(i64([1, 1, 1, 3])), **settings).giving(
            row[..., ::2]
        )
    x[..., 5] = np.nan
    yield node("Resize", x, None, None, Stored(i64([1, 1, 1, 4])), mode="linear", antialias=1)
    # The bins above the middle of a one-sided spectrum are not part of it.
    spectrum = floats(1, 6, 2)
    signal = np.fft.irfft(spectrum[..., 0] + 1j * spectrum[..., 1], 6).astype(np.float32)
    case = node("DFT", spectrum, Stored(i64(6)), inverse=1, onesided=1)
    yield case.giving(signal[..., None]).with_unused(x0=np.s_[:, 4:])


def cases() -> Iterator[Case]:
    for kind in (functions, sums, weights_of_zero):
        yield from kind()
