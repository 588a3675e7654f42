//! The arguments of the attribute.

mod dimension;
mod ports;
pub(super) mod syntax;

use proc_macro2::TokenStream;
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::{Expr, Ident, LitStr, Token};

pub(super) use self::dimension::{DeclaredDimension, bound};
use self::syntax::{Entry, call, expected, flag, integer, list, plain, string, word};
use super::interpreter::Sources;
use super::problems::{Problems, refusal, spanned, unknown};
use crate::import::{FRONT_ENDS, FrontEnd, PortFormats};
use crate::limits::MAX_THREADS;
use crate::options::Ranges;
use crate::options::Table;
use crate::{ByteSize, Config, Error, Isa, Options, Target};

const NAMES: &[&str] = &[
    "weights",
    "ignore",
    "bind",
    "dims",
    "default_dim",
    "inputs",
    "outputs",
    "ports",
    "cache",
    "signature",
    "seed",
    "capacity",
    "loop_capacity",
    "max_loop_capacity",
    "pad",
    "target",
    "threads",
    "precision",
    "keep",
    "only",
    "fast_math",
    "config",
    "ranges",
    "tuning",
    "require_tuning",
    "self_test",
    "max_ram",
    "max_flash",
    "fast_ram",
];

/// The options that say how to read a model file, and have no effect without one.
const FILE_NAMES: &[&str] =
    &["bind", "dims", "default_dim", "inputs", "outputs", "ports", "cache", "signature"];

/// Where `Weights` come from.
pub(super) enum WeightsSetting {
    File(LitStr),
    Random(u64),
}

/// What the attribute says.
#[derive(Default)]
pub(crate) struct Settings {
    pub(super) weights: Option<WeightsSetting>,
    pub(super) ignore: Vec<LitStr>,
    pub(super) file: Option<(&'static FrontEnd, LitStr)>,
    pub(super) bind: Vec<Entry>,
    pub(super) dims: Vec<Entry>,
    pub(super) default_dim: Option<Expr>,
    pub(super) inputs: Vec<String>,
    pub(super) outputs: Option<Vec<String>>,
    pub(super) ports: PortFormats,
    pub(super) cache: bool,
    pub(super) signature: Option<LitStr>,
    pub(super) seed: u32,
    pub(super) capacity: Option<usize>,
    pub(super) loop_capacity: Option<usize>,
    pub(super) max_loop_capacity: Option<usize>,
    pub(super) dimensions: Vec<DeclaredDimension>,
    pub(super) pad: Vec<Ident>,
    /// Each target, and where it is written.
    pub targets: Vec<(Target, Expr)>,
    /// Where `threads` is written.
    pub threads: Option<Expr>,
    ranges: Option<LitStr>,
    tuning: Option<LitStr>,
    pub options: Options,
}

impl Settings {
    pub fn parse(tokens: TokenStream) -> syn::Result<Self> {
        let items = Punctuated::<Expr, Token![,]>::parse_terminated.parse2(tokens)?;
        let (mut settings, mut problems) = (Self::default(), Problems::default());
        let entries = syntax::entries(&items)?;
        for entry in &entries {
            problems.check(settings.set(entry));
        }
        problems.finish()?;
        settings.check(&entries)?;
        for dimension in settings.dimensions.iter_mut().filter(|it| !it.is_range) {
            if settings.pad.contains(&dimension.name) {
                (dimension.least, dimension.is_range) = (1, true);
            }
        }
        Ok(settings)
    }

    /// The arguments of `#[entry(..)]`: a model file, and how to read it.
    pub(super) fn of_entry(attribute: &syn::Attribute) -> syn::Result<Self> {
        if let syn::Meta::Path(_) = attribute.meta {
            return Ok(Self::default());
        }
        let known = FRONT_ENDS.iter().map(|it| it.key).chain(FILE_NAMES.iter().copied());
        let (known, list) = (Vec::from_iter(known), attribute.meta.require_list()?);
        let given = syntax::entries(&list.parse_args_with(Punctuated::parse_terminated)?)?;
        if let Some(Entry { name, key, .. }) = given.iter().find(|it| !known.contains(&&*it.name)) {
            let message = format!("an entry has no option `{name}`");
            let error = match NAMES.contains(&&**name) || name.starts_with(char::is_uppercase) {
                true => refusal(message, "write it in the module's attribute"),
                false => unknown(message, name, &known),
            };
            return Err(spanned(key, &error));
        }
        Self::parse(list.tokens.clone())
    }

