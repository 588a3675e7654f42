"""Exports the ten benchmark models as ONNX, for `hardwire verify` and `bench`.

Writes OUT/NAME/model.onnx beside test_data_set_0/{input_K,output_0}.pb. The output is ONNX
Runtime's. Published weights are downloaded from Hugging Face; ds-cnn, autoencoder and mobilenetv2
have seeded ones. Needs the packages of requirements.txt.
"""

import argparse
import os
from collections.abc import Callable
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnx
import onnxruntime
import timm
import torch
import transformers
from torch import Tensor, nn

Example = tuple[nn.Module, dict[str, Tensor]]
"""A network, and its inputs by name."""

IMAGE = (3, 224, 224)


def seeded(net: nn.Module, shape: tuple[int, ...]) -> Example:
    """Gives the batch norms real statistics. Otherwise the signal dies out within a few layers."""
    for norm in net.modules():
        if isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d):
            norm.momentum = None
            norm.weight.copy_(0.5 + torch.rand_like(norm.weight))
            norm.bias.copy_(0.2 * torch.randn_like(norm.bias))
    net.train()
    net(torch.randn(16, *shape))
    return net, {"input": torch.randn(1, *shape)}


def keyword_spotter() -> Example:
    """MLPerf Tiny's DS-CNN: 49 frames of 10 cepstral coefficients to 12 classes."""
    convolutions = [nn.Conv2d(1, 64, (10, 4), stride=2, padding=(5, 1))]
    for _ in range(4):
        convolutions += [nn.Conv2d(64, 64, 3, padding=1, groups=64), nn.Conv2d(64, 64, 1)]
    net = nn.Sequential(*(nn.Sequential(c, nn.BatchNorm2d(64), nn.ReLU()) for c in convolutions))
    net += nn.Sequential(nn.AvgPool2d((25, 5)), nn.Flatten(), nn.Linear(64, 12), nn.Softmax(1))
    return seeded(net, (1, 49, 10))


def anomaly_detector() -> Example:
    """MLPerf Tiny's autoencoder."""
    net, inputs = nn.Sequential(), 640
    for width in 128, 128, 128, 128, 8, 128, 128, 128, 128:
        net += nn.Sequential(nn.Linear(inputs, width), nn.BatchNorm1d(width), nn.ReLU())
        inputs = width
    return seeded(net.append(nn.Linear(inputs, 640)), (640,))


def from_timm(name: str) -> Example:
    return timm.create_model(name, pretrained=True), {"input": torch.randn(1, *IMAGE)}


class MainOutput(nn.Module):
    """A model of the transformers library, or a part of it, without its optional outputs."""

    def __init__(self, repository: str, kind: str = "AutoModel", part: str = "") -> None:
        super().__init__()
        options = {"attn_implementation": "eager", "dtype": torch.float32}
        whole = getattr(transformers, kind).from_pretrained(repository, **options)
        whole.config.use_cache = False
        self.net = whole.get_submodule(part)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        output: Tensor = self.net(x)[0] if mask is None else self.net(x, attention_mask=mask)[0]
        return output


def words(count: int) -> Tensor:
    return torch.randint(1000, 30_000, (1, count))


def padded_sentence() -> dict[str, Tensor]:
    """100 tokens in 128 places, so that an engine that ignores the mask is caught."""
    ids = nn.functional.pad(words(100), (0, 28))
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}


ZOO: dict[str, Callable[[], Example]] = {
    "autoencoder": anomaly_detector,
    "ds-cnn": keyword_spotter,
    "mobilenetv2": lambda: seeded(timm.create_model("mobilenetv2_100"), IMAGE),
    "resnet18": lambda: from_timm("resnet18.a1_in1k"),
    "resnet50": lambda: from_timm("resnet50.a1_in1k"),
    "minilm": lambda: (MainOutput("sentence-transformers/all-MiniLM-L6-v2"), padded_sentence()),
    "bert-base": lambda: (MainOutput("google-bert/bert-base-uncased"), padded_sentence()),
    "distilgpt2": lambda: (
        MainOutput("distilbert/distilgpt2", "AutoModelForCausalLM"),
        {"input_ids": words(64)},
    ),
    "vit-base": lambda: (
        MainOutput("google/vit-base-patch16-224", "AutoModelForImageClassification"),
        {"pixel_values": torch.randn(1, *IMAGE)},
    ),
    "whisper-tiny-encoder": lambda: (
        MainOutput("openai/whisper-tiny", part="encoder"),
        {"input_features": torch.randn(1, 80, 3000)},
    ),
}


def export(net: nn.Module, inputs: dict[str, Tensor], folder: Path) -> None:
    data = folder / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    program = torch.onnx.export(
        net.eval(),
        tuple(inputs.values()),
        input_names=list(inputs),
        output_names=["output"],
        opset_version=18,
        verbose=False,
    )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # They hold stack traces, with local paths.
    onnx.save(model, folder / "model.onnx")

    arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
    outputs = onnxruntime.InferenceSession(folder / "model.onnx").run(None, arrays)
    expected = net(*inputs.values())
    tolerance = 1e-4 * float(expected.abs().max())
    torch.testing.assert_close(torch.from_numpy(outputs[0]), expected, rtol=0, atol=tolerance)
    for kind, tensors in ("input", arrays), ("output", {"output": outputs[0]}):
        for index, (name, array) in enumerate(tensors.items()):
            onnx.save_tensor(onnx.numpy_helper.from_array(array, name), data / f"{kind}_{index}.pb")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", default=list(ZOO), help=f"default: {' '.join(ZOO)}")
    arguments = parser.parse_args()
    for name in arguments.names:
        if name not in ZOO:
            parser.error(f"there is no model {name}; the models are {', '.join(ZOO)}")
    for name in arguments.names:
        torch.manual_seed(0)
        with torch.no_grad():
            export(*ZOO[name](), arguments.out / name)
        print(arguments.out / name, flush=True)


if __name__ == "__main__":
    main()
