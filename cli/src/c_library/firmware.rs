//! Libraries for microcontrollers, which need no heap, no libc and no `std`.

use hardwire_compiler::{Compiled, DType, Error, Result, Target, emit};
use hardwire_kernels::targets::{Core, Instructions};
use hardwire_loader::c::firmware;
use hardwire_loader::{Entry, Plan, Port};
use hardwire_program::Block;

use super::cargo::{self, Library};
use super::{Described, LibraryArgs, header, seal};

const FUNCTIONS: &str = "describe entries create run input invoke output select resize output_shape \
                         reset self_test destroy last_error";

/// The Rust target to build for, if it has no operating system.
pub(super) fn triple<'a>(target: &Target, args: &'a LibraryArgs) -> Result<Option<&'a str>> {
    let core = target.core();
    let is_bare = |triple: &&str| triple.split('-').any(|part| part == "none");
    let Some(triple) = args.triple.as_deref().or(core.map(|it| it.triple)).filter(is_bare) else {
        return Ok(None);
    };
    let refuse = |message, help: String| Err(Error::new(message).with_help(help));
    match core {
        _ if !triple.starts_with("thumb") && !triple.starts_with("riscv32") => refuse(
            format!("there are no C libraries for {triple}"),
            "those for bare metal are for Cortex-M and 32-bit RISC-V".into(),
        ),
        Some(core) if !core.suits(triple) => refuse(
            format!("{triple} cannot hold code for {target}"),
            format!("use --triple {}, or another --target", core.triple),
        ),
        None if target.to_string() != "portable" => refuse(
            format!("{triple} cannot hold code for {target}"),
            "name its core, as in --target cortex-m4, or use --target portable".into(),
        ),
        _ => Ok(Some(triple)),
    }
}

/// The header and the static library.
pub(super) fn build(
    model: &Described<'_>,
    compiled: &Compiled,
    triple: &str,
    args: &LibraryArgs,
) -> Result<(String, Library)> {
    let Described { name, plan, .. } = *model;
    let needs = needs(compiled.target.core(), triple);
    let abi = Vec::from_iter(needs.iter().map(|it| it.0)).join("_");
    let create = format!("{name}_create_for_{abi}");
    let dimensions = plan.entries().iter().map(|entry| entry.dimensions.len()).sum();
    let has_plain_ports = |Entry { inputs, outputs, .. }: &Entry| {
        inputs.iter().all(|it| it.dtype != DType::Bool)
            && outputs.iter().all(|it| it.length_of.is_none())
    };
    let is_plain = dimensions == 0 && plan.entries().iter().all(has_plain_ports);
    let source = format!(
        "#![no_std]\n{}\nhardwire_loader::export_firmware!({name:?}, {create:?}, {dimensions}, {is_plain}, {});\n",
        emit::firmware_build(compiled)?,
        library(plan, compiled),
    );
    let built = cargo::build(name, &[("lib.rs", source.as_bytes())], Some(triple), args);
    let help = format!("it needs that Rust target: rustup target add {triple}");
    let (file, archive) = built.map_err(|error| error.with_help(help))?.remove(0);
    let exports = FUNCTIONS.split(' ').map(|function| format!("{name}_{function}"));
    let sealed = seal::seal(&archive, name, &Vec::from_iter(exports.chain([create.clone()])))
        .map_err(|error| Error::new(format!("cannot read what cargo built: {error}")))?;

    let suits = Vec::from_iter(needs.iter().map(|it| it.1)).join(" \\\n    && ");
    let upper = name.to_uppercase();
    let stack = compiled.stack_bytes().map(|bytes| {
        let bytes = bytes + INTERFACE_STACK;
        format!("/* The most stack that a run takes. */\n#define {upper}_STACK_BYTES {bytes}\n\n")
    });
    let preface = format!(
        "/* The library is for {triple}. Firmware for another core or float ABI does not link. */\n\
         #if {suits}\n#define {name}_create {create}\n\
         #else\n#define {name}_create {name}_needs_{abi}\n#endif\n\n{}",
        stack.unwrap_or_default()
    );
    let memory = firmware::memory_bytes(compiled.arena_bytes(), dimensions);
    Ok((header::of_firmware(model, memory, &preface), (file, sealed)))
}

/// An allowance for the frames of `NAME_run`, above the runtime's.
const INTERFACE_STACK: usize = 384;

