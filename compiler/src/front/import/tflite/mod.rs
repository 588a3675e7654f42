//! The importer of TensorFlow Lite's `.tflite` files.
//!
//! Its integer arithmetic is that of LiteRT's reference kernels, bit for bit. Each signature is an
//! entry point, and each variable a state.

mod call;
mod control;
mod fixed;
mod flat;
mod flex;
mod front_end;
mod lowering;
mod names;
mod ops;
mod scales;
mod schema;
mod tensors;

use std::path::{Path, PathBuf};

use bytes::Bytes;

pub(super) use self::front_end::FRONT_END;
use self::lowering::Lowering;
use self::schema::{File, Subgraph};
use super::ports::{self, quoted, unknown_name};
use super::{CustomOperators, DeclaredInput, Dim, ImportOptions, Imported};
use crate::ir::Output;
use crate::{Error, Result, files};

/// Imports a `.tflite` file, at its first signature.
pub fn import(path: &Path, options: &ImportOptions) -> Result<Imported> {
    Model::open(path)?.import(options)
}

/// Imports the contents of a `.tflite` file, at its first signature.
pub fn import_bytes(bytes: impl Into<Bytes>, options: &ImportOptions) -> Result<Imported> {
    Model::from_bytes(bytes)?.import(options)
}

/// The names of the supported operators, sorted.
pub fn operators() -> Vec<&'static str> {
    let mut names = Vec::from_iter(ops::all().map(|(name, _)| name).chain(control::OPERATORS));
    names.sort_unstable();
    names
}

/// A `.tflite` file at one of its signatures, which can be imported at any number of sizes.
pub struct Model {
    file: File,
    path: Option<PathBuf>,
    subgraph: usize,
    /// Each with its tensor.
    inputs: Vec<(DeclaredInput, usize)>,
    outputs: Vec<(String, usize)>,
}

impl Model {
    /// Maps and checks a file.
    pub fn open(path: &Path) -> Result<Self> {
        let model =
            Self::from_bytes(files::map(path)?).map_err(|error| error.at(path.display()))?;
        Ok(Self { path: Some(path.to_owned()), ..model })
    }

    /// Checks the contents of a file.
    pub fn from_bytes(bytes: impl Into<Bytes>) -> Result<Self> {
        let file = File::read(bytes.into())?;
        let mut model =
            Self { file, path: None, subgraph: 0, inputs: Vec::new(), outputs: Vec::new() };
        model.enter(0).map(|()| model)
    }

    /// The names of its signatures. An older file has none.
    pub fn signatures(&self) -> Vec<String> {
        self.file.signatures.iter().map(|signature| signature.name.clone()).collect()
    }

    /// Makes a signature the one that is imported, in place of the first.
    pub fn select(&mut self, signature: &str) -> Result<()> {
        let names = self.file.signatures.iter().map(|it| it.name.as_str());
        let at = names.clone().position(|name| name == signature);
        let at = at.ok_or_else(|| self.located(unknown_name("signature", signature, names)))?;
        self.enter(at).map_err(|error| self.located(error))
    }

    fn enter(&mut self, signature: usize) -> Result<()> {
        let signature = self.file.signatures.get(signature);
        self.subgraph = signature.map_or(0, |it| it.subgraph);
        let Subgraph { inputs, outputs, tensors, .. } = &self.file.subgraphs[self.subgraph];
        let [inputs, outputs] = [(0, inputs), (1, outputs)].map(|(side, ports)| {
            let mut named: Vec<(String, usize)> = Vec::new();
            for &tensor in ports {
                let given = signature.iter().flat_map(|it| &it.ports[side]);
                let given = given.filter(|it| it.1 == tensor).map(|it| it.0.clone());
                // Tools that shrink a file strip its names.
                let spare = format!("{}_{}", ["input", "output"][side], named.len());
                let mut names = given.chain([tensors[tensor].name.clone()]);
                let is_free =
                    |name: &String| !name.is_empty() && named.iter().all(|it| it.0 != *name);
                named.push((names.find(is_free).unwrap_or(spare), tensor));
            }
            named
        });
        let declared =
            |(name, tensor): (String, usize)| Ok((self.declared(&name, tensor)?, tensor));
        (self.inputs, self.outputs) =
            (inputs.into_iter().map(declared).collect::<Result<_>>()?, outputs);
        Ok(())
    }

