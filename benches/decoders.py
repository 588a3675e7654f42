"""Llama-shaped decoders with seeded weights, for one token: in ONNX and in PyTorch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor
from torch.nn import functional

BLOCK = 32
EPSILON = 1e-5


@dataclass(frozen=True)
class Shape:
    width: int
    layers: int
    heads: int
    key_heads: int
    hidden: int
    vocabulary: int
    bits: int = 16

    @property
    def head(self) -> int:
        return self.width // self.heads

    def matrices(self) -> dict[str, tuple[int, int]]:
        """The columns and the depth of each product. A 16-bit head is the embedding too."""
        width, keys, hidden = self.width, self.key_heads * self.head, self.hidden
        layer = {"q": (width, width), "k": (keys, width), "v": (keys, width), "o": (width, width)}
        layer |= {"gate": (hidden, width), "up": (hidden, width), "down": (width, hidden)}
        sizes = {f"{name}{at}": it for at in range(self.layers) for name, it in layer.items()}
        return sizes | {"head": (self.vocabulary, width)}

    def weight_bytes(self) -> int:
        """What a token reads of them."""
        bits = 16 if self.bits == 16 else self.bits + 16 / BLOCK
        return round(sum(n * k for n, k in self.matrices().values()) * bits / 8)


# SmolLM2-135M, Llama-3.2-1B and Llama-3.1-8B.
SHAPES = {
    "135m": Shape(576, 30, 9, 3, 1536, 49152),
    "1b": Shape(2048, 16, 32, 8, 8192, 128256),
    "8b": Shape(4096, 32, 32, 8, 14336, 128256, bits=4),
}


def seeded(shape: Shape, capacity: int) -> dict[str, Tensor]:
    """Every weight, on the GPU. A 4-bit matrix is two codes to a byte, and `NAME.scales`."""
    weights = {}
    random: dict[str, Any] = {"generator": torch.Generator("cuda").manual_seed(0)}
    halves = random | {"dtype": torch.half}
    with torch.device("cuda"):
        for name, (n, k) in shape.matrices().items():
            if shape.bits == 16:
                weights[name] = torch.randn(n, k, **halves) * k**-0.5
                continue
            weights[name] = torch.randint(
                256, (n, k // BLOCK, BLOCK // 2), dtype=torch.uint8, **random
            )
            weights[f"{name}.scales"] = torch.randn(n, k // BLOCK, **halves) * k**-0.5 / 5
        if shape.bits != 16:
            weights["words"] = torch.randn(shape.vocabulary, shape.width, **halves)
        for at in range(2 * shape.layers + 1):
            weights[f"norm{at}"] = 0.5 + torch.rand(shape.width, **halves)
        speeds = 1e4 ** -torch.linspace(0, 1, shape.head // 2)
        angles = torch.outer(torch.arange(capacity), speeds)
    return weights | {"cos": angles.cos().half(), "sin": angles.sin().half()}


def dense(weights: dict[str, Tensor], name: str) -> Tensor:
    if f"{name}.scales" not in weights:
        return weights[name]
    codes = torch.stack([weights[name] & 15, weights[name] >> 4], dim=-1).flatten(2)
    return ((codes.float() - 8) * weights[f"{name}.scales"].unsqueeze(-1)).flatten(1)


class Decoder:
    """One step over static caches, with the projections that share an input joined."""

    def __init__(self, shape: Shape, weights: dict[str, Tensor], context: int, dtype: torch.dtype):
        def joined(*names: str) -> Tensor:
            return torch.cat([dense(weights, name).to(dtype) for name in names])

        groups = [("q", "k", "v"), ("o",), ("gate", "up"), ("down",)]
        self.shape, self.head = shape, joined("head")
        self.words = joined("words") if "words" in weights else self.head
        self.cos, self.sin = joined("cos"), joined("sin")
        self.norms = [joined(f"norm{at}") for at in range(2 * shape.layers + 1)]
        self.layers = [
            [joined(*(f"{name}{at}" for name in group)) for group in groups]
            for at in range(shape.layers)
        ]
        size = (1, shape.key_heads, context, shape.head)
        self.caches = [self.head.new_zeros(size) for _ in range(2 * shape.layers)]

    def __call__(self, token: Tensor, position: Tensor) -> Tensor:
        shape, x = self.shape, self.words[token]
        cos, sin = self.cos[position].repeat(1, 2), self.sin[position].repeat(1, 2)
        seen = torch.arange(self.caches[0].shape[2], device=x.device).view(1, 1, 1, -1) <= position

        def normed(x: Tensor, at: int) -> Tensor:
            return functional.rms_norm(x, [shape.width], self.norms[at], EPSILON)

        def turned(x: Tensor) -> Tensor:
            half = shape.head // 2
            return x * cos + torch.cat([-x[..., half:], x[..., :half]], dim=-1) * sin

        for at, (qkv, out, gate_up, down) in enumerate(self.layers):
            heads = functional.linear(normed(x, 2 * at), qkv).view(1, -1, 1, shape.head)
            q, k, v = heads.split([shape.heads, shape.key_heads, shape.key_heads], dim=1)
            keys = self.caches[2 * at].index_copy_(2, position, turned(k))
            values = self.caches[2 * at + 1].index_copy_(2, position, v)
            # A group's heads stand in for queries, which is faster than repeating the keys.
            q = turned(q).view(1, shape.key_heads, -1, shape.head)
            mixed = functional.scaled_dot_product_attention(q, keys, values, seen)
            x = x + functional.linear(mixed.reshape(1, -1), out)
            gate, up = functional.linear(normed(x, 2 * at + 1), gate_up).chunk(2, dim=-1)
            x = x + functional.linear(functional.silu(gate) * up, down)
        return functional.linear(normed(x, -1), self.head)


def store(weights: dict[str, Tensor], file: BinaryIO) -> list[TensorProto]:
    """Writes the weights as a model's external data."""
    protos = []
    for name, tensor in weights.items():
        dtype = TensorProto.UINT8 if tensor.dtype == torch.uint8 else TensorProto.FLOAT16
        proto = TensorProto(name=name, data_type=dtype, dims=tensor.shape)
        proto.data_location = TensorProto.EXTERNAL
        place = {"location": Path(file.name).name, "offset": file.tell(), "length": tensor.nbytes}
        for key, value in place.items():
            proto.external_data.add(key=key, value=str(value))
        file.write(tensor.cpu().numpy().data)
        protos.append(proto)
    return protos


