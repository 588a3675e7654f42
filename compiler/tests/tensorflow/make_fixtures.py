"""Writes fixtures/NAME.pb, a frozen graph, and NAME.safetensors, what TensorFlow makes of it.

Needs tensorflow-cpu (the fixtures are from 2.22) and safetensors, and TF_ENABLE_ONEDNN_OPTS=1 for
the NCHW layout. The tensors are stored as `input NAME` and `output NAME`.
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from safetensors.numpy import save_file
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

FIXTURES = Path(__file__).parent / "fixtures"
RANDOM = np.random.default_rng(0)
raw, v1 = tf.raw_ops, tf.compat.v1


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def save(name, graph_def, inputs, outputs):
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        results = session.run([f"{y}:0" for y in outputs], {f"{k}:0": v for k, v in inputs.items()})
    tensors = {f"input {key}": value for key, value in inputs.items()}
    tensors |= {f"output {key}": np.array(y) for key, y in zip(outputs, results, strict=True)}
    graph_def.ClearField("debug_info")
    (FIXTURES / f"{name}.pb").write_bytes(graph_def.SerializeToString(deterministic=True))
    save_file({k: v.copy() for k, v in tensors.items()}, FIXTURES / f"{name}.safetensors")


def fixture(**inputs):
    """Saves the graph of a function that yields its outputs."""

    def build(function):
        with tf.Graph().as_default() as graph:
            ports = [v1.placeholder(x.dtype, x.shape, name) for name, x in inputs.items()]
            results = tf.nest.flatten(list(function(*ports)))
            outputs = [tf.identity(y, f"{y.op.type}_out").op.name for y in results]
        save(function.__name__, graph.as_graph_def(), inputs, outputs)

    return build


@fixture(x=floats(2, 5) * 4, y=floats(5), i=np.array([-7, -3, 0, 5, 8], np.int32))
def arithmetic(x, y, i):
    for name in "Abs Neg Sign Floor Ceil Round Rint Square Reciprocal Inv Exp Expm1 Sin".split():
        yield getattr(raw, name)(x=x)
    for name in "Cos Atan Tanh Erf Erfc Sigmoid ZerosLike OnesLike".split():
        yield getattr(raw, name)(x=x)
    for name in "Sqrt Rsqrt Log Log1p Tan Asin Acos".split():
        yield getattr(raw, name)(x=tf.sigmoid(y))
    for name in "Relu Relu6 LeakyRelu Elu Selu Softplus Softsign".split():
        yield getattr(raw, name)(features=x * 2)
    for name in "Add AddV2 Sub Mul RealDiv Maximum Minimum SquaredDifference".split():
        yield getattr(raw, name)(x=x, y=y)
    for name in "Less LessEqual Greater GreaterEqual Equal NotEqual".split():
        yield getattr(raw, name)(x=i, y=0)
    for name in "Div FloorDiv FloorMod".split():
        yield [getattr(raw, name)(x=a, y=b) for a, b in [(x, y), (i, 3), (i, -4)]]
    yield tf.pow(tf.abs(x), y), raw.DivNoNan(x=x, y=tf.cast(i, tf.float32)), tf.add_n([x, x * y, x])
    yield (x > 0) & (y > 0), (x > 0) | (y > 0), ~(x > 0), tf.math.is_nan(tf.sqrt(x))
    yield tf.where(y > 0, x, y), raw.Select(condition=[True, False], x=x, y=-x)
    yield raw.ClipByValue(t=x, clip_value_min=-1.0, clip_value_max=2.0), tf.nn.leaky_relu(x, 0.1)
    yield [tf.cast(x, dtype) for dtype in (tf.int32, tf.int64, tf.bool, tf.float64)]


@fixture(x=floats(2, 3, 4), m=floats(4, 3))
def rows(x, m):
    for reduce in tf.reduce_sum, tf.reduce_mean, tf.reduce_prod, tf.reduce_max, tf.reduce_min:
        yield reduce(x, [0, -1]), reduce(x, 1, keepdims=True), reduce(x)
    yield (
        raw.Sum(input=x, axis=tf.constant([], tf.int32)),
        tf.reduce_mean(tf.cast(x * 9, tf.int32), 1),
    )
    yield tf.reduce_all(x > -1, 2), tf.reduce_any(x > 1, 1)
    yield tf.argmax(x, 1), tf.argmin(x, -1, tf.int32), list(tf.math.top_k(x, 2))
    yield tf.cumsum(x, 1), tf.cumsum(x, 2, exclusive=True, reverse=True)
    yield tf.nn.softmax(x), tf.nn.log_softmax(x)
    yield tf.matmul(m, m, transpose_a=True), tf.matmul(m, m, transpose_b=True), tf.matmul(x, m)
    yield (
        raw.BatchMatMul(x=x, y=x, adj_x=True),
        raw.BatchMatMulV3(x=x, y=x, Tout=tf.float32, adj_y=True),
    )
    yield tf.einsum("abc,cd->dab", x, m)


@fixture(x=floats(2, 3, 4), i=np.array([[2, 0], [1, 1]], np.int32))
def shapes(x, i):
    yield raw.Shape(input=x), raw.ShapeN(input=[x, x[0]], out_type=tf.int64), raw.Size(input=x)
    yield raw.Rank(input=x), tf.reshape(x, tf.stack([raw.Shape(input=x)[1], -1]))
    yield tf.expand_dims(x, -1), tf.squeeze(x[:1, :1]), tf.squeeze(x[:1, :1], [-2])
    yield tf.transpose(x, [2, 0, 1]), tf.concat([x, x[:, :1]], -2), tf.stack([x, -x], -1)
    yield tf.unstack(x, axis=1), tf.split(x, 2, -1), tf.split(x, [1, -1, 1], 2)
    yield tf.slice(x, [0, 1, 1], [-1, 2, 2]), tf.reverse(x, [0, -1]), tf.tile(x, [1, 2, 2])
    yield (
        x[1],
        x[..., -1],
        x[:, None, ::-1],
        x[None, ..., None, 3:0:-2],
        x[-9:9, 2:1],
        x[:, 9:-9:-1],
    )
    yield raw.Fill(dims=[2, 2], value=x[0, 0, 0]), tf.broadcast_to(x[0, :, :1], [2, 3, 2])
    yield tf.range(7, 0, -3), tf.range(0.5, 2.0, 0.4)
    pads = [[0, 1], [2, 0], [1, 2]]
    yield tf.pad(x, pads), tf.pad(x, pads, constant_values=3.0)
    yield tf.pad(x, pads, "REFLECT"), tf.pad(x, pads, "SYMMETRIC")
    yield tf.gather(x, i, axis=-1), raw.Gather(params=x[0], indices=i), tf.gather_nd(x[0], i)
    yield [raw.GatherV2(params=x, indices=i, axis=axis, batch_dims=1) for axis in (1, 2)]
    yield tf.one_hot(i - 1, 3), tf.one_hot(i, 2, 5, -1, axis=1)
    yield tf.stop_gradient(x), tf.identity_n([x, i]), raw.Snapshot(input=x)
    yield raw.PreventGradient(input=x), tf.ensure_shape(x, x.shape)
    yield tf.debugging.check_numerics(x, "")


@fixture(x=floats(3))
def constants(x):
    """Short lists are stored as typed values, whose last one repeats; arrays as raw bytes."""
    yield x + tf.constant(2.0, shape=[2, 3])
    for dtype in "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 half float double".split():
        dtype = tf.as_dtype(dtype)
        yield tf.constant(np.array([-3, 0, 7]).astype(dtype.as_numpy_dtype))
        yield tf.constant(np.array(-3).astype(dtype.as_numpy_dtype))
    yield tf.cast(tf.constant(-1.5, tf.bfloat16), tf.float32)
    yield raw.Const(value=tf.make_tensor_proto([1.0, 2.0], shape=[2, 2]), dtype=tf.float32)


def windows(x, layout):
    def spread(height, width):
        return [1, height, width, 1] if layout == "NHWC" else [1, 1, height, width]

    options = {"input": x, "data_format": layout}
    for padding in "SAME", "VALID":
        options["padding"] = padding
        yield raw.Conv2D(filter=floats(3, 2, 4, 3), strides=spread(2, 3), **options)
        yield raw.Conv2D(
            filter=floats(3, 2, 4, 2), strides=[1] * 4, dilations=spread(2, 3), **options
        )
        yield raw.DepthwiseConv2dNative(filter=floats(3, 3, 4, 2), strides=spread(2, 2), **options)
        pool = {"ksize": spread(3, 2), "strides": spread(2, 2), "padding": padding}
        yield raw.MaxPool(input=x, data_format=layout, **pool)
        yield raw.AvgPool(value=x, data_format=layout, **pool)
        for stride in 2, 4:
            back = {"filter": floats(3, 2, 4, 3), "strides": spread(stride, 2), "padding": padding}
            y = raw.Conv2D(input=x, data_format=layout, **back)
            yield raw.Conv2DBackpropInput(
                input_sizes=x.shape, out_backprop=y, data_format=layout, **back
            )
    pads = [size - 1 for pair in zip(spread(2, 1), spread(3, 2), strict=True) for size in pair]
    options |= {"padding": "EXPLICIT", "explicit_paddings": pads}
    yield raw.Conv2D(filter=floats(2, 2, 4, 2), strides=spread(2, 2), **options)
    yield tf.nn.bias_add(x, floats(4), layout)
    norm = {"scale": floats(4), "offset": floats(4), "mean": floats(4), "variance": floats(4) ** 2}
    for operator in raw.FusedBatchNorm, raw.FusedBatchNormV2, raw.FusedBatchNormV3:
        yield operator(x=x, data_format=layout, is_training=False, epsilon=0.01, **norm)[0]
    yield raw.FusedBatchNormV3(x=x, data_format=layout, **norm)[0]


@fixture(x=floats(2, 6, 7, 4))
def nhwc(x):
    yield from windows(x, "NHWC")


@fixture(x=floats(2, 4, 6, 7))
def nchw(x):
    yield from windows(x, "NCHW")


@fixture(x=floats(1, 4, 6, 4), volume=floats(1, 3, 4, 5, 2))
def images(x, volume):
    yield (
        tf.nn.conv2d(x, floats(2, 2, 2, 6), 1, "VALID"),
        tf.nn.conv3d(volume, floats(2, 2, 3, 2, 3), [1, 1, 2, 2, 1], "SAME"),
    )
    yield tf.nn.max_pool3d(volume, 2, 2, "SAME"), tf.nn.avg_pool3d(volume, 2, 2, "SAME")
    yield tf.nn.depth_to_space(x, 2), tf.nn.space_to_depth(x, 2)
    batches = raw.SpaceToBatchND(input=x, block_shape=[2, 3], paddings=[[1, 1], [0, 3]])
    yield batches, raw.BatchToSpaceND(input=batches, block_shape=[3, 2], crops=[[0, 2], [1, 0]])
    for resize in raw.ResizeBilinear, raw.ResizeNearestNeighbor:
        for options in {}, {"align_corners": True}, {"half_pixel_centers": True}:
            yield resize(images=x[..., :2], size=[7, 4], **options)


@fixture(x=floats(2, 3))
def control(x):
    """What TensorFlow 1 leaves in a frozen graph: assertions, and a branch for training."""
    v1.disable_control_flow_v2()
    training = v1.placeholder_with_default(False, [], "training")
    checks = [raw.Assert(condition=tf.reduce_all(x < 99), data=["too large"]), tf.no_op()]
    with tf.control_dependencies(checks):
        doubled = x * 2
    yield tf.cond(training, lambda: tf.nn.dropout(doubled, 0.5), lambda: doubled + 1)
    yield tf.cond(~training, lambda: tf.constant(1.0), lambda: tf.constant(2.0))
    v1.enable_control_flow_v2()


@fixture(
    x=np.arange(21, dtype=np.float32).reshape(3, 7),
    i=np.array(2, np.int32),
    z=np.array([0.3, 1, 4, 9], np.float32),
)
def places(x, i, z):
    """Slices at computed places, and `erfc`, whose tail is scaled up to where it counts."""
    yield x[:, i : i + 3], x[i], x[1:, -i - 3 : -i], x[:, 2 * i + 2 : 2 * (i - 1) : -2]
    yield tf.slice(x, [1, i + 1], [-1, 4])
    yield tf.math.is_finite(1 / (z - 1)), tf.math.is_inf(1 / (z - 1))
    yield [tf.math.erfc(z[at]) for at in range(4)], tf.math.erfc(-z)
    yield [tf.math.erfc(tf.cast(z[at], tf.float64) * 2.5) for at in range(4)]


@fixture(x=np.array([1, 2], np.float32), i=np.array([0, 1], np.int32))
def checks(x, i):
    """Each output has a check, in one of the forms that TensorFlow writes."""

    def after(check, name):
        with tf.control_dependencies([check]):
            return tf.negative(x, name)

    yield after(raw.Assert(condition=x[0] < 5, data=["too large"]), "plain")
    yield after(tf.Assert(x[0] < 5, ["too large", x]), "in_function")
    v1.disable_control_flow_v2()
    yield after(tf.debugging.assert_less(x, 5.0), "behind_switch")
    v1.enable_control_flow_v2()
    yield after(tf.debugging.check_numerics(x, "bad logits"), "finite")
    yield tf.gather(x, i, name="gathered"), tf.gather_nd(x, i[:, None], name="gathered_nd")
    yield tf.slice(x, i[:1], [2], name="sliced")


def frozen_assertion():
    @tf.function
    def checked(x):
        tf.debugging.assert_less(x, 5.0)
        return -x

    frozen = convert_variables_to_constants_v2(checked.get_concrete_function(tf.TensorSpec([2])))
    x = np.array([1, 2], np.float32)
    save("frozen_assertion", frozen.graph.as_graph_def(), {"x": x}, [frozen.outputs[0].op.name])


def freeze(name, model, x):
    """Saves a Keras model with an open batch. Its weights are shifted off zero and one."""
    for weight in model.weights:
        weight.assign(weight + RANDOM.uniform(0, 0.3, weight.shape))
    port = tf.TensorSpec([None, *x.shape[1:]], x.dtype, "x")
    frozen = convert_variables_to_constants_v2(
        tf.function(lambda x: model(x)).get_concrete_function(port)
    )
    save(name, frozen.graph.as_graph_def(), {"x": x}, [y.op.name for y in frozen.outputs])


def keras_models():
    keras.utils.set_random_seed(0)
    layers = keras.layers
    stack = [
        keras.Input([9, 9, 3]),
        layers.Rescaling(0.5, -1),
        layers.ZeroPadding2D(((0, 1), (0, 1))),
        layers.Conv2D(4, 3, strides=2),
        layers.BatchNormalization(),
        layers.ReLU(6),
        layers.SeparableConv2D(4, 3, padding="same", dilation_rate=2, activation="swish"),
        layers.UpSampling2D(),
        layers.Conv2DTranspose(4, 3, strides=2, padding="same", activation="hard_swish"),
        layers.GroupNormalization(2),
        layers.MaxPooling2D(),
        layers.GlobalAveragePooling2D(),
        layers.Dropout(0.5),
        layers.Dense(5, activation="softmax"),
    ]
    freeze("keras_image", keras.Sequential(stack), floats(2, 9, 9, 3))

    tokens = keras.Input([5], dtype="int32")
    x = layers.Embedding(11, 8)(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))
    x = layers.Conv1D(4, 2, padding="causal", activation="gelu")(x)
    model = keras.Model(tokens, [layers.Flatten()(x), layers.GRU(3, unroll=True)(x)])
    freeze("keras_text", model, RANDOM.integers(0, 11, (2, 5), np.int32))


keras_models()
frozen_assertion()
