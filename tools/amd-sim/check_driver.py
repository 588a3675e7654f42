"""Check what the runtime and the simulator take HIP to be, against ROCm's headers and library.

    python tools/amd-sim/check_driver.py HARDWIRE ROOT

ROOT holds `include/hip`, and the library somewhere under `lib`, as `/opt/rocm` and `/usr` do. This
builds a stand-in from those headers, so it needs no GPU.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
RUNTIME = "".join(path.read_text() for path in sorted(REPOSITORY.glob("runtime/src/gpu/*.rs")))
STATUSES = (REPOSITORY / "tools/amd-sim/src/hip/status.rs").read_text()

# The runtime's constants and variants, by their names there and in HIP.
CONSTANTS = {
    "MAPPED": "hipHostMallocMapped",
    "NON_BLOCKING": "hipStreamNonBlocking",
    "DISABLE_TIMING": "hipEventDisableTiming",
    "THREAD_LOCAL": "hipStreamCaptureModeThreadLocal",
    "HEAP_LIMIT": "hipLimitMallocHeapSize",
    "NOT_READY": "hipErrorNotReady",
    "MAP_HOST": "hipDeviceMapHost",
    # ROCm 5.2 has 0x16 here, which holds two of the flags for waiting.
    "RESIZE_LOCAL_TO_MAX": "(hipDeviceLmemResizeToMax & ~hipDeviceScheduleMask)",
    "Auto": "hipDeviceScheduleAuto",
    "Spin": "hipDeviceScheduleSpin",
    "Yield": "hipDeviceScheduleYield",
    "Block": "hipDeviceScheduleBlockingSync",
    "Shared": "hipFuncCachePreferShared",
    "L1": "hipFuncCachePreferL1",
    "Equal": "hipFuncCachePreferEqual",
    "FourBytes": "hipSharedMemBankSizeFourByte",
    "EightBytes": "hipSharedMemBankSizeEightByte",
}
# What `hardwire devices` prints, and the attributes that it must have come from.
NUMBERS = {
    "max_threads_per_block": "MaxThreadsPerBlock",
    "max_block_size": "MaxBlockDimX MaxBlockDimY MaxBlockDimZ",
    "max_grid_size": "MaxGridDimX MaxGridDimY MaxGridDimZ",
    "shared_bytes_per_block": "MaxSharedMemoryPerBlock",
    "constant_bytes": "TotalConstantMemory",
    "warp_size": "WarpSize",
    "registers_per_block": "MaxRegistersPerBlock",
    "clock_khz": "ClockRate",
    "memory_clock_khz": "MemoryClockRate",
    "memory_bus_bits": "MemoryBusWidth",
    "multiprocessors": "MultiprocessorCount",
    "threads_per_multiprocessor": "MaxThreadsPerMultiProcessor",
    "shared_bytes_per_multiprocessor": "MaxSharedMemoryPerMultiprocessor",
    "l2_bytes": "L2CacheSize",
    "compute_capability": "ComputeCapabilityMajor ComputeCapabilityMinor",
    "pci": "PciDomainID PciBusId PciDeviceId",
}
FLAGS = {
    "concurrent_kernels": "ConcurrentKernels",
    "multi_gpu_board": "IsMultiGpuBoard",
    "integrated": "Integrated",
    "cooperative_launch": "CooperativeLaunch",
    "cooperative_multi_device_launch": "CooperativeMultiDeviceLaunch",
}
# Device N has only flag N, and each number is its place in the list. The architecture is where the
# unversioned function puts it, which is in the oldest layout.
STAND_IN = """
#include <string.h>
#include <hip/hip_runtime_api.h>
#ifdef hipGetDeviceProperties
#undef hipGetDeviceProperties
#include <hip/hip_deprecated.h>
typedef hipDeviceProp_tR0000 Properties;
extern hipError_t hipGetDeviceProperties(Properties*, int);
#else
typedef hipDeviceProp_t Properties;
#endif
_Static_assert(sizeof(Properties) <= 4096 && sizeof(hipDeviceProp_t) <= 4096, "the properties fit");
_Static_assert(hipErrorNoDevice == 100 && hipErrorInvalidDevice == 101, "no device");
hipError_t hipGetDeviceCount(int* count) { *count = FLAG_COUNT; return hipSuccess; }
hipError_t hipGetDeviceProperties(Properties* out, int device) {
  memset(out, 0x55, sizeof *out);
  strcpy(out->name, "gfx in a name");
  strcpy(out->gcnArchName, "gfx942:sramecc+:xnack-");
  return hipSuccess;
}
hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t which, int device) {
  switch (which) {
    case hipDeviceAttributeComputeMode: *value = hipComputeModeProhibited; return hipSuccess;
    CASES
    default: return hipErrorInvalidValue;
  }
}
"""
SIGNATURES = """
#include <hip/hip_runtime_api.h>
#undef hipGetDeviceProperties
template <int... SIZES> struct Takes {
  template <class... P> static constexpr bool as(hipError_t (*)(P...)) {
    const int ours[] = {SIZES..., 0}, theirs[] = {int(sizeof(P))..., 0};
    bool same = sizeof...(P) == sizeof...(SIZES) && sizeof(hipError_t) == 4;
    for (unsigned at = 0; same && at < sizeof...(P); at++) same = ours[at] == theirs[at];
    return same;
  }
};
"""


def functions() -> dict[str, list[int]]:
    """The size of each parameter of each function in the runtime's table."""
    sizes = {"u8": 1, "u32": 4, "i32": 4}
    rows = re.findall(r'/ "(hip\w+)"\s*\(([^)]*)\);', RUNTIME)
    return {
        name: [sizes.get(it.partition(":")[2].strip(), 8) for it in parameters.split(",")]
        for name, parameters in rows
    }


