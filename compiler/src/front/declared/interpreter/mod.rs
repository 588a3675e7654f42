//! Runs a declaration at compile time. Integers, lists, `for` and `if` are evaluated, and
//! operations on tensors become the graph.

mod calls;
mod conversions;
mod expressions;
mod indexing;
mod known;
mod operators;
mod statements;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use proc_macro2::Span;
use quote::ToTokens;

pub(super) use self::calls::Argument;
pub(super) use self::conversions::{Convert, literal};
pub(super) use self::indexing::position;
pub(super) use self::operators::Operator;
use super::problems::{Problems, refusal, spanned};
use super::settings::{Settings, WeightsSetting};
use super::value::Val;
use super::weights::Weights;
use super::{Declaration, Module};
use crate::declared::checkpoint::Checkpoint;
use crate::ir::{Graph, Value};
use crate::limits::{MAX_NESTING, MAX_UNROLLED};
use crate::{Config, Error, Result};

/// Why an expression has no value.
pub(super) enum Stop {
    /// An error was reported. Statements that do not need the value still run.
    Failed,
    /// An error was reported, and the rest of the function could only cause more.
    Abandoned,
    /// A limit was passed, and nothing more runs.
    Exhausted,
    Break,
    Continue,
    Return(Val),
}

pub(super) type Flow<T> = Result<T, Stop>;

/// The tokens that an error points at.
pub(super) type At<'a> = &'a dyn ToTokens;

/// The files of one declaration, which its runs at every size share.
pub(super) struct Sources {
    root: PathBuf,
    pub files: Vec<PathBuf>,
    /// The environment variables that paths start with.
    pub variables: BTreeSet<String>,
    pub weights: Option<Weights>,
    /// The call that first made each named step.
    pub layers: BTreeMap<String, Span>,
}

impl Sources {
    pub fn open(settings: &Settings, root: &Path) -> syn::Result<Self> {
        let mut sources = Self {
            root: root.to_owned(),
            files: Vec::new(),
            variables: BTreeSet::new(),
            weights: None,
            layers: BTreeMap::new(),
        };
        sources.weights = match &settings.weights {
            None => None,
            &Some(WeightsSetting::Random(seed)) => {
                Some(Weights::Random { seed, made: Default::default(), bytes: 0 })
            }
            Some(WeightsSetting::File(path)) => {
                let tensors = sources.read(&path.value(), Checkpoint::open);
                let tensors = tensors.map_err(|error| spanned(path, &error))?;
                tensors.files().iter().for_each(|file| sources.track(file.clone()));
                Some(Weights::File { path: path.clone(), tensors, used: Default::default() })
            }
        };
        Ok(sources)
    }

    /// Reads a file that the declaration names, and notes that the build depends on it.
    pub fn read<T>(&mut self, name: &str, read: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        let path = self.locate(name)?;
        if !path.exists() {
            let help = "a path starts from the folder that holds the crate's Cargo.toml";
            return Err(refusal(format!("there is no file {name}"), help));
        }
        let contents = read(&path).map_err(|error| self.as_written(&error))?;
        self.track(path);
        Ok(contents)
    }

    /// A path starts from the crate's folder, or from what `$NAME` holds.
    fn locate(&mut self, name: &str) -> Result<PathBuf> {
        let written = self.root.join(name);
        let Some(rest) = name.strip_prefix('$').filter(|_| !written.exists()) else {
            return Ok(written);
        };
        let (variable, rest) = rest.split_once('/').unwrap_or((rest, ""));
        let start = std::env::var_os(variable).ok_or_else(|| {
            let help = "set it, or have a build script print `cargo::rustc-env=NAME=PATH`";
            refusal(format!("the environment has no variable `{variable}`"), help)
        })?;
        self.variables.insert(variable.to_owned());
        let path = self.root.join(start).join(rest).components().collect::<PathBuf>();
        crate::error::ensure!(
            path.exists(),
            "there is no file {}, which {name} is",
            path.display()
        );
        Ok(path)
    }

    pub fn track(&mut self, path: PathBuf) {
        if path.is_file() && !self.files.contains(&path) {
            self.files.push(path);
        }
    }

    /// An error with its paths as the declaration writes them.
    pub fn as_written(&self, error: &Error) -> Error {
        let root = self.root.join("");
        let shortened = Error::new(error.message().replace(&*root.to_string_lossy(), ""));
        error.help().into_iter().fold(shortened, Error::with_help)
    }
}

/// One call of a function.
#[derive(Default)]
struct Frame {
    /// The function's name, with the path of its weights.
    title: String,
    /// The path of its weights, which starts the names of its steps.
    prefix: String,
    /// The innermost last. A variable whose definition failed has no value.
    variables: Vec<(String, Option<Val>)>,
    /// Which of the variables the running loops set.
    counters: Vec<usize>,
}

