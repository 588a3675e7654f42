//! Graphs in which NaN, infinity or a rounding matters, for whichever target.

use hardwire_compiler::ir::{BinaryOp, ReduceOp, UnaryOp, WindowAxis};
use hardwire_compiler::{
    DType, Graph, Instance, Options, Result, Tensor, TensorType, Value, compile,
};

use crate::support::{Random, floats, input};

/// The same tensors, each with a NaN or an infinity or two.
pub fn spoilt(inputs: &[Tensor], random: &mut Random) -> Vec<Tensor> {
    let spoil = |tensor: &Tensor| {
        let mut values = tensor.to_f64s();
        for _ in 0..random.between(1, 2) {
            let at = random.below(values.len());
            values[at] = random.pick(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY]);
        }
        Tensor::from_scalars(tensor.dtype(), tensor.shape(), values)
    };
    inputs.iter().map(spoil).collect()
}

/// Attention as exporters spell it, with each kind of mask, and a NaN in a key that is masked, in
/// one that is not, or in a query.
pub fn masked_attentions() -> Vec<(Graph, Vec<Tensor>)> {
    const KEYS: usize = 21;
    let build = |fill: Option<f32>, added: bool, never_nan: bool| -> Result<Graph> {
        let mut graph = Graph::new();
        let [q, k, v] = [3, KEYS, KEYS].map(|rows| input(&mut graph, "x", &[2, rows, 16]));
        let k = graph.swap_axes(k, 1, 2)?;
        let mut scores = graph.matmul(q, k)?;
        // The last query sees no key.
        let seen = (0..3 * KEYS).map(|at| at < 2 * KEYS && at % KEYS < 17);
        let seen = graph.constant(Tensor::from_scalars(DType::Bool, &[3, KEYS], seen));
        if let Some(fill) = fill {
            let fill = graph.scalar(DType::F32, fill);
            scores = graph.select(seen, scores, fill)?;
        }
        if added {
            let terms = (0..KEYS).map(|key| if key == 2 { f32::MIN } else { key as f32 / 16.0 });
            let terms = graph.constant(Tensor::from_scalars(DType::F32, &[KEYS], terms));
            scores = graph.add(scores, terms)?;
        }
        let mut shares = graph.softmax(scores, -1)?;
        if never_nan {
            let (is_number, zero) = (graph.equal(shares, shares)?, graph.scalar(DType::F32, 0));
            shares = graph.select(is_number, shares, zero)?;
        }
        let y = graph.matmul(shares, v)?;
        graph.output("y", y);
        Ok(graph)
    };
    let kinds = [
        (Some(f32::NEG_INFINITY), false, false),
        (Some(f32::MIN), true, false),
        (Some(f32::NEG_INFINITY), true, true),
        (None, false, true),
    ];
    let mut cases = Vec::new();
    for (fill, added, never_nan) in kinds {
        let graph = build(fill, added, never_nan).unwrap();
        // Head 0 has a NaN in a masked key, and one in a query. Head 1 has one in a key that is only
        // added to, and one in a value.
        let places: [&[usize]; 3] = [&[16], &[19 * 16, (KEYS + 2) * 16], &[(KEYS + 4) * 16 + 5]];
        let inputs = Random(3).inputs(&graph).into_iter().zip(places).map(|(tensor, places)| {
            let mut values = tensor.to_f64s();
            places.iter().for_each(|&at| values[at] = f64::NAN);
            Tensor::from_scalars(DType::F32, tensor.shape(), values)
        });
        cases.push((graph.clone(), inputs.collect()));
    }
    cases
}

/// Checks answers that follow from IEEE 754 and from integer arithmetic, bit for bit.
pub fn assert_known_answers(options: &Options) {
    let cases = [
        rounding_by_a_large_term(),
        counting_in_floats(),
        centring_before_scaling(),
        gaps_in_a_transposed_window(),
        large_integer_sums(),
    ];
    for (graph, inputs, expected) in cases.map(Result::unwrap) {
        let compiled = compile(&graph, options).unwrap();
        let found = Instance::new(&compiled).unwrap().run(&inputs).unwrap();
        for (found, expected) in found.iter().zip(&expected) {
            let is_same = |(a, b): (&f64, &f64)| a == b || a.is_nan() && b.is_nan();
            let (found, expected) = (found.to_f64s(), expected.to_f64s());
            assert!(
                found.iter().zip(&expected).all(is_same),
                "{found:?} is not {expected:?} in\n{graph}"
            );
        }
    }
}

type Known = Result<(Graph, Vec<Tensor>, Vec<Tensor>)>;

/// A product whose every column is the sum of its 16 inputs.
fn summed(graph: &mut Graph, x: Value) -> Result<Value> {
    let ones = graph.constant(floats(&[16, 8], &[1.0; 128]));
    let x = graph.affine(x, 1.0, 0.0)?;
    graph.matmul(x, ones)
}

