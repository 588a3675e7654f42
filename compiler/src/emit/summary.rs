//! The constants of a model, and its schedule as documentation.

use proc_macro2::TokenStream;
use quote::quote;

use super::Model;
use super::names::documented;
use crate::plan::Step;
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
        /// The multiply-adds of one run at the largest size, with a loop's body counted once.
        pub const MACS: u64 = #macs;
        /// The steps of the longest schedule.
        pub const STEPS: usize = #steps;
    };
    quote!(#constants impl Model { #constants })
}

/// The name, the kernel and the settings of each step, by build and plan. Only a program that
/// observes its runs links them.
pub(super) fn steps(builds: &[Compiled]) -> TokenStream {
    let step = |Step { name, kernel, choice, .. }: &Step| {
        let config = choice.config().to_string();
        quote!([#name, #kernel, #config])
    };
    let list = |items: Vec<TokenStream>| quote!(&[#(#items),*]);
    let plan = |plan: &Plan| list(plan.steps.iter().map(step).collect());
    let all =
        list(builds.iter().map(|build| list(build.plans.iter().map(plan).collect())).collect());
    quote!({
        static STEPS: &[&[&[[&str; 3]]]] = #all;
        STEPS
    })
}

/// The steps of a build's largest plan, as a table.
pub(super) fn schedule(build: &Compiled) -> String {
    const MOST_ROWS: usize = 500;
    let steps = &build.plans[build.plans.len() - 1].steps;
    let mut table = format!("# The schedule for `{}`\n\n", build.target);
    table += "| step | layer | kernel | output | multiply-adds |\n|--:|---|---|---|--:|\n";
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