def cache_names(shape: Shape) -> list[str]:
    return [f"{kind}{at}" for at in range(shape.layers) for kind in ("keys", "values")]


def as_onnx(shape: Shape, weights: list[TensorProto], capacity: int) -> onnx.ModelProto:
    """The step in opset 24. Each cache `NAME` comes back as `NAME.next`."""
    nodes: list[onnx.NodeProto] = []
    sizes = shape.matrices()

    def op(kind: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        name = name or f"t{len(nodes)}"
        nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def reshape(x: str, *dims: int) -> str:
        return op("Reshape", x, op("Constant", value_ints=dims))

    def linear(x: str, name: str) -> str:
        if shape.bits == 16:
            return op("MatMul", x, op("Transpose", name))
        (n, k), operands = sizes[name], [x, name, f"{name}.scales"]
        return op("MatMulNBits", *operands, domain="com.microsoft", N=n, K=k, block_size=BLOCK)

    def normed(x: str, at: int) -> str:
        return op("RMSNormalization", x, f"norm{at}", epsilon=EPSILON)

    x = op("Gather", "head" if shape.bits == 16 else "words", "token")
    positions, length = (
        reshape("position", 1, 1),
        op("Add", "position", op("Constant", value_int=1)),
    )
    for at in range(shape.layers):
        y = normed(x, 2 * at)
        q, k, v = (reshape(linear(y, f"{name}{at}"), 1, -1, 1, shape.head) for name in "qkv")
        q, k = (op("RotaryEmbedding", it, "cos", "sin", positions) for it in (q, k))
        keys, values = (
            op("TensorScatter", cache, rows, "position", name=f"{cache}.next")
            for cache, rows in [(f"keys{at}", k), (f"values{at}", v)]
        )
        mixed = op("Attention", q, keys, values, "", "", "", length)
        x = op("Add", x, linear(reshape(mixed, 1, -1), f"o{at}"))
        y = normed(x, 2 * at + 1)
        gate, up = linear(y, f"gate{at}"), linear(y, f"up{at}")
        hidden = op("Mul", op("Mul", gate, op("Sigmoid", gate)), up)
        x = op("Add", x, linear(hidden, f"down{at}"))
    op("Cast", linear(normed(x, 2 * shape.layers), "head"), to=TensorProto.FLOAT, name="logits")

    port, size = helper.make_tensor_value_info, [1, shape.key_heads, capacity, shape.head]
    inputs = [port(name, TensorProto.INT64, [1]) for name in ("token", "position")]
    inputs += [port(name, TensorProto.FLOAT16, size) for name in cache_names(shape)]
    outputs = [port("logits", TensorProto.FLOAT, [1, shape.vocabulary])]
    outputs += [port(f"{name}.next", TensorProto.FLOAT16, size) for name in cache_names(shape)]
    opsets = [helper.make_opsetid("", 24), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "decoder", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=opsets)
