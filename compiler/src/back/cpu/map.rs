//! Elementwise programs and copies.

use std::cmp::Reverse;

use hardwire_kernels::cpu::family;
use hardwire_kernels::params::{self, Opcode, Strided, Transfer, Transposition};
use hardwire_kernels::targets::Set;

use super::affine;
use super::encode::{Encoder, Placed};
use super::epilogue::stored;
use super::fit::{Fitted, Selector};
use crate::Result;
use crate::ir::{BinaryOp, DType, Layout, Rounding, Scalar, UnaryOp};
use crate::schedule::{Elementwise, Expr, Instruction, Task, View};

pub(super) fn fit(selector: &Selector<'_>, task: &Task) -> Result<Fitted> {
    if let Some(fitted) = super::quantised::fit_map(selector, task)? {
        return Ok(fitted);
    }
    let program = task.program.as_ref().expect("a map has a program");
    // The output is written in the order that it lies in memory.
    let mut order: Vec<usize> = (0..task.output.layout.shape.len()).collect();
    order.sort_by_key(|&axis| Reverse(task.output.layout.strides[axis].unsigned_abs()));
    let program = program.viewed(|layout| layout.transposed(&order));
    let output = task.output.with(task.output.layout.transposed(&order));

    let elements = output.layout.elements();
    let vectorised =
        is_vectorised(&program) && fits_f32(output.dtype) && !selector.avoids_floats(task);
    let copies = matches!(program.instructions[..], [Instruction { expr: Expr::Load(0), .. }])
        && program.operands[0].dtype() == output.dtype;
    let operations =
        program.instructions.iter().filter(|step| arguments(step.expr).next().is_some());
    let each = if vectorised || copies { 0.3 } else { 2.0 } * (2 + operations.count()) as f64;
    let cycles = elements as f64 * each;
    if copies
        && output.dtype == DType::F32
        && let Some([from, to]) = transposition(&stored(&program.operands[0]), &output.layout)
    {
        let squares =
            from.shape[0] * from.shape[1] * from.shape[2].div_ceil(selector.machine.lanes);
        let split = selector.split(task, squares, cycles)?;
        return Ok(Fitted::new(
            task,
            family::transpose.on(selector.machine.set),
            split,
            move |_, encoder| {
                let from = Placed { layout: from, ..encoder.place(&program.operands[0]) }.view();
                let to = Placed { layout: to, ..encoder.locate(&output) }.view();
                Transposition { from, to }
            },
        ));
    }
    if let Some(found) = affine::find(task, &program, &output).filter(|_| !copies) {
        let split = selector.split(task, found.rows(), 0.5 * cycles)?;
        return Ok(Fitted::new(
            task,
            family::affine.on(selector.machine.set),
            split,
            move |_, encoder| found.encode(encoder),
        ));
    }
    let split = selector.split(task, elements, cycles)?;
    if copies {
        return Ok(Fitted::new(
            task,
            family::copy.on(selector.set(false)),
            split,
            move |_, encoder| {
                let (from, to) = (encoder.place(&program.operands[0]), encoder.locate(&output));
                let [from_layout, to_layout] = copy_order(&from.layout, &to.layout);
                let from = encoder.strided(&Placed { layout: from_layout, ..from });
                let to = encoder.strided(&Placed { layout: to_layout, ..to });
                Transfer { from, to, elements }
            },
        ));
    }
    let program = if vectorised { program } else { program.without_grids() };
    let kernel = selector.kernel(family::map, task, vectorised);
    // It takes the same parameters as the general one.
    let wide = family::wide_map.all(selector.machine.isa.short_floats).next();
    Ok(Fitted::new(
        task,
        wide.filter(|_| !vectorised).unwrap_or(kernel),
        split,
        move |_, encoder| encode(&program, &output, kernel.set, encoder),
    ))
}

