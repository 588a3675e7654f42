//! What the optimiser makes of common patterns, and that their results stay the same.

use hardwire_compiler::ir::{BinaryOp, NormKind, ReduceOp, UnaryOp, WindowAxis};
use hardwire_compiler::{
    AttentionOptions, BatchNorm, DType, Graph, Options, Result, Rounding, Tensor, Value, compile,
    evaluate,
};

use crate::support::{Random, assert_gives, input};

/// The operations that are left of a network on one input, after checking its answer.
#[track_caller]
fn optimised(shape: &[usize], build: impl FnOnce(&mut Graph, Value) -> Result<Value>) -> String {
    let mut graph = Graph::new();
    let x = input(&mut graph, "x", shape);
    let y = build(&mut graph, x).unwrap();
    graph.output("y", y);
    let inputs = Random(7).inputs(&graph);
    assert_gives(&graph, &inputs, &evaluate(&graph, &inputs).unwrap(), 1);
    let text = graph.optimised().unwrap().to_string();
    let names = text.lines().filter_map(|line| Some(line.split_once(" = ")?.1.split_once('(')?.0));
    names.collect::<Vec<_>>().join(" ")
}

fn weight(graph: &mut Graph, shape: &[usize]) -> Value {
    let seed = graph.values().len() as u64;
    graph.constant(Random(seed).tensor(shape, 0.5))
}

fn conv_norm(graph: &mut Graph, x: Value, outputs: usize) -> Result<Value> {
    let filter = weight(graph, &[outputs, graph.shape(x)[1], 3, 3]);
    let y = graph.conv(
        x,
        filter,
        None,
        &[WindowAxis { before: 1, after: 1, ..WindowAxis::new(3) }; 2],
        1,
    )?;
    let [mean, scale, bias] = [(); 3].map(|()| weight(graph, &[outputs]));
    let variance = graph.unary(UnaryOp::Exp, mean)?;
    graph.batch_norm(y, BatchNorm { mean, variance, scale, bias, epsilon: 1e-5 })
}

fn residual_network(graph: &mut Graph, x: Value) -> Result<Value> {
    let x = conv_norm(graph, x, 16)?;
    let x =
        graph.max_pool(x, &[WindowAxis { stride: 2, ..WindowAxis::new(2) }; 2], Rounding::Floor)?;
    let y = conv_norm(graph, x, 16)?;
    let y = graph.add(y, x)?;
    let y = graph.relu(y)?;
    graph.reduce(ReduceOp::Mean, y, &[2, 3], false)
}

#[test]
fn a_convolutional_network_stays_channels_last_with_its_batch_norms_folded() {
    assert_eq!(
        optimised(&[2, 3, 8, 8], residual_network),
        "transpose conv add max_pool conv add add max reduce_mean reshape"
    );
}

#[test]
fn bias_residual_and_activation_run_in_the_convolutions_step() {
    let mut graph = Graph::new();
    let x = input(&mut graph, "x", &[2, 3, 8, 8]);
    let y = residual_network(&mut graph, x).unwrap();
    graph.output("y", y);
    let compiled = compile(&graph, &Options::default()).unwrap();
    let steps: Vec<&str> = compiled.plans[0].steps.iter().map(|step| &*step.operation).collect();
    assert!(steps.ends_with(&["conv 3x3, add, add, max", "reduce mean"]), "{steps:?}");
}

#[test]
fn zeros_around_a_convolution_become_its_padding_but_not_around_a_max_pool() {
    let padded = |graph: &mut Graph, x| {
        let zero = graph.scalar(DType::F32, 0);
        graph.pad_constant(x, 2, 1, 2, zero)
    };
    let conv = optimised(&[1, 2, 9], |graph, x| {
        let (x, filter) = (graph.move_axis(x, -1, 1)?, weight(graph, &[4, 9, 3]));
        let x = padded(graph, x)?;
        graph.conv(x, filter, None, &[WindowAxis::new(3)], 1)
    });
    assert_eq!(conv, "conv transpose");
    let on_input = optimised(&[1, 2, 9], |graph, x| {
        let (x, filter) = (padded(graph, x)?, weight(graph, &[4, 2, 3]));
        graph.conv(x, filter, None, &[WindowAxis::new(3)], 1)
    });
    assert_eq!(on_input, "transpose conv transpose");
    let pool = optimised(&[1, 1, 9], |graph, x| {
        let x = padded(graph, x)?;
        graph.max_pool(x, &[WindowAxis::new(2)], Rounding::Floor)
    });
    assert!(pool.contains("concat"), "{pool}");
}