def assertions() -> str:
    lines = []
    for ours, theirs in CONSTANTS.items():
        for value in re.findall(rf"\b{ours}(?:: [iu]32)? = (\w+)[;,]", RUNTIME) or ["absent"]:
            lines.append(f'static_assert({theirs} == {value}, "{ours}");')
    for name, code in re.findall(r"(\w+) = (\d+), c", STATUSES):
        name = re.sub("^Capture", "StreamCapture", name)
        lines.append(f'static_assert(hipError{name} == {code}, "{name}");')
    for name, sizes in functions().items():
        # The headers' templates and macros hide these two behind other types.
        if name not in ("hipGetDeviceProperties",):
            takes = f"Takes<{', '.join(map(str, sizes))}>"
            lines.append(f'static_assert({takes}::as({name}), "{name}");')
    return "\n".join(lines)


def build_stand_in(root: Path, folder: Path, numbers: list[str]) -> None:
    flags = ["-D__HIP_PLATFORM_AMD__", "-D__HIP_DISABLE_CPP_FUNCTIONS__", "-w"]
    (folder / "hip").symlink_to(root / "include/hip")
    flags += ["-I", str(folder), "-idirafter", str(root / "include")]
    checker = ["c++", *flags, "-std=c++17", "-fsyntax-only", "-x", "c++", "-"]
    subprocess.run(checker, input=SIGNATURES + assertions(), text=True, check=True)
    values = [
        *enumerate(numbers, 1),
        *((f"device == {at}", it) for at, it in enumerate(FLAGS.values())),
    ]
    cases = (f"case hipDeviceAttribute{name}: *value = {it}; return 0;" for it, name in values)
    source = STAND_IN.replace("CASES", "\n".join(cases)).replace("FLAG_COUNT", str(len(FLAGS)))
    others = (name for name in [*functions(), "hipGetErrorString"] if f"{name}(" not in source)
    (folder / "others.c").write_text("".join(f"int {it}(void) {{ return 0; }}\n" for it in others))
    (folder / "device.c").write_text(source)
    compiler = ["cc", *flags, "-shared", "device.c", "others.c", "-o", "libamdhip64.so.8"]
    subprocess.run(compiler, cwd=folder, check=True)


def attribute_faults(hardwire: Path, root: Path) -> list[str]:
    numbers = " ".join(NUMBERS.values()).split()
    with tempfile.TemporaryDirectory() as folder:
        build_stand_in(root, Path(folder), numbers)
        settings = {**os.environ, "LD_LIBRARY_PATH": folder, "HARDWIRE_GPU": "amd", "ROCM_PATH": ""}
        gpus = json.loads(subprocess.check_output([hardwire, "devices", "--json"], env=settings))
    shapes = {"compute_capability": "{}.{}", "pci": "{:04x}:{:02x}:{:02x}"}
    expected: dict[str, object] = {"architecture": "gfx942", "compute_mode": "prohibited"}
    for field, names in NUMBERS.items():
        values = [numbers.index(name) + 1 for name in names.split()]
        listed = values if len(values) > 1 else values[0]
        expected[field] = shapes[field].format(*values) if field in shapes else listed
    faults = []
    for gpu, own in zip(gpus, FLAGS, strict=True):
        wanted = expected | {flag: flag == own for flag in FLAGS}
        faults += [f"{key} is {gpu[key]}, not {it}" for key, it in wanted.items() if gpu[key] != it]
    return sorted(set(faults))


def symbol_faults(library: Path) -> list[str]:
    """`dlsym` finds a symbol that has no version, or the default one."""
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    found = set(re.findall(r" (\w+)(?:@@\S+)?$", listing, re.MULTILINE))
    return [f"{library} has no {name}" for name in functions() if name not in found]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hardwire", type=Path, help="the command's binary")
    parser.add_argument("root", type=Path, help="such as /opt/rocm or /usr")
    args = parser.parse_args()
    root = args.root.resolve()
    library = [*root.glob("lib/libamdhip64.so.?"), *root.glob("lib/*/libamdhip64.so.?")][0]
    faults = symbol_faults(library) + attribute_faults(args.hardwire.resolve(), root)
    summary = f"{library.resolve().name}: {len(functions())} functions, {len(faults)} faults"
    print(*faults, summary, sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
