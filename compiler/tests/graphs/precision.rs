//! Which layers a 16-bit precision reaches, seen from how their weights are rounded.

use hardwire_compiler::ir::WindowAxis;
use hardwire_compiler::{
    DType, Graph, Instance, LayerKind, Options, Precision, Result, Tensor, TensorType, compile,
};

use crate::support::{floats, input};

/// Exact in `f32`. IEEE 754 rounds it to `1 + 2^-9` in `f16`, and to 1 in `bf16`.
const WEIGHT: f32 = 1.0 + 1.0 / 512.0 + 1.0 / 65536.0;
const IN_F16: f32 = 1.0 + 1.0 / 512.0;

/// Three layers that each give `weight` from an input of ones.
fn layers(weight: f32) -> Result<Graph> {
    let mut graph = Graph::new();
    let x = input(&mut graph, "x", &[1, 2]);
    let weight = graph.constant(floats(&[2, 2], &[weight, 0.0, 0.0, weight]));
    for name in ["body.0", "head"] {
        graph.set_name(name);
        let x = if name == "head" { graph.relu(x)? } else { x };
        let y = graph.linear(x, weight, None)?;
        graph.output(name, y);
    }
    graph.set_name("body.conv");
    let (image, taps) = (graph.reshape(x, &[1, 2, 1])?, graph.reshape(weight, &[2, 2, 1])?);
    let y = graph.conv(image, taps, None, &[WindowAxis::new(1)], 1)?;
    graph.output("conv", y);
    Ok(graph)
}

/// What each layer makes of its weight, and the warnings.
fn run(weight: f32, choose: impl FnOnce(&mut Options)) -> Result<(Vec<f32>, Vec<String>)> {
    let mut options = Options::default();
    options.precision = Precision::F16;
    choose(&mut options);
    let compiled = compile(&layers(weight)?, &options)?;
    let outputs = Instance::new(&compiled)?.run(&[floats(&[1, 2], &[1.0, 1.0])])?;
    assert!(outputs.iter().all(|output| output.dtype() == DType::F32));
    Ok((outputs.iter().map(|output| output.to_f64s()[0] as f32).collect(), compiled.warnings))
}

#[test]
fn a_precision_reaches_the_chosen_layers_only() -> Result<()> {
    assert_eq!(run(WEIGHT, |_| {})?.0, [IN_F16; 3]);
    assert_eq!(run(WEIGHT, |options| options.precision = Precision::BF16)?.0, [1.0; 3]);
    assert_eq!(
        run(WEIGHT, |options| options.keep.push("head".into()))?.0,
        [IN_F16, WEIGHT, IN_F16]
    );
    assert_eq!(
        run(WEIGHT, |options| options.keep.push("body".into()))?.0,
        [WEIGHT, IN_F16, WEIGHT]
    );
    assert_eq!(
        run(WEIGHT, |options| options.only.push(LayerKind::Conv))?.0,
        [WEIGHT, WEIGHT, IN_F16]
    );
    Ok(())
}

#[test]
fn keeping_a_layer_that_is_not_there_is_refused() {
    let error = run(WEIGHT, |options| options.keep.push("haed".into())).unwrap_err();
    assert_eq!(error.to_string(), "there is no layer `haed` to keep\nhelp: did you mean `head`?");
}

#[test]
fn a_weight_that_overflows_stays_in_f32_with_a_warning() -> Result<()> {
    let (found, warnings) = run(70_001.0, |_| {})?;
    assert_eq!(found, [70_001.0; 3]);
    assert!(warnings.contains(&"`head` stays in f32: the constant 7.0001e4 overflows f16".into()));
    Ok(())
}

#[test]
fn a_large_embedding_is_stored_in_half_the_bytes() -> Result<()> {
    let mut graph = Graph::new();
    let indices = graph.input("indices", TensorType::new(DType::I64, [1]))?;
    let table = graph.constant(floats(&[1024, 64], &vec![WEIGHT; 1 << 16]));
    let row = graph.embedding(table, indices)?;
    graph.output("row", row);
    let mut options = Options::default();
    options.precision = Precision::F16;
    let compiled = compile(&graph, &options)?;
    assert!(compiled.weights.len() < (2 << 16) + 256);
    let found = Instance::new(&compiled)?.run(&[Tensor::new(&[1], &[7i64])])?;
    assert_eq!(found, [floats(&[1, 64], &[IN_F16; 64])]);
    Ok(())
}

/// In e4m3, 17 lies halfway between 16 and 18, and 480 is past the largest value.
#[test]
fn arithmetic_on_8_bit_floats_rounds_each_result() -> Result<()> {
    let bytes = |values: &[f32]| floats(&[2], values).cast(DType::F8E4M3FN);
    let mut graph = Graph::new();
    let x = graph.input("x", bytes(&[0.0, 0.0]).ty())?;
    let step = graph.constant(bytes(&[1.0, 32.0]));
    let y = graph.add(x, step)?;
    graph.output("y", y);
    let compiled = compile(&graph, &Options::default())?;
    let found = Instance::new(&compiled)?.run(&[bytes(&[16.0, 448.0])])?;
    assert_eq!(found[0].to_bytes()[..], [0x58, 0x7f]);
    Ok(())
}
