//! A layer's `Output`: its elementwise program as HIP, between the loads and the store.

use std::fmt::Write;

use hardwire_program::Argument;

use super::finish::Origin;
use super::fit::{MOMENTS, Route};
use super::instance::{Instance, Placed, dividing};
use super::machine::Vendor;
use crate::ir::{BinaryOp, DType, Grid, Layout, Scalar, UnaryOp};
use crate::schedule::{Expr, Instruction, Kind, Operand, Task};

/// The operands of a task's program, and then its output.
pub(super) struct Output {
    matrices: Vec<Placed>,
    origins: Vec<Origin>,
    route: Option<Route>,
}

impl Output {
    pub fn new(instance: &mut Instance<'_>) -> Self {
        Self { route: instance.fitting.route.clone(), ..Self::of(instance.task, instance) }
    }

    /// That of any task, for a kernel that does its work too.
    pub fn of(task: &Task, instance: &mut Instance<'_>) -> Self {
        let operands = task.program.iter().flat_map(|program| &program.operands);
        let origins = operands.clone().map(|operand| Origin::of(operand, task)).collect();
        let output = Operand::View(task.output.clone());
        let matrices = operands.chain([&output]).map(|operand| instance.place(operand)).collect();
        Self { matrices, origins, route: None }
    }

    /// Joins dimensions wherever every operand allows, for rows that are as long as can be.
    pub fn coalesced(mut self) -> Self {
        let layouts: Vec<&Layout> = self.matrices.iter().map(|matrix| &matrix.layout).collect();
        let layouts = Layout::coalesce_all(&layouts);
        self.matrices.iter_mut().zip(layouts).for_each(|(matrix, layout)| matrix.layout = layout);
        for (origin, matrix) in self.origins.iter_mut().zip(&self.matrices) {
            let mut rows = matrix.layout.axes().rev().skip(1);
            if *origin != Origin::Lookup && !rows.all(|(size, stride)| size == 1 || stride == 0) {
                *origin = Origin::Element;
            }
        }
        self
    }

    /// If every operand that has all its elements lies transposed, makes the dimension along which
    /// they are adjacent the innermost of the rows, and says so.
    pub fn turn_to_transposed(&mut self) -> bool {
        const SHORTEST_SIDE: usize = 8;
        let is_whole = |layout: &&Layout| layout.unbroadcast().shape == layout.shape;
        let layouts = self.matrices[..self.origins.len()].iter().map(|matrix| &matrix.layout);
        let adjacent = |layout: &Layout| layout.strides.iter().position(|&stride| stride == 1);
        let axes = Vec::from_iter(layouts.filter(is_whole).map(adjacent));
        let shape = &self.matrices[0].layout.shape;
        let Some(&Some(axis)) = axes.first() else { return false };
        let last = shape.len() - 1;
        if axes.contains(&Some(last)) || shape[axis].min(shape[last]) < SHORTEST_SIDE {
            return false;
        }
        let order = Vec::from_iter((0..last).filter(|&other| other != axis).chain([axis, last]));
        self.matrices.iter_mut().for_each(|it| it.layout = it.layout.transposed(&order));
        true
    }

    /// The rows and the columns.
    pub fn shape(&self) -> (usize, usize) {
        let layout = &self.matrices[0].layout;
        let columns = layout.shape.last().copied().unwrap_or(1);
        (layout.elements() / columns, columns)
    }

    /// Adds the member `output`.
    pub fn add_to(&self, instance: &mut Instance<'_>) {
        self.add_program(instance, instance.task, "Output");
        instance.member("output;");
    }

    /// Adds a member that loads as a `Matrix` does, but computes the results of a map.
    pub fn add_as_matrix(&self, instance: &mut Instance<'_>, map: &Task, name: &str) {
        self.add_program(instance, map, "Terms");
        instance.member(format_args!("; Computing<Terms, Wide<{}>> {name};", map.output.dtype));
    }

