"""Writes a model for each operator and type to a folder, beside what LiteRT gives for it.

    python cases.py FOLDER [FILE.tflite ...]

With files, it takes those in place of its own models.
"""

import sys
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from safetensors.numpy import save_file
from writer import Net, answers

CASES = {}
RELU, RELU6, TANH, VALID = 1, 3, 4, 1
ALL = "f32 i8 i16 u8"


def case(variants=""):
    """Registers a function that fills a net, once for each of these words."""

    def register(build):
        for variant in variants.split() or [""]:
            CASES[f"{build.__name__}_{variant}".strip("_")] = (build, variant.split("-"))

    return register


def image(net, kind, shape=(2, 7, 6, 6), low=None):
    return net.input(net.codes(kind, 0.031, -9, shape), low)


def layer(net, kind, weights, shape, axis=0, bias=None):
    """Weights and a bias for an `image`. `one` is `i8` with a single scale."""
    scales = net.random.uniform(0.002, 0.004, 1 if weights in ("one", "u8") else shape[axis])
    stored = "i8" if weights == "one" else weights
    zero = 120 if weights == "u8" else 0
    values = net.seeded(stored, shape, scales * (16 if stored == "i4" else 1), zero, axis)
    bias = bias or {"f32": "f32", "i16": "i64"}.get(kind, "i32")
    unit = (0.031 / 256 if kind == "i16" else 0.031) * (16 if stored == "i4" else 1)
    most = {"f32": 1, "i16": 2_000_000}.get(kind, 9000)
    return values, net.seeded(bias, [shape[axis]], scales * unit, most=most)


LAYERS = "f32-f32 f32-i8 i8-i8 i8-one i16-i8 u8-u8"


@case(f"{LAYERS} f32-one i8-i4 i16-i8-i32")
def conv(net, kind, weights, bias=None):
    x, strides = image(net, kind), {"strideH": 2, "strideW": 1}
    for shape, options in [
        ([9, 3, 2, 6], {"act": RELU6}),
        ([5, 2, 3, 6], {"padding": VALID, "dilationWFactor": 2}),
        ([4, 1, 1, 6 if weights in ("u8", "one") else 3], {}),
    ]:
        inputs = [x, *layer(net, kind, weights, shape, bias=bias)]
        options |= {"quantizedBiasType": 2} if bias else {}
        net.show("CONV_2D", inputs, net.codes(kind, 0.06, 5), "Conv2D", **strides, **options)


@case(LAYERS)
def depthwise(net, kind, weights):
    x = image(net, kind)
    for times, options in [(1, {"act": RELU}), (2, {"padding": VALID, "dilationHFactor": 2})]:
        inputs = [x, *layer(net, kind, weights, [1, 3, 3, 6 * times], 3)]
        options |= {"strideH": 1, "strideW": 2, "depthMultiplier": times}
        net.show(
            "DEPTHWISE_CONV_2D", inputs, net.codes(kind, 0.04, 5), "DepthwiseConv2D", **options
        )


@case(LAYERS)
def transposed(net, kind, weights):
    x = image(net, kind, [1, 4, 3, 6])
    for padding, taps, sizes in [
        (0, 3, [8, 6]),
        (VALID, 3, [9, 8]),
        (0, 2, [7, 6]),
        (0, 4, [8, 5]),
    ]:
        values, bias = layer(net, kind, weights, [5, taps, taps, 6])
        inputs, options = [net.list([1, *sizes, 5]), values, x, bias], {"strideH": 2, "strideW": 2}
        y = net.codes(kind, 0.05, 5)
        net.show("TRANSPOSE_CONV", inputs, y, "TransposeConv", padding=padding, **options)


