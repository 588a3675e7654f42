"""Time Hardwire beside PyTorch on an NVIDIA GPU, in f16, and print a table.

    python3 benches/compare_gpu.py --hardwire target/release/hardwire --batch 1 32 --int8

The peers are eager PyTorch (cuDNN, cuBLAS and fused attention, with batch norms folded) and
torch.compile with frozen weights. Every time is the median of single graph replays on resident
inputs, by device events. Every error is the relative L2 distance from the same network in f32.
Hardwire runs from a saved plan, as it would be deployed; int8 is calibrated on the one input.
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
from concurrent.futures import ThreadPoolExecutor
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


@dataclass
class Case:
    """One model at one batch size, and the plans that Hardwire builds for it."""

    name: str
    batch: int
    folder: Path
    command: str
    options: list[str]
    int8: bool

    def call(self, *words: str | Path) -> str:
        line = [self.command, *map(str, words)]
        return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout

    def build(self, precision: str) -> None:
        options = [*self.options, "--precision", precision]
        if precision == "i8":
            ranges = ["--ranges", str(self.folder / "ranges.toml")]
            self.call("calibrate", self.folder, "--data", self.folder, "--method=min-max", *ranges)
            options += ranges
        self.call("build", self.folder, *options, "--out", self.folder / f"{precision}.plan")

    def measure(self, precision: str) -> tuple[Result, float, float]:
        """Also gives the wall time with copies, and the seconds from start to a first result."""
        data = self.folder / "test_data_set_0"
        plan: list[str | Path] = [self.folder / f"{precision}.plan", "--input", data / "input_0.pb"]
        report = json.loads(self.call("bench", *plan, "--json", "--runs", str(REPLAYS)))
        started = time.perf_counter()
        self.call("run", *plan, "--output-dir", self.folder)
        first_result = time.perf_counter() - started
        expected = onnx.numpy_helper.to_array(onnx.load_tensor(data / "output_0.pb"))
        error = distance(np.load(self.folder / "output_0.npy"), expected)
        result = Result(1e3 * report["median_ms"], 1e3 * report["p99_ms"], error)
        return result, 1e3 * report["wall_median_ms"], first_result


@torch.no_grad()
def prepare(case: Case, parent: Connection) -> None:
    """Exports a model and compiles it every way, then waits for its turn to time the peers."""
    torch.manual_seed(0)
    torch.set_num_threads(2)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    model = MODELS[case.name]().eval()
    x = torch.randn(case.batch, 3, 224, 224)
    if isinstance(model, Encoder):
        x = torch.randint(model.bert.config.vocab_size, (case.batch, TOKENS))
    data = case.folder / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(model, (x,), case.folder / "model.onnx", external_data=False, verbose=False)
    expected = model.cuda()(x.cuda()).cpu().numpy()
    onnx.save_tensor(onnx.numpy_helper.from_array(x.numpy()), data / "input_0.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(expected), data / "output_0.pb")

    with ThreadPoolExecutor() as pool:
        builds = pool.map(case.build, ["f16", "i8"] if case.int8 else ["f16"])
        model, x = model.half(), x.cuda()
        if x.is_floating_point():
            model = model.to(memory_format=torch.channels_last)
            x = x.to(torch.half, memory_format=torch.channels_last)
        compiled = torch.compile(model, dynamic=False, options={"freezing": True})
        runs = [partial(model, x), partial(compiled, x)]
        for run in runs:
            run()
        list(builds)
    torch.cuda.synchronize()
    parent.send("ready")
    parent.recv()
    parent.send([replay(run, expected) for run in runs])


def row(case: Case, eager: Result, compiled: Result) -> float:
    """Times Hardwire, prints a line of the table, and gives the speed-up."""
    own, wall_us, first_result = case.measure("f16")
    peer = min(eager, compiled, key=lambda result: result.median_us)
    gain = peer.median_us / own.median_us
    cells = [case.name, str(case.batch), f"{eager.median_us:.0f}", f"{compiled.median_us:.0f}"]
    cells += [f"{own.median_us:.1f}", f"{gain:.2f}", f"{own.p99_us:.1f}", f"{wall_us:.0f}"]
    cells += [f"{first_result:.1f}", f"{own.error:.1e}", f"{peer.error:.1e}"]
    cells.append(f"{case.measure('i8')[0].median_us:.0f}" if case.int8 else "")
    print("|", " | ".join(cells), "|", flush=True)
    return gain


def compare(cases: list[Case], jobs: int) -> None:
    print(
        "| model | batch | eager | compiled | Hardwire | speed-up | p99 | with copies "
        "| first result, s | error | peer's error | int8 |\n" + "|---" * 12 + "|"
    )
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torchvision", "onnxscript", "timm", "transformers"])
    gains: dict[int, list[float]] = {}
    for first in range(0, len(cases), jobs):
        workers = []
        for case in cases[first : first + jobs]:
            ours, theirs = context.Pipe()
            process = context.Process(target=prepare, args=(case, theirs))
            process.start()
            theirs.close()
            workers.append((case, process, ours))
        # Nothing is timed until the GPU is quiet.
        for *_, pipe in workers:
            pipe.recv()
        for case, process, pipe in workers:
            pipe.send("go")
            peers = pipe.recv()
            process.join()
            gains.setdefault(case.batch, []).append(row(case, *peers))
    for batch, values in gains.items():
        print(f"\nBatch {batch}: {statistics.geometric_mean(values):.2f} times by geometric mean.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--hardwire", default="hardwire", help="the command")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--batch", type=int, nargs="+", default=[1])
    parser.add_argument("--tuning", help="a tuning table for Hardwire")
    parser.add_argument("--int8", action="store_true", help="also time int8 above batch 1")
    parser.add_argument("--jobs", type=int, default=1, help="models to prepare at once")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the ONNX files here")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")
    major, minor = torch.cuda.get_device_capability()
    options = [
        "--target",
        f"sm_{major}{minor}",
        *(["--tuning", args.tuning] if args.tuning else []),
    ]
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; times in µs\n")
    with tempfile.TemporaryDirectory() as scratch:

        def case(name: str, batch: int) -> Case:
            folder = (args.keep or Path(scratch)) / f"{name}-b{batch}"
            return Case(name, batch, folder, args.hardwire, options, args.int8 and batch > 1)

        cases = [case(name, batch) for batch in args.batch for name in args.models]
        compare(cases, max(args.jobs, 1))


if __name__ == "__main__":
    main()
