//! A compiled model as the Rust expression that the runtime loads.

use hardwire_kernels::hip::{Argument, Launch, Step, Sweep, Tiles};
use proc_macro2::TokenStream;
use quote::{ToTokens, quote};

use super::code_of;
use crate::{Compiled, Plan};

/// A constant expression of type `Description<'static>`.
///
/// `runtime` is the path of the runtime's `gpu` module. The others are expressions of type
/// `&'static [u8]`: the weights, the file of [`super::build_objects`] and [`super::support_objects`].
/// `host_calls` has a `HostCall` for each of each plan's [`super::host_calls`].
pub fn description(
    compiled: &Compiled,
    runtime: &TokenStream,
    weights: &TokenStream,
    objects: &TokenStream,
    support: &TokenStream,
    host_calls: &[Vec<TokenStream>],
) -> TokenStream {
    let (architecture, arena_bytes) = (compiled.target.to_string(), compiled.arena_bytes());
    let first = &compiled.plans[0];
    let (state_bytes, initial_state) = (first.states.block.len(), optional(first.initial_state));
    let plans = compiled.plans.iter().zip(host_calls).map(plan);
    quote!({
        use #runtime as gpu;
        gpu::Description {
            architecture: #architecture,
            objects: #objects,
            support: #support,
            weights: #weights,
            arena_bytes: #arena_bytes,
            state_bytes: #state_bytes,
            initial_state: #initial_state,
            plans: &[#(#plans),*],
        }
    })
}

fn optional(value: Option<impl ToTokens>) -> TokenStream {
    match value {
        Some(value) => quote!(::core::option::Option::Some(#value)),
        None => quote!(::core::option::Option::None),
    }
}

fn plan((plan, host_calls): (&Plan, &Vec<TokenStream>)) -> TokenStream {
    let (code, failures) = (code_of(plan), &plan.failures);
    let (steps, arguments) = (code.steps.iter().map(step), code.arguments.iter().map(argument));
    let [inputs, outputs] = [&plan.inputs, &plan.outputs].map(|ports| {
        let (start, end) = (ports.block.start, ports.block.end);
        quote!(::core::ops::Range { start: #start, end: #end })
    });
    quote!(gpu::Plan {
        steps: &[#(#steps),*],
        arguments: &[#(#arguments),*],
        inputs: #inputs,
        outputs: #outputs,
        failures: &[#(#failures),*],
        host_calls: &[#(#host_calls),*],
    })
}

/// A struct or a variant of the runtime's, from variables that are named as its fields are.
macro_rules! fields {
    ($($path:ident)::+ { $($field:ident),* }) => {{
        let names = [$(quote::format_ident!("{}", stringify!($field))),*];
        let values = [$($field.to_token_stream()),*];
        quote!(gpu::$($path)::+ { #(#names: #values),* })
    }};
}

fn step(step: &Step) -> TokenStream {
    match step {
        Step::Launch(launch) => {
            let Launch {
                kernel,
                blocks,
                threads,
                cluster,
                shared_bytes,
                first_argument,
                arguments,
            } = launch;
            let launch = fields!(Launch {
                kernel,
                blocks,
                threads,
                cluster,
                shared_bytes,
                first_argument,
                arguments
            });
            quote!(gpu::Step::Launch(#launch))
        }
        Step::Host { call } => fields!(Step::Host { call }),
        Step::Label => quote!(gpu::Step::Label),
        Step::Jump { to } => fields!(Step::Jump { to }),
        Step::JumpUnless { flag, to } => fields!(Step::JumpUnless { flag, to }),
        Step::FailIf { flag, failure } => fields!(Step::FailIf { flag, failure }),
    }
}

fn argument(argument: &Argument) -> TokenStream {
    match argument {
        Argument::Arena(offset) => quote!(gpu::Argument::Arena(#offset)),
        Argument::Weights(offset) => quote!(gpu::Argument::Weights(#offset)),
        Argument::Alarm => quote!(gpu::Argument::Alarm),
        Argument::Report(failure) => quote!(gpu::Argument::Report(#failure)),
        Argument::Tiles(Tiles { offset, sizes, strides, rows, window }) => {
            let window = optional(window.map(|Sweep { start, end, stride }| {
                let (start, end, stride) = (array(&start), array(&end), array(&stride));
                fields!(Sweep { start, end, stride })
            }));
            let (sizes, strides) = (array(sizes), array(strides));
            let tiles = fields!(Tiles { offset, sizes, strides, rows, window });
            quote!(gpu::Argument::Tiles(#tiles))
        }
    }
}

fn array(values: &[impl ToTokens]) -> TokenStream {
    quote!([#(#values),*])
}
