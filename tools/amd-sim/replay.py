"""Repeat the simulator's launches in tinygrad's emulator, and compare what the two wrote.

    AMD_SIM_TRACE=trace tools/amd-sim/run gfx1100 COMMAND...
    CC=clang-22 python tools/amd-sim/replay.py TINYGRAD trace

TINYGRAD is a checkout of tinygrad, whose emulator decodes the machine code itself, and takes most
instructions' meanings from the pseudocode in AMD's manuals.
"""

import argparse
import ctypes
import importlib
import json
import mmap
import re
import struct
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import tinygrad_gaps
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
FAMILIES = {"gfx9": "cdna", "gfx11": "rdna3", "gfx12": "rdna4"}
# The two differ in the order of matrix sums, and in the last bits of the fast functions.
TOLERANCES = {"f32": 1e-5, "f16": 2e-3, "bf16": 1.6e-2}


class Block:
    """Memory at a page boundary, with room for the words that the emulator reads past its end."""

    def __init__(self, contents: bytes) -> None:
        self.pages = mmap.mmap(-1, len(contents) + mmap.PAGESIZE)
        self.pages.write(contents)
        self.bytes = np.frombuffer(self.pages, np.uint8, len(contents))
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.pages))


def halves(address: int) -> list[int]:
    return [address & 0xFFFFFFFF, address >> 32]


def descriptor_of(sections: list[Any], kernel: str) -> int:
    """The address of a kernel's descriptor."""
    contents = {section.name: section.content for section in sections}
    for name, _, _, _, address, _ in struct.iter_unpack("<IBBHQQ", contents[".dynsym"]):
        if contents[".dynstr"][name:].startswith(f"{kernel}.kd\0".encode()):
            return int(address)
    raise LookupError(f"the object has no kernel {kernel}")


def emulate(emulator: Any, folder: Path, launch: dict[str, Any]) -> dict[int, Bytes]:
    """Each block after the launch."""
    blocks = {at: Block((folder / f"{at}.before").read_bytes()) for at in launch["blocks"]}

    def moved(pointer: int) -> int:
        inside = (at for at, block in blocks.items() if 0 <= pointer - at < len(block.bytes))
        return next((pointer - at + blocks[at].address for at in inside), pointer)

    given = bytes.fromhex(launch["arguments"])
    words = (int.from_bytes(given[at : at + 8], "little") for at in range(0, len(given), 8))
    arguments = Block(b"".join(moved(word).to_bytes(8, "little") for word in words))
    loader = importlib.import_module("tinygrad.runtime.support.elf")
    image, sections, _ = loader.elf_loader((folder / "object.elf").read_bytes())
    code, descriptor = Block(bytes(image)), descriptor_of(sections, launch["kernel"])
    scratch, entry, rsrc2, wanted = struct.unpack_from("<4xI8xq28xIH", image, descriptor)
    # The buffer of scratch memory, the packet, the queue and the arguments, if it wants them.
    packet = Block(struct.pack("<4x3H54x", launch["threads"], 1, 1))
    offered = [[0] * 4, halves(packet.address), [0, 0], halves(arguments.address)]
    registers = [word for bit, words in enumerate(offered) if wanted >> bit & 1 for word in words]
    # The driver fills this field in. The emulator has it in units of 512 bytes.
    rsrc2 |= -(-launch["lds"] // 512) << 15
    family = next(it for start, it in FAMILIES.items() if launch["chip"].startswith(start))
    start_wave = emulator._init_wave
    try:
        for group in launch["groups"]:
            emulator._init_wave = lambda *it, x=group: start_wave(*it[:10], x, *it[11:])
            grid = [1, 1, 1, launch["threads"], 1, 1]
            first = code.address + descriptor + entry
            emulator.run_asm(
                first, len(image), *grid, arguments.address, rsrc2, scratch, family, registers
            )
    finally:
        emulator._init_wave = start_wave
    return {at: block.bytes.copy() for at, block in blocks.items()}


def as_floats(words: NDArray[np.uint32], dtype: str) -> NDArray[np.float64]:
    halves = words.view(np.uint16)
    views: dict[str, NDArray[Any]] = {
        "f32": words.view(np.float32),
        "f16": halves.view(np.float16),
        "bf16": (halves.astype(np.uint32) << 16).view(np.float32),
    }
    with np.errstate(invalid="ignore"):
        return views[dtype].astype(np.float64)


def verdict(before: Bytes, ours: Bytes, theirs: Bytes) -> str:
    """Compares the words that either changed. Small integers are no floats, and must be equal."""
    old, a, b = (it[: len(it) // 4 * 4].view(np.uint32) for it in (before, ours, theirs))
    if np.array_equal(ours, theirs):
        return "equal"
    changed = (a != old) | (b != old)
    for dtype, tolerance in TOLERANCES.items():
        x, y = as_floats(a[changed], dtype), as_floats(b[changed], dtype)
        largest = np.abs(x[np.isfinite(x)]).max(initial=0)
        if 1e-3 < largest < 1e6 and np.allclose(x, y, 0, tolerance * largest, equal_nan=True):
            return "within rounding"
    return f"DIFFERENT: {np.count_nonzero(a != b)} of {np.count_nonzero(changed)} words"


def replay(emulator: Any, folder: Path) -> str:
    launch = json.loads((folder / "launch.json").read_text())
    try:
        theirs = emulate(emulator, folder, launch)
    except (RuntimeError, ValueError) as error:
        return "not emulated: " + re.sub(r"\(.*", "", str(error).removeprefix("[emu] "))

    def recorded(when: str) -> Bytes:
        return np.concatenate([np.fromfile(folder / f"{at}.{when}", np.uint8) for at in theirs])

    return verdict(recorded("before"), recorded("after"), np.concatenate(list(theirs.values())))


def load(tinygrad: Path) -> Any:
    sys.path.insert(0, str(tinygrad))
    emulator = importlib.import_module("test.mockgpu.amd.emu")
    tinygrad_gaps.fill(emulator)
    return emulator


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tinygrad", type=Path, help="a checkout of tinygrad")
    parser.add_argument("trace", type=Path, help="the folder that AMD_SIM_TRACE named")
    args = parser.parse_args()
    emulator = load(args.tinygrad)
    counts: Counter[tuple[str, str]] = Counter()
    for folder in sorted(args.trace.iterdir()):
        outcome = replay(emulator, folder)
        print(folder.name, outcome, flush=True)
        counts[folder.name.partition("-")[0], outcome.partition(":")[0]] += 1
    for (chip, outcome), count in sorted(counts.items()):
        print(f"{chip}: {count} {outcome}")
    sys.exit(not counts or any(outcome == "DIFFERENT" for _, outcome in counts))


if __name__ == "__main__":
    main()
