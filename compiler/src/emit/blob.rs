//! Puts bytes into the user's binary.
//!
//! A few go in as a literal. For many, rustc would take minutes and gigabytes, so the assembler
//! reads them from a file. The file is named after its contents: an incremental build assembles
//! again only what has changed in the source.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use proc_macro2::{Literal, TokenStream};
use quote::{format_ident, quote};

use super::Model;
use super::platform::Platform;
use crate::Compiled;
use crate::declared::refusal;
use crate::files::{fingerprint, write_atomically};

/// The most bytes that go in as a literal.
const MAX_LITERAL_BYTES: usize = 256 << 10;
/// Code reaches its data by 32-bit offsets, and the rest of the program needs some of that room.
const MAX_BYTES: usize = 1900 << 20;
/// After this long, no build can still need a file that was made with other arguments.
const ABANDONED: Duration = Duration::from_secs(3600);

/// Items for the module, and an expression of type `&'static [u8]` that a `static` may hold.
pub(super) struct Blob {
    pub items: TokenStream,
    pub bytes: TokenStream,
}

/// A build's weights, which have no items if another build holds them.
pub(super) fn weights(model: &Model, build: &Compiled) -> syn::Result<Blob> {
    let owner = model.owner_of_weights(build);
    let role = format!("weights_{}", owner.target).replace('-', "_");
    let Blob { items, bytes } = embed(model, &role, &owner.weights)?;
    if owner.target == build.target {
        return Ok(Blob { items, bytes });
    }
    let length = if is_editor() { 0 } else { build.weights.len() };
    Ok(Blob { items: quote!(), bytes: quote!((#bytes).first_chunk::<#length>().unwrap()) })
}

/// Embeds bytes at an alignment of 64. `role` tells a model's blobs apart, and is an identifier.
pub(super) fn embed(model: &Model, role: &str, bytes: &[u8]) -> syn::Result<Blob> {
    let name = format_ident!("__{}", role.to_uppercase());
    if bytes.len() > MAX_BYTES {
        let (needed, limit) = (bytes.len() >> 20, MAX_BYTES >> 20);
        let message = format!("the weights take {needed} MiB, but a binary can hold {limit} MiB");
        let help = "lower the `precision`, or save a plan with `hardwire build` and load that";
        return Err(model.error(&refusal(message, help)));
    }
    let bytes = if is_editor() { &[] } else { bytes };
    let (length, format) = (bytes.len(), Format::of(model.platform));
    let Some(format) = format.filter(|_| length > MAX_LITERAL_BYTES) else {
        let literal = Literal::byte_string(bytes);
        let items = quote!(static #name: hw::Aligned<#length> = hw::Aligned(*#literal););
        return Ok(Blob { items, bytes: quote!(&#name.0) });
    };
    let symbol = format!("hardwire_{:016x}_{length:x}", fingerprint(bytes));
    let path = store(model, role, &symbol, bytes).map_err(|error| model.error(&error))?;
    let assembly = format.assembly(&symbol, &path);
    let items = quote! {
        ::core::arch::global_asm!(#assembly, options(raw));
        unsafe extern "C" {
            #[link_name = #symbol]
            safe static #name: [u8; #length];
        }
    };
    Ok(Blob { items, bytes: quote!(&#name) })
}

/// An editor expands the macro on each keystroke, and never runs the result.
pub(super) fn is_editor() -> bool {
    let program = std::env::current_exe().unwrap_or_default();
    program.file_name().is_some_and(|name| name.to_string_lossy().starts_with("rust-analyzer"))
}

/// Writes the file, and deletes the model's older ones.
fn store(model: &Model, role: &str, symbol: &str, bytes: &[u8]) -> crate::Result<PathBuf> {
    /// Two modules of one name can stand in different functions of a file.
    static IN_THIS_CRATE: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

    let (folder, module) = (&model.platform.scratch, &model.declaration.module.name);
    let hash = |text: String| format!("{:016x}-", fingerprint(text.as_bytes()));
    let crate_name = std::env::var("CARGO_CRATE_NAME").unwrap_or_default();
    let place = (&model.platform.crate_root, crate_name, module.span().file());
    let family = hash(format!("{place:?} {module} {role}"));
    // A library and its tests are built at once, and `cfg` can give them different arguments.
    let is_test = std::env::args_os().any(|argument| argument == "--test");
    let variant = family.clone() + &hash(format!("{} {is_test}", model.arguments));
    let path = folder.join(format!("{variant}{symbol}.bin"));
    if !crate::files::map(&path).is_ok_and(|stored| stored == bytes) {
        write_atomically(&path, bytes)?;
    }
    let mut in_use = IN_THIS_CRATE.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    in_use.insert(path.clone());
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        let is_old =
            name.starts_with(&variant) || name.starts_with(&family) && age() > Some(ABANDONED);
        if is_old && !in_use.contains(&entry.path()) {
            // Another build may have deleted it first.
            _ = std::fs::remove_file(entry.path());
        }
    }
    Ok(path)
}

/// The formats of object files.
#[derive(Clone, Copy)]
enum Format {
    Elf,
    MachO,
    Coff,
}

impl Format {
    /// The target's, if stable Rust has an assembler for it.
    fn of(platform: &Platform) -> Option<Self> {
        let is_any = |name, values: &[&str]| values.iter().any(|value| platform.has(name, value));
        let assembles = is_any("target_arch", &["x86_64", "aarch64", "arm", "riscv32", "riscv64"]);
        assembles.then(|| match () {
            () if platform.has("target_vendor", "apple") => Self::MachO,
            () if is_any("target_os", &["windows", "uefi", "cygwin"]) => Self::Coff,
            () => Self::Elf,
        })
    }

    /// Equal blobs have one symbol, which the assembler and the linker each keep once.
    fn assembly(self, symbol: &str, path: &Path) -> String {
        let escape = |&byte: &u8| match byte {
            b'"' | b'\\' | ..b' ' | 0x7f.. => format!("\\{byte:03o}"),
            _ => char::from(byte).to_string(),
        };
        let path: String = path.as_os_str().as_encoded_bytes().iter().map(escape).collect();
        let label = if let Self::MachO = self { format!("_{symbol}") } else { symbol.to_owned() };
        let (enter, leave) = match self {
            Self::Elf => (
                format!(
                    ".pushsection .rodata.{label},\"aG\",%progbits,{label},comdat\n.weak {label}"
                ),
                ".popsection",
            ),
            Self::MachO => (
                format!(".pushsection __TEXT,__const\n.globl {label}\n.weak_definition {label}"),
                ".popsection",
            ),
            Self::Coff => {
                (format!(".section .rdata,\"dr\",discard,{label}\n.globl {label}"), ".text")
            }
        };
        format!(
            ".ifndef {label}\n{enter}\n.balign 64\n{label}:\n.incbin \"{path}\"\n{leave}\n.endif"
        )
    }
}