/// Whether the vector interpreter can run a program.
pub(super) fn is_vectorised(program: &Elementwise) -> bool {
    // An `i32` rounds as it is loaded, which is right only if it is cast to `f32` anyway.
    let loads = |dtype: DType| fits_f32(dtype) || dtype == DType::I32;
    let reads =
        |expr: Expr, dtype: DType| arguments(expr).any(|x| program.instructions[x].dtype == dtype);
    let supported = |&Instruction { expr, dtype }: &Instruction| match (expr, dtype) {
        (Expr::Load(_), _) => loads(dtype),
        (Expr::Rescale(..), _) => false,
        (Expr::Literal(_) | Expr::Quantise(..), _) => fits_f32(dtype),
        _ if reads(expr, DType::I32) => matches!((expr, dtype), (Expr::Cast(_), DType::F32)),
        (Expr::Cast(_), DType::U8 | DType::I8) => reads(expr, DType::F32),
        (_, DType::U8 | DType::I8)
        | (Expr::Binary(BinaryOp::Add | BinaryOp::Sub, ..), DType::Bool) => false,
        _ => fits_f32(dtype),
    };
    program.instructions.iter().all(supported)
        && program.operands.iter().all(|operand| loads(operand.dtype()))
}

fn fits_f32(dtype: DType) -> bool {
    matches!(dtype, DType::Bool | DType::U8 | DType::I8 | DType::F16 | DType::BF16 | DType::F32)
}

/// The instructions that an expression reads.
pub(super) fn arguments(expr: Expr) -> impl Iterator<Item = usize> {
    let mut found = Vec::new();
    expr.renumbered(|argument| {
        found.push(argument);
        argument
    });
    found.into_iter()
}

/// The two sides of a copy as `[outer, inner, row, column]`, if it transposes sizeable matrices.
pub(super) fn transposition(from: &Layout, to: &Layout) -> Option<[Layout; 2]> {
    const SHORTEST_SIDE: usize = 6;
    let sides = Layout::coalesce([from, to]);
    let [column, row] = sides
        .each_ref()
        .map(|side| side.axes().position(|(size, stride)| stride == 1 && size >= SHORTEST_SIDE));
    let (row, column, rank) = (row?, column?, sides[0].shape.len());
    let order: Vec<usize> =
        (0..rank).filter(|axis| ![row, column].contains(axis)).chain([row, column]).collect();
    (row != column && rank <= 4).then(|| {
        sides.map(|side| {
            let side = side.transposed(&order);
            side.reshaped(&[&[1, 1][rank - 2..], &side.shape].concat())
                .expect("it only gains axes of 1")
        })
    })
}

/// The two sides of a copy, in an order with long rows that use whole cache lines.
fn copy_order(from: &Layout, to: &Layout) -> [Layout; 2] {
    const SHORT_ROW: usize = 8;
    const TRANSPOSED_ROW: usize = 32;
    let mut sides = Layout::coalesce([from, to]);
    let [from, _] = &sides;
    let Some(last) = from.shape.len().checked_sub(1).filter(|&last| last > 0) else { return sides };
    let (length, mut order) = (from.shape[last], (0..=last).collect::<Vec<_>>());
    let adjacent = from.strides[..last].iter().position(|&stride| stride == 1);
    let piece = (SHORT_ROW..=TRANSPOSED_ROW).rev().find(|piece| length.is_multiple_of(*piece));
    if length < SHORT_ROW && from.shape[last - 1] > length {
        order.swap(last - 1, last);
    } else if let (Some(adjacent), Some(piece), 16..) = (adjacent, piece, from.strides[last]) {
        let shape = [&from.shape[..last], &[length / piece, piece]].concat();
        sides = sides.map(|side| side.reshaped(&shape).expect("an axis can always be split"));
        order.remove(adjacent);
        order.extend([adjacent, last + 1]);
    }
    sides.map(|side| side.transposed(&order))
}

