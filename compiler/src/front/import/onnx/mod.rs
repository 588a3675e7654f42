//! The ONNX importer.
//!
//! A [`Model`] is the decoded file. Importing it walks the nodes that the outputs need, in order,
//! and lowers each onto the graph builder, which folds shape arithmetic as it goes. Weights stay
//! slices of the mapped file.

mod attributes;
mod by_name;
mod class_names;
mod control;
mod external;
mod front_end;
mod functions;
mod head_sizes;
mod lowering;
mod node;
mod ops;
mod order;
mod proto;
mod tensor;
mod unread;

use std::cell::Cell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use bytes::Bytes;

pub use self::by_name::Attribute;
use self::external::ExternalData;
pub(super) use self::front_end::FRONT_END;
use self::functions::Functions;
use self::lowering::{Importer, Site};
use self::proto::{Dimension, FunctionProto, GraphProto, ModelProto, OperatorSetId, ValueInfo};
pub use self::tensor::{read_tensor, write_tensor};
use super::bounded::{Padder, Room, Sizes, with_rungs};
use super::ports::{self, quoted};
use super::{CustomOperators, DeclaredInput, Dim, ImportOptions, Imported, census};
use crate::error::bail;
use crate::{Error, Result, files};

/// The newest version of the default operator set that the importer knows.
pub const NEWEST_OPSET: i64 = 28;

/// Imports an ONNX file.
pub fn import(path: &Path, options: &ImportOptions) -> Result<Imported> {
    Model::open(path)?.import(options)
}

/// Imports the contents of an ONNX file that has no external data.
pub fn import_bytes(bytes: impl Into<Bytes>, options: &ImportOptions) -> Result<Imported> {
    Model::from_bytes(bytes)?.import(options)
}

/// An ONNX file, which can be asked about its ports and imported at any number of sizes.
pub struct Model {
    graph: GraphProto,
    opsets: Vec<OperatorSetId>,
    functions: Vec<FunctionProto>,
    path: Option<PathBuf>,
    /// The tensors that it has been made to start at. They are inputs, ahead of the graph's.
    starts: Vec<DeclaredInput>,
    planted: ops::Planted,
}

impl Model {
    /// Maps and decodes a file.
    pub fn open(path: &Path) -> Result<Self> {
        let model =
            Self::from_bytes(files::map(path)?).map_err(|error| error.at(path.display()))?;
        Ok(Self { path: Some(path.to_owned()), ..model })
    }

    /// Decodes the contents of a file that has no external data.
    pub fn from_bytes(bytes: impl Into<Bytes>) -> Result<Self> {
        let bytes = bytes.into();
        if bytes.starts_with(b"version https://git-lfs") {
            let error = Error::new("this is a Git LFS pointer, not the file itself");
            return Err(error.with_help("run `git lfs pull`"));
        }
        let proto: ModelProto = census::decode(census::Message::Model, bytes)?;
        let incomplete = |lack: &str| {
            Error::new(format!("the file is cut off or not an ONNX model: it has no {lack}"))
                .with_help("download or export it again")
        };
        let graph = proto.graph.ok_or_else(|| incomplete("graph"))?;
        let opsets = match (proto.opset_import, proto.ir_version) {
            // Operator sets came with the third version of the format.
            (opsets, 1 | 2) if opsets.is_empty() => {
                vec![OperatorSetId { domain: String::new(), version: 1 }]
            }
            (opsets, _) if opsets.is_empty() => return Err(incomplete("operator set")),
            (opsets, _) => opsets,
        };
        let (starts, planted) = Default::default();
        Ok(Self { graph, opsets, functions: proto.functions, path: None, starts, planted })
    }

    /// The inputs, less those that have a value stored in the file.
    pub fn inputs(&self) -> Result<Vec<DeclaredInput>> {
        let inputs: Result<_> = self
            .starts
            .iter()
            .cloned()
            .map(Ok)
            .chain(self.ports(|_| false).map(declared_input))
            .collect();
        inputs.map_err(|error| self.located(error))
    }

    /// The names of the outputs.
    pub fn output_names(&self) -> Vec<String> {
        self.graph.output_names().map(str::to_owned).collect()
    }

