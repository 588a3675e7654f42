//! From the chances within each pair of classes to the probability of each class.
//!
//! This is the second method of Wu, Lin and Weng (2004). Its iteration stops early, so the same steps
//! and the same test are needed to give the answers that the model was trained with.

use crate::Result;
use crate::import::formula::formula;
use crate::import::onnx::node::Node;
use crate::ir::{DType, Graph, Loop, Op, ReduceOp, TensorType, Value};

const MOST_ROUNDS: usize = 100;
const TOLERANCE: f64 = 0.005;

/// `[rows, classes, classes]` chances that one class beats another, and 0 against itself, from those
/// that the first of each pair wins.
pub(super) fn against_each(
    g: &mut Graph,
    node: &Node,
    wins: Value,
    classes: usize,
) -> Result<Value> {
    let (shape, both) = ([classes; 2], |at: usize| (at / classes, at % classes));
    let places = node.table(g, DType::I64, &shape, |at| {
        let (a, b) = both(at);
        let (first, second) = (a.min(b), a.max(b));
        if a == b { 0 } else { first * (2 * classes - first - 1) / 2 + second - first - 1 }
    })?;
    let signs = node.table(g, DType::F32, &shape, |at| both(at).1.cmp(&both(at).0) as i64)?;
    let wins = g.push(Op::Gather { axis: 1 }, &[wins, places])?;
    formula(g, [wins, signs], |[wins, signs]| wins * signs - signs.min(0.0))
}

/// The `p` that sums to 1 in each row and has the least `p Q p`.
pub(super) fn probabilities(
    g: &mut Graph,
    node: &Node,
    wins: Value,
    classes: usize,
) -> Result<Value> {
    let wins = against_each(g, node, wins, classes)?;
    let (rows, losses) = (g.shape(wins)[0], g.swap_axes(wins, 1, 2)?);
    let own = g.mul(losses, losses).and_then(|it| g.reduce(ReduceOp::Sum, it, &[2], true))?;
    let unit = node.table(g, DType::F32, &[classes; 2], |at| at / classes == at % classes)?;
    let q = formula(g, [own, unit, wins, losses], |[own, unit, wins, losses]| {
        own * unit - wins * losses
    })?;
    let even = g.full(DType::F32, &[rows, classes], 1.0 / classes as f64)?;
    let (rounds, going) = (g.scalar(DType::I64, MOST_ROUNDS), g.scalar(DType::Bool, true));
    let repeat = Loop { body: round(node, rows, classes)?, carried: 1, capacity: MOST_ROUNDS };
    Ok(g.repeat(repeat, &[rounds, going, even, q])?[0])
}

/// Improves each class in turn, in the rows that are not yet good enough.
fn round(node: &Node, rows: usize, classes: usize) -> Result<Graph> {
    let mut body = Graph::new();
    let g = &mut body;
    g.input("round", TensorType::new(DType::I64, []))?;
    g.input("going", TensorType::new(DType::Bool, []))?;
    let mut p = g.input("p", TensorType::new(DType::F32, [rows, classes]))?;
    let q = g.input("q", TensorType::new(DType::F32, [rows, classes, classes]))?;
    let dot = |g: &mut Graph, a, b, keeps| {
        g.mul(a, b).and_then(|terms| g.reduce(ReduceOp::Sum, terms, &[-1], keeps))
    };
    let mut slopes = g.unsqueeze(p, &[1]).and_then(|p| dot(g, q, p, false))?;
    let mean = dot(g, p, slopes, true)?;
    let errors = formula(g, [slopes, mean], |[slopes, mean]| (slopes - mean).abs())?;
    let error = g.reduce(ReduceOp::Max, errors, &[1], true)?;
    let is_open = formula(g, [error], |[error]| error.ge(TOLERANCE / classes as f64))?;
    for class in 0..classes {
        let (mean, line) = (dot(g, p, slopes, true)?, g.index(q, 1, class)?);
        let [slope, curve] = [slopes, line].map(|x| g.narrow(x, 1, class..class + 1));
        let step = formula(g, [mean, slope?, curve?, is_open], |[mean, slope, curve, is_open]| {
            ((mean - slope) / curve).when(is_open, 0.0)
        })?;
        let unit = node.table(g, DType::F32, &[classes], |at| at == class)?;
        let mut moved =
            |x, by| formula(g, [x, by, step], |[x, by, step]| (x + step * by) / (1.0 + step));
        (p, slopes) = (moved(p, unit)?, moved(slopes, line)?);
    }
    let going = g.reduce(ReduceOp::Max, is_open, &[0, 1], false)?;
    g.output("going", going);
    g.output("p", p);
    Ok(body)
}
