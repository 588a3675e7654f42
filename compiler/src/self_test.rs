//! Works out a seeded input, and the answers to it that count as right.

use hardwire_kernels::self_test::{checksum, rank};

use crate::error::ensure;
use crate::ir::{DType, Graph, Op, Scalar, Tensor, TensorType};
use crate::limits::MAX_SELF_TEST_MACS;
use crate::plan::Ports;
use crate::weights::Weights;
use crate::{Error, Options, Plan, Precision, Result, evaluate, precision, quantise};

/// The owned form of [`hardwire_kernels::self_test::SelfTest`].
#[derive(Clone, Debug)]
pub struct SelfTest {
    pub checksum: u32,
    pub input: usize,
    pub bounds: [usize; 2],
    pub outputs: Vec<(usize, DType, usize)>,
}

/// Adds the test of `plan` to the weights, which must not change afterwards.
///
/// The answer comes from the evaluator, so it owes nothing to the kernels that it checks.
pub(crate) fn prepare(
    graph: &Graph,
    plan: &Plan,
    options: &Options,
    weights: &mut Weights,
) -> Result<SelfTest> {
    let refuse = |error: Error| error.at("no self-test can be made").with_help("leave it out");
    // The answer is that of the quantised model, which may be far from the original's on noise.
    let graph = precision::mark_kept(graph, options)?;
    let graph = &quantise::prepare(&graph, options, &mut Vec::new())?;
    let inputs: Vec<Tensor> =
        (plan.inputs.ports.iter().zip(1..)).map(|(port, seed)| seeded(&port.ty, seed)).collect();
    let answers = reference(graph, plan, &inputs).map_err(refuse)?;
    let share = tolerance(graph, options);
    let (low, high): (Vec<_>, Vec<_>) = answers.iter().map(|answer| bounds(answer, share)).unzip();
    let compared = plan.outputs.ports.iter().zip(&answers);
    let outputs = compared.map(|(port, answer)| (port.offset, port.ty.dtype, answer.elements()));
    let input = weights.add_bytes(&block(&plan.inputs, &inputs));
    let bounds = [low, high].map(|bound| weights.add_bytes(&block(&plan.outputs, &bound)));
    Ok(SelfTest { checksum: checksum(weights.bytes()), input, bounds, outputs: outputs.collect() })
}

/// A tensor for each of the plan's outputs, the lengths of stacked ones included.
fn reference(graph: &Graph, plan: &Plan, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let macs = plan.macs();
    ensure!(
        macs <= MAX_SELF_TEST_MACS,
        "the model has {macs} multiply-adds, and the limit is {MAX_SELF_TEST_MACS}"
    );
    let mut answers = evaluate(graph, inputs)?;
    ensure!(
        answers.iter().flat_map(Tensor::scalars).any(|value| value.to_f64().is_finite()),
        "the seeded input gives no finite output"
    );
    for stacked in plan.outputs.ports.iter().filter_map(|port| port.length_of) {
        answers.push(Tensor::splat(DType::I64, &[], answers[stacked].shape()[0]));
    }
    Ok(answers)
}

/// Floats from -1 to 1, any bytes, and otherwise ones, which suit indices, counts and masks.
fn seeded(ty: &TensorType, mut state: u64) -> Tensor {
    let draw = |_| {
        state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f);
        match ty.dtype {
            DType::U8 | DType::I8 => Scalar::from(state >> 56),
            dtype if dtype.is_float() => Scalar::Float((state >> 40) as f64 / 8_388_608.0 - 1.0),
            _ => Scalar::Int(1),
        }
    };
    Tensor::from_scalars(ty.dtype, &ty.shape, (0..ty.elements()).map(draw))
}

/// The error that rounding may cause, as a share of an output's largest magnitude.
fn tolerance(graph: &Graph, options: &Options) -> f64 {
    let of_node = |value| match (&graph.node(value).op, graph.dtype(value)) {
        (Op::Parameter | Op::Constant(_), _) => 0.0,
        (_, dtype) if dtype.is_narrow() => 0.25,
        (Op::Quantise(_), _) => 5e-2,
        (_, DType::BF16) => 5e-2,
        (_, DType::F16) => 2e-2,
        _ => 0.0,
    };
    let of_precision = match options.precision {
        Precision::F32 if options.fast_math => 1e-2,
        Precision::F32 => 1e-3,
        Precision::F16 | Precision::I8Weights | Precision::I4Weights => 2e-2,
        _ => 5e-2,
    };
    graph.values().map(of_node).fold(of_precision, f64::max)
}

/// The least and the greatest right value of each element. Indices and `bool`s must be exact, and
/// where the answer is not finite anything goes.
fn bounds(answer: &Tensor, share: f64) -> (Tensor, Tensor) {
    let dtype = answer.dtype();
    let finite = answer.scalars().map(Scalar::to_f64).filter(|value| value.is_finite());
    let largest = finite.fold(0.0, |most: f64, value| most.max(value.abs()));
    let margin = match dtype {
        DType::U8 | DType::I8 => (share * largest).round(),
        _ if dtype.is_float() => share * if largest > 0.0 { largest } else { 1.0 },
        _ => 0.0,
    };
    let (mut low, mut high) = (Vec::new(), Vec::new());
    for value in answer.scalars() {
        let near = |error: f64| Scalar::Float(value.to_f64() + error);
        let mut codes = match value.to_f64().is_finite() {
            true if margin == 0.0 => [value.to_bits(dtype); 3],
            true => [near(-margin), value, near(margin)].map(|value| value.to_bits(dtype)),
            false => [u64::MAX, 0, u64::MAX >> (65 - 8 * dtype.size())],
        }
        .map(u64::to_le_bytes);
        codes.sort_by_key(|code| rank(dtype, code));
        low.extend_from_slice(&codes[0][..dtype.size()]);
        high.extend_from_slice(&codes[2][..dtype.size()]);
    }
    let tensor = |bytes| Tensor::from_bytes(answer.ty(), bytes).expect("each element has a bound");
    (tensor(low), tensor(high))
}

fn block(ports: &Ports, tensors: &[Tensor]) -> Vec<u8> {
    let mut block = vec![0; ports.block.len()];
    for (port, tensor) in ports.ports.iter().zip(tensors) {
        let bytes = tensor.to_bytes();
        block[port.offset..][..bytes.len()].copy_from_slice(&bytes);
    }
    block
}
