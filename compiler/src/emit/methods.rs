//! The names of the methods that run an entry.

use proc_macro2::Ident;
use quote::format_ident;

use super::ports::Ports;
use crate::declared::{TAKEN, refusal};

/// `forward` has `run`, `run_with` and so on, and an entry `decode` has `decode` and `decode_with`.
pub(super) struct Methods {
    pub run: Ident,
    pub with: Ident,
    pub in_place: Ident,
    pub observed: Ident,
    pub slices: Ident,
    pub submit: Ident,
    pub on_device: Ident,
    pub submit_on_device: Ident,
}

impl Methods {
    pub fn of(entry: Option<&Ident>) -> Self {
        let run = entry.cloned().unwrap_or_else(|| format_ident!("run"));
        let submit =
            entry.map_or_else(|| format_ident!("submit"), |it| format_ident!("submit_{}", it));
        Self {
            with: format_ident!("{}_with", run),
            in_place: format_ident!("{}_in_place", run),
            observed: format_ident!("{}_observed", run),
            slices: format_ident!("{}_slices", run),
            on_device: format_ident!("{}_on_device", run),
            submit_on_device: format_ident!("{}_on_device", submit),
            run,
            submit,
        }
    }

    fn all(&self) -> [&Ident; 8] {
        let Self { run, with, in_place, observed, slices, submit, on_device, submit_on_device } =
            self;
        [run, with, in_place, observed, slices, submit, on_device, submit_on_device]
    }
}

/// Refuses an entry whose methods would take a name that is in use.
pub(super) fn check(entries: &[Ports]) -> syn::Result<()> {
    let mut taken: Vec<String> = TAKEN.split(' ').map(String::from).collect();
    for ports in entries {
        for name in ports.methods.all().map(Ident::to_string) {
            if taken.contains(&name) || name.starts_with("__") {
                let message = format!("the generated model already has a `{name}`");
                let error = refusal(message, "give this entry another name");
                return Err(ports.model.declaration.module.error_at(&ports.entry.name, &error));
            }
            taken.push(name);
        }
    }
    Ok(())
}