@case(f"{LAYERS} f32-one i8-i4 i16-one i16-i8-i32")
def dense(net, kind, weights, bias=None):
    x = image(net, kind, [4, 5, 40])
    for options in [{"act": RELU}, {"keepNumDims": True, "asymmetricQuantizeInputs": True}]:
        inputs = [x, *layer(net, kind, weights, [33, 40], bias=bias)]
        options |= {"quantizedBiasType": 2} if bias else {}
        net.show("FULLY_CONNECTED", inputs, net.codes(kind, 0.07, 5), "FullyConnected", **options)


@case("i8 i16")
def dense_ties(net, kind):
    """Every other sum or so lies at a tie, or within a float's last bit of one."""
    x = net.input(net.tensor(kind, [300, 1], 1.0), -128, 127)
    for to in [2, 6, 10, 14, 98, 0.4]:
        inputs = [x, net.constant("i8", [[1], [-3], [7]], 1.0), None]
        net.show("FULLY_CONNECTED", inputs, net.tensor(kind, (), to), "FullyConnected")


@case("f32 i8 i16")
def batch_matmul(net, kind):
    a, b = image(net, kind, [2, 3, 4, 9]), image(net, kind, [3, 5, 9])
    net.show("BATCH_MATMUL", [a, b], net.codes(kind, 0.4, 3), "BatchMatMul", adjY=True)
    net.show("BATCH_MATMUL", [b, b], net.codes(kind, 0.4, 3), "BatchMatMul", adjX=True)
    if kind == "f32":
        net.show(
            "BATCH_MATMUL", [b, net.seeded("i8", [9, 6], 0.01)], net.tensor(kind), "BatchMatMul"
        )


@case()
def conv_3d(net, _):
    inputs = [image(net, "f32", [1, 4, 5, 6, 2]), net.seeded("f32", [2, 3, 1, 2, 3])]
    options = {"strideD": 1, "strideH": 2, "strideW": 3, "act": RELU}
    net.show("CONV_3D", [*inputs, net.seeded("f32", [3])], net.tensor("f32"), "Conv3D", **options)


@case(ALL)
def pools(net, kind):
    x = image(net, kind)
    for name in ["AVERAGE_POOL_2D", "MAX_POOL_2D", *["L2_POOL_2D"] * (kind == "f32")]:
        for high, wide, padding, act in [(3, 2, 0, RELU), (2, 2, VALID, 0), (7, 6, VALID, 0)]:
            options = {"filterHeight": high, "filterWidth": wide, "strideH": 2, "strideW": 1}
            y = net.codes(kind, 0.031, -9)
            net.show(name, [x], y, "Pool2D", padding=padding, act=act, **options)


@case(ALL)
def arithmetic(net, kind):
    a, b = image(net, kind), net.input(net.codes(kind, 0.047, 20, [2, 7, 6, 6]))
    row = net.input(net.codes(kind, 0.011, 3, [6]))
    known = net.seeded(kind, [6], 0.01 if kind != "i16" else 0.0001, 100 * (kind == "u8"))
    for pair, act in [([a, b], RELU6), ([row, a], 0), ([a, known], 0), ([known, a], 0)]:
        for name in ["Add", "Sub", "Mul"]:
            net.show(name.upper(), pair, net.codes(kind, 0.08, -3), name, act=act)
    if kind in ("f32", "i8"):
        net.show("SQUARED_DIFFERENCE", [a, b], net.codes(kind, 0.3, -128))
    divisor = net.input(net.codes(kind, 0.02, -128, [2, 7, 6, 6]), 1)
    net.show(
        "DIV",
        [net.input(net.codes(kind, 0.03, -128, [6]), 1), divisor],
        net.codes(kind, 0.05),
        "Div",
    )
    for name in ["MAXIMUM", "MINIMUM"]:
        net.show(name, [a, image(net, kind, [6])], net.codes(kind, 0.031, -9))
    for name in ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]:
        if kind != "i16" or name in ("EQUAL", "LESS", "GREATER_EQUAL"):
            flags = net.show(name, [a, b], net.tensor("bool"))
    net.show("SELECT_V2", [flags, a, image(net, kind, [6])], net.codes(kind, 0.031, -9))


