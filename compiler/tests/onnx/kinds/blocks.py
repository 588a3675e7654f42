"""Weights in blocks of a few bits, in each spelling and beside the passes that edit weights."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from case import Array, Case, Stored, f32, floats, graph, i64, integers, node
from onnx import TensorProto, helper

PRODUCT = "com.microsoft::MatMulNBits"


def matrix(depth: int, columns: int, bits: int, block: int, zeros: str = "") -> list[Stored]:
    """The codes, the scales and any zeros of a `MatMulNBits`."""
    blocks = -(-depth // block)
    codes = integers(0, 256, columns, blocks, block * bits // 8, dtype=np.uint8)
    operands = [codes, floats(columns, blocks) / 2**bits]
    if zeros == "codes":
        operands.append(integers(0, 256, columns, -(-blocks * bits // 8), dtype=np.uint8))
    elif zeros == "floats":
        operands.append(floats(columns, blocks) + 8)
    return [Stored(operand) for operand in operands]


def on_the_grid(rows: int, depth: int) -> Array:
    """Rows that lose nothing when they are rounded to 8 bits, in blocks of any size."""
    codes = integers(-127, 128, rows, depth)
    codes[:, ::8] = 127
    return f32(codes * 2.0 ** integers(-9, -4, rows, 1))


def products() -> Iterator[Case]:
    shapes = (1, 64, 16, 32), (1, 300, 37, 128), (3, 40, 5, 16), (19, 96, 70, 32), (7, 70, 33, 256)
    kinds = (4, ""), (4, "codes"), (4, "floats"), (8, ""), (8, "codes"), (2, "")
    for (rows, depth, columns, block), (bits, zeros) in product(shapes, kinds):
        sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
        operands = matrix(depth, columns, bits, block, zeros)
        yield node(PRODUCT, floats(rows, depth), *operands, **sizes)
        x = on_the_grid(rows, depth)
        exact = node(PRODUCT, x, *operands, **sizes).answers()
        yield node(PRODUCT, x, *operands, accuracy_level=4, **sizes).giving(*exact)


def halves() -> Iterator[Case]:
    for rows in (1, 9):
        codes, scales = matrix(64, 20, 4, 32)
        operands = floats(rows, 64, dtype=np.float16), codes, Stored(np.float16(scales.value))
        yield node(PRODUCT, *operands, K=64, N=20, bits=4, block_size=32)


def dequantised() -> Iterator[Case]:
    types = TensorProto.INT4, TensorProto.UINT4, TensorProto.INT8, TensorProto.UINT8
    uses = (
        (0, "y = MatMul(x, w)"),
        (1, "y = Gemm<transB=1>(x, w)"),
        (1, "y = Gather(w, at)"),
        # No kernel reads these packed.
        (0, "y = Gather(w, at)"),
        (1, "y = MatMul(z, w)"),
        (0, "y = Add(w, first)"),
    )
    for code, (axis, use), has_zeros in product(types, uses, (False, True)):
        dtype, bits = helper.tensor_dtype_to_np_dtype(code), 4 if code in types[:2] else 8
        low = -(2 ** (bits - 1)) if code in types[::2] else 0
        shape, blocks = ((72, 21), (3, 21)) if axis == 0 else ((21, 72), (21, 3))
        q, zero = (
            Stored(integers(low, low + 2**bits, *it).astype(dtype)) for it in (shape, blocks)
        )
        operands: dict[str, Array | Stored] = {"q": q, "s": Stored(floats(*blocks) / 2**bits)}
        operands |= {"zero": zero} if has_zeros else {}
        text = f"w = DequantizeLinear<axis={axis}, block_size=32>({', '.join(operands)}) {use}"
        inputs = {"x": floats(2, 72), "z": floats(2, 21), "at": i64([20, 0, -3]), "first": f32(1)}
        operands |= {name: x for name, x in inputs.items() if name in use.split("(")[1]}
        yield graph(text, "y", 21, **operands)


def among_other_layers() -> Iterator[Case]:
    def call(name: str, x: str = "x", bits: int = 4) -> str:
        sizes = f"K=64, N=24, bits={bits}, block_size=32"
        return f"{name} = com.microsoft.MatMulNBits<{sizes}>({x}, {name}_codes, {name}_scales)"

    def stored(name: str, bits: int = 4) -> dict[str, Stored]:
        return dict(zip((f"{name}_codes", f"{name}_scales"), matrix(64, 24, bits, 32), strict=True))

    for rows in (1, 5):
        x, c = floats(1, rows, 64), Stored(floats(24))
        for bits in (4, 8):
            text = f"{call('a')} {call('b', bits=bits)} s = Sigmoid(a) y = Mul(s, b)"
            yield graph(text, "y", 21, x=x, **stored("a"), **stored("b", bits))
        yield graph(f"{call('a')} m = Mul(a, c) y = Add(m, c)", "y", 21, x=x, c=c, **stored("a"))
        text = f"{call('a')} y = Slice(a, start, end, axis)"
        bounds = {"start": Stored(i64([3])), "end": Stored(i64([20])), "axis": Stored(i64([2]))}
        yield graph(text, "y", 21, x=x, **bounds, **stored("a"))


def cases() -> Iterator[Case]:
    for kind in (products, halves, dequantised, among_other_layers):
        yield from kind()
