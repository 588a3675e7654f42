"""Decoders with a cache of fixed size. ONNX Runtime gives the answers, with one that grows."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, parser
from scenes import floats, store

CAPACITY = 12
PORTS = """(float[1, sequence_length, 32] x, int64[1, total_sequence_length] attention_mask,
        float[1, 2, past, size] "past_key_values.0.key",
        float[1, 2, past, size] "past_key_values.0.value")
    => (float[1, sequence_length, 64] y,
        float[1, 2, total, size] "present.0.key", float[1, 2, total, size] "present.0.value")"""


def save(name, body, **weights):
    header = '<ir_version: 10, opset_import: ["" : 24, "com.microsoft" : 1]>'
    model = parser.parse_model(f"{header} decoder {PORTS} {body}")
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    onnx.save(model, name)


def answers(chunks):
    session = onnxruntime.InferenceSession("grouped.onnx")
    names = [port.name for port in session.get_inputs()]
    caches = [np.zeros((1, 2, 0, 16), np.float32)] * 2
    for tokens, total in zip(chunks, np.cumsum(chunks), strict=True):
        inputs = floats(1, tokens, 32), np.ones((1, total), np.int64), *caches
        y, *caches = session.run(None, dict(zip(names, inputs, strict=True)))
        yield inputs[0], y


def data_set(folder, y, **inputs):
    Path(folder).mkdir(parents=True)
    np.savez(f"{folder}/inputs.npz", **inputs)
    store(f"{folder}/output_0.pb", y)


def decoders():
    """One layer as ONNX Runtime GenAI writes it, and the same in ONNX's own operators."""
    angles = np.arange(CAPACITY)[:, None] * 0.5 ** np.arange(8)
    tables = {"cos": np.cos(angles, dtype=np.float32), "sin": np.sin(angles, dtype=np.float32)}
    weights = tables | {"w": floats(32, 128) / 4, "one": np.array([1])}
    start = """qkv = MatMul(x, w)
        count = ReduceSum<keepdims = 0>(attention_mask, one)"""
    grouped = f"""<float[1, sequence_length, 64] mixed> {{ {start}
        last = Sub(count, one)
        seqlens = Cast<to = 6>(last)
        shape = Shape(attention_mask)
        width = Gather(shape, one)
        all = Cast<to = 6>(width)
        mixed, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention
            <num_heads = 4, kv_num_heads = 2, do_rotary = 1>
            (qkv, "", "", "past_key_values.0.key", "past_key_values.0.value",
             seqlens, all, cos, sin)
        y = Identity(mixed)
    }}"""
    save("grouped.onnx", grouped, **weights)
    plain = f"""{{ {start}
        at = Sub(count, one)
        positions = Unsqueeze(at, one)
        heads = Reshape(qkv, by_head)
        q, k, v = Split<axis = 1>(heads, parts)
        turned_q = RotaryEmbedding(q, cos, sin, positions)
        turned_k = RotaryEmbedding(k, cos, sin, positions)
        "present.0.key" = TensorScatter("past_key_values.0.key", turned_k, at)
        "present.0.value" = TensorScatter("past_key_values.0.value", v, at)
        mixed = Attention<is_causal = 1>
            (turned_q, "present.0.key", "present.0.value", "", "", "", count)
        y = Reshape(mixed, joined)
    }}"""
    sizes = {"by_head": [1, 8, 1, 16], "parts": [4, 2, 2], "joined": [1, 1, 64]}
    save("plain.onnx", plain, **weights, **{name: np.array(it) for name, it in sizes.items()})

    for step, (x, y) in enumerate(answers([1] * CAPACITY)):
        mask = np.int64(np.arange(CAPACITY) <= step)[None]
        data_set(f"data/test_data_set_{step}", y, x=x, attention_mask=mask)
    for step, (x, y) in enumerate(answers([5, 1, 3, 3])):
        data_set(f"chunks/test_data_set_{step}", y, x=x)
    file = f'onnx = "grouped.onnx", cache, dims(past = {CAPACITY}'
    sizes = f"sequence_length = 1, total_sequence_length = {CAPACITY}"
    ports = f"x: Tensor<f32, 1, 1, 32>, attention_mask: Tensor<i64, 1, {CAPACITY}>"
    states = "".join(
        f', #[name = "past_key_values.0.{it}"] #[next = "present.0.{it}"] '
        f"{it}: State<f32, 1, 2, {CAPACITY}, 16>"
        for it in ("key", "value")
    )
    Path("net.rs").write_text(f"""
    #[hardwire::model({file}, {sizes}))]
    mod bare {{}}
    #[hardwire::model({file}))] mod signed {{ fn forward({ports}) -> Tensor<f32, 1, 1, 64>; }}
    #[hardwire::model(onnx = "grouped.onnx")] mod listed {{ fn forward({ports}{states}) -> _; }}
    """)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
