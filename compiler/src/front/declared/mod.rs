//! Models declared in Rust: the reader and the compile-time interpreter of `#[hardwire::model]`.
//!
//! The macro, a build script and the command all read declarations here, so they see one graph.

mod checkpoint;
mod custom;
mod entries;
mod forward;
mod identifier;
mod imported;
mod interpreter;
mod model_file;
mod module;
mod port_order;
mod problems;
mod seeded;
mod settings;
mod signature;
pub(crate) mod source;
mod types;
mod value;
mod vocabulary;
mod weights;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use proc_macro2::{Span, TokenStream};

pub(crate) use self::identifier::{TAKEN, documented, identifier};
use self::interpreter::Sources;
pub(crate) use self::module::Module;
pub(crate) use self::problems::{refusal, spanned};
pub(crate) use self::settings::Settings;
pub use self::signature::signature;
pub use self::source::{load, load_with};
pub(crate) use self::vocabulary::is_operation;
#[doc(hidden)]
pub use self::vocabulary::operations;
use crate::graph::entries::Entry;
use crate::graph::sizes::{Extent, Interface};
use crate::{Graph, Options, Target, Tensor};

/// What a declaration says: everything that [`crate::compile_all`] needs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Declared {
    /// The module's name.
    pub name: String,
    /// One graph for each combination of preferred sizes, the smallest first, entry by entry.
    pub graphs: Vec<Graph>,
    /// The options in the attribute.
    pub options: Options,
    /// Every file that was read.
    pub files: Vec<PathBuf>,
    /// The environment variables that their paths start with.
    pub(crate) variables: Vec<String>,
    /// Its entry points. There is at least one.
    #[doc(hidden)]
    pub entries: Vec<Entry>,
}

impl Declared {
    /// A graph of fixed shapes, as if a module had declared it.
    pub(crate) fn of_graph(name: &str, graph: &Graph, options: &Options) -> Self {
        let (graphs, entries) = (vec![graph.clone()], vec![Entry::only(1, Interface::default())]);
        Self {
            name: name.into(),
            graphs,
            options: options.clone(),
            files: Vec::new(),
            variables: Vec::new(),
            entries,
        }
    }

    /// The size that some inputs, by name, give each open dimension of the first entry.
    pub fn sizes_of(&self, inputs: &BTreeMap<String, Tensor>) -> BTreeMap<String, usize> {
        self.sizes_for(0, inputs)
    }

    /// The same for the entry with this index.
    #[doc(hidden)]
    pub fn sizes_for(
        &self,
        entry: usize,
        inputs: &BTreeMap<String, Tensor>,
    ) -> BTreeMap<String, usize> {
        let Entry { graphs, interface, .. } = &self.entries[entry];
        let mut sizes = BTreeMap::new();
        for (port, extents) in self.graphs[graphs.start].inputs().iter().zip(&interface.inputs) {
            let shape = inputs.get(&port.name).map(Tensor::shape).unwrap_or_default();
            for (extent, &size) in extents.iter().zip(shape) {
                if let Extent::Dimension(at) = *extent {
                    sizes.entry(interface.dimensions[at].name.clone()).or_insert(size);
                }
            }
        }
        sizes
    }
}

/// A module and its attribute, parsed but not yet run.
pub(crate) struct Declaration {
    pub settings: Settings,
    pub module: Module,
    /// Where the last run found each layer.
    layers: RefCell<BTreeMap<String, Span>>,
}

impl Declaration {
    pub fn parse(arguments: TokenStream, module: &syn::ItemMod) -> syn::Result<Self> {
        match (Settings::parse(arguments), Module::parse(module)) {
            (Ok(settings), Ok(module)) => Ok(Self { settings, module, layers: RefCell::default() }),
            (Err(mut first), Err(second)) => {
                first.combine(second);
                Err(first)
            }
            (Err(error), _) | (_, Err(error)) => Err(error),
        }
    }

    /// Runs each entry at each size. Paths start from `root`.
    pub fn run(&self, root: &Path, default_target: Target) -> syn::Result<Declared> {
        let mut sources = Sources::open(&self.settings, root)?;
        let options = self.settings.options(default_target, &mut sources)?;
        let (graphs, entries) = self.run_entries(&mut sources)?;
        if let Some(weights) = &sources.weights {
            weights.check_all_used(&self.settings)?;
        }
        let name = value::text(&self.module.name);
        self.layers.replace(sources.layers);
        Ok(Declared {
            name,
            graphs,
            options,
            files: sources.files,
            variables: Vec::from_iter(sources.variables),
            entries,
        })
    }

    /// An error of the compiler's, at the layer that it starts by naming, or else at the module.
    pub fn locate(&self, error: &crate::Error) -> syn::Error {
        let layer = error.message().split_once(": ").map(|(layer, _)| layer);
        let span = layer.and_then(|layer| self.layers.borrow().get(layer).copied());
        syn::Error::new(span.unwrap_or(self.module.name.span()), error)
    }

    /// Replaces the sizes of the dimensions that `dims` names.
    fn pin(&mut self, dims: &BTreeMap<String, usize>) -> crate::Result<()> {
        dims.iter().try_for_each(|(name, &size)| self.settings.pin(name, size))
    }
}