    /// Starts to declare a member of a struct with this name.
    pub fn add_program(&self, instance: &mut Instance<'_>, task: &Task, name: &str) {
        let computed = [Instruction { expr: Expr::Computed, dtype: task.output.dtype }];
        let program = task.program.as_ref().map_or(&computed[..], |p| &p.instructions);
        let mut text = format!("struct {name} {{\n");
        for (at, matrix) in self.matrices.iter().enumerate() {
            if self.origins.get(at) != Some(&Origin::Moment) {
                _ = writeln!(text, "    {} m{at};", matrix.matrix());
                instance.pointer(matrix.dtype, matrix.address);
            }
        }
        for (at, instruction) in program.iter().enumerate() {
            let step = match instruction.expr {
                Expr::Quantise(grid, _) => grid.scale.recip(),
                Expr::Dequantise(grid, _) => grid.scale,
                _ => continue,
            };
            _ = writeln!(text, "    Step step{at};");
            let offset = instance.weights.add_bytes(&step.to_le_bytes());
            instance.pointer(DType::F32, Argument::Weights { offset });
        }
        if let Some(route) = &self.route {
            text += "    const i32* offsets;\n";
            let offsets = instance.place(&Operand::Constant(route.offsets.clone()));
            instance.pointer(DType::I32, offsets.address);
        }
        text += &self.loaders();

        // Next to factors of so few bits, nobody can tell whether a product was rounded.
        let product = matches!(task.kind, Kind::MatMul | Kind::Conv { .. });
        let fuses = instance.machine.vendor == Vendor::Nvidia && product && task.dtype.size() <= 2;
        let statements: String =
            (0..program.len()).map(|at| self.statement(program, at, fuses)).collect();
        let (last, output) = (program.len() - 1, self.matrices.len() - 1);
        // The store rounds several numbers to their codes at once.
        let (ty, result) = match program[last] {
            Instruction { expr: Expr::Quantise(grid, x), dtype } if dtype == task.output.dtype => {
                ("Units".to_owned(), units(grid, x, last))
            }
            Instruction { dtype, .. } => (format!("Wide<{dtype}>"), format!("v{last}")),
        };
        let parameters = "const Constants<V>& constants, const Operands<V>& operands";
        let (mut results, mut start) = (format!("Pack<{ty}, V>"), "");
        let mut store = format!("m{output}.store(row, column, all)");
        if let Some(Route { bits, width, .. }) = &self.route {
            let (Placed { dtype, layout, .. }, columns) = (&self.matrices[output], self.shape().1);
            let align =
                dividing(bits | layout.offset | width.min(&columns), self.matrices[output].align());
            _ = writeln!(
                text,
                "    template <int V> struct Routed : {results} {{ Offset place; }};"
            );
            (results, start) = ("Routed<V>".to_owned(), " all.place = operands.place;");
            store = format!(
                "write<1, {align}>(m{output}.data + all.place, Stored<{dtype}, V>::of(all))"
            );
        }
        instance.member(format_args!(
            "{text}    template <int V, class T> DEVICE {results} results({parameters}, \
             const Pack<T, V>& computed, Moments moments) const {{\n      \
             {results} all;{start}\n      UNROLL for (int i = 0; i < V; i++) {{\n{statements}        \
             all.at[i] = {result};\n      }}\n      return all;\n    }}\n    \
             template <int V> DEVICE void store(Index row, Index column, const {results}& all) \
             const {{ {store}; }}\n    \
             template <int V, class T> DEVICE void finish({parameters}, Index row, Index column, \
             const Pack<T, V>& computed) const {{\n      \
             store(row, column, results(constants, operands, computed, {{}}));\n    }}\n  }}"
        ));
    }

    /// The structs of the constants and of the other operands, and the functions that load them.
    fn loaders(&self) -> String {
        let (mut constants, mut operands) = (Vec::new(), Vec::new());
        for (at, (origin, Placed { dtype, .. })) in
            self.origins.iter().zip(&self.matrices).enumerate()
        {
            let run = |row| {
                (format!("Stored<{dtype}, V> m{at}"), format!("m{at}.load<V>({row}, column)"))
            };
            match origin {
                Origin::Column => constants.push(run("0")),
                Origin::Element => operands.push(run("row")),
                Origin::Lookup => operands
                    .push((format!("const {dtype}* m{at}"), format!("m{at}.address(row, column)"))),
                Origin::Moment => {}
            }
        }
        operands.extend(
            self.route.iter().map(|it| ("Offset place".to_owned(), it.place(self.shape().1))),
        );
        let loader = |name: &str, signature: &str, members: Vec<(String, String)>| {
            let fields: String = members.iter().map(|(field, _)| format!(" {field};")).collect();
            let loads: String = members.iter().map(|(_, load)| format!("{load}, ")).collect();
            format!(
                "    template <int V> struct {name} {{{fields} }};\n    \
                 template <int V> DEVICE {name}<V> {signature} const {{ return {{{loads}}}; }}\n"
            )
        };
        loader("Constants", "constants(Index column)", constants)
            + &loader("Operands", "operands(Index row, Index column)", operands)
    }