/// What the code takes for granted: a word for each thing, and how a C compiler says that it holds.
fn needs(core: Option<Core>, triple: &str) -> Vec<(&'static str, &'static str)> {
    let architecture = triple.split('-').next().unwrap_or_default();
    let only = |needs: &[(bool, &'static str, &'static str)]| {
        Vec::from_iter(needs.iter().filter(|it| it.0).map(|it| (it.1, it.2)))
    };
    if let Some(letters) = architecture.strip_prefix("riscv32") {
        let has = |letter| letters.contains(letter);
        return only(&[
            (true, "rv32", "defined(__riscv) && __riscv_xlen == 32"),
            (has('m'), "m", "defined(__riscv_mul) && defined(__riscv_div)"),
            (has('a'), "a", "defined(__riscv_atomic)"),
            (has('c'), "c", "defined(__riscv_compressed)"),
            (has('f'), "single_float", "defined(__riscv_float_abi_single)"),
            (!has('f'), "soft_float", "defined(__riscv_float_abi_soft)"),
        ]);
    }
    let uses = |instructions| core.is_some_and(|core| core.instructions == instructions);
    let (is_hard, helium) = (triple.ends_with("hf"), uses(Instructions::Helium));
    let is_v8 = architecture.starts_with("thumbv8");
    let dsp = architecture == "thumbv7em" || helium || uses(Instructions::Dsp);
    only(&[
        (true, "cortex_m", "defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'"),
        (is_v8, "v8", "__ARM_ARCH >= 8"),
        (
            !matches!(architecture, "thumbv6m" | "thumbv8m.base"),
            "thumb2",
            "__ARM_ARCH_ISA_THUMB == 2",
        ),
        (dsp, "dsp", "defined(__ARM_FEATURE_DSP)"),
        (helium, "helium", "defined(__ARM_FEATURE_MVE)"),
        (is_hard, "hard_float", "defined(__ARM_PCS_VFP) && defined(__ARM_FP)"),
        (!is_hard, "soft_float", "!defined(__ARM_PCS_VFP)"),
    ])
}

/// The Rust of a `Library`.
fn library(plan: &Plan, compiled: &Compiled) -> String {
    let text = |text: &str| format!("c{:?}", text.replace('\0', "\u{fffd}"));
    let list = |count: &str, items: &str, all: Vec<String>| {
        format!("{count}_count: {}, {items}: [{}].as_ptr()", all.len(), all.join(", "))
    };
    let port = |port @ Port { name, dtype, shape, .. }: &Port| {
        format!(
            "PortInfo {{ name: {}.as_ptr(), dtype: {}.as_ptr(), rank: {}, shape: {shape:?}.as_ptr(), \
             bytes: {}, length_of: {} }}",
            text(name),
            text(dtype.name()),
            shape.len(),
            port.bytes(),
            port.length_of.map_or(-1, |index| index as isize),
        )
    };
    let entry = |Entry { name, inputs, outputs, dimensions, .. }: &Entry| {
        let dimensions = dimensions.iter().map(|name| text(name) + ".as_ptr()").collect();
        format!(
            "EntryInfo {{ name: {}.as_ptr(), {}, {}, {} }}",
            text(name),
            list("input", "inputs", inputs.iter().map(port).collect()),
            list("output", "outputs", outputs.iter().map(port).collect()),
            list("dimension", "dimensions", dimensions),
        )
    };
    let entries = Vec::from_iter(plan.entries().iter().map(entry)).join(", ");
    let program = compiled.program();
    let side = |block: &Block| {
        let place = |port: &hardwire_program::Port| {
            let (align, elements) =
                (port.dtype.get().size(), program.list(port.shape).iter().product::<usize>());
            firmware::Place { offset: block.offset + port.offset, bytes: align * elements, align }
        };
        format!("&{:?}", Vec::from_iter(program.list(block.ports).iter().map(place)))
    };
    let first = program.entries().map(|entry| &program.schedules()[entry.schedules[0]]);
    let places = first.map(|it| format!("[{}, {}]", side(&it.inputs), side(&it.outputs)));
    format!(
        "firmware::Library {{ build: &BUILD, target: {}, entries: &[{entries}], places: &[{}], \
         has_fast_ram: {} }}",
        text(plan.target()),
        Vec::from_iter(places).join(", "),
        compiled.fast_ram_bytes() > 0,
    )
}
