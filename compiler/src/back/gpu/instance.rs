//! The text that instantiates a kernel for one layer: a struct `Layer`, and the entry point.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use hardwire_kernels::hip;
use hardwire_program::{Argument, Tiles};

use super::fit::{Beside, Fitting};
use super::flags;
use super::machine::{Machine, Vendor};
use super::source;
use crate::back::choose::choose;
use crate::back::weights::Weights;
use crate::ir::{DType, Layout, WindowAxis};
use crate::schedule::memory::Placement;
use crate::schedule::records::Choice;
use crate::schedule::{BufferId, Operand, Task, View};
use crate::{Config, Error, Options, Result};

/// The most elements that a thread moves at once.
pub(super) const WIDEST: usize = 8;

/// The function that runs a layer, and its grid.
pub(super) struct Kernel {
    pub function: hip::Kernel,
    pub choice: Choice,
    pub blocks: usize,
    pub threads: usize,
    pub cluster: usize,
    pub shared_bytes: usize,
    /// The workgroups that should fit on a multiprocessor together.
    pub resident: usize,
}

impl Kernel {
    /// Enough workgroups of `threads` for this many threads in all.
    pub fn new(function: hip::Kernel, choice: Choice, items: usize, threads: usize) -> Self {
        let blocks = items.div_ceil(threads);
        Self { function, choice, blocks, threads, cluster: 1, shared_bytes: 0, resident: 1 }
    }
}

/// Elements on the device. The address is that of the first, and the layout's offset only says how
/// well that is aligned.
#[derive(Clone)]
pub(super) struct Placed {
    pub address: Argument,
    pub dtype: DType,
    pub layout: Layout,
}

impl Placed {
    /// Its type as a `Matrix`, whose columns are the last dimension and whose rows are the others.
    pub fn matrix(&self) -> String {
        let (rows, step) = self.rows();
        let axes = rows.axes().rev().map(|(size, stride)| format!(", {size}, {stride}"));
        format!("Matrix<{}, {step}, {}{}>", self.dtype, self.align(), axes.collect::<String>())
    }

    /// Where each row starts, and the distance between its columns.
    pub fn rows(&self) -> (Layout, isize) {
        let mut rows = self.layout.clone();
        let (columns, step) = (rows.shape.pop().unwrap_or(1), rows.strides.pop().unwrap_or(1));
        let [rows] = Layout::coalesce([&rows]);
        (rows, if columns == 1 { 1 } else { step })
    }

    /// The elements at a multiple of which every row starts.
    pub fn align(&self) -> usize {
        let (rows, _) = self.rows();
        let starts = rows.strides.iter().fold(rows.offset, |bits, &s| bits | s.unsigned_abs());
        dividing(starts, 2 * WIDEST)
    }
}

/// The greatest power of two, up to `limit`, that divides `size`.
pub(super) fn dividing(size: usize, limit: usize) -> usize {
    1 << (size | limit).trailing_zeros()
}

/// Collects the members of a layer's struct, and the arguments that fill them.
pub(super) struct Instance<'a> {
    pub task: &'a Task,
    pub fitting: &'a Fitting,
    pub machine: &'static Machine,
    pub weights: &'a mut Weights,
    pub options: &'a Options,
    /// For each buffer of a folded norm's sums, the parts of a row that its writer leaves there.
    pub parts: &'a mut BTreeMap<BufferId, usize>,
    placement: &'a Placement,
    /// The type of the offsets, which the choice of kernel may change to its other sign.
    index: Cell<&'static str>,
    members: String,
    /// The type of each pointer, in the order of the members that they initialise.
    pointers: Vec<(DType, Argument)>,
    tiles: Vec<Tiles>,
    /// The first of the pointers that [`Self::look_ahead`] added.
    pub ahead: Option<usize>,
}