#[test]
fn taps_that_only_meet_padding_are_dropped() {
    let mut graph = Graph::new();
    let (x, filter) = (input(&mut graph, "x", &[1, 2, 4, 6]), weight(&mut graph, &[3, 2, 3, 3]));
    let window = [WindowAxis { dilation: 5, before: 5, after: 5, ..WindowAxis::new(3) }; 2];
    let y = graph.conv(x, filter, None, &window, 1).unwrap();
    graph.output("y", y);
    let inputs = Random(7).inputs(&graph);
    assert_gives(&graph, &inputs, &evaluate(&graph, &inputs).unwrap(), 1);
    let text = graph.optimised().unwrap().to_string();
    assert!(text.contains("f32[3, 1, 3, 2]"), "{text}");
}

fn spelled_gelu(graph: &mut Graph, x: Value, divisor: f64) -> Result<Value> {
    let scaled = graph.binary_scalar(BinaryOp::Div, x, divisor)?;
    let erf = graph.unary(UnaryOp::Erf, scaled)?;
    let gate = graph.binary_scalar(BinaryOp::Add, erf, 1)?;
    let y = graph.mul(x, gate)?;
    graph.binary_scalar(BinaryOp::Mul, y, 0.5)
}

#[test]
fn gelu_is_recognised_only_with_its_own_constants() {
    assert_eq!(optimised(&[3, 7], |graph, x| spelled_gelu(graph, x, 2f64.sqrt())), "gelu");
    assert_eq!(optimised(&[3, 7], |graph, x| spelled_gelu(graph, x, 1.41)), "div erf add mul mul");
    let tanh_form = optimised(&[3, 7], |graph, x| {
        let cube = graph.binary_scalar(BinaryOp::Pow, x, 3)?;
        let cube = graph.binary_scalar(BinaryOp::Mul, cube, 0.044715)?;
        let sum = graph.add(x, cube)?;
        let argument = graph.binary_scalar(BinaryOp::Mul, sum, 0.797_884_56)?;
        let tanh = graph.unary(UnaryOp::Tanh, argument)?;
        let gate = graph.binary_scalar(BinaryOp::Add, tanh, 1)?;
        let half = graph.binary_scalar(BinaryOp::Mul, x, 0.5)?;
        graph.mul(half, gate)
    });
    assert_eq!(tanh_form, "gelutanh");
}

#[test]
fn a_spelled_out_norm_becomes_one_operation_with_its_scale_and_bias() {
    for (centred, expected) in [(true, "layer_norm"), (false, "rms_norm")] {
        let found = optimised(&[2, 3, 9], |graph, x| {
            let mean = graph.reduce(ReduceOp::Mean, x, &[-1], true)?;
            let d = if centred { graph.sub(x, mean)? } else { x };
            let squares = graph.binary_scalar(BinaryOp::Pow, d, 2)?;
            let variance = graph.reduce(ReduceOp::Mean, squares, &[-1], true)?;
            let variance = graph.binary_scalar(BinaryOp::Add, variance, 1e-5)?;
            let deviation = graph.unary(UnaryOp::Sqrt, variance)?;
            let y = graph.div(d, deviation)?;
            let (scale, bias) = (weight(graph, &[9]), weight(graph, &[9]));
            let y = graph.mul(scale, y)?;
            graph.add(y, bias)
        });
        assert_eq!(found, expected);
    }
}

