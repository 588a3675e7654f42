"""The operators of exported language models."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from case import Case, Stored, floats, integers, node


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


def packed_products() -> Iterator[Case]:
    for bits, depth, has_zeros in product((4, 8), (32, 40), (False, True)):
        blocks = -(-depth // 16)
        codes = Stored(integers(0, 256, 6, blocks, 2 * bits, dtype=np.uint8))
        zeros = Stored(integers(0, 256, 6, -(-blocks * bits // 8), dtype=np.uint8))
        operands = codes, Stored(floats(6, blocks) / 50), zeros if has_zeros else None, None
        sizes = {"K": depth, "N": 6, "bits": bits, "block_size": 16}
        x, bias = floats(2, 3, depth), Stored(floats(6))
        yield node("com.microsoft::MatMulNBits", x, *operands, bias, **sizes)


def cases() -> Iterator[Case]:
    yield from attention()
    yield from packed_products()
