"""Counts the instructions of Hardwire and of CMSIS-NN on int8 .tflite files, as a Markdown table.

Both run in the same QEMU. CMSIS-NN is called directly, with no interpreter, and is built in each of
the ways below; a cell has its fewest instructions, and its least flash among those builds.
Instructions are not cycles.

It needs a checkout of CMSIS-NN, ai-edge-litert, qemu-system-arm, arm-none-eabi-gcc with newlib,
and clang for the Cortex-M55.
"""

import argparse
import dataclasses
import json
import math
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from cmsis_network import Codes, Network

HARNESS = Path(__file__).with_name("cmsis_harness.c")
LINK = ["-nostartfiles", "-Wl,--gc-sections,-z,noexecstack"]
COMMON = ["-mthumb", "-mfloat-abi=hard", "-ffunction-sections", "-fdata-sections", "-fshort-enums"]
TUNED = ["-DCMSIS_NN_USE_REQUANTIZE_INLINE_ASSEMBLY", "-DOPTIONAL_RESTRICT_KEYWORD=__restrict"]
GCC = "arm-none-eabi-gcc"


@dataclasses.dataclass
class Core:
    flags: list[str]
    board: str
    counter: int
    builds: list[list[str]]


def cores(clang: str) -> dict[str, Core]:
    newlib = run(GCC, "-print-file-name=../../../arm-none-eabi/include").strip()
    with_clang = [clang, "--target=arm-none-eabihf", "-isystem", newlib, "-O3", "-ffast-math"]
    return {
        "cortex-m4": Core(
            ["-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16"],
            "mps2-an386",
            0x40028018,
            [[GCC, "-Ofast", "-flto", *TUNED], [GCC, "-O2", "-flto", *TUNED]],
        ),
        "cortex-m55": Core(
            ["-mcpu=cortex-m55"], "mps3-an547", 0x59302018, [with_clang, [GCC, "-Ofast"]]
        ),
    }


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def sources(checkout: Path, text: str) -> list[Path]:
    """The files of the functions that a text names, and of those that they name."""
    files = {file.stem: file for file in checkout.glob("Source/*/*.c")}
    found, unread = set[str](), [text]
    while unread:
        for name in set(re.findall(r"(arm_\w+)\(", unread.pop())) & files.keys() - found:
            found.add(name)
            unread.append(files[name].read_text())
    sizes = [name for name in files if name.endswith("get_buffer_sizes_s8")]
    return [files[name] for name in sorted(found.union(sizes))]


def count_cmsis(checkout: Path, core: Core, source: str, cache: Path) -> tuple[int, int, Codes]:
    """The fewest instructions, the least flash and the outputs."""
    (cache / "network.c").write_text(source)
    results = []
    for index, build in enumerate(core.builds):
        flags = [*COMMON, *core.flags, f"-I{checkout / 'Include'}", f"-DCOUNTER={core.counter}"]
        objects = []
        for file in [HARNESS, cache / "network.c", *sources(checkout, source)]:
            objects.append(cache / f"{core.board}-{index}-{file.stem}.o")
            if file.parent == cache or not objects[-1].exists():
                run(*build, *flags, "-w", "-c", file, "-o", objects[-1])
        image = cache / "image"
        linker = build if build[0] == GCC else [GCC]
        run(*linker, *flags, "-w", *LINK, f"-T{HARNESS.with_suffix('.ld')}", *objects, "-o", image)
        options = ["-display", "none", "-nic", "none", "-semihosting", "-icount", "shift=7"]
        command = ["qemu-system-arm", "-M", core.board, *options, "-kernel", str(image)]
        printed = subprocess.run(command, check=True, capture_output=True).stdout
        ticks, known_ticks, known_length, input_bytes = np.frombuffer(printed[:16], np.uint32)
        instructions = round(int(ticks) / round(int(known_ticks) / int(known_length), 2))
        flash = int(run("arm-none-eabi-size", image).split()[6]) - int(input_bytes)
        results.append((instructions, flash, np.frombuffer(printed[16:], np.int8)))
    return min(it[0] for it in results), min(it[1] for it in results), results[0][2]


def litert(model: Path) -> tuple[Codes, Codes]:
    """A seeded input, and what the reference kernels make of it."""
    kernels = OpResolverType.BUILTIN_REF
    interpreter = Interpreter(str(model), experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    [port], [result] = interpreter.get_input_details(), interpreter.get_output_details()
    codes = np.random.default_rng(0).integers(-128, 128, port["shape"], dtype=np.int8)
    interpreter.set_tensor(port["index"], codes)
    interpreter.invoke()
    return codes, interpreter.get_tensor(result["index"]).ravel()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="of ARM-software/CMSIS-NN")
    parser.add_argument("models", type=Path, nargs="+", metavar="model.tflite")
    parser.add_argument("--hardwire", default="target/release/hardwire")
    parser.add_argument("--clang", default="clang")
    parser.add_argument("--runs", default="10", help="on which the core must equal the host")
    args = parser.parse_args()

    print("| core | model | Hardwire | CMSIS-NN | ratio | flash | CMSIS-NN's | arena | stack |")
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as cache:
        for name, core in cores(args.clang).items():
            ratios = []
            for model in args.models:
                codes, expected = litert(model)
                source = Network(model, has_helium=name == "cortex-m55").source(codes)
                theirs, flash, outputs = count_cmsis(args.checkout, core, source, Path(cache))
                # Its fully connected layers round twice, and a softmax magnifies that.
                if np.abs(outputs.astype(int) - expected).max() > 16:
                    raise SystemExit(f"CMSIS-NN gives {outputs} for {model}, not {expected}")
                options = ["--target", name, "--runs", args.runs, "--json"]
                ours = json.loads(run(args.hardwire, "bench", model, *options))
                ratios.append(theirs / ours["instructions"])
                counts = f"{ours['instructions']:,} | {theirs:,} | {ratios[-1]:.2f}"
                sizes = [ours["flash_bytes"], flash, ours["arena_bytes"], ours["stack_bytes"]]
                cells = " | ".join(f"{size:,}" for size in sizes)
                print(f"| {name} | {model.stem} | {counts} | {cells} |", flush=True)
            mean = math.prod(ratios) ** (1 / len(ratios))
            print(f"| {name} | geometric mean | | | {mean:.2f} | | | | |")


if __name__ == "__main__":
    main()
