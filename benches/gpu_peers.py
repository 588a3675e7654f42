"""PyTorch's fastest ways to run a network, each timed as replays of a CUDA graph."""

import copy
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse

REPLAYS = 200
# Errors are taken over the first and the last sample of a batch.
CHECKED = [0, -1]

Run = Callable[[], Tensor]


@dataclass
class Result:
    median_us: float
    error: float


def distance(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def with_folded_norms(model: nn.Module) -> nn.Module:
    """Folds batch norms into convolutions, in the largest parts of a model that can be traced."""
    if not any(type(layer) is nn.BatchNorm2d for layer in list(model.modules())[1:]):
        return model
    try:
        return fuse(model)
    except (torch.fx.proxy.TraceError, RuntimeError, TypeError):
        for name, part in model.named_children():
            setattr(model, name, with_folded_norms(part))
        return model


def converted(
    model: nn.Module, x: Tensor, dtype: torch.dtype, layout: torch.memory_format
) -> tuple[nn.Module, Tensor]:
    model, x = copy.deepcopy(model).cuda().to(dtype), x.cuda()
    if x.dim() == 4:
        return model.to(memory_format=layout), x.to(dtype, memory_format=layout)
    return model, x.to(dtype) if x.is_floating_point() else x


def exact_answer(model: nn.Module, x: Tensor) -> np.ndarray:
    model, x = converted(model, x[CHECKED], torch.float64, torch.contiguous_format)
    return np.asarray(model(x).cpu())


def peers(model: nn.Module, x: Tensor, precision: str) -> list[Run]:
    """In `f16`, eager and compiled. In `f32`, eager on each layout. Each has run once."""
    runs: list[Run] = []
    if precision == "f16":
        model, x = converted(model, x, torch.half, torch.channels_last)
        compiled = torch.compile(model, dynamic=False, options={"freezing": True})
        runs = [partial(model, x), partial(compiled, x)]
    elif precision == "f32":
        layouts = [torch.contiguous_format] + [torch.channels_last] * (x.dim() == 4)
        copies = [converted(model, x, torch.float32, layout) for layout in layouts]
        runs = [partial(network, sample) for network, sample in copies]
    for run in runs:
        run()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return runs


def replays_for(once_us: float) -> int:
    """Enough for about a fifth of a second."""
    return min(max(int(2e5 / once_us), 10), REPLAYS)


def replay(run: Run, expected: np.ndarray, part: list[int] | slice = CHECKED) -> Result:
    """`expected` is that part of the output."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        for _ in range(3):
            run()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        output = run()

    def median_us(count: int) -> float:
        spans = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
        for start, end in spans:
            start.record()
            graph.replay()
            end.record()
        torch.cuda.synchronize()
        return 1e3 * statistics.median(float(start.elapsed_time(end)) for start, end in spans)

    time_us = median_us(replays_for(median_us(5)))
    return Result(time_us, distance(output[part].double().cpu().numpy(), expected))
