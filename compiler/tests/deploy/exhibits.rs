//! Small graphs, each of which calls one family of kernels in one way.

use hardwire_compiler::ir::{
    Combine, Grid, NormKind, Op, PoolKind, ReduceOp, Rescale, Rounding, Scoring, UnaryOp, ZeroRows,
};
use hardwire_compiler::{DType, Tensor, Value};

use crate::support::Source::{Constant, Dense, Transposed};
use crate::support::{Case, window};

/// Adds operations, with their inputs and outputs.
pub type Exhibit = Box<dyn Fn(&mut Case)>;

pub fn conv(case: &mut Case, x: Value, axis: [usize; 5], outputs: usize, groups: usize) -> Value {
    let (dtype, channels) = (case.graph.dtype(x), case.graph.shape(x)[3]);
    let weights = case.operand(dtype, &[outputs, axis[0], axis[0], channels / groups], Constant);
    case.graph.push(Op::Conv { window: vec![window(axis); 2], groups }, &[x, weights]).unwrap()
}

fn same(size: usize, stride: usize) -> [usize; 5] {
    [size, stride, 1, size / 2, size / 2]
}

pub fn products(dtype: DType) -> Vec<Exhibit> {
    let finish = move |case: &mut Case, y, epilogue| match dtype {
        DType::F32 => case.finish(y, epilogue),
        _ => case.output(y),
    };
    let mut all: Vec<Exhibit> = Vec::new();
    for ([m, k, n], right, epilogue) in [
        ([9, 34, 19], Constant, 1),
        ([1, 6, 67], Constant, 3),
        ([9, 4, 67], Constant, 0),
        ([3, 5, 7], Dense, 4),
    ] {
        all.push(Box::new(move |case| {
            let (a, b) = (case.operand(dtype, &[m, k], Dense), case.operand(dtype, &[k, n], right));
            let y = case.graph.matmul(a, b).unwrap();
            finish(case, y, epilogue);
        }));
    }
    let depthwise = [(2, 1), (3, 1), (3, 2), (5, 1), (5, 2), (7, 1)];
    let depthwise = depthwise.map(|(size, stride)| ([2, 5, 17], same(size, stride), 17));
    let others = [
        ([4, 5, 4], same(3, 2), 2),
        ([3, 5, 9], same(3, 1), 1),
        ([4, 5, 3], [2, 1, 2, 0, 0], 1),
        ([1, 7, 32], same(3, 1), 32),
        ([1, 7, 48], same(3, 1), 48),
        ([1, 4, 64], same(3, 1), 64),
    ];
    for ([height, width, channels], axis, groups) in others.into_iter().chain(depthwise) {
        all.push(Box::new(move |case| {
            let x = case.operand(dtype, &[1, height, width, channels], Dense);
            let y = conv(case, x, axis, channels, groups);
            finish(case, y, 3);
        }));
    }
    all.push(Box::new(move |case| {
        let (x, weights) =
            (case.operand(dtype, &[2, 19, 9], Dense), case.operand(dtype, &[9, 7, 9], Constant));
        let conv = Op::Conv { window: vec![window([7, 1, 2, 6, 5])], groups: 1 };
        let y = case.graph.push(conv, &[x, weights]).unwrap();
        finish(case, y, 2);
    }));
    all.push(Box::new(move |case| {
        let operands = [[1, 5, 2, 5], [1, 7, 2, 5], [1, 7, 2, 3], [1, 2, 5, 7]];
        let operands = operands.map(|shape| case.operand(dtype, &shape, Dense));
        case.apply(
            Op::Attention(Scoring { zero_rows: ZeroRows::Masked, ..Scoring::new(0.5) }),
            &operands,
        );
    }));
    let halves = if dtype == DType::F32 { [DType::F16, DType::BF16] } else { [dtype; 2] };
    for (queries, stored) in [(1, dtype), (9, dtype), (1, halves[0]), (2, halves[1])] {
        all.push(Box::new(move |case| {
            let operands = [[1, 20, 1, 5], [1, 20, 1, 3]];
            let q = case.operand(dtype, &[1, queries, 4, 5], Dense);
            let [k, v] = operands.map(|shape| case.operand(stored, &shape, Dense));
            let spans = case.input(Tensor::new(&[1, 1, 2], &[3i32, 19]));
            case.apply(Op::Attention(Scoring::new(0.5)), &[q, k, v, spans]);
        }));
    }
    all
}

