"""Writes seeded models with an open batch, and ONNX Runtime's answers at several sizes.

    python tests/crates/random FOLDER COUNT ROWS...

Each seed gets SEED.onnx, and SEED.safetensors with `x.ROWS` and `y.ROWS`. In the odd seeds' inputs,
the first row has a NaN or an infinity. It prints each seed that works row by row.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from draft import DRAWN_ROWS, Draft, Misfit, run
from moves import ACROSS_ROWS, EXACT, OTHERS
from safetensors.numpy import save_file


def draw(seed):
    d, is_rowwise = Draft(seed), True
    moves = EXACT + ([] if seed % 2 else OTHERS) + (ACROSS_ROWS if seed % 3 == 0 else [])
    length = d.pick(3, 5, 9)
    while len(d.trail) < length:
        move, before = d.pick(*moves), len(d.nodes)
        try:
            y = move(d, d.trail[-1])
            if d.shape(y)[0] != DRAWN_ROWS or not np.all(np.abs(d.values[y]) < 100):
                raise Misfit
        except Misfit:
            del d.nodes[before:]
            continue
        d.trail.append(y)
        is_rowwise &= move not in ACROSS_ROWS
    return d, is_rowwise


def main():
    folder, count, *sizes = sys.argv[1:]
    for seed in range(int(count)):
        d, is_rowwise = draw(seed)
        model, tensors = d.model(), {}
        for rows in map(int, sizes):
            x = d.sample(rows)
            if seed % 2:
                x.flat[d.dice.randrange(x[0].size)] = d.pick(np.nan, np.inf, -np.inf)
            tensors |= {f"x.{rows}": x, f"y.{rows}": run(model, {"x": x})}
        onnx.save(model, Path(folder, f"{seed}.onnx"))
        save_file(tensors, Path(folder, f"{seed}.safetensors"))
        if is_rowwise:
            print(seed)


if __name__ == "__main__":
    main()