    /// Lowers the model to a graph of fixed shapes.
    pub fn import(&self, options: &ImportOptions) -> Result<Imported> {
        self.lower(options, None).map_err(|error| self.located(error))
    }

    /// [`Self::import`], with stand-ins for some operators.
    pub fn import_with(
        &self,
        options: &ImportOptions,
        custom: &mut dyn CustomOperators,
    ) -> Result<Imported> {
        self.lower(options, Some(custom)).map_err(|error| self.located(error))
    }

    fn lower<'a>(
        &'a self,
        options: &'a ImportOptions,
        custom: Option<&'a mut (dyn CustomOperators + '_)>,
    ) -> Result<Imported> {
        let functions = Functions::new(&self.functions);
        functions.check_expansion(&self.graph.node)?;
        let options = &*self.with_head_sizes(options);
        let wanted = ports::wanted(options, &self.output_names());
        let (mut declared, mut refused) = (self.starts.clone(), Vec::new());
        for port in self.ports(|name| options.bindings.contains_key(name)) {
            match declared_input(port) {
                Ok(input) => declared.push(input),
                Err(error) => refused.push((port.name.as_str(), error)),
            }
        }
        let external = ExternalData::new(self.path.as_deref());
        let custom = custom.map(|custom| custom as &mut dyn CustomOperators);
        let table_bytes = Cell::new(0);
        let mut importer = Importer::new(self, options, functions, &external, &table_bytes, custom);
        let graph = with_rungs(options.capacity, |rung| {
            let mut fork = None;
            let graph = ports::build(&declared, options, |graph, values, needs| {
                let room = Room { capacity: options.capacity, rung, fork: None };
                let sizes = &mut Sizes::of_model(room);
                let (inputs, dimensions) =
                    Padder { g: graph, sizes }.inputs(&declared, values, options)?;
                let inputs = declared.iter().map(|input| input.name.as_str()).zip(inputs);
                let site = &mut Site { graph, needs, sizes };
                let outputs = importer.main_graph(site, (inputs, dimensions), &refused, &wanted);
                fork = sizes.room.fork;
                outputs
            })?;
            Ok((graph, fork))
        })?;
        Ok(Imported {
            graph,
            files: self.path.iter().cloned().chain(external.into_files()).collect(),
        })
    }

    /// The inputs that have no stored value, or whose stored value is `overridden`.
    fn ports(&self, overridden: impl Fn(&str) -> bool) -> impl Iterator<Item = &ValueInfo> {
        let stored: HashSet<&str> = self.graph.initializer_names().collect();
        let inputs = self.graph.input.iter();
        inputs.filter(move |input| !stored.contains(input.name.as_str()) || overridden(&input.name))
    }

    fn located(&self, error: Error) -> Error {
        match &self.path {
            Some(path) => error.at(path.display()),
            None => error,
        }
    }
}

fn declared_input(port: &ValueInfo) -> Result<DeclaredInput> {
    let read = || {
        let Some(ty) = &port.ty.tensor else {
            let kind = match (&port.ty.sequence, &port.ty.optional) {
                (Some(_), _) => "a sequence",
                (_, Some(_)) => "an optional",
                _ => bail!("it is not a tensor"),
            };
            return Err(Error::new(format!("{kind} cannot be an input"))
                .with_help("export the model with plain tensors as its inputs"));
        };
        Ok(DeclaredInput {
            name: port.name.clone(),
            dtype: tensor::dtype(ty.elem_type.into())?,
            shape: ty.shape.as_ref().map(|shape| shape.dim.iter().map(declared_dim).collect()),
        })
    };
    read().map_err(|error: Error| error.at(format!("input {}", quoted(&port.name))))
}

fn declared_dim(dim: &Dimension) -> Dim {
    match (dim.value.and_then(|size| size.try_into().ok()), dim.name.as_str()) {
        (Some(size), _) => Dim::Fixed(size),
        // Exporters write these for dimensions that have nothing to do with each other.
        (None, "" | "?" | "*" | "-1" | "None") => Dim::Unknown,
        (None, name) => Dim::Named(name.to_owned()),
    }
}