@case("i8 u8")
def round_scales(net, kind):
    """Scales with few digits make ties, which show in what precision their ratio is taken."""

    def tensor(shape=None, zero=0):
        scale = net.random.choice([0.02, 0.03, 0.04, 0.05, 0.06, 0.07, 0.09, 0.1, 0.12, 0.15])
        made = net.codes(kind, scale, zero, shape or ())
        return net.input(made) if shape else made

    def small(values, shape):
        offset = 128 * (kind == "u8")
        scale = net.random.choice([0.1, 0.2, 0.3, 0.5, 0.7])
        return net.constant(kind, np.reshape(values, shape) + offset, scale, offset)

    for _ in range(6):
        x, factors = tensor([1, 16, 16, 1]), small([1, 2, 3, 5], [4])
        for name in ["RELU", "QUANTIZE", "HARD_SWISH", *["ABS"] * (kind == "i8")]:
            net.show(name, [x], tensor())
        net.show("LEAKY_RELU", [x], tensor(), "LeakyRelu", alpha=0.3)
        net.show("MUL", [x, factors], tensor(), "Mul")
        net.show("ADD", [x, factors], tensor(), "Add")
        net.show(
            "DIV", [net.input(net.codes(kind, 0.05, -128, [64, 1]), 1), factors], tensor(), "Div"
        )
        net.show("PRELU", [tensor([64, 4]), factors], tensor())
        net.show("SUM", [x, net.list([3])], tensor(), "Reducer")
        inputs = [x, small([1, 2, 3, 5], [4, 1, 1, 1])]
        scales = (net.graph.tensors[it].quantization.scale[0] for it in inputs[:2])
        inputs.append(net.constant("i32", [0] * 4, np.prod(list(scales))))
        net.show("CONV_2D", inputs, tensor(), "Conv2D", strideH=1, strideW=1)
        net.show(
            "FULLY_CONNECTED", [x, small([1, 2, 3, 5], [4, 1]), None], tensor(), "FullyConnected"
        )
        if kind == "i8":
            net.show("BATCH_MATMUL", [x, small([1, 2, 3, 5], [1, 4])], tensor(), "BatchMatMul")


@case()
def powers_of_two(net, _):
    a, b = (net.input(net.tensor("i16", [99], 2.0**power)) for power in (-12, -15))
    net.show("ADD", [b, a], net.tensor("i16", (), 2.0**-12), "Add")
    net.show("SUB", [a, b], net.tensor("i16", (), 2.0**-12), "Sub")
    for name in ["LOGISTIC", "TANH"]:
        net.show(name, [a], net.tensor("i16", (), 2.0**-15))


