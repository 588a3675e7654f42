//! Running tests on simulated AMD GPUs, by starting this program again under `tools/amd-sim/run`.

use std::process::Command;

use crate::harness::has_compiler;

/// Whether this process is one that [`simulate`] started.
pub fn is_simulated() -> bool {
    std::env::var_os("AMD_SIM_GPU").is_some()
}

/// Runs the tests whose names hold these words on these GPUs. They must pass and leak nothing.
#[track_caller]
pub fn simulate(gpus: &str, tests: &[&str]) {
    if is_simulated() || !has_compiler(&"gfx942".parse().unwrap()) {
        return;
    }
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tools/amd-sim/run"));
    command.arg(gpus).arg(std::env::current_exe().unwrap()).args(tests);
    command.args(["--include-ignored", "--test-threads", "1"]).env("AMD_SIM_LEAKS", "1");
    let output = command.output().unwrap();
    let log = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    let ran = tests.iter().all(|test| log.contains(&format!("test {test}")));
    assert!(output.status.success() && ran && !log.contains("skipped:"), "{log}");
}

/// Declares a test for each of these GPUs, which runs the other tests there.
macro_rules! on {
    ($($name:ident: $($gpu:ident)* => $tests:expr;)*) => {$(
        mod $name {$(
            #[test]
            fn $gpu() {
                super::simulate(stringify!($gpu), &$tests);
            }
        )*}
    )*};
}

on! {
    every_family: gfx942 gfx1100 => ["coverage::", "control::"];
    few_rows: gfx942 gfx1100 => ["thin::run_small", "decoding::run_small"];
    fused_moves: gfx942 gfx1100 => ["fusion::run_small"];
    every_flag: gfx942 gfx1100 => ["flags::each_changes"];
    every_extreme: gfx90a gfx1100 => ["extremes::"];
    every_core: gfx90a gfx942 gfx950 gfx1100 gfx1151 gfx1201 => ["cores::run_"];
}

#[test]
fn the_device_api_and_every_way_to_run() {
    simulate("gfx942,gfx1100", &["api::", "ways::", "transfers::"]);
}

#[test]
fn a_driver_that_fails() {
    simulate("gfx942,gfx942,gfx1151", &["injected::"]);
}
