//! Convolutions and pools.

use hardwire_compiler::ir::{Op, PoolKind};
use hardwire_compiler::{Config, DType, Isa, Tensor, Value, compile, evaluate};

use crate::products::check_every_candidate;
use crate::support::Source::{Constant, Dense, Sliced, Transposed};
use crate::support::{Case, SOURCES, Source, isas, kernels, options, window, with_elements};

/// The input's shape, each axis's size, stride, dilation and padding, the outputs and the groups.
type Conv = (&'static [usize], &'static [[usize; 5]], usize, usize);

const SAME: [usize; 5] = [3, 1, 1, 1, 1];
const POINT: [usize; 5] = [1, 1, 1, 0, 0];

const CONVS: &[Conv] = &[
    (&[1, 5, 7, 9], &[POINT, POINT], 19, 1),
    (&[2, 5, 6, 6], &[[1, 2, 1, 0, 0], [1, 2, 1, 0, 0]], 9, 3),
    (&[1, 4, 4, 3], &[[1, 1, 1, 1, 0], [1, 1, 1, 0, 2]], 5, 1),
    (&[2, 9, 8, 3], &[[3, 2, 1, 1, 1], [5, 2, 1, 2, 1]], 17, 1),
    (&[1, 7, 9, 4], &[[2, 1, 3, 4, 0], [3, 1, 2, 2, 2]], 6, 2),
    (&[1, 40, 2], &[[9, 4, 1, 0, 0]], 7, 1),
    (&[2, 13, 1], &[[4, 1, 1, 6, 6]], 3, 1),
    (&[1, 4, 3, 5, 2], &[SAME, [2, 1, 1, 0, 1], SAME], 4, 1),
    (&[1, 5, 6, 3], &[SAME, SAME], 6, 3),
    (&[2, 5, 11, 37], &[SAME, SAME], 37, 37),
    (&[1, 7, 15, 16], &[[5, 2, 1, 2, 2], [3, 2, 1, 0, 1]], 16, 16),
    (&[1, 3, 4, 12, 5], &[SAME, [2, 1, 2, 3, 3], [2, 1, 2, 1, 1]], 5, 5),
    (&[1, 6, 17, 19], &[[3, 1, 2, 5, 2], [5, 1, 1, 2, 2]], 19, 19),
    (&[2, 3, 18, 17], &[[5, 2, 1, 2, 2], [5, 2, 1, 9, 2]], 17, 17),
    (&[1, 10, 20], &[[7, 1, 1, 3, 3]], 20, 20),
    (&[1, 23, 1], &[[4, 1, 1, 3, 0]], 1, 1),
];

fn conv(case: &mut Case, x: Value, (shape, axes, outputs, groups): Conv, weights: Source) -> Value {
    let sizes: Vec<usize> = axes.iter().map(|axis| axis[0]).collect();
    let filter = [&[outputs], &sizes[..], &[shape[shape.len() - 1] / groups]].concat();
    let weights = case.operand(case.graph.dtype(x), &filter, weights);
    let window = axes.iter().copied().map(window).collect();
    case.graph.push(Op::Conv { window, groups }, &[x, weights]).unwrap()
}

fn finished(shape: Conv, sources: [Source; 2], epilogue: usize) -> Case {
    let mut case = Case::default();
    let x = case.floats(shape.0, sources[0]);
    let y = conv(&mut case, x, shape, sources[1]);
    case.finish(y, epilogue);
    case
}

