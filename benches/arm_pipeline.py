"""Passes the basic blocks that an AArch64 program ran through llvm-mca's models of some cores.

A model has no caches and no branch predictor, so its cycles are not timings.
"""

import json
import re
import subprocess
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

FEATURES = "--mattr=+dotprod,+i8mm,+bf16,+fullfp16,+fp16fml,+rdm,+lse,+rcpc"
TURNS = 12
BRANCHES = 0b101
"""The class of an instruction, in its bits 26 to 28."""
MODELLED = 0.98
"""The share of a run's instructions that is modelled. The rest is taken to be as fast."""
PRODUCTS = {
    r"fmla\s.*\.4s": 4,
    r"fmlal2?\s": 4,
    r"[su]m(ul|la|ls)l2?\s.*\.4s": 4,
    r"[su]m(ul|la|ls)l2?\s.*\.8h,.*b": 8,
    r"fmla\s.*\.8h": 8,
    r"(s|u|us)dot\s": 16,
    r"bfmmla\s": 16,
    r"(s|u|us)mmla\s": 32,
}
"""The multiplications of each instruction."""


@dataclass(frozen=True)
class Block:
    count: int
    address: int
    code: tuple[int, ...]

    @property
    def instructions(self) -> int:
        return self.count * len(self.code)

    @property
    def is_loop(self) -> bool:
        """Whether it ends in a conditional branch to its own start."""
        last = self.code[-1]
        is_branch = last >> 24 == 0x54 or last >> 25 & 0x3F == 0x1A
        return is_branch and last >> 5 & 0x7FFFF == (1 - len(self.code)) & 0x7FFFF


def read_blocks(log: Path) -> list[Block]:
    """What arm/blocks.c logged, those with the most instructions first.

    QEMU also ends a block that grows long or meets a new page. Such pieces are joined again.
    """
    counts, pieces = Counter[int](), {}
    for count, start, *words in (line.split() for line in log.read_text().splitlines()):
        counts[int(start, 16)] += int(count)
        pieces[int(start, 16)] = tuple(int(word, 16) for word in words)
    blocks = []
    for address, code in sorted(pieces.items()):
        while code[-1] >> 26 & 7 != BRANCHES and (rest := address + 4 * len(code)) in pieces:
            counts[rest] -= counts[address]
            code += pieces[rest]
        if counts[address] > 0:
            blocks.append(Block(counts[address], address, code))
    return sorted(blocks, key=lambda block: -block.instructions)


def llvm(tool: str, text: str, *options: str) -> str:
    line = [f"{tool}-22", FEATURES, *options]
    return subprocess.run(line, input=text, capture_output=True, text=True, check=True).stdout


def disassemble(blocks: Sequence[Block]) -> list[list[str]]:
    words = (word.to_bytes(4, "little") for block in blocks for word in block.code)
    text = "\n".join(" ".join(map(hex, word)) for word in words)
    lines = llvm("llvm-mc", text, "--triple=aarch64", "--disassemble").splitlines()
    code = (line.split("//")[0].strip() for line in lines)
    instructions = (line for line in code if line and not line.startswith("."))
    return [[next(instructions) for _ in block.code] for block in blocks]


def cycles(blocks: Sequence[Block], core: str) -> list[float]:
    """Of one turn of each. What is no loop may overlap with its neighbours, out of order."""
    # The model takes a call to last 100 cycles.
    listings = ("\n".join(listing) for listing in disassemble(blocks))
    regions = (re.sub(r"^blr?\s.*", "nop", listing, flags=re.M) for listing in listings)
    text = "".join(f"# LLVM-MCA-BEGIN\n{region}\n# LLVM-MCA-END\n" for region in regions)
    options = ["--mtriple=aarch64", f"--mcpu={core}", f"--iterations={TURNS}", "--json"]
    views = ["--instruction-info=false", "--resource-pressure=false"]
    report = json.loads(llvm("llvm-mca", text, *options, *views))
    in_order = core in ("cortex-a53", "cortex-a55")
    summaries = (region["SummaryView"] for region in report["CodeRegions"])
    return [
        summary["TotalCycles"] / TURNS if block.is_loop or in_order else summary["BlockRThroughput"]
        for block, summary in zip(blocks, summaries, strict=True)
    ]


def whole_run(blocks: Sequence[Block], core: str) -> float:
    """The cycles of all the blocks, which are in the order of `read_blocks`."""
    total, covered, hot = sum(block.instructions for block in blocks), 0, []
    for block in blocks:
        hot.append(block)
        covered += block.instructions
        if covered >= MODELLED * total:
            break
    each = zip(hot, cycles(hot, core), strict=True)
    return sum(block.count * turn for block, turn in each) * total / covered


def hottest(blocks: Sequence[Block], cores: Sequence[str], count: int) -> str:
    """The code of the first blocks, each with its multiplications in a cycle of each core."""
    total, hot = sum(block.instructions for block in blocks), blocks[:count]
    turns = zip(*(cycles(hot, core) for core in cores), strict=True)
    lines = []
    for block, listing, turn in zip(hot, disassemble(hot), turns, strict=True):
        products = sum(
            size for pattern, size in PRODUCTS.items() for it in listing if re.match(pattern, it)
        )
        rates = (
            f"{core}: {own:.0f} cycles, {products / own:.1f} a cycle"
            for core, own in zip(cores, turn, strict=True)
        )
        share = f"{block.instructions / total:.1%} at {block.address:x}"
        lines.append(
            f"{share}, {len(listing)} instructions, {products} products; {'; '.join(rates)}"
        )
        lines.extend(f"    {instruction}" for instruction in listing)
    return "\n".join(lines)