#[test]
fn projections_are_joined_through_a_rotation_and_a_cache_but_only_once() -> Result<()> {
    for is_joined in [false, true] {
        let (mut graph, mut random) = (Graph::new(), Random(3));
        let x = input(&mut graph, "x", &[1, 8]);
        let angles = ["cos", "sin"].map(|name| input(&mut graph, name, &[1, 2]));
        let weights = graph.constant(random.tensor(&[8, 24], 1.0));
        let all = graph.matmul(x, weights)?;
        let mut operands = Vec::new();
        for at in 0..3 {
            let part =
                graph.narrow(if is_joined { all } else { weights }, 1, 8 * at..8 * at + 8)?;
            let part = if is_joined { part } else { graph.matmul(x, part)? };
            let mut heads = graph.reshape(part, &[1, 1, 2, 4])?;
            if at < 2 {
                heads = graph.rotary(heads, angles, false)?;
            }
            if at > 0 {
                let cache = graph.state(format!("s{at}"), random.tensor(&[1, 5, 2, 4], 1.0))?;
                let start = graph.scalar(DType::I64, 3);
                heads = graph.write(cache, heads, 1, start, None)?;
                graph.set_state(cache, heads)?;
            }
            operands.push(heads);
        }
        let y = graph.attention(operands[0], operands[1], operands[2], Default::default())?;
        graph.output("y", y);
        let steps = compile(&graph, &Options::default())?.plans.remove(0).steps;
        let products = steps.iter().filter(|step| step.operation.starts_with("matmul"));
        assert_eq!(Vec::from_iter(products.map(|step| step.macs)), [8 * 24]);
        let inputs = random.inputs(&graph);
        assert_gives(&graph, &inputs, &evaluate(&graph, &inputs)?, 1);
    }
    Ok(())
}

#[test]
fn an_exported_attention_block_is_one_product_and_one_attention() {
    let found = optimised(&[2, 5, 8], |graph, x| {
        let x = graph.norm(NormKind::Layer, x, -1, None, None, 1e-5)?;
        let mut project = |order: &[usize], scale: f64| {
            let (matrix, bias) = (weight(graph, &[8, 8]), weight(graph, &[8]));
            let y = graph.linear(x, matrix, Some(bias))?;
            let y = graph.reshape(y, &[2, 5, 2, 4])?;
            let y = graph.transpose(y, order)?;
            graph.binary_scalar(BinaryOp::Mul, y, scale)
        };
        let (q, k, v) = (
            project(&[0, 2, 1, 3], 0.7)?,
            project(&[0, 2, 3, 1], 0.7)?,
            project(&[0, 2, 1, 3], 1.0)?,
        );
        let scores = graph.matmul(q, k)?;
        let visible = graph.constant(Tensor::new(&[5], &[true, true, false, true, false]));
        let lowest = graph.scalar(DType::F32, f32::MIN);
        let scores = graph.select(visible, scores, lowest)?;
        let shares = graph.softmax(scores, -1)?;
        let y = graph.matmul(shares, v)?;
        let y = graph.swap_axes(y, 1, 2)?;
        graph.reshape(y, &[2, 5, 8])
    });
    assert_eq!(
        found,
        "layer_norm reshape matmul add slice reshape slice reshape slice reshape attention reshape"
    );
}

#[test]
fn a_gather_at_evenly_spaced_indices_is_a_view() {
    for (indices, expected) in [([-1, 3, 1], "slice"), ([0, 1, 3], "gather")] {
        let found = optimised(&[2, 6], |graph, x| {
            let indices = graph.constant(Tensor::new::<i64>(&[3], &indices));
            graph.gather(x, indices, 1)
        });
        assert_eq!(found, expected);
    }
}

#[test]
fn equal_operations_are_computed_once() {
    let found = optimised(&[4], |graph, x| {
        let (a, b) = (graph.affine(x, 2.0, 0.0)?, graph.affine(x, 2.0, 0.0)?);
        graph.maximum(a, b)
    });
    assert_eq!(found, "mul max");
}

