//! How the shapes of a model's ports follow from its open dimensions.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::interpreter::Sources;
use super::padding::{Probe, needs_consent};
use super::problems::{refusal, spanned};
use super::{Declaration, Staircase};
use crate::Error;
use crate::ir::{Graph, Tensor, Value};

/// What generated code needs to know about the ports, beyond their types in each schedule.
#[derive(Clone, Debug)]
pub(crate) struct Interface {
    pub dimensions: Vec<Dimension>,
    /// The axes of each input.
    pub inputs: Vec<Vec<Extent>>,
    /// The axes of each output.
    pub outputs: Vec<Vec<Extent>>,
    /// For each plan, output and axis that is derived from a padded dimension, how it follows that.
    pub staircases: Vec<Vec<Vec<Option<Staircase>>>>,
    /// What pads each input that is not padded with zeros.
    pub fills: BTreeMap<String, Tensor>,
}

impl Interface {
    pub(super) fn fixed(graph: &Graph) -> Self {
        let fixed = |value: Value| vec![Extent::Fixed; graph.rank(value)];
        let inputs = graph.inputs().iter().map(|input| fixed(input.value)).collect();
        let outputs = graph.outputs().iter().map(|output| fixed(output.value)).collect();
        Self {
            dimensions: Vec::new(),
            inputs,
            outputs,
            staircases: Vec::new(),
            fills: BTreeMap::new(),
        }
    }
}

/// A dimension that can change from run to run.
#[derive(Clone, Debug)]
pub(crate) struct Dimension {
    pub name: String,
    /// Its size in each schedule.
    pub sizes: Vec<usize>,
    /// The least size that is padded to the next one up, if any is.
    pub padded_from: Option<usize>,
    /// Whether it is padded on the compiler's proof, and not on the user's word.
    pub is_batch: bool,
}

impl Dimension {
    /// The sizes that run on one plan, if all from `least` up are padded.
    pub(super) fn padded_to(&self, plan: usize, least: usize) -> RangeInclusive<usize> {
        let smaller = self.sizes.iter().filter(|&&size| size < self.sizes[plan]).max();
        smaller.map_or(least, |size| size + 1)..=self.sizes[plan]
    }
}

/// The size of one axis of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Extent {
    Fixed,
    /// That of the dimension with this index.
    Dimension(usize),
    /// It varies in some other way, as half a length does.
    Derived,
}

/// A graph, and the size that each open dimension has in it.
type Sample<'a> = (Vec<usize>, &'a Graph);

