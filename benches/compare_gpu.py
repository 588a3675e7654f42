"""Time Hardwire beside PyTorch on an NVIDIA GPU, and print a table.

    python3 benches/compare_gpu.py --hardwire target/release/hardwire --jobs 16
    python3 benches/compare_gpu.py resnet50:1:f16 zoo:32:f32 zoo:1:f16:sm_80

Each piece of work is MODEL:BATCH:PRECISION[:TARGET], where a group may stand for the model. The
peer in f16 is the faster of eager PyTorch and torch.compile with frozen weights; in f32 it is eager
PyTorch with TF32 off; other precisions have none. Every time is the median of single graph replays
on resident inputs, by device events. Every error is the relative L2 distance from the same network
in f64, and the script fails if ours is out of bounds. Hardwire runs untuned from a saved plan; int8
is calibrated on two samples. It needs torch, torchvision, timm, transformers, onnx and onnxscript.
"""

import argparse
import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import torch
from gpu_models import GROUPS, NETWORKS
from gpu_peers import CHECKED, Result, distance, exact_answer, peers, replay, with_folded_norms

SUITE = [
    *(f"{group}:1:{precision}" for group in GROUPS for precision in ["f16", "f32"]),
    "zoo:1:f16:sm_80",
    "others:32:f16",
    "zoo:32:f16",
    "zoo:32:f32",
    "resnet50:256:i8",
]
CALIBRATED = ["i8", "fp8"]
# An error passes if it is under the first, or under the second times the peer's.
LEAST_ERROR, PEER_ERRORS = 1e-4, 2.0


@dataclass(frozen=True)
class Build:
    work: str
    precision: str
    target: str


@dataclass
class Case:
    """One model at one batch size, and the plans that Hardwire builds for it."""

    name: str
    batch: int
    folder: Path
    command: str
    builds: list[Build]

    def call(self, *words: str | Path) -> str:
        line = [self.command, *map(str, words)]
        return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout

    def plan(self, build: Build) -> list[str | Path]:
        plan = self.folder / f"{build.precision}-{build.target}.plan"
        return [plan, "--input", self.folder / "input.npy"]

    def build(self, build: Build, expected: np.ndarray) -> float:
        """Builds a plan and runs it once. Gives its error."""
        model, plan = self.folder / "model.onnx", self.plan(build)
        options: list[str | Path] = ["--precision", build.precision, "--target", build.target]
        if build.precision in CALIBRATED:
            ranges: list[str | Path] = ["--ranges", self.folder / f"{build.precision}.ranges"]
            small: list[str | Path] = [
                self.folder / "small.onnx",
                "--data",
                self.folder / "samples",
            ]
            self.call("calibrate", *small, "--method=min-max", *ranges)
            options += ranges
        self.call("build", model, *options, "--out", plan[0])
        with tempfile.TemporaryDirectory(dir=self.folder) as outputs:
            self.call("run", *plan, "--output-dir", outputs)
            return distance(np.load(f"{outputs}/output_0.npy", mmap_mode="r")[CHECKED], expected)


@torch.no_grad()
def prepare(case: Case, parent: Connection) -> None:
    """Exports a model and compiles it every way, then waits for its turn to time the peers."""
    torch.set_num_threads(2)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    network = NETWORKS[case.name]
    model, x = with_folded_norms(network.seeded()), network.sample(case.batch)
    (case.folder / "samples").mkdir(parents=True, exist_ok=True)
    exports = [("model.onnx", "input.npy", x)]
    if any(build.precision in CALIBRATED for build in case.builds):
        exports.append(("small.onnx", "samples/0.npy", x[CHECKED]))
    for model_file, input_file, sample in exports:
        path = case.folder / model_file
        torch.onnx.export(model, (sample,), path, external_data=False, verbose=False)
        np.save(case.folder / input_file, sample.numpy())
    expected = exact_answer(model, x)
    with ThreadPoolExecutor() as pool:
        errors = pool.map(lambda build: case.build(build, expected), case.builds)
        runs = {it: peers(model, x, it) for it in {build.precision for build in case.builds}}
        parent.send(list(errors))
    parent.recv()
    parent.send({it: [replay(run, expected) for run in runs[it]] for it in runs})


