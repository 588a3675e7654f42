//! Weights by name, from a file or from a seed.

use std::collections::{BTreeMap, BTreeSet};

use syn::LitStr;

use super::Settings;
use super::checkpoint::Checkpoint;
use super::problems::{listed, nearest, refusal, spanned};
pub(super) use super::seeded::Spread;
use super::seeded::random;
use crate::ir::{DType, Tensor, TensorType};
use crate::names::matches;
use crate::{Error, Result};

/// Seeded weights may take this many bytes in all.
const MAX_RANDOM_BYTES: usize = 1 << 31;

pub(super) enum Weights {
    File { path: LitStr, tensors: Checkpoint, used: BTreeSet<String> },
    Random { seed: u64, made: BTreeMap<String, Tensor>, bytes: usize },
}

impl Weights {
    /// Whether a tensor of this name can be had. A seed gives any.
    pub fn has(&self, name: &str) -> bool {
        match self {
            Self::File { tensors, .. } => tensors.contains(name),
            Self::Random { .. } => true,
        }
    }

    /// Whether this is the whole name of a tensor, and so not the prefix of a layer.
    pub fn is_leaf(&self, name: &str) -> bool {
        match self {
            Self::File { tensors, .. } => tensors.contains(name),
            Self::Random { made, .. } => made.contains_key(name),
        }
    }

    /// Whether there is a tensor at or under this prefix, if the weights are a file's.
    pub fn has_prefix(&self, prefix: &str) -> Option<bool> {
        let Self::File { tensors, .. } = self else { return None };
        let is_under = |rest: &str| rest.is_empty() || rest.starts_with('.');
        Some(tensors.names().any(|name| name.strip_prefix(prefix).is_some_and(is_under)))
    }

    /// The tensor of this name. A seeded one is made as `wanted` says, the first time.
    pub fn get(&mut self, name: &str, wanted: Option<(&[usize], Spread)>) -> Result<Tensor> {
        match self {
            Self::File { path, tensors, .. } if !tensors.contains(name) => {
                Err(missing(&path.value(), name, tensors))
            }
            Self::File { path, tensors, used } => {
                used.insert(name.to_owned());
                tensors.tensor(name).map_err(|error| error.at(path.value()))
            }
            Self::Random { made, .. } if made.contains_key(name) => Ok(made[name].clone()),
            Self::Random { seed, made, bytes } => {
                let (shape, spread) = wanted.ok_or_else(|| {
                    let help = "give the layer its sizes, or the weight a type: \
                                `let table: Tensor<f32, 8, 64> = w.table;`";
                    refusal(format!("nothing says what shape the random `{name}` has"), help)
                })?;
                let ty = TensorType::new(DType::F32, shape);
                ty.check()?;
                *bytes += ty.bytes();
                if *bytes > MAX_RANDOM_BYTES {
                    let limit = MAX_RANDOM_BYTES >> 30;
                    return Err(Error::new(format!("random weights are limited to {limit} GiB")));
                }
                let tensor = random(*seed, name, ty, spread)?;
                made.insert(name.to_owned(), tensor.clone());
                Ok(tensor)
            }
        }
    }

    /// Refuses tensors that no layer read: a forgotten layer would otherwise compile.
    pub fn check_all_used(&self, settings: &Settings) -> syn::Result<()> {
        let Self::File { path, tensors, used } = self else { return Ok(()) };
        let patterns: Vec<String> = settings.ignore.iter().map(LitStr::value).collect();
        let is_weight = |name: &&String| member(name).1.starts_with("weight");
        let layers: BTreeMap<&str, &String> =
            used.iter().filter(is_weight).map(|name| (member(name).0, name)).collect();
        // A pattern that also covers the weight which a layer reads was not written for the rest
        // of that layer, such as a bias or a scale.
        let excuses = |pattern: &String, name: &str| {
            let weight = layers.get(member(name).0);
            matches(pattern, name) && weight.is_none_or(|weight| !matches(pattern, weight))
        };
        let is_excused = |name: &str| {
            name.ends_with("num_batches_tracked") || patterns.iter().any(|it| excuses(it, name))
        };
        let is_unused =
            |names: &Vec<&str>| !names.iter().any(|name| used.contains(*name) || is_excused(name));
        // They are reported under the sort of name that the declaration writes.
        let by_alias =
            tensors.tensors().any(|names| names[1..].iter().any(|it| used.contains(*it)));
        let shown = |names: Vec<_>| names[if by_alias { names.len() - 1 } else { 0 }];
        let unused: Vec<&str> = tensors.tensors().filter(is_unused).map(shown).collect();
        let Some(&first) = unused.first() else { return Ok(()) };
        let (layer, _) = member(first);
        let help = if let Some(weight) = layers.get(layer) {
            format!("`{weight}` may be wrong without it; if not, name it: `ignore = [{first:?}]`")
        } else {
            let is_whole = !used.iter().any(|name| name.starts_with(layer));
            let pattern = if is_whole && !layer.is_empty() { &format!("{layer}.*") } else { first };
            format!("add the missing layer, or `ignore = [{pattern:?}]` to leave it out")
        };
        let message = format!("the model never uses {} of {}", listed(&unused), path.value());
        Err(spanned(path, &refusal(message, help)))
    }
}

/// A tensor's layer, and its own name in that layer.
fn member(name: &str) -> (&str, &str) {
    name.rsplit_once('.').unwrap_or(("", name))
}

fn missing(file: &str, name: &str, tensors: &Checkpoint) -> Error {
    let message = format!("{file} has no `{name}`");
    let under = |prefix: &str| -> Vec<&str> {
        tensors.names().filter(|other| other.starts_with(prefix)).collect()
    };
    let members = under(&format!("{name}."));
    if !members.is_empty() {
        return refusal(message, format!("that is the prefix of {}", listed(&members)));
    }
    if let Some(nearest) = nearest(name, tensors.names()) {
        return refusal(message, format!("did you mean `{nearest}`?"));
    }
    let parents = name.rmatch_indices('.').map(|(dot, _)| &name[..=dot]).chain([""]);
    let nearby = parents.map(under).find(|names| !names.is_empty()).unwrap_or_default();
    refusal(message, format!("it has {}", listed(&nearby)))
}