impl Declaration {
    pub(super) fn interface(
        &self,
        sources: &mut Sources,
        graphs: &[Graph],
        fills: BTreeMap<String, Tensor>,
    ) -> syn::Result<Interface> {
        let open: Vec<_> = self.settings.dimensions.iter().filter(|it| !it.is_fixed()).collect();
        let open_sizes = |all: Vec<(String, usize)>| -> Vec<usize> {
            let is_open = |name: &String| open.iter().any(|declared| declared.name == name);
            all.into_iter().filter(|(name, _)| is_open(name)).map(|(_, size)| size).collect()
        };
        let scheduled: Vec<_> = self.settings.combinations().into_iter().map(open_sizes).collect();
        let least = |index: usize| if open[index].is_range { open[index].least } else { 1 };
        let consents = |index: usize| self.settings.pad.contains(&open[index].name);

        // One size cannot show which axes follow a dimension, nor even sizes which are rounded.
        let (mut probe, mut probes) = (Probe { declaration: self, sources }, Vec::new());
        for index in (0..open.len()).filter(|&at| open[at].sizes.len() == 1 || consents(at)) {
            let mut sizes = scheduled[scheduled.len() - 1].clone();
            let (most, mut refusal) = (sizes[index], None);
            let before = probes.len();
            for size in [most / 2, most - 1, most.saturating_sub(2), least(index)] {
                sizes[index] = size.max(least(index));
                match probe.graph(&sizes) {
                    Ok(graph) => probes.push((sizes.clone(), graph)),
                    Err(error) => refusal = Some(error),
                }
            }
            refusal
                .filter(|_| probes.len() == before && open[index].sizes.len() == 1)
                .map_or(Ok(()), Err)?;
        }
        let probes = probes.iter().map(|(sizes, graph)| (sizes.clone(), graph));
        // A model may drop an axis of size 1, and a size that runs padded never shows that.
        let ranks =
            |graph: &Graph| Vec::from_iter(graph.outputs().iter().map(|x| graph.rank(x.value)));
        let probes = probes.filter(|(_, graph)| ranks(graph) == ranks(&graphs[0]));
        let samples: Vec<Sample> = scheduled.iter().cloned().zip(graphs).chain(probes).collect();
        let unlike = || {
            let message = "the ports must have the same types and ranks at every size";
            spanned(&self.module.name, &Error::new(message))
        };
        let inputs = extents(&samples, |graph| graph.inputs().iter().map(|x| x.value).collect());
        let outputs = extents(&samples, |graph| graph.outputs().iter().map(|x| x.value).collect());
        let (inputs, outputs) = inputs.zip(outputs).ok_or_else(unlike)?;

        let dimension = |index: usize| Dimension {
            name: open[index].name.to_string(),
            sizes: scheduled.iter().map(|sizes| sizes[index]).collect(),
            padded_from: consents(index).then(|| least(index)),
            is_batch: false,
        };
        let mut dimensions: Vec<Dimension> = (0..open.len()).map(dimension).collect();
        for (index, declared) in open.iter().enumerate() {
            let (name, located) = (&declared.name, |error| spanned(&declared.name, &error));
            if !inputs.iter().flatten().any(|extent| *extent == Extent::Dimension(index)) {
                let message = format!("no input has a dimension of exactly `{name}`");
                let help =
                    "a dimension with several sizes must appear by itself in an input's type";
                return Err(located(refusal(message, help)));
            }
            if consents(index) {
                continue;
            }
            if probe.is_batch(index, least(index), &dimensions, graphs).map_err(located)? {
                (dimensions[index].is_batch, dimensions[index].padded_from) =
                    (true, Some(least(index)));
            } else if declared.is_range {
                return Err(located(needs_consent(&name.to_string())));
            }
        }
        let staircases =
            graphs.iter().enumerate().map(|plan| probe.staircases(plan, &dimensions, &outputs));
        let staircases = staircases.collect::<crate::Result<_>>();
        let staircases = staircases.map_err(|error| spanned(&self.module.name, &error))?;
        Ok(Interface { dimensions, inputs, outputs, staircases, fills })
    }
}

/// The axes of some ports, if those are alike in every sample.
fn extents(samples: &[Sample], ports: fn(&Graph) -> Vec<Value>) -> Option<Vec<Vec<Extent>>> {
    let types: Vec<Vec<_>> = (samples.iter())
        .map(|(_, graph)| ports(graph).into_iter().map(|port| graph.ty(port)).collect())
        .collect();
    let kinds = |at: usize| types[at].iter().map(|ty| (ty.dtype, ty.rank()));
    if !(1..types.len()).all(|at| kinds(at).eq(kinds(0))) {
        return None;
    }
    let extent = |port: usize, axis: usize| {
        let sizes = || types.iter().map(|ports| ports[port].shape[axis]);
        let follows = |&at: &usize| sizes().eq(samples.iter().map(|(sizes, _)| sizes[at]));
        match (0..samples[0].0.len()).find(follows) {
            Some(dimension) => Extent::Dimension(dimension),
            None if sizes().all(|size| size == types[0][port].shape[axis]) => Extent::Fixed,
            None => Extent::Derived,
        }
    };
    let axes = |port: usize| (0..types[0][port].rank()).map(|axis| extent(port, axis)).collect();
    Some((0..types[0].len()).map(axes).collect())
}
