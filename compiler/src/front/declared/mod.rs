//! Models declared in Rust: the reader and the compile-time interpreter of `#[hardwire::model]`.
//!
//! The macro, a build script and the command all read declarations here, so they see one graph.

mod custom;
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

pub(crate) use self::identifier::{documented, identifier};
use self::interpreter::{Interpreter, Sources};
pub(crate) use self::module::Module;
pub(crate) use self::problems::{refusal, spanned};
pub(crate) use self::settings::Settings;
pub use self::signature::signature;
pub use self::source::{load, load_with};
pub(crate) use self::vocabulary::is_operation;
#[doc(hidden)]
pub use self::vocabulary::operations;
use crate::graph::sizes::{self, Extent, Interface, Open};
use crate::{Graph, Options, Target, Tensor};

/// What a declaration says: everything that [`crate::compile_all`] needs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Declared {
    /// The module's name.
    pub name: String,
    /// One graph for each combination of preferred sizes, the smallest first.
    pub graphs: Vec<Graph>,
    /// The options in the attribute.
    pub options: Options,
    /// Every file that was read.
    pub files: Vec<PathBuf>,
    /// How the ports follow the open dimensions.
    #[doc(hidden)]
    pub interface: Interface,
}

impl Declared {
    /// A graph of fixed shapes, as if a module had declared it.
    pub(crate) fn of_graph(name: &str, graph: &Graph, options: &Options) -> Self {
        let (graphs, interface) = (vec![graph.clone()], Interface::default());
        Self { name: name.into(), graphs, options: options.clone(), files: Vec::new(), interface }
    }

    /// The size that some inputs, by name, give each open dimension.
    pub fn sizes_of(&self, inputs: &BTreeMap<String, Tensor>) -> BTreeMap<String, usize> {
        let mut sizes = BTreeMap::new();
        for (port, extents) in self.graphs[0].inputs().iter().zip(&self.interface.inputs) {
            let shape = inputs.get(&port.name).map(Tensor::shape).unwrap_or_default();
            for (extent, &size) in extents.iter().zip(shape) {
                if let Extent::Dimension(at) = *extent {
                    sizes.entry(self.interface.dimensions[at].name.clone()).or_insert(size);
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

    /// Runs `forward` at each size. Paths start from `root`.
    pub fn run(&self, root: &Path, default_target: Target) -> syn::Result<Declared> {
        let mut sources = Sources::open(&self.settings, root)?;
        let options = self.settings.options(default_target, &mut sources)?;
        let declared = &self.settings.dimensions;
        let open: Vec<_> = declared.iter().filter(|it| !it.is_fixed()).collect();
        let forward = |sources: &mut Sources, sizes: &[usize]| {
            let mut given = sizes.iter();
            let all = declared.iter().map(|it| {
                let size = if it.is_fixed() { None } else { given.next() };
                (it.name.to_string(), size.copied().unwrap_or(it.least))
            });
            Interpreter::new(self, sources, all.collect()).forward()
        };
        let locate = |at: Option<usize>, error| {
            spanned(at.map_or(&self.module.name, |at| &open[at].name), &error)
        };
        let (mut graphs, mut fills) = (Vec::new(), BTreeMap::new());
        for sizes in sizes::combinations(open.iter().map(|it| &it.sizes[..]))
            .map_err(|it| locate(None, it))?
        {
            let run = forward(&mut sources, &sizes)?;
            graphs.push(run.graph);
            fills = run.fills;
        }
        if let Some(weights) = &sources.weights {
            weights.check_all_used(&self.settings)?;
        }
        let given = open.iter().map(|it| Open {
            name: it.name.to_string(),
            least: it.least,
            sizes: it.sizes.clone(),
            is_range: it.is_range,
            may_pad: self.settings.pad.contains(&it.name),
        });
        let make = &mut |sizes: &[usize]| forward(&mut sources, sizes).map(|run| run.graph);
        let interface =
            Interface { fills, ..Interface::of(&Vec::from_iter(given), &graphs, make, locate)? };
        let name = value::text(&self.module.name);
        self.layers.replace(sources.layers);
        Ok(Declared { name, graphs, options, files: sources.files, interface })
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
