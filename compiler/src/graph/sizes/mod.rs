//! How the shapes of a model's ports follow from its open dimensions.

mod batch;
mod bounds;
mod derived;
mod padding;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use hardwire_program::MAX_DIMENSIONS;

pub use self::bounds::{fit_rungs, is_length};
pub(crate) use self::bounds::{length_name, rungs};
pub(crate) use self::derived::Staircase;
use self::padding::{Probe, needs_consent};
use crate::error::{Error, Result, refusal};
use crate::ir::{Graph, Tensor, Value};
use crate::limits::MAX_SCHEDULES;

/// A dimension, as the user gives it.
#[derive(Clone, Debug)]
pub struct Open {
    /// Its name.
    pub name: String,
    /// The least size that a run may have.
    pub least: usize,
    /// Those that get a schedule, ascending. The last is the greatest that a run may have.
    pub sizes: Vec<usize>,
    /// Whether the user promised that every size from the least to the greatest runs.
    pub is_range: bool,
    /// Whether the user allows it to be padded without a proof.
    pub may_pad: bool,
    /// Whether its graphs take its true size, and keep the padding out of their answers.
    pub is_bounded: bool,
}

/// The sizes of each schedule, the smallest first.
pub fn combinations<'a>(
    sizes: impl Iterator<Item = &'a [usize]> + Clone,
) -> Result<Vec<Vec<usize>>> {
    if sizes.clone().fold(1, |count, all| all.len().saturating_mul(count)) > MAX_SCHEDULES {
        return Err(refusal(
            format!("the sizes need over {MAX_SCHEDULES} schedules"),
            "list fewer",
        ));
    }
    Ok(sizes.fold(vec![Vec::new()], |known, all| {
        let longer = |start: &Vec<usize>| {
            Vec::from_iter(all.iter().map(|&size| [start, &[size][..]].concat()))
        };
        known.iter().flat_map(longer).collect()
    }))
}

/// What a program needs to know about its ports, beyond their types in each schedule.
#[derive(Clone, Debug, Default)]
pub struct Interface {
    pub(crate) dimensions: Vec<Dimension>,
    /// The axes of each input.
    pub(crate) inputs: Vec<Vec<Extent>>,
    /// The axes of each output.
    pub(crate) outputs: Vec<Vec<Extent>>,
    /// For each plan, output and axis that is derived from a padded dimension, how it follows that.
    pub(crate) staircases: Vec<Vec<Vec<Option<Staircase>>>>,
    /// What pads each input that is not padded with zeros.
    pub(crate) fills: BTreeMap<String, Tensor>,
}

impl Interface {
    /// The axes of an input, or of an output. A port that it does not list has only fixed ones.
    pub(crate) fn extents(&self, is_input: bool, port: usize) -> &[Extent] {
        if is_input { &self.inputs } else { &self.outputs }.get(port).map_or(&[], |axes| axes)
    }

    /// How an axis, of this size in this plan, follows a dimension, if it does.
    pub(crate) fn staircase(
        &self,
        is_input: bool,
        [plan, port, axis]: [usize; 3],
        size: usize,
    ) -> Option<Staircase> {
        match *self.extents(is_input, port).get(axis)? {
            Extent::Dimension(index) => Some(Staircase::exact(index, size)),
            Extent::Derived if !is_input => self.staircases[plan][port][axis],
            Extent::Derived | Extent::Fixed => None,
        }
    }

    /// How many of its dimensions are bounded. An input for each ends those of its graphs.
    pub(crate) fn bounds(&self) -> usize {
        self.dimensions.iter().filter(|dimension| dimension.is_bounded).count()
    }

    /// The name of each dimension.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.dimensions.iter().map(|dimension| &*dimension.name)
    }

    /// Whether a run can give the dimension of this name that size.
    pub fn allows(&self, name: &str, size: usize) -> bool {
        let allows = |it: &Dimension| match it.padded_from {
            Some(least) => it.sizes.iter().any(|&most| (least..=most).contains(&size)),
            None => it.sizes.contains(&size),
        };
        self.dimensions.iter().any(|dimension| dimension.name == name && allows(dimension))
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
    /// See [`Open::is_bounded`].
    pub is_bounded: bool,
}

