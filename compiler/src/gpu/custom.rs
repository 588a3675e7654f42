//! Custom operators: the user's HIP as a kernel, or the user's Rust as a step of the host's.

use std::fmt::Write;

use hardwire_kernels::hip::{Argument, Launch, Step};

use super::source::Source;
use super::{Code, code_of};
use crate::cpu::CustomCall;
use crate::ir::{CustomKernel, Tensor};
use crate::plan::{self, Choice, Plan};
use crate::schedule::{Kind, Operand, Program, Rewriter, Task};
use crate::{Config, Error, Options, Result};

/// The uses of custom operators that the host runs, in the order of their indices.
pub fn host_calls(plan: &Plan) -> &[CustomCall] {
    &code_of(plan).host_calls
}

/// Results start as zeros on every target. The host clears those that it computes itself.
pub(super) fn clear_results(task: &Task, rewriter: &mut Rewriter<'_>) {
    let Kind::Custom { op, results } = &task.kind else { return };
    let is_on_device = op.kernel.is_some() || op.launcher.is_some();
    let new = results.iter().skip(op.alias.iter().count());
    for view in new.filter(|view| is_on_device && view.layout.elements() > 0) {
        let zeros = Operand::Constant(Tensor::splat(view.dtype, &view.layout.shape, 0));
        rewriter.push(Task::map(task.name.clone(), Program::copy(zeros, view.dtype), view.clone()));
    }
}

/// Adds the step of a custom operator.
pub(super) fn add(
    code: &mut Code,
    task: &Task,
    call: CustomCall,
    options: &Options,
) -> Result<plan::Step> {
    let op = call.op.clone();
    let name = if let Some(kernel) = &op.kernel {
        launch(code, &call, kernel, options);
        "custom"
    } else if op.function.is_some() || op.launcher.is_some() {
        code.steps.push(Step::Host { call: code.host_calls.len() });
        code.host_calls.push(call);
        "host"
    } else {
        return Err(Error::new(format!("the custom operator `{}` has no code", op.name)));
    };
    Ok(task.step(name, Choice { id: name.into(), candidates: vec![Config::default()], chosen: 0 }))
}

/// The user's kernel becomes a device function, behind an entry point that waits for its operands.
fn launch(code: &mut Code, call: &CustomCall, kernel: &CustomKernel, options: &Options) {
    let (op, &CustomKernel { ref source, blocks, threads }) = (&call.op, kernel);
    let inputs = call.inputs.iter().enumerate().map(|(at, input)| (input, op.alias == Some(at)));
    let results = call.results.iter().skip(op.alias.iter().count()).map(|result| (result, true));
    let (first_argument, mut parameters, mut values) =
        (code.arguments.len(), String::new(), Vec::new());
    for (at, ((offset, ty), is_written)) in inputs.chain(results).enumerate() {
        let constness = if is_written { "" } else { "const " };
        _ = write!(parameters, "{constness}{}* p{at}, ", ty.dtype);
        values.push(format!("p{at}"));
        code.arguments.push(Argument::Arena(*offset));
    }
    let (name, fast_math, arguments) = (&op.name, options.fast_math, values.len());
    let values = values.join(", ");
    let source = Source {
        prologue: format!(
            "typedef i64 Index;\nconstexpr bool FAST_MATH = {fast_math};\n\
             constexpr u32 CUSTOM_BLOCKS = {blocks}, CUSTOM_THREADS = {threads};\n"
        ),
        files: vec!["platform", "scalar", "narrow", "math", "codes", "matrix", "custom"],
        body: format!(
            "namespace hw {{\nDEVICE void call_custom({parameters}int);\n\
             KERNEL({threads}, 1) hardwire({parameters}u64* stamp) {{\n  \
             begin(stamp);\n  call_custom({values}, 0);\n}}\n\
             #undef __global__\n#define __global__ DEVICE\nnamespace user {{\n{source}\n}}\n\
             #line 1 \"the call of {name}\"\n\
             DEVICE void call_custom({parameters}int) {{ user::{name}({values}); }}\n}}\n"
        ),
    };
    let (kernel, blocks, threads) = (source.key(), blocks as u32, threads as u32);
    let (cluster, shared_bytes) = (1, 0);
    let launch =
        Launch { kernel, blocks, threads, cluster, shared_bytes, first_argument, arguments };
    code.steps.push(Step::Launch(launch));
    code.kernels.insert(kernel, source);
}
