//! Giving the open dimensions of a model's inputs their sizes.

use std::collections::BTreeMap;

use super::bounded::cache_extent;
use super::ports::{quoted, unknown_name};
use super::{DeclaredInput, Dim, ImportOptions};
use crate::error::ensure;
use crate::ir::{Tensor, TensorType};
use crate::{Error, Result};

/// The type of each input.
///
/// An open dimension takes the first of: its input's given shape, the size given for its name,
/// its namesake in another given shape, its input's value, its namesake in another input's value,
/// and the default.
pub(super) fn input_types(
    declared: &[DeclaredInput],
    options: &ImportOptions,
) -> Result<Vec<TensorType>> {
    check_dim_names(declared, options)?;
    let given = |input: &DeclaredInput| options.shapes.get(&input.name).map(Vec::as_slice);
    let valued = |input: &DeclaredInput| {
        options.bindings.get(&input.name).or(options.samples.get(&input.name)).map(Tensor::shape)
    };
    let (by_shape, by_value) = (namesakes(declared, given), namesakes(declared, valued));
    let (mut types, mut open) = (Vec::new(), Vec::new());
    for input in declared {
        let size = |dims: &[Dim], axis: usize| {
            let own = valued(input).filter(|shape| shape.len() == dims.len());
            let own = own.map(|shape| shape[axis]);
            match &dims[axis] {
                Dim::Fixed(size) => Some(*size),
                Dim::Named(name) => (options.dims.get(name).copied())
                    .or_else(|| options.dims.get(cache_extent(name, declared, options)?).copied())
                    .or(by_shape.get(name).copied().flatten())
                    .or(own)
                    .or(by_value.get(name).copied().flatten()),
                Dim::Unknown => own,
            }
            .or(options.default_dim)
        };
        let shape = match (given(input), &input.shape) {
            (Some(shape), _) => Some(check_given(input, shape)?),
            (None, Some(dims)) => (0..dims.len()).map(|axis| size(dims, axis)).collect(),
            (None, None) => valued(input).map(<[usize]>::to_vec),
        };
        match shape {
            Some(shape) => types.push(TensorType::new(input.dtype, shape)),
            None => open.push(format!("input {} has {}", quoted(&input.name), describe(input))),
        }
    }
    if open.is_empty() {
        return Ok(types);
    }
    Err(Error::new(open.join("; ")).with_help(
        "give the sizes in the signature of `forward`, or with `--shape NAME=1x3x8` or `--dim NAME=N`",
    ))
}

/// The size of each named dimension in the shapes that `shape_of` knows, unless they disagree.
fn namesakes<'a>(
    declared: &[DeclaredInput],
    shape_of: impl Fn(&DeclaredInput) -> Option<&'a [usize]>,
) -> BTreeMap<&String, Option<usize>> {
    let mut sizes = BTreeMap::new();
    for input in declared {
        let pair = input.shape.as_ref().zip(shape_of(input));
        let Some((dims, shape)) = pair.filter(|(dims, shape)| dims.len() == shape.len()) else {
            continue;
        };
        for (dim, &size) in dims.iter().zip(shape) {
            if let Dim::Named(name) = dim {
                sizes.entry(name).or_insert(Some(size)).take_if(|first| *first != size);
            }
        }
    }
    sizes
}

fn check_dim_names(declared: &[DeclaredInput], options: &ImportOptions) -> Result<()> {
    let dims = declared.iter().flat_map(|input| input.shape.iter().flatten());
    let names = dims.filter_map(|dim| match dim {
        Dim::Named(name) => Some(name.as_str()),
        _ => None,
    });
    match options.dims.keys().find(|given| !names.clone().any(|name| name == *given)) {
        Some(name) => Err(unknown_name("open dimension", name, names)),
        None => Ok(()),
    }
}

fn check_given(input: &DeclaredInput, shape: &[usize]) -> Result<Vec<usize>> {
    let allows = |(dim, size): (&Dim, &usize)| !matches!(dim, Dim::Fixed(fixed) if fixed != size);
    let fits = |dims: &Vec<Dim>| dims.len() == shape.len() && dims.iter().zip(shape).all(allows);
    ensure!(
        input.shape.as_ref().is_none_or(fits),
        "input {} has {} in the file, so it cannot be {shape:?}",
        quoted(&input.name),
        describe(input)
    );
    Ok(shape.to_vec())
}

fn describe(input: &DeclaredInput) -> String {
    let Some(dims) = &input.shape else { return "an open number of dimensions".to_owned() };
    let show = |dim: &Dim| match dim {
        Dim::Fixed(size) => size.to_string(),
        Dim::Named(name) => name.escape_debug().to_string(),
        Dim::Unknown => "?".to_owned(),
    };
    let open = if dims.iter().all(|dim| matches!(dim, Dim::Fixed(_))) { "" } else { "open " };
    format!("the {open}shape [{}]", dims.iter().map(show).collect::<Vec<_>>().join(", "))
}