#[test]
fn only_the_rows_that_an_output_keeps_are_computed() -> Result<()> {
    let (tokens, width) = (9, 8);
    let mut graph = Graph::new();
    let x = input(&mut graph, "x", &[2, tokens, width]);
    let linear = |graph: &mut Graph, x| {
        let (matrix, bias) = (weight(graph, &[width, width]), weight(graph, &[width]));
        graph.linear(x, matrix, Some(bias))
    };
    let mut heads = || linear(&mut graph, x).and_then(|y| graph.reshape(y, &[2, tokens, 2, 4]));
    let (q, k, v) = (heads()?, heads()?, heads()?);
    let y = graph.attention(q, k, v, AttentionOptions { causal: true, ..Default::default() })?;
    let y = graph.flatten(y, 2)?;
    let skip = graph.add(x, y)?;
    let y = graph.norm(NormKind::Layer, skip, -1, None, None, 1e-5)?;
    let y = linear(&mut graph, y)?;
    let y = graph.add(y, skip)?;
    let token = graph.index(y, 1, 4)?;
    graph.output("token", token);

    let inputs = Random(1).inputs(&graph);
    assert_gives(&graph, &inputs, &evaluate(&graph, &inputs)?, 1);
    let (keys_and_values, one_token) =
        (2 * tokens * width * width, 2 * width * width + 2 * tokens * width);
    assert_eq!(
        compile(&graph, &Options::default())?.plans[0].macs(),
        2 * (keys_and_values + one_token) as u64
    );
    Ok(())
}

#[test]
fn a_group_norm_between_convolutions_moves_no_data() {
    let found = optimised(&[2, 3, 5, 4], |graph, x| {
        let x = conv_norm(graph, x, 6)?;
        let (scale, bias) = (weight(graph, &[6]), weight(graph, &[6]));
        let x = graph.group_norm(x, 2, Some(scale), Some(bias), 1e-5)?;
        conv_norm(graph, x, 4)
    });
    let (_, between) = found.split_once("conv").unwrap();
    assert_eq!(between.matches("transpose").count(), 1, "{found}");
}

#[test]
fn a_channel_shuffle_is_one_copy_that_stays_channels_last() {
    let found = optimised(&[2, 3, 5, 4], |graph, x| {
        let x = conv_norm(graph, x, 6)?;
        let x = graph.reshape(x, &[2, 2, 3, 5, 4])?;
        let x = graph.swap_axes(x, 1, 2)?;
        let x = graph.reshape(x, &[2, 6, 5, 4])?;
        conv_norm(graph, x, 4)
    });
    assert_eq!(found, "transpose conv add reshape transpose reshape conv add transpose");
}

#[test]
fn an_upsampled_image_stays_channels_last() {
    let mut graph = Graph::new();
    let x = input(&mut graph, "x", &[1, 3, 5, 4]);
    let x = conv_norm(&mut graph, x, 6).unwrap();
    let x = [2, 3].into_iter().try_fold(x, |x, axis| graph.repeat_each(x, axis, 2)).unwrap();
    let y = conv_norm(&mut graph, x, 4).unwrap();
    graph.output("y", y);
    let text = graph.optimised().unwrap().to_string();
    let made: Vec<&str> = text.lines().filter(|line| line.contains("= broadcast")).collect();
    assert!(matches!(made[..], [both] if both.contains("[5, 2, 4, 2, 6] =")), "{text}");
}

#[test]
fn a_product_of_one_hot_rows_is_a_gather_unless_the_matrix_has_an_infinity() {
    for (opset, special, is_gather) in [(9, 0.5, true), (11, 0.5, true), (11, f32::INFINITY, false)]
    {
        let left = optimised(&[3, 20], |graph, x| {
            // From -9 to 9, so that some are negative and some are in no class.
            let indices = graph.affine(x, 9.0, 0.0).and_then(|x| graph.cast(x, DType::I32))?;
            let depth = graph.scalar(DType::I64, 4);
            let values = graph.constant(Tensor::new(&[2], &[0f32, 1.0]));
            let hot =
                graph.operation("OneHot", opset, &[indices, depth, values].map(Some), &[], 1)?;
            let matrix = Tensor::new(&[4, 2], &[special, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]);
            let matrix = graph.constant(matrix);
            graph.matmul(hot[0], matrix)
        });
        assert_eq!([left.contains("gather"), left.contains("matmul")], [is_gather, !is_gather]);
    }
}
