//! Custom operators: the user's HIP as a kernel, or the user's Rust as a step of the host's.

use std::fmt::Write;

use hardwire_kernels::hip::{COMMON, CUSTOM};
use hardwire_program::{Argument, Step};

use super::source;
use crate::back::draft::{CustomCall, Draft};
use crate::ir::{CustomKernel, Tensor};
use crate::schedule::{Elementwise, Kind, Operand, Rewriter, Task};
use crate::{Error, Options, Result};

/// Results start as zeros on every target. The host clears those that it computes itself.
pub(super) fn clear_results(task: &Task, rewriter: &mut Rewriter<'_>) {
    let Kind::Custom { op, results } = &task.kind else { return };
    let is_on_device = op.kernel.is_some() || op.launcher.is_some();
    let new = results.iter().skip(op.alias.iter().count());
    for view in new.filter(|view| is_on_device && view.layout.elements() > 0) {
        let zeros = Operand::Constant(Tensor::splat(view.dtype, &view.layout.shape, 0));
        rewriter.push(Task::map(
            task.name.clone(),
            Elementwise::copy(zeros, view.dtype),
            view.clone(),
        ));
    }
}

/// The step of a custom operator, and its name.
pub(super) fn step(
    draft: &mut Draft,
    call: CustomCall,
    options: &Options,
) -> Result<(Step, &'static str)> {
    match &call.op.kernel {
        Some(kernel) => Ok((launch(draft, &call, kernel, options), "custom")),
        None if call.op.function.is_some() || call.op.launcher.is_some() => {
            Ok((draft.custom(call), "host"))
        }
        None => Err(Error::new(format!("the custom operator `{}` has no code", call.op.name))),
    }
}

/// The user's kernel becomes a device function, behind an entry point that waits for its operands.
fn launch(draft: &mut Draft, call: &CustomCall, kernel: &CustomKernel, options: &Options) -> Step {
    let (op, &CustomKernel { ref source, blocks, threads }) = (&call.op, kernel);
    let inputs = call.inputs.iter().enumerate().map(|(at, input)| (input, op.alias == Some(at)));
    let results = call.results.iter().skip(op.alias.iter().count()).map(|result| (result, true));
    let (mut arguments, mut parameters, mut values) = (Vec::new(), String::new(), Vec::new());
    for (at, ((offset, ty), is_written)) in inputs.chain(results).enumerate() {
        let constness = if is_written { "" } else { "const " };
        _ = write!(parameters, "{constness}{}* p{at}, ", ty.dtype);
        values.push(format!("p{at}"));
        arguments.push(Argument::Arena { offset: *offset });
    }
    let (name, fast_math, values) = (&op.name, options.fast_math, values.join(", "));
    let prologue = format!(
        "typedef i64 Index;\nconstexpr bool FAST_MATH = {fast_math};\n\
             constexpr u32 CUSTOM_BLOCKS = {blocks}, CUSTOM_THREADS = {threads};\n"
    );
    let body = format!(
        "namespace hw {{\nDEVICE void call_custom({parameters}int);\n\
             KERNEL({threads}, 1) hardwire({parameters}u64* stamp) {{\n  \
             begin(stamp);\n  call_custom({values}, 0);\n}}\n\
             #undef __global__\n#define __global__ DEVICE\nnamespace user {{\n{source}\n}}\n\
             #line 1 \"the call of {name}\"\n\
             DEVICE void call_custom({parameters}int) {{ user::{name}({values}); }}\n}}\n"
    );
    let text = source::text(&[COMMON, CUSTOM], &prologue, &body);
    source::launch(draft, text, [blocks, threads, 1, 0], &arguments)
}
