"""Freezes models of keras.applications, with seeded weights, for `hardwire verify` and `bench`.

Writes OUT/NAME/model.pb beside test_data_set_0/{input_0,output_0}.npy. The output is
TensorFlow's own. Needs tensorflow-cpu.
"""

import argparse
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2


def export(name: str, folder: Path) -> None:
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    shape = [size or 224 for size in model.input_shape[1:]]
    images = np.random.default_rng(0).uniform(-1, 1, [5, *shape]).astype(np.float32)

    # With its batch norms unfitted, an untrained network gives one answer for every input.
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(images[1:], training=True)

    function = tf.function(lambda image: model(image, training=False))
    port = tf.TensorSpec([None, *shape], tf.float32, "image")
    frozen = convert_variables_to_constants_v2(function.get_concrete_function(port))
    data = folder / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    (folder / "model.pb").write_bytes(frozen.graph.as_graph_def().SerializeToString())
    np.save(data / "input_0.npy", images[:1])
    np.save(data / "output_0.npy", model(images[:1], training=False).numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", default=["MobileNetV2"], help="default: MobileNetV2")
    arguments = parser.parse_args()
    for name in arguments.names:
        export(name, arguments.out / name)
        print(arguments.out / name)


if __name__ == "__main__":
    main()
