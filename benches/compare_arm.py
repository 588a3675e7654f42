"""Counts the AArch64 instructions of Hardwire and ONNX Runtime in QEMU, as a Markdown table.

Beside each count are the cycles that llvm-mca's models give those instructions. Neither is a
timing. Each engine runs a folder's stored input once, on one thread, and its first output must be
near the stored one.
"""

import argparse
import os
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import arm_pipeline
import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

HERE = Path(__file__).parent
BOARD = "aarch64-unknown-linux-gnu"
PEER = "onnxruntime==1.32.0"
WRONG, ROUNDING = 1.5, 0.03
"""An error may be this many times that of ONNX Runtime on the host, and this much more."""

EVERYTHING = "max,sve=off,sme=off"
TARGETS = {
    "neon": ("cortex-a72", ["cortex-a53", "cortex-a72"]),
    "neondot": ("cortex-a76", ["cortex-a55", "neoverse-n1"]),
    "neonfp16": (EVERYTHING, ["neoverse-n2", "neoverse-v2"]),
    "neoni8mm": (EVERYTHING, ["neoverse-n2", "neoverse-v2"]),
    "neonbf16": (EVERYTHING, ["neoverse-n2", "neoverse-v2"]),
}
"""What QEMU emulates for each target, and the cores that are modelled. LLVM has no model of the
Cortex-A76 but an old core's, so the Neoverse N1, which has the same pipeline, stands for it."""
PARTS = {
    "cortex-a53": 0xD03,
    "cortex-a72": 0xD08,
    "cortex-a55": 0xD05,
    "neoverse-n1": 0xD0C,
    "neoverse-n2": 0xD49,
    "neoverse-v2": 0xD4F,
}
"""The number by which ONNX Runtime knows each core, and chooses its kernels."""


def call(*line: str | Path) -> bytes:
    return subprocess.run(line, stdout=subprocess.PIPE, check=True).stdout


def build_tools(work: Path) -> None:
    """The plugin, and a program on the library of ONNX Runtime's wheel for AArch64."""
    call("cc", "-O2", "-shared", "-fPIC", HERE / "arm/blocks.c", "-o", work / "blocks.so")
    library = work / "libonnxruntime.so.1"
    if not library.exists():
        wheel = ["--no-deps", "--only-binary=:all:", "--platform=manylinux_2_28_aarch64", PEER]
        call(sys.executable, "-m", "pip", "download", "--dest", work, *wheel)
        with zipfile.ZipFile(next(work.glob("onnxruntime-*.whl"))) as archive:
            name = next(name for name in archive.namelist() if "/libonnxruntime.so" in name)
            library.write_bytes(archive.read(name))
    source, program = HERE / "arm/onnx_runtime.c", work / "onnx_runtime"
    linking = [str(library), "-Wl,-rpath,$ORIGIN,--allow-shlib-undefined"]
    call("aarch64-linux-gnu-gcc", "-std=gnu17", "-O2", source, *linking, "-o", program)