@case("f32 i32")
def plain(net, kind):
    a, b = net.input(net.tensor(kind, [3, 5]), -9, 9), net.input(net.tensor(kind, [5]), 1, 4)
    for name in ["ADD", "SUB", "MUL", "DIV"]:
        net.show(name, [a, b], net.tensor(kind), name.title(), act=RELU6)
    for name in ["FLOOR_DIV", "FLOOR_MOD", "SQUARED_DIFFERENCE"]:
        net.show(name, [a, b], net.tensor(kind))
    for name in ["NEG", "ABS", "SIGN", "ZEROS_LIKE"]:
        net.show(name, [a], net.tensor(kind))
    net.show("POW", [b, b], net.tensor(kind))
    net.show("ADD_N", [a, a, a], net.tensor(kind))
    net.show("CUMSUM", [a, net.list(1)], net.tensor(kind), "Cumsum", exclusive=True, reverse=True)
    for name in ["REDUCE_PROD", "MEAN", "SUM"]:
        net.show(name, [a, net.list([1, -1])], net.tensor(kind), "Reducer")
    flags = [net.show("CAST", [a], net.tensor("bool")), net.add("LESS", [a, b], net.tensor("bool"))]
    net.show("CAST", [a], net.tensor("i64"))
    net.show("SELECT", [flags[1], a, net.seeded(kind, [3, 5])], net.tensor(kind))
    for name, inputs in [("LOGICAL_AND", flags), ("LOGICAL_OR", flags), ("LOGICAL_NOT", flags[1:])]:
        net.show(name, inputs, net.tensor("bool"))
    for name in ["REDUCE_ALL", "REDUCE_ANY"]:
        net.show(name, [flags[1], net.list([0])], net.tensor("bool"), "Reducer", keepDims=True)
    if kind == "i32":
        net.show("BITWISE_XOR", [a, b], net.tensor(kind))
        net.show("RIGHT_SHIFT", [a, b], net.tensor(kind))
        return
    for name in ["CEIL", "FLOOR", "ROUND", "SIN", "COS", "SQUARE"]:
        net.show(name, [a], net.tensor(kind))
    net.show("ATAN2", [a, net.seeded(kind, [3, 5])], net.tensor(kind))
    net.show("BITCAST", [a], net.tensor("i32"))
    # With a smaller radius, the reference kernel alone leaves out the last neighbour.
    options = {"radius": 6, "bias": 1.5, "alpha": 0.3, "beta": 0.75}
    table = "LocalResponseNormalization"
    net.show("LOCAL_RESPONSE_NORMALIZATION", [image(net, kind)], net.tensor(kind), table, **options)


@case(ALL)
def curves(net, kind):
    x = net.input(net.codes(kind, 0.053, 11, [1500]))
    for name in ["RELU", "RELU6", *["RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH"] * (kind != "i16")]:
        net.show(name, [x], net.codes(kind, 0.029, -100))
    net.show("LOGISTIC", [x], net.codes(kind, 1 / 128 if kind == "i16" else 1 / 256, -128))
    net.show("TANH", [x], net.codes(kind, 1 / 128))
    for flag in [False, True]:
        net.show("GELU", [x], net.codes(kind, 0.05, -100), "Gelu", approximate=flag)
    net.show("LEAKY_RELU", [x], net.codes(kind, 0.04, -40), "LeakyRelu", alpha=0.15)
    slopes = net.seeded("i8" if kind == "i16" else kind, [6], 0.004, 90 * (kind == "u8"))
    net.show("PRELU", [image(net, kind), slopes], net.codes(kind, 0.04, -40))
    if kind == "u8":
        return
    for name in ["ABS", "EXP", *["ELU"] * (kind != "i16")]:
        net.show(name, [x], net.codes(kind, 0.07, -100))
    positive = net.input(
        net.codes(kind, 0.02, -128, [1500]), None if kind == "i8" else 0.1 + 0.9 * (kind == "i16")
    )
    for name in ["LOG", "SQRT", "RSQRT"]:
        net.show(name, [positive], net.codes(kind, 0.03, -20))


@case(f"{ALL} i8-i16")
def softmax(net, kind, to=None):
    for step, beta, length in [(0.1, 1, 12), (0.004, 0.7, 100), (1.9, 1, 5)]:
        x = net.input(net.codes(kind, step, 7, [20, length]))
        y = net.codes(kind, 1 / 128 if kind == "i16" else 1 / 256, -128)
        y = net.tensor(to, (), 2.0**-16, -32768) if to else y
        net.show("SOFTMAX", [x], y, "Softmax", beta=beta)
        if kind != "i16" and not to:
            net.show("LOG_SOFTMAX", [x], net.codes(kind, 1 / 16, 127))
            net.show("L2_NORMALIZATION", [x], net.codes(kind, 1 / 128), "L2Norm")


