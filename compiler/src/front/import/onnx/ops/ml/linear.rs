//! Linear models, and support vector machines.

use super::scores::{Labels, Transform, both};
use super::{constant, floats, has_length, samples};
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::formula::formula;
use crate::import::onnx::node::Node;
use crate::ir::{BinaryOp, DType, Graph, ReduceOp, Tensor, Value};

/// The rows times `count` rows of coefficients.
fn weighed(g: &mut Graph, node: &Node, count: usize) -> Result<Value> {
    let x = samples(g, node, DType::F32)?;
    let weights = constant(g, node, "coefficients", &[count, g.shape(x)[1]])?;
    g.linear(x, weights, None)
}

fn with_intercepts(g: &mut Graph, node: &Node, count: usize) -> Result<Value> {
    let sums = weighed(g, node, count)?;
    if floats(node, "intercepts")?.is_empty() {
        return Ok(sums);
    }
    constant(g, node, "intercepts", &[count]).and_then(|intercepts| g.add(sums, intercepts))
}

pub(super) fn regressor(g: &mut Graph, node: &Node) -> Result<Value> {
    let scores = with_intercepts(g, node, node.get("targets", 1)?)?;
    Transform::named(node)?.apply(g, scores)
}

pub(super) fn classifier(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    // It records how the model was trained.
    node.ignore("multi_class");
    let (labels, transform) = (Labels::of(node, "classlabels_ints")?, Transform::named(node)?);
    let features = g.shape(node.input(0)?).last().copied();
    if labels.count() == 2 && features == Some(floats(node, "coefficients")?.len()) {
        let score = with_intercepts(g, node, 1)?;
        return Ok(vec![labels.of_excess(g, score, 0.0)?, of_two(g, score, transform, 1.0)?]);
    }
    let scores = with_intercepts(g, node, labels.count())?;
    Ok(vec![labels.of_greatest(g, scores)?, transform.apply(g, scores)?])
}

/// The scores of two classes from one, which sum to `whole` where there is no transform.
fn of_two(g: &mut Graph, score: Value, transform: Transform, whole: f64) -> Result<Value> {
    match transform {
        Transform::None => both(g, score, whole),
        Transform::Logistic => both(g, score, 0.0).and_then(|scores| transform.apply(g, scores)),
        Transform::Probit => both(g, score, 1.0).and_then(|scores| transform.apply(g, scores)),
        Transform::Softmax | Transform::SoftmaxZero => both(g, score, 1.0),
    }
}

#[derive(Clone, Copy)]
enum Similarity {
    Linear,
    Polynomial,
    Radial,
    Sigmoid,
}

/// The kernel function, with its gamma, its constant and its degree.
fn similarity(node: &Node) -> Result<(Similarity, [f64; 3])> {
    use Similarity::*;
    let kinds = [("LINEAR", Linear), ("POLY", Polynomial), ("RBF", Radial), ("SIGMOID", Sigmoid)];
    let numbers = match *floats(node, "kernel_params")? {
        [] => [0.0; 3],
        [gamma, shift, degree] => [gamma, shift, degree].map(f64::from),
        _ => bail!("the attribute `kernel_params` must have three entries"),
    };
    Ok((node.choice("kernel_type", &kinds)?, numbers))
}

/// The kernel function of each row and each of `count` support vectors.
fn similarities(g: &mut Graph, node: &Node, count: usize) -> Result<Value> {
    let ((kind, [gamma, shift, degree]), x) = (similarity(node)?, samples(g, node, DType::F32)?);
    let vectors = constant(g, node, "support_vectors", &[count, g.shape(x)[1]])?;
    let mut dots = || g.linear(x, vectors, None);
    match kind {
        Similarity::Linear => dots(),
        Similarity::Polynomial => {
            dots().and_then(|dots| formula(g, [dots], |[x]| (x * gamma + shift).pow(degree)))
        }
        Similarity::Sigmoid => {
            dots().and_then(|dots| formula(g, [dots], |[x]| (x * gamma + shift).tanh()))
        }
        Similarity::Radial => radial(g, x, floats(node, "support_vectors")?, gamma),
    }
}

/// `exp(-gamma * |x - v|^2)`, with the square multiplied out so that a matrix product does the work.
/// Its terms cancel, so they are taken from the vectors' centre, and in `f64` if they are still large.
fn radial(g: &mut Graph, x: Value, vectors: &[f32], gamma: f64) -> Result<Value> {
    const LARGEST_IN_F32: f64 = 32.0;
    let features = g.shape(x)[1];
    let count = vectors.len() / features;
    let total = |feature| vectors[feature..].iter().step_by(features).sum::<f32>();
    let centre = Vec::from_iter((0..features).map(|at| f64::from(total(at) / count as f32)));
    let moved = vectors.iter().zip(centre.iter().cycle()).map(|(&v, centre)| f64::from(v) - centre);
    let moved = Vec::from_iter(moved);
    let squares = moved.chunks(features).map(|vector| vector.iter().map(|v| v * v).sum::<f64>());
    let squares = Vec::from_iter(squares);
    let is_modest = squares.iter().all(|square| gamma * square <= LARGEST_IN_F32);
    let dtype = if is_modest { DType::F32 } else { DType::F64 };
    let [centre, vectors, squares] =
        [(&[features][..], centre), (&[count, features], moved), (&[count], squares)]
            .map(|(shape, numbers)| g.constant(Tensor::from_scalars(dtype, shape, numbers)));
    let x = g.cast(x, dtype).and_then(|x| g.sub(x, centre))?;
    let own = g.mul(x, x).and_then(|squares| g.reduce(ReduceOp::Sum, squares, &[1], true))?;
    let dots = g.linear(x, vectors, None)?;
    let power = formula(g, [dots, own, squares], |[dots, own, squares]| {
        (dots * 2.0 - squares - own) * gamma
    })?;
    g.cast(power, DType::F32).and_then(|power| formula(g, [power], |[power]| power.exp()))
}

