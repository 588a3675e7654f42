"""Compile models for every AMD target, and check their product and attention kernels.

    python tools/amd-sim/check_kernels.py HARDWIRE MODEL... [--precision f16] [--target GFX]

Each such kernel must spill no register, use no scratch memory, and hold MFMA or WMMA instructions.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

TARGETS = ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1151", "gfx1201"]
OBJDUMP = os.environ.get("AMD_SIM_OBJDUMP", "llvm-objdump-22")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def check(hardwire: Path, model: Path, target: str, precision: str) -> bool:
    """Prints one line for the model, and one for each kernel at fault."""
    instruction = "v_mfma_" if target.startswith("gfx9") else "v_wmma_"
    # RDNA's matrix cores do not take f32.
    needs_cores = precision != "f32" or instruction == "v_mfma_"
    with tempfile.TemporaryDirectory() as folder:
        options = ["--target", target, "--precision", precision, "--json", "--kernels", folder]
        steps = json.loads(output_of(hardwire, "inspect", model, *options))["steps"]
        files = [Path(folder, f"step_{at}.elf") for at in range(len(steps))]
        kernels = {
            file.read_bytes(): (file, step)
            for file, step in zip(files, steps, strict=True)
            if step["kernel"] in ("product", "flash_attention")
        }
        faults = []
        for file, step in kernels.values():
            if step["spilled_registers"] or step["scratch_bytes"]:
                faults.append(f"{step['id']} spills")
            if needs_cores and instruction not in output_of(OBJDUMP, "-d", file):
                faults.append(f"{step['id']} has no {instruction}")
    registers = max((step["registers"] for _, step in kernels.values()), default=0)
    summary = f"{model.name} on {target}: {len(kernels)} kernels, at most {registers} registers"
    print(
        "FAIL" if faults else "ok  ", summary, *(f"\n     {fault}" for fault in faults), flush=True
    )
    return not faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hardwire", type=Path, help="the command's binary")
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--precision", default="f16")
    parser.add_argument("--target", action="append", choices=TARGETS, help="by default, all")
    args = parser.parse_args()
    pairs = [(model, target) for target in args.target or TARGETS for model in args.models]
    results = [check(args.hardwire, model, target, args.precision) for model, target in pairs]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
