"""Convolutions, pools and padding."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from case import Array, Case, Stored, between, f32, floats, graph, i64, integers, node


def pooled(x: Array, kernel: int, stride: int, pads: tuple[int, int], kind: str) -> Array:
    """A 1-D pool that rounds up, as opset 22 words it."""
    before, after = pads
    padded = before + len(x) + after
    starts = [s for s in range(0, padded - kernel + stride, stride) if s < before + len(x)]
    results = []
    for start in starts:
        taps = x[max(start - before, 0) : start - before + kernel]
        counted = min(start + kernel, padded) - start if kind == "padded mean" else len(taps)
        results.append(taps.max() if kind == "max" else taps.sum() / counted)
    return f32([[results]])


def pools() -> Iterator[Case]:
    for length, kernel, stride, pads in product((5, 6), (2, 3), (2, 3), ((0, 0), (1, 1), (0, 1))):
        x = floats(1, 1, length)
        window = {"kernel_shape": [kernel], "strides": [stride], "pads": pads, "ceil_mode": 1}
        for kind in ("max", "mean", "padded mean"):
            counts = {} if kind == "max" else {"count_include_pad": int(kind != "mean")}
            case = node(
                "MaxPool" if kind == "max" else "AveragePool",
                x,
                opset=22,
                outputs="y",
                **window,
                **counts,
            )
            yield case.giving(pooled(x[0, 0], kernel, stride, pads, kind))
    for rank, order in product((1, 2, 3), (0, 1)):
        x = floats(2, 3, *[between(6, 8) for _ in range(rank)])
        shape = {
            "kernel_shape": [between(2, 3) for _ in range(rank)],
            "strides": [between(1, 3)] * rank,
        }
        pads = [between(0, 1) for _ in range(2 * rank)]
        yield node(
            "MaxPool",
            x,
            outputs="y,i",
            storage_order=order,
            pads=pads,
            dilations=[1 + order] * rank,
            **shape,
        )
        yield node("AveragePool", x, count_include_pad=order, pads=pads, **shape)
        yield node("LpPool", x, p=1 + order, pads=pads, **shape)
    yield node("GlobalLpPool", floats(2, 3, 4, 5), p=3)
    yield node("LRN", floats(2, 7, 3, 4), size=5, alpha=0.3)
    # An explicit pad takes part in the pool after it, and a pool's own does not.
    for pool, value in product(("MaxPool", "AveragePool"), (0, -5, 5)):
        text = f"t = Pad(x, p, v) y = {pool}<kernel_shape = [2], strides = [2]>(t)"
        yield graph(
            text, x=-abs(floats(1, 2, 4)), p=Stored(i64([0, 0, 1, 0, 0, 1])), v=Stored(f32(value))
        )


def same_padding() -> Iterator[Case]:
    for side, stride, dilation, length in product(("UPPER", "LOWER"), (1, 2, 3), (1, 2), (6, 7)):
        x, w = floats(1, 2, length), Stored(floats(3, 2, between(2, 4)))
        total = max(
            (-(-length // stride) - 1) * stride + (w.value.shape[2] - 1) * dilation + 1 - length, 0
        )
        before = total // 2 if side == "UPPER" else total - total // 2
        explicit = node(
            "Conv", x, w, strides=[stride], dilations=[dilation], pads=[before, total - before]
        )
        automatic = node(
            "Conv", x, w, strides=[stride], dilations=[dilation], auto_pad=f"SAME_{side}"
        )
        yield automatic.giving(*explicit.answers())
        if dilation == 1:
            yield node(
                "AveragePool", x, kernel_shape=[3], strides=[stride], auto_pad=f"SAME_{side}"
            )
            yield node(
                "ConvTranspose",
                x,
                Stored(floats(2, 3, 4)),
                strides=[stride],
                auto_pad=f"SAME_{side}",
            )


def convolutions() -> Iterator[Case]:
    for rank, group, _ in product((1, 2, 3), (1, 2), range(3)):
        taps, strides = [between(1, 3) for _ in range(rank)], [between(1, 3) for _ in range(rank)]
        x, bias = floats(between(1, 2), 4, *[between(5, 6) for _ in range(rank)]), Stored(floats(6))
        pads, dilations = (
            [between(0, 2) for _ in range(2 * rank)],
            [between(1, 2) for _ in range(rank)],
        )
        window = {"strides": strides, "dilations": dilations, "pads": pads}
        yield node(
            "Conv",
            x,
            Stored(floats(6, 4 // group, *taps)),
            bias,
            opset=21,
            outputs="y",
            group=group,
            **window,
        )
        extra = [between(0, stride - 1) for stride in strides]
        weight = Stored(floats(4, 6 // group, *taps))
        yield node(
            "ConvTranspose",
            x,
            weight,
            bias,
            opset=21,
            outputs="y",
            group=group,
            output_padding=extra,
            **window,
        )
    # Most taps fall outside the output.
    for length, pad in product((1, 2), (2, 3)):
        yield node("ConvTranspose", floats(1, 1, length), Stored(floats(1, 2, 7)), pads=[pad, 3])
    for size in (7, 8, 9):
        yield node(
            "ConvTranspose", floats(1, 2, 4), floats(2, 2, 3), strides=[2], output_shape=[size]
        )
    image, block = Stored(i64([5, 6])), Stored(i64([2, 3]))
    yield node(
        "Col2Im",
        floats(2, 12, 12),
        image,
        block,
        strides=[2, 1],
        pads=[1, 0, 1, 2],
        dilations=[1, 2],
    )


def padding() -> Iterator[Case]:
    for mode, pads in product(
        ("constant", "edge", "reflect"), ([1, 2, 0, 3], [0, -1, 2, 1], [2, 1, -1, -2])
    ):
        yield node("Pad", floats(5, 6), Stored(i64(pads)), mode=mode)
    yield node("Pad", floats(3, 4), Stored(i64([1, 2, 2, 3])), mode="wrap")
    yield node("Pad", floats(3, 4), opset=7, pads=[1, 0, 0, 2], value=1.5)


def resizing() -> Iterator[Case]:
    mappings = (
        "half_pixel",
        "pytorch_half_pixel",
        "asymmetric",
        "align_corners",
        "half_pixel_symmetric",
    )
    for mapping, mode in product(mappings, ("nearest", "linear", "cubic")):
        for sizes in ([9, 4], [1, 14], [15, 21]):
            x, wanted = floats(1, 2, 5, 7), Stored(i64([1, 2, *sizes]))
            yield node(
                "Resize", x, None, None, wanted, mode=mode, coordinate_transformation_mode=mapping
            )
        # The given scale places the samples, and not the ratio of the sizes.
        scales = Stored(f32([1, 1, 1.5, 0.7]))
        yield node(
            "Resize",
            floats(1, 2, 5, 7),
            None,
            scales,
            mode=mode,
            coordinate_transformation_mode=mapping,
        )
    for rounding, mapping, size in product(
        ("floor", "ceil", "round_prefer_ceil"), mappings[1:4], (4, 13, 18)
    ):
        x, wanted = integers(0, 99, 1, 1, 6, 10, dtype=np.int32), Stored(i64([1, 1, size, size]))
        yield node(
            "Resize",
            x,
            None,
            None,
            wanted,
            nearest_mode=rounding,
            coordinate_transformation_mode=mapping,
        )
    for mode in ("linear", "cubic"):
        yield node(
            "Resize",
            floats(1, 2, 17, 12),
            None,
            None,
            Stored(i64([1, 2, 5, 7])),
            mode=mode,
            antialias=1,
        )
    for mode in ("nearest", "linear"):
        yield node("Upsample", floats(1, 2, 3, 4), opset=7, mode=mode, scales=[1.0, 1.0, 2.0, 1.5])
        yield node("Upsample", floats(1, 2, 3, 4), Stored(f32([1, 1, 3, 2])), opset=9, mode=mode)
        yield node("Resize", floats(1, 2, 7, 4), Stored(f32([1, 1, 0.6, 2.5])), opset=10, mode=mode)


def sampling() -> Iterator[Case]:
    for mode, outside, aligned in product(
        ("linear", "nearest", "cubic"), ("zeros", "border", "reflection"), (0, 1)
    ):
        for rank in (2,) if mode == "cubic" else (2, 3):
            x, grid = floats(2, 3, *(5, 4, 3)[:rank]), floats(2, *(3, 6, 2)[:rank], rank)
            yield node(
                "GridSample", x, grid, mode=mode, padding_mode=outside, align_corners=aligned
            )
    boxes, images = f32([[0, 0, 9, 9], [2.5, 1, 3, 14], [-4, -3, 5, 4]]), i64([0, 1, 1])
    for opset in (10, 16):
        bins = {"output_height": 3, "output_width": 2, "sampling_ratio": 2}
        yield node(
            "RoiAlign",
            floats(2, 3, 6, 7),
            boxes,
            images,
            opset=opset,
            outputs="y",
            spatial_scale=0.5,
            **bins,
        )


def unpooling() -> Iterator[Case]:
    """The indices count in the stated shape, which odd sizes make larger than the implied one."""
    window = "kernel_shape = [2, 2], strides = [2, 2]"
    text = f"p, i = MaxPool<{window}>(x) s = Shape(x) y = MaxUnpool<{window}>(p, i, s)"
    yield from (graph(text, x=floats(2, 2, *sizes)) for sizes in ((4, 4), (5, 7)))


def cases() -> Iterator[Case]:
    for kind in (pools, same_padding, convolutions, padding, resizing, sampling, unpooling):
        yield from kind()
