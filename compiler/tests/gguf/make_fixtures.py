"""Writes the GGUF files beside this script, with answers from llama.cpp's `gguf` package.

The tests need only its output.
"""

from pathlib import Path

import gguf
import numpy as np

FOLDER = Path(__file__).parent
Type = gguf.GGMLQuantizationType

# Where each type has its numbers of 16 bits. Any other byte may hold anything.
HALVES = {
    **dict.fromkeys((Type.Q4_0, Type.Q5_0, Type.Q8_0, Type.IQ4_NL, Type.IQ4_XS), (0,)),
    **dict.fromkeys((Type.Q4_1, Type.Q5_1, Type.Q4_K, Type.Q5_K), (0, 2)),
    Type.Q2_K: (80, 82),
    Type.Q3_K: (108,),
    Type.Q6_K: (208,),
}

generator = np.random.default_rng(0)


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def types() -> None:
    """A matrix of each type, and what it stands for."""
    writer = gguf.GGUFWriter(FOLDER / "types.gguf", "test")
    writer.add_array("nested", [["a", "bc"], ["d"]])
    writer.add_array("numbers", [0.5, 1.5])
    for kind, halves in HALVES.items():
        weights, size = gguf.GGML_QUANT_SIZES[kind]
        runs = generator.integers(0, 256, (3, 512 // weights, size), np.uint8)
        for at in halves:
            numbers = generator.normal(0, 0.01, (*runs.shape[:2], 1)).astype(np.float16)
            runs[..., at : at + 2] = numbers.view(np.uint8)
        stored = runs.reshape(3, -1)
        writer.add_tensor(kind.name, stored, raw_dtype=kind)
        writer.add_tensor(f"{kind.name}.answer", gguf.dequantize(stored, kind))
    for kind in (Type.F16, Type.BF16):
        stored = gguf.quantize(generator.standard_normal((3, 5), np.float32), kind)
        writer.add_tensor(kind.name, stored, raw_dtype=kind)
        writer.add_tensor(f"{kind.name}.answer", gguf.dequantize(stored, kind))
    writer.add_tensor("unread", np.zeros((1, 66), np.uint8), raw_dtype=Type.IQ2_XXS)
    finish(writer)


def llama() -> None:
    """Two projections as the converter stores them, in two parts, and their product with `x`."""
    writer = gguf.GGUFWriter(FOLDER / "llama.gguf", "llama", split_max_tensors=3)
    writer.add_head_count(2)
    writer.add_head_count_kv(1)
    x = generator.standard_normal((1, 32), np.float32)
    results = []
    for name, heads, kind in (("attn_q", 2, Type.Q4_0), ("attn_k", 1, Type.F16)):
        original = gguf.quantize(generator.standard_normal((6 * heads, 32), np.float32), kind)
        stored = original.reshape(heads, 2, 3, -1).swapaxes(1, 2).reshape(original.shape)
        writer.add_tensor(f"blk.0.{name}.weight", stored, raw_dtype=kind)
        results.append(x @ gguf.dequantize(original, kind).T)
    writer.add_tensor("x", x)
    writer.add_tensor("y", np.concatenate(results, axis=1))
    finish(writer)


types()
llama()
