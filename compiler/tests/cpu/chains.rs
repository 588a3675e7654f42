//! Layers that take turns on strips of an image.

use hardwire_compiler::ir::{Op, PoolKind};
use hardwire_compiler::{Config, Value, compile, evaluate};

use crate::support::Source::{Constant, Dense};
use crate::support::{Case, isas, options, window};

/// The window along both axes, then the outputs and the groups, which a pool does not have.
type Layer = ([usize; 5], Option<[usize; 2]>);

const POINT: [usize; 5] = [1, 1, 1, 0, 0];
const SAME: [usize; 5] = [3, 1, 1, 1, 1];
const HALVING: [usize; 5] = [3, 2, 1, 1, 1];

fn layer(case: &mut Case, x: Value, (axis, filter): Layer) -> Value {
    let window = vec![window(axis); 2];
    let Some([outputs, groups]) = filter else {
        return case.graph.push(Op::Pool { kind: PoolKind::Max, window }, &[x]).unwrap();
    };
    let channels = case.graph.shape(x)[3] / groups;
    let weights = case.floats(&[outputs, axis[0], axis[0], channels], Constant);
    let y = case.graph.push(Op::Conv { window, groups }, &[x, weights]).unwrap();
    // As in a mobile network, a layer that narrows has no activation.
    if outputs < channels { y } else { case.graph.hard_swish(y).unwrap() }
}

/// Checks that the layers become one step, and that each of its configurations is right.
fn check(mut case: Case, x: Value, layers: &[Layer], epilogue: usize) {
    let y = layers.iter().fold(x, |x, &next| layer(&mut case, x, next));
    case.finish(y, epilogue);
    let expected = evaluate(&case.graph, &case.inputs).unwrap();
    for isa in isas() {
        let mut options = options(isa, 3);
        options.config = Config::default().with("strip", 1);
        let mut steps = compile(&case.graph, &options).unwrap().plans.remove(0).steps;
        assert_eq!(steps.len(), 1);
        for config in steps.remove(0).choice.candidates {
            options.config = config;
            case.compare(&options, &expected, None);
        }
    }
}

#[test]
fn inverted_residual_blocks() {
    let mut case = Case::default();
    let x = case.floats(&[1, 13, 6, 5], Dense);
    let block = |axis| [(POINT, Some([18, 1])), (axis, Some([18, 18])), (POINT, Some([5, 1]))];
    check(case, x, &[block(HALVING), block(SAME)].concat(), 1);
}

#[test]
fn a_stem_on_planes_and_its_pool() {
    let mut case = Case::default();
    let planes = case.floats(&[1, 3, 21, 9], Dense);
    let x = case.graph.transpose(planes, &[0, 2, 3, 1]).unwrap();
    check(case, x, &[([5, 2, 1, 2, 2], Some([9, 1])), (HALVING, None)], 0);
}

#[test]
fn windows_that_skip_lines_reach_far_or_see_only_padding() {
    let mut case = Case::default();
    let x = case.floats(&[1, 17, 7, 2], Dense);
    let layers = [
        (POINT, Some([4, 1])),
        ([1, 3, 1, 0, 0], Some([6, 1])),
        ([2, 1, 3, 5, 4], Some([6, 6])),
        ([2, 1, 1, 3, 3], Some([4, 1])),
    ];
    check(case, x, &layers, 0);
}

#[test]
fn a_depthwise_layer_divides_its_channels_as_the_product_before_it_did() {
    let mut case = Case::default();
    let x = case.floats(&[2, 3, 4, 3], Dense);
    let layers = [(POINT, Some([150, 1])), (SAME, Some([150, 150]))];
    let y = layers.into_iter().fold(x, |x, next| layer(&mut case, x, next));
    case.finish(y, 4);
    let expected = evaluate(&case.graph, &case.inputs).unwrap();
    let mut followed = 0;
    for isa in isas() {
        let mut options = options(isa, 2);
        options.config = Config::default().with("split", "1x2");
        let steps = compile(&case.graph, &options).unwrap().plans.remove(0).steps;
        followed += usize::from(steps[1].choice.config() == &options.config);
        case.compare(&options, &expected, None);
    }
    assert!(followed > 0);
}
