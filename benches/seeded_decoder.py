"""A Llama-shaped decoder with seeded 4-bit weights, as an ONNX file and as a GGUF file.

Both hold the same codes, in blocks of 32, with scales that fit 16 bits. The embedding table is
also the head, and only the last token gets logits.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

BLOCK = 32
EPSILON = 1e-5
ROTARY_BASE = 10_000.0


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    vocabulary: int

    @property
    def head(self) -> int:
        return self.width // self.heads

    def matrices(self) -> Iterator[tuple[str, int, int]]:
        """The name, the rows and the depth of each."""
        yield "token_embd", self.vocabulary, self.width
        width, hidden, shared = self.width, self.hidden, self.kv_heads * self.head
        sizes = {"attn_q": (width, width), "attn_k": (shared, width), "attn_v": (shared, width)}
        sizes |= {"attn_output": (width, width), "ffn_down": (width, hidden)}
        sizes |= {"ffn_gate": (hidden, width), "ffn_up": (hidden, width)}
        for layer in range(self.layers):
            yield from ((f"blk.{layer}.{name}", *size) for name, size in sizes.items())

    def packed_bytes(self) -> int:
        """What one token reads: 18 bytes for each block."""
        return sum(rows * depth for _, rows, depth in self.matrices()) // BLOCK * 18

    def caches(self) -> list[tuple[str, str]]:
        """The input and the output of each."""
        names = [f"{layer}.{kind}" for layer in range(self.layers) for kind in ("key", "value")]
        return [(f"past_key_values.{name}", f"present.{name}") for name in names]


SHAPES = {
    "135M": Shape(30, 576, 1536, 9, 3, 49152),
    "1B": Shape(16, 2048, 8192, 32, 8, 128256),
    "9B": Shape(40, 4096, 14336, 32, 8, 128256),
}


def weights(shape: Shape) -> Iterator[tuple[str, NDArray[np.uint8], NDArray[np.float16]]]:
    """Each matrix's name, its codes as `[row, block, 16]`, and its scales."""
    generator = np.random.default_rng(0)
    for name, rows, depth in shape.matrices():
        blocks = depth // BLOCK
        codes = generator.integers(0, 2**64, (rows, blocks, 2), np.uint64).view(np.uint8)
        # Signs that differ cancel the mean of the codes.
        scales = generator.standard_normal((rows, blocks), np.float32) * 0.1 / depth**0.5
        yield name, codes, scales.astype(np.float16)


def nodes(shape: Shape) -> list[onnx.NodeProto]:
    sizes = {name: {"N": rows, "K": depth} for name, rows, depth in shape.matrices()}
    made: list[onnx.NodeProto] = []

    def add(operator: str, *inputs: str, more: tuple[str, ...] = (), **attributes: Any) -> str:
        domain, _, kind = operator.rpartition(".")
        name = f"{kind}_{len(made)}"
        made.append(helper.make_node(kind, inputs, [name, *more], name, None, domain, **attributes))
        return name

    def linear(x: str, name: str) -> str:
        settings: dict[str, Any] = {"bits": 4, "block_size": BLOCK, "accuracy_level": 4}
        settings |= sizes[name]
        return add("com.microsoft.MatMulNBits", x, name, f"{name}.scales", **settings)

    def norm(x: str) -> str:
        return add("SimplifiedLayerNormalization", x, "ones", axis=-1, epsilon=EPSILON)

    table = add("Reshape", "token_embd", "table_shape")
    operands = table, "input_ids", "token_embd.scales"
    x = add("com.microsoft.GatherBlockQuantized", *operands, block_size=BLOCK)
    for layer in range(shape.layers):
        at, normed = f"blk.{layer}", norm(x)
        past, present = zip(*shape.caches()[2 * layer :][:2], strict=True)
        attended = add(
            "com.microsoft.GroupQueryAttention",
            *(linear(normed, f"{at}.attn_{kind}") for kind in "qkv"),
            *(*past, "last", "total", "cos", "sin"),
            more=present,
            num_heads=shape.heads,
            kv_num_heads=shape.kv_heads,
            do_rotary=1,
            rotary_interleaved=1,
        )
        x = add("Add", x, linear(attended, f"{at}.attn_output"))
        normed = norm(x)
        gate = linear(normed, f"{at}.ffn_gate")
        gate = add("Mul", gate, add("Sigmoid", gate))
        gated = add("Mul", gate, linear(normed, f"{at}.ffn_up"))
        x = add("Add", x, linear(gated, f"{at}.ffn_down"))
    linear(norm(add("Slice", x, "minus_one", "end", "one")), "token_embd")
    made[-1].output[0] = "logits"
    return made