@case("i8 i16 u8")
def conversions(net, kind):
    # Eighths of a scale that is a power of two make ties.
    ties = net.add(
        "MUL",
        [
            net.add("ROUND", [net.input(net.tensor("f32", [300]), -300, 300)], net.tensor("f32")),
            net.constant("f32", 0.125),
        ],
        net.tensor("f32"),
        "Mul",
    )
    for x, scale in [(ties, 0.25), (net.input(net.tensor("f32", [300])), 0.013)]:
        codes = net.show("QUANTIZE", [x], net.codes(kind, scale, 5))
    net.show("DEQUANTIZE", [codes], net.tensor("f32"))
    for to in ["i8", "u8", "i16"] if kind != "i16" else ["i8", "i16", "i32"]:
        for scale in [0.013, 0.021]:
            net.show("QUANTIZE", [codes], net.codes(to, scale, 5 * (to != "i32")))
    weights = net.seeded(kind, [2, 3], [0.1, 0.2, 0.3] if kind == "i8" else 0.1, axis=kind == "i8")
    net.show("DEQUANTIZE", [weights], net.tensor("f32"))
    net.show("DEQUANTIZE", [net.seeded("f16", [5])], net.tensor("f32"))


@case(ALL)
def reductions(net, kind):
    x = image(net, kind)
    for axes, keep in [([1, 2], True), ([3], False), ([0, -2], False)]:
        for name, scale, zero in [("MEAN", 0.012, 4), ("MEAN", 0.031, -9), ("SUM", 0.2, 4)]:
            net.show(
                name, [x, net.list(axes)], net.codes(kind, scale, zero), "Reducer", keepDims=keep
            )
        for name in ["REDUCE_MAX", "REDUCE_MIN"]:
            net.show(name, [x, net.list(axes)], net.codes(kind, 0.031, -9), "Reducer")
    if kind != "i16":
        net.show("ARG_MAX", [x, net.list([2])], net.tensor("i32"), "ArgMax", outputType=2)
        net.show("ARG_MIN", [x, net.list([-1])], net.tensor("i64"), "ArgMin", outputType=4)
    net.show("TOPK_V2", [x, net.list(3)], [net.codes(kind, 0.031, -9), net.tensor("i32")])


@case(ALL)
def resizing(net, kind):
    x = image(net, kind, [1, 5, 4, 3])
    for size in [[10, 8], [3, 11]]:
        for options in [{}, {"alignCorners": True}, {"halfPixelCenters": True}]:
            for name, table in [("BILINEAR", "Bilinear"), ("NEAREST_NEIGHBOR", "NearestNeighbor")]:
                y = net.codes(kind, 0.031, -9)
                net.show(f"RESIZE_{name}", [x, net.list(size)], y, f"Resize{table}", **options)


