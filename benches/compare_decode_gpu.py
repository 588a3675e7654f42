"""Time one token of Llama-shaped decoders on an NVIDIA GPU, beside torch.compile.

    python3 benches/compare_decode_gpu.py --hardwire target/release/hardwire

Every time is the median of single graph replays at batch 1, by device events. Hardwire runs a saved
plan whose cache has room for `bound` tokens; PyTorch's has room for the context alone, and it runs
only the 16-bit shapes. The caches start as zeros. `of nominal` is the bytes of the weights that a
token reads, over its time and the memory's nominal bandwidth. An error is the relative L2 distance
of the logits from those in f32. Weights are seeded, so nothing is downloaded. It needs torch and
onnx.
"""

import argparse
import json
import multiprocessing
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import onnx
import torch
from decoders import SHAPES, Decoder, as_onnx, cache_names, seeded, store
from gpu_peers import REPLAYS, distance, replay

TOKEN = 7
LARGEST_BOUND = 8192
# The shape, the tokens in the context with the new one, and the bound.
CASES = [
    ("135m", 512, 8192),
    ("135m", 64, 8192),
    ("135m", 64, 256),
    ("1b", 128, 8192),
    ("1b", 4096, 8192),
    ("8b", 128, 8192),
    ("8b", 4096, 8192),
]
# Those that PyTorch runs too.
RACED = [("135m", 512), ("1b", 128), ("1b", 4096)]


def call(*words: str | Path) -> str:
    return subprocess.run(
        list(map(str, words)), check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def build(command: str, name: str, folder: Path) -> None:
    """Leaves a shape's plan for each of its bounds."""
    shape, target = SHAPES[name], "sm_{}{}".format(*torch.cuda.get_device_capability())
    with (folder / f"{name}.data").open("wb") as file:
        weights = store(seeded(shape, LARGEST_BOUND), file)
    states = [f"--state={cache}={cache}.next" for cache in cache_names(shape)]
    for bound in {bound for other, _, bound in CASES if other == name}:
        model = folder / f"{name}-{bound}.onnx"
        onnx.save(as_onnx(shape, weights, bound), model)
        call(
            command,
            "build",
            model,
            *states,
            "--target",
            target,
            "--out",
            model.with_suffix(".plan"),
        )


def inputs(context: int) -> list[torch.Tensor]:
    return [torch.tensor([number], device="cuda") for number in (TOKEN, context - 1)]


def decoder(name: str, context: int, dtype: torch.dtype) -> Decoder:
    return Decoder(SHAPES[name], seeded(SHAPES[name], LARGEST_BOUND), context, dtype)


@torch.no_grad()
def run_peer(name: str, context: int, parent: Connection) -> None:
    """Compiles the step, then waits for its turn to time it."""
    options = {"coordinate_descent_tuning": True}
    step = decoder(name, context, torch.half).__call__
    run = partial(torch.compile(step, dynamic=False, options=options), *inputs(context))
    run()
    torch.cuda.synchronize()
    parent.send("ready")
    parent.send(replay(run, parent.recv(), slice(None)))


def run_own(command: str, plan: Path, context: int) -> tuple[float, float, np.ndarray]:
    """The time in µs, the same with the copies of the ports, and the logits."""
    np.savez(plan.with_suffix(".npz"), token=[TOKEN], position=[context - 1])
    words: list[str | Path] = [plan, "--input", plan.with_suffix(".npz")]
    report = json.loads(call(command, "bench", *words, "--json", "--runs", str(REPLAYS)))
    call(command, "run", *words, "--output-dir", plan.parent)
    logits = np.load(plan.parent / "output_0.npy")
    return 1e3 * report["median_ms"], 1e3 * report["wall_median_ms"], logits


def compare(args: argparse.Namespace, folder: Path) -> None:
    cases = [case for case in CASES if case[0] in args.models]
    steps = list(dict.fromkeys(case[:2] for case in cases))
    processes, pipes = multiprocessing.get_context("spawn"), {}
    for step in (step for step in steps if step in RACED and not args.alone):
        pipes[step], theirs = processes.Pipe()
        processes.Process(target=run_peer, args=(*step, theirs)).start()
        theirs.close()
    with ThreadPoolExecutor() as pool:
        builds = pool.map(partial(build, args.hardwire, folder=folder), args.models)
        expected = {it: decoder(*it, torch.float)(*inputs(it[1])).cpu().numpy() for it in steps}
        list(builds)
    torch.cuda.empty_cache()
    # Nothing is timed until the GPU is quiet.
    for pipe in pipes.values():
        pipe.recv()
    peers = {}
    for step, pipe in pipes.items():
        pipe.send(expected[step])
        peers[step] = pipe.recv()
    print(
        "| shape | bits | context | bound | compiled | Hardwire | speed-up | of nominal "
        "| with copies | error | peer's error |\n" + "|---" * 11 + "|"
    )
    for name, context, bound in cases:
        shape, peer = SHAPES[name], peers.get((name, context))
        time, wall, logits = run_own(args.hardwire, folder / f"{name}-{bound}.plan", context)
        share = shape.weight_bytes() / time / (1e3 * args.bandwidth)
        cells = [name, shape.bits, context, bound, peer and f"{peer.median_us:.0f}", f"{time:.0f}"]
        cells += [peer and f"{peer.median_us / time:.2f}", f"{share:.1%}", f"{wall:.0f}"]
        cells += [f"{distance(logits, expected[name, context]):.1e}", peer and f"{peer.error:.1e}"]
        print("|", " | ".join(str(cell or "") for cell in cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--hardwire", default="hardwire", help="the command")
    parser.add_argument("--models", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--bandwidth", type=float, default=3352, help="GB/s; an H100 SXM's")
    parser.add_argument("--alone", action="store_true", help="do not time PyTorch")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the files here")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; times in µs\n")
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        compare(args, folder)


if __name__ == "__main__":
    main()