    fn set(&mut self, entry: &Entry) -> syn::Result<()> {
        let value = &entry.value;
        if let Some(front) = FrontEnd::named(&entry.name) {
            let second = || spanned(&entry.key, &Error::new("a model is read from one file"));
            return self.file.replace((front, string(value)?)).map_or(Ok(()), |_| Err(second()));
        }
        match entry.name.as_str() {
            "weights" => self.weights = Some(weights(value)?),
            "ignore" => self.ignore = list(value, string)?,
            "bind" => self.bind = entry.nested()?,
            "dims" => self.dims = entry.nested()?,
            "default_dim" => self.default_dim = Some(value.clone()),
            "inputs" => self.inputs = list(value, word)?,
            "outputs" => self.outputs = Some(list(value, word)?),
            "ports" => self.ports = ports::formats(entry)?,
            "cache" => self.cache = flag(value)?,
            "signature" => self.signature = Some(string(value)?),
            "seed" => self.seed = integer(value)?,
            "capacity" => self.capacity = Some(integer(value)?),
            "loop_capacity" => self.loop_capacity = Some(integer(value)?),
            "max_loop_capacity" => self.max_loop_capacity = Some(integer(value)?),
            "pad" => self.pad = list(value, syntax::identifier)?,
            "target" => self.targets = targets(value)?,
            "threads" => {
                (self.options.threads, self.threads) = (threads(value)?, Some(value.clone()))
            }
            "precision" => self.options.precision = parsed(value)?,
            "keep" => self.options.keep = list(value, word)?,
            "only" => self.options.only = list(value, parsed)?,
            "fast_math" => self.options.fast_math = flag(value)?,
            "config" => self.options.config = config(entry)?,
            "ranges" => self.ranges = Some(string(value)?),
            "tuning" => self.tuning = Some(string(value)?),
            "max_ram" => self.options.max_ram = Some(size(value)?),
            "fast_ram" => self.options.fast_ram = Some(size(value)?),
            "max_flash" => self.options.max_flash = Some(size(value)?),
            "self_test" => self.options.self_test = flag(value)?,
            "require_tuning" => self.options.require_tuning = flag(value)?,
            name if name.starts_with(|first: char| first.is_uppercase()) => {
                self.dimensions.push(DeclaredDimension::parse(entry)?);
            }
            name => {
                let known =
                    Vec::from_iter(FRONT_ENDS.iter().map(|it| it.key).chain(NAMES.iter().copied()));
                let error = unknown(format!("there is no option `{name}`"), name, &known);
                return Err(spanned(&entry.key, &error));
            }
        }
        Ok(())
    }

    /// Refuses settings that make no sense together.
    fn check(&self, entries: &[Entry]) -> syn::Result<()> {
        for Entry { name, key, .. } in entries {
            let needed = match name.as_str() {
                name if FILE_NAMES.contains(&name) && self.file.is_none() => {
                    "`onnx = \"..\"`, `tf = \"..\"` or `tflite = \"..\"`"
                }
                "ignore" if !matches!(self.weights, Some(WeightsSetting::File(_))) => {
                    "`weights = \"..\"`"
                }
                _ => continue,
            };
            return Err(spanned(
                key,
                &Error::new(format!("`{name}` has no effect without {needed}")),
            ));
        }
        let is_declared = |name: &&Ident| self.dimensions.iter().any(|known| known.name == **name);
        if let Some(name) = self.pad.iter().find(|name| !is_declared(name)) {
            let help = format!("declare it beside `pad`, as in `{name} = [32, 128]`");
            return Err(spanned(name, &refusal(format!("there is no dimension `{name}`"), help)));
        }
        Ok(())
    }

