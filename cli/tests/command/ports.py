"""Scenes for ports of other types and layouts."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
from scenes import RANDOM, floats, folder

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
DECLARATIONS = """
#[hardwire::model(onnx = "camera/model.onnx", dims(N = 2, W = 6), ports(
    image = u8(scale = 1 / 255, mean = [0.485, 0.456, 0.406], std = [0.229, 0.224, 0.225],
        channels_last),
    mask = u8(scale = 1 / 255, channels_last),
    f16,
))]
mod bare {}

#[hardwire::model(onnx = "camera/model.onnx", WIDTH = ..=8, ports(
    image = u8(scale = 1 / 255, mean = [0.485, 0.456, 0.406], std = [0.229, 0.224, 0.225],
        channels_last),
    mask = u8(scale = 1 / 255, channels_last),
))]
mod signed {
    fn forward(image: Tensor<u8, 2, 5, WIDTH, 3>) -> (Tensor, Tensor<f16, 2, 4>);
}

#[hardwire::model(onnx = "camera/model.onnx")]
mod halves {
    fn forward(image: Tensor<f16, 2, 3, 5, 6>) -> (Tensor<f16, 2, 4, 5, 6>, Tensor<f32, 2, 4>);
}
"""


def normalised(pixels):
    return ((pixels / np.float32(255) - MEAN) / STD).transpose(0, 3, 1, 2)


def camera():
    text = """camera (float[N, 3, 5, W] image) => (float[N, 4, 5, W] mask, float[N, 4] means) {
        features = Conv<pads = [1, 1, 1, 1]>(image, w)
        mask = Sigmoid(features)
        axes = Constant<value_ints = [2, 3]>()
        means = ReduceMean<keepdims = 0>(features, axes)
    }"""
    pixels = RANDOM.integers(256, size=(2, 5, 6, 3), dtype=np.uint8)
    folder("camera", text, [normalised(pixels)], w=floats(4, 3, 3, 3) / 4)
    np.save("pixels.npy", pixels)
    Path("net.rs").write_text(DECLARATIONS)


def check():
    session = onnxruntime.InferenceSession("camera/model.onnx")
    mask, means = session.run(None, {"image": normalised(np.load("pixels.npy"))})
    found = [np.load(f"out/output_{index}.npy") for index in range(2)]
    assert [array.dtype for array in found] == [np.uint8, np.float16]
    np.testing.assert_allclose(found[0], 255 * mask.transpose(0, 2, 3, 1), atol=0.501, rtol=0)
    np.testing.assert_allclose(found[1], means, rtol=1e-3, atol=1e-5)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
