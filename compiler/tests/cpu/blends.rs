//! Resizing, sampling and other moves of rows, which must not go an element at a time.

use hardwire_compiler::ir::{BinaryOp, Combine, Op, ReduceOp};
use hardwire_compiler::{DType, Isa, Tensor, Value};

use crate::support::Source::{Constant, Dense, Transposed};
use crate::support::{Case, kernels, options, with_elements};

/// Indices from `-length` up, in no regular order.
fn scattered(shape: &[usize], length: usize, first: usize) -> Tensor {
    let index = |at: usize| ((at + first) * (at + 3) / 2 % (2 * length)) as i64 - length as i64;
    Tensor::from_scalars(DType::I64, shape, (0..shape.iter().product()).map(index))
}

/// `x` stretched along its second axis, as a resize is spelled.
fn stretched(case: &mut Case, x: Value, taps: usize, count: usize) -> Value {
    let mut sum = None;
    for tap in 0..taps {
        let indices = case.graph.constant(scattered(&[count], case.graph.shape(x)[1], tap));
        let weights = case.floats(&[count, 1, 1], Constant);
        let rows = case.graph.gather(x, indices, 1).unwrap();
        let term = case.graph.mul(rows, weights).unwrap();
        sum = Some(sum.map_or(term, |sum| case.graph.add(term, sum).unwrap()));
    }
    sum.unwrap()
}

#[test]
fn known_taps_take_one_step() {
    for (taps, row) in [(2, [1, 1]), (4, [1, 3]), (2, [3, 7]), (3, [9, 15])] {
        let mut case = Case::default();
        let x = case.floats(&[2, 5, row[0], row[1]], Dense);
        let y = stretched(&mut case, x, taps, 11);
        case.output(y);
        assert_eq!(kernels(&case), ["avx2::blend"]);
        case.check();
    }
}

#[test]
fn an_image_is_transposed_before_it_grows() {
    let mut case = Case::default();
    let x = case.floats(&[1, 6, 19, 7], Dense);
    let y = stretched(&mut case, x, 2, 13);
    case.apply(Op::Transpose(vec![0, 3, 1, 2]), &[y]);
    assert_eq!(kernels(&case), ["avx2::transpose", "avx2::blend"]);
    case.check();
}

#[test]
fn a_row_without_weight_is_left_out_only_where_the_graph_says_so() {
    for (skips, axes, source) in
        [(true, vec![2, 3], Dense), (false, vec![1], Transposed), (true, vec![1, 2, 3], Dense)]
    {
        let mut case = Case::default();
        let x = case.random(DType::F32, &[2, 6, 37]);
        let x = case.input(with_elements(&x, &[(40, f64::INFINITY), (300, f64::NAN)]));
        let indices = case.input(scattered(&[2, 7, 3], 6, 1));
        let weights = case.floats(&[2, 7, 3], source);
        let g = &mut case.graph;
        let weights = g.relu(weights).and_then(|all| g.unsqueeze(all, &[-1])).unwrap();
        let rows = g.push(Op::Gather { axis: 1 }, &[x, indices]).unwrap();
        let mut terms = g.mul(rows, weights).unwrap();
        if skips {
            let zero = g.scalar(DType::F32, 0);
            let is_zero = g.binary(BinaryOp::Eq, weights, zero).unwrap();
            terms = g.select(is_zero, zero, terms).unwrap();
        }
        case.apply(Op::Reduce { op: ReduceOp::Sum, axes }, &[terms]);
        assert_eq!(kernels(&case).last().unwrap(), "avx2::blend");
        case.check();
    }
}

#[test]
fn indices_that_repeat_move_whole_rows() {
    let mut case = Case::default();
    let (data, updates) = (case.floats(&[2, 6, 3, 4], Dense), case.floats(&[2, 5, 3, 4], Dense));
    let distinct = case.input(scattered(&[2, 5, 1, 1], 6, 2));
    let repeated = case.graph.broadcast(distinct, &[2, 5, 3, 4]).unwrap();
    let whole = case.input(case.inputs[2].broadcast(&[2, 5, 3, 4]));
    for indices in [repeated, whole] {
        let gathered = case.graph.gather_elements(data, indices, 1).unwrap();
        let sums = case.graph.scatter_elements(data, indices, updates, 1, Some(Combine::Add));
        [gathered, sums.unwrap()].into_iter().for_each(|y| case.output(y));
    }
    let gathers = case.graph.values().map(|x| case.graph.node(x));
    let gathers = gathers.filter(|node| matches!(node.op, Op::Gather { .. }));
    let counts = Vec::from_iter(gathers.map(|node| case.graph.ty(node.inputs[1]).elements()));
    assert_eq!(counts, [10, 120]);
    let found = case.run(&options(Isa::host(), 1));
    assert!(found[..2] == found[2..]);
}

#[test]
fn a_product_finishes_its_result_before_that_is_transposed() {
    let mut case = Case::default();
    let (a, b) = (case.floats(&[70, 3], Dense), case.floats(&[3, 67], Constant));
    let product = case.graph.matmul(a, b).unwrap();
    let y = case.graph.relu(product).unwrap();
    case.apply(Op::Transpose(vec![1, 0]), &[y]);
    assert_eq!(kernels(&case), ["avx2::product", "avx2::transpose"]);
    case.check();
}
