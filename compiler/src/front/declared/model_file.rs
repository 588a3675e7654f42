//! A model file, and what a declaration has said about its inputs.

use super::identifier::entry_names;
use super::interpreter::At;
use super::problems::{listed, refusal, unknown};
use super::types::TensorPattern;
use crate::import::{DeclaredInput, Dim, ImportOptions, ModelFile, start_at};
use crate::ir::{DType, TensorType, Value};
use crate::{Error, Result};

/// A file on its way into the graph.
pub(super) struct Import<'t> {
    pub reader: Box<dyn ModelFile>,
    pub at: At<'t>,
    pub path: String,
    pub inputs: Vec<DeclaredInput>,
    pub outputs: Vec<String>,
    pub options: ImportOptions,
    /// The inputs that have been given values of the graph.
    pub operands: Vec<(String, Value)>,
}

impl Import<'_> {
    /// Makes it start at these tensors. `given` is what will feed the inputs: the name of each, if
    /// it has one, and its element type, if that is known.
    pub fn start_at(
        self,
        tensors: &[String],
        given: &[(Option<String>, Option<DType>)],
    ) -> Result<Self> {
        if tensors.is_empty() {
            return Ok(self);
        }
        let is_port = |name: &String| tensors.contains(name) || self.input(name).is_ok();
        let mut by_order = given.iter().filter(|(name, _)| !name.as_ref().is_some_and(is_port));
        let start = |tensor: &String| {
            let named = given.iter().find(|(name, _)| name.as_ref() == Some(tensor));
            (tensor.clone(), named.or_else(|| by_order.next()).and_then(|it| it.1))
        };
        let starts = Vec::from_iter(tensors.iter().map(start));
        let reader = start_at(self.reader, &starts, &self.options)?;
        Ok(Self { inputs: reader.inputs()?, reader, ..self })
    }

    /// The input of this name.
    pub fn input(&self, name: &str) -> Result<&DeclaredInput> {
        self.inputs.iter().find(|input| input.name == name).ok_or_else(|| {
            let names: Vec<&str> = self.inputs.iter().map(|input| input.name.as_str()).collect();
            unknown(format!("{} has no input `{name}`", self.path), name, &names)
        })
    }

    /// Whether an input is bound or a cache, so that nothing else may feed it.
    pub fn supplies(&self, input: &str) -> bool {
        let ImportOptions { bindings, feedback, held, .. } = &self.options;
        bindings.contains_key(input) || feedback.contains_key(input) || held.contains(input)
    }

    /// The input that each name stands for. Those without one take the rest, in order.
    pub fn assign(&self, names: &[Option<String>]) -> Vec<Result<DeclaredInput>> {
        let is_taken =
            |name: &String| self.supplies(name) || names.iter().flatten().any(|n| n == name);
        let mut free = self.inputs.iter().filter(|input| !is_taken(&input.name));
        let none_left = || {
            let names: Vec<&String> = self.inputs.iter().map(|input| &input.name).collect();
            let message = format!("{} has no input left for this", self.path);
            refusal(message, format!("its inputs are {}", listed(&names)))
        };
        let assign = |(at, name): (usize, &Option<String>)| match name {
            None => free.next().cloned().ok_or_else(none_left),
            Some(text) if names[..at].contains(name) || self.supplies(text) => {
                Err(Error::new(format!("the input `{text}` is given twice")))
            }
            Some(name) => self.input(name).cloned(),
        };
        names.iter().enumerate().map(assign).collect()
    }

    /// The type of an input, from a parameter's and, where that has `_`, from the file's.
    pub fn complete(&self, input: &DeclaredInput, pattern: TensorPattern) -> Result<TensorType> {
        let known = |axis: usize| {
            let size = match input.shape.as_ref()?.get(axis)? {
                Dim::Fixed(size) => Some(*size),
                Dim::Named(name) => self.options.dims.get(name).copied(),
                Dim::Unknown => None,
            };
            size.or(self.options.default_dim)
        };
        let sizes = pattern.shape.or_else(|| Some(vec![None; input.shape.as_ref()?.len()]));
        let size = |(axis, size): (usize, Option<usize>)| size.or_else(|| known(axis));
        let shape: Option<Vec<usize>> =
            sizes.and_then(|sizes| sizes.into_iter().enumerate().map(size).collect());
        let shape = shape.ok_or_else(|| self.open_shape(input))?;
        Ok(TensorType::new(pattern.dtype.unwrap_or(input.dtype), shape))
    }

    fn open_shape(&self, input: &DeclaredInput) -> Error {
        let size = |dim: &Dim| match dim {
            Dim::Fixed(size) => (size.to_string(), format!(", {size}")),
            Dim::Named(name) => (name.clone(), ", _".to_owned()),
            Dim::Unknown => ("?".to_owned(), ", _".to_owned()),
        };
        let unranked = || (vec!["..".to_owned()], ", ..".to_owned());
        let (shown, written): (Vec<String>, String) =
            input.shape.as_ref().map_or_else(unranked, |shape| shape.iter().map(size).unzip());
        let (name, dtype) = (&input.name, input.dtype);
        let parameter = super::identifier(name, &[]);
        refusal(
            format!("{}: input `{name}` has the open shape [{}]", self.path, shown.join(", ")),
            format!(
                "declare it with a size for each `_`: `fn forward({parameter}: \
                 Tensor<{dtype}{written}>) -> ..;`, or add `default_dim = 1`"
            ),
        )
    }

    pub fn feed(&mut self, input: &DeclaredInput, value: Value, ty: &TensorType) -> Result<()> {
        if ty.dtype != input.dtype {
            let (name, dtype) = (&input.name, input.dtype);
            let message = format!("input `{name}` of {} is {dtype}, not {}", self.path, ty.dtype);
            return Err(refusal(
                message,
                "to convert it, call the file from a body: `onnx(\"..\", x as f32)`",
            ));
        }
        self.options.shapes.insert(input.name.clone(), ty.shape.clone());
        self.operands.push((input.name.clone(), value));
        Ok(())
    }
}

/// Chooses among a file's signatures: the one that is given, or else the one that the entry is named for.
pub(super) fn select_signature(
    reader: &mut dyn ModelFile,
    given: Option<String>,
    entry: &str,
) -> Result<()> {
    let all = reader.signatures();
    let named = entry_names(&all).iter().position(|name| name == entry).map(|at| all[at].clone());
    match given.or(named) {
        Some(signature) => reader.select(&signature),
        None if all.len() < 2 => Ok(()),
        None => Err(refusal(
            format!("the file has the signatures {}", listed(&all)),
            format!("choose one, as in `signature = {:?}`", all[0]),
        )),
    }
}