impl<'a> Instance<'a> {
    pub fn new(
        task: &'a Task,
        fitting: &'a Fitting,
        options: &'a Options,
        machine: &'static Machine,
        placement: &'a Placement,
        weights: &'a mut Weights,
        parts: &'a mut BTreeMap<BufferId, usize>,
    ) -> Result<Self> {
        flags::check(&task.config, &options.config, machine).map_err(|e| e.at(&task.name))?;
        let index = index_type(task, options).map_err(|error| error.at(&task.name))?.into();
        let (members, pointers, tiles) = (String::new(), Vec::new(), Vec::new());
        Ok(Self {
            task,
            fitting,
            machine,
            weights,
            options,
            parts,
            placement,
            index,
            members,
            pointers,
            tiles,
            ahead: None,
        })
    }

    /// Picks one of `candidates`, each with its cost and its settings.
    pub fn choose<T>(
        &self,
        mut id: String,
        mut candidates: Vec<(f64, Config, T)>,
    ) -> Result<(Choice, T)> {
        /// On AMD, the tuner may try this many of the best with unsigned offsets.
        const UNSIGNED_TRIALS: usize = 4;
        let (index, count) = (self.index.get(), candidates.len());
        if index != "i32" {
            id = format!("{id} by {index}");
        }
        candidates.sort_by(|a, b| a.0.total_cmp(&b.0));
        let with = |index| candidates.iter().map(move |it| it.1.clone().with("index", index));
        let amd = self.machine.vendor == Vendor::Amd;
        let trials = if amd && index == "i32" { UNSIGNED_TRIALS } else { 0 };
        let configs = with(index).chain(with("u32").take(trials)).collect();
        let choice = choose(self.options, self.task, id, configs)?;
        self.index.set(if choice.chosen < count { index } else { "u32" });
        let (.., chosen) = candidates.swap_remove(choice.chosen % count);
        Ok((choice, chosen))
    }

    /// Where an operand lies. A constant is added to the weights.
    pub fn place(&mut self, operand: &Operand) -> Placed {
        let dtype = operand.dtype();
        match operand {
            Operand::View(view) => {
                let address = Argument::Arena { offset: self.placement.address(view) };
                Placed { address, dtype, layout: view.layout.clone() }
            }
            Operand::Constant(tensor) => {
                let (offset, layout) = self.weights.add_tensor(tensor, dtype);
                Placed { address: Argument::Weights { offset }, dtype, layout }
            }
        }
    }

    /// The byte of the arena at which a view starts.
    pub fn address(&self, view: &View) -> usize {
        self.placement.address(view)
    }

    /// Adds a line to the struct.
    pub fn member(&mut self, text: impl Display) {
        _ = writeln!(self.members, "  {text}");
    }

    /// Adds the argument for the next member that holds a pointer.
    pub fn pointer(&mut self, dtype: DType, address: Argument) {
        self.pointers.push((dtype, address));
    }

    /// Adds two pointers, to the start and the end of the weights that later steps will need.
    pub fn look_ahead(&mut self) {
        self.ahead = Some(self.pointers.len());
        self.pointers.extend([(DType::U8, Argument::Weights { offset: 0 }); 2]);
    }

    /// Gives the kernel a descriptor for the copy engine.
    pub fn tiles(&mut self, tiles: Tiles) {
        self.tiles.push(tiles);
    }

    /// Adds an operand as a `Matrix`.
    pub fn matrix(&mut self, name: &str, operand: &Operand) {
        let placed = self.place(operand);
        self.member(format_args!("{} {name};", placed.matrix()));
        self.pointer(placed.dtype, placed.address);
    }

    /// Adds sizes of the problem.
    pub fn sizes(&mut self, sizes: &[(&str, usize)]) {
        self.constants("Count", sizes);
    }

    /// Adds small numbers that configure the kernel.
    pub fn settings(&mut self, settings: &[(&str, usize)]) {
        self.constants("int", settings);
    }

    pub fn flags(&mut self, flags: &[(&str, bool)]) {
        self.constants("bool", flags);
    }

    pub fn constants(&mut self, ty: &str, values: &[(&str, impl Display)]) {
        let values: Vec<String> = values.iter().map(|(name, x)| format!("{name} = {x}")).collect();
        self.member(format_args!("static constexpr {ty} {};", values.join(", ")));
    }

    pub fn alias(&mut self, name: &str, ty: impl Display) {
        self.member(format_args!("typedef {ty} {name};"));
    }

