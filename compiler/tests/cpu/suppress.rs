//! Non-maximum suppression.

use hardwire_compiler::ir::Op;
use hardwire_compiler::{DType, Tensor, evaluate};

use crate::support::{Case, SOURCES};

const NAN: f32 = f32::NAN;
const INFINITY: f32 = f32::INFINITY;

/// Flipped corners, overlaps of exactly a half and a third, and boxes with no area or no meaning.
const BOXES: [[f32; 4]; 10] = [
    [0.0, 0.0, 2.0, 2.0],
    [2.0, 2.0, 0.0, 0.0],
    [0.0, 1.0, 2.0, 3.0],
    [0.0, 0.0, 2.0, 1.0],
    [5.0, 5.0, 5.0, 9.0],
    [5.0, 5.0, 5.0, 9.0],
    [NAN, 0.0, 2.0, 2.0],
    [0.0, 2.0, 2.0, 4.0],
    [9.0, 0.0, 7.0, 2.0],
    [0.0, 0.0, INFINITY, 2.0],
];
const SCORES: [[f32; 10]; 2] = [
    [0.5, 0.5, 0.4, 0.3, 0.9, 0.9, 0.8, 0.2, NAN, 0.7],
    [-0.0, 0.0, -INFINITY, 0.1, -1.0, -1.0, -1.0, -0.0, 3.0, -1.0],
];

#[test]
fn it_keeps_what_onnx_runtime_keeps() {
    // As ONNX Runtime 1.32 answers.
    let answers: [(f32, f32, usize, [&[i64]; 2]); 4] = [
        (0.5, -1.0, 12, [&[4, 5, 6, 9, 0, 2, 3, 7], &[8, 3, 0, 7]]),
        (1.0 / 3.0, -INFINITY, 9, [&[4, 5, 6, 9, 0, 2, 7], &[8, 3, 7, 4, 5, 6, 9]]),
        (0.3, 0.2, 7, [&[4, 5, 6, 9, 0], &[8]]),
        (0.0, -0.5, 3, [&[4, 5, 6], &[8, 3, 7]]),
    ];
    for (overlap, least, keep, kept) in answers {
        let mut case = Case::default();
        let boxes = case.input(Tensor::new(&[1, 10, 4], BOXES.as_flattened()));
        let scores = case.input(Tensor::new(&[1, 2, 10], SCORES.as_flattened()));
        let [overlap, least] = [overlap, least].map(|limit| case.input(Tensor::new(&[], &[limit])));
        case.apply(Op::Suppress { keep }, &[boxes, scores, overlap, least]);
        let expected = kept.map(|kept| [kept, &vec![-1; keep - kept.len()]].concat()).concat();
        assert_eq!(evaluate(&case.graph, &case.inputs).unwrap()[0].to_i64s(), expected);
        case.check();
    }
}

#[test]
fn any_number_of_boxes_in_any_layout() {
    for (index, count) in [300, 1, 300, 77].into_iter().enumerate() {
        let mut case = Case::default();
        let boxes = case.floats(&[2, count, 4], SOURCES[index]);
        let scores = case.floats(&[2, 3, count], SOURCES[(index + 1) % 4]);
        for (overlap, least, keep) in [(0.05, -0.9, 20), (0.5, -2.0, 400), (0.5, 2.0, 1)] {
            let [overlap, least] = [overlap, least].map(|it| case.graph.scalar(DType::F32, it));
            case.apply(Op::Suppress { keep }, &[boxes, scores, overlap, least]);
        }
        case.check();
    }
}

#[test]
fn room_for_thousands_keeps_the_same_boxes() {
    let mut case = Case::default();
    let places = case.random(DType::F32, &[1100, 4]).to_f64s();
    // Small boxes in a wide field, and some of every odd kind among them.
    let small = places.chunks(4).map(|it| [it[0], it[1], it[0] + it[2] / 4.0, it[1] + it[3] / 4.0]);
    let odd = BOXES.iter().map(|corners| corners.map(f64::from));
    let boxes =
        case.input(Tensor::from_scalars(DType::F32, &[1, 1110, 4], odd.chain(small).flatten()));
    let scores = case.floats(&[1, 1, 1110], SOURCES[1]);
    let [overlap, least] = [0.2, -2.0].map(|it| case.graph.scalar(DType::F32, it));
    case.apply(Op::Suppress { keep: 1110 }, &[boxes, scores, overlap, least]);
    let expected = evaluate(&case.graph, &case.inputs).unwrap();
    assert!((300..1000).contains(&expected[0].to_i64s().iter().filter(|&&at| at >= 0).count()));
    case.compare(&Default::default(), &expected, None);
}

#[test]
fn no_boxes_keep_none() {
    let mut case = Case::default();
    let [boxes, scores] = [[1, 0, 4], [1, 2, 0]].map(|shape| case.floats(&shape, SOURCES[1]));
    let limit = case.floats(&[], SOURCES[1]);
    case.apply(Op::Suppress { keep: 2 }, &[boxes, scores, limit, limit]);
    assert_eq!(evaluate(&case.graph, &case.inputs).unwrap()[0].to_i64s(), [-1; 4]);
    case.check();
}
