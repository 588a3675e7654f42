//! How the shapes of a model's ports follow from its open dimensions.

use std::collections::BTreeMap;

use super::interpreter::{Interpreter, Sources};
use super::problems::{refusal, spanned};
use super::{Declaration, batch};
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
    /// What pads each input that is not padded with zeros.
    pub fills: BTreeMap<String, Tensor>,
}

impl Interface {
    pub(super) fn fixed(graph: &Graph) -> Self {
        let fixed = |value: Value| vec![Extent::Fixed; graph.rank(value)];
        let inputs = graph.inputs().iter().map(|input| fixed(input.value)).collect();
        let outputs = graph.outputs().iter().map(|output| fixed(output.value)).collect();
        Self { dimensions: Vec::new(), inputs, outputs, fills: BTreeMap::new() }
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
        let (declared, combinations) = (&self.settings.dimensions, self.settings.combinations());
        let open: Vec<usize> = (0..declared.len()).filter(|&at| !declared[at].is_fixed()).collect();
        let open_sizes = |all: &[(String, usize)]| open.iter().map(|&at| all[at].1).collect();
        // One size cannot show which axes follow a dimension, so such a range gets a second look.
        let probes = open.iter().filter(|&&at| declared[at].sizes.len() == 1);
        let probes = probes.map(|&at| self.probe(sources, at, &combinations[0]));
        let probes = probes.collect::<syn::Result<Vec<_>>>()?;
        let probes = probes.iter().map(|(sizes, graph)| (sizes, graph));
        let samples: Vec<Sample> = (combinations.iter().zip(graphs).chain(probes))
            .map(|(sizes, graph)| (open_sizes(sizes), graph))
            .collect();
        let unlike = || {
            let message = "the ports must have the same types and ranks at every size";
            spanned(&self.module.name, &Error::new(message))
        };
        let inputs = extents(&samples, |graph| graph.inputs().iter().map(|x| x.value).collect());
        let outputs = extents(&samples, |graph| graph.outputs().iter().map(|x| x.value).collect());
        let (inputs, outputs) = inputs.zip(outputs).ok_or_else(unlike)?;

        let mut dimensions = Vec::new();
        for (index, declared) in open.iter().map(|&at| &declared[at]).enumerate() {
            let name = declared.name.to_string();
            if !inputs.iter().flatten().any(|extent| *extent == Extent::Dimension(index)) {
                let message = format!("no input has a dimension of exactly `{name}`");
                let help =
                    "a dimension with several sizes must appear by itself in an input's type";
                return Err(spanned(&declared.name, &refusal(message, help)));
            }
            let sizes: Vec<usize> = samples[..graphs.len()].iter().map(|s| s.0[index]).collect();
            let is_batch =
                |(graph, &size)| size == 1 || batch::is_batch(graph, &inputs, index, size);
            let is_smaller = |a: &Sample, b: &Sample| {
                (0..a.0.len())
                    .all(|at| if at == index { a.0[at] < b.0[at] } else { a.0[at] == b.0[at] })
            };
            let agrees = |b: &Sample| {
                samples.iter().filter(|a| is_smaller(a, b)).all(|a| batch::has_numbers_of(a.1, b.1))
            };
            let padded = self.settings.pad.contains(&declared.name)
                || graphs.iter().zip(&sizes).all(is_batch)
                    && samples.iter().all(agrees)
                    && !inputs.iter().chain(&outputs).flatten().any(|x| *x == Extent::Derived);
            if declared.is_range && !padded {
                return Err(spanned(&declared.name, &batch::needs_consent(&name)));
            }
            dimensions.push(Dimension {
                name,
                sizes,
                padded_from: padded.then_some(if declared.is_range { declared.least } else { 1 }),
            });
        }
        Ok(Interface { dimensions, inputs, outputs, fills })
    }

    /// The model with one dimension made smaller.
    fn probe(
        &self,
        sources: &mut Sources,
        dimension: usize,
        sizes: &[(String, usize)],
    ) -> syn::Result<(Vec<(String, usize)>, Graph)> {
        let (least, greatest) = (self.settings.dimensions[dimension].least, sizes[dimension].1);
        let mut run = |size: usize| {
            let mut sizes = sizes.to_vec();
            sizes[dimension].1 = size.max(least);
            let run = Interpreter::new(self, sources, sizes.clone()).forward()?;
            Ok((sizes, run.graph))
        };
        run(greatest / 2).or_else(|_: syn::Error| run(greatest - 1)).or_else(|_| run(least))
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
