//! Finding a GPU's driver, and saying why there is none. The libraries here are stand-ins.

use std::process::Command;

use crate::amd::{outcome, scene, simulated};
use crate::{Outcome, Scene, assert_mentions};

const HIP: &str = "libamdhip64.so.8";

fn build_library(scene: &Scene, name: &str, source: &str, flags: &[&str]) {
    std::fs::create_dir_all(scene.path(name).parent().unwrap()).unwrap();
    std::fs::write(scene.path("library.c"), source).unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "library.c", "-o", name]).args(flags).current_dir(&scene.folder);
    assert!(compiler.status().unwrap().success());
}

/// A driver that has every function which the runtime names, each of which gives this status.
fn driver(prefix: &str, status: i32) -> String {
    let names = include_str!("../../../runtime/src/gpu/driver.rs").split('"');
    let names = names.filter(|name| name.starts_with(prefix) && !name.contains([' ', ':', '-']));
    let function = |name: &str| match name {
        "hipGetErrorString" => format!("const char* {name}(void) {{ return \"refused\"; }}\n"),
        _ => format!("int {name}(void) {{ return {status}; }}\n"),
    };
    names.map(function).collect()
}

fn devices(scene: &Scene, with: &[(&str, &str)]) -> Outcome {
    outcome(scene.command("devices").env("LD_LIBRARY_PATH", ".").envs(with.iter().copied()))
}

#[track_caller]
fn assert_refused(outcome: &Outcome, words: &[&str]) {
    assert_eq!(outcome.status, Some(2), "{outcome:#?}");
    assert_mentions(&outcome.stderr, words);
}

#[test]
fn a_library_that_lacks_a_function_or_a_dependency_is_a_broken_driver() {
    let Some(scene) = scene("wide") else { return };
    build_library(&scene, HIP, "int other(void) { return 0; }", &[]);
    assert_refused(&devices(&scene, &[("HARDWIRE_GPU", "amd")]), &["the GPU driver has no hip"]);

    build_library(&scene, "libneeded.so", "int needed(void) { return 0; }", &[]);
    let source = "int needed(void); int cuInit(void) { return needed(); }";
    build_library(&scene, "libcuda.so.1", source, &["-L.", "-lneeded"]);
    std::fs::remove_file(scene.path("libneeded.so")).unwrap();
    let words = ["libcuda.so.1 is installed, but does not load", "libneeded.so"];
    assert_refused(&devices(&scene, &[("HARDWIRE_GPU", "nvidia")]), &words);
}

#[test]
fn a_driver_that_does_not_start_is_named_before_one_that_has_no_gpu() {
    let Some(scene) = scene("wide") else { return };
    build_library(&scene, "libcuda.so.1", &driver("cu", 803), &[]);
    build_library(&scene, &format!("rocm/lib/{HIP}"), &driver("hip", 100), &[]);
    let rocm = ("ROCM_PATH", "rocm");
    assert_refused(&devices(&scene, &[rocm]), &["does not start: cuInit", "(803)"]);
    let only_amd = devices(&scene, &[rocm, ("HARDWIRE_GPU", "AMD")]);
    assert_eq!(
        (only_amd.status, only_amd.stderr.trim()),
        (Some(0), "no GPU: hipInit: refused (100)")
    );
    assert_refused(&devices(&scene, &[("HARDWIRE_GPU", "intel")]), &["one of nvidia, amd, none"]);
}

/// A graph that cannot be launched shows whether one is.
#[test]
fn graphs_are_off_on_request_and_on_the_rocm_that_is_doubted() {
    let Some(scene) = scene("wide") else { return };
    let (doubted, fails) = (("AMD_SIM_VERSION", "70226015"), ("AMD_SIM_FAIL", "hipGraphLaunch"));
    for (with, status) in [
        (&[fails][..], 2),
        (&[fails, ("HARDWIRE_GRAPHS", "off")], 0),
        (&[fails, doubted], 0),
        (&[fails, doubted, ("HARDWIRE_GRAPHS", "on")], 2),
    ] {
        let outcome = simulated(&scene, "gfx942", "verify wide --target gfx942", with);
        assert_eq!(outcome.status, Some(status), "{with:?}: {outcome:#?}");
    }
}
