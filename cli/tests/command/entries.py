"""Models of several files. Expected values come from ONNX Runtime, run on one file at a time."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from scenes import floats, folder, store


def run(name, **inputs):
    return onnxruntime.InferenceSession(f"{name}/model.onnx").run(None, inputs)


def translator():
    """An encoder, and a decoder that reads its result and keeps a total. Both use one matrix."""
    w = floats(64, 64) / 8
    text = """encode (float[T, 64] x) => (float[T, 64] hidden, float[T, 64] product) {
        product = MatMul(x, w)
        hidden = Tanh(product)
    }"""
    folder("encode", text, w=w)
    text = """decode (float[N, 64] x, float[S, 64] memory, float[64] total)
        => (float[N, 64] y, float[64] next) {
        mean = ReduceMean<keepdims = 0>(memory, first)
        next = Add(total, mean)
        product = MatMul(x, w)
        y = Mul(product, next)
    }"""
    folder("decode", text, w=w, first=np.array([0]))
    total = np.zeros(64, np.float32)
    for number in range(2):
        source, x = floats(20, 64), floats(1, 64)
        y, total = run("decode", x=x, memory=run("encode", x=source)[0], total=total)
        data = Path(f"data/test_data_set_{number}")
        data.mkdir(parents=True)
        np.savez(data / "inputs.npz", **{"encode:x": source, "x": x})
        store(str(data / "output_0.pb"), y)
    Path("net.rs").write_text("""#[hardwire::model]
    mod net {
        #[entry(onnx = "encode/model.onnx")]
        fn encode(#[next = "hidden"] source: State<f32, 20, 64>, x: Tensor<f32, 20, 64>);

        #[entry(onnx = "decode/model.onnx")]
        fn decode(
            x: Tensor<f32, 1, 64>,
            #[name = "memory"] source: State<f32, 20, 64>,
            #[next = "next"] total: State<f32, 64>,
        ) -> Tensor<f32, 1, 64>;
    }""")


def halves():
    """A model to start at `hidden`, with the data of its second half. `odd` has no first half."""
    text = """whole (float[N, 4] x, float[3] shift, float[1] gain) => (float[N, 3] y) {
        scaled = Mul(x, gain)
        product = MatMul(scaled, w)
        hidden, rest = Split<axis = 1, num_outputs = 2>(product)
        moved = Add(hidden, shift)
        y = Tanh(moved)
    }"""
    w = floats(4, 6)
    folder("whole", text, w=w)
    folder("odd", text.replace("Mul(x, gain)", "vendor.Mystery(x, gain)", 1), w=w)
    onnx.save(onnx.shape_inference.infer_shapes(onnx.load("whole/model.onnx")), "typed.onnx")
    x, shift = floats(5, 4), floats(3)
    (y,) = run("whole", x=x, shift=shift, gain=np.ones(1, np.float32))
    Path("data/test_data_set_0").mkdir(parents=True)
    for name, tensor in ("input_0", (x @ w)[:, :3]), ("input_1", shift), ("output_0", y):
        store(f"data/test_data_set_0/{name}.pb", tensor)
    ports = "(h: Tensor<f32, 5, 3>, shift: Tensor<f32, 3>) -> Tensor<f32, 5, 3>"
    Path("net.rs").write_text(f"""
    #[hardwire::model(onnx = "whole/model.onnx", inputs = ["hidden"], dims(N = 5))] mod bare {{}}
    #[hardwire::model(onnx = "odd/model.onnx", inputs = ["hidden"])]
    mod signed {{ fn forward{ports}; }}
    #[hardwire::model]
    mod called {{ fn forward{ports} {{ onnx("odd/model.onnx", h, shift, inputs = ["hidden"]) }} }}
    """)


def noise():
    folder("noise", "noise (float[3, 70] x) => (float[3, 70] y) { y = RandomUniformLike(x) }")
    np.save("x.npy", floats(3, 70))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
