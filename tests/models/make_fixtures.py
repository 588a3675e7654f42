"""Writes fixtures/: small ONNX files, and what PyTorch makes of each operation.

It needs torch, onnx and safetensors. The tests need only its output.
"""

from pathlib import Path

import onnx
import onnx.parser
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional
from transformers import LlamaConfig
from transformers.models.llama import modeling_llama as llama

FOLDER = Path(__file__).parent / "fixtures"

MODELS = {
    "open": """
        open (float[batch, 3] x, float[3] scale) => (float[batch, 3] y, float[batch] total) {
            scaled = Mul(x, scale)
            y = Relu(scaled)
            axes = Constant<value_ints = [1]>()
            total = ReduceSum<keepdims = 0>(y, axes)
        }""",
    "feedback": """
        feedback (float[2] sample, float[2] memory, int64 rate) => (float[2] y, float[2] next) {
            factor = Cast<to = 1>(rate)
            next = Add(memory, sample)
            y = Mul(next, factor)
        }""",
    "vendor": """
        vendor (float[4] heat) => (float[1] y) {
            peak = vendor.Peak(heat)
            y = Neg(peak)
        }""",
    "halving": """
        halving (float x) => (float last, float[?] steps) {
            go = Constant<value = bool {1}>()
            last, steps = Loop("", go, x) <body = step (int64 i, bool on, float value)
                    => (bool more, float half, float row) {
                one = Constant<value = float {1}>()
                two = Constant<value = float {2}>()
                half = Div(value, two)
                row = Identity(half)
                more = Greater(half, one)
            }>
        }""",
}


def write_models():
    for name, text in MODELS.items():
        opsets = '"": 18, "vendor": 1' if name == "vendor" else '"": 18'
        model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]>{text}")
        onnx.save(model, FOLDER / f"{name}.onnx")


def layers():
    w = nn.Module()
    w.fc, w.unbiased, w.table = nn.Linear(8, 5), nn.Linear(8, 2, bias=False), nn.Embedding(7, 4)
    w.conv = nn.Conv2d(4, 6, 3, stride=2, padding=1)
    w.grouped = nn.Conv2d(4, 2, (3, 2), padding="same", dilation=(2, 1), groups=2)
    w.conv1d, w.conv3d = nn.Conv1d(3, 4, 3, dilation=2), nn.Conv3d(1, 2, 3)
    w.up = nn.ConvTranspose2d(4, 2, 3, stride=2, padding=1, output_padding=1, groups=2)
    w.up1d = nn.ConvTranspose1d(3, 2, 2, stride=3, dilation=2)
    w.bn, w.ln, w.rms = nn.BatchNorm2d(4), nn.LayerNorm(8, eps=0.1), nn.RMSNorm(8)
    w.gn, w.prelu = nn.GroupNorm(2, 4), nn.PReLU(4)
    w.rnn, w.gru, w.lstm = nn.RNNCell(8, 3), nn.GRUCell(8, 3), nn.LSTMCell(8, 3)
    for norm in (w.bn, w.ln, w.rms, w.gn, w.prelu):
        for tensor in norm.state_dict().values():
            if tensor.is_floating_point():
                tensor.uniform_(0.5, 1.5)
    return w.eval()


def heads(*operands, **options):
    split = [x.unflatten(2, (2, -1)).transpose(1, 2) for x in operands]
    return functional.scaled_dot_product_attention(*split, **options).transpose(1, 2).flatten(2)


def rotary(x, positions, theta):
    """As transformers turns the heads of a Llama."""
    rope = {"rope_type": "default", "rope_theta": theta}
    tables = llama.LlamaRotaryEmbedding(LlamaConfig(head_dim=x.shape[-1], rope_parameters=rope))
    return llama.apply_rotary_pos_emb(x, x, *tables(x, positions))[0]


@torch.no_grad()
def write_vocabulary():
    torch.manual_seed(1)
    w = layers()
    shapes = {"image": (2, 4, 5, 6), "x": (2, 3, 8), "row": (2, 8), "h": (2, 3)}
    tensors = {name: torch.randn(shape) for name, shape in shapes.items()}
    tensors["ids"] = torch.tensor([[3, 0, 6], [1, 5, 0]])
    scope = {"torch": torch, "F": functional, "w": w, "heads": heads, "rotary": rotary, **tensors}
    lines = (FOLDER / "vocabulary.rs").read_text().splitlines()
    for at, twin in enumerate(line.split(", // ")[1] for line in lines if ", // " in line):
        tensors[f"output_{at}"] = eval(twin, scope).contiguous().clone()
    save_file(w.state_dict(), FOLDER / "layers.safetensors")
    save_file(tensors, FOLDER / "pytorch.safetensors")


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    write_models()
    write_vocabulary()