impl Dimension {
    /// Every size that it can have, ascending.
    pub fn allowed(&self) -> Box<dyn Iterator<Item = usize>> {
        let sizes = std::collections::BTreeSet::from_iter(self.sizes.iter().copied());
        match self.padded_from.zip(sizes.last()) {
            Some((least, &greatest)) => Box::new(least..=greatest),
            None => Box::new(sizes.into_iter()),
        }
    }

    /// Says which those are.
    pub fn describe(&self) -> String {
        let sizes = match self.padded_from.zip(self.sizes.last()) {
            Some((least, greatest)) => format!("{least} to {greatest}"),
            None => Vec::from_iter(self.allowed().map(|size| size.to_string())).join(" or "),
        };
        format!("`{}` can be {sizes}", self.name)
    }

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

impl Interface {
    /// That of a model whose `graphs` have the [`combinations`] of its dimensions' sizes.
    ///
    /// `make` gives its graph at other sizes. `locate` places an error at a dimension, or at none.
    pub fn of<E>(
        open: &[Open],
        graphs: &[Graph],
        make: &mut dyn FnMut(&[usize]) -> Result<Graph, E>,
        locate: impl Fn(Option<usize>, Error) -> E,
    ) -> Result<Self, E> {
        let whole = |error| locate(None, error);
        if open.len() > MAX_DIMENSIONS {
            return Err(whole(refusal(
                format!("over {MAX_DIMENSIONS} dimensions are open"),
                "fix some",
            )));
        }
        let scheduled = combinations(open.iter().map(|it| &it.sizes[..])).map_err(whole)?;
        let least = |index: usize| if open[index].is_range { open[index].least } else { 1 };
        let consents = |index: usize| open[index].may_pad || open[index].is_bounded;

        // One size cannot show which axes follow a dimension, nor even sizes which are rounded.
        let mut probes = Vec::new();
        for index in (0..open.len()).filter(|&at| open[at].sizes.len() == 1 || consents(at)) {
            let mut sizes = scheduled[scheduled.len() - 1].clone();
            let (most, mut refusal) = (sizes[index], None);
            let before = probes.len();
            for size in [most / 2, most - 1, most.saturating_sub(2), least(index)] {
                sizes[index] = size.max(least(index));
                match make(&sizes) {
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
            whole(Error::new(message))
        };
        let counted = |it: &Graph| Vec::from_iter(it.outputs().iter().map(|x| x.length.is_some()));
        if graphs.iter().any(|graph| counted(graph) != counted(&graphs[0])) {
            return Err(unlike());
        }
        let inputs = extents(&samples, |graph| graph.inputs().iter().map(|x| x.value).collect());
        let outputs = extents(&samples, |graph| graph.outputs().iter().map(|x| x.value).collect());
        let (inputs, outputs) = inputs.zip(outputs).ok_or_else(unlike)?;

        let dimension = |index: usize| Dimension {
            name: open[index].name.clone(),
            sizes: scheduled.iter().map(|sizes| sizes[index]).collect(),
            padded_from: consents(index).then(|| least(index)),
            is_batch: false,
            is_bounded: open[index].is_bounded,
        };
        let mut dimensions: Vec<Dimension> = (0..open.len()).map(dimension).collect();
        let mut probe = Probe(&mut |sizes| make(sizes).ok());
        for (index, declared) in open.iter().enumerate() {
            let (name, located) = (&declared.name, |error| locate(Some(index), error));
            if !inputs.iter().flatten().any(|extent| *extent == Extent::Dimension(index)) {
                let message = format!("no input has a dimension of exactly `{name}`");
                let help =
                    "a dimension with several sizes must appear by itself in an input's type";
                return Err(located(refusal(message, help)));
            }
            if declared.is_bounded {
                bounds::check_taken(name, graphs).map_err(located)?;
            }
            if consents(index) {
                continue;
            }
            if probe.is_batch(index, least(index), &dimensions, graphs).map_err(located)? {
                (dimensions[index].is_batch, dimensions[index].padded_from) =
                    (true, Some(least(index)));
            } else if declared.is_range {
                return Err(located(needs_consent(name)));
            }
        }
        let staircases =
            graphs.iter().enumerate().map(|plan| probe.staircases(plan, &dimensions, &outputs));
        let staircases = staircases.collect::<Result<_>>();
        let staircases = staircases.map_err(whole)?;
        Ok(Self { dimensions, inputs, outputs, staircases, fills: BTreeMap::new() })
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
