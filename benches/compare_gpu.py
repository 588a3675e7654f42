"""Time Hardwire beside PyTorch on an NVIDIA GPU, in f16, and print a table.

    python3 benches/compare_gpu.py --hardwire target/release/hardwire --batch 1 32

The peers are eager PyTorch (cuDNN, cuBLAS and fused attention, with batch norms folded) and
torch.compile with frozen weights. Every time is the median of single graph replays on resident
inputs, by device events. Every error is the relative L2 distance from the same network in f32.
Weights are seeded, so nothing is downloaded. It needs torch, torchvision, timm, transformers, onnx
and onnxscript.
"""

import argparse
import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

REPLAYS = 300
TOKENS = 128


class Encoder(nn.Module):
    """A BERT with 12 heads that returns its last hidden states."""

    def __init__(self, width: int, layers: int) -> None:
        from transformers import BertConfig, BertModel

        super().__init__()
        config = BertConfig(hidden_size=width, intermediate_size=4 * width)
        config.num_hidden_layers = layers
        self.bert = BertModel(config, add_pooling_layer=False)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.bert(input_ids=tokens).last_hidden_state


def convnet(name: str) -> nn.Module:
    import torchvision
    from torch.fx.experimental.optimization import fuse

    model = torchvision.models.get_model(name)
    # Untrained norms would pass their inputs through: give them one batch's statistics.
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.momentum = 1.0
    model.train()(torch.randn(8, 3, 224, 224))
    return fuse(model.eval())


def vision_transformer() -> nn.Module:
    import timm

    return timm.create_model("vit_base_patch16_224")


MODELS: dict[str, Callable[[], nn.Module]] = {
    "resnet18": partial(convnet, "resnet18"),
    "resnet50": partial(convnet, "resnet50"),
    "mobilenetv2": partial(convnet, "mobilenet_v2"),
    "minilm": partial(Encoder, 384, 6),
    "bert-base": partial(Encoder, 768, 12),
    "vit-base": vision_transformer,
}


@dataclass
class Result:
    median_us: float
    p99_us: float
    error: float


def distance(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def replay(run: Callable[[], Tensor], expected: np.ndarray) -> Result:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        for _ in range(3):
            run()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        output = run()
    spans = []
    for _ in range(REPLAYS + 50):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        spans.append((start, end))
    torch.cuda.synchronize()
    times = sorted(1e3 * start.elapsed_time(end) for start, end in spans[-REPLAYS:])
    error = distance(output.float().cpu().numpy(), expected)
    return Result(statistics.median(times), times[REPLAYS * 99 // 100], error)


@torch.no_grad()
def peers(name: str, batch: int, folder: Path, parent: Connection) -> None:
    """Exports a model and compiles its peers, then waits for its turn to time them."""
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    model = MODELS[name]().eval()
    x = torch.randn(batch, 3, 224, 224)
    if isinstance(model, Encoder):
        x = torch.randint(model.bert.config.vocab_size, (batch, TOKENS))
    data = folder / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(model, (x,), folder / "model.onnx", external_data=False, verbose=False)
    expected = model.cuda()(x.cuda()).cpu().numpy()
    onnx.save_tensor(onnx.numpy_helper.from_array(x.numpy()), data / "input_0.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(expected), data / "output_0.pb")

    model, x = model.half(), x.cuda()
    if x.is_floating_point():
        model = model.to(memory_format=torch.channels_last)
        x = x.to(torch.half, memory_format=torch.channels_last)
    compiled = torch.compile(model, dynamic=False, options={"freezing": True})
    runs = [partial(model, x), partial(compiled, x)]
    for run in runs:
        run()
    torch.cuda.synchronize()
    parent.send("ready")
    parent.recv()
    parent.send([replay(run, expected) for run in runs])


def hardwire(command: list[str], folder: Path) -> tuple[Result, float, float]:
    """Also gives the wall time with copies, and the seconds from start to a first result."""

    def call(verb: str, *arguments: str) -> str:
        words = [command[0], verb, str(folder), *command[1:], *arguments]
        return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout

    report = json.loads(call("bench", "--json", "--runs", str(REPLAYS)))
    started = time.perf_counter()
    call("run", "--output-dir", str(folder))
    first_result = time.perf_counter() - started
    expected = onnx.numpy_helper.to_array(onnx.load_tensor(folder / "test_data_set_0/output_0.pb"))
    error = distance(np.load(folder / "output_0.npy"), expected)
    result = Result(1e3 * report["median_ms"], 1e3 * report["p99_ms"], error)
    return result, 1e3 * report["wall_median_ms"], first_result


def compare(command: list[str], cases: list[tuple[str, int]], root: Path, jobs: int) -> None:
    print(
        "| model | batch | eager, µs | compiled, µs | Hardwire, µs | speed-up | p99, µs "
        "| with copies, µs | first result, s | error | peer's error |\n" + "|---" * 11 + "|"
    )
    context = multiprocessing.get_context("spawn")
    gains: dict[int, list[float]] = {}
    for first in range(0, len(cases), jobs):
        workers = []
        for name, batch in cases[first : first + jobs]:
            folder, (ours, theirs) = root / f"{name}-b{batch}", context.Pipe()
            process = context.Process(target=peers, args=(name, batch, folder, theirs))
            process.start()
            theirs.close()
            workers.append((name, batch, folder, process, ours))
        # Nothing is timed until the GPU is quiet.
        for *_, pipe in workers:
            pipe.recv()
        for name, batch, folder, process, pipe in workers:
            pipe.send("go")
            eager, compiled = pipe.recv()
            process.join()
            own, wall_us, first_result = hardwire(command, folder)
            peer = min(eager, compiled, key=lambda result: result.median_us)
            gain = peer.median_us / own.median_us
            gains.setdefault(batch, []).append(gain)
            print(
                f"| {name} | {batch} | {eager.median_us:.0f} | {compiled.median_us:.0f} "
                f"| {own.median_us:.0f} | {gain:.2f} | {own.p99_us:.0f} | {wall_us:.0f} "
                f"| {first_result:.1f} | {own.error:.1e} | {peer.error:.1e} |",
                flush=True,
            )
    for batch, values in gains.items():
        print(f"\nBatch {batch}: {statistics.geometric_mean(values):.2f} times by geometric mean.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--hardwire", default="hardwire", help="the command")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--batch", type=int, nargs="+", default=[1])
    parser.add_argument("--tuning", help="a tuning table for Hardwire")
    parser.add_argument("--jobs", type=int, default=1, help="models to prepare at once")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the ONNX files here")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")
    major, minor = torch.cuda.get_device_capability()
    command = [args.hardwire, "--target", f"sm_{major}{minor}", "--precision", "f16"]
    command += ["--tuning", args.tuning] if args.tuning else []
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    cases = [(name, batch) for batch in args.batch for name in args.models]
    with tempfile.TemporaryDirectory() as scratch:
        compare(command, cases, args.keep or Path(scratch), max(args.jobs, 1))


if __name__ == "__main__":
    main()