/// Gives each instruction that the result needs a register, for one of the two interpreters.
fn encode(
    program: &Elementwise,
    output: &View,
    set: &Set,
    encoder: &mut Encoder<'_>,
) -> params::Map {
    const LONGEST_STRIP: usize = 512;
    let vectorised = !set.is_scalar;
    let last_uses = last_uses(program);
    let (mut operands, mut instructions) = (Vec::new(), Vec::new());
    // The instruction whose result each register holds.
    let mut holders: Vec<usize> = Vec::new();
    for (index, &Instruction { expr, dtype }) in program.instructions.iter().enumerate() {
        if last_uses[index].is_none() {
            continue;
        }
        let register = |argument| holders.iter().position(|&holder| holder == argument);
        let read: Vec<usize> = arguments(expr).filter_map(register).collect();
        let source =
            arguments(expr).next().map_or(dtype, |first| program.instructions[first].dtype);
        let (mut unary, mut binary) = (UnaryOp::Neg, BinaryOp::Add);
        let mut arguments = [0, 1, 2].map(|at| *read.get(at).or(read.first()).unwrap_or(&0));
        let opcode = match expr {
            Expr::Computed => unreachable!("an epilogue reads the output"),
            Expr::Lookup { .. } => unreachable!("gathers are tasks of their own here"),
            Expr::Load(operand) => {
                arguments[0] = operands.len();
                let placed = encoder.place(&program.operands[operand]);
                operands.push(coalesced(placed, encoder));
                Opcode::Load
            }
            Expr::Literal(value) => {
                arguments =
                    params::Instruction::literal_arguments(bits(value.cast(dtype), vectorised));
                Opcode::Literal
            }
            Expr::Unary(op, _) => {
                unary = op;
                Opcode::Unary
            }
            Expr::Binary(op, ..) => {
                binary = op;
                Opcode::Binary
            }
            Expr::Select(..) => Opcode::Select,
            Expr::Cast(_) => Opcode::Cast,
            Expr::Quantise(grid, _) => {
                arguments =
                    params::Instruction::grid_arguments(read[0], grid.scale.recip(), grid.zero);
                Opcode::Quantise
            }
            Expr::Dequantise(grid, _) => {
                arguments = params::Instruction::grid_arguments(read[0], grid.scale, grid.zero);
                Opcode::Dequantise
            }
            Expr::Rescale(it, ..) if it.rounding == Rounding::Once => Opcode::RescaleOnce,
            Expr::Rescale(..) => Opcode::RescaleTwice,
        };
        let free = holders.iter().position(|&holder| last_uses[holder] < Some(index));
        let target = free.unwrap_or(holders.len());
        holders.resize(holders.len().max(target + 1), index);
        holders[target] = index;
        instructions.push(params::Instruction {
            opcode: opcode.into(),
            unary: unary.into(),
            binary: binary.into(),
            dtype: dtype.into(),
            source: source.into(),
            target,
            arguments,
        });
    }
    assert!(holders.len() <= params::Map::MAX_REGISTERS, "fusion bounds a program's length");
    let strip = (params::Map::room(set) / holders.len()).min(LONGEST_STRIP);
    let strip = strip.min(output.layout.elements() + 15);
    params::Map {
        operands: encoder.list(&operands),
        instructions: encoder.list(&instructions),
        output: coalesced(encoder.locate(output), encoder),
        elements: output.layout.elements(),
        strip: if strip < 16 { strip } else { strip / 16 * 16 },
        fast_math: encoder.fast_math.into(),
    }
}

/// The last instruction that reads each one, unless the result does not depend on it.
pub(super) fn last_uses(program: &Elementwise) -> Vec<Option<usize>> {
    let count = program.instructions.len();
    let mut last_uses = vec![None; count];
    last_uses[count - 1] = Some(count);
    for (index, instruction) in program.instructions.iter().enumerate().rev() {
        if last_uses[index].is_some() {
            arguments(instruction.expr).for_each(|read| _ = last_uses[read].get_or_insert(index));
        }
    }
    last_uses
}

fn coalesced(placed: Placed, encoder: &mut Encoder<'_>) -> Strided {
    let [layout] = Layout::coalesce([&placed.layout]);
    encoder.strided(&Placed { layout, ..placed })
}

/// A literal as an interpreter keeps it.
fn bits(value: Scalar, vectorised: bool) -> u64 {
    match value {
        _ if vectorised => value.to_bits(DType::F32),
        Scalar::Int(value) => value as u64,
        Scalar::Float(value) => value.to_bits(),
    }
}