/// A max pool, or a depthwise layer, between two products.
pub fn pooled() -> Vec<Exhibit> {
    let between = |pools: bool| -> Exhibit {
        Box::new(move |case| {
            let x = case.floats(&[2, 3, 4, 5], Dense);
            let (x, window) = (conv(case, x, same(1, 1), 18, 1), vec![window(same(3, 2)); 2]);
            let x = match pools {
                true => case.graph.push(Op::Pool { kind: PoolKind::Max, window }, &[x]).unwrap(),
                false => conv(case, x, same(3, 1), 18, 18),
            };
            let y = conv(case, x, same(1, 1), 3, 1);
            case.output(y);
        })
    };
    vec![between(true), between(false)]
}

/// A table, and a product with the same matrix.
pub fn tied() -> Vec<Exhibit> {
    vec![Box::new(|case| {
        let (table, indices) =
            (case.floats(&[2050, 32], Constant), case.input(Tensor::new(&[2], &[2049i64, 0])));
        let rows = case.graph.push(Op::Gather { axis: 0 }, &[table, indices]).unwrap();
        let y = case.graph.linear(rows, table, None).unwrap();
        case.output(y);
    })]
}

/// A picture in planes, through layers that can take turns on strips of it.
pub fn layers() -> Vec<Exhibit> {
    vec![Box::new(|case| {
        let planes = case.floats(&[1, 3, 6, 5], Dense);
        let mut x = case.graph.transpose(planes, &[0, 2, 3, 1]).unwrap();
        for (axis, outputs, groups) in
            [(same(3, 1), 4, 1), (same(1, 1), 64, 1), (same(3, 1), 64, 64)]
        {
            x = conv(case, x, axis, outputs, groups);
            x = case.graph.relu(x).unwrap();
        }
        let window = vec![window(same(3, 2)); 2];
        x = case.graph.push(Op::Pool { kind: PoolKind::Max, window }, &[x]).unwrap();
        let y = conv(case, x, same(1, 1), 2, 1);
        case.output(y);
    })]
}

pub fn others(dtype: DType) -> Vec<Exhibit> {
    let rows = move |case: &mut Case| case.operand(dtype, &[3, 19], Dense);
    let mut all: Vec<Exhibit> = Vec::new();
    for op in [
        Op::Softmax { log: false },
        Op::Reduce { op: ReduceOp::Mean, axes: vec![1] },
        Op::Reduce { op: ReduceOp::Max, axes: vec![0] },
        Op::Scan(Combine::Add),
        Op::Sort { descending: true, keep: 4 },
        Op::Unary(UnaryOp::Gelu),
        Op::Reshape(vec![57]),
    ] {
        all.push(Box::new(move |case| {
            let x = rows(case);
            case.apply(op.clone(), &[x]);
        }));
    }
    all.push(Box::new(move |case| {
        let (x, [scale, bias]) =
            (rows(case), [(); 2].map(|()| case.operand(dtype, &[19], Constant)));
        case.apply(Op::Norm { kind: NormKind::Layer, epsilon: 1e-5 }, &[x, scale, bias]);
    }));
    all.push(Box::new(move |case| {
        let x = case.operand(dtype, &[1, 4, 5, 3], Dense);
        case.apply(Op::Pool { kind: PoolKind::Max, window: vec![window(same(3, 2)); 2] }, &[x]);
    }));
    all.push(Box::new(move |case| {
        let (x, y) = (rows(case), case.operand(dtype, &[3, 19], Transposed));
        let result = case.graph.add(x, y).and_then(|sum| case.graph.mish(sum)).unwrap();
        case.output(result);
    }));
    all.push(Box::new(move |case| {
        let (x, factors) = (rows(case), case.operand(dtype, &[19], Constant));
        let result = case.graph.mul(x, factors).and_then(|x| case.graph.relu(x)).unwrap();
        case.output(result);
    }));
    all.push(Box::new(move |case| {
        let x = case.operand(dtype, &[17, 18], Transposed);
        case.output(x);
    }));
    all.push(Box::new(move |case| {
        let (data, indices) = (rows(case), case.input(Tensor::new(&[2], &[2i64, 0])));
        let updates = case.operand(dtype, &[2, 19], Dense);
        case.apply(Op::Gather { axis: 0 }, &[data, indices]);
        case.apply(Op::Scatter(Some(Combine::Add)), &[data, indices, updates]);
        let spans = case.input(Tensor::new(&[1, 2], &[1i32, 3]));
        case.apply(Op::Write { axis: 0 }, &[data, updates, spans]);
    }));
    all.push(Box::new(|case| {
        let (boxes, scores) = (case.floats(&[1, 19, 4], Dense), case.floats(&[1, 3, 19], Dense));
        let [overlap, least] = [0.2, -0.5].map(|limit| case.graph.scalar(DType::F32, limit));
        case.apply(Op::Suppress { keep: 9 }, &[boxes, scores, overlap, least]);
    }));
    for (trees, targets) in [(3, 1), (11, 3)] {
        all.push(Box::new(move |case| {
            let x = rows(case);
            let totals = crate::trees::forest(&mut case.graph, x, trees, targets);
            case.output(totals);
        }));
    }
    all
}