/// Adding `1.5 * 2^23` and taking it away rounds to a whole number: 6, 6.375 and then 6.5625 here.
fn rounding_by_a_large_term() -> Known {
    const LARGE: f32 = 12_582_912.0;
    let mut graph = Graph::new();
    let (mut inputs, mut expected) = (Vec::new(), Vec::new());
    for (bias, answer) in [(0.0, 6.0), (0.375, 6.0), (0.5625, 7.0)] {
        let x = input(&mut graph, "x", &[4, 16]);
        let sums = summed(&mut graph, x)?;
        let y = [bias, LARGE, -LARGE]
            .into_iter()
            .try_fold(sums, |y, term| graph.binary_scalar(BinaryOp::Add, y, term))?;
        graph.output("y", y);
        inputs.push(floats(&[4, 16], &[0.375; 64]));
        expected.push(floats(&[4, 8], &[answer; 32]));
    }
    Ok((graph, inputs, expected))
}

/// A sum of whole numbers is exact, and so is its quotient where that is whole.
fn counting_in_floats() -> Known {
    let mut graph = Graph::new();
    let x = input(&mut graph, "x", &[40, 16]);
    let sums = summed(&mut graph, x)?;
    let quotients = graph.binary_scalar(BinaryOp::Div, sums, 41)?;
    let y = graph.unary(UnaryOp::Floor, quotients)?;
    graph.output("y", y);
    // A quotient with two readers is stored first.
    let sums = graph.reduce(ReduceOp::Sum, x, &[1], true)?;
    let quotients = graph.binary_scalar(BinaryOp::Div, sums, 41)?;
    let quotients = graph.broadcast(quotients, &[40, 8])?;
    for dtype in [DType::I64, DType::U8] {
        let y = graph.cast(quotients, dtype)?;
        graph.output("y", y);
    }
    let rows = (0..640).map(|at| if at % 16 == 0 { 41 * (at / 16) - 15 } else { 1 });
    let expected = Tensor::from_scalars(DType::F32, &[40, 8], (0..320).map(|at| at / 8));
    Ok((graph, vec![Tensor::from_scalars(DType::F32, &[40, 16], rows)], vec![expected; 3]))
}

/// The difference of two near numbers is exact, so it must be taken before either is scaled.
fn centring_before_scaling() -> Known {
    let mut graph = Graph::new();
    let x = input(&mut graph, "x", &[2, 16]);
    let centred = graph.binary_scalar(BinaryOp::Sub, x, 3e6)?;
    let y = graph.binary_scalar(BinaryOp::Mul, centred, 0.7f32)?;
    graph.output("y", y);
    let [x, y] = [|at: f32| 3e6 + at, |at: f32| at * 0.7].map(|value| {
        Tensor::from_scalars(DType::F32, &[2, 16], (0..32u8).map(|at| value(at.into())))
    });
    Ok((graph, vec![x], vec![y]))
}

fn gaps_in_a_transposed_window() -> Known {
    let (inf, nan) = (f32::INFINITY, f32::NAN);
    let mut graph = Graph::new();
    let x = input(&mut graph, "x", &[1, 1, 4]);
    let weight = graph.constant(floats(&[1, 1, 3], &[1.0, 2.0, 3.0]));
    for (stride, dilation) in [(2, 1), (4, 1), (3, 2)] {
        let window = [WindowAxis { stride, dilation, ..WindowAxis::new(3) }];
        let y = graph.conv_transpose(x, weight, None, &window, &[0], 1)?;
        graph.output("y", y);
    }
    let expected = [
        &[1.0, 2.0, nan, nan, nan, 2.0, inf, inf, inf][..],
        &[1.0, 2.0, 3.0, 0.0, nan, nan, nan, 0.0, 1.0, 2.0, 3.0, 0.0, inf, inf, inf],
        &[1.0, 0.0, 2.0, nan, 3.0, nan, 1.0, nan, 2.0, inf, 3.0, inf, 0.0, inf],
    ];
    let expected = expected.map(|row| floats(&[1, 1, row.len()], row)).into();
    Ok((graph, vec![floats(&[1, 1, 4], &[1.0, nan, 1.0, inf])], expected))
}

/// The codes' sums pass 2^24, and their zero, which is known only at run time, takes nearly all back.
fn large_integer_sums() -> Known {
    const DEPTH: usize = 4096;
    let mut graph = Graph::new();
    let ports = [("codes", &[1, DEPTH][..]), ("zero", &[1, 1])].map(|(name, shape)| {
        let port = graph.input(name, TensorType::new(DType::U8, shape))?;
        graph.cast(port, DType::I32)
    });
    let centred = graph.sub(ports[0].clone()?, ports[1].clone()?)?;
    let weights = graph.constant(Tensor::from_scalars(
        DType::I32,
        &[DEPTH, 4],
        (0..4 * DEPTH).map(|at| 127 - at % 4),
    ));
    let sums = graph.matmul(centred, weights)?;
    let y = graph.cast(sums, DType::F32)?;
    graph.output("y", y);
    let codes = Tensor::from_scalars(
        DType::U8,
        &[1, DEPTH],
        (0..DEPTH).map(|at| 251 + usize::from(at == 9)),
    );
    let inputs = vec![codes, Tensor::new(&[1, 1], &[251u8])];
    Ok((graph, inputs, vec![floats(&[1, 4], &[127.0, 126.0, 125.0, 124.0])]))
}
