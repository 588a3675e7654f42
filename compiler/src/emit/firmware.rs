//! A microcontroller's machine code, and the calls that a program's steps make of it.

use proc_macro2::{Literal, TokenStream};
use quote::quote;

use super::cpu;
use crate::Compiled;
use crate::error::{Result, refusal};

/// The function `step` and the items that it needs, if the build has machine code. `weights` is a `&'static [u8]`.
pub(super) fn routines(build: &Compiled, weights: &TokenStream) -> Option<TokenStream> {
    let code = build.machine_code()?;
    let (bytes, entry, fast_bytes) = (code.bytes(), code.entry(), code.fast_bytes);
    let words =
        bytes.as_chunks().0.iter().map(|&word| Literal::u32_unsuffixed(u32::from_le_bytes(word)));
    let count = bytes.len() / 4;
    let fast = if fast_bytes == 0 {
        quote!(::core::ptr::null_mut())
    } else {
        quote!({
            #[unsafe(link_section = ".bss.hardwire_fast")]
            static FAST: hw::cpu::FastRam<#fast_bytes> = hw::cpu::FastRam::new();
            FAST.start()
        })
    };
    let natives = build.code.custom_calls.iter().map(|it| it.native.unwrap_or_default());
    let (call_count, offsets) = (natives.len(), natives.clone().map(|it| it.calls));
    let takers = natives.clone().enumerate().filter(|it| it.1.takes).map(|it| it.0);
    let releasers = natives.enumerate().filter(|it| it.1.releases).map(|it| it.0);
    Some(quote! {
        #[unsafe(link_section = ".text.hardwire")]
        static CODE: [u32; #count] = [#(#words),*];
        static TURN: hw::cpu::Turn = hw::cpu::Turn::new();
        static ROUTINES: hw::cpu::Routines = hw::cpu::Routines {
            code: CODE.as_ptr(),
            entry: #entry,
            weights: (#weights).as_ptr(),
            fast: #fast,
        };
        /// Makes the custom call with this index.
        #[inline(never)]
        unsafe fn step(arena: *mut u8, call: usize) {
            static CALLS: [usize; #call_count] = [#(#offsets),*];
            if false #(|| call == #takers)* { TURN.take() }
            unsafe { ROUTINES.run(arena, CALLS[call]) };
            if false #(|| call == #releasers)* { TURN.release() }
        }
    })
}

/// Rust that defines `static BUILD: hardwire_runtime::cpu::Build`, with a build's weights, kernels
/// and machine code. Its crate needs `hardwire-runtime`, `-program`, and `-kernels` with `cpu`.
pub fn firmware_build(build: &Compiled) -> Result<String> {
    if let Some(call) = build.code.custom_calls.iter().find(|it| it.native.is_none()) {
        let message = format!("the custom operator `{}` has no function here", call.op.name);
        return Err(refusal(message, "it runs only in the program that declares it"));
    }
    let (length, literal) = (build.weights.len(), Literal::byte_string(&build.weights));
    let expression = cpu::linked(build, &quote!(&WEIGHTS.0), Vec::new());
    let source = quote! {
        #[allow(dead_code, unused_imports, unused_unsafe)]
        static BUILD: hardwire_runtime::cpu::Build = {
            mod hw {
                pub use hardwire_kernels::cpu::{Function, Kernel};
                pub use hardwire_kernels::targets::{Probe, Processor};
                pub use hardwire_program as program;
                pub use hardwire_runtime::cpu;
            }
            #[repr(C, align(64))]
            struct Aligned([u8; #length]);
            static WEIGHTS: Aligned = Aligned(*#literal);
            #expression
        };
    };
    Ok(source.to_string())
}
