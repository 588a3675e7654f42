//! The options of every command that compiles.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::path::PathBuf;
use std::str::FromStr;

use clap::builder::RangedU64ValueParser;
use hardwire_compiler::import::{Growth, ImportOptions, PortFormat, Start};
use hardwire_compiler::ir::Scalar;
use hardwire_compiler::limits::MAX_THREADS;
use hardwire_compiler::quantise::Ranges;
use hardwire_compiler::sizes::Open;
use hardwire_compiler::tuning::Table;
use hardwire_compiler::{
    ByteSize, DType, Error, Isa, LayerKind, Options, Precision, Result, Target, Tensor,
};

use crate::tensors::Inputs;
use crate::tensors::tensor_file;

/// What MODEL can be, for `--help`.
const MODEL_HELP: &str = "An ONNX file, a TensorFlow GraphDef, a .tflite file, a saved plan, a Rust file with a declaration \
    (FILE.rs::NAME if it has several), or a folder in the ONNX test-data layout. \
    Several model files, each as FILE or ENTRY=FILE, are the entries of one model";

/// A model, and the entry of it that a command is about.
#[derive(clap::Args)]
pub struct ModelArgs {
    #[arg(help = MODEL_HELP, required = true, value_name = "MODEL")]
    pub paths: Vec<PathBuf>,
    #[command(flatten)]
    pub entry: EntryArgs,
}

/// The `--entry` option.
#[derive(clap::Args, Default)]
pub struct EntryArgs {
    /// The entry, of a model with several. Any before the last run first, to set the states, and their inputs are named ENTRY:NAME
    #[arg(long = "entry", value_name = "NAME[,NAME..]", value_delimiter = ',')]
    pub names: Vec<String>,
}

/// How to turn a model into a plan.
#[derive(clap::Args, Clone)]
pub struct CompileArgs {
    #[command(flatten, next_help_heading = "Compiling")]
    pub code: CodeArgs,
    #[command(flatten, next_help_heading = "Importing")]
    pub import: ImportArgs,
}

/// What decides the code. Each overrides a declaration's own setting.
#[derive(clap::Args, Clone, Default, PartialEq)]
pub struct CodeArgs {
    /// An instruction set such as avx2 or portable, a microcontroller such as cortex-m4, or a GPU such as sm_90 or gfx942; native is this CPU's fastest [default: what a crate takes]
    #[arg(long, value_parser = target)]
    pub target: Option<Target>,
    /// CPU threads [default: 1]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_THREADS as u64))]
    threads: Option<usize>,
    /// f32, tf32, f16, bf16, i8, fp8, i8_weights, i4_weights, i8_dynamic or i4_dynamic [default: f32]
    #[arg(long)]
    precision: Option<Precision>,
    /// Lower only these kinds of layer: conv, matmul, attention, embedding
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    only: Vec<LayerKind>,
    /// Keep these layers or blocks in f32; * stands for any text
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    keep: Vec<String>,
    /// The ranges of the activations, which `calibrate` writes and i8 and fp8 need
    #[arg(long, value_name = "FILE")]
    pub ranges: Option<PathBuf>,
    /// Take kernel settings from this table
    #[arg(long, value_name = "FILE")]
    pub tuning: Option<PathBuf>,
    /// Refuse a kernel that the table lacks
    #[arg(long)]
    require_tuning: bool,
    /// Allow cheaper approximations of functions
    #[arg(long)]
    fast_math: bool,
    /// Force a kernel setting on every step that has it
    #[arg(long, value_name = "KEY=VALUE", value_parser = named::<String>)]
    config: Vec<(String, String)>,
    /// Give each operation a step of its own
    #[arg(long)]
    no_optimise: bool,
    /// Store a seeded input and its answer, to check at power-on
    #[arg(long)]
    self_test: bool,
    /// Fit an instance into this much memory, such as 24KiB, or fail
    #[arg(long, value_name = "SIZE")]
    max_ram: Option<ByteSize>,
    /// Fail if the weights, the schedule and any machine code take more than this
    #[arg(long, value_name = "SIZE")]
    max_flash: Option<ByteSize>,
    /// Keep a microcontroller's busiest buffers in this much fast RAM, outside the arena
    #[arg(long, value_name = "SIZE")]
    fast_ram: Option<ByteSize>,
}

impl CodeArgs {
    /// `options`, with whatever the command line changes.
    pub fn apply(&self, mut options: Options) -> Result<Options> {
        options.target = self.target.clone().unwrap_or(options.target);
        options.threads = self.threads.unwrap_or(options.threads);
        options.precision = self.precision.unwrap_or(options.precision);
        if !self.only.is_empty() {
            options.only.clone_from(&self.only);
        }
        options.keep.extend_from_slice(&self.keep);
        options.fast_math |= self.fast_math;
        options.max_ram = self.max_ram.or(options.max_ram);
        options.max_flash = self.max_flash.or(options.max_flash);
        options.fast_ram = self.fast_ram.or(options.fast_ram);
        options.self_test |= self.self_test;
        options.optimise &= !self.no_optimise;
        for (key, value) in &self.config {
            options.config = options.config.with(key, value);
        }
        if let Some(path) = &self.ranges {
            options.ranges = Some(Ranges::load(path)?);
        }
        if let Some(path) = &self.tuning {
            options.tuning = Table::open(path)?;
        }
        options.require_tuning |= self.require_tuning;
        Ok(options)
    }
}

