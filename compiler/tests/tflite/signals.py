"""The custom operators of TensorFlow Lite Micro, beside what its own interpreter gives.

python signals.py FOLDER [FILE.tflite ...]
"""

import importlib.util
import sys
from pathlib import Path

import numpy as np
from flatbuffers import flexbuffers
from safetensors.numpy import save_file
from writer import Net, draw

SCHEMA_TYPES = {"f32": 0, "i32": 2, "i16": 7}


def show(net, name, inputs, *outputs, **options):
    outputs = [net.tensor(*output) for output in outputs]
    return net.show(name, inputs, outputs, custom=flexbuffers.Dumps(options))


def features(net):
    x, weights = net.input(net.tensor("i16", [60]), -900, 900), net.seeded("i16", [60])
    show(net, "SignalWindow", [x, weights], ("i16", [60]), shift=9)
    x, bits = show(net, "SignalFftAutoScale", [x], ("i16", [60]), ("i32", []))
    (x,) = show(net, "SignalEnergy", [x], ("u32", [30]), start_index=0, end_index=30)
    sides = [net.constant("i16", net.random.integers(0, 4096, 32)) for _ in range(2)]
    bands = [[1, 2, 5, 9, 14, 20], [0, 2, 6, 10, 15, 22], [1, 3, 4, 5, 6, 10]]
    tables = sides + [net.constant("i16", band) for band in bands]
    (x,) = show(net, "SignalFilterBank", [x, *tables], ("u64", [5]), num_channels=5)
    show(net, "SignalFilterBankSquareRoot", [x, bits], ("u32", [5]))


def levels(net):

    x = net.input(net.tensor("u32", [64]), 0, (2 << np.arange(64) // 2) - 1)
    options = {"num_channels": 64, "smoothing_bits": 3, "spectral_subtraction_bits": 14}
    options |= {"smoothing": 4090, "one_minus_smoothing": 12294, "min_signal_remaining": 819}
    options |= {"alternate_smoothing": 9830, "alternate_one_minus_smoothing": 6554}
    for clamping in (False, True):
        name, pair = "SignalFilterBankSpectralSubtraction", [("u32", [64])] * 2
        _, noise = show(net, name, [x], *pair, clamping=clamping, **options)
    show(net, "SignalPCAN", [x, noise, net.seeded("i16", [125])], ("u32", [64]), snr_shift=6)
    show(net, "SignalFilterBankLog", [x], ("i16", [64]), input_correction_bits=1, output_scale=1600)


def transforms(net):
    for kind, length in [("i16", 64), ("i16", 32), ("i32", 16), ("f32", 16)]:
        x, options = net.input(net.tensor(kind, [2, length - 3])), {"fft_length": length}
        options["T"] = SCHEMA_TYPES[kind]
        x = show(net, "SignalRfft", [x], (kind, [2, length + 2]), **options)
        show(net, "SignalIrfft", x, (kind, [2, length]), **options)


def streams(net):
    x, flag = net.input(net.tensor("i16", [2, 6])), ("bool", [])
    show(net, "SignalDelay", [x], ("i16", [2, 6]), delay_length=8)
    options = {"frame_size": 7, "frame_step": 3}
    frames, _ = show(net, "SignalFramer", [x], ("i16", [2, 2, 7]), flag, prefill=True, **options)
    show(net, "SignalOverlapAdd", [frames], ("i16", [2, 6]), T=SCHEMA_TYPES["i16"], frame_step=3)

    def where_valid(frames, is_valid):
        shape = net.graph.tensors[frames].shape
        zeros = net.constant("i16", np.zeros(shape))
        net.graph.outputs.remove(frames)
        net.show("SELECT_V2", [is_valid, frames, zeros], net.tensor("i16", shape))

    where_valid(*show(net, "SignalFramer", [x], ("i16", [2, 2, 7]), flag, prefill=False, **options))
    options = {"stacker_left_context": 2, "stacker_right_context": 1, "stacker_step": 2}
    x = net.input(net.tensor("i16", [3]))
    where_valid(*show(net, "SignalStacker", [x], ("i16", [12]), flag, num_channels=3, **options))
    x = net.input(net.tensor("i8", [1, 1, 1, 2], 0.5, 7))
    slots = net.tensor("i8", [1, 3, 1, 2], 0.5, 7, variable=True)
    net.show("CIRCULAR_BUFFER", [x], slots, custom=flexbuffers.Dumps({"cycles_max": 1}))


def main(folder, *files):
    from tflite_micro import runtime

    made = {Path(file).stem: (Path(file).read_bytes(), {}) for file in files}
    for build in [] if files else [features, levels, transforms, streams]:
        build(net := Net())
        made[build.__name__] = (net.to_bytes(), net.bounds)
    for name, (content, bounds) in made.items():
        Path(folder, f"{name}.tflite").write_bytes(content)
        graph = runtime.schema_fb.ModelT.InitFromPackedBuf(content).subgraphs[0]
        interpreter = runtime.Interpreter.from_bytes(content, arena_size=1 << 22)
        random, tensors = np.random.default_rng(1), {}
        for run in range(6):
            for at, tensor in enumerate(graph.inputs):
                port = interpreter.get_input_details(at)
                ends = bounds.get((graph.tensors[tensor].name or b"").decode(), ())
                x = draw(random, port["shape"], np.dtype(port["dtype"]), *ends)
                interpreter.set_input(tensors.setdefault(f"{run} input {at}", x), at)
            interpreter.invoke()
            for at in range(len(graph.outputs)):
                tensors[f"{run} output {at}"] = np.asarray(interpreter.get_output(at))
        save_file(tensors, Path(folder, f"{name}.safetensors"))


# It has wheels only for Linux on x86-64.
if __name__ == "__main__" and importlib.util.find_spec("tflite_micro"):
    main(*sys.argv[1:])
