//! The command on simulated AMD GPUs, and on HIP's real library without one.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use hardwire_compiler::{Target, gpu};
use serde_json::Value;

use crate::{Outcome, Scene, assert_mentions};

fn skip(why: &str) {
    assert!(std::env::var_os("CI").is_none(), "{why}");
    _ = writeln!(std::io::stderr(), "skipped: {why}");
}

/// A scene, if there is also a compiler for AMD's GPUs.
pub fn scene(name: &str) -> Option<Scene> {
    let toolchain = gpu::find_toolchain(&"gfx942".parse().unwrap());
    toolchain.inspect_err(|error| skip(error.message())).ok().and_then(|()| Scene::new(name))
}

pub fn outcome(command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    Outcome { status: output.status.code(), stdout, stderr }
}

/// Runs the command on these GPUs, with more variables. A leak makes its status 70.
pub fn simulated(scene: &Scene, gpus: &str, arguments: &str, with: &[(&str, &str)]) -> Outcome {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tools/amd-sim/run"));
    command.args([gpus, env!("CARGO_BIN_EXE_hardwire")]).args(arguments.split_whitespace());
    outcome(command.current_dir(&scene.folder).env("AMD_SIM_LEAKS", "1").envs(with.iter().copied()))
}

#[test]
fn a_transformer_verifies_on_every_target_with_matrix_cores_and_no_spills() {
    let Some(scene) = scene("transformer") else { return };
    for gpu in Target::all().map(|it| it.name()).filter(|name| name.starts_with("gfx")) {
        let run = |command: &str| {
            let arguments = format!("{command} transformer --target {gpu} --precision f16");
            let outcome = simulated(&scene, gpu, &arguments, &[]);
            assert_eq!(outcome.status, Some(0), "{arguments}: {outcome:#?}");
            outcome.stdout
        };
        assert_mentions(&run("verify"), &["1 passed, 0 failed"]);
        let report: Value = run(&format!("inspect --json --kernels {gpu}")).parse().unwrap();
        let mut on_cores = Vec::new();
        for (at, step) in report["steps"].as_array().unwrap().iter().enumerate() {
            assert!(step["spilled_registers"] == 0 && step["scratch_bytes"] == 0, "{step}");
            assert!(step["registers"].as_u64() > Some(1), "{step}");
            let mut disassembler = Command::new("llvm-objdump-22");
            disassembler.arg("-d").arg(scene.path(&format!("{gpu}/step_{at}.elf")));
            let instruction = if gpu.starts_with("gfx9") { "v_mfma_" } else { "v_wmma_" };
            if outcome(&mut disassembler).stdout.contains(instruction) {
                assert!(step["shared_bytes"].as_u64() > Some(2048), "{step}");
                on_cores.push(step["kernel"].as_str().unwrap());
            }
        }
        assert_eq!(on_cores, ["product", "flash_attention", "product", "product", "product"]);
    }
}

#[test]
fn inspect_shows_flags_always_and_registers_if_there_is_a_compiler() {
    let Some(scene) = scene("wide") else { return };
    let arguments = "inspect wide --target gfx942 --config stages=1 --config tile=32x32";
    let shown = simulated(&scene, "none", arguments, &[]).stdout;
    // Two factors of 32 rows, each of 256 bytes and 16 of padding.
    assert_mentions(&shown, &["addressing=buffer", "registers", "LDS", "17.0 KiB"]);
    let bare = simulated(&scene, "none", arguments, &[("HARDWIRE_CLANG", "/nowhere")]);
    assert_eq!(bare.status, Some(0));
    assert!(bare.stdout.contains("addressing=buffer") && !bare.stdout.contains("LDS"));
    assert_mentions(&bare.stderr, &["not shown", "HARDWIRE_CLANG is /nowhere"]);
    assert_mentions(&scene.expect(2, "inspect wide --kernels out").stderr, &["no GPU kernels"]);
}

#[test]
fn devices_lists_each_gpu() {
    let Some(scene) = scene("wide") else { return };
    let listed: Value =
        simulated(&scene, "gfx90a,gfx1201", "devices --json", &[]).stdout.parse().unwrap();
    let facts = |at: usize| (listed[at]["architecture"].as_str(), listed[at]["warp_size"].as_u64());
    assert_eq!([facts(0), facts(1)], [(Some("gfx90a"), Some(64)), (Some("gfx1201"), Some(32))]);
    assert_mentions(&simulated(&scene, "gfx950", "devices", &[]).stdout, &["gfx950", "163840"]);
    let none = simulated(&scene, "none", "devices --json", &[]);
    assert_eq!((none.status, none.stdout.trim()), (Some(0), "[]"));
    assert_mentions(&none.stderr, &["no ROCm-capable device is detected (100)"]);
}

#[test]
fn each_way_that_a_gpu_fails_is_a_message_and_leaks_nothing() {
    let Some(scene) = scene("wide") else { return };
    for (gpus, with, words) in [
        ("none", None, "no GPU: hipInit: no ROCm-capable device is detected (100)"),
        ("gfx1100", None, "this GPU is gfx1100, but the model is built for gfx942"),
        ("gfx942", Some(("AMD_SIM_MEMORY", "30000")), "hipMalloc: out of memory (2)"),
        ("gfx942", Some(("AMD_SIM_FAIL", "hipModuleLaunchKernel:2")), "launch failure (719)"),
        ("gfx942", Some(("AMD_SIM_FAIL", "hipGraphLaunch")), "hipGraphLaunch: unspecified"),
    ] {
        let outcome = simulated(&scene, gpus, "verify wide --target gfx942", with.as_slice());
        assert_eq!(outcome.status, Some(2), "{outcome:#?}");
        assert_mentions(&outcome.stderr, &[words]);
    }
}

/// The library is asked for a device only once every function has been found in it.
#[test]
fn the_real_library_has_every_function_and_no_device() {
    let devices = outcome(Command::new(env!("CARGO_BIN_EXE_hardwire")).arg("devices"));
    if devices.stderr.contains("no GPU driver was found") {
        return skip("libamdhip64 is not installed");
    } else if !devices.stdout.is_empty() {
        _ = writeln!(std::io::stderr(), "skipped: this machine has a GPU");
        return;
    }
    assert_eq!(devices.status, Some(0));
    assert!(devices.stderr.starts_with("no GPU: hipInit: hipError"), "{devices:#?}");
}

#[test]
fn the_driver_table_agrees_with_the_real_headers() {
    let Some(python) = std::env::var_os("HARDWIRE_PYTHON") else {
        return skip("there is no Python");
    };
    let has_hip = |root: &&str| Path::new(root).join("include/hip/hip_runtime_api.h").exists();
    let Some(root) = ["/opt/rocm", "/usr"].into_iter().find(has_hip) else {
        return skip("HIP's headers are not installed");
    };
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../tools/amd-sim/check_driver.py");
    let checked =
        outcome(Command::new(python).args([script, env!("CARGO_BIN_EXE_hardwire"), root]));
    assert_eq!(checked.status, Some(0), "{checked:#?}");
}
