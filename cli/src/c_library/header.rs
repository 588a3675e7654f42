//! The header of a library.

use std::fmt::Write;

use hardwire_loader::c::{
    EMBEDDED_HEADER, FIRMWARE_HEADER, LOADER_HEADER, MODEL_HEADER, TYPES_HEADER,
};
use hardwire_loader::{Port, c};

use super::Described;

const HOSTED: &str = "With the static library on Linux, link -lm -lpthread -ldl.";

pub(super) fn of_plan(model: &Described<'_>) -> String {
    frame(model.name, HOSTED, &body(model, c::memory_bytes(model.plan)))
}

pub(super) fn of_firmware(model: &Described<'_>, memory_bytes: usize, preface: &str) -> String {
    let (body, own) = (body(model, memory_bytes), FIRMWARE_HEADER.replace("PREFIX", model.name));
    frame(model.name, "The library needs no other.", &format!("{preface}{body}\n{own}"))
}

fn body(model: &Described<'_>, memory_bytes: usize) -> String {
    let (upper, plan) = (model.name.to_uppercase(), model.plan);
    let mut body = format!(
        "/* The memory of one model, which is built for {}. */\n\
         #define {upper}_MEMORY_BYTES {memory_bytes}\n",
        quoted(plan.target()),
    );
    body += &ports(&upper, model, 0);
    _ = writeln!(body, "\n#define {upper}_ENTRY_COUNT {}", plan.entries().len());
    for (index, entry) in plan.entries().iter().enumerate() {
        let prefix = format!("{upper}_ENTRY_{index}");
        _ = writeln!(body, "\n#define {prefix}_NAME {}", quoted(&entry.name));
        body.extend((plan.entries().len() > 1).then(|| ports(&prefix, model, index)));
    }
    format!("{body}\n{}", EMBEDDED_HEADER.replace("PREFIX", model.name))
}

/// The macros that describe an entry.
fn ports(prefix: &str, model: &Described<'_>, at: usize) -> String {
    let (entry, mut body) = (&model.plan.entries()[at], String::new());
    for (index, name) in entry.dimensions.iter().enumerate() {
        _ = writeln!(body, "#define {prefix}_DIMENSION_{index}_NAME {}", quoted(name));
    }
    for (kind, ports) in [("INPUT", &entry.inputs), ("OUTPUT", &entry.outputs)] {
        _ = writeln!(body, "\n#define {prefix}_{kind}_COUNT {}", ports.len());
        for (index, port @ Port { name, dtype, shape, .. }) in ports.iter().enumerate() {
            let (port_name, bytes) = (format!("{prefix}_{kind}_{index}"), port.bytes());
            _ = writeln!(body, "#define {port_name}_NAME {} /* {dtype}{shape:?} */", quoted(name));
            _ = writeln!(body, "#define {port_name}_ELEMENTS {}", bytes / dtype.size());
            _ = writeln!(body, "#define {port_name}_BYTES {bytes}");
            if let Some((scale, zero)) = model.network.scale_of(at, kind == "INPUT", name) {
                _ = writeln!(body, "#define {port_name}_SCALE {scale:?}f");
                _ = writeln!(body, "#define {port_name}_ZERO_POINT ({zero})");
            }
        }
    }
    body
}

pub(super) fn of_loader() -> String {
    frame("hardwire", HOSTED, LOADER_HEADER)
}

fn frame(name: &str, note: &str, body: &str) -> String {
    let (guard, version) = (name.to_uppercase(), env!("CARGO_PKG_VERSION"));
    let indent = " ".repeat("hardwire_status _run(".len() + name.len());
    let old_indent = " ".repeat("hardwire_status PREFIX_run(".len());
    let functions = MODEL_HEADER.replace(&old_indent, &indent).replace("PREFIX", name);
    format!(
        "/* Made by Hardwire {version}. {note} */\n\
         #ifndef HARDWIRE_LIBRARY_{guard}\n#define HARDWIRE_LIBRARY_{guard}\n\n\
         #include <stddef.h>\n\n#ifdef __cplusplus\nextern \"C\" {{\n#endif\n\n\
         {TYPES_HEADER}\n{body}\n{functions}\n\
         #ifdef __cplusplus\n}}\n#endif\n\n#endif\n"
    )
}

/// A string literal that is inert in a comment too: all but the plainest characters are in octal.
fn quoted(text: &str) -> String {
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b" _.:-".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", text.replace('\0', "\u{fffd}").bytes().map(escape).collect::<String>())
}
