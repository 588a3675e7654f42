//! The maps on codes that need no interpreter.

use hardwire_kernels::cpu::family;
use hardwire_kernels::params::{LookUp, Planes, Rescale};
use hardwire_kernels::targets::sets;

use super::epilogue::{Epilogue, Frame, Seed, stored};
use super::table::tabulate;
use super::{Kernels, late};
use crate::Result;
use crate::back::cpu::fit::{Fitted, Selector};
use crate::ir::DType;
use crate::schedule::{Elementwise, Expr, Instruction, Operand, Task, View};

/// A kernel of its own for a map, if there is one.
pub(in crate::back::cpu) fn fit_map(
    selector: &Selector<'_>,
    task: &Task,
) -> Result<Option<Fitted>> {
    let (kernels, program) =
        (Kernels::of(selector.machine.isa), task.program.as_ref().expect("it is a map"));
    let elements = task.output.layout.elements();
    let cycles = 4.0 * elements as f64 / kernels.lanes as f64;
    if let Some([x, output]) = planes(program, &task.output).filter(|_| !kernels.is_scalar) {
        let split = selector.split(task, elements / 3, cycles)?;
        return Ok(Some(Fitted::new(
            task,
            family::planes.on(kernels.set),
            split,
            move |_, encoder| Planes {
                x: encoder.locate(&x).view(),
                output: encoder.locate(&output).view(),
            },
        )));
    }
    if let Some(fitted) = late::fit_quantise(selector, kernels, task, program)? {
        return Ok(Some(fitted));
    }
    let has_grid =
        |step: &Instruction| matches!(step.expr, Expr::Quantise(..) | Expr::Dequantise(..));
    let is_exact = program.instructions.iter().any(|step| matches!(step.expr, Expr::Rescale(..)));
    // Machine code leaves its sums for Rust to make floats of, and the interpreter is large.
    let takes_sums =
        selector.machine.isa.core.is_some() && !is_exact && task.output.dtype == DType::F32;
    let has_sums = takes_sums && program.operands.iter().any(|it| it.dtype() == DType::I32);
    if !is_exact && !has_sums && !program.instructions.iter().any(has_grid) {
        return Ok(None);
    }
    let table = byte_table(program, &task.output).filter(|_| is_exact || kernels.is_scalar);
    if let Some((x, table)) = table {
        let (kernel, split) =
            (family::look_up.on(&sets::INTEGER), selector.split(task, elements, elements as f64)?);
        return Ok(Some(Fitted::new(task, kernel, split, move |task, encoder| LookUp {
            x: encoder.locate(&x.reshaped_dense(&[elements])).view(),
            table: stored(&table, DType::U8, [256], [1], encoder),
            output: encoder.locate(&task.output.reshaped_dense(&[elements])).view(),
        })));
    }
    let mut found = shapes(&task.output.layout.shape, 4 * kernels.lanes.max(4));
    let Some((shape, x, epilogue)) =
        found.find_map(|shape| rescaling(program, &task.output, shape, (kernels, has_sums)))
    else {
        return Ok(None);
    };
    let (kernel, split) = (
        epilogue.family([family::rescale, family::rescale_with_floats]).on(kernels.set),
        selector.split(task, shape[0] * shape[1], cycles)?,
    );
    Ok(Some(Fitted::new(task, kernel, split, move |task, encoder| {
        let (x, rescaling) = (encoder.place(&x).view(), epilogue.encode(&task.output, encoder));
        Rescale { x, rescaling }
    })))
}

/// The one operand of a map from dense bytes to dense bytes, and what each byte becomes.
fn byte_table(program: &Elementwise, output: &View) -> Option<(View, Vec<u8>)> {
    let [Operand::View(x)] = &program.operands[..] else { return None };
    let load = program.instructions.iter().position(|step| step.expr == Expr::Load(0))?;
    let suits = |view: &View| matches!(view.dtype, DType::U8 | DType::I8) && view.layout.is_dense();
    let is_plain = suits(x) && suits(output) && output.dtype == program.dtype();
    Some((x.clone(), is_plain.then(|| tabulate(program, load))??))
}

/// The ways to see a map as `[batch, row, column]`, the fastest first.
fn shapes(shape: &[usize], panel: usize) -> impl Iterator<Item = [usize; 3]> + use<> {
    let elements: usize = shape.iter().product();
    let [columns, rows] =
        [1, 2].map(|back| shape.len().checked_sub(back).map_or(1, |axis| shape[axis]));
    let even =
        (panel / 4..=panel).rfind(|&width| elements.is_multiple_of(width)).unwrap_or(elements);
    [
        [1, elements / even, even],
        [1, elements / columns, columns],
        [elements / columns / rows, rows, columns],
    ]
    .into_iter()
}

/// The operand that a program rescales under this shape, and how.
fn rescaling(
    program: &Elementwise,
    output: &View,
    shape: [usize; 3],
    (kernels, takes_sums): (Kernels, bool),
) -> Option<([usize; 3], Operand, Epilogue)> {
    let (frame, program) = (Frame { shape, grouped: false }, program.reshaped(&shape)?);
    frame.of(&output.clone().into())?;
    program.instructions.iter().enumerate().find_map(|(at, &Instruction { expr, dtype })| {
        let Expr::Load(index) = expr else { return None };
        let x = frame.of(&program.operands[index]).filter(|x| x.dtype() == dtype)?;
        let reach = match dtype {
            DType::F32 => f64::INFINITY,
            DType::I32 if takes_sums => f64::INFINITY,
            DType::U8 | DType::I8 => 255.0,
            _ => return None,
        };
        let seed = Seed { dtype, scale: vec![1.0], reach };
        Some((shape, x, Epilogue::whole(&program, at, &seed, output.dtype, (kernels, frame))?))
    })
}

/// Both sides of a copy that interleaves three planes of bytes.
fn planes(program: &Elementwise, output: &View) -> Option<[View; 2]> {
    let ([Operand::View(x)], [_], [images, .., 3]) =
        (&program.operands[..], &program.instructions[..], &output.layout.shape[..])
    else {
        return None;
    };
    let shape = [*images, output.layout.elements() / 3 / images, 3];
    let layout = x.layout.reshaped(&shape).filter(|layout| layout.strides[1] == 1)?;
    (x.dtype == output.dtype && x.dtype.size() == 1 && output.layout.is_dense())
        .then(|| [x.with(layout.transposed(&[0, 2, 1])), output.reshaped_dense(&shape)])
}