/// Recurrent layers with too many steps to unroll, a map on integers, and weighted sums of rows.
pub fn sequences() -> Vec<Exhibit> {
    let layer = |operator: &'static str, gates: usize, rows: usize| -> Exhibit {
        Box::new(move |case| {
            let x = case.floats(&[17, rows, 3], Dense);
            let [w, r] = [3, 5].map(|depth| case.floats(&[1, gates * 5, depth], Constant));
            let y = case.graph.operation(operator, 14, &[x, w, r].map(Some), &[], 1).unwrap()[0];
            case.output(y);
        })
    };
    let counts: Exhibit = Box::new(|case| {
        let x = case.input(Tensor::from_scalars(DType::I64, &[37], -9..28));
        let y = case.graph.mul(x, x).unwrap();
        case.output(y);
    });
    let blend: Exhibit = Box::new(|case| {
        let (x, weights) = (case.floats(&[3, 19], Dense), case.floats(&[2, 2, 1], Dense));
        let indices = case.input(Tensor::new(&[2, 2], &[2i64, 0, -1, 1]));
        let rows = case.graph.push(Op::Gather { axis: 0 }, &[x, indices]).unwrap();
        let terms = case.graph.mul(rows, weights).unwrap();
        case.apply(Op::Reduce { op: ReduceOp::Sum, axes: vec![1] }, &[terms]);
    });
    vec![layer("LSTM", 4, 3), layer("GRU", 3, 1), counts, blend]
}

/// What calibration alone does not lead to: a sum of codes, a table, small weights, and two
/// sides that vary.
pub fn codes() -> Vec<Exhibit> {
    let grid = |step, zero| Grid { dtype: DType::I8, scale: step, zero };
    let decoded = move |case: &mut Case, step| {
        let x = case.operand(DType::I8, &[3, 19], Dense);
        case.graph.push(Op::Dequantise(grid(step, 3)), &[x]).unwrap()
    };
    vec![
        Box::new(move |case| {
            let (a, b) = (decoded(case, 0.5), decoded(case, 0.25));
            let sum = case.graph.add(a, b).unwrap();
            case.apply(Op::Quantise(grid(1.0, -2)), &[sum]);
        }),
        Box::new(move |case| {
            let x = decoded(case, 0.03125);
            let y = case.graph.silu(x).unwrap();
            case.apply(Op::Quantise(grid(0.03125, 0)), &[y]);
        }),
        Box::new(|case| {
            // Weights this small can be added in pairs without saturating.
            let weights =
                Tensor::from_scalars(DType::I8, &[64, 19], (0..64 * 19).map(|at| at % 23 - 11));
            let sides = [case.operand(DType::I8, &[5, 64], Dense), case.graph.constant(weights)];
            case.apply(Op::QuantisedMatMul { zeros: [3, 0] }, &sides);
        }),
        Box::new(|case| {
            let [x, scale, zero] = [&[3, 19][..], &[], &[]].map(|shape| case.floats(shape, Dense));
            let units = case.graph.div(x, scale).unwrap();
            let units = case.graph.unary(UnaryOp::Round, units).unwrap();
            let codes = case.graph.add(units, zero).unwrap();
            case.apply(Op::Cast(DType::U8), &[codes]);
        }),
        Box::new(|case| {
            // Each width, stride and number of channels suits another depthwise tile.
            for [width, stride, channels] in [[7, 1, 5], [4, 1, 5], [12, 3, 5], [2, 1, 19]] {
                let x = case.operand(DType::I8, &[1, 2, width, channels], Dense);
                let weights = case.operand(DType::I8, &[channels, 3, 3, 1], Constant);
                let window = vec![window(same(3, stride)); 2];
                case.apply(
                    Op::QuantisedConv { window, groups: channels, zeros: [3, 0] },
                    &[x, weights],
                );
            }
        }),
        Box::new(|case| {
            let sides = [[5, 7], [7, 19]].map(|shape| case.operand(DType::I8, &shape, Dense));
            case.apply(Op::QuantisedMatMul { zeros: [3, -2] }, &sides);
        }),
    ]
}

