//! Hands the target's facts to the macro and, for GPUs, compiles the kernels that no model changes.

use std::path::PathBuf;
use std::{env, fs, io};

/// What the macro asks about the target, and about this crate.
const FACTS: [&str; 6] =
    ["target_arch", "target_feature", "target_os", "target_vendor", "target_endian", "feature"];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    let mut facts = Vec::new();
    for name in FACTS {
        let values = env::var(format!("CARGO_CFG_{}", name.to_uppercase())).unwrap_or_default();
        facts.extend(values.split(',').map(|value| format!("{name}={value}")));
    }
    facts.push(format!("triple={}", env::var("TARGET").unwrap_or_default()));
    let facts = facts.join(" ");
    let definition = format!(
        "#[doc(hidden)]
        #[macro_export]
        macro_rules! __with_platform {{
            ($($call:tt)*) => {{
                $crate::__private::compile! {{ [$crate] {facts:?} {folder:?} $($call)* }}
            }};
        }}"
    );
    fs::write(folder.join("platform.rs"), definition)?;

    #[cfg(feature = "gpu")]
    {
        for variable in hardwire_compiler::gpu::TOOLCHAIN_VARIABLES {
            println!("cargo::rerun-if-env-changed={variable}");
        }
        fs::write(folder.join("support.hwobj"), hardwire_compiler::gpu::support_objects())?;
    }
    Ok(())
}
