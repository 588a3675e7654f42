"""Attributes and operands that change the answer, that cannot, and that are not known."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from case import Case, Stored, f32, floats, i64, node
from onnx import AttributeProto, helper


def newest() -> Iterator[Case]:
    gate, x = floats(2, 5), floats(2, 5)
    yield node("SwiGLU", gate, x, alpha=0.5, opset=28).giving(gate / (1 + np.exp(-gate / 2)) * x)
    for mode in ("DCR", "CRD"):
        deep = floats(1, 8, 2, 3)
        [image] = node("DepthToSpace", deep, blocksize=2, mode=mode).answers()
        yield node("SpaceToDepth", image, blocksize=2, mode=mode, opset=28).giving(deep)
    yield node("Cast", x, to=27, opset=28).failing("6-bit floats")


def idle() -> Iterator[Case]:
    """What has no bearing on the path that is taken."""
    image, weight = floats(1, 2, 4, 4), Stored(floats(2, 2, 3, 3))
    same = node("Conv", image, weight, auto_pad="SAME_UPPER").answers()
    for pads in (0, 1):
        yield node("Conv", image, weight, auto_pad="SAME_UPPER", pads=[pads] * 4).giving(*same)
    yield node(
        "MaxPool", image, kernel_shape=[2, 2], storage_order=1, auto_pad="VALID", pads=[0] * 4
    )
    tuning = {"nearest_mode": "floor", "cubic_coeff_a": -0.5, "extrapolation_value": 3.0}
    for mode in ("nearest", "linear"):
        for scales in ([1, 1, 1, 1], [1, 1, 2, 2]):
            operands = Stored(f32([0] * 4 + [1] * 4)), Stored(f32(scales))
            yield node("Resize", image, *operands, mode=mode, **tuning)
    yield node("Dropout", image, f32(0.3), seed=4)
    yield node("Dropout", image, ratio=0.3, opset=10)
    yield node("Cast", image, to=10, saturate=0).giving(image.astype(np.float16))
    yield node("Relu", image, consumed_inputs=[0], opset=5).giving(np.maximum(image, 0))
    yield node("Relu", image, __origin="a tool's note")
    # Before opset 14, it is the outputs that ask for the batch's own statistics.
    norm = node("BatchNormalization", image, *abs(floats(4, 2)), opset=9, outputs="y,m,v,bm,bv")
    del norm.model.graph.output[1:]
    yield norm


def refused() -> Iterator[Case]:
    x, image, weight = floats(2, 3), floats(1, 2, 4, 4), floats(2, 2, 3, 3)
    axes, pair = Stored(i64([1])), floats(1, 1, 2, 4)
    yield node("Relu", x, no_such_thing=3).failing("node 0 (Relu): the attribute `no_such_thing`")
    yield node("com.microsoft::Gelu", x, approximate="tanh").failing("`approximate`")
    # Each of these belongs to a neighbouring operator, or to another opset.
    yield node("Relu", x, alpha=0.1).failing("`alpha`")
    yield node("Elu", x, beta=0.1).failing("`beta`")
    yield node("Add", x, x, axis=0, broadcast=1).failing("`axis`")
    yield node("Relu", x, consumed_inputs=[0]).failing("`consumed_inputs`")
    yield node("ReduceSum", x, axes, axes=[0]).failing("`axes`")
    yield node("Constant", weights=helper.make_tensor("", 1, [], [0])).failing("`weights`")
    yield node("DeformConv", image, weight, floats(1, 18, 2, 2), auto_pad="VALID").failing(
        "`auto_pad`"
    )
    twice = node("Elu", x, alpha=1.0)
    twice.model.graph.node[0].attribute.append(helper.make_attribute("alpha", 2.0))
    yield twice.failing("`alpha` is given twice")
    # Values outside the known set.
    yield node("ReduceSum", x, keepdims=2).failing("`keepdims` must be 0 or 1")
    yield node("Cast", x, to=10, round_mode="odd", opset=24).failing("`round_mode` cannot be")
    yield node("Conv", image, weight, auto_pad="VALID", pads=[1] * 4).failing("contradicts")
    yield node("LayerNormalization", x, x[0], stash_type=7).failing("`stash_type` cannot be i64")
    for name, value in {"qk_matmul_output_mode": 4, "left_window_size": -2}.items():
        yield node("Attention", pair, pair, pair, opset=25, **{name: value}).failing(f"`{name}`")
    yield node("Dropout", x, is_test=0, opset=6).failing("random")
    # An operand between two that are read, and an output that nothing reads.
    rows = floats(1, 2, 4)
    settings = {"update_rule": "delta", "q_num_heads": 1, "kv_num_heads": 1, "opset": 27}
    operands = rows, rows, rows, None, rows, floats(1, 2, 1)
    yield node("LinearAttention", *operands, **settings).failing("operand 4")
    extra = node("Relu", x, outputs="y,more")
    del extra.model.graph.output[1]
    yield extra.failing("output 1 (`more`)")


def functions() -> Iterator[Case]:
    def call(inner: dict[str, float], **attributes: float) -> Case:
        body = helper.make_node("LeakyRelu", ["x"], ["y"], **inner)
        body.attribute.add(name="alpha", ref_attr_name="slope", type=AttributeProto.FLOAT)
        case = node("local::Leak", floats(6), **attributes)
        opsets, names = case.model.opset_import, ["slope", "spare"]
        case.model.functions.append(
            helper.make_function("local", "Leak", "x", "y", [body], opsets, names)
        )
        return case

    yield call({}, slope=0.5, spare=1.0)
    yield call({}, slop=0.5).failing("the function has no attribute `slop`")
    yield call({"beta": 1.0}).failing("in node 0 (LeakyRelu): the attribute `beta`")
    stray = node("LeakyRelu", floats(6))
    stray.model.graph.node[0].attribute.add(name="alpha", ref_attr_name="slope", type=1)
    yield stray.failing("outside any function")


def whole_schemas() -> Iterator[Case]:
    """The suite's cases with each default written out, and each operator with a stray one."""
    suite = Path(onnx.__file__).parent / "backend" / "test" / "data"
    forms, operators = set(), set()
    for name in (Path(__file__).parent.parent / "passing.txt").read_text().splitlines():
        if not name.startswith("node/") or "expanded" in name:
            continue
        model = onnx.load(suite / name / "model.onnx")
        subject = model.graph.node[-1]
        opset = next(it.version for it in model.opset_import if it.domain == subject.domain)
        schema = onnx.defs.get_schema(subject.op_type, opset, subject.domain)
        given = frozenset(attribute.name for attribute in subject.attribute)
        absent = [it.default_value for key, it in schema.attributes.items() if key not in given]
        defaults = [default for default in absent if default.name]
        form = subject.op_type, given, len(subject.input), len(subject.output)
        if form in forms:
            continue
        forms.add(form)
        inputs, outputs = (
            [onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in sorted(files)]
            for files in ((suite / name).glob(f"*_0/{role}_*.pb") for role in ("input", "output"))
        )
        case = Case(model, {str(at): x for at, x in enumerate(inputs)}, outputs)
        if defaults:
            subject.attribute.extend(defaults)
            yield case
        if subject.op_type not in operators:
            operators.add(subject.op_type)
            subject.attribute.append(helper.make_attribute("no_such_thing", 3))
            yield case.failing("`no_such_thing` is not supported")


def cases() -> Iterator[Case]:
    for kind in (newest, idle, refused, functions, whole_schemas):
        yield from kind()
