"""Writes an int8 .tflite file as C that calls CMSIS-NN, for compare_cmsis.py."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

Codes = NDArray[np.int8]
OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


def fixed(scale: float) -> tuple[int, int]:
    """A multiplier and a shift. What is too small to shift is 0."""
    fraction, shift = math.frexp(scale)
    return (min(round(fraction * 2**31), 2**31 - 1), shift) if shift > -32 else (0, 0)


def braces(*items: object) -> str:
    return "{" + ", ".join(map(str, items)) + "}"


class Network:
    """Each tensor has a buffer of its own, since only instructions and flash are compared."""

    def __init__(self, path: Path, has_helium: bool):
        self.has_helium = has_helium
        self.model = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
        self.graph = self.model.subgraphs[0]
        self.items = ["static int32_t scratch[8192];"]
        self.preparations: list[str] = []
        self.buffers: dict[int, str] = {}

    def source(self, codes: Codes) -> str:
        first, last = self.graph.inputs[0], self.graph.outputs[0]
        stored = self.array("int8_t", codes.ravel())
        to = f"((volatile int8_t *){self.buffer(first)})"
        self.preparations.append(f"for (int i = 0; i < {codes.size}; i++) {to}[i] = {stored}[i];")
        calls = []
        for operator in self.graph.operators:
            code = self.model.operatorCodes[operator.opcodeIndex]
            name = OPERATORS[max(code.builtinCode, code.deprecatedBuiltinCode)]
            calls.append(getattr(self, name.lower())(operator, operator.builtinOptions))
        return "\n".join(
            [
                '#include <stddef.h>\n#include "arm_nnfunctions.h"',
                *self.items,
                f"const uint32_t input_bytes = {codes.size}, output_bytes = {self.size(last)};",
                "void prepare(void) {",
                *self.preparations,
                "}\nconst int8_t *infer(void) {",
                "static const cmsis_nn_context context = {scratch, sizeof scratch};",
                *calls,
                f"return {self.buffer(last)};\n}}",
            ]
        )

    def shape(self, tensor: int) -> list[int]:
        return [int(size) for size in self.graph.tensors[tensor].shape]

    def size(self, tensor: int) -> int:
        return math.prod(self.shape(tensor))

    def dims(self, tensor: int) -> str:
        return self.struct("dims", *self.shape(tensor))

    def scale(self, tensor: int) -> float:
        return float(self.graph.tensors[tensor].quantization.scale[0])

    def zero(self, tensor: int) -> int:
        return int(self.graph.tensors[tensor].quantization.zeroPoint[0])

    def array(self, kind: str, numbers: Iterable[Any]) -> str:
        name = f"constant{len(self.items)}"
        self.items.append(f"static const {kind} {name}[] = {braces(*numbers)};")
        return name

    def struct(self, kind: str, *items: object) -> str:
        name = f"constant{len(self.items)}"
        self.items.append(f"static const cmsis_nn_{kind} {name} = {braces(*items)};")
        return f"&{name}"

    def constant(self, tensor: int, kind: str) -> str:
        data = self.model.buffers[self.graph.tensors[tensor].buffer].data
        return self.array(f"{kind}_t", data.view(kind))

    def buffer(self, tensor: int) -> str:
        if tensor not in self.buffers:
            self.buffers[tensor] = f"tensor{tensor}"
            self.items.append(f"static _Alignas(16) int8_t tensor{tensor}[{self.size(tensor)}];")
        return self.buffers[tensor]

    def bounds(self, output: int, options: Any) -> list[int]:
        kinds, zero = schema.ActivationFunctionType, self.zero(output)
        ceiling = min(127, zero + round(6 / self.scale(output)))
        bounds = {kinds.NONE: [-128, 127], kinds.RELU: [zero, 127], kinds.RELU6: [zero, ceiling]}
        return bounds[options.fusedActivationFunction]

    def moves(self, operator: Any, options: Any, window: list[int]) -> list[str]:
        """The strides and the padding, each across and then down."""
        x, output = self.shape(operator.inputs[0]), self.shape(operator.outputs[0])
        strides = [options.strideH, options.strideW]
        spans = [(output[1 + axis] - 1) * strides[axis] + window[axis] for axis in (1, 0)]
        pads = [max(0, span - size) // 2 for span, size in zip(spans, [x[2], x[1]], strict=True)]
        return [braces(*reversed(strides)), braces(*pads)]

    def convolution(self, operator: Any, options: Any, is_depthwise: bool) -> str:
        (x, weights, bias), [output] = operator.inputs, operator.outputs
        scales = self.graph.tensors[weights].quantization.scale
        factors = [fixed(self.scale(x) * float(scale) / self.scale(output)) for scale in scales]
        lists = [f"(int32_t *){self.array('int32_t', it)}" for it in zip(*factors, strict=True)]
        parameters = self.struct(
            "dw_conv_params" if is_depthwise else "conv_params",
            -self.zero(x),
            self.zero(output),
            *([self.shape(output)[3] // self.shape(x)[3]] if is_depthwise else []),
            *self.moves(operator, options, self.shape(weights)[1:3]),
            braces(options.dilationWFactor, options.dilationHFactor),
            braces(*self.bounds(output, options)),
        )
        kernel = self.kernel(self.shape(weights), options, is_depthwise)
        return (
            f"arm_{kernel}(&context, "
            f"{parameters}, {self.struct('per_channel_quant_params', *lists)}, "
            f"{self.dims(x)}, {self.buffer(x)}, "
            f"{self.dims(weights)}, {self.constant(weights, 'int8')}, "
            f"{self.struct('dims', 1, 1, 1, len(scales))}, {self.constant(bias, 'int32')}, "
            f"{'NULL, ' if kernel == 'convolve_s8' else ''}"
            f"{self.dims(output)}, {self.buffer(output)});"
        )

    def kernel(self, shape: list[int], options: Any, is_depthwise: bool) -> str:
        """The one that the wrappers would choose. Naming it links no other."""
        if is_depthwise:
            is_small = shape[1:3] == [3, 3] and not self.has_helium
            return "depthwise_conv_3x3_s8" if is_small else "depthwise_conv_s8_opt"
        if shape[1:3] != [1, 1]:
            return "convolve_s8"
        return "convolve_1x1_s8" + ("_fast" if options.strideH == options.strideW == 1 else "")

    def conv_2d(self, operator: Any, options: Any) -> str:
        return self.convolution(operator, options, is_depthwise=False)

    def depthwise_conv_2d(self, operator: Any, options: Any) -> str:
        return self.convolution(operator, options, is_depthwise=True)

    def fully_connected(self, operator: Any, options: Any) -> str:
        (x, weights, bias), [output] = operator.inputs, operator.outputs
        (columns, depth), sums = self.shape(weights), f"sums{output}"
        codes, biases = self.constant(weights, "int8"), self.constant(bias, "int32")
        # Helium's kernel takes the sums of the weights, which are made before the count starts.
        self.items.append(f"static int32_t {sums}[{columns}];")
        if self.has_helium:
            numbers = f"{depth}, {columns}, {codes}, {-self.zero(x)}, 0"
            self.preparations.append(f"arm_vector_sum_s8({sums}, {numbers}, {biases});")
        bounds = braces(*self.bounds(output, options))
        factor = fixed(self.scale(x) * self.scale(weights) / self.scale(output))
        outputs = self.struct("dims", 1, 1, 1, columns)
        return (
            f"arm_fully_connected_s8({self.struct('context', sums, 4 * columns)}, "
            f"{self.struct('fc_params', -self.zero(x), 0, self.zero(output), bounds)}, "
            f"{self.struct('per_tensor_quant_params', *factor)}, "
            f"{self.struct('dims', self.size(x) // depth, 1, 1, depth)}, {self.buffer(x)}, "
            f"{self.struct('dims', depth, 1, 1, columns)}, {codes}, {outputs}, {biases}, "
            f"{outputs}, {self.buffer(output)});"
        )

    def add(self, operator: Any, options: Any) -> str:
        (a, b), [output] = operator.inputs, operator.outputs
        common = 2 * max(self.scale(a), self.scale(b))
        numbers = [it for x in (a, b) for it in (-self.zero(x), *fixed(self.scale(x) / common))]
        arguments = [self.buffer(a), self.buffer(b), *numbers, 20, self.buffer(output)]
        arguments += [self.zero(output), *fixed(common / 2**20 / self.scale(output))]
        arguments += [*self.bounds(output, options), self.size(output)]
        return f"arm_elementwise_add_s8({', '.join(map(str, arguments))});"

    def average_pool_2d(self, operator: Any, options: Any) -> str:
        [x], [output] = operator.inputs, operator.outputs
        window, bounds = [options.filterHeight, options.filterWidth], self.bounds(output, options)
        parameters = self.struct(
            "pool_params", *self.moves(operator, options, window), braces(*bounds)
        )
        return (
            f"arm_avgpool_s8(&context, {parameters}, {self.dims(x)}, {self.buffer(x)}, "
            f"{self.struct('dims', 1, *window, 1)}, {self.dims(output)}, {self.buffer(output)});"
        )

    def reshape(self, operator: Any, _: Any) -> str:
        self.buffers[operator.outputs[0]] = self.buffer(operator.inputs[0])
        return ""

    def softmax(self, operator: Any, options: Any) -> str:
        [x], [output] = operator.inputs, operator.outputs
        multiplier, shift = fixed(min(options.beta * self.scale(x) * 2**26, 2**31 - 1))
        length, least = self.shape(x)[-1], -(31 << 26 >> shift)
        numbers = f"{self.size(x) // length}, {length}, {multiplier}, {shift}, {least}"
        return f"arm_softmax_s8({self.buffer(x)}, {numbers}, {self.buffer(output)});"
