"""Builds each model folder into a plain release binary, and prints what that binary costs.

The time is from the start of the process to its first result, with the file in the page cache.
Beside it stand one later inference, and the time that the quicker of ONNX Runtime and OpenVINO
takes to load the model and run it once. Memory and size are given beyond the packed weights and,
for memory, the arena. Linux only. The model must have fixed shapes.
"""

import argparse
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

from compare_cpu import Job, onnx_runtime, open_vino

ROOT = Path(__file__).resolve().parent.parent
LAUNCHES = 15
MANIFEST = """\
[package]
name = "start-up"
edition = "2024"

[dependencies]
hardwire = {{ path = {root} }}

[profile.release]
strip = true

[workspace]
"""
PROGRAM = """\
#[hardwire::model(onnx = "model.onnx")]
mod net {}

fn main() {
    let (mut model, input) = (net::Model::boxed(), net::Input::boxed());
    std::hint::black_box(model.run(&input));
    println!("{} {}", net::WEIGHT_BYTES, net::ARENA_BYTES);
    let started = std::time::Instant::now();
    std::hint::black_box(model.run(&input));
    println!("{}", started.elapsed().as_nanos() as usize);
    print!("{}", std::fs::read_to_string("/proc/self/status").unwrap_or_default());
}
"""


def build(folder: Path) -> Path:
    crate = ROOT / "target/start-up"
    (crate / "src").mkdir(parents=True, exist_ok=True)
    (crate / "Cargo.toml").write_text(MANIFEST.format(root=json.dumps(str(ROOT))))
    (crate / "src/main.rs").write_text(PROGRAM)
    shutil.copy(ROOT / "Cargo.lock", crate)
    shutil.copy(folder / "model.onnx", crate)
    environment = os.environ | {"CARGO_TARGET_DIR": str(crate / "target")}
    subprocess.run(["cargo", "build", "-q", "--release"], cwd=crate, env=environment, check=True)
    return crate / "target/release/start-up"


def launch(binary: Path) -> tuple[float, float, int, int]:
    """Milliseconds to the first result and for the second, spare memory, and the weights' bytes."""
    started = time.perf_counter()
    with subprocess.Popen([binary], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        weights, arena = map(int, process.stdout.readline().split())
        first = 1e3 * (time.perf_counter() - started)
        second = int(process.stdout.readline()) / 1e6
        peak = 1024 * int(process.stdout.read().split("VmHWM:")[1].split()[0])
    return first, second, peak - weights - arena, weights


def peers_load(folder: Path) -> float:
    times = []
    for load in 2 * (onnx_runtime, open_vino):
        started = time.perf_counter()
        load(Job(folder, threads=1, seconds=0, precision="f32"))()
        times.append(1e3 * (time.perf_counter() - started))
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="as export_zoo.py writes them")
    folders = parser.parse_args().folders
    print("| model | first result, ms | one inference, ms | peers' load, ms | memory | size |")
    print("|---|--:|--:|--:|--:|--:|")
    for folder in folders:
        binary = build(folder)
        firsts, seconds, spare, weights = zip(
            *(launch(binary) for _ in range(LAUNCHES)), strict=True
        )
        times = f"{min(firsts):.3g} | {min(seconds):.3g} | {peers_load(folder):.0f}"
        sizes = (
            f"{max(spare) / 2**20:+.1f} MiB | {(binary.stat().st_size - weights[0]) >> 10:+} KiB"
        )
        print(f"| {folder.name} | {times} | {sizes} |", flush=True)


if __name__ == "__main__":
    main()
