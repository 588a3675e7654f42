//! The builder's meanings and its refusals.

use hardwire_compiler::ir::{Layout, ReduceOp, WindowAxis};
use hardwire_compiler::{
    DType, Graph, Options, PadMode, Result, Tensor, TensorType, compile, compile_all,
};

use crate::support::{Random, assert_gives, floats, input};

#[test]
fn a_graph_prints_as_text_and_equals_its_twin() -> Result<()> {
    let build = |shift: f64| -> Result<Graph> {
        let mut graph = Graph::new();
        let x = input(&mut graph, "x", &[2, 3]);
        let y = graph.affine(x, 2.0, shift)?;
        graph.output("y", y);
        Ok(graph)
    };
    let expected = "%0: f32[2, 3] = input \"x\"\n\
                    %1: f32[2, 3] = mul(%0, f32[1, 1] 2.0)\n\
                    %2: f32[2, 3] = add(%1, f32[1, 1] 0.5)\n\
                    output \"y\" = %2\n";
    assert_eq!(build(0.5)?.to_string(), expected);
    assert_eq!(build(0.5)?, build(0.5)?);
    assert_ne!(build(0.5)?, build(0.25)?);
    Ok(())
}

/// The values are NumPy's `pad`.
#[test]
fn padding_takes_its_elements_as_numpy_does() -> Result<()> {
    for (mode, expected) in [
        (PadMode::Edge, [1., 1., 1., 1., 1., 2., 3., 3.]),
        (PadMode::Reflect, [1., 2., 3., 2., 1., 2., 3., 2.]),
        (PadMode::Symmetric, [3., 3., 2., 1., 1., 2., 3., 3.]),
        (PadMode::Wrap, [3., 1., 2., 3., 1., 2., 3., 1.]),
    ] {
        let mut graph = Graph::new();
        let x = input(&mut graph, "x", &[3]);
        let y = graph.pad(x, 0, 4, 1, mode)?;
        graph.output("y", y);
        assert_gives(&graph, &[floats(&[3], &[1., 2., 3.])], &[floats(&[8], &expected)], 1);
    }
    Ok(())
}

/// By definition, each input adds a copy of the kernel to the output.
#[test]
fn a_transposed_convolution_scatters_its_kernel() -> Result<()> {
    let mut random = Random(3);
    for _ in 0..60 {
        let [size, stride, dilation] = [(); 3].map(|()| random.between(1, 4));
        let (before, after, extra) = (random.below(3), random.below(3), random.below(stride));
        let axis = WindowAxis { size, stride, dilation, before, after };
        let (x, weight) = (random.tensor(&[1, 2, 5], 1.0), random.tensor(&[2, 1, size], 1.0));
        let mut full = vec![vec![0.0; 4 * stride + axis.reach() + extra]; 2];
        for (at, value) in x.to_f64s().into_iter().enumerate() {
            for (tap, factor) in weight.to_f64s()[at / 5 * size..][..size].iter().enumerate() {
                full[at / 5][at % 5 * stride + tap * dilation] += value * factor;
            }
        }
        let expected: Vec<f64> =
            full.iter().flat_map(|row| row[before..row.len() - after].to_vec()).collect();
        let expected = Tensor::from_scalars(DType::F32, &[1, 2, expected.len() / 2], expected);

        let mut graph = Graph::new();
        let (image, weight) = (input(&mut graph, "x", x.shape()), graph.constant(weight));
        let y = graph.conv_transpose(image, weight, None, &[axis], &[extra], 2)?;
        graph.output("y", y);
        assert_gives(&graph, &[x], &[expected], 1);
    }
    Ok(())
}

#[test]
fn reducing_nothing_gives_the_identity() -> Result<()> {
    let mut graph = Graph::new();
    let x = input(&mut graph, "x", &[2, 0]);
    for op in [ReduceOp::Sum, ReduceOp::Product] {
        let y = graph.reduce(op, x, &[1], false)?;
        graph.output("y", y);
    }
    graph.output("same", x);
    let nothing = floats(&[2, 0], &[]);
    let expected = [floats(&[2], &[0., 0.]), floats(&[2], &[1., 1.]), nothing.clone()];
    assert_gives(&graph, &[nothing], &expected, 1);
    Ok(())
}

