"""Times Hardwire, ONNX Runtime and OpenVINO on the folders of quantise_zoo.py, as a Markdown table.

The engines take turns, and each cell is an engine's fastest run, with its relative error against
the stored f32 output. An engine whose error is far above the least of them is marked as wrong.
To time AVX2 on a newer processor, see hide_avx512.c.
"""

import argparse
import contextlib
import dataclasses
import json
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from compare_cpu import MIN_RUNS, SETTLE_SECONDS, Array, Infer, Job, Round, onnx_runtime, open_vino

# The import above has turned off the peers' telemetry.
# isort: split
import numpy as np
import openvino

WRONG = 1.5
"""Engines round differently, so they give different errors, but of the same size."""


def open_vino_ways(job: Job) -> list[Infer]:
    """With f32 for what is not quantised, and with bf16 too if it can compile that."""
    ways = [open_vino(job)]
    if "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        with contextlib.suppress(RuntimeError):
            ways.append(open_vino(dataclasses.replace(job, precision="bf16")))
    return ways


def error(job: Job, found: Array) -> float:
    expected = job.stored("output")[0].astype(np.float64)
    return float(np.linalg.norm(found.astype(np.float64) - expected) / np.linalg.norm(expected))


def peer(infer: Infer, job: Job) -> tuple[Round, float, int]:
    """A peer's round, its error, and the number of runs that fit in a round."""

    def one_run() -> float:
        started = time.perf_counter()
        infer()
        return time.perf_counter() - started

    distance = error(job, infer()[0])
    runs = max(MIN_RUNS, int(job.seconds / one_run()))
    return lambda: 1e3 * min(one_run() for _ in range(runs)), distance, runs


def hardwire(command: Sequence[str], job: Job, runs: int, work: Path) -> tuple[Round, float]:
    def call(*arguments: str | Path) -> str:
        line = [command[0], *arguments]
        return subprocess.run(line, stdout=subprocess.PIPE, text=True, check=True).stdout

    plan = work / "model.plan"
    inputs = ["--input", *map(str, sorted(job.folder.glob("test_data_set_0/input_*.pb")))]
    call("build", job.folder, "--out", plan, f"--threads={job.threads}", *command[1:])
    call("run", plan, "--output-dir", work, *inputs)

    def one_round() -> float:
        return float(json.loads(call("bench", plan, "--json", f"--runs={runs}", *inputs))["min_ms"])

    return one_round, error(job, np.load(work / "output_0.npy"))


def compare(command: Sequence[str], job: Job, rounds: int) -> list[tuple[float, float]]:
    """The fastest run and the error of Hardwire, ONNX Runtime and OpenVINO."""
    peers = [peer(infer, job) for infer in (onnx_runtime(job), *open_vino_ways(job))]
    with tempfile.TemporaryDirectory() as work:
        ours = hardwire(command, job, max(runs for *_, runs in peers), Path(work))
        engines = [ours, *((timer, distance) for timer, distance, _ in peers)]
        best = [math.inf] * len(engines)
        for _ in range(rounds):
            for index, (timer, _) in enumerate(engines):
                time.sleep(SETTLE_SECONDS if job.threads > 1 else 0)
                best[index] = min(best[index], timer())
    results = [(ms, distance) for ms, (_, distance) in zip(best, engines, strict=True)]
    return [*results[:2], min(results[2:])]


def main() -> None:
    built = Path(__file__).parent.parent / "target/release/hardwire"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.0, help="of each engine in a round")
    parser.add_argument("--hardwire", type=Path, default=built, help="the built command")
    parser.add_argument("--target", default="native")
    arguments = parser.parse_args()
    if not arguments.hardwire.is_file():
        parser.error(f"{arguments.hardwire} is missing: cargo build --release -p hardwire-cli")
    command = [str(arguments.hardwire.resolve())]
    command += [f"--target={arguments.target}"]

    peers = f"ONNX Runtime {version('onnxruntime')} | OpenVINO {version('openvino')}"
    print(f"Milliseconds (error), threads: {arguments.threads}, {arguments.rounds} rounds\n")
    print(f"| model | Hardwire | {peers} | faster peer / Hardwire |\n|---|--:|--:|--:|--:|")
    ratios, is_wrong = [], False
    for folder in arguments.folders:
        job = Job(folder, arguments.threads, arguments.seconds, "f32")
        results = compare(command, job, arguments.rounds)
        bound = WRONG * min(distance for _, distance in results)
        cells = (f"{ms:.3g} ({e:.3f}{'' if e <= bound else ', wrong'})" for ms, e in results)
        ratios.append(min(ms for ms, _ in results[1:]) / results[0][0])
        is_wrong |= not results[0][1] <= bound
        print(f"| {folder.name} | {' | '.join(cells)} | {ratios[-1]:.2f} |", flush=True)
    print(f"\nGeometric mean: {math.prod(ratios) ** (1 / len(ratios)):.2f}")
    sys.exit(is_wrong)


if __name__ == "__main__":
    main()
