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
    user.copy("tests/counting/mod.rs", "src/counting.rs");
    user.copy("tests/crates/gpu/kernels.hip", "kernels.hip");
    // rustdoc cannot compile the manual's GPU example, which needs a build script.
    let manual = include_str!("../../docs/generated.md").split("```rust,ignore\n").nth(1).unwrap();
    user.write("src/bin/manual.rs", manual.split("```").next().unwrap());
    succeed(&mut user.cargo("build"));
    let mut on_cpu = Command::new(format!("{TARGET}/debug/on-gpu"));
    assert_eq!(succeed(on_cpu.env("HARDWIRE_GPU", "none")).stdout, b"there is no GPU\n");
    let simulated = |program: &str| {
        let mut command = Command::new(format!("{CHECKOUT}/tools/amd-sim/run"));
        command.args(["gfx942", &format!("{TARGET}/debug/{program}")]).env_remove("OUT_DIR");
        command
    };
    succeed(&mut simulated("manual"));
    for graphs in ["on", "off"] {
        let output = succeed(simulated("on-gpu").env("HARDWIRE_GRAPHS", graphs));
        assert_eq!(output.stdout, b"passed on gfx942\n");
    }
    // The processor must not stand in for a GPU whose driver is broken.
    let broken = simulated("on-gpu").env("AMD_SIM_FAIL", "hipInit").output().unwrap();
    assert!(
        broken.stdout.is_empty()
            && String::from_utf8_lossy(&broken.stderr).contains("BrokenDriver")
    );
}
