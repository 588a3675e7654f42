//! Which layers of an `f32` model run in a lower precision, and in which.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use hardwire_kernels::targets::Vendor;

use crate::ir::Graph;
use crate::{Config, Error, Options, Result, names};

/// How an `f32` model's products take their operands. Ports keep their types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// As the model says.
    #[default]
    F32,
    /// Tensors stay `f32`, and NVIDIA's matrix cores round each factor to 11 bits. Any other
    /// hardware multiplies in `f32`.
    Tf32,
    /// Weights, and the activations on either side of a product, are `f16`. Sums are `f32`.
    F16,
    /// The same in `bf16`, which has the range of `f32` and fewer digits than `f16`.
    BF16,
    /// Weights and activations are 8-bit integers, on calibrated ranges.
    I8,
    /// Weights and activations are 8-bit floats, on calibrated ranges.
    Fp8,
    /// Only weights are 8-bit integers.
    I8Weights,
    /// Only weights are 4-bit integers.
    I4Weights,
    /// As [`Self::I8Weights`], and on a CPU a matrix product rounds its rows to 8 bits as it runs.
    I8Dynamic,
    /// The same with [`Self::I4Weights`].
    I4Dynamic,
}

/// The operations that a precision can apply to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LayerKind {
    /// Convolutions of every sort.
    Conv,
    /// Matrix products, linear layers among them.
    MatMul,
    /// The two products inside attention.
    Attention,
    /// Tables that are looked up by index.
    Embedding,
}

macro_rules! named {
    ($type:ident, $noun:literal, $($variant:ident: $name:literal),*) => {
        impl $type {
            /// Its name in a declaration and on the command line.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(name: &str) -> Result<Self> {
                match name {
                    $($name => Ok(Self::$variant),)*
                    _ => Err(Error::new(format!("there is no {} `{name}`", $noun))
                        .with_help(format!("it can be {}", [$($name),*].join(", ")))),
                }
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }
    };
}

named!(Precision, "precision", F32: "f32", Tf32: "tf32", F16: "f16", BF16: "bf16", I8: "i8",
    Fp8: "fp8", I8Weights: "i8_weights", I4Weights: "i4_weights", I8Dynamic: "i8_dynamic",
    I4Dynamic: "i4_dynamic");
named!(LayerKind, "kind of layer", Conv: "conv", MatMul: "matmul", Attention: "attention",
    Embedding: "embedding");

/// The setting that marks a kept layer. Every pass carries a node's settings along.
const KEY: &str = "precision";

impl Options {
    /// Whether TF32 is asked for, on a target that has it.
    pub(crate) fn rounds_to_tf32(&self) -> bool {
        let is_nvidia = self.target.gpu().is_some_and(|gpu| gpu.vendor == Vendor::Nvidia);
        self.precision == Precision::Tf32 && is_nvidia
    }

    /// Whether the precision applies to a node or a task of this kind, with these settings.
    pub(crate) fn lowers(&self, kind: LayerKind, config: &Config) -> bool {
        !is_kept(config) && (self.only.is_empty() || self.only.contains(&kind))
    }
}

/// Whether these are the settings of a layer that stays in `f32`.
pub(crate) fn is_kept(config: &Config) -> bool {
    config.get(KEY) == Some(Precision::F32.name())
}

/// The same settings, for a layer that stays in `f32`.
pub(crate) fn kept(config: Config) -> Config {
    config.with(KEY, Precision::F32)
}

/// The same settings without the marks, which no kernel knows.
pub(crate) fn unmarked(mut config: Config) -> Config {
    config.transposes = None;
    if is_kept(&config) { config.without(KEY) } else { config }
}

/// Marks the layers that `options.keep` names.
pub(crate) fn mark_kept<'a>(graph: &'a Graph, options: &Options) -> Result<Cow<'a, Graph>> {
    if options.keep.is_empty() {
        return Ok(Cow::Borrowed(graph));
    }
    let (mut marked, mut layers) = (graph.clone(), BTreeSet::new());
    marked.edit_configs(&mut |name, config| {
        layers.insert(name.clone());
        if options.keep.iter().any(|pattern| names::selects(pattern, name)) {
            *config = kept(config.clone());
        }
    });
    let is_unused = |pattern: &&String| !layers.iter().any(|name| names::selects(pattern, name));
    let Some(pattern) = options.keep.iter().find(is_unused) else { return Ok(Cow::Owned(marked)) };
    let help = names::suggestion(pattern, layers.iter().map(|name| &**name));
    let help = help.unwrap_or_else(|| "`hardwire inspect` lists the layers".to_owned());
    Err(Error::new(format!("there is no layer `{pattern}` to keep")).with_help(help))
}