/// What turns a model file into a graph of fixed shapes.
#[derive(clap::Args, Clone, Default, PartialEq)]
pub struct ImportArgs {
    /// Fix the shape of an input
    #[arg(long, value_name = "NAME=1x3x224x224", value_parser = named::<Shape>)]
    pub shape: Vec<(String, Shape)>,
    /// Fix every open dimension of this name, list its sizes (1,8), or take any up to a bound (..N)
    #[arg(long, value_name = "NAME=N[,N..]", value_parser = named::<Sizes>)]
    pub dim: Vec<(String, Sizes)>,
    /// Let these dimensions be padded to their next size, although they are no batch
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub pad: Vec<String>,
    /// Fix every other open dimension
    #[arg(long, value_name = "N")]
    pub default_dim: Option<usize>,
    /// Make an input a constant: a number, true, false, a list like 1,2,3 or a .npy, .npz or .pb file
    #[arg(long, value_name = "NAME=VALUE", value_parser = named::<String>)]
    pub bind: Vec<(String, String)>,
    /// Start the model at these inner tensors, each with its element type if the file cannot tell
    #[arg(long = "inputs", value_name = "A[=f32],B", value_delimiter = ',', value_parser = start)]
    pub starts: Vec<Start>,
    /// End the model at these tensors
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub outputs: Option<Vec<String>>,
    /// Give an input or an output another type, or all those of f32: f16, or 'image=u8(scale=1/255,mean=[..],std=[..],channels_last)'
    #[arg(long = "port", value_name = "[NAME=]FORMAT", value_parser = port)]
    pub ports: Vec<(Option<String>, PortFormat)>,
    /// Make an input a state, which this output, of any entry, sets for later runs
    #[arg(long, value_name = "INPUT=OUTPUT", value_parser = named::<String>)]
    pub state: Vec<(String, String)>,
    /// Make each past_key_values.* a state, which the present.* of its name sets
    #[arg(long)]
    pub cache: bool,
    /// Seed the generator that random operators draw from [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u32>,
    /// The capacity of a size that depends on the data, where the graph implies none
    #[arg(long, value_name = "N")]
    pub capacity: Option<usize>,
    /// The capacity of a loop whose trip count is not known [default: 256]
    #[arg(long, value_name = "N")]
    pub loop_capacity: Option<usize>,
    /// The greatest capacity of any loop [default: 65535]
    #[arg(long, value_name = "N")]
    pub max_loop_capacity: Option<usize>,
    /// For one of several files, the states of `--state` that it only reads.
    #[arg(skip)]
    pub held: Vec<String>,
    /// Those that it only writes, each with its output.
    #[arg(skip)]
    pub stored: Vec<(String, String)>,
    /// The states that grow in any of the files.
    #[arg(skip)]
    pub growing: Vec<(String, Growth)>,
}

impl ImportArgs {
    /// The same choices, as the importers take them, for a model that will be run on `inputs`.
    pub fn options(&self, inputs: &Inputs) -> Result<ImportOptions> {
        let mut options = ImportOptions::default();
        options.samples.clone_from(inputs);
        options.shapes = self.shape.iter().map(|(name, to)| (name.clone(), to.0.clone())).collect();
        options.dims = self.dim.iter().map(|(name, sizes)| (name.clone(), sizes.all[0])).collect();
        options.bounded =
            self.dim.iter().filter(|it| it.1.is_bound).map(|it| it.0.clone()).collect();
        (options.default_dim, options.capacity) = (self.default_dim, self.capacity);
        for (name, value) in &self.bind {
            let stored = || tensor_file::read_one(value.as_ref(), name)?.tensor;
            let tensor = literal(value).map_or_else(stored, Ok);
            let tensor = tensor.map_err(|error| error.at(format_args!("--bind {name}")))?;
            options.bindings.insert(name.clone(), tensor);
        }
        options.outputs.clone_from(&self.outputs);
        options.feedback = self.state.iter().cloned().collect();
        options.held = self.held.iter().cloned().collect();
        options.stored = self.stored.iter().cloned().collect();
        options.growing = self.growing.iter().cloned().collect();
        options.seed = self.seed.unwrap_or(options.seed);
        options.default_loop_capacity = self.loop_capacity.unwrap_or(options.default_loop_capacity);
        options.max_loop_capacity = self.max_loop_capacity.unwrap_or(options.max_loop_capacity);
        Ok(options)
    }