def row(case: Case, build: Build, error: float, rivals: list[Result]) -> tuple[float | None, bool]:
    """Times Hardwire and prints a line. Gives the speed-up, and whether the error passes."""
    report = json.loads(case.call("bench", *case.plan(build), "--json", "--seconds", "0.2"))
    own_us, wall_us = 1e3 * report["median_ms"], 1e3 * report["wall_median_ms"]
    peer = min(rivals, key=lambda result: result.median_us, default=None)
    gain = peer.median_us / own_us if peer else None
    cells = [case.name, str(case.batch), build.precision, build.target]
    cells += [f"{peer.median_us:.0f}" if peer else "", f"{own_us:.0f}"]
    cells += [f"{gain:.2f}" if gain else "", f"{wall_us:.0f}"]
    cells += [f"{error:.1e}", f"{peer.error:.1e}" if peer else ""]
    print("|", " | ".join(cells), "|", flush=True)
    return gain, peer is None or error <= max(LEAST_ERROR, PEER_ERRORS * peer.error)


def compare(cases: list[Case], jobs: int) -> list[str]:
    """Gives the cases that failed."""
    print(
        "| model | batch | precision | target | peer | Hardwire | speed-up | with copies | error "
        "| peer's error |\n" + "|---" * 10 + "|"
    )
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torchvision", "onnxscript", "timm", "transformers"])
    gains: dict[str, list[float]] = {}
    failed = []
    for first in range(0, len(cases), jobs):
        started, ready = [], []
        for case in cases[first : first + jobs]:
            ours, theirs = context.Pipe()
            process = context.Process(target=prepare, args=(case, theirs))
            process.start()
            theirs.close()
            started.append((case, process, ours))
        # Nothing is timed until the GPU is quiet.
        for case, process, pipe in started:
            try:
                ready.append((case, process, pipe, pipe.recv()))
            except EOFError:
                failed.append(f"{case.name}:{case.batch} could not be prepared")
        for case, process, pipe, errors in ready:
            pipe.send("go")
            rivals = pipe.recv()
            process.join()
            for build, error in zip(case.builds, errors, strict=True):
                gain, passes = row(case, build, error, rivals[build.precision])
                gains.setdefault(build.work, []).extend([gain] if gain else [])
                failed += [] if passes else [f"{case.name} in {build.work} is too far off"]
    print("\n| work | geometric mean | least |\n|---|---|---|")
    for work, values in gains.items():
        if values:
            print(f"| {work} | {statistics.geometric_mean(values):.2f} | {min(values):.2f} |")
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("work", nargs="*", default=SUITE, help=f"[default: {' '.join(SUITE)}]")
    parser.add_argument("--hardwire", default="hardwire", help="the command")
    parser.add_argument("--jobs", type=int, default=1, help="models to prepare at once")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the ONNX files here")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")
    own_target = "sm_{}{}".format(*torch.cuda.get_device_capability())
    builds: dict[tuple[str, int], list[Build]] = {}
    for work in args.work:
        match work.split(":"):
            case [models, batch, precision, *target] if batch.isdigit() and len(target) < 2:
                build = Build(work, precision, target[0] if target else own_target)
            case _:
                parser.error(f"`{work}` is not MODEL:BATCH:PRECISION[:TARGET]")
        if models not in GROUPS | NETWORKS:
            parser.error(f"`{models}` is none of {', '.join(GROUPS | NETWORKS)}")
        for name in GROUPS.get(models, [models]):
            builds.setdefault((name, int(batch)), []).append(build)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; times in µs\n")
    with tempfile.TemporaryDirectory() as scratch:
        root = args.keep or Path(scratch)
        cases = [
            Case(name, batch, root / f"{name}-b{batch}", args.hardwire, wanted)
            for (name, batch), wanted in builds.items()
        ]
        failed = compare(cases, max(args.jobs, 1))
    sys.exit("\n".join(failed) or None)


if __name__ == "__main__":
    main()
