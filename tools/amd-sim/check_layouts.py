"""Check the simulator's matrix instructions against AMD's matrix instruction calculator.

    tools/amd-sim/run GFX python tools/amd-sim/check_layouts.py PATH/matrix_calculator.py

For each dense instruction with sums of 32 bits, it puts random matrices in the registers and lanes
that the calculator names, runs the instruction, and reads the product where the calculator says.
"""

import argparse
import ctypes
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

CHIP = os.environ.get("AMD_SIM_GPU", "")
LANES = 64 if CHIP.startswith("gfx9") else 32
RANDOM = np.random.default_rng(0)
KERNEL = """
template <int N> using Words = unsigned __attribute__((ext_vector_type(N)));
template <int N> struct Lane {{ typedef Words<N> Type; }};
template <> struct Lane<1> {{ typedef unsigned Type; }};
extern "C" __attribute__((global)) void multiply(Lane<{0}>::Type* a, Lane<{1}>::Type* b, Words<{2}>* c) {{
  unsigned lane = __builtin_amdgcn_workitem_id_x();
  asm("{3} %0, %1, %2, %0 {4}" : "+&v"(c[lane]) : "v"(a[lane]), "v"(b[lane]));
}}
"""  # noqa: E501

Numbers = NDArray[np.int64]


def calculate(calculator: Path, *arguments: str) -> str:
    # The calculator lacks CDNA 4, which keeps the instructions of CDNA 3.
    command = [sys.executable, str(calculator), "-a", CHIP.replace("gfx950", "gfx942"), *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def layout(calculator: Path, instruction: str, matrix: str) -> tuple[Numbers, Numbers]:
    """The row and the column of each element of each lane."""
    width = [] if LANES == 64 else ["-w", "32"]
    table = calculate(calculator, "-i", instruction, "-M", f"-{matrix}", "--csv", *width)
    lines = [line for line in table.splitlines() if re.match(r"\d+,", line)]
    places = np.array([re.findall(r"\[(\d+)\]\[(\d+)\]", line) for line in lines], np.int64)
    return places[..., 0], places[..., 1]


def encode(numbers: Numbers, dtype: str) -> bytes:
    """Numbers from -3 to 3, which every type holds."""
    if dtype in ("fp8", "bf8"):
        fraction = 3 if dtype == "fp8" else 2
        one = (1 << 6 - fraction) - 1 + (CHIP == "gfx942") << fraction
        codes = np.array([0, one, one + (1 << fraction), one + (3 << fraction - 1)])
        return bytes((codes[np.abs(numbers)] | (numbers < 0) << 7).astype(np.uint8).tobytes())
    if dtype == "bf16":
        return (numbers.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16).tobytes()
    types = {"f32": "f4", "f16": "f2", "i32": "i4", "i8": "i1", "iu8": "i1"}
    return numbers.astype(types[dtype]).tobytes()


def run(instruction: str, operands: list[bytes]) -> bytes:
    """The last operand after the instruction has run in the simulator."""
    signs = "neg_lo:[1,1,0]" if instruction.endswith("iu8") else ""
    source = KERNEL.format(*(len(it) // LANES // 4 for it in operands), instruction, signs)
    with tempfile.TemporaryDirectory() as folder:
        flags = "-x hip --cuda-device-only --no-gpu-bundle-output -nogpuinc -nogpulib -O2".split()
        clang = [os.environ.get("HARDWIRE_CLANG", "clang-22"), *flags, f"--offload-arch={CHIP}"]
        subprocess.run([*clang, "-", "-o", f"{folder}/kernel"], input=source.encode(), check=True)
        code = ctypes.create_string_buffer(Path(folder, "kernel").read_bytes())
    hip, size = ctypes.CDLL("libamdhip64.so"), ctypes.c_size_t
    module, function, *blocks = (ctypes.c_void_p() for _ in range(5))
    hip.hipModuleLoadData(ctypes.byref(module), code)
    hip.hipModuleGetFunction(ctypes.byref(function), module, b"multiply")
    for block, operand in zip(blocks, operands, strict=True):
        hip.hipHostMalloc(ctypes.byref(block), size(len(operand)), 0)
        ctypes.memmove(block, operand, len(operand))
    arguments = (ctypes.c_void_p * 3)(*map(ctypes.addressof, blocks))
    hip.hipModuleLaunchKernel(function, 1, 1, 1, LANES, 1, 1, 0, None, arguments, None)
    hip.hipStreamSynchronize(None)
    hip.hipModuleUnload(module)
    return ctypes.string_at(blocks[2], len(operands[2]))


def check(calculator: Path, instruction: str, total: str, factors: list[str]) -> bool:
    places = [layout(calculator, instruction, matrix) for matrix in "ABCD"]
    a, b, c = (RANDOM.integers(-3, 4, (it.max() + 1, to.max() + 1)) for it, to in places[:3])
    types = [factors[0], factors[-1], total]
    operands = [
        encode(it[at], dtype) for it, at, dtype in zip([a, b, c], places, types, strict=False)
    ]
    dtype = "f4" if total == "f32" else "i4"
    found = np.frombuffer(run(instruction, operands), dtype)
    return np.array_equal(found, (a @ b + c)[places[3]].ravel())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calculator", type=Path, help="AMD's matrix_calculator.py")
    calculator, results = parser.parse_args().calculator, []
    pattern = (
        r"v_(?:mfma|wmma)_([fi]32)_(16|32)x\d+x(\d+)_?((?:f32|b?f16|iu?8|[fb][pf]8_\w+?8))(?:_1k)?$"
    )
    for instruction in calculate(calculator, "-L").split():
        if not (parts := re.match(pattern, instruction)):
            continue
        total, side, depth, factors = parts.groups()
        # The shallower forms compute several blocks at once, and no kernel has them.
        if int(side) * int(depth) >= (64 if factors == "f32" else 256):
            results.append(check(calculator, instruction, total, factors.split("_")))
            print("ok  " if results[-1] else "FAIL", CHIP, instruction, flush=True)
    sys.exit(not results or not all(results))


if __name__ == "__main__":
    main()
