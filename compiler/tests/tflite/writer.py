"""Writes small .tflite files, and asks LiteRT's reference kernels what they give."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

TYPES = {"f32": "float32", "f16": "float16", "bool": "bool", "resource": "resource", "i4": "int4"}
TYPES |= {f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)}
TYPES |= {f"u{bits}": f"uint{bits}" for bits in (8, 32, 64)}


def draw(random, shape, dtype, low=None, high=None):
    """Floats about 0, or integers of any size, unless there are bounds."""
    if dtype.kind == "b":
        return random.integers(0, 2, shape).astype(bool)
    if dtype.kind == "f":
        return random.uniform(-2 if low is None else low, high or 2, shape).astype(dtype)
    ends = np.iinfo(dtype)
    low, high = (ends.min if low is None else low), (ends.max if high is None else high)
    return random.integers(low, high, shape, dtype, endpoint=True)


class Net:
    """A model under construction. Tensors and operators go to its last subgraph."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.model = schema.ModelT()
        self.model.version, self.model.buffers = 3, [schema.BufferT()]
        self.model.operatorCodes, self.model.subgraphs, self.model.signatureDefs = [], [], []
        self.bounds = {}
        self.subgraph()

    def subgraph(self):
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators = [], []
        self.graph.inputs, self.graph.outputs = [], []
        self.model.subgraphs.append(self.graph)

    def tensor(self, kind, shape=(), scale=None, zero=0, axis=0, variable=False):
        """A tensor that only a scale makes quantised."""
        tensor = schema.TensorT()
        tensor.name = f"t{len(self.model.subgraphs)}_{len(self.graph.tensors)}"
        tensor.type = getattr(schema.TensorType, TYPES[kind].upper())
        tensor.shape, tensor.isVariable = list(shape), variable
        if scale is not None and kind != "f32":
            tensor.quantization = made = schema.QuantizationParametersT()
            made.scale, made.quantizedDimension = np.ravel(scale).tolist(), axis
            made.zeroPoint = [zero] * len(made.scale)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def codes(self, kind, scale, zero=0, shape=(), **rest):
        """The same real numbers in any type, from their scale and zero as `i8`."""
        scale, zero = {"i16": (scale / 256, 0), "u8": (scale, zero + 128)}.get(kind, (scale, zero))
        return self.tensor(kind, shape, scale if kind[0] in "iu" else None, zero, **rest)

    def input(self, tensor, low=None, high=None):
        self.graph.inputs.append(tensor)
        self.bounds[self.graph.tensors[tensor].name] = (low, high)
        return tensor

    def constant(self, kind, values, *arguments, **rest):
        values = np.asarray(values, "int8" if kind == "i4" else TYPES[kind])
        tensor = self.tensor(kind, values.shape, *arguments, **rest)
        if kind == "i4":
            pairs = np.append(values, [0] * (values.size % 2)).astype(np.uint8).reshape(-1, 2)
            values = pairs[:, 0] & 15 | pairs[:, 1] << 4
        self.graph.tensors[tensor].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT())
        self.model.buffers[-1].data = np.frombuffer(values.tobytes(), np.uint8)
        return tensor

    def list(self, values):
        return self.constant("i32", values)

    def seeded(self, kind, shape, *arguments, most=None, **rest):
        """A constant whose values are at most so large."""
        most = most or {"i4": 7, "i8": 127, "f32": 0.5}.get(kind)
        dtype = np.dtype("int8" if kind == "i4" else TYPES[kind])
        values = draw(self.random, shape, dtype, most and -most, most)
        return self.constant(kind, values, *arguments, **rest)

    def add(self, name, inputs, outputs, table=None, inner=None, custom=None, **options):
        """Adds an operator, whose options are fields of the schema's table `{table}Options`."""
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.customCode = None if hasattr(schema.BuiltinOperator, name) else name
        code.version = options.pop("version", 1)
        operator.opcodeIndex = len(self.model.operatorCodes)
        self.model.operatorCodes.append(code)
        operator.inputs = [-1 if tensor is None else tensor for tensor in inputs]
        operator.outputs, operator.intermediates = np.ravel(outputs).tolist(), inner
        operator.customOptions = custom and list(custom)
        if table:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{table}Options")
            operator.builtinOptions = getattr(schema, f"{table}OptionsT")()
            for field, value in options.items():
                field = {"act": "fusedActivationFunction"}.get(field, field)
                assert hasattr(operator.builtinOptions, field), field
                setattr(operator.builtinOptions, field, value)
        self.graph.operators.append(operator)
        return outputs

    def show(self, *arguments, **rest):
        """Adds an operator whose results are outputs."""
        outputs = self.add(*arguments, **rest)
        self.graph.outputs += np.ravel(outputs).tolist()
        return outputs

    def sign(self, name, inputs, outputs):
        """Makes the last subgraph a signature, with these names for its ports."""

        def named(names, tensors):
            ports = [schema.TensorMapT() for _ in names]
            for port, name, tensor in zip(ports, names, tensors, strict=True):
                port.name, port.tensorIndex = name, tensor
            return ports

        signature = schema.SignatureDefT()
        signature.signatureKey, signature.subgraphIndex = name, len(self.model.subgraphs) - 1
        signature.inputs = named(inputs, self.graph.inputs)
        signature.outputs = named(outputs, self.graph.outputs)
        self.model.signatureDefs.append(signature)

    def to_bytes(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def reference(content):
    """The reference kernels, or XNNPACK for MediaPipe's operator, which they lack."""
    is_mediapipes = b"Convolution2DTransposeBias" in content
    kernels = OpResolverType.BUILTIN if is_mediapipes else OpResolverType.BUILTIN_REF
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    return interpreter


def answers(content, runs, bounds):
    """Seeded inputs for some runs in a row, and their outputs, as `RUN input|output POSITION`."""
    interpreter, random, tensors = reference(content), np.random.default_rng(1), {}
    for run in range(runs):
        for at, port in enumerate(interpreter.get_input_details()):
            ends = bounds.get(port["name"], ())
            tensors[f"{run} input {at}"] = x = draw(
                random, port["shape"], np.dtype(port["dtype"]), *ends
            )
            interpreter.set_tensor(port["index"], x)
        interpreter.invoke()
        for at, port in enumerate(interpreter.get_output_details()):
            tensors[f"{run} output {at}"] = interpreter.get_tensor(port["index"])
    return {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
