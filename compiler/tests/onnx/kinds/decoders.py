"""The operators of exported language models."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from case import Array, Case, Stored, f32, floats, i32, i64, integers, node
from onnx import TensorProto, helper


def attention() -> Iterator[Case]:
    heads = {"num_heads": 4, "kv_num_heads": 2, "outputs": "y,k,v"}
    angles = Stored(np.cos(floats(12, 8))), Stored(np.sin(floats(12, 8)))
    # A prompt, a growing cache, a later prompt, and a cache of fixed length that is partly filled.
    steps = ((3, 0, [3, 3]), (1, 4, [5, 5]), (2, 3, [5]), (1, 8, [3, 6]))
    settings = ({}, {"do_rotary": 1, "scale": 0.3}, {"do_rotary": 1, "rotary_interleaved": 1})
    for (fresh, held, totals), extra in product(steps, (*settings, {"local_window_size": 2})):
        batch = len(totals)
        q, k, v = (floats(batch, fresh, width) for width in (64, 32, 32))
        caches = [floats(batch, 2, held, 16) for _ in "kv"]
        lengths = np.array(totals, np.int32) - 1, Stored(np.array(max(totals), np.int32))
        tables = angles if "do_rotary" in extra else ()
        for parts in ((q, k, v), (np.concatenate([q, k, v], -1), None, None)):
            operands = *parts, *caches, *lengths, *tables
            yield node("com.microsoft::GroupQueryAttention", *operands, **heads, **extra)


def grouped(
    fresh: int, held: int, totals: list[int], more: dict[int, Any] | None = None, **attributes: Any
) -> Case:
    """Four heads on two, with the operands in `more` put in by position."""
    batch = len(totals)
    operands = dict(enumerate(floats(batch, fresh, width) for width in (64, 32, 32)))
    operands |= {at: floats(batch, 2, held, 16) for at in (3, 4) if held}
    operands |= {5: i32(totals) - 1, 6: Stored(i32(max(totals)))} | (more or {})
    listed = [operands.get(at) for at in range(max(operands) + 1)]
    settings = {"num_heads": 4, "kv_num_heads": 2, "outputs": "y,k,v"} | attributes
    return node("com.microsoft::GroupQueryAttention", *listed, **settings)


def angles() -> dict[int, Stored]:
    return {7: Stored(np.cos(floats(16, 8))), 8: Stored(np.sin(floats(16, 8)))}


def result_only(case: Case) -> Case:
    del case.model.graph.output[1:]
    return case


def softmaxes() -> Iterator[Case]:
    # The first is a prompt whose second entry is padded.
    for step in ((4, 0, [4, 2]), (1, 4, [5, 3]), (2, 8, [6])):
        fresh, _, totals = step
        bias = {10: floats(1, 4, fresh, max(totals))}
        yield grouped(*step, causal=0)
        yield grouped(*step, local_window_size=1, smooth_softmax=0)
        yield grouped(*step, bias, softcap=1.5)
        yield grouped(*step, smooth_softmax=1)
        yield grouped(*step, {11: Stored(floats(4))}, smooth_softmax=-1)
        positions = {9: integers(0, 9, len(totals), fresh)}
        yield grouped(*step, angles() | positions, do_rotary=1)
        yield from (grouped(*step, bias, qk_output=mode, outputs="y,k,v,s") for mode in (1, 2))
    yield grouped(2, 0, [2], {10: f32([[[[-np.inf, -np.inf], [0, 1]]]])})


def normalised_heads() -> Iterator[Case]:
    """ONNX Runtime has these norms only on GPUs, so it is given heads that are already divided."""
    weights = {14: floats(16), 15: floats(16)}
    stored = {at: Stored(weight) for at, weight in weights.items()}
    tables = angles()
    case = grouped(2, 3, [5], tables | stored, do_rotary=1, qk_norm_epsilon=0.5, k_norm_epsilon=2.0)
    operands = dict(enumerate(case.inputs.values())) | tables
    for at, epsilon in enumerate((0.5, 2)):
        heads = operands[at].reshape(1, 2, -1, 16)
        heads = heads / np.sqrt((heads**2).mean(-1, keepdims=True) + epsilon) * weights[14 + at]
        operands[at] = heads.reshape(1, 2, -1)
    yield case.giving(*grouped(2, 3, [5], operands, do_rotary=1).answers())


def caches() -> Iterator[Case]:
    after = np.s_[:, :, 3:]
    for extra in ({}, {"causal": 0}, {"softcap": 2.0}):
        yield grouped(1, 8, [4, 3], **extra).with_unused(x3=after, x4=after)
        padding = np.s_[1, 2:]
        yield result_only(grouped(4, 0, [4, 2], **extra)).with_unused(x1=padding, x2=padding)
    old = np.s_[:, :, :3]
    yield result_only(grouped(1, 8, [6], local_window_size=3)).with_unused(x3=old, x4=old)
    # Another layer's cache.
    for fresh, held, totals in ((1, 5, [5]), (3, 5, [5]), (1, 8, [3, 6]), (4, 6, [4, 2])):
        none = {at: Stored(floats(len(totals), 0, 32)) for at in (1, 2)}
        yield grouped(fresh, held, totals, none | angles(), do_rotary=1)
        yield grouped(fresh, held, totals, none, local_window_size=2)
    # Chunks that are padded on the right. The rows of the padding may hold anything.
    for held, total, extra in ((8, 8, {}), (3, 7, {}), (3, 9, {"sliding_window_cache": 1})):
        more = angles() | {6: Stored(i32(total)), 16: i32([2, 1])}
        case = result_only(
            grouped(3, held, [5, 4], more, do_rotary=1, local_window_size=3, **extra)
        )
        case.model.graph.node.append(helper.make_node("GatherND", ["y", "real"], ["rows"]))
        real = helper.make_tensor("real", TensorProto.INT64, [3, 2], [0, 0, 0, 1, 1, 0])
        case.model.graph.initializer.append(real)
        case.model.graph.output[0].name = "rows"
        yield case.with_unused(x1=np.s_[:, 2:], x2=np.s_[:, 2:])
    yield grouped(1, 4, [5], {6: Stored(i32(4))}).failing("`seqlens_k` must be from 0 to 3")
    yield grouped(3, 8, [2], {6: Stored(i32(8))}).failing("past tokens must be from 0")
    yield grouped(1, 2, [5]).failing("cannot make a total of 5")


def sliding_caches() -> Iterator[Case]:
    settings = {"local_window_size": 3, "sliding_window_cache": 1, "do_rotary": 1}
    steps = [(1, [total]) for total in (1, 3, 4, 5, 6, 9)] + [
        (2, [2]),
        (2, [7]),
        (6, [6]),
        (6, [11]),
    ]
    for (fresh, totals), held in product([*steps, (1, [2, 8])], (3, 5)):
        more = angles() | {6: i32(max(totals)), 10: floats(1, 1, fresh, max(totals))}
        case = grouped(fresh, held, totals, more, **settings)
        y, *present = case.answers()
        # Rows past those that are resident are unspecified. Here they keep what they held.
        for entry, total in enumerate(totals):
            stride = held - 2
            resident = total - stride * max(0, -((held - total) // stride))
            for rows, past in zip(present, ("x3", "x4"), strict=True):
                rows[entry, :, resident:] = case.inputs[past][entry, :, resident:]
        yield case.giving(y, *present)
    spare = np.s_[:, :, 2:]
    case = result_only(grouped(1, 5, [3], angles(), **settings))
    yield case.with_unused(x3=spare, x4=spare)


def quantised_caches() -> Iterator[Case]:
    kinds = {"PER_TENSOR": (1,), "PER_CHANNEL": (1, 2, 1, 16)}
    steps = (1, 4, [5, 3]), (3, 6, [3]), (2, 6, [5])
    for (kind, shape), bits, (fresh, held, totals) in product(kinds.items(), (4, 8), steps):
        dtype, low = (np.int8, -128) if bits == 8 else (np.uint8, 0)
        more: dict[int, Array | Stored] = {}
        for at in (3, 4):
            more[at] = integers(low, low + 256, len(totals), 2, held, 2 * bits, dtype=dtype)
            more[at + 9] = Stored(f32(2.0 ** integers(1 - bits, 3 - bits, *shape)))
        settings = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
        yield grouped(fresh, held, totals, more, **settings)


def packed_tables() -> Iterator[Case]:
    # The last two indices are out of range, which this operator answers with zeros.
    name, indices = "com.microsoft::GatherBlockQuantized", i64([[4, -2, 0], [1, 5, -6]])
    for bits, has_zeros in product((2, 4, 8), (False, True)):
        table = Stored(integers(0, 256, 5, 6 * bits, dtype=np.uint8))
        zeros = Stored(integers(0, 256, 5, -(-3 * bits // 8), dtype=np.uint8))
        operands = table, indices, Stored(floats(5, 3)), zeros if has_zeros else None
        yield node(name, *operands, bits=bits, block_size=16)
    for code, axis, blocked in product((TensorProto.INT4, TensorProto.UINT4), (0, 2), (0, 1, 2)):
        shape, dtype = [20, 3, 18], helper.tensor_dtype_to_np_dtype(code)
        blocks = [-(-size // 16) if at == blocked else size for at, size in enumerate(shape)]
        table, zeros = (Stored(integers(0, 8, *each).astype(dtype)) for each in (shape, blocks))
        operands = table, i32([17, 2, -1]), Stored(floats(*blocks)), zeros
        yield node(name, *operands, gather_axis=axis, quantize_axis=blocked, block_size=16)


def packed_products() -> Iterator[Case]:
    for bits, depth, has_zeros in product((4, 8), (32, 40), (False, True)):
        blocks = -(-depth // 16)
        codes = Stored(integers(0, 256, 6, blocks, 2 * bits, dtype=np.uint8))
        zeros = Stored(integers(0, 256, 6, -(-blocks * bits // 8), dtype=np.uint8))
        operands = codes, Stored(floats(6, blocks) / 50), zeros if has_zeros else None, None
        sizes = {"K": depth, "N": 6, "bits": bits, "block_size": 16}
        x, bias = floats(2, 3, depth), Stored(floats(6))
        yield node("com.microsoft::MatMulNBits", x, *operands, bias, **sizes)
        if bits == 4 and depth == 32:
            groups = Stored(integers(0, blocks, depth, dtype=np.int32))
            case = node("com.microsoft::MatMulNBits", x, *operands[:3], groups, **sizes)
            # ONNX Runtime overlooks packed zeros here, so it is given them as floats.
            numbers = Stored(f32(zeros.value >> [0, 4] & 15)) if has_zeros else None
            plain = node("com.microsoft::MatMulNBits", x, *operands[:2], numbers, groups, **sizes)
            yield case.giving(*plain.answers())


def cases() -> Iterator[Case]:
    for kind in (attention, softmaxes, normalised_heads, caches, sliding_caches, quantised_caches):
        yield from kind()
    yield from packed_tables()
    yield from packed_products()
