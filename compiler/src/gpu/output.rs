//! A layer's `Output`: its elementwise program as HIP, between the loads and the store.

use std::fmt::Write;

use hardwire_kernels::hip::Argument;

use super::instance::{Instance, Placed};
use crate::ir::{BinaryOp, DType, Layout, Scalar, UnaryOp};
use crate::schedule::{Expr, Instruction, Operand, Task};

/// The operands of a task's program, and then its output.
pub(super) struct Output {
    matrices: Vec<Placed>,
}

impl Output {
    pub fn new(instance: &mut Instance<'_>) -> Self {
        let task = instance.task;
        let output = Operand::View(task.output.clone());
        let operands = task.program.iter().flat_map(|program| &program.operands).chain([&output]);
        Self { matrices: operands.map(|operand| instance.place(operand)).collect() }
    }

    /// Joins dimensions wherever every operand allows, for rows that are as long as can be.
    pub fn coalesced(mut self) -> Self {
        let layouts: Vec<&Layout> = self.matrices.iter().map(|matrix| &matrix.layout).collect();
        let layouts = Layout::coalesce_all(&layouts);
        self.matrices.iter_mut().zip(layouts).for_each(|(matrix, layout)| matrix.layout = layout);
        self
    }

    /// The rows and the columns.
    pub fn shape(&self) -> (usize, usize) {
        let layout = &self.matrices[0].layout;
        let columns = layout.shape.last().copied().unwrap_or(1);
        (layout.elements() / columns, columns)
    }

    /// The bytes that one element takes in the constants, and in the other operands.
    pub fn element_bytes(&self) -> [usize; 2] {
        [true, false].map(|wanted| self.operands(wanted).map(|(_, x)| x.dtype.size()).sum())
    }

    /// The operands that are the same for every row and every run, or else the others.
    fn operands(&self, constant: bool) -> impl Iterator<Item = (usize, &Placed)> {
        let operands = self.matrices[..self.matrices.len() - 1].iter().enumerate();
        operands.filter(move |(_, operand)| is_constant(operand) == constant)
    }

    /// Adds the member `output`.
    pub fn add_to(&self, instance: &mut Instance<'_>) {
        let mut text = String::from("struct Output {\n");
        for (at, matrix) in self.matrices.iter().enumerate() {
            _ = writeln!(text, "    {} m{at};", matrix.matrix());
            instance.pointer(matrix.dtype, matrix.address);
        }
        let groups = [
            (true, "Constants", "constants(Index column)", "0"),
            (false, "Operands", "operands(Index row, Index column)", "row"),
        ];
        for (constant, name, signature, row) in groups {
            let (mut fields, mut loads) = (String::new(), String::new());
            for (at, operand) in self.operands(constant) {
                _ = write!(fields, " Stored<{}, V> m{at};", operand.dtype);
                _ = write!(loads, "m{at}.load<V>({row}, column), ");
            }
            _ = writeln!(text, "    template <int V> struct {name} {{{fields} }};");
            _ = writeln!(
                text,
                "    template <int V> DEVICE {name}<V> {signature} const {{ return {{{loads}}}; }}"
            );
        }
        let computed = [Instruction { expr: Expr::Computed, dtype: instance.task.output.dtype }];
        let program = instance.task.program.as_ref().map_or(&computed[..], |p| &p.instructions);
        let (last, output) = (program.len() - 1, self.matrices.len() - 1);
        let statements: String = program.iter().enumerate().map(|at| self.statement(at)).collect();
        instance.member(format_args!(
            "{text}    template <int V, class T> DEVICE void finish(const Constants<V>& constants, \
             const Operands<V>& operands, Index row, Index column, const Pack<T, V>& computed) const {{\n      \
             Pack<Wide<{}>, V> result;\n      UNROLL for (int i = 0; i < V; i++) {{\n{statements}        \
             result.at[i] = v{last};\n      }}\n      m{output}.store(row, column, result);\n    }}\n  \
             }} output;",
            program[last].dtype
        ));
    }

    fn statement(&self, (at, instruction): (usize, &Instruction)) -> String {
        let dtype = instruction.dtype;
        let value = match instruction.expr {
            Expr::Computed => "computed.at[i]".to_owned(),
            Expr::Load(x) if is_constant(&self.matrices[x]) => format!("constants.m{x}[i]"),
            Expr::Load(x) => format!("operands.m{x}[i]"),
            Expr::Literal(value) => literal(value, dtype),
            Expr::Unary(op, x) => format!("{}(v{x})", unary(op)),
            Expr::Binary(op, a, b) => format!("{}(v{a}, v{b})", binary(op)),
            Expr::Select(condition, a, b) => format!("v{condition} ? v{a} : v{b}"),
            Expr::Cast(x) => format!("rounded<{dtype}>(v{x})"),
            Expr::Quantise(..) | Expr::Dequantise(..) => unreachable!("grids were spelled out"),
        };
        format!("        const Wide<{dtype}> v{at} = {value};\n")
    }
}

fn is_constant(operand: &Placed) -> bool {
    let mut rows = operand.layout.axes().rev().skip(1);
    matches!(operand.address, Argument::Weights(_))
        && rows.all(|(size, stride)| size == 1 || stride == 0)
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

/// What a task's program costs, for each element.
pub(super) struct Finish {
    /// Says all that the other fields depend on, as the end of a kernel's id.
    pub id: String,
    pub instructions: usize,
    /// The bytes read from other layers' results.
    pub read_bytes: usize,
    pub written_bytes: usize,
}

impl Finish {
    pub fn of(task: &Task) -> Self {
        let (mut id, mut instructions, mut read_bytes) = (String::new(), 1, 0);
        if let Some(program) = &task.program {
            id = format!(" then {}", program.to_string().replace(", ", "+").replace(' ', "_"));
            instructions += program.instructions.iter().map(|x| cost(x.expr)).sum::<usize>();
            for view in program.operands.iter().filter_map(Operand::as_view) {
                _ = write!(id, " with {}", view.dtype);
                read_bytes += view.dtype.size();
            }
        }
        _ = write!(id, " to {}", task.output.dtype);
        Self { id, instructions, read_bytes, written_bytes: task.output.dtype.size() }
    }
}

/// Roughly, the machine instructions of an operation.
fn cost(expr: Expr) -> usize {
    use UnaryOp::*;
    match expr {
        Expr::Computed | Expr::Load(_) | Expr::Literal(_) => 0,
        Expr::Unary(Neg | Abs | Sign | Not | Floor | Ceil | Round, _) => 1,
        Expr::Unary(Sqrt | Exp | Sigmoid | Gelu, _) | Expr::Binary(BinaryOp::Div, ..) => 10,
        Expr::Unary(Tanh | Erf | GeluTanh, _) => 18,
        Expr::Unary(..) | Expr::Binary(BinaryOp::Pow | BinaryOp::Rem, ..) => 100,
        _ => 1,
    }
}
