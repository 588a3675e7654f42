"""Times Hardwire, ONNX Runtime and OpenVINO on model folders, and prints a Markdown table.

The engines take turns, round after round, because a shared machine changes speed from one second
to the next. Each cell is the median run of an engine's best round. No engine is timed unless its
outputs match the stored ones. The peers' times include a Python call, which matters below a
millisecond.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

# Neither peer may report usage, and NumPy's idle threads must not spin on the timed cores.
# All of that has to be arranged before the imports.
# ruff: noqa: E402
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENBLAS_NUM_THREADS="1")
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import numpy as np
import onnx
import onnxruntime
import openvino
from numpy.typing import NDArray

Array = NDArray[np.generic]
Infer = Callable[[], Sequence[Array]]
Round = Callable[[], float]
"""Times an engine for one round, and gives its median run in milliseconds."""

TOLERANCES = {"f32": 1e-4, "bf16": 0.1}
"""Of an output's largest magnitude."""
MIN_RUNS = 3
SETTLE_SECONDS = 0.15
"""Long enough for the last engine's threads to stop spinning."""


@dataclass(frozen=True)
class Job:
    folder: Path
    threads: int
    seconds: float
    precision: str

    def files(self, kind: str) -> list[Path]:
        count = len(list(self.folder.glob(f"test_data_set_0/{kind}_*.pb")))
        return [self.folder / f"test_data_set_0/{kind}_{index}.pb" for index in range(count)]

    def stored(self, kind: str) -> list[Array]:
        tensors = map(onnx.load_tensor, self.files(kind))
        return [onnx.numpy_helper.to_array(tensor).copy() for tensor in tensors]


def onnx_runtime(job: Job) -> Infer:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = job.threads, 1
    session = onnxruntime.InferenceSession(job.folder / "model.onnx", options)
    names = [port.name for port in session.get_inputs()]
    inputs = dict(zip(names, job.stored("input"), strict=True))
    return lambda: session.run(None, inputs)


def open_vino(job: Job) -> Infer:
    core, inputs = openvino.Core(), job.stored("input")
    model = core.read_model(job.folder / "model.onnx")
    model.reshape({index: list(array.shape) for index, array in enumerate(inputs)})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": job.precision,
        "INFERENCE_NUM_THREADS": job.threads,
        "ENABLE_CPU_PINNING": False,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    for index, array in enumerate(inputs):
        request.set_input_tensor(index, openvino.Tensor(array))
    return lambda: request.infer(share_outputs=True).to_tuple()


def peer(load: Callable[[Job], Infer], job: Job) -> tuple[Round, int]:
    """A checked peer's round, and the number of runs that fit in one."""
    infer = load(job)
    for found, expected in zip(infer(), job.stored("output"), strict=True):
        reference = expected.astype(np.float64)
        error = np.abs(found.astype(np.float64) - reference).max() / (np.abs(reference).max() or 1)
        if not error <= TOLERANCES[job.precision]:
            sys.exit(f"{job.folder}: {load.__name__} is off by {error:.1e}")

    def one_run() -> float:
        started = time.perf_counter()
        infer()
        return time.perf_counter() - started

    runs = max(MIN_RUNS, int(job.seconds / min(one_run(), one_run())))
    return lambda: 1e3 * statistics.median(one_run() for _ in range(runs)), runs


def hardwire(command: Sequence[str], job: Job, runs: int, plan: Path) -> Round:
    """`command` is the program and the options that it compiles with."""

    def call(*arguments: str | Path) -> str:
        line = [command[0], *arguments]
        done = subprocess.run(line, stdout=subprocess.PIPE, text=True, check=False)
        if done.returncode:
            sys.exit(f"{done.stdout}{job.folder}: hardwire {arguments[0]} failed")
        return done.stdout

    call("build", job.folder, "--out", plan, f"--threads={job.threads}", *command[1:])
    call("verify", job.folder, "--model", plan, f"--tolerance={TOLERANCES[job.precision]}")
    inputs = [f"--input={file}" for file in job.files("input")]
    bench = ("bench", str(plan), "--json", f"--runs={runs}", *inputs)
    return lambda: float(json.loads(call(*bench))["median_ms"])


@contextlib.contextmanager
def busy(processes: int) -> Iterator[None]:
    """Shares the cores with so many processes that never sleep."""
    line = [sys.executable, "-c", "while True: pass"]
    with contextlib.ExitStack() as stack:
        for _ in range(processes):
            stack.callback(stack.enter_context(subprocess.Popen(line)).kill)
        yield


def compare(command: Sequence[str], job: Job, rounds: int, scratch: Path) -> list[float]:
    """The times of Hardwire, ONNX Runtime and OpenVINO."""
    peers, runs = zip(*(peer(load, job) for load in (onnx_runtime, open_vino)), strict=True)
    engines = [hardwire(command, job, min(runs), scratch / "model.plan"), *peers]
    best = [float("inf")] * len(engines)
    for _ in range(rounds):
        for index, engine in enumerate(engines):
            time.sleep(SETTLE_SECONDS if job.threads > 1 else 0)
            best[index] = min(best[index], engine())
    return best


def main() -> None:
    built = Path(__file__).parent.parent / "target/release/hardwire"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="as export_zoo.py writes them")
    parser.add_argument("--threads", type=int, nargs="+", default=[1], help="each count in turn")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.5, help="of each engine in a round")
    parser.add_argument(
        "--target", default="native", help="Hardwire's; avx2 also holds OpenVINO to AVX2"
    )
    precision = "Hardwire's and OpenVINO's; ONNX Runtime stays in f32"
    parser.add_argument("--precision", choices=TOLERANCES, default="f32", help=precision)
    parser.add_argument("--hardwire", type=Path, default=built, help="the built command")
    parser.add_argument("--busy", type=int, default=0, help="processes that spin meanwhile")
    parser.add_argument("--tuning", help="a file from `hardwire tune`")
    arguments = parser.parse_args()
    if not arguments.hardwire.is_file():
        parser.error(f"{arguments.hardwire} is missing: cargo build --release -p hardwire-cli")
    for folder in arguments.folders:
        if not (folder / "test_data_set_0/output_0.pb").is_file():
            parser.error(f"{folder} has no test_data_set_0/output_0.pb: see export_zoo.py")
    if arguments.target == "avx2":
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
    given = {name: getattr(arguments, name) for name in ("target", "precision", "tuning")}
    command = [str(arguments.hardwire), *(f"--{k}={v}" for k, v in given.items() if v)]

    peers = f"ONNX Runtime {version('onnxruntime')} | OpenVINO {version('openvino')}"
    print(f"| setting | model | Hardwire, ms | {peers} | faster peer / Hardwire |")
    print("|---|---|--:|--:|--:|--:|")
    for threads in arguments.threads:
        setting = f"{arguments.target}, {arguments.precision}, {threads}"
        setting += f" beside {arguments.busy}" if arguments.busy else ""
        ratios = []
        for folder in arguments.folders:
            job = Job(folder, threads, arguments.seconds, arguments.precision)
            with tempfile.TemporaryDirectory() as scratch, busy(arguments.busy):
                times = compare(command, job, arguments.rounds, Path(scratch))
            ratios.append(min(times[1:]) / times[0])
            cells = " | ".join(f"{ms:.4g}" for ms in times)
            print(f"| {setting} | {folder.name} | {cells} | {ratios[-1]:.2f} |", flush=True)
        print(f"| {setting} | geometric mean | | | | {statistics.geometric_mean(ratios):.2f} |")


if __name__ == "__main__":
    main()