    fn statement(&self, program: &[Instruction], at: usize, fuses: bool) -> String {
        let Instruction { expr, dtype } = program[at];
        let value = match expr {
            Expr::Computed => "computed.at[i]".to_owned(),
            Expr::Load(x) => match self.origins[x] {
                Origin::Column => format!("constants.m{x}[i]"),
                Origin::Moment => format!("moments.{}", MOMENTS[self.matrices[x].layout.offset]),
                Origin::Element => format!("operands.m{x}[i]"),
                Origin::Lookup => {
                    format!("widen(operands.m{x}[i * {}])", self.matrices[x].rows().1)
                }
            },
            Expr::Lookup { operand, offset, strides } => {
                let (x, from) =
                    (&self.matrices[operand], format!("operands.m{operand} + v{offset}"));
                match x.rows().1 {
                    // Every turn of the loop reads the same run, which the compiler loads once.
                    1 if self.is_alike_in_a_row(program, offset) => {
                        format!("read<V, 1, {}>({from})[i]", dividing(strides, x.align()))
                    }
                    step => format!("widen(({from})[i * {step}])"),
                }
            }
            Expr::Literal(value) => literal(value, dtype),
            Expr::Unary(UnaryOp::Sigmoid, x) if dtype != DType::F64 && self.is_coarse() => {
                format!("rough_sigmoid(v{x})")
            }
            Expr::Unary(op, x) => format!("{}(v{x})", unary(op)),
            Expr::Binary(BinaryOp::Add, a, b) if fuses && dtype == DType::F32 => {
                let fused = |product, term| {
                    Some(format!("fma({}, v{term})", self.factors(program, product)?))
                };
                fused(b, a).or_else(|| fused(a, b)).unwrap_or(format!("add(v{a}, v{b})"))
            }
            Expr::Binary(op, a, b) => format!("{}(v{a}, v{b})", binary(op)),
            Expr::Select(condition, a, b) => format!("v{condition} ? v{a} : v{b}"),
            Expr::Cast(x) => format!("rounded<{dtype}>(v{x})"),
            Expr::Quantise(grid, x) => format!("widen(converted<{dtype}>({}))", units(grid, x, at)),
            Expr::Rescale(..) => unreachable!("a pass spells it out"),
            Expr::Dequantise(..) => {
                format!("mul({})", self.factors(program, at).unwrap_or_default())
            }
        };
        format!("        const Wide<{dtype}> v{at} = {value};\n")
    }

    /// Whether the result is stored in 16 bits or fewer.
    fn is_coarse(&self) -> bool {
        self.matrices[self.origins.len()].dtype.size() <= 2
    }

    /// Whether an offset, which is a sum of tables, is the same for all the columns.
    fn is_alike_in_a_row(&self, program: &[Instruction], at: usize) -> bool {
        match program[at].expr {
            Expr::Literal(_) => true,
            Expr::Load(table) => self.matrices[table].rows().1 == 0,
            Expr::Binary(_, a, b) => [a, b].iter().all(|&x| self.is_alike_in_a_row(program, x)),
            _ => false,
        }
    }

    /// The two factors of an instruction that multiplies.
    fn factors(&self, program: &[Instruction], at: usize) -> Option<String> {
        let (zero, x) = match program[at].expr {
            Expr::Binary(BinaryOp::Mul, a, b) => return Some(format!("v{a}, v{b}")),
            Expr::Dequantise(grid, x) => (grid.zero, x),
            _ => return None,
        };
        let steps = match program[x].expr {
            Expr::Load(codes) if self.origins[codes] == Origin::Element => {
                format!("operands.m{codes}.template steps<{zero}>(i)")
            }
            _ => format!("f32(v{x} - {zero})"),
        };
        Some(format!("{steps}, step{at}.size"))
    }
}

/// Where instruction `at` finds that `x` lies on a grid.
fn units(grid: Grid, x: usize, at: usize) -> String {
    format!("units<{}>(v{x} * step{at}.size)", grid.zero)
}

/// Floats go by their bits, so that infinities and NaN need no spelling.
fn literal(value: Scalar, dtype: DType) -> String {
    match dtype {
        DType::F64 => format!("bit_cast<f64>({:#x}ull)", value.to_bits(dtype)),
        _ if dtype.is_float() => format!("bit_cast<f32>({:#x}u)", value.to_bits(DType::F32)),
        _ => format!("{dtype}({:#x}ull)", value.to_bits(dtype)),
    }
}

fn unary(op: UnaryOp) -> String {
    match op {
        UnaryOp::Not => "bit_not".to_owned(),
        UnaryOp::GeluTanh => "gelu_tanh".to_owned(),
        _ => format!("{op:?}").to_lowercase(),
    }
}

fn binary(op: BinaryOp) -> String {
    let prefix =
        if matches!(op, BinaryOp::And | BinaryOp::Or | BinaryOp::Xor) { "bit_" } else { "" };
    format!("{prefix}{op:?}").to_lowercase()
}