/// The arithmetic of an integer model: a layer with a residual, a softmax, a table, and 16 bits.
pub fn fixed_point() -> Vec<Exhibit> {
    let rescale = |case: &mut Case, x, shift: i32, to| {
        let by = [1_518_500_250, shift].map(|number| case.graph.scalar(DType::I32, number));
        case.graph.rescale(x, by, Rescale::to(to, Rounding::Once)).unwrap()
    };
    vec![
        Box::new(move |case| {
            let x = case.operand(DType::I8, &[5, 19], Dense);
            let weights = case.operand(DType::I8, &[19, 19], Constant);
            let sums = case.graph.push(Op::QuantisedMatMul { zeros: [3, 0] }, &[x, weights]);
            let y = rescale(case, sums.unwrap(), -8, DType::I8);
            let [a, b] = [x, y].map(|term| rescale(case, term, 4, DType::I32));
            let sum = case.graph.add(a, b).unwrap();
            let sum = rescale(case, sum, -4, DType::I8);
            case.output(sum);
        }),
        Box::new(|case| {
            let falling = (0..40).map(|below| i32::MAX >> (below / 2));
            let table = case.graph.constant(Tensor::from_scalars(DType::I32, &[40], falling));
            let x = case.operand(DType::I8, &[3, 19], Dense);
            case.apply(Op::CodeSoftmax(DType::I8), &[x, table]);
            let table = case.operand(DType::I8, &[256], Constant);
            case.apply(Op::Gather { axis: 0 }, &[table, x]);
        }),
        Box::new(move |case| {
            let x = case.operand(DType::I16, &[1, 4, 5, 3], Dense);
            let weights = case.operand(DType::I8, &[1, 1, 3, 4], Constant);
            let sums = case.graph.push(Op::QuantisedMatMul { zeros: [0; 2] }, &[x, weights]);
            let y = rescale(case, sums.unwrap(), -8, DType::I16);
            case.output(y);
            case.apply(Op::Pool { kind: PoolKind::Max, window: vec![window(same(3, 2)); 2] }, &[x]);
            case.apply(Op::Reduce { op: ReduceOp::ArgMax, axes: vec![2] }, &[x]);
            case.apply(Op::Scan(Combine::Add), &[x]);
        }),
        Box::new(|case| {
            let [data, updates] = [3, 2].map(|rows| case.operand(DType::I8, &[rows, 19], Dense));
            let indices = case.input(Tensor::new(&[2], &[2i64, 0]));
            let spans = case.input(Tensor::new(&[1, 2], &[1i32, 3]));
            case.apply(Op::Sort { descending: true, keep: 4 }, &[data]);
            case.apply(Op::Scatter(Some(Combine::Add)), &[data, indices, updates]);
            case.apply(Op::Write { axis: 0 }, &[data, updates, spans]);
        }),
    ]
}
