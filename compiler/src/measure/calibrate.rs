//! Takes the ranges of a model's activations from samples.

use std::collections::BTreeMap;

use super::histogram::Histogram;
use crate::error::{bail, ensure};
use crate::ir::{Graph, Tensor, Value};
use crate::options::ranges::fingerprint;
use crate::options::{Method, Ranges};
use crate::passes::quantise::sites::{Sites, around_products};
use crate::passes::quantise::weights::floats;
use crate::{Error, Instance, Options, Result, compile};

/// Runs a model in `f32` on this processor, and finds the range of each tensor that the 8-bit
/// precisions quantise.
///
/// Each sample holds the model's inputs in order. States carry over from one sample to the next.
pub fn calibrate(graph: &Graph, samples: &[Vec<Tensor>], method: Method) -> Result<Ranges> {
    check_samples(graph, samples)?;
    let optimised = graph.optimised()?.sorted()?;
    let (sites, names): (Vec<Value>, Vec<String>) = Sites::of(&optimised).names.into_iter().unzip();
    let mut ends = vec![[0.0f32; 2]; sites.len()];
    observe(&optimised, &sites, samples, |sample, site, values| {
        if let Some(value) = values.iter().find(|value| !value.is_finite()) {
            bail!("sample {sample} makes `{}` {value}, which no range can hold", names[site]);
        }
        let widen = |[low, high]: [f32; 2], &value: &f32| [low.min(value), high.max(value)];
        ends[site] = values.iter().fold(ends[site], widen);
        Ok(())
    })?;
    let mut histograms: Vec<Histogram> = ends.into_iter().map(Histogram::new).collect();
    if method != Method::MinMax {
        observe(&optimised, &sites, samples, |_, site, values| {
            histograms[site].add(values);
            Ok(())
        })?;
    }
    let ranges = histograms.iter().map(|histogram| histogram.range(method));
    let tensors = names.into_iter().zip(ranges).collect();
    let (model, peaks) = (fingerprint(graph), peaks(&optimised, samples)?);
    Ok(Ranges { model, method, samples: samples.len(), tensors, peaks, ..Ranges::empty() })
}

/// The greatest finite magnitude that each product multiplies or stores.
fn peaks(graph: &Graph, samples: &[Vec<Tensor>]) -> Result<BTreeMap<String, f32>> {
    let each = |(name, values): (_, Vec<Value>)| values.into_iter().map(move |value| (name, value));
    let (layers, values): (Vec<&str>, Vec<Value>) =
        around_products(graph).into_iter().flat_map(each).unzip();
    let mut peaks = BTreeMap::new();
    observe(graph, &values, samples, |_, at, values| {
        let peak = peaks.entry(layers[at].to_owned()).or_insert(0.0f32);
        *peak = values.iter().filter(|x| x.is_finite()).fold(*peak, |peak, x| peak.max(x.abs()));
        Ok(())
    })?;
    Ok(peaks)
}

/// Refuses samples that do not fit the model or are not finite, and an empty list of them.
pub(super) fn check_samples(graph: &Graph, samples: &[Vec<Tensor>]) -> Result<()> {
    ensure!(!samples.is_empty(), "there are no samples");
    for (index, sample) in samples.iter().enumerate() {
        let (needed, given) = (graph.inputs().len(), sample.len());
        ensure!(needed == given, "sample {index} has {given} inputs, but the model takes {needed}");
        for (port, tensor) in graph.inputs().iter().zip(sample) {
            let (name, wanted, given) = (&port.name, graph.ty(port.value), tensor.ty());
            ensure!(*wanted == given, "sample {index}: input `{name}` is {wanted}, not {given}");
            if given.dtype.is_float() && tensor.scalars().any(|x| x.to_f64().is_nan()) {
                return Err(Error::new(format!("sample {index}: input `{name}` holds a NaN")));
            }
        }
    }
    Ok(())
}

/// Calls `visit` with each sample's number, and each of `values` by its position and its elements.
fn observe(
    graph: &Graph,
    values: &[Value],
    samples: &[Vec<Tensor>],
    mut visit: impl FnMut(usize, usize, &[f32]) -> Result<()>,
) -> Result<()> {
    let mut observed = graph.clone();
    values.iter().for_each(|&value| observed.output("", value));
    let compiled = compile(&observed, &Options::default())?;
    let mut instance = Instance::new(&compiled)?;
    for (sample, inputs) in samples.iter().enumerate() {
        let outputs = instance.run(inputs)?.split_off(graph.outputs().len());
        for (at, tensor) in outputs.iter().enumerate() {
            visit(sample, at, &floats(tensor))?;
        }
    }
    Ok(())
}