    /// The options of the compilation.
    pub(super) fn options(&self, target: Target, sources: &mut Sources) -> syn::Result<Options> {
        let mut options = self.options.clone();
        options.target = self.targets.first().map_or(target, |(chosen, _)| chosen.clone());
        let is_listed = |&isa: &Isa| self.targets.iter().any(|(it, _)| *it == Target::Cpu(isa));
        options.fellows = Isa::all().filter(is_listed).collect();
        if let Some(file) = &self.ranges {
            let ranges = sources.read(&file.value(), |path| Ranges::load(path));
            options.ranges = Some(ranges.unwrap_or_else(Ranges::faulty));
        }
        if let Some(file) = &self.tuning {
            let table = sources.read(&file.value(), |path| Table::open(path));
            options.tuning = table.map_err(|error| spanned(file, &error))?;
        }
        Ok(options)
    }

    /// Gives a dimension one size, in place of those that are written.
    pub(super) fn pin(&mut self, name: &str, size: usize) -> crate::Result<()> {
        crate::error::ensure!(size > 0, "`{name}` must be 1 or more");
        if let Some(dimension) = self.dimensions.iter_mut().find(|known| known.name == name) {
            (dimension.least, dimension.sizes, dimension.is_range) = (size, vec![size], false);
            dimension.is_bounded = false;
            return Ok(());
        }
        let names: Vec<String> =
            self.dimensions.iter().map(|known| known.name.to_string()).collect();
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        Err(unknown(format!("the declaration has no dimension `{name}`"), name, &names))
    }
}

fn weights(value: &Expr) -> syn::Result<WeightsSetting> {
    match (call(value), string(value)) {
        (Some((name, arguments)), _) if name == "random" && arguments.len() == 1 => {
            Ok(WeightsSetting::Random(integer(&arguments[0])?))
        }
        (_, Ok(file)) => Ok(WeightsSetting::File(file)),
        _ => Err(expected(value, "a safetensors or GGUF file in quotes, or `random(seed)`")),
    }
}

fn parsed<T: std::str::FromStr<Err = Error>>(name: &Expr) -> syn::Result<T> {
    word(name)?.parse().map_err(|error| spanned(name, &error))
}

fn size(value: &Expr) -> syn::Result<ByteSize> {
    match (integer(value), string(value)) {
        (Ok(bytes), _) => Ok(ByteSize(bytes)),
        (_, Ok(text)) => text.value().parse().map_err(|error| spanned(value, &error)),
        _ => Err(expected(value, "a number of bytes, or a size such as \"24 KiB\"")),
    }
}

fn targets(value: &Expr) -> syn::Result<Vec<(Target, Expr)>> {
    let targets: Vec<(Target, Expr)> = list(value, |name| Ok((parsed(name)?, name.clone())))?;
    let repeats = |at: usize| targets[..at].iter().any(|(known, _)| *known == targets[at].0);
    match (0..targets.len()).find(|&at| repeats(at)) {
        Some(at) => Err(spanned(&targets[at].1, &Error::new("this target is given twice"))),
        None if targets.is_empty() => Err(expected(value, "at least one target")),
        None => Ok(targets),
    }
}

fn threads(value: &Expr) -> syn::Result<usize> {
    let count = integer(value).ok().filter(|count| (1..=MAX_THREADS).contains(count));
    count.ok_or_else(|| expected(value, &format!("a number of threads from 1 to {MAX_THREADS}")))
}

/// The settings of `config(..)`, whose values are words such as `u32`, `3` and `6x16`.
pub(super) fn config(entry: &Entry) -> syn::Result<Config> {
    entry.nested()?.iter().try_fold(Config::default(), |config, Entry { name, value, .. }| {
        let text = match plain(value) {
            Expr::Lit(syn::ExprLit { lit: syn::Lit::Int(number), .. }) => number.to_string(),
            _ => flag(value).map(|on| on.to_string()).or_else(|_| word(value))?,
        };
        Ok(config.with(name, text))
    })
}