@case(ALL)
def moves(net, kind):
    x, lists = image(net, kind, [2, 4, 6, 4]), net.list

    def show(name, inputs, *table, count=None, **options):
        results = [net.codes(kind, 0.031, -9) for _ in range(count or 1)]
        return net.show(name, inputs, results, *table, **options)[0]

    pads, at = lists([[0, 0], [1, 2], [2, 0], [0, 1]]), net.input(net.tensor("i32", [2, 2]), 0, 1)
    show("RESHAPE", [x, lists([-1, 8])])
    show("RESHAPE", [x], "Reshape", newShape=[12, -1])
    show("SQUEEZE", [show("EXPAND_DIMS", [x, lists(-2)])], "Squeeze", squeezeDims=[3])
    show("TRANSPOSE", [x, lists([3, 0, 2, 1])])
    show("CONCATENATION", [x, x], "Concatenation", axis=-2)
    show("PACK", [x, x, x], "Pack", valuesCount=3, axis=1)
    show("UNPACK", [x], "Unpack", count=4, num=4, axis=1)
    show("SPLIT", [lists(2), x], "Split", count=3, numSplits=3)
    show("SPLIT_V", [x, lists([1, -1, 2]), lists(2)], "SplitV", count=3, numSplits=3)
    show("SLICE", [x, lists([1, 0, 2, 1]), lists([1, -1, 3, 2])])
    bounds = [lists([1, 0, -1, 0]), lists([2, 3, 0, 4]), lists([1, 2, -2, 1])]
    show("STRIDED_SLICE", [x, *bounds], "StridedSlice", shrinkAxisMask=1, endMask=4)
    show("PAD", [x, pads])
    show("PADV2", [x, pads, image(net, kind, [1])])
    for mode in [0, 1]:
        show("MIRROR_PAD", [x, pads], "MirrorPad", mode=mode)
    show("GATHER", [x, at], "Gather", axis=2)
    show("GATHER", [x, at], "Gather", axis=2, batchDims=1)
    show("GATHER_ND", [x, at])
    show("REVERSE_V2", [x, lists([2])])
    show("TILE", [x, lists([1, 2, 1, 2])])
    blocks = show("SPACE_TO_BATCH_ND", [x, lists([2, 3]), lists([[1, 1], [0, 3]])])
    show("BATCH_TO_SPACE_ND", [blocks, lists([2, 3]), lists([[0, 1], [2, 0]])])
    shape = net.show("SHAPE", [x], net.tensor("i32"), "Shape", outType=2)
    shape = net.show("BROADCAST_ARGS", [shape, lists([3, 1, 1, 1, 4])], net.tensor("i32"))
    show("BROADCAST_TO", [x, shape], version=2)
    if kind != "i16":
        show("SPACE_TO_DEPTH", [x], "SpaceToDepth", blockSize=2)
        show("DEPTH_TO_SPACE", [x], "DepthToSpace", blockSize=2)
    if kind == "u8":
        show(
            "CONCATENATION", [x, net.input(net.codes(kind, 0.05, 3, [1, 4, 6, 4]))], "Concatenation"
        )
        return
    show("FILL", [lists([2, 3]), image(net, kind, [])])
    starts = net.input(net.tensor("i32", [4]), -1, 5)
    show("DYNAMIC_UPDATE_SLICE", [x, image(net, kind, [2, 2, 3, 4]), starts])


@case()
def indices(net, _):
    at, floats = net.input(net.tensor("i32", [5]), 0, 3), lambda: net.tensor("f32")
    for table in [("f32", [4, 3]), ("i8", [4, 3], 0.1), ("i8", [4, 3], [0.1, 0.2, 0.3, 0.4])]:
        net.show("EMBEDDING_LOOKUP", [at, net.seeded(*table)], floats())
    values = [net.constant("f32", value) for value in (2, -1)]
    net.show("ONE_HOT", [at, net.list(4), *values], floats(), "OneHot", axis=-1)
    column = net.add("RESHAPE", [at, net.list([5, 1])], net.tensor("i32"))
    net.show("SCATTER_ND", [column, net.seeded("f32", [5, 2]), net.list([4, 2])], floats())
    net.show("RANGE", [net.list(1), net.list(9), net.list(3)], net.tensor("i32"))
    net.show("RANK", [column], net.tensor("i32"))


@case()
def sparse(net, _):
    """A matrix of 4 by 6 with three blocks of 2 by 2."""
    weights = net.seeded("f32", [12])
    info = net.graph.tensors[weights]
    info.shape, info.sparsity = [4, 6], schema.SparsityParametersT()
    info.sparsity.traversalOrder, info.sparsity.blockMap = [0, 1, 2, 3], [0, 1]
    info.sparsity.dimMetadata = levels = [schema.DimensionMetadataT() for _ in range(4)]
    for level in levels:
        level.denseSize = 2
    levels[1].format, levels[1].arraySegmentsType, levels[1].arrayIndicesType = 1, 1, 3
    levels[1].arraySegments, levels[1].arrayIndices = schema.Int32VectorT(), schema.Uint8VectorT()
    levels[1].arraySegments.values, levels[1].arrayIndices.values = [0, 2, 3], [0, 2, 1]
    dense = net.add("DENSIFY", [weights], net.tensor("f32", [4, 6]))
    net.show("ADD", [image(net, "f32", [4, 6]), dense], net.tensor("f32"), "Add")


