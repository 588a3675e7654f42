"""Every code of the narrow types, and every value that decides a rounding, against ml_dtypes."""

from collections.abc import Iterator

import ml_dtypes
import numpy as np
from case import Array, Case, graph, node
from onnx import TensorProto, helper

EIGHT_BITS = ("FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ", "FLOAT8E8M0")
FEWER_BITS = {"FLOAT4E2M1": 4, "INT4": 4, "UINT4": 4, "INT2": 2, "UINT2": 2}


def sources(values: Array) -> Iterator[Array]:
    """All 16-bit floats, and in `f32` each tie between two values with its neighbours."""
    codes = np.arange(1 << 16, dtype=np.uint16)
    yield from (codes.view(np.float16), codes.view(ml_dtypes.bfloat16))
    finite = np.unique(values[np.isfinite(values)]).astype(np.float64)
    finite = np.append(finite, 2 * finite[-1] - finite[-2])
    ties = ((finite[1:] + finite[:-1]) / 2).astype(np.float32)
    near = np.concatenate([ties, np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf)])
    yield np.concatenate([near, -near])


def cases() -> Iterator[Case]:
    np.seterr(all="ignore")
    for name, bits in (dict.fromkeys(EIGHT_BITS, 8) | FEWER_BITS).items():
        code = getattr(TensorProto, name)
        dtype = helper.tensor_dtype_to_np_dtype(code)
        every = np.arange(1 << bits, dtype=np.uint8).view(dtype)
        values = every.astype(np.float32)
        numbers = ~np.isnan(values)
        yield node("Cast", every, opset=25, to=TensorProto.FLOAT).giving(values)
        exact = graph("w = Cast<to = 1>(x) y = BitCast<to = 12>(w)", opset=26, x=every[numbers])
        yield exact.giving(values[numbers].view(np.uint32))
        if "INT" in name:
            wide = np.arange(-128, 128, dtype=np.int8)
            yield node("Cast", wide, opset=25, to=code).giving(wide.astype(dtype))
            continue
        for x in sources(values):
            if name == "FLOAT8E8M0":
                # ONNX leaves the sign and zero open, and rounds subnormal numbers its own way.
                x = x[x.astype(np.float32) >= np.finfo(np.float32).tiny]
                cast = node("Cast", x, opset=25, to=code, saturate=0, round_mode="nearest")
                yield cast.giving(x.astype(np.float32).astype(dtype))
                continue
            if numbers.all():
                # A type without NaN gives it no meaning.
                x = x[~np.isnan(x.astype(np.float32))]
            wide, largest = x.astype(np.float32), values[np.isfinite(values)].max()
            yield node("Cast", x, opset=25, to=code, saturate=0).giving(wide.astype(dtype))
            clipped = np.clip(wide, -largest, largest).astype(dtype)
            yield node("Cast", x, opset=25, to=code).giving(clipped)