def write_onnx(shape: Shape, capacity: int, path: Path) -> None:
    """`last` is the position of the last token, and `total` is one more."""
    stored, data = [], path.with_suffix(".data")
    with data.open("wb") as file:
        for name, codes, scales in weights(shape):
            for own, array in ((name, codes), (f"{name}.scales", scales.astype(np.float32))):
                kind = helper.np_dtype_to_tensor_dtype(array.dtype)
                tensor = TensorProto(name=own, data_type=kind, dims=array.shape)
                tensor.data_location = TensorProto.EXTERNAL
                place = {"location": data.name, "offset": file.tell(), "length": array.nbytes}
                for key, value in place.items():
                    tensor.external_data.add(key=key, value=str(value))
                file.write(array.data)
                stored.append(tensor)
    angles = np.outer(range(capacity), ROTARY_BASE ** -(np.arange(0, shape.head, 2) / shape.head))
    small = {"cos": np.cos(angles), "sin": np.sin(angles), "ones": np.ones(shape.width)}
    whole = {"minus_one": [-1], "one": [1], "end": [2**62], "table_shape": [shape.vocabulary, -1]}
    for values, dtype in ((small, np.float32), (whole, np.int64)):
        stored += [onnx.numpy_helper.from_array(np.array(x, dtype), n) for n, x in values.items()]

    port, cache = helper.make_tensor_value_info, [1, shape.kv_heads, capacity, shape.head]
    inputs = [port("input_ids", TensorProto.INT64, [1, "tokens"])]
    inputs += [port("last", TensorProto.INT32, [1]), port("total", TensorProto.INT32, [])]
    outputs = [port("logits", TensorProto.FLOAT, [1, 1, shape.vocabulary])]
    for past, present in shape.caches():
        inputs.append(port(past, TensorProto.FLOAT, cache))
        outputs.append(port(present, TensorProto.FLOAT, cache))
    graph = helper.make_graph(nodes(shape), "decoder", inputs, outputs, stored)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


def write_gguf(shape: Shape, capacity: int, path: Path) -> None:
    """In Q4_0, without a tokenizer."""
    import gguf

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(shape.layers)
    writer.add_context_length(capacity)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.hidden)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_layer_norm_rms_eps(EPSILON)
    writer.add_rope_freq_base(ROTARY_BASE)
    writer.add_vocab_size(shape.vocabulary)
    writer.add_tokenizer_model("none")
    for name, codes, scales in weights(shape):
        # ONNX pairs neighbours in a byte, and GGUF pairs each code with the sixteenth after it.
        first, second = codes[..., :8], codes[..., 8:]
        blocks = np.empty((*scales.shape, 18), np.uint8)
        blocks[..., :2] = scales[..., None].view(np.uint8)
        blocks[..., 2::2], blocks[..., 3::2] = first & 15 | second << 4, first >> 4 | second & 240
        kind = gguf.GGMLQuantizationType.Q4_0
        writer.add_tensor(f"{name}.weight", blocks.reshape(len(blocks), -1), raw_dtype=kind)
    norms = [f"blk.{at}.{kind}_norm" for at in range(shape.layers) for kind in ("attn", "ffn")]
    for name in (*norms, "output_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(shape.width, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
