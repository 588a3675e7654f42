//! The ranges of a model's activations, and the text file that holds them.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::Hasher;
use std::path::Path;
use std::str::FromStr;

use toml_edit::{DocumentMut, Item, Key, Value};

use crate::error::{bail, ensure};
use crate::ir::{Graph, Op};
use crate::{Error, Result, files};

/// The version of the file that this release writes.
const VERSION: i64 = 1;
const CALIBRATE: &str = "write the file with `hardwire calibrate`";

/// How a range is taken from the values that a tensor had.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Method {
    /// From the least value to the greatest.
    MinMax,
    /// Leaves out the rarest values at both ends, and covers this percentage of them.
    Percentile(f64),
    /// Whichever gives the least squared error, of rounding and of clipping together.
    LeastError,
}

/// The percentile 99.999. A transformer's rare large values matter, and this seldom clips them.
impl Default for Method {
    fn default() -> Self {
        Self::Percentile(99.999)
    }
}

/// The least and the greatest value to provide for, in each tensor that 8-bit precisions quantise.
#[derive(Clone, Debug, PartialEq)]
pub struct Ranges {
    pub(crate) model: String,
    pub(crate) method: Method,
    pub(crate) samples: usize,
    pub(crate) tensors: BTreeMap<String, [f32; 2]>,
    /// The greatest magnitude that each layer multiplies or stores.
    pub(crate) peaks: BTreeMap<String, f32>,
    /// The file that they were read from.
    pub(crate) origin: Option<String>,
    /// Why that file could not be read.
    pub(crate) fault: Option<Error>,
}

impl Ranges {
    /// Reads a file that `hardwire calibrate` wrote.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let (path, origin) = (path.as_ref(), path.as_ref().display().to_string());
        let bytes = files::map(path)?;
        let text = files::text(&bytes).map_err(|error| error.at("this is not a file of ranges"));
        let ranges: Self = text.and_then(|text| text.parse()).map_err(|error| error.at(&origin))?;
        Ok(Self { origin: Some(origin), ..ranges })
    }

    /// Stands for a file that could not be read, and fails only when it is used. A declaration can
    /// so name the file that calibrating it will write.
    pub(crate) fn faulty(error: Error) -> Self {
        Self { fault: Some(error.with_help(CALIBRATE)), ..Self::empty() }
    }

    pub(crate) fn empty() -> Self {
        let (model, method, tensors, peaks) = Default::default();
        Self { model, method, samples: 0, tensors, peaks, origin: None, fault: None }
    }

    /// Writes the file, whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        files::write_atomically(path.as_ref(), self.to_string().as_bytes())
    }

    /// The range of a tensor, by its name in the file.
    pub fn get(&self, tensor: &str) -> Option<[f32; 2]> {
        self.tensors.get(tensor).copied()
    }

    /// The greatest magnitude that a layer multiplied or stored.
    pub(crate) fn peak(&self, layer: &str) -> Option<f32> {
        self.peaks.get(layer).copied()
    }

    /// Each tensor's name and range, sorted by name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, [f32; 2])> {
        self.tensors.iter().map(|(name, &range)| (name.as_str(), range))
    }

    /// Refuses ranges that were not taken from `source`, or that lack one of these tensors.
    pub(crate) fn check<'a>(
        &self,
        source: &Graph,
        mut needed: impl Iterator<Item = &'a String>,
    ) -> Result<()> {
        self.fault.clone().map_or(Ok(()), Err)?;
        let message = match needed.find(|&name| !self.tensors.contains_key(name)) {
            _ if self.model != fingerprint(source) => {
                "these ranges were taken from another model, or from other weights".to_owned()
            }
            Some(name) => format!("there is no range for `{name}`"),
            None => return Ok(()),
        };
        let error = Error::new(message).with_help(CALIBRATE);
        Err(error.at(self.origin.as_deref().unwrap_or("the ranges")))
    }
}