    /// The dimensions that can change from run to run.
    pub fn open(&self) -> Result<Vec<Open>> {
        let open =
            self.dim.iter().filter(|it| it.1.is_open()).map(|(name, it)| match it.is_bound {
                true => Open::bounded(name.clone(), it.all[0]),
                false => Open {
                    name: name.clone(),
                    least: it.all[0],
                    sizes: it.all.clone(),
                    is_range: false,
                    may_pad: self.pad.contains(name),
                    is_bounded: false,
                },
            });
        let open: Vec<Open> = open.collect();
        match self.pad.iter().find(|name| open.iter().all(|it| it.name != **name)) {
            Some(name) => Err(Error::new(format!("--pad {name} needs --dim {name}=A,B"))),
            None => Ok(open),
        }
    }

    /// Whether an input of the file is bound or a state, so that a run does not take it.
    pub fn supplies(&self, input: &str) -> bool {
        let mut named = self.bind.iter().chain(&self.state).map(|(name, _)| name).chain(&self.held);
        named.any(|name| name == input)
    }
}

/// Sizes written as `1x3x224x224`. A scalar's shape is written as nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct Shape(pub Vec<usize>);

impl FromStr for Shape {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let sizes = text.split_terminator(['x', ',']).map(str::parse);
        sizes.collect::<Result<_, _>>().map(Self).or(Err("write the sizes like 1x3x224x224"))
    }
}

/// Sizes written as `8`, `1,8,32` or `..512`.
#[derive(Clone, Debug, PartialEq)]
pub struct Sizes {
    /// Ascending. There is at least one.
    pub all: Vec<usize>,
    /// Whether any size up to the only one will do.
    pub is_bound: bool,
}

impl Sizes {
    /// Whether there is more than one.
    pub fn is_open(&self) -> bool {
        self.is_bound || self.all.len() > 1
    }
}

impl FromStr for Sizes {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(bound) = text.strip_prefix("..") {
            let bound = bound.parse::<std::num::NonZeroUsize>()?.get();
            return Ok(Self { all: vec![bound], is_bound: bound > 1 });
        }
        let sizes = text.split(',').map(str::parse).collect::<Result<BTreeSet<_>, _>>()?;
        Ok(Self { all: sizes.into_iter().collect(), is_bound: false })
    }
}

fn target(name: &str) -> Result<Target> {
    if name == "native" { Ok(Target::Cpu(Isa::host())) } else { name.parse() }
}

fn start(text: &str) -> Result<Start, Infallible> {
    let typed = text.rsplit_once('=').and_then(|(name, ty)| Some((name, DType::from_name(ty)?)));
    Ok(typed.map_or((text.into(), None), |(name, dtype)| (name.into(), Some(dtype))))
}

/// Splits `NAME=FORMAT` at the last `=` outside the format's brackets.
fn port(text: &str) -> Result<(Option<String>, PortFormat)> {
    let head = text.rsplit_once('(').filter(|it| !it.1.contains(")=")).map_or(text, |it| it.0);
    let name = head.rsplit_once('=').map(|(name, _)| name);
    let format = text[name.map_or(0, |name| name.len() + 1)..].parse()?;
    Ok((name.map(|name| name.trim_end().to_owned()), format))
}

/// Splits `NAME=VALUE` at the last `=`, since a name can hold any character.
fn named<T: FromStr<Err: ToString>>(text: &str) -> Result<(String, T), String> {
    let (name, value) = text.rsplit_once('=').ok_or("a name and `=` must come before the value")?;
    Ok((name.to_owned(), value.parse().map_err(|error: T::Err| error.to_string())?))
}

/// A number or a `bool` as a scalar, or several between commas as a vector.
pub fn literal(text: &str) -> Option<Tensor> {
    let scalar = |word: &str| {
        let word = word.trim();
        let whole = word.parse::<bool>().map(i128::from).or_else(|_| word.parse());
        whole.map(Scalar::Int).or_else(|_| word.parse().map(Scalar::Float)).ok()
    };
    let values = text.trim_matches(['[', ']']).split(',').map(scalar);
    let values = values.collect::<Option<Vec<_>>>()?;
    let holds = |dtype: &DType| values.iter().all(|&value| value.cast(*dtype) == value);
    let dtype = [DType::I64, DType::U64].into_iter().find(holds).unwrap_or(DType::F64);
    let shape: &[usize] = if text.contains([',', '[']) { &[values.len()] } else { &[] };
    Some(Tensor::from_scalars(dtype, shape, values))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn literals_keep_every_digit() {
        assert_eq!(literal("9007199254740993"), Some(Tensor::new(&[], &[(1i64 << 53) + 1])));
        assert_eq!(literal("18446744073709551615"), Some(Tensor::new(&[], &[u64::MAX])));
        assert_eq!(literal("true"), Some(Tensor::new(&[], &[1i64])));
        assert_eq!(literal("[2]"), Some(Tensor::new(&[1], &[2i64])));
        assert_eq!(literal("1, -0.5"), Some(Tensor::new(&[2], &[1.0, -0.5])));
        assert_eq!(literal("rate.npy"), None);
    }

    #[test]
    fn a_name_may_hold_an_equals_sign() {
        assert_eq!(named("a=b=1x3"), Ok(("a=b".to_owned(), Shape(vec![1, 3]))));
        assert_eq!(named("scalar="), Ok(("scalar".to_owned(), Shape(vec![]))));
        assert!(named::<Shape>("x=1x-3").is_err());
    }
}
