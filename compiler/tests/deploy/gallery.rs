//! Small models that between them call every CPU kernel.

use std::collections::BTreeSet;

use hardwire_compiler::ir::{BinaryOp, Combine, Loop, NormKind, Op, PoolKind, ReduceOp};
use hardwire_compiler::{
    Config, DType, Graph, Isa, Options, Precision, Tensor, TensorType, Value, compile,
};

use crate::support::Source::{Constant, Dense, Transposed};
use crate::support::{Case, options, window};

/// Adds an operation, with inputs and outputs of its own.
type Exhibit = Box<dyn Fn(&mut Case)>;

/// One model of the gallery.
pub struct Room {
    pub name: String,
    pub case: Case,
    pub options: Options,
}

pub fn conv(case: &mut Case, x: Value, axis: [usize; 5], outputs: usize, groups: usize) -> Value {
    let (dtype, channels) = (case.graph.dtype(x), case.graph.shape(x)[3]);
    let weights = case.operand(dtype, &[outputs, axis[0], axis[0], channels / groups], Constant);
    case.graph.push(Op::Conv { window: vec![window(axis); 2], groups }, &[x, weights]).unwrap()
}

fn products(dtype: DType) -> Vec<Exhibit> {
    let finish = move |case: &mut Case, y, epilogue| match dtype {
        DType::F32 => case.finish(y, epilogue),
        _ => case.output(y),
    };
    let mut all: Vec<Exhibit> = Vec::new();
    for (epilogue, [m, k, n]) in [[9, 5, 19], [1, 3, 131], [7, 4, 67]].into_iter().enumerate() {
        all.push(Box::new(move |case| {
            let (a, b) =
                (case.operand(dtype, &[m, k], Dense), case.operand(dtype, &[k, n], Constant));
            let y = case.graph.matmul(a, b).unwrap();
            finish(case, y, 3 - epilogue);
        }));
    }
    let depthwise =
        [[2, 1], [3, 1], [3, 2], [5, 1], [5, 2], [7, 1]].map(|[size, stride]| (size, stride, 3));
    for (size, stride, groups) in [(3, 2, 1), (3, 1, 1)].into_iter().chain(depthwise) {
        all.push(Box::new(move |case| {
            let channels = if groups == 1 && stride == 1 { 8 } else { 3 };
            let x = case.operand(dtype, &[1, 4, 9, channels], Dense);
            let y = conv(case, x, [size, stride, 1, size / 2, size / 2], channels, groups);
            finish(case, y, 3);
        }));
    }
    all.push(Box::new(move |case| {
        let operands = [[1, 3, 2, 5], [1, 7, 2, 5], [1, 7, 2, 3], [1, 2, 3, 7]];
        let operands = operands.map(|shape| case.operand(dtype, &shape, Dense));
        case.apply(Op::Attention { scale: 0.5, zero_masked_rows: true }, &operands);
    }));
    all
}

fn others(dtype: DType) -> Vec<Exhibit> {
    let rows = move |case: &mut Case| case.operand(dtype, &[3, 19], Dense);
    let along_rows = [
        Op::Softmax { log: false },
        Op::Reduce { op: ReduceOp::Mean, axes: vec![1] },
        Op::Scan(Combine::Add),
        Op::Sort { descending: true, keep: 4 },
    ];
    let mut all: Vec<Exhibit> = Vec::new();
    for op in along_rows {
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
        let window = vec![window([3, 2, 1, 1, 1]); 2];
        case.apply(Op::Pool { kind: PoolKind::Max, window }, &[x]);
    }));
    all.push(Box::new(move |case| {
        let (x, y) = (rows(case), case.operand(dtype, &[3, 19], Transposed));
        let sum = case.graph.add(x, y).unwrap();
        let result = case.graph.silu(sum).unwrap();
        case.output(result);
    }));
    all.push(Box::new(move |case| {
        let (data, indices) = (rows(case), case.input(Tensor::new(&[2], &[2i64, 0])));
        let updates = case.operand(dtype, &[2, 19], Dense);
        case.apply(Op::Gather { axis: 0 }, &[data, indices]);
        case.apply(Op::Scatter(Some(Combine::Add)), &[data, indices, updates]);
    }));
    all
}

/// The models for an instruction set. An exhibit is shown once for each kernel that is new in it.
pub fn rooms(isa: Isa) -> Vec<Room> {
    let floats = [DType::F32, DType::F64].into_iter().flat_map(|it| [products(it), others(it)]);
    let lowered = [Precision::F16, Precision::BF16].map(|it| (it.name(), it, products(DType::F32)));
    let plain = [("f32", Precision::F32, floats.flatten().collect())];
    let (mut rooms, mut shown) = (Vec::new(), BTreeSet::new());
    for (name, precision, exhibits) in plain.into_iter().chain(lowered) {
        let (mut case, mut options) = (Case::default(), options(isa, 1));
        options.precision = precision;
        for exhibit in &exhibits {
            let mut configs = vec![Config::default()];
            let mut tried = BTreeSet::new();
            while let Some(config) = configs.pop() {
                let mut alone = Case::default();
                alone.graph.set_config(config.clone());
                exhibit(&mut alone);
                let Ok(compiled) = compile(&alone.graph, &options) else { continue };
                let (steps, before) = (&compiled.plans[0].steps, shown.len());
                shown.extend(steps.iter().map(|step| step.kernel.clone()));
                if shown.len() > before || config.is_empty() && name == "f32" {
                    case.graph.set_config(config);
                    exhibit(&mut case);
                }
                let candidates = steps.iter().flat_map(|step| &step.choice.candidates);
                configs
                    .extend(candidates.map(kernel_settings).filter(|it| tried.insert(it.clone())));
                configs.retain(|config| !config.is_empty());
            }
        }
        if !case.graph.outputs().is_empty() {
            rooms.push(Room { name: format!("{}-{name}", isa.name()), case, options });
        }
    }
    rooms
}

/// Without the settings that only divide the work.
fn kernel_settings(config: &Config) -> Config {
    let chosen = config.iter().filter(|(key, _)| !["rows", "depth", "split"].contains(key));
    chosen.fold(Config::default(), |config, (key, value)| config.with(key, value))
}

/// A state that starts at 10 and sums its input, and a loop that stacks `count` doublings of it.
pub fn stateful() -> Graph {
    let (pair, scalar) = (TensorType::new(DType::F32, [2]), |dtype| TensorType::new(dtype, []));
    let mut body = Graph::new();
    body.input("iteration", scalar(DType::I64)).unwrap();
    let going = body.input("going", scalar(DType::Bool)).unwrap();
    let carried = body.input("carried", pair.clone()).unwrap();
    let doubled = body.binary_scalar(BinaryOp::Mul, carried, 2.0).unwrap();
    for (name, value) in [("going", going), ("carried", doubled), ("row", doubled)] {
        body.output(name, value);
    }

    let mut graph = Graph::new();
    let (x, count) =
        (graph.input("x", pair).unwrap(), graph.input("count", scalar(DType::I64)).unwrap());
    let total = graph.state("total", Tensor::new(&[2], &[10f32; 2])).unwrap();
    let sum = graph.add(total, x).unwrap();
    graph.set_state(total, sum).unwrap();
    let going = graph.scalar(DType::Bool, true);
    let results =
        graph.repeat(Loop { body, carried: 1, capacity: 4 }, &[count, going, sum]).unwrap();
    graph.output("sum", sum);
    graph.stacked_output("rows", results[1], results[2]);
    graph
}