/// A hash of samples of each product's weights, which no batch size, name or order changes.
pub(crate) fn fingerprint(source: &Graph) -> String {
    const SAMPLES: usize = 64;
    let uses = source.use_counts();
    let live = source.values().filter(|value| uses[value.index()] > 0);
    let products = live.map(|value| source.node(value));
    let products = products.filter(|node| matches!(node.op, Op::MatMul | Op::Conv { .. }));
    let hash = |weights: &crate::Tensor| {
        let weights = weights.unbroadcast();
        // An odd step does not keep landing in one column.
        let positions = (0..weights.elements()).step_by((weights.elements() / SAMPLES) | 1);
        let element = |mut position: usize| {
            let mut one = weights.clone();
            for (axis, &size) in weights.shape().iter().enumerate().rev() {
                one = one.narrowed(axis, position % size..position % size + 1);
                position /= size;
            }
            one.to_bytes()
        };
        // Version 1 of the file stores this hash.
        let mut hasher = fnv::FnvHasher::default();
        positions.for_each(|position| hasher.write(&element(position)));
        hasher.finish()
    };
    let weights = products.filter_map(|node| source.constant_of(node.inputs[1]));
    let hashes: std::collections::BTreeSet<u64> = weights.map(hash).collect();
    format!("{:016x}", hashes.into_iter().fold(0, u64::wrapping_add))
}

impl fmt::Display for Ranges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { model, method, samples, .. } = self;
        writeln!(f, "# The ranges of a model's activations, from `hardwire calibrate`.")?;
        writeln!(f, "version = {VERSION}\nmodel = {}", Value::from(model))?;
        writeln!(f, "method = \"{method}\"\nsamples = {samples}\n\n[ranges]")?;
        let line = |(name, [low, high]): (&str, [f32; 2])| {
            writeln!(f, "{} = [{low:?}, {high:?}]", Key::new(name))
        };
        self.iter().try_for_each(line)?;
        writeln!(f, "\n[peaks]")?;
        self.peaks.iter().try_for_each(|(name, peak)| writeln!(f, "{} = {peak:?}", Key::new(name)))
    }
}

impl FromStr for Ranges {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parsed = text.parse::<DocumentMut>();
        let file =
            parsed.map_err(|error| Error::new(format!("this is not a file of ranges: {error}")));
        let file = file?;
        let lacks = |key: &str| Error::new(format!("it has no valid `{key}`")).with_help(CALIBRATE);
        let number = |key: &str| file.get(key).and_then(Item::as_integer).ok_or_else(|| lacks(key));
        let word = |key: &str| file.get(key).and_then(Item::as_str).ok_or_else(|| lacks(key));
        let version = number("version")?;
        if version != VERSION {
            let error =
                Error::new(format!("it has version {version}, and this release reads {VERSION}"));
            return Err(error.with_help(CALIBRATE));
        }
        let table = |key: &str| file.get(key).and_then(Item::as_table).ok_or_else(|| lacks(key));
        let end = |end: &Value| end.as_float().or(end.as_integer().map(|whole| whole as f64));
        let peak = |(name, item): (&str, &Item)| {
            let peak = item.as_value().and_then(end).filter(|peak| *peak >= 0.0);
            Ok((name.to_owned(), peak.ok_or_else(|| lacks(name))? as f32))
        };
        let entry = |(name, item): (&str, &Item)| {
            let ends =
                item.as_array().and_then(|ends| ends.iter().map(end).collect::<Option<Vec<_>>>());
            match ends.as_deref() {
                Some(&[low, high]) if low <= high && (high as f32 - low as f32).is_finite() => {
                    Ok((name.to_owned(), [low as f32, high as f32]))
                }
                _ => bail!("the range of `{name}` must be two finite numbers, the lesser first"),
            }
        };
        Ok(Self {
            model: word("model")?.to_owned(),
            method: word("method")?.parse()?,
            samples: number("samples")?.try_into().map_err(|_| lacks("samples"))?,
            tensors: table("ranges")?.iter().map(entry).collect::<Result<_>>()?,
            peaks: table("peaks")?.iter().map(peak).collect::<Result<_>>()?,
            ..Self::empty()
        })
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MinMax => f.write_str("min-max"),
            Self::Percentile(percent) => write!(f, "percentile={percent}"),
            Self::LeastError => f.write_str("least-error"),
        }
    }
}

impl FromStr for Method {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match (name, name.strip_prefix("percentile=")) {
            ("min-max", _) => Self::MinMax,
            ("least-error", _) => Self::LeastError,
            ("percentile", _) => Self::default(),
            (_, Some(number)) => {
                let percent = number.parse().unwrap_or(f64::NAN);
                let valid = (50.0..=100.0).contains(&percent);
                ensure!(valid, "a percentile is a number from 50 to 100, not `{number}`");
                Self::Percentile(percent)
            }
            _ => {
                return Err(Error::new(format!("there is no method `{name}`"))
                    .with_help("it can be min-max, percentile, percentile=P or least-error"));
            }
        })
    }
}