@case("f32-f32 f32-i8 f32-f32-all f32-f32-coupled i8-i8 i8-i8-all i8-i8-coupled i8-i8-step")
def lstm(net, kind, weights, way=""):
    """`all` has peepholes, norms and a projection, and `coupled` has no input gate."""
    cells, batch, is_full, is_integer = 16, 2, way == "all", kind == "i8"
    # On integers, LiteRT takes the peepholes to be as many as the outputs.
    units = 8 if is_full and not is_integer else cells
    x = image(net, kind, [batch, 1 if way == "step" else 6, 5])

    def each(make, gates=4, wanted=True):
        return [make() if wanted and (at or way != "coupled") else None for at in range(gates)]

    def matrix(shape):
        return net.seeded(weights, shape, net.random.uniform(0.003, 0.006))

    narrow, wide = ("i16", "i32") if is_integer else ("f32", "f32")
    inputs = [x, *each(lambda: matrix([cells, 5])), *each(lambda: matrix([cells, units]))]
    inputs += each(lambda: net.seeded(narrow, [cells], 0.00002), 3, is_full)
    inputs += each(lambda: net.seeded(wide, [cells], 0.0001, most=5000 if is_integer else 1))
    bias = net.seeded(wide, [units], 0.0001, most=500 if is_integer else 1)
    inputs += [matrix([units, cells]), bias] if is_full else [None, None]
    inputs += [net.codes(kind, 0.008, 4, [batch, units], variable=True)]
    inputs += [net.tensor(narrow, [batch, cells], 2.0 ** (-11 - is_full), variable=True)]
    inputs += each(lambda: net.seeded(narrow, [cells], 0.00004), 4, is_full)
    inner = [net.tensor("i16", [1], 0.0003) for _ in range(4)] + [net.tensor("i8", [1], 0.008, 4)]
    options = {"act": TANH, "cellClip": 1.5 * is_full, "projClip": 0.9 * is_full}
    y, table = net.codes(kind, 0.008, 4), "UnidirectionalSequenceLSTM"
    inner = inner if is_integer else None
    net.show("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, y, table, inner, **options)
    if not is_integer:
        inputs[0] = image(net, kind, [batch, 5])
        inputs[18:20] = (net.tensor(kind, [batch, it], variable=True) for it in (units, cells))
        net.show("LSTM", inputs, net.tensor(kind), "LSTM", **options)


@case("f32 i8")
def rnn(net, weights):
    for name, shape, table in [
        ("RNN", [2, 5], "RNN"),
        ("UNIDIRECTIONAL_SEQUENCE_RNN", [2, 4, 5], "SequenceRNN"),
    ]:
        inputs = [image(net, "f32", shape), *(net.seeded(weights, [3, it], 0.005) for it in (5, 3))]
        inputs += [net.seeded("f32", [3]), net.tensor("f32", [2, 3], variable=True)]
        net.show(name, inputs, net.tensor("f32"), table, act=TANH)


@case("f32 i8")
def svdf(net, kind):
    narrow, wide = ("i16", "i32") if kind == "i8" else (kind, kind)
    inputs = [image(net, kind, [2, 5]), net.seeded(kind, [6, 5], 0.004)]
    inputs += [net.seeded(narrow, [6, 3], 0.00002), net.seeded(wide, [3], 1e-8, most=9)]
    inputs += [net.tensor(narrow, [2, 18], 0.0005, variable=True)]
    net.show("SVDF", inputs, net.codes(kind, 0.03, 2), "SVDF", rank=2, act=RELU)


@case("fast regular")
def detection(net, way):
    boxes, scores = image(net, "f32", [1, 40, 4]), net.input(net.tensor("f32", [1, 40, 4]), 0, 1)
    anchors = net.constant("f32", net.random.uniform(0.3, 0.6, [40, 4]))
    options = {"max_detections": 5, "max_classes_per_detection": 1, "num_classes": 3}
    options |= {"nms_score_threshold": 0.2, "nms_iou_threshold": 0.4, "detections_per_class": 2}
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    custom = flexbuffers.Dumps(options | {"use_regular_nms": way == "regular"})
    results = [net.tensor("f32") for _ in range(4)]
    net.show("TFLite_Detection_PostProcess", [boxes, scores, anchors], results, custom=custom)
    corners = net.add("RESHAPE", [boxes, net.list([40, 4])], net.tensor("f32"))
    inputs = [
        corners,
        image(net, "f32", [40]),
        net.list(30),
        *(net.constant("f32", it) for it in (0.1, 0)),
    ]
    net.show("NON_MAX_SUPPRESSION_V4", inputs, [net.tensor("i32"), net.tensor("i32")])


def handle(net):
    return net.add(
        "VAR_HANDLE", [], net.tensor("resource"), "VarHandle", container="", sharedName="total"
    )


def accumulate(net, x):
    """Adds `x` to the variable, and gives the sum."""
    old = net.add("READ_VARIABLE", [handle(net)], net.tensor("f32", [3]))
    total = net.add("ADD", [old, x], net.tensor("f32", [3]), "Add")
    net.add("ASSIGN_VARIABLE", [handle(net), total], [])
    return total


@case()
def mediapipe(net, _):
    x = image(net, "f32", (1, 4, 5, 3))
    for taps, padding, shape in [(2, 1, (8, 10)), (3, 1, (8, 10)), (3, 2, (9, 11))]:
        operands = [x, *layer(net, "f32", "f32", (2, taps, taps, 3))]
        y, options = net.tensor("f32", (1, *shape, 2)), np.int32([padding, 2, 2]).tobytes()
        net.show("Convolution2DTransposeBias", operands, y, custom=options)


def initialiser(net):
    net.subgraph()
    net.add("ASSIGN_VARIABLE", [handle(net), net.constant("f32", [1, 2, 3])], [])


@case()
def control(net, _):
    """A branch, and a loop that counts down and adds to a variable."""

    def ports():
        return [net.input(net.tensor("i32", [1]), 0, 4), image(net, "f32", [3])]

    def is_positive(count):
        return net.add("GREATER", [count, net.list([1])], net.tensor("bool", [1]))

    count, x = ports()
    net.add("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1)
    results = [net.tensor("i32", [1]), net.tensor("f32", [3])]
    net.show("WHILE", [count, x], results, "While", condSubgraphIndex=2, bodySubgraphIndex=3)
    branches = {"thenSubgraphIndex": 4, "elseSubgraphIndex": 5}
    net.show("IF", [is_positive(count), x], net.tensor("f32", [3]), "If", **branches)
    net.graph.outputs.append(accumulate(net, x))
    initialiser(net)
    net.subgraph()
    net.graph.outputs = [is_positive(ports()[0])]
    net.subgraph()
    count, x = ports()
    net.show("SUB", [count, net.list([1])], net.tensor("i32", [1]), "Sub")
    net.show("SIN", [accumulate(net, x)], net.tensor("f32", [3]))
    for name in ["NEG", "ABS"]:
        net.subgraph()
        net.show(name, [image(net, "f32", [3])], net.tensor("f32", [3]))


def main(folder, *files):
    made = {Path(file).stem: (Path(file).read_bytes(), {}) for file in files}
    for seed, (name, (build, variant)) in enumerate({} if files else CASES.items()):
        net = Net(seed)
        build(net, *variant)
        made[name] = (net.to_bytes(), net.bounds)
    for name, (content, bounds) in made.items():
        print(name, file=sys.stderr, flush=True)
        Path(folder, f"{name}.tflite").write_bytes(content)
        save_file(answers(content, 4, bounds), Path(folder, f"{name}.safetensors"))


if __name__ == "__main__":
    main(*sys.argv[1:])