#[test]
fn a_wide_strided_line_takes_a_step_for_each_phase() {
    for (length, axis) in [(258, [3, 2, 1, 1, 1]), (385, [5, 3, 1, 4, 0]), (259, [4, 2, 1, 0, 3])] {
        let mut case = Case::default();
        let x = case.random(DType::F32, &[1, length, 128]);
        let x = case.input(with_elements(&x, &[(128 * 77, f64::NAN)]));
        let weights = case.floats(&[128, axis[0], 128], Constant);
        let y = case.graph.push(Op::Conv { window: vec![window(axis)], groups: 1 }, &[x, weights]);
        case.finish(y.unwrap(), 3);
        let is_layer = |name: &&String| name.ends_with("product") || name.ends_with("line");
        assert_eq!(kernels(&case).iter().filter(is_layer).count(), axis[1]);
        let expected = evaluate(&case.graph, &case.inputs).unwrap();
        case.compare(&options(isas().last().unwrap(), 1), &expected, None);
    }
}

#[test]
fn convolutions_of_every_geometry() {
    let sources = [[Dense, Constant], [Transposed, Dense], [Sliced, Constant], [Constant, Sliced]];
    for (index, &shape) in CONVS.iter().enumerate() {
        for (turn, sources) in sources.into_iter().enumerate() {
            let case = finished(shape, sources, index + turn);
            for algorithm in ["direct", "gathered"] {
                case.check_with(&Config::default().with("algorithm", algorithm));
            }
        }
    }
}

#[test]
fn a_picture_in_planes_is_read_where_it_lies() {
    let mut case = Case::default();
    let planes = case.floats(&[2, 3, 9, 8], Dense);
    let x = case.graph.transpose(planes, &[0, 2, 3, 1]).unwrap();
    let y = conv(&mut case, x, CONVS[3], Constant);
    case.finish(y, 3);
    check_every_candidate(&case, 2);
    assert_eq!(
        compile(&case.graph, &options(Isa::named("avx2"), 1)).unwrap().plans[0].steps.len(),
        1
    );
}

#[test]
fn every_algorithm_and_blocking_of_a_convolution_is_right() {
    check_every_candidate(
        &finished((&[2, 7, 9, 11], &[SAME, [3, 1, 1, 0, 2]], 37, 1), [Dense, Constant], 1),
        1,
    );
    check_every_candidate(
        &finished((&[1, 13, 10, 8], &[SAME, SAME], 33, 1), [Dense, Constant], 2),
        2,
    );
    check_every_candidate(
        &finished((&[1, 3, 4, 320], &[[2, 1, 1, 1, 0]; 2], 9, 1), [Dense, Constant], 4),
        1,
    );
}

#[test]
fn nan_and_infinity_reach_only_the_outputs_that_read_them() {
    for algorithm in ["direct", "gathered", "winograd2", "winograd4"] {
        let (mut case, shape) = (Case::default(), (&[1, 9, 9, 8][..], &[SAME, SAME][..], 9, 1));
        let changes = [(83, f64::NAN), (400, f64::INFINITY), (647, f64::NEG_INFINITY)];
        let x = with_elements(&case.random(DType::F32, shape.0), &changes);
        let x = case.input(x);
        let y = conv(&mut case, x, shape, Constant);
        case.finish(y, 3);
        case.apply(Op::Pool { kind: PoolKind::Max, window: vec![window(SAME); 2] }, &[x]);
        case.check_with(&Config::default().with("algorithm", algorithm));
    }
}

#[test]
fn pools_of_every_geometry() {
    for (index, &(shape, axes, ..)) in CONVS.iter().enumerate() {
        for kind in [PoolKind::Max, PoolKind::Sum] {
            let mut case = Case::default();
            let x = case.floats(shape, SOURCES[1 + index % 3]);
            let window = axes.iter().copied().map(window).collect();
            let y = case.graph.push(Op::Pool { kind, window }, &[x]).unwrap();
            case.finish(y, index);
            case.check();
        }
    }
}

#[test]
fn windows_on_other_types() {
    for dtype in [DType::I8, DType::I32, DType::F16, DType::F64] {
        for shape in [CONVS[4], CONVS[8], CONVS[11]] {
            let mut case = Case::default();
            let x = case.operand(dtype, shape.0, Sliced);
            let y = conv(&mut case, x, shape, Constant);
            case.output(y);
            let window = shape.1.iter().copied().map(window).collect();
            case.apply(Op::Pool { kind: PoolKind::Max, window }, &[x]);
            case.check();
        }
    }
}

