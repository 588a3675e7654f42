//! What a precision costs on the user's samples, layer by layer.

use std::collections::HashSet;
use std::sync::Arc;

use super::calibrate::check_samples;
use crate::error::ensure;
use crate::ir::{DType, Graph, Op, Tensor, Value};
use crate::options::precision;
use crate::passes::quantise::sites::layer;
use crate::passes::quantise::weights::floats;
use crate::{Instance, LayerKind, Options, Precision, Result, compile};

/// A model's errors against `f32`.
///
/// An error is the length of the difference over the length of the `f32` result, with all the
/// samples taken together. Of several outputs, the worst counts.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Accuracy {
    /// The error of the outputs, with every chosen layer in the lower precision.
    pub error: f64,
    /// Each chosen layer, the worst first.
    pub layers: Vec<LayerError>,
    /// The layers to keep as well in order to meet the bound, if one was given.
    pub keep: Vec<String>,
    /// The error of the outputs with those kept.
    pub error_when_kept: f64,
    /// What the compiler said about the model in this precision.
    pub warnings: Vec<String>,
}

/// What one layer costs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LayerError {
    /// Its name, as `keep` takes it.
    pub name: String,
    /// What sort of layer it is.
    pub kind: LayerKind,
    /// The error of the model's outputs, with only this layer in the lower precision.
    pub error: f64,
}

impl Accuracy {
    /// Runs `samples` on the target of `options`, once in `f32` and once for each layer. With a
    /// `bound`, it also finds how many of the worst layers to keep for an error within that.
    pub fn measure(
        graph: &Graph,
        options: &Options,
        samples: &[Vec<Tensor>],
        bound: Option<f64>,
    ) -> Result<Self> {
        check_samples(graph, samples)?;
        ensure!(options.precision != Precision::F32, "f32 has no error against itself");
        ensure!(bound.is_none_or(|bound| bound >= 0.0), "a bound on the error cannot be negative");
        let graph = precision::mark_kept(graph, options)?;
        let exact = Options { precision: Precision::F32, ..options.clone() };
        let trial = Trial { graph: &graph, options, samples, exact: run(&graph, &exact, samples)? };
        let error = trial.error(|_| true)?;

        let mut layers = Vec::new();
        for (name, kind) in chosen_layers(&graph.optimised()?, options) {
            let error = trial.error(|other| other == &*name)?;
            layers.push(LayerError { name: name.to_string(), kind, error });
        }
        layers.sort_by(|a, b| b.error.total_cmp(&a.error));
        let (mut keep, mut error_when_kept) = (Vec::new(), error);
        for layer in &layers {
            if bound.is_none_or(|bound| error_when_kept <= bound) {
                break;
            }
            keep.push(layer.name.clone());
            error_when_kept = trial.error(|name| !keep.iter().any(|kept| kept == name))?;
        }
        let warnings = compile(&graph, options)?.warnings;
        Ok(Self { error, layers, keep, error_when_kept, warnings })
    }
}

/// The layers that the precision applies to, each name once.
fn chosen_layers(graph: &Graph, options: &Options) -> Vec<(Arc<str>, LayerKind)> {
    let is_half = matches!(options.precision, Precision::Tf32 | Precision::F16 | Precision::BF16);
    let kind = |value: Value| match graph.node(value).op {
        Op::Attention { .. } if is_half => Some(LayerKind::Attention),
        Op::MatMul if is_half => Some(LayerKind::MatMul),
        Op::Conv { .. } if is_half => Some(LayerKind::Conv),
        _ => layer(graph, value).map(|(kind, _)| kind),
    };
    let (uses, mut seen) = (graph.use_counts(), HashSet::new());
    let chosen = |value: Value| {
        let (node, kind) = (graph.node(value), kind(value)?);
        let applies = node.ty.dtype == DType::F32 && options.lowers(kind, &node.config);
        applies.then(|| (node.name.clone(), kind))
    };
    let with_inner = |value: Value| {
        let bodies = graph.node(value).op.bodies().iter();
        chosen(value).into_iter().chain(bodies.flat_map(|body| chosen_layers(body, options)))
    };
    let all = graph.values().filter(|value| uses[value.index()] > 0).flat_map(with_inner);
    all.filter(|(name, _)| seen.insert(name.clone())).collect()
}

struct Trial<'a> {
    graph: &'a Graph,
    options: &'a Options,
    samples: &'a [Vec<Tensor>],
    exact: Vec<Vec<f32>>,
}

impl Trial<'_> {
    /// The error of the outputs, with only the layers that `is_lowered` in the lower precision.
    fn error(&self, is_lowered: impl Fn(&str) -> bool) -> Result<f64> {
        let layers = chosen_layers(&self.graph.optimised()?, self.options);
        let kept: HashSet<_> =
            layers.iter().map(|(name, _)| name).filter(|x| !is_lowered(x)).collect();
        let mut graph = self.graph.clone();
        graph.edit_configs(&mut |name, config| {
            if kept.contains(name) {
                *config = precision::kept(config.clone());
            }
        });
        let outputs = run(&graph, self.options, self.samples)?;
        let errors = outputs.iter().zip(&self.exact).map(|(found, exact)| distance(found, exact));
        Ok(errors.fold(0.0, f64::max))
    }
}

/// The elements of each output, for all the samples in turn.
fn run(graph: &Graph, options: &Options, samples: &[Vec<Tensor>]) -> Result<Vec<Vec<f32>>> {
    let compiled = compile(graph, options)?;
    let mut instance = Instance::new(&compiled)?;
    let mut outputs = vec![Vec::new(); graph.outputs().len()];
    for sample in samples {
        outputs.iter_mut().zip(instance.run(sample)?).for_each(|(all, y)| all.extend(floats(&y)));
    }
    Ok(outputs)
}

/// The relative error, which is infinite where only one side is finite.
fn distance(found: &[f32], exact: &[f32]) -> f64 {
    let (mut difference, mut length) = (0.0, 0.0);
    for (&found, &exact) in found.iter().zip(exact) {
        if found.is_finite() && exact.is_finite() {
            difference += (f64::from(found) - f64::from(exact)).powi(2);
            length += f64::from(exact).powi(2);
        } else if found != exact && !(found.is_nan() && exact.is_nan()) {
            return f64::INFINITY;
        }
    }
    match difference {
        _ if found.len() != exact.len() => f64::INFINITY,
        0.0 => 0.0,
        _ => (difference / length).sqrt(),
    }
}