    fn main(&self) -> &Subgraph {
        &self.file.subgraphs[self.subgraph]
    }

    fn declared(&self, name: &str, tensor: usize) -> Result<DeclaredInput> {
        let ty = self.main().tensors[tensor]
            .ty()
            .map_err(|error| error.at(format!("input {}", quoted(name))))?;
        let shape = Some(ty.shape.into_iter().map(Dim::Fixed).collect());
        Ok(DeclaredInput { name: name.into(), dtype: ty.dtype, shape })
    }

    /// The inputs. A size that the file lets change is given as the one that the file holds for it.
    pub fn inputs(&self) -> Vec<DeclaredInput> {
        self.inputs.iter().map(|(input, _)| input.clone()).collect()
    }

    /// The names of the outputs.
    pub fn output_names(&self) -> Vec<String> {
        self.outputs.iter().map(|(name, _)| name.clone()).collect()
    }

    /// The tensor that a port or the file calls this.
    fn find(&self, name: &str) -> Result<usize> {
        let outputs = self.outputs.iter().map(|(name, tensor)| (name.as_str(), *tensor));
        let inputs = self.inputs.iter().map(|(input, tensor)| (input.name.as_str(), *tensor));
        let inner = self.main().tensors.iter().map(|it| it.name.as_str()).zip(0..);
        let all = outputs.chain(inputs).chain(inner);
        let found = all.clone().find(|(own, _)| *own == name).map(|(_, tensor)| tensor);
        found.ok_or_else(|| unknown_name("tensor", name, all.map(|(name, _)| name)))
    }

    /// Lowers the model to a graph of fixed shapes.
    pub fn import(&self, options: &ImportOptions) -> Result<Imported> {
        self.lower(options, None).map_err(|error| self.located(error))
    }

    fn lower(
        &self,
        options: &ImportOptions,
        mut custom: Option<&mut (dyn CustomOperators + '_)>,
    ) -> Result<Imported> {
        let wanted = ports::wanted(options, &self.output_names());
        let roots = wanted.iter().map(|name| self.find(name)).collect::<Result<Vec<_>>>()?;
        let (declared, options) = self.with_open_sizes(options);
        let graph = ports::build(&declared, &options, |graph, values, needs| {
            let custom = custom.as_mut().map(|it| &mut **it as &mut dyn CustomOperators);
            let given = self.inputs.iter().map(|it| it.1).zip(values.iter().copied());
            let results = Lowering::new(&self.file, custom).entry(
                graph,
                needs,
                self.subgraph,
                given.clone(),
                &roots,
            )?;
            for (tensor, value) in given.chain(roots.iter().copied().zip(results.iter().copied())) {
                let info = &self.main().tensors[tensor];
                if let Some(it) = info.scaling().ok().filter(|_| info.is_quantised()) {
                    graph.set_scale(value, it.scale, it.zero);
                }
            }
            Ok(wanted.iter().zip(results).map(|(name, value)| Output::new(name, value)).collect())
        })?;
        Ok(Imported { graph, files: self.path.iter().cloned().collect() })
    }

    /// The inputs with each size open that may change, and options that give the file's own shape
    /// to those that have no other.
    fn with_open_sizes(&self, options: &ImportOptions) -> (Vec<DeclaredInput>, ImportOptions) {
        let (mut declared, mut options) = (self.inputs(), options.clone());
        for (input, (_, tensor)) in declared.iter_mut().zip(&self.inputs) {
            let info = &self.main().tensors[*tensor];
            let value = options.bindings.get(&input.name).or(options.samples.get(&input.name));
            if value.is_none_or(|value| value.shape().len() != info.shape.len()) {
                let stored = || info.shape.iter().map(|&size| size as usize).collect();
                options.shapes.entry(input.name.clone()).or_insert_with(stored);
            }
            let dims = input.shape.iter_mut().flatten().zip(&info.open_shape);
            dims.filter(|(_, size)| **size < 0).for_each(|(dim, _)| *dim = Dim::Unknown);
        }
        (declared, options)
    }

    fn located(&self, error: Error) -> Error {
        self.path.iter().fold(error, |error, path| error.at(path.display()))
    }
}