#[test]
fn a_mistake_is_refused_with_its_shapes() {
    let mut graph = Graph::new();
    let (a, b) = (input(&mut graph, "a", &[2, 3]), input(&mut graph, "b", &[4, 5]));
    for (result, expected) in [
        (graph.add(a, b), "cannot add [2, 3] and [4, 5]"),
        (graph.matmul(a, b), "cannot multiply the matrices [2, 3] and [4, 5]"),
        (graph.concat(&[a, b], 0), "cannot join [2, 3] and [4, 5] along axis 0"),
        (graph.reshape_inferring(a, &[4, -1]), "cannot reshape [2, 3] to [4, -1]"),
        (graph.softmax(a, 2), "[2, 3]: there is no axis 2 among 2 dimensions"),
        (graph.narrow(a, 1, 2..4), "2..4 is outside axis 1 of [2, 3]"),
        (graph.tile(a, 0, usize::MAX), "over the limit of 16 GiB"),
    ] {
        let error = result.unwrap_err();
        assert!(error.message().ends_with(expected), "{error}");
    }
}

#[test]
fn a_projection_of_stored_embeddings_is_folded() -> Result<()> {
    let (mut g, depth) = (Graph::new(), 2051);
    let counts = Tensor::from_scalars(DType::F32, &[depth], 0..depth as i64);
    let (rows, halves) =
        (counts.broadcast(&[129, depth]), Tensor::splat(DType::F32, &[depth, 128], 0.5));
    let (rows, halves) = (g.constant(rows), g.constant(halves));
    let product = g.matmul(rows, halves)?;
    assert_eq!(
        g.constant_of(product),
        Some(&Tensor::splat(DType::F32, &[129, 128], 2051.0 * 2050.0 / 4.0))
    );
    Ok(())
}

#[test]
fn folding_does_not_store_a_large_broadcast() -> Result<()> {
    let mut graph = Graph::new();
    let (rows, columns) = (graph.iota(&[30_000, 1], 0)?, graph.iota(&[1, 30_000], 1)?);
    let below = graph.less(columns, rows)?;
    assert_eq!(graph.constant_of(below), None);
    Ok(())
}

#[test]
fn plans_for_several_sizes_share_their_weights() -> Result<()> {
    let network = |batch: usize| -> Result<Graph> {
        let mut graph = Graph::new();
        let (x, weight) = (
            input(&mut graph, "x", &[batch, 64]),
            graph.constant(Random(1).tensor(&[64, 64], 1.0)),
        );
        let y = graph.linear(x, weight, None)?;
        graph.output("y", y);
        Ok(graph)
    };
    let alone = compile(&network(48)?, &Options::default())?;
    let both = compile_all(&[network(48)?, network(96)?], &Options::default())?;
    assert_eq!(both.weights.len(), alone.weights.len());
    Ok(())
}

#[test]
fn sorting_forgets_the_order_of_building_and_unused_nodes() -> Result<()> {
    let build = |forwards: bool| -> Result<Graph> {
        let mut graph = Graph::new();
        let x = input(&mut graph, "x", &[3]);
        let (a, b) = if forwards {
            (graph.relu(x)?, graph.silu(x)?)
        } else {
            graph.mish(x)?;
            let b = graph.silu(x)?;
            (graph.relu(x)?, b)
        };
        let y = graph.sub(a, b)?;
        graph.output("y", y);
        Ok(graph)
    };
    assert_ne!(build(true)?, build(false)?);
    assert_eq!(build(true)?.sorted()?, build(false)?.sorted()?);
    Ok(())
}

