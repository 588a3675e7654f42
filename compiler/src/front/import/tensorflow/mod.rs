//! The importer of TensorFlow's frozen graphs.
//!
//! A GraphDef is a list of nodes with no ports of its own. Its placeholders are the inputs, and
//! the nodes that nothing reads are the outputs. Tensors keep the layout that they have in the file.

mod call;
mod checks;
mod edges;
mod front_end;
mod lending;
mod lowering;
mod operators;
mod proto;
mod tensor;
mod unread;

use std::path::{Path, PathBuf};

use bytes::Bytes;

use self::edges::Edges;
pub(super) use self::front_end::FRONT_END;
pub(super) use self::lending::{Setting, lower_operator};
use self::lowering::Lowering;
use self::proto::{FunctionDef, GraphDef, NodeDef};
use super::{CustomOperators, DeclaredInput, Dim, ImportOptions, Imported, census, ports};
use crate::error::ensure;
use crate::{Error, Result, files};

/// Imports a frozen GraphDef file.
pub fn import(path: &Path, options: &ImportOptions) -> Result<Imported> {
    Model::open(path)?.import(options)
}

/// Imports the contents of a frozen GraphDef file.
pub fn import_bytes(bytes: impl Into<Bytes>, options: &ImportOptions) -> Result<Imported> {
    Model::from_bytes(bytes)?.import(options)
}

/// The names of the supported operators, sorted.
pub fn operators() -> Vec<&'static str> {
    let structural = ["Assert", "Merge", "NoOp", "Placeholder", "Switch"];
    let mut names: Vec<_> = operators::all().map(|(name, _)| name).chain(structural).collect();
    names.sort_unstable();
    names
}

/// A GraphDef, which can be asked about its ports and imported at any number of sizes.
pub struct Model {
    nodes: Vec<NodeDef>,
    edges: Edges,
    functions: Vec<FunctionDef>,
    /// Before version 22 of the format, a placeholder's empty shape meant that its rank was open.
    empty_shapes_are_open: bool,
    path: Option<PathBuf>,
    /// If it has been made to start at inner tensors, its ports.
    cut: Option<Cut>,
}

struct Cut {
    /// Each with the position of its placeholder.
    inputs: Vec<(usize, DeclaredInput)>,
    /// Those that it had before.
    outputs: Vec<String>,
}

impl Model {
    /// Maps and decodes a file.
    pub fn open(path: &Path) -> Result<Self> {
        let model =
            Self::from_bytes(files::map(path)?).map_err(|error| error.at(path.display()))?;
        Ok(Self { path: Some(path.to_owned()), ..model })
    }

    /// Decodes the contents of a file.
    pub fn from_bytes(bytes: impl Into<Bytes>) -> Result<Self> {
        const SAVED_MODEL_START: &[u8] = &[0x08, 0x01, 0x12];
        let bytes = bytes.into();
        if bytes.starts_with(SAVED_MODEL_START) {
            return Err(Error::new("this is a SavedModel, not a frozen GraphDef").with_help(FREEZE));
        }
        let GraphDef { node: nodes, library, versions } =
            census::decode(census::Message::GraphDef, bytes)?;
        ensure!(!nodes.is_empty(), "the file is cut off or not a GraphDef: it has no nodes");
        let empty_shapes_are_open = versions.is_none_or(|versions| versions.producer < 22);
        let (edges, functions) = (Edges::resolve(&nodes)?, library.functions);
        Ok(Self { edges, nodes, functions, empty_shapes_are_open, path: None, cut: None })
    }

    /// The placeholders, less those of a type that cannot be compiled, such as strings.
    pub fn inputs(&self) -> Result<Vec<DeclaredInput>> {
        Ok(self.placeholders().into_iter().map(|(_, input)| input).collect())
    }

    /// The names of the nodes that compute something, and that no other node reads or waits for.
    pub fn output_names(&self) -> Vec<String> {
        if let Some(cut) = &self.cut {
            return cut.outputs.clone();
        }
        let mut read = vec![false; self.nodes.len()];
        self.edges.of.iter().flat_map(|it| it.nodes()).for_each(|node| read[node] = true);
        let mut names = Vec::new();
        for (position, node) in self.nodes.iter().enumerate() {
            let computes = !self.edges.of[position].data.is_empty() && node.op != "Assert";
            if computes && !read[position] {
                names.push(node.name.clone());
                names.extend((1..result_count(node)).map(|at| format!("{}:{at}", node.name)));
            }
        }
        names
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
        options: &ImportOptions,
        custom: Option<&'a mut (dyn CustomOperators + '_)>,
    ) -> Result<Imported> {
        let wanted = ports::wanted(options, &self.output_names());
        let custom = custom.map(|custom| custom as &mut dyn CustomOperators);
        let mut lowering = Lowering::new(self, wanted, custom)?;
        let (positions, declared): (Vec<_>, Vec<_>) = self.placeholders().into_iter().unzip();
        let graph = ports::build(&declared, options, |graph, values, needs| {
            lowering.run(graph, needs, positions.iter().copied().zip(values.iter().copied()))
        })?;
        Ok(Imported { graph, files: self.path.iter().cloned().collect() })
    }

    /// Each input, with the position of its node.
    fn placeholders(&self) -> Vec<(usize, DeclaredInput)> {
        if let Some(cut) = &self.cut {
            return cut.inputs.clone();
        }
        let nodes = self.nodes.iter().enumerate().filter(|(_, node)| node.op == "Placeholder");
        nodes
            .filter_map(|(position, node)| Some((position, self.placeholder(node).ok()?)))
            .collect()
    }

    fn placeholder(&self, node: &NodeDef) -> Result<DeclaredInput> {
        let dtype = tensor::dtype(node.attr.get("dtype").and_then(|it| it.dtype).unwrap_or(0))?;
        let shape = node.attr.get("shape").and_then(|it| it.shape.as_ref());
        let shape = shape
            .filter(|it| !(it.unknown_rank || it.dim.is_empty() && self.empty_shapes_are_open));
        let dim = |it: &proto::Dimension| it.size.try_into().map_or(Dim::Unknown, Dim::Fixed);
        let shape = shape.map(|shape| shape.dim.iter().map(dim).collect());
        Ok(DeclaredInput { name: node.name.clone(), dtype, shape })
    }

    fn located(&self, error: Error) -> Error {
        match &self.path {
            Some(path) => error.at(path.display()),
            None => error,
        }
    }
}

const FREEZE: &str = "freeze the model with TensorFlow's `convert_variables_to_constants_v2`";

/// How many results a node has that are of use in inference.
fn result_count(node: &NodeDef) -> i64 {
    let attribute = match node.op.as_str() {
        "Split" | "SplitV" => "num_split",
        "Unpack" => "num",
        "TopKV2" => return 2,
        "IdentityN" | "ShapeN" => {
            return node.input.iter().filter(|it| !it.starts_with('^')).count() as i64;
        }
        _ => return 1,
    };
    node.attr
        .get(attribute)
        .and_then(|it| it.integer)
        .map_or(1, |it| it.min(call::MAX_RESULTS as i64))
}
