//! Starting a model at inner tensors, which then are inputs.

use std::collections::BTreeSet;

use super::ports::{quoted, wanted};
use super::{CustomOperators, DeclaredInput, Dim, ImportOptions, Imported, ModelFile};
use crate::error::{ensure, refusal};
use crate::ir::{DType, TensorType};
use crate::{Error, Result};

/// A tensor to start at, with its element type if the user gives that.
pub type Start = (String, Option<DType>);

/// A model without what only led to the `starts`. They are its first inputs, and those of its own
/// that are still needed follow. `options` say where it ends, and may give the lost inputs sizes.
pub fn start_at(
    mut model: Box<dyn ModelFile>,
    starts: &[Start],
    options: &ImportOptions,
) -> Result<Box<dyn ModelFile>> {
    let (before, mut inner) = (model.inputs()?, Vec::<DeclaredInput>::new());
    for (name, dtype) in starts {
        ensure!(inner.iter().all(|it| it.name != *name), "`inputs` names {} twice", quoted(name));
        if let Some(own) = before.iter().find(|own| own.name == *name) {
            inner.push(own.clone());
            continue;
        }
        inner.push(match (model.stated_type(name)?, *dtype) {
            (Some(stated @ DeclaredInput { shape: Some(_), .. }), _) => stated,
            (_, Some(dtype)) => DeclaredInput { name: name.clone(), dtype, shape: None },
            (_, None) => infer(&*model, &before, name, options)?,
        });
    }
    if let Some(unused) = model.start_at(inner, &wanted(options, &model.output_names()))?.first() {
        let message = format!("no output needs {} once the model starts there", quoted(unused));
        return Err(refusal(message, "leave it out of `inputs`, or choose other outputs"));
    }
    let inputs = model.inputs()?;
    let names =
        |inputs: &[DeclaredInput]| inputs.iter().map(|it| it.name.clone()).collect::<BTreeSet<_>>();
    let lost_inputs = &names(&before) - &names(&inputs);
    let lost_dimensions = &dimensions(&before) - &dimensions(&inputs);
    Ok(Box::new(Started { model, lost_inputs, lost_dimensions }))
}

fn dimensions(inputs: &[DeclaredInput]) -> BTreeSet<String> {
    let dims = inputs.iter().flat_map(|input| input.shape.iter().flatten());
    dims.filter_map(|dim| if let Dim::Named(name) = dim { Some(name.clone()) } else { None })
        .collect()
}

/// The type of a tensor, from the part of the model that computes it. Two sets of sizes show which
/// of its axes are open.
fn infer(
    model: &dyn ModelFile,
    inputs: &[DeclaredInput],
    name: &str,
    given: &ImportOptions,
) -> Result<DeclaredInput> {
    /// Large enough that no stride leaves the same size of it and of a multiple.
    const PROBE: usize = 64;
    let is_input = |name: &String| inputs.iter().any(|input| input.name == *name);
    let mut options =
        ImportOptions { outputs: Some(vec![name.into()]), ..ImportOptions::default() };
    (options.shapes, options.bindings) = (given.shapes.clone(), given.bindings.clone());
    options.shapes.retain(|name, _| is_input(name));
    options.bindings.retain(|name, _| is_input(name));
    let named = dimensions(inputs);
    options.dims.extend(given.dims.clone().into_iter().filter(|it| named.contains(&it.0)));
    options.default_dim = given.default_dim;
    let is_sized = super::shapes::input_types(inputs, &options).is_ok();
    let default = *options.default_dim.get_or_insert(PROBE);
    let probe = |options: &ImportOptions| -> Result<TensorType> {
        let Imported { graph, .. } = model.import(options, None)?;
        Ok(graph.ty(graph.outputs()[0].value).clone())
    };
    let ty = probe(&options).map_err(|error| {
        let message =
            format!("the type of {} cannot be worked out: {}", quoted(name), error.message());
        Error::new(message).with_help(
            "give it in the signature, or with `--inputs NAME=f32` and `--shape NAME=1x8x8`",
        )
    })?;
    let size = |name: &String| options.dims.get(name).copied().unwrap_or(default);
    let mut larger = options.clone();
    larger.dims = named
        .iter()
        .zip(3..)
        .map(|(name, by)| (name.clone(), size(name).saturating_mul(by)))
        .collect();
    larger.default_dim = Some(default.saturating_mul(2));
    let other = probe(&larger).ok().filter(|other| other.rank() == ty.rank());
    let dim = |(axis, &first): (usize, &usize)| {
        let second = other.as_ref().map(|other| other.shape[axis]);
        let follows = |name: &&String| (size(name), Some(larger.dims[*name])) == (first, second);
        match named.iter().find(follows) {
            Some(name) => Dim::Named(name.clone()),
            None if is_sized || second == Some(first) => Dim::Fixed(first),
            None => Dim::Unknown,
        }
    };
    let shape =
        (!given.shapes.contains_key(name)).then(|| ty.shape.iter().enumerate().map(dim).collect());
    Ok(DeclaredInput { name: name.into(), dtype: ty.dtype, shape })
}

struct Started {
    model: Box<dyn ModelFile>,
    /// Options that name these have served to find the types of the new inputs.
    lost_inputs: BTreeSet<String>,
    lost_dimensions: BTreeSet<String>,
}

impl ModelFile for Started {
    fn inputs(&self) -> Result<Vec<DeclaredInput>> {
        self.model.inputs()
    }

    fn output_names(&self) -> Vec<String> {
        self.model.output_names()
    }

    fn stated_type(&self, tensor: &str) -> Result<Option<DeclaredInput>> {
        self.model.stated_type(tensor)
    }

    fn start_at(&mut self, starts: Vec<DeclaredInput>, ends: &[String]) -> Result<Vec<String>> {
        self.model.start_at(starts, ends)
    }

    fn import(
        &self,
        options: &ImportOptions,
        custom: Option<&mut dyn CustomOperators>,
    ) -> Result<Imported> {
        let mut options = options.clone();
        options.shapes.retain(|name, _| !self.lost_inputs.contains(name));
        options.bindings.retain(|name, _| !self.lost_inputs.contains(name));
        options.dims.retain(|name, _| !self.lost_dimensions.contains(name));
        self.model.import(&options, custom)
    }
}
