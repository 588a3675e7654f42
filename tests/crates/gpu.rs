//! A crate with GPU models and a build script.

use std::io::Write;
use std::process::Command;

use hardwire_compiler::gpu::find_toolchain;

use crate::user::{CHECKOUT, TARGET, UserCrate, succeed};

#[test]
fn one_binary_runs_on_either_vendors_gpu_or_on_the_processor() {
    for target in ["sm_90", "gfx942"] {
        if let Err(error) = find_toolchain(&target.parse().unwrap()) {
            assert!(std::env::var_os("CI").is_none(), "{error}");
            _ = writeln!(std::io::stderr(), "skipped: {}", error.message());
            return;
        }
    }
    let user = UserCrate::new("on-gpu");
    user.add_build_script();
    user.copy("tests/crates/gpu/program.rs", "src/main.rs");
    user.copy("tests/crates/gpu/kernels.hip", "kernels.hip");
    // rustdoc cannot compile the manual's GPU example, which needs a build script.
    let manual = include_str!("../../docs/generated.md").split("```rust,ignore\n").nth(1).unwrap();
    user.write("src/bin/manual.rs", manual.split("```").next().unwrap());
    succeed(&mut user.cargo("build"));
    if succeed(&mut Command::new(format!("{TARGET}/debug/on-gpu"))).stdout == b"there is no GPU\n" {
        _ = writeln!(std::io::stderr(), "skipped: the run on a real GPU, since there is none");
    }
    for (program, expected) in [("on-gpu", "passed on gfx942\n"), ("manual", "")] {
        let mut simulated = Command::new(format!("{CHECKOUT}/tools/amd-sim/run"));
        simulated.args(["gfx942", &format!("{TARGET}/debug/{program}")]).env_remove("OUT_DIR");
        assert_eq!(String::from_utf8_lossy(&succeed(&mut simulated).stdout), expected);
    }
}