#[test]
fn a_sub_graph_can_be_called_twice() -> Result<()> {
    let mut double = Graph::new();
    let x = input(&mut double, "x", &[2]);
    let y = double.affine(x, 2.0, 1.0)?;
    double.output("y", y);

    let mut graph = Graph::new();
    let x = input(&mut graph, "x", &[2]);
    let once = graph.call(&double, &[x])?;
    let twice = graph.call(&double, &once)?;
    graph.output("y", twice[0]);
    assert_gives(&graph, &[floats(&[2], &[0., 1.])], &[floats(&[2], &[3., 7.])], 1);
    let wrong = input(&mut graph, "wrong", &[3]);
    assert_eq!(
        graph.call(&double, &[wrong]).unwrap_err().message(),
        "input `x` is f32[2], but was given f32[3]"
    );
    Ok(())
}

#[test]
fn a_strided_value_reads_the_positions_that_its_layout_names() -> Result<()> {
    let mut random = Random(5);
    let (mut views, mut refusals) = (0, 0);
    for _ in 0..300 {
        let shape: Vec<usize> = (0..random.between(1, 3)).map(|_| random.between(1, 4)).collect();
        let strides = shape.iter().map(|_| random.pick(&[-5, 0, 1, 1, 2, 6, 6, 24])).collect();
        let layout = Layout { shape, strides, offset: random.below(9) };
        let mut graph = Graph::new();
        let x = input(&mut graph, "x", &[8, 9]);
        let inside = layout.positions().all(|position| position < 72);
        let Ok(y) = graph.strided(x, &layout) else {
            assert!(!inside, "{layout:?}");
            refusals += 1;
            continue;
        };
        if let (storage, found) = graph.layout(y)
            && storage == x
        {
            assert!(found.positions().eq(layout.positions()), "{found:?} is not {layout:?}");
            views += 1;
        }
        graph.output("y", y);
        let expected = Tensor::from_scalars(DType::F32, &layout.shape, layout.positions());
        assert_eq!(
            hardwire_compiler::evaluate(
                &graph,
                &[Tensor::from_scalars(DType::F32, &[8, 9], 0..72)]
            )?,
            [expected]
        );
    }
    assert!(views > 50 && refusals > 20, "{views} views, {refusals} refusals");
    Ok(())
}

#[test]
fn an_operation_can_be_added_by_its_onnx_name() -> Result<()> {
    use hardwire_compiler::import::onnx::Attribute;
    let mut graph = Graph::new();
    let x = input(&mut graph, "x", &[1, 1, 4]);
    let pool = [("kernel_shape", Attribute::Ints(vec![2])), ("strides", Attribute::Ints(vec![2]))];
    let pooled = graph.operation("AveragePool", 19, &[Some(x)], &pool, 1)?[0];
    let most = graph.scalar(DType::F32, 3);
    let y = graph.operation("Clip", 13, &[Some(pooled), None, Some(most)], &[], 1)?[0];
    graph.output("y", y);
    assert_gives(
        &graph,
        &[floats(&[1, 1, 4], &[1., 2., 3., 4.])],
        &[floats(&[1, 1, 2], &[1.5, 3.])],
        1,
    );
    for (name, outputs) in [("AveragePool", 1), ("Relu", 2), ("If", 1), ("NoSuchOperator", 1)] {
        let error = graph.operation(name, 19, &[Some(x)], &[], outputs).unwrap_err();
        assert!(error.message().starts_with(name), "{error}");
    }
    Ok(())
}

#[test]
fn a_scratch_buffer_takes_no_weights() -> Result<()> {
    let mut graph = Graph::new();
    let (x, at) = (input(&mut graph, "x", &[1]), graph.constant(Tensor::new(&[1], &[5i64])));
    let scratch = graph.scratch(TensorType::new(DType::F32, [4096]))?;
    let y = graph.scatter_elements(scratch, at, x, 0, None)?;
    graph.output("y", y);
    let compiled = compile(&graph, &Options::default())?;
    assert!(compiled.weights.len() < 256);
    let found = hardwire_compiler::Instance::new(&compiled)?.run(&[floats(&[1], &[3.0])])?;
    assert_eq!(found[0].to_f64s()[..7], [0.0, 0.0, 0.0, 0.0, 0.0, 3.0, 0.0]);
    Ok(())
}
