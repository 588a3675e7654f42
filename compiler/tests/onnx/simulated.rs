//! A sample of the sweeps on a simulated AMD GPU, for which this program starts itself again.

use std::io::Write;
use std::process::Command;

use hardwire_compiler::gpu::find_toolchain;

fn sample(gpu: &str, sweeps: &str, stride: &str) {
    if let Err(error) = find_toolchain(&gpu.parse().unwrap()) {
        assert!(std::env::var_os("CI").is_none(), "{error}");
        _ = writeln!(std::io::stderr(), "skipped: {}", error.message());
        return;
    }
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tools/amd-sim/run"));
    command.arg(gpu).arg(std::env::current_exe().unwrap()).arg(sweeps);
    let command = command.env("HARDWIRE_TEST_TARGET", gpu).env("HARDWIRE_TEST_STRIDE", stride);
    let output = command.output().unwrap();
    let log = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && log.contains(&format!("test {sweeps}")), "{log}");
}

#[test]
fn every_kind_of_mistake_on_cdna() {
    sample("gfx942", "kinds::", "37");
}

#[test]
fn the_range_of_f16_on_rdna() {
    sample("gfx1100", "kinds::values_outside", "3");
}
