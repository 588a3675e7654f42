//! Applying [`ImportOptions`] to the inputs and outputs of a model file of any format.

use std::collections::BTreeSet;

use super::conversion::{convert_exactly, convert_rounding};
pub(crate) use super::needs::Needs;
use super::{DeclaredInput, ImportOptions, shapes};
use crate::error::{bail, ensure};
use crate::ir::{Graph, Output, Tensor, TensorType, Value};
pub(crate) use crate::names::quoted;
use crate::names::unknown;
use crate::{Error, Result};

/// The tensors that an importer has to compute: the outputs, and those that feed states.
pub(crate) fn wanted(options: &ImportOptions, file_outputs: &[String]) -> Vec<String> {
    let mut names = options.outputs.clone().unwrap_or_else(|| file_outputs.to_vec());
    for next in options.feedback.values().chain(options.stored.values()) {
        if !names.contains(next) {
            names.push(next.clone());
        }
    }
    names
}

/// Builds a graph whose middle is made by `lower`, which gets a value for each declared input and
/// gives the [`wanted`] tensors.
///
/// If `lower` fails for want of an input's value and there is a sample of it, it is called again
/// on a new graph in which that input is a constant.
pub(crate) fn build(
    declared: &[DeclaredInput],
    options: &ImportOptions,
    mut lower: impl FnMut(&mut Graph, &[Value], &mut Needs) -> Result<Vec<Output>>,
) -> Result<Graph> {
    check_names(declared, options)?;
    let types = shapes::input_types(declared, options)?;
    let mut sampled = BTreeSet::new();
    loop {
        let (mut graph, mut needs, mut inputs) = (Graph::new(), Needs::default(), Vec::new());
        for (DeclaredInput { name, .. }, ty) in declared.iter().zip(&types) {
            let sample = options.samples.get(name).filter(|_| sampled.contains(name));
            let value = add_input(&mut graph, name, ty, sample, options);
            inputs.push(value.map_err(|error| error.at(format!("input {}", quoted(name))))?);
        }
        let error = match lower(&mut graph, &inputs, &mut needs) {
            Ok(outputs) => return add_outputs(graph, outputs, options),
            Err(error) => error,
        };
        let before = sampled.len();
        let needed = graph.inputs().iter().filter(|input| needs.includes(input.value));
        let names = needed.map(|input| input.name.clone());
        sampled.extend(names.filter(|name| options.samples.contains_key(name)));
        if sampled.len() == before {
            return Err(error);
        }
    }
}

/// An error for a name that is not among the `known` ones, with the nearest of them.
pub(crate) fn unknown_name<'a>(
    kind: &str,
    name: &str,
    known: impl Iterator<Item = &'a str>,
) -> Error {
    let mut known: Vec<&str> = known.collect();
    known.sort_unstable();
    known.dedup();
    unknown(format!("the model has no {kind} {}", quoted(name)), name, &known)
}

fn check_names(declared: &[DeclaredInput], options: &ImportOptions) -> Result<()> {
    let mut names = BTreeSet::new();
    for input in declared {
        ensure!(names.insert(input.name.as_str()), "two inputs are named {}", quoted(&input.name));
    }
    let valued = options.bindings.keys().chain(options.samples.keys());
    let mut used =
        options.shapes.keys().chain(valued).chain(options.feedback.keys()).chain(&options.held);
    match used.find(|name| !names.contains(name.as_str())) {
        Some(name) => Err(unknown_name("input", name, names.into_iter())),
        None => Ok(()),
    }
}

fn add_input(
    graph: &mut Graph,
    name: &str,
    ty: &TensorType,
    sample: Option<&Tensor>,
    options: &ImportOptions,
) -> Result<Value> {
    ty.check()?;
    graph.set_name(name);
    let bound = options.bindings.get(name).map(|value| fit(value, ty));
    let known = bound.or_else(|| sample.map(|value| fit_sample(value, ty))).transpose()?;
    let zeros = Tensor::splat(ty.dtype, &ty.shape, 0);
    if options.is_state(name) {
        return graph.state(name, known.unwrap_or(zeros));
    }
    if let Some(known) = known {
        return Ok(graph.constant(known));
    }
    let input = graph.input(name, ty.clone())?;
    // An empty tensor has only one possible value.
    Ok(if ty.elements() == 0 { graph.constant(zeros) } else { input })
}

/// A binding, cast and broadcast to its input's type.
fn fit(value: &Tensor, ty: &TensorType) -> Result<Tensor> {
    let cast = convert_rounding(value, ty.dtype)?;
    let cast = if cast.elements() == 1 { cast.reshaped(&[]) } else { cast };
    let mut sizes = cast.shape().iter().rev().zip(ty.shape.iter().rev());
    let fits = cast.shape().len() <= ty.rank() && sizes.all(|(&from, &to)| from == to || from == 1);
    ensure!(fits, "a value of {:?} does not fit the shape {:?}", value.shape(), ty.shape);
    Ok(cast.broadcast(&ty.shape))
}

/// A sample is held to what a run would take: it is neither rounded nor repeated.
fn fit_sample(value: &Tensor, ty: &TensorType) -> Result<Tensor> {
    ensure!(value.elements() == ty.elements(), "it is {ty}, but was given {}", value.ty());
    fit(&convert_exactly(value, ty.dtype)?, ty)
}

fn add_outputs(mut graph: Graph, outputs: Vec<Output>, options: &ImportOptions) -> Result<Graph> {
    let fed = || options.feedback.iter().chain(&options.stored);
    for (name, next) in fed() {
        let place = format!("{} cannot feed {}", quoted(next), quoted(name));
        let Some(&Output { value, length: None, .. }) = outputs.iter().find(|o| o.name == *next)
        else {
            bail!("{place}: its length is only known at run time");
        };
        let state = match graph.states().iter().find(|state| state.name == *name) {
            Some(state) => state.value,
            None => graph.state(name, Tensor::splat(graph.dtype(value), graph.shape(value), 0))?,
        };
        // A merged decoder gives an empty tensor for a cache that it leaves as it is.
        if graph.ty(value).elements() > 0 || graph.ty(state).elements() == 0 {
            let help = "for a cache that grows, give its dimension a bound, as in `--dim NAME=..N`";
            graph.set_state(state, value).map_err(|error| error.with_help(help).at(place))?;
        }
    }
    let is_shown = |name: &String| match &options.outputs {
        Some(chosen) => chosen.contains(name),
        None => !fed().any(|(_, next)| next == name),
    };
    outputs.into_iter().filter(|it| is_shown(&it.name)).for_each(|it| graph.add_output(it));
    ensure!(graph.roots().next().is_some(), "the model has no outputs");
    graph.seed(options.seed).map(|()| graph)
}