/// A machine with no support vectors, whose coefficients weigh the features themselves.
fn without_vectors(g: &mut Graph, node: &Node, count: usize) -> Result<Value> {
    similarity(node)?;
    has_length("support_vectors", floats(node, "support_vectors")?.len(), 0)?;
    let Some(&rho) = floats(node, "rho")?.first() else { bail!("the attribute `rho` is missing") };
    weighed(g, node, count).and_then(|sums| g.binary_scalar(BinaryOp::Add, sums, rho))
}

pub(super) fn vector_regressor(g: &mut Graph, node: &Node) -> Result<Value> {
    // Its one target takes none.
    Transform::named(node)?;
    let score = match node.get("n_supports", 0)? {
        0 => without_vectors(g, node, 1)?,
        count => {
            let (weights, rho) =
                (constant(g, node, "coefficients", &[1, count])?, constant(g, node, "rho", &[1])?);
            similarities(g, node, count).and_then(|x| g.linear(x, weights, Some(rho)))?
        }
    };
    match node.get("one_class", false)? {
        true => formula(g, [score], |[x]| x.number(1.0).when(x.gt(0.0), -1.0)),
        false => Ok(score),
    }
}

/// Each pair of classes has a machine, and the class that wins most of them is the label.
pub(super) fn vector_classifier(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let (labels, transform) = (Labels::of(node, "classlabels_ints")?, Transform::named(node)?);
    let (classes, sizes) =
        (labels.count(), node.get::<Vec<usize>>("vectors_per_class", Vec::new())?);
    let (count, has_odds) = (sizes.iter().sum(), !floats(node, "prob_a")?.is_empty());
    has_length("prob_b", floats(node, "prob_b")?.len(), floats(node, "prob_a")?.len())?;
    if count == 0 {
        let scores = without_vectors(g, node, classes)?;
        return Ok(vec![labels.of_greatest(g, scores)?, transform.apply(g, scores)?]);
    }
    ensure!(classes > 1, "it needs two classes or more");
    let coefficients = floats(node, "coefficients")?;
    has_length("vectors_per_class", sizes.len(), classes)?;
    has_length("coefficients", coefficients.len(), (classes - 1).saturating_mul(count))?;
    let rho = constant(g, node, "rho", &[classes * (classes - 1) / 2])?;
    let x = similarities(g, node, count)?;
    // What the vectors of each class add to its machine against each other class.
    let coefficients = g.constant(Tensor::new(&[classes - 1, count], coefficients));
    let (mut start, mut shares) = (0, Vec::new());
    for size in sizes {
        let [x, weights] = [x, coefficients].map(|all| g.narrow(all, 1, start..start + size));
        shares.push(g.linear(x?, weights?, None)?);
        start += size;
    }
    let shares = g.concat(&shares, 1)?;
    let pairs = Vec::from_iter((0..classes).flat_map(|a| (a + 1..classes).map(move |b| [a, b])));
    let mut share = |place: &dyn Fn([usize; 2]) -> usize| {
        let places = node.table(g, DType::I64, &[pairs.len()], |at| place(pairs[at]))?;
        g.gather(shares, places, 1)
    };
    let first = share(&|[a, b]| a * (classes - 1) + b - 1)?;
    let second = share(&|[a, b]| b * (classes - 1) + a)?;
    let margins = formula(g, [first, second, rho], |[first, second, rho]| first + second + rho)?;

    let wins = formula(g, [margins], |[x]| x.gt(0.0).cast(DType::F32))?;
    let votes = super::coupling::against_each(g, node, wins, classes)?;
    let label =
        g.reduce(ReduceOp::Sum, votes, &[2], false).and_then(|it| labels.of_greatest(g, it))?;
    let scores = match (has_odds, classes) {
        (true, _) => {
            let [a, b] = ["prob_a", "prob_b"].map(|name| constant(g, node, name, &[pairs.len()]));
            let odds = formula(g, [margins, a?, b?], |[x, a, b]| {
                (-(x * a + b)).sigmoid().clamp(1e-7, 1.0 - 1e-7)
            })?;
            let shares = super::coupling::probabilities(g, node, odds, classes)?;
            transform.apply(g, shares)?
        }
        (false, 2) => of_two(g, margins, transform, 0.0)?,
        (false, _) => transform.apply(g, margins)?,
    };
    Ok(vec![label, scores])
}