const LINES: &[Conv] = &[
    (&[2, 37, 9], &[[2, 1, 1, 1, 1]], 19, 1),
    (&[1, 50, 16], &[[3, 1, 2, 2, 2]], 8, 1),
    (&[3, 5, 8], &[[4, 1, 1, 3, 0]], 9, 1),
    (&[1, 131, 19], &[[5, 1, 6, 12, 12]], 35, 1),
    (&[2, 70, 8], &[[7, 1, 3, 0, 20]], 17, 1),
    (&[1, 9, 11], &[[9, 1, 5, 20, 20]], 8, 1),
    (&[1, 61, 8], &[[11, 1, 1, 5, 5]], 10, 1),
    (&[1, 40, 8], &[[33, 1, 1, 0, 0]], 8, 1),
];

#[test]
fn tiles_along_a_line_with_any_taps_and_dilation() {
    let config = Config::default().with("algorithm", "winograd4");
    for (index, &shape) in LINES.iter().enumerate() {
        let case = finished(shape, [[Dense, Sliced][index % 2], Constant], index);
        let mut options = options(Isa::named("avx2"), 1);
        options.config = config.clone();
        let steps = compile(&case.graph, &options).unwrap().plans.remove(0).steps;
        assert!(steps.iter().any(|step| step.kernel == "avx2::winograd_line"));
        case.check_with(&config);

        let mut case = Case::default();
        let changes = [(3, f64::NAN), (60, f64::INFINITY), (90, f64::NEG_INFINITY)];
        let x = with_elements(&case.random(DType::F32, shape.0), &changes);
        let x = case.input(x);
        let y = conv(&mut case, x, shape, Constant);
        case.output(y);
        case.check_with(&config);
    }
    check_every_candidate(&finished(LINES[4], [Dense, Constant], 2), 2);
}

#[test]
fn a_leaky_relu_and_a_mask_are_applied_as_a_line_is_read() {
    let (mut case, shape) = (Case::default(), (&[2, 300, 9][..], &[[7, 1, 2, 6, 6]][..], 9, 1));
    // The first line ends early, and the second has gaps. A NaN is hidden, and one is not.
    let flags = (0..600).map(|at| at < 41 || at >= 300 && at % 7 != 0);
    let mask = case.input(Tensor::from_scalars(DType::Bool, &[2, 300, 1], flags));
    let x = case.random(DType::F32, shape.0);
    let x = case.input(with_elements(&x, &[(9 * 41, f64::NAN), (9 * 400, f64::NAN)]));
    let [zero, low, high] = [0.0, 0.1, 0.3].map(|number| case.graph.scalar(DType::F32, number));
    let shared = case.graph.leaky_relu(x, low).unwrap();
    let square = case.graph.mul(x, x).and_then(|square| case.graph.sub(square, x)).unwrap();
    let own = case.graph.leaky_relu(square, high).unwrap();
    let [masked, own] = [shared, own].map(|x| case.graph.select(mask, x, zero).unwrap());
    let first = conv(&mut case, x, shape, Constant);
    let later = case.graph.leaky_relu(first, low).unwrap();
    let later = case.graph.select(mask, later, zero).unwrap();
    for x in [shared, masked, own, later] {
        let y = conv(&mut case, x, shape, Constant);
        case.finish(y, 3);
    }
    let mut options = options(Isa::named("avx2"), 1);
    options.config = Config::default().with("algorithm", "winograd4");
    let steps = compile(&case.graph, &options).unwrap().plans.remove(0).steps;
    let maps = steps.iter().filter(|step| step.kernel != "avx2::winograd_line");
    assert_eq!(Vec::from_iter(maps.map(|step| &step.operation)), ["mul, sub"]);
    case.check_with(&options.config);
    check_every_candidate(&case, 1);
}
