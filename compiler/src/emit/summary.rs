//! The constants of a model, and its schedule as documentation.

use proc_macro2::TokenStream;
use quote::quote;

use super::Model;
use crate::declared::documented;
use crate::graph::entries::{Entry, FORWARD};
use crate::schedule::records::StepInfo;
use crate::{Compiled, Plan};

/// Each is a constant of the module, and of `Model` too.
pub(super) fn constants(model: &Model) -> TokenStream {
    let plans = || model.builds().flat_map(|build| &build.plans);
    let arena_bytes = model.builds().map(Compiled::arena_bytes).max();
    let owners =
        model.builds().filter(|build| model.owner_of_weights(build).target == build.target);
    let weight_bytes: usize = owners.map(|build| build.weights.len()).sum();
    let (macs, steps) = (plans().map(Plan::macs).max(), plans().map(|plan| plan.steps.len()).max());
    let constants = quote! {
        /// The bytes that hold the inputs, the outputs, the states and everything between them.
        pub const ARENA_BYTES: usize = #arena_bytes;
        /// The bytes of the packed weights, for all targets together.
        pub const WEIGHT_BYTES: usize = #weight_bytes;
        /// The multiply-adds of the largest run, with a loop's body counted once.
        pub const MACS: u64 = #macs;
        /// The steps of the longest schedule.
        pub const STEPS: usize = #steps;
    };
    quote!(#constants impl Model { #constants })
}

/// A function that gives the name, the kernel and the settings of each step of a target's plan. Only
/// a program that observes its runs links it.
pub(super) fn steps(model: &Model) -> TokenStream {
    let step = |StepInfo { name, kernel, choice, .. }: &StepInfo| {
        let config = choice.config().to_string();
        quote!([#name, #kernel, #config])
    };
    let arms = model.builds().flat_map(|build| {
        build.plans.iter().enumerate().map(move |(index, plan)| {
            let (target, steps) = (build.target.name(), plan.steps.iter().map(step));
            quote!((#target, #index) => &[#(#steps),*],)
        })
    });
    quote! {
        fn __steps(target: &str, plan: usize) -> &'static [[&'static str; 3]] {
            match (target, plan) { #(#arms)* _ => &[] }
        }
    }
}

/// The steps of each entry's largest plan in a build, as tables.
pub(super) fn schedules(model: &Model, build: &Compiled) -> String {
    let section = |Entry { name, graphs, .. }: &Entry| {
        let of = if name == FORWARD { String::new() } else { format!(" of `{name}`") };
        let table = table(&build.plans[graphs.end - 1].steps);
        format!("# The schedule{of} for `{}`\n\n{table}", build.target)
    };
    Vec::from_iter(model.declared.entries.iter().map(section)).join("\n")
}

fn table(steps: &[StepInfo]) -> String {
    const MOST_ROWS: usize = 500;
    let mut table =
        "| step | layer | kernel | output | multiply-adds |\n|--:|---|---|---|--:|\n".to_owned();
    for (index, step) in steps.iter().enumerate().take(MOST_ROWS) {
        let [name, kernel, output] =
            [&step.name, &step.kernel, &step.output.to_string()].map(|text| documented(text));
        table += &format!("| {index} | {name} | {kernel} | {output} | {} |\n", step.macs);
    }
    if steps.len() > MOST_ROWS {
        table += &format!("\n`hardwire inspect` lists all {} steps.\n", steps.len());
    }
    table
}