/// One run of an entry, at one set of sizes.
pub(super) struct Interpreter<'a> {
    pub module: &'a Module,
    pub settings: &'a Settings,
    /// The name of the entry.
    pub entry: &'a str,
    pub sources: &'a mut Sources,
    /// The size of each named dimension.
    pub sizes: Vec<(String, usize)>,
    /// The dimensions whose size has been asked for.
    pub sizes_read: BTreeSet<String>,
    pub graph: Graph,
    pub problems: Problems,
    /// The true size, and the axis, of each value whose data decides one.
    pub lengths: HashMap<Value, (Value, usize)>,
    /// Layers that shrank their input, with the words that say so.
    pub shrunk: Vec<(Value, String)>,
    /// The kernel choices of the layer that is being added.
    config: Config,
    frames: Vec<Frame>,
    constants: HashMap<String, Option<Val>>,
    /// The passes of loops and the calls so far.
    unrolled: usize,
    /// The product of the lengths of the running `for` loops.
    repeats: usize,
}

impl<'a> Interpreter<'a> {
    pub fn new(
        declaration: &'a Declaration,
        entry: &'a str,
        sources: &'a mut Sources,
        sizes: Vec<(String, usize)>,
    ) -> Self {
        Self {
            module: &declaration.module,
            settings: &declaration.settings,
            entry,
            sources,
            sizes,
            sizes_read: BTreeSet::new(),
            graph: Graph::new(),
            problems: Problems::default(),
            lengths: HashMap::new(),
            shrunk: Vec::new(),
            frames: vec![Frame { title: entry.to_owned(), ..Frame::default() }],
            config: Config::default(),
            constants: HashMap::new(),
            unrolled: 0,
            repeats: 1,
        }
    }

    /// Reports an error, with the calls and the loop passes that led to it.
    pub fn fail(&mut self, at: At, error: Error) -> Stop {
        let mut text = error.message().to_owned();
        if self.frames.len() > 1 || !self.frames[0].counters.is_empty() {
            let mut calls: Vec<String> = self.frames.iter().rev().map(Frame::describe).collect();
            calls.dedup();
            text += &format!("\nin {}", calls.join(", called from "));
        }
        if let Some(help) = error.help() {
            text += &format!("\nhelp: {help}");
        }
        self.report(syn::Error::new_spanned(at, text))
    }

    pub fn report(&mut self, error: syn::Error) -> Stop {
        self.problems.add(error);
        Stop::Failed
    }

    /// The value of `result`, or its error reported.
    pub fn check<T>(&mut self, at: At, result: Result<T>) -> Flow<T> {
        result.map_err(|error| self.fail(at, error))
    }

    /// Reports a value of the wrong kind.
    pub fn mismatch(&mut self, at: At, wanted: &str, found: &Val) -> Stop {
        let message = format!("expected {wanted}, found {}", found.describe(&self.graph));
        self.fail(at, Error::new(message))
    }

    /// Counts one pass of a loop, or one call.
    fn unroll(&mut self, at: At) -> Flow<()> {
        self.unrolled += 1;
        self.check_unrolling(at, self.unrolled)
    }

    fn check_unrolling(&mut self, at: At, count: usize) -> Flow<()> {
        if count <= MAX_UNROLLED {
            return Ok(());
        }
        let message = format!("this unrolls to over {MAX_UNROLLED} loop passes and calls");
        let help = "use operations on whole tensors, or a `State` and one run for each step";
        self.fail(at, refusal(message, help));
        Err(Stop::Exhausted)
    }

    /// Runs `body` in a scope of its own, which sees no variable of the caller.
    pub fn in_frame<T>(
        &mut self,
        at: At,
        name: &str,
        weights: Option<&str>,
        body: impl FnOnce(&mut Self) -> Flow<T>,
    ) -> Flow<T> {
        self.unroll(at)?;
        if self.frames.len() > MAX_NESTING {
            self.fail(at, Error::new(format!("calls are nested over {MAX_NESTING} deep")));
            return Err(Stop::Exhausted);
        }
        let title = weights.map_or(name.to_owned(), |path| format!("{name}({path})"));
        let prefix = weights.map_or_else(|| self.frame().prefix.clone(), str::to_owned);
        self.frames.push(Frame { title, prefix, ..Frame::default() });
        let result = body(self);
        self.frames.pop();
        result
    }

    fn frame(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("an entry has a frame from the start")
    }

    pub fn define(&mut self, name: String, value: Option<Val>) {
        self.frame().variables.push((name, value));
    }

    /// Names the nodes that follow after an operation of the running function.
    pub fn name_layer(&mut self, operation: &str) {
        let name = super::value::join(&self.frame().prefix, operation);
        self.graph.set_name(name);
    }
}

impl Frame {
    /// Such as `block(layer2.0)` or `forward with i = 2`.
    fn describe(&self) -> String {
        let counter = |&index: &usize| {
            let (name, value) = &self.variables[index];
            Some(format!("{name} = {}", value.as_ref()?.printed()?))
        };
        let counters: Vec<String> = self.counters.iter().filter_map(counter).collect();
        match counters[..] {
            [] => self.title.clone(),
            _ => format!("{} with {}", self.title, counters.join(", ")),
        }
    }
}
