"""The operators that ONNX Runtime's optimisers and quantiser write."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from case import Array, Case, Stored, f32, floats, i32, i64, integers, node


def fused(operator: str, *operands: Array | Stored | None, **attributes: Any) -> Case:
    return node(f"com.microsoft::{operator}", *operands, **attributes)


def weight(*shape: int) -> Stored:
    return Stored(floats(*shape) / 2)


def layers() -> Iterator[Case]:
    x = floats(2, 3, 8)
    yield from (fused(name, x) for name in ("Gelu", "FastGelu", "QuickGelu"))
    yield from (fused(name, x, weight(8)) for name in ("BiasGelu", "FastGelu"))
    for shift, bias in product((None, weight(8)), repeat=2):
        yield fused(
            "SkipLayerNormalization", x, floats(2, 3, 8), weight(8), shift, bias, outputs="y,,,sum"
        )
    yield fused(
        "SkipSimplifiedLayerNormalization",
        x,
        floats(1, 3, 8),
        weight(8),
        outputs="y,,,sum",
        epsilon=0.1,
    )
    yield node("SimplifiedLayerNormalization", x, weight(8), opset=14, epsilon=0.1)
    tables = weight(9, 8), weight(6, 8), weight(2, 8), weight(8), weight(8)
    tokens, segments = integers(0, 9, 2, 3, dtype=np.int32), integers(0, 2, 2, 3, dtype=np.int32)
    yield fused(
        "EmbedLayerNormalization",
        tokens,
        segments,
        *tables,
        i32([[1, 1, 0], [1, 0, 0]]),
        outputs="y,n,sum",
    )
    curves = {
        "Relu": None,
        "Tanh": None,
        "LeakyRelu": [0.2],
        "Clip": [-0.5, 1.0],
        "HardSigmoid": [0.3, 0.4],
    }
    for (name, given), added in product(curves.items(), (None, floats(1, 4, 3, 3))):
        operands = floats(1, 2, 5, 5), weight(4, 2, 3, 3), weight(4), added
        yield fused("FusedConv", *operands, activation=name, activation_params=given)
    yield fused(
        "FusedGemm",
        floats(3, 4),
        weight(5, 4),
        weight(5),
        transB=1,
        activation="LeakyRelu",
        activation_alpha=0.1,
    )
    gemm = floats(3, 4), weight(4, 5), weight(5)
    yield fused("FusedGemm", *gemm, activation="Selu", activation_alpha=1.5, activation_gamma=0.7)
    for a, b, batch in product((0, 1), repeat=3):
        yield fused(
            "FusedMatMul",
            floats(3, 3, 3),
            floats(3, 3, 3),
            transA=a,
            transB=b,
            transBatchA=batch,
            alpha=0.5,
        )


def attention() -> Iterator[Case]:
    x, weights = floats(2, 3, 8), (weight(8, 24), weight(24))
    masks = (
        None,
        i32([3, 2]),
        i32([3, 2, 1, 0]),
        i32([[1, 0, 1], [1, 1, 0]]),
        i32(np.tril(np.ones((2, 3, 3)))),
    )
    for mask in masks:
        yield fused("Attention", x, *weights, mask, num_heads=2)
    yield fused("Attention", x, *weights, None, None, floats(1, 2, 3, 3), num_heads=2, scale=0.3)
    yield fused("Attention", x, weight(8, 20), weight(20), num_heads=2, qkv_hidden_sizes=[4, 4, 12])
    for past in (None, floats(2, 2, 2, 5, 4)):
        yield fused(
            "Attention", x, *weights, None, past, num_heads=2, unidirectional=1, outputs="y,present"
        )
    k, v = floats(2, 3, 8), floats(2, 3, 8)
    for mask in (masks[0], masks[3]):
        yield fused(
            "MultiHeadAttention", x, k, v, weight(24), mask, floats(2, 2, 3, 3), num_heads=2
        )
    yield fused("MultiHeadAttention", x, floats(2, 2, 5, 4), floats(2, 2, 5, 4), num_heads=2)
    caches = floats(2, 2, 4, 4), floats(2, 2, 4, 4)
    yield fused(
        "MultiHeadAttention",
        x,
        k,
        v,
        None,
        None,
        None,
        *caches,
        num_heads=2,
        unidirectional=1,
        outputs="y,k,v",
    )
    yield fused("MultiHeadAttention", x, k, v, None, i32([[1, -1, 2], [0, 1, 0]]), num_heads=2)
    unused = np.arange(3) >= i32([[2], [1]])
    by_length = fused("MultiHeadAttention", x, k, v, None, i32([2, 1]), num_heads=2)
    yield by_length.with_unused(x1=unused, x2=unused)
    past = floats(2, 2, 2, 4, 4)
    # Left padding, with which a query may see no key, and a mask too weak to hide one.
    for causal, masked in product((0, 1), (None, -2.0)):
        settings = {"num_heads": 2, "unidirectional": causal, "mask_filter_value": masked}
        yield fused("Attention", x, *weights, i32([3, 0, 1, 0]), **settings)
        case = fused("Attention", x, *weights, i32([7, 7, 2, 2]), past, outputs="y,p", **settings)
        del case.model.graph.output[1]
        yield case if masked or causal else case.with_unused(x4=np.s_[..., :2, :])
    angles = weight(16, 2), weight(16, 2)
    for interleaved, positions in product((0, 1), (i64([4]), integers(0, 9, 2, 3))):
        yield fused("RotaryEmbedding", x, positions, *angles, interleaved=interleaved)
        yield fused(
            "RotaryEmbedding", floats(2, 5, 3, 4), positions, *angles, interleaved=interleaved
        )


def quantised() -> Iterator[Case]:
    def unsigned(*shape: int) -> Array:
        return integers(0, 128, *shape, dtype=np.uint8)

    def signed(*shape: int) -> Stored:
        return Stored(integers(-64, 64, *shape, dtype=np.int8))

    def range_of(scale: float, zero: int) -> tuple[Stored, Stored]:
        return Stored(f32(scale)), Stored(np.array(zero, np.uint8))

    first, second, result = range_of(0.0213, 61), range_of(0.0371, 40), range_of(0.0457, 120)
    scales, zeros = Stored(abs(floats(4)) / 300), Stored(np.zeros(4, np.int8))
    bias = Stored(integers(-999, 999, 4, dtype=np.int32))
    image, rows = unsigned(1, 2, 5, 5), unsigned(3, 6)
    yield node(
        "QLinearConv",
        image,
        *first,
        signed(4, 2, 3, 3),
        scales,
        zeros,
        *result,
        bias,
        pads=[1, 0, 1, 2],
    )
    yield node(
        "ConvInteger", image, unsigned(4, 1, 2, 2), first[1], second[1], pads=[1] * 4, group=2
    )
    yield node("QLinearMatMul", rows, *first, signed(6, 4), scales, zeros, *result)
    yield node("MatMulInteger", unsigned(2, 3, 6), signed(6, 4), first[1], signed(4))
    yield node("DynamicQuantizeLinear", np.zeros(3, np.float32), outputs="y,s,z")
    for tail in ((), result):
        yield fused("QGemm", rows, *first, signed(4, 6), scales, zeros, bias, *tail, transB=1)
    yield fused(
        "MatMulIntegerToFloat", rows, signed(6, 4), first[0], scales, first[1], zeros, weight(4)
    )
    yield fused("DynamicQuantizeMatMul", floats(3, 6), signed(6, 4), scales, zeros, weight(4))
    for name in ("QLinearAdd", "QLinearMul"):
        yield fused(name, rows, *first, unsigned(6), *second, *result)
    yield fused("QLinearSigmoid", rows, *first, *range_of(1 / 256, 0))
    yield fused("QLinearLeakyRelu", rows, *first, *result, alpha=0.2)
    yield fused("QLinearConcat", *result, rows, *first, unsigned(2, 6), *second, axis=0)
    for opset, axis in product((11, 13), (1, -1)):
        yield fused("QLinearSoftmax", image, *first, *range_of(1 / 256, 0), axis=axis, opset_=opset)
    yield fused("QLinearWhere", rows > 64, rows, *first, unsigned(6), *second, *result)
    tables = [Stored(unsigned(*shape)) for shape in ((9, 8), (6, 8), (2, 8), (8,), (8,))]
    steps, offsets = zip(first, second, result, second, first, strict=True)
    tokens, segments = integers(0, 9, 2, 3, dtype=np.int32), integers(0, 2, 2, 3, dtype=np.int32)
    operands = tokens, segments, *tables, i32([[1, 1, 0], [1, 0, 0]]), *steps, *offsets
    yield fused("QEmbedLayerNormalization", *operands, outputs="y,n")
    projection = unsigned(2, 3, 6), signed(6, 12), weight(12), first[0]
    for steps, mask, causal in product(
        (f32(0.004), abs(floats(12)) / 300), (None, i32([3, 2])), (0, 1)
    ):
        operands = *projection, Stored(steps), mask, first[1], signed(*steps.shape)
        yield fused("QAttention", *operands, num_heads=2, unidirectional=causal)
    past = floats(2, 2, 2, 3, 2)
    yield fused(
        "QAttention", *projection, second[0], None, None, None, past, num_heads=2, outputs="y,p"
    )
    for last in (0, 1):
        yield fused("QLinearGlobalAveragePool", image, *first, *result, channels_last=last)
        yield fused(
            "QLinearAveragePool", image, *first, *result, channels_last=last, kernel_shape=[2, 2]
        )


def cases() -> Iterator[Case]:
    for kind in (layers, attention, quantised):
        yield from kind()
