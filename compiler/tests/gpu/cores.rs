//! The portable product on every type that matrix cores take.

use hardwire_compiler::ir::{Op, Scalar, WindowAxis};
use hardwire_compiler::{Config, DType, Graph, Precision, Tensor, TensorType, Value};

use crate::harness::{Case, device, has_compiler};
use crate::machine_code::{assert_right, listing, multiplies_on_cores};
use crate::support::Random;

/// Any finite codes of a byte, or else numbers that every wider type holds exactly.
fn values(random: &mut Random, dtype: DType, shape: &[usize]) -> Tensor {
    let mut value = || match dtype.size() {
        1 => Scalar::from_bits(dtype, random.below(256) as u64).to_f64(),
        _ => random.below(129) as f64 / 64.0 - 1.0,
    };
    let finite = std::iter::repeat_with(&mut value).filter(|x| x.abs() <= 448.0);
    Tensor::from_scalars(dtype, shape, finite.take(shape.iter().product()))
}

fn case(name: &str, factors: [(DType, &[usize]); 2], stored: bool, op: Op) -> Case {
    let (mut graph, mut random, mut inputs) = (Graph::new(), Random(7), Vec::new());
    let factors: [Value; 2] = std::array::from_fn(|side| {
        let (dtype, shape) = factors[side];
        let values = values(&mut random, dtype, shape);
        if stored && side == 1 {
            return graph.constant(values);
        }
        inputs.push(values);
        graph.input(["a", "b"][side], TensorType::new(dtype, shape)).unwrap()
    });
    let product = graph.push(op, &factors).unwrap();
    graph.output("product", product);
    Case { name: name.into(), graph, inputs, precision: Precision::F32 }
}

fn linear(dtype: DType, op: Op) -> Case {
    case(&format!("{dtype} linear"), [(dtype, &[37, 272]), (dtype, &[272, 50])], true, op)
}

fn padded(dtypes: [DType; 2], channels: usize, zeros: [i32; 2]) -> Case {
    let axis = WindowAxis { size: 3, stride: 1, dilation: 1, before: 1, after: 1 };
    let op = Op::QuantisedConv { window: [axis; 2].into_iter().collect(), groups: 1, zeros };
    let factors = [(dtypes[0], &[1, 6, 7, channels][..]), (dtypes[1], &[20, 3, 3, channels])];
    case(&format!("{dtypes:?} convolution with the zeros {zeros:?}"), factors, true, op)
}

/// The lanes can do any of them too.
fn check(cases: &[Case], on_lanes: usize) {
    let target = device();
    let portable = Config::default().with("algorithm", "portable");
    let amd = target.to_string().starts_with("gfx");
    for case in cases {
        let compiled = case.compile(&target, portable.clone());
        assert_right(case, &compiled);
        assert!(!amd || multiplies_on_cores(&listing(&compiled)), "{}", case.name);
    }
    if amd {
        let case = &cases[on_lanes];
        assert_right(case, &case.compile(&target, portable.with("cores", "off")));
        assert_right(case, &case.compile(&target, Config::default().with("cores", "asm")));
    }
}

pub fn integers() -> Vec<Case> {
    use DType::{I8, U8};
    let op = |zeros| Op::QuantisedMatMul { zeros };
    vec![
        padded([U8, I8], 16, [131, 0]),
        padded([I8, U8], 3, [-7, 200]),
        linear(I8, op([0, 0])),
        case("two inputs", [(U8, &[2, 20, 44]), (U8, &[2, 44, 18])], false, op([0, 255])),
    ]
}

fn floats() -> Vec<Case> {
    use DType::{F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ};
    let lowered = Case { precision: Precision::BF16, ..linear(DType::F32, Op::MatMul) };
    let small = |dtype| linear(dtype, Op::QuantisedMatMul { zeros: [0, 0] });
    let mut cases = vec![lowered, padded([F8E4M3FN; 2], 16, [0, 0])];
    cases.extend([F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ].map(small));
    cases
}

#[test]
#[ignore = "needs a GPU"]
fn run_integers_exactly_with_any_signs_and_zeros() {
    check(&integers(), 0);
}

#[test]
#[ignore = "needs a GPU"]
fn run_floats_of_16_and_8_bits() {
    check(&floats(), 1);
}

#[test]
fn compile_for_nvidia() {
    let (target, folder) = ("sm_90".parse().unwrap(), tempfile::tempdir().unwrap());
    if has_compiler(&target) {
        for case in integers().iter().chain(&floats()).step_by(2) {
            let compiled = case.compile(&target, Config::default().with("algorithm", "portable"));
            compiled.build_objects(folder.path()).unwrap_or_else(|error| panic!("{error}"));
        }
    }
}