    /// Adds `Value`, the type that the task computes in.
    pub fn value_type(&mut self) {
        self.alias("Value", format_args!("Wide<{}>", self.task.dtype));
    }

    /// Adds `D`, `H` and `W`, for a window over an input of shape `[n, d, h, w, c]`.
    pub fn window(&mut self, window: &[WindowAxis; 3], input: &[usize]) {
        for ((name, axis), &inputs) in ["D", "H", "W"].iter().zip(window).zip(&input[1..]) {
            self.slide(name, axis, inputs);
        }
    }

    pub fn slide(&mut self, name: &str, axis: &WindowAxis, inputs: usize) {
        let outputs = axis.outputs(inputs).expect("the graph checked its windows");
        let WindowAxis { size, stride, dilation, before, .. } = axis;
        let slide = format!("{inputs}, {outputs}, {size}, {stride}, {dilation}, {before}");
        self.alias(name, format_args!("Slide<{slide}>"));
    }

    /// The source of the whole kernel, and its arguments.
    pub fn finish(mut self, kernel: &Kernel) -> (String, Vec<Argument>) {
        let Kernel { function: hip::Kernel { name: function, files }, threads, resident, .. } =
            kernel;
        self.settings(&[("THREADS", *threads)]);
        let (mut parameters, mut values) = (String::new(), Vec::new());
        for (at, (dtype, _)) in self.pointers.iter().enumerate() {
            _ = write!(parameters, "{dtype}* p{at}, ");
            values.push(format!("p{at}"));
        }
        let mut maps = String::new();
        for at in 0..self.tiles.len() {
            _ = write!(parameters, "const __grid_constant__ TensorMap map{at}, ");
            _ = write!(maps, "map{at}, ");
        }
        let (members, values) = (self.members, values.join(", "));
        let (flag, end) = match self.fitting.beside {
            None => ("", ""),
            Some(Beside::First) => ("#define BESIDE_LATER\n", ""),
            Some(Beside::Later) => (
                "#define BESIDE_EARLIER\n",
                "  if (item_id<Layer>() == 0) await_previous_kernel();\n",
            ),
        };
        let body = format!(
            "namespace hw {{\nstruct Layer {{\n{members}}};\n\
             KERNEL({threads}, {resident}) hardwire({parameters}u64* stamp) {{\n  \
             {function}(Layer{{{values}}}, {maps}stamp);\n{end}}}\n}}\n"
        );
        let (index, fast_math) = (self.index.get(), self.options.fast_math);
        let prologue = format!("typedef {index} Index;\nconstexpr bool FAST_MATH = {fast_math};\n");
        let pointers = self.pointers.into_iter().map(|(_, address)| address);
        let tiles = self.tiles.into_iter().map(|tiles| Argument::Tiles { tiles });
        let text = flag.to_owned() + &source::text(&[hip::COMMON, files], &prologue, &body);
        (text, pointers.chain(tiles).collect())
    }
}

/// The type of a task's offsets: the one that the user asks for, or else the narrowest that is safe.
fn index_type(task: &Task, options: &Options) -> Result<&'static str> {
    /// Leaves room for the threads and the tiles that reach past the end.
    const NARROW: usize = (1 << 31) - (1 << 24);
    let views = task.operands().filter_map(Operand::as_view).chain([&task.output]);
    let spans = views.map(|view| view.layout.span().len().max(view.layout.elements()));
    let sizes = task.operands().map(|operand| operand.shape().iter().product());
    let reach = spans.chain(sizes).max().unwrap_or(0);
    let Some(asked) = task.config.get("index").or(options.config.get("index")) else {
        return Ok(if reach < NARROW { "i32" } else { "i64" });
    };
    match ["i32", "u32", "i64", "u64"].into_iter().find(|name| *name == asked) {
        Some("i32" | "u32") if reach >= NARROW => {
            Err(Error::new(format!("`index = {asked}` cannot reach a tensor's {reach} elements"))
                .with_help("use `index = i64`, or leave it out"))
        }
        Some(name) => Ok(name),
        None => Err(Error::new(format!("there is no index type `{asked}`"))
            .with_help("`index` can be i32, u32, i64 or u64")),
    }
}
