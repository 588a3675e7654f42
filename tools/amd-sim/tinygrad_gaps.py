"""What tinygrad's emulator lacks. `replay.py` supplies it, so it is not independently checked.

- Loads through a buffer resource on RDNA, and those of less than a word on CDNA.
- Invalidations of caches, which it does not have.
- `v_permlanex16_b32` with a literal, which it reads as a register.
- CDNA's flat accesses, whose unused field it takes for a base register.
- Room for idle lanes, which read LDS at whatever address they hold.
"""

import ctypes
import importlib
import mmap
from types import SimpleNamespace
from typing import Any

SIZES = {"U8": 1, "UBYTE": 1, "U16": 2, "B16": 2, "USHORT": 2, "SHORT": 2}
SIZES |= {"B32": 4, "B64": 8, "B96": 12, "B128": 16}
# The formats that have such instructions, by the bits that start them.
ENCODINGS = {"cdna": {0b111000: "MUBUF"}, "rdna3": {0b111000: "MUBUF"}}
ENCODINGS["rdna4"] = {0b110001: "VBUFFER", 0xEE: "VGLOBAL"}
# Operand codes, and the place of the program counter among the emulator's scalar registers.
LITERAL, FIRST_VECTOR, COUNTER = 255, 256, 256
NO_RESERVE = 0x4000
FLAT, NO_BASE = 0xDC000000, 0x7F << 16


def load(inst: Any, lanes: int, scalars: Any, vectors: Any) -> None:
    """A raw buffer gives zeros for each word that is out of its range."""
    parts = inst.op.name.split("_")
    size = next(SIZES[part] for part in parts if part in SIZES)
    resource = inst.rsrc if hasattr(inst, "rsrc") else inst.srsrc.offset
    base = scalars[resource] | (scalars[resource + 1] & 0xFFFF) << 32
    data, address = (it.offset - FIRST_VECTOR for it in (inst.vdata, inst.vaddr))
    active = scalars[126] | scalars[127] << 32
    for lane in (lane for lane in range(lanes) if active >> lane & 1):
        offset = inst.ioffset if hasattr(inst, "ioffset") else inst.offset
        offset += vectors[address * lanes + lane] if inst.offen else 0
        for word in range(-(-size // 4)):
            start, count, value = offset + 4 * word, min(size, 4), 0
            if start + count <= scalars[resource + 2]:
                stored = ctypes.string_at(base + scalars[inst.soffset.offset] + start, count)
                value = int.from_bytes(stored, "little")
            at = (data + word) * lanes + lane
            if "D16" in parts:
                old = vectors[at]
                value = old & 0xFFFF | value << 16 if "HI" in parts else old & 0xFFFF0000 | value
            vectors[at] = value


def missing_instruction(code: bytes, family: str) -> Any:
    if not (name := ENCODINGS[family].get(code[3] if code[3] == 0xEE else code[3] >> 2)):
        return None
    formats = importlib.import_module(f"tinygrad.runtime.autogen.amd.{family}.ins")
    inst, lanes = getattr(formats, name).from_bytes(code), 64 if family == "cdna" else 32
    is_load = "BUFFER_LOAD" in inst.op.name and not SIZES.keys().isdisjoint(inst.op.name.split("_"))

    if not is_load and not inst.op.name.endswith("INV"):
        return None

    def run(*files: ctypes.c_uint64) -> None:
        if is_load:
            load(
                inst,
                lanes,
                *(ctypes.cast(it.value, ctypes.POINTER(ctypes.c_uint32)) for it in files),
            )
        ctypes.c_uint64.from_address(files[0].value + 4 * COUNTER).value += inst.size()

    # The emulator takes this for a compiled instruction that uses both register files.
    return (SimpleNamespace(arg=SimpleNamespace(globals=[0, 1])), SimpleNamespace(fxn=run)), inst


def with_literal(compiled: Any, inst: Any, literal: int) -> Any:
    program, runtime = compiled

    def run(*files: ctypes.c_uint64) -> None:
        ctypes.c_uint32.from_address(files[0].value + 4 * LITERAL).value = literal
        runtime.fxn(*files)

    return (program, SimpleNamespace(fxn=run)), inst


def fill(emulator: Any) -> None:
    decode, allocate = emulator._decode_at, emulator.Buffer
    lds = mmap.mmap(-1, 1 << 33, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | NO_RESERVE)
    follows_memory = False

    def decode_at(address: int, family: str) -> Any:
        words = (ctypes.c_uint32 * 2).from_address(address)
        if family == "cdna" and words[0] & 0xFC00C000 == FLAT:
            words[1] |= NO_BASE
        code = ctypes.string_at(address, 16)
        if own := missing_instruction(code, family):
            return own
        name = emulator._op_name(emulator.decode_inst(code, family))
        if "WMMA" in name and name.endswith(("FP8", "BF8")):
            raise RuntimeError(f"it takes the factors of {name} for f16")
        compiled, inst = decode(address, family)
        if "PERMLANEX16" in name and inst.size() == 12:
            return with_literal(compiled, inst, int.from_bytes(code[8:12], "little"))
        return compiled, inst

    def buffer(*arguments: Any, options: Any = None) -> Any:
        """A launch allocates its LDS right after its view of all memory."""
        nonlocal follows_memory
        is_lds, follows_memory = follows_memory, options is not None
        if is_lds:
            start = ctypes.addressof(ctypes.c_char.from_buffer(lds))
            options = emulator.BufferSpec(external_ptr=start)
        return allocate(*arguments, options=options)

    # With vectors, the C that it writes for an integer MFMA does not compile.
    emulator.Device["CPU"].renderer.supports_float4 = False
    emulator._decode_at, emulator.Buffer = decode_at, buffer