@dataclass(frozen=True)
class Job:
    folder: Path
    target: str
    work: Path

    def stored(self, kind: str) -> list[onnx.TensorProto]:
        files = sorted(self.folder.glob(f"test_data_set_0/{kind}_*.pb"))
        return [onnx.load_tensor(file) for file in files]

    def input_files(self) -> list[Path]:
        tensors = self.stored("input")
        files = [self.work / f"input_{index}" for index in range(len(tensors))]
        for file, tensor in zip(files, tensors, strict=True):
            file.write_bytes(onnx.numpy_helper.to_array(tensor).tobytes())
        return files

    def error(self, found: NDArray[np.generic]) -> float:
        expected = onnx.numpy_helper.to_array(self.stored("output")[0]).ravel().astype(np.float64)
        distance = np.linalg.norm(found.ravel().astype(np.float64) - expected)
        return float(distance / np.linalg.norm(expected))

    def on_host(self) -> NDArray[np.generic]:
        session = onnxruntime.InferenceSession(self.folder / "model.onnx")
        names = (port.name for port in session.get_inputs())
        inputs = map(onnx.numpy_helper.to_array, self.stored("input"))
        return np.asarray(session.run(None, dict(zip(names, inputs, strict=True)))[0])

    def root(self, core: str) -> Path:
        """The board's libraries, and what Linux says of its core in place of the host's."""
        root = self.work / core
        facts = f"processor\t: 0\nCPU implementer\t: 0x41\nCPU part\t: {PARTS[core]:#x}\n"
        files = {f"sys/devices/system/cpu/{name}": "0\n" for name in ("possible", "present")}
        files["proc/cpuinfo"] = f"{facts}CPU architecture: 8\nCPU variant\t: 0x1\n\n"
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        if not (root / "lib").exists():
            (root / "lib").symlink_to("/usr/aarch64-linux-gnu/lib")
        return root

    def blocks(self, core: str, *program: str | Path) -> list[arm_pipeline.Block]:
        """Those that a program runs, which prints the first output."""
        log = self.work / "blocks.log"
        qemu = ["qemu-aarch64", "-L", str(self.root(core)), "-cpu", TARGETS[self.target][0]]
        plugin = ["-plugin", str(self.work / "blocks.so"), "-d", "plugin", "-D", str(log)]
        host = self.on_host()
        error = self.error(np.frombuffer(call(*qemu, *plugin, *program), host.dtype))
        if not error < WRONG * self.error(host) + ROUNDING:
            sys.exit(f"{self.folder}: {program[0]} is off by {error:.1e}")
        return arm_pipeline.read_blocks(log)

    def hardwire(self, command: Path, runner: Path, precision: str) -> list[arm_pipeline.Block]:
        plan, options = (
            self.work / "model.plan",
            ["--target", self.target, "--precision", precision],
        )
        call(command, "build", self.folder, "--out", plan, *options)
        return self.blocks(TARGETS[self.target][1][0], runner, plan, *self.input_files())

    def onnx_runtime(self, core: str) -> list[arm_pipeline.Block]:
        model = self.folder / "model.onnx"
        graph = onnx.load(model, load_external_data=False).graph
        size = onnx.numpy_helper.to_array(self.stored("output")[0]).nbytes
        line: list[object] = [model, graph.output[0].name, size]
        inputs = zip(graph.input, self.input_files(), self.stored("input"), strict=False)
        for port, file, tensor in inputs:
            line += [port.name, file, tensor.data_type, len(tensor.dims), *tensor.dims]
        return self.blocks(core, self.work / "onnx_runtime", *map(str, line))


def millions(runs: dict[str, list[arm_pipeline.Block]]) -> list[float]:
    """The fewest instructions of the runs on some cores, and then the cycles of each."""
    fewest = min(sum(block.instructions for block in blocks) for blocks in runs.values())
    cycles = (arm_pipeline.whole_run(blocks, core) for core, blocks in runs.items())
    return [count / 1e6 for count in (fewest, *cycles)]


def main() -> None:
    built = HERE.parent / "target"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="of export_zoo.py or quantise_zoo.py")
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=["neondot"])
    parser.add_argument("--precision", default="f32", help="Hardwire's; the peer keeps the file's")
    parser.add_argument("--loops", type=int, help="prints this many of Hardwire's hottest blocks")
    parser.add_argument("--hardwire", type=Path, default=built / "release/hardwire")
    parser.add_argument("--runner", type=Path, default=built / BOARD / "release/examples/counted")
    parser.add_argument("--work", type=Path, default=built / "compare_arm")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    build_tools(arguments.work)
    if not arguments.loops:
        print(
            "| model | target | millions of | Hardwire | ONNX Runtime | ONNX Runtime / Hardwire |"
        )
        print("|---|---|---|--:|--:|--:|")
    for job in (
        Job(it, to, arguments.work) for it in arguments.folders for to in arguments.targets
    ):
        cores = TARGETS[job.target][1]
        own = job.hardwire(arguments.hardwire, arguments.runner, arguments.precision)
        if arguments.loops:
            print(arm_pipeline.hottest(own, cores, arguments.loops))
            continue
        names = ["instructions", *(f"cycles, {core}" for core in cores)]
        peer = {core: job.onnx_runtime(core) for core in cores}
        rows = zip(names, millions(dict.fromkeys(cores, own)), millions(peer), strict=True)
        for name, ours, theirs in rows:
            cells = f"{name} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.2f}"
            print(f"| {job.folder.name} | {job.target} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
