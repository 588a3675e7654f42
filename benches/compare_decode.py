"""Times a 4-bit language model in Hardwire, ONNX Runtime and llama.cpp, as a Markdown table.

The work is one token after 64, and a prompt of 512. All three round activations to 8 bits and
update their cache in place. They take turns, and each cell is the median run of an engine's best
round. Hardwire is timed only if its logits are close to ONNX Runtime's.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

# NumPy's idle threads must not spin on the timed cores. That has to be set before the imports.
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENBLAS_NUM_THREADS="1")

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from seeded_decoder import SHAPES, Shape, write_gguf, write_onnx

Round = Callable[[int], float]
"""Times this many runs of an engine, and gives the median in milliseconds."""

WORK = {"decode": (64, 1), "prompt": (0, 512)}
"""The tokens in the cache, and the new ones."""
CAPACITY = 1024
TOLERANCE = 0.1
"""Of the logits' length. Each engine's own rounding moves them by a few hundredths."""
SETTLE_SECONDS = 0.15
"""Long enough for the last engine's threads to stop spinning."""


@dataclass(frozen=True)
class Job:
    shape: Shape
    folder: Path
    work: str
    threads: int

    def inputs(self) -> dict[str, NDArray[np.generic]]:
        held, fresh = WORK[self.work]
        return {
            "input_ids": np.random.default_rng(1).integers(self.shape.vocabulary, size=(1, fresh)),
            "last": np.array([held + fresh - 1], np.int32),
            "total": np.array(held + fresh, np.int32),
        }


def call(*line: str | Path) -> str:
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}{line[0]} failed with status {done.returncode}")
    return done.stdout


def timed(work: Callable[[], object]) -> Round:
    def once() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return lambda runs: 1e3 * statistics.median(once() for _ in range(runs))


def bandwidth(threads: int) -> float:
    """The bytes that this many threads read from memory in a millisecond."""
    parts = np.array_split(np.ones(1 << 28, np.float32), threads)
    with ThreadPoolExecutor(threads) as pool:
        read = timed(lambda: list(pool.map(np.max, parts)))
        return sum(part.nbytes for part in parts) / min(read(1) for _ in range(5))


def onnx_runtime(job: Job) -> tuple[Round, NDArray[np.float32]]:
    """Also gives the logits."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = job.threads, 1
    session = onnxruntime.InferenceSession(job.folder / "model.onnx", options)
    binding, held = session.io_binding(), []
    binding.bind_output("logits")
    for name, array in job.inputs().items():
        held.append(onnxruntime.OrtValue.ortvalue_from_numpy(array))
        binding.bind_ortvalue_input(name, held[-1])
    for past, present in job.shape.caches():
        cache = np.zeros((1, job.shape.kv_heads, CAPACITY, job.shape.head), np.float32)
        held.append(onnxruntime.OrtValue.ortvalue_from_numpy(cache))
        binding.bind_ortvalue_input(past, held[-1])
        binding.bind_ortvalue_output(present, held[-1])

    def run() -> object:
        session.run_with_iobinding(binding)
        # The binding does not keep its arrays alive.
        return held

    run()
    return timed(run), binding.get_outputs()[0].numpy().copy()


def hardwire(command: Path, target: str, job: Job, expected: NDArray[np.float32]) -> Round:
    plan, inputs = job.folder / "model.plan", []
    for name, array in job.inputs().items():
        np.save(job.folder / name, array)
        inputs.append(f"--input={name}={job.folder / name}.npy")
    options = [f"--state={past}={present}" for past, present in job.shape.caches()]
    options += [f"--dim=tokens={WORK[job.work][1]}", f"--threads={job.threads}"]
    call(command, "build", job.folder / "model.onnx", "--out", plan, "--target", target, *options)
    call(command, "run", plan, *inputs, "--output-dir", job.folder)
    found = np.load(job.folder / "output_0.npy")
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    if not error <= TOLERANCE:
        sys.exit(f"Hardwire's logits differ from ONNX Runtime's by {error:.1e}")
    bench = "bench", str(plan), "--json", *inputs
    return lambda runs: float(json.loads(call(command, *bench, f"--runs={runs}"))["median_ms"])


def llama_cpp(bench: Path, job: Job) -> Round:
    held, fresh = WORK[job.work]
    line = bench, "-m", job.folder / "model.gguf", "-t", str(job.threads), "-o", "json"

    def median(runs: int) -> float:
        # It times a series of tokens as one sample.
        series = ["-p", "0", "-n", str(runs), "-r", "1"]
        sizes = series if fresh == 1 else ["-p", str(fresh), "-n", "0", "-r", str(runs)]
        [report] = json.loads(call(*line, "-d", str(held), *sizes))
        return float(statistics.median(report["samples_ns"])) / 1e6 / (runs if fresh == 1 else 1)

    return median


def compare(job: Job, arguments: argparse.Namespace) -> list[float]:
    """The times of Hardwire and its peers."""
    peer, logits = onnx_runtime(job)
    engines = [hardwire(arguments.hardwire, arguments.target, job, logits), peer]
    engines += [llama_cpp(arguments.llama_bench, job)] if arguments.llama_bench else []
    runs, best = max(1, int(1e3 * arguments.seconds / peer(1))), [float("inf")] * len(engines)
    for _ in range(arguments.rounds):
        for index, engine in enumerate(engines):
            time.sleep(SETTLE_SECONDS if job.threads > 1 else 0)
            best[index] = min(best[index], engine(runs))
    return best


def report(name: str, folder: Path, arguments: argparse.Namespace) -> None:
    shape = SHAPES[name]
    write_onnx(shape, CAPACITY, folder / "model.onnx")
    if arguments.llama_bench:
        write_gguf(shape, CAPACITY, folder / "model.gguf")
    for work in arguments.work:
        for threads in arguments.threads:
            times = compare(Job(shape, folder, work, threads), arguments)
            cells = [name, work, str(threads), *(f"{ms:.4g}" for ms in times)]
            cells += [f"{min(times[1:]) / times[0]:.2f}", ""]
            if work == "decode":
                rate = bandwidth(threads)
                cells[-1] = f"{shape.packed_bytes() / times[0] / rate:.0%} of {rate / 1e6:.1f} GB/s"
            print(f"| {' | '.join(cells)} |", flush=True)


def program(path: str) -> Path:
    """A bare name would be looked for in `PATH`."""
    return Path(path).absolute()


def main() -> None:
    built = Path(__file__).parent.parent / "target/release/hardwire"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["135M", "1B"])
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, os.cpu_count()])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.5, help="of each engine in a round")
    parser.add_argument("--target", default="native", help="Hardwire's")
    parser.add_argument("--hardwire", type=program, default=built, help="the built command")
    parser.add_argument("--llama-bench", type=program, help="llama.cpp's, built for this processor")
    arguments = parser.parse_args()
    if not arguments.hardwire.is_file():
        parser.error(f"{arguments.hardwire} is missing: cargo build --release -p hardwire-cli")

    engines = ["Hardwire, ms", f"ONNX Runtime {onnxruntime.__version__}"]
    engines += ["llama.cpp"] if arguments.llama_bench else []
    figures = ["threads", *engines, "faster peer / Hardwire", "bandwidth"]
    print(f"| shape | work | {' | '.join(figures)} |\n|---|---|{'--:|' * len(figures)}")
    for name in arguments.shapes:
        with tempfile.TemporaryDirectory() as folder:
            report(name, Path(folder), arguments)


if __name__ == "__main__":
    main()
