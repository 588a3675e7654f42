//! NVIDIA's generations: which code each runs, and that each one's compiles.

use std::collections::BTreeSet;
use std::process::Command;

use hardwire_compiler::Precision::{BF16, F16};
use hardwire_compiler::{Config, Instance, Target};
use hardwire_kernels::hip::{Object, objects};
use hardwire_kernels::targets::{Gpu, Vendor};

use crate::harness::has_compiler;
use crate::{cases, cores, decoding, hopper, thin};

fn nvidia() -> impl Iterator<Item = &'static Gpu> {
    Gpu::ALL.iter().filter(|gpu| gpu.vendor == Vendor::Nvidia)
}

#[test]
fn a_gpu_takes_the_newest_build_that_it_can_run() {
    let taken = |found, built: &[&str]| {
        Gpu::nearest(found, built.iter().filter_map(|name| Gpu::named(name))).map(|it| it.name)
    };
    assert_eq!(taken("sm_90", &["sm_80", "sm_90", "sm_100"]), Some("sm_90"));
    assert_eq!(taken("sm_90", &["sm_75", "sm_80", "sm_100"]), Some("sm_80"));
    assert_eq!(taken("sm_120", &["sm_86", "sm_90", "gfx1201"]), Some("sm_86"));
    assert_eq!(taken("sm_100", &["sm_90"]), None);
    assert_eq!(taken("sm_75", &["sm_80"]), None);
    assert_eq!(taken("gfx950", &["gfx942", "sm_75"]), None);
    let best = |found| Gpu::nearest(found, Gpu::ALL).map(|it| it.name);
    assert_eq!(["sm_70", "sm_88", "sm_130"].map(best), [None, Some("sm_87"), Some("sm_121")]);
}

/// The limits are those of the table of compute capabilities in NVIDIA's programming guide.
#[test]
fn no_target_has_more_shared_memory_than_a_gpu_that_runs_it() {
    let kibibytes = [(75, 64), (80, 163), (86, 99), (87, 163), (89, 99), (90, 227), (100, 227)];
    for (capability, most) in kibibytes.into_iter().chain([(110, 227), (120, 99), (121, 99)]) {
        let found = format!("sm_{capability}");
        for target in nvidia().filter(|&target| Gpu::nearest(&found, [target]).is_some()) {
            assert!(target.shared_bytes <= most << 10, "{} on {found}", target.name);
        }
    }
}

/// The oldest lacks the most instructions, so it gets every sort of case.
#[test]
fn each_compiles_to_machine_code_and_to_ptx_for_later_ones() {
    let every = std::env::var_os("HARDWIRE_ALL_KERNELS").is_some();
    let mut cases = vec![cases::matrices(F16).swap_remove(3), cases::matrices(BF16).swap_remove(3)];
    cases.extend([cases::attentions(F16).swap_remove(1), cores::integers().swap_remove(0)]);
    cases.extend(thin::small().into_iter().take(2).chain(decoding::small().into_iter().take(1)));
    cases.extend([hopper::norms, hopper::shortcuts, hopper::stems].map(|all| all().swap_remove(1)));
    let folder = tempfile::tempdir().unwrap();
    for gpu in nvidia().filter(|&gpu| has_compiler(&Target::Gpu(gpu))) {
        for case in cases.iter().take(if every || gpu.capability == 75 { usize::MAX } else { 1 }) {
            let built = case.compile(&Target::Gpu(gpu), Config::default());
            let built = built.build_objects(folder.path());
            let bundle =
                built.unwrap_or_else(|error| panic!("{}, {}: {error}", gpu.name, case.name));
            for (_, object) in objects(&std::fs::read(bundle).unwrap()) {
                let Object { code, ptx, release } = Object::of(object);
                assert!(code.starts_with(b"\x7fELF") && release >= 12_040);
                assert_eq!(ptx.contains(&format!(".target {}\n", gpu.name)), gpu.name != "sm_90");
                // A later GPU overlaps kernels, which is only safe if each waits.
                assert!(ptx.is_empty() || ptx.contains("griddepcontrol.wait;"));
            }
        }
    }
}

/// Builds `mock_cuda.c` as the driver in a folder. Every other function that is looked for succeeds.
fn mock_driver() -> tempfile::TempDir {
    let (folder, mock) = (tempfile::tempdir().unwrap(), include_str!("mock_cuda.c"));
    let words = include_str!("../../../runtime/src/gpu/driver.rs").split('"');
    let is_function = |word: &&str| word.starts_with("cu") && word.len() > 2 && !word.contains(' ');
    let others = BTreeSet::from_iter(words.filter(is_function).filter(|it| !mock.contains(it)));
    let others = others.iter().map(|name| format!("int {name}() {{ return 0; }}\n"));
    std::fs::write(folder.path().join("mock.c"), mock.to_owned() + &String::from_iter(others))
        .unwrap();
    let arguments = ["-shared", "-fPIC", "-w", "mock.c", "-o", "libcuda.so.1"];
    assert!(Command::new("cc").args(arguments).current_dir(&folder).status().unwrap().success());
    folder
}

/// The test starts itself again, so that it can choose the driver.
#[test]
#[cfg(target_os = "linux")]
fn a_driver_gets_the_code_that_it_can_run_or_else_the_error_says_what_is_needed() {
    if let Ok(target) = std::env::var("MOCK_TARGET") {
        let compiled = cases::matrices(F16)[3].compile(&target.parse().unwrap(), Config::default());
        return println!("{}", Instance::new(&compiled).err().unwrap());
    }
    if !has_compiler(&"sm_80".parse().unwrap()) {
        return;
    }
    let folder = mock_driver();
    for (target, gpu, words) in [
        ("sm_80", "80 99000 163", "(901)"),
        // The mock refuses the machine code of its own generation, as a Jetson may.
        ("sm_80", "87 99000 163", "(902)"),
        ("sm_80", "135 99000 99", "(903)"),
        (
            "sm_80",
            "75 99000 64",
            "this GPU is sm_75, but the model is built for sm_80: build it for sm_75",
        ),
        ("sm_80", "70 99000 96", "no target runs on this GPU"),
        ("sm_90", "135 99000 99", "built for sm_90: build it for sm_121"),
        ("sm_80", "80 11080 163", ".0 or later, but this one is for 11.8: update it"),
        ("sm_80", "90 12020 227", "or later, but this one is for 12.2: update it"),
        ("sm_80", "80 99000 1", "bytes of shared memory, but this GPU has 1024"),
    ] {
        let mut again = Command::new(std::env::current_exe().unwrap());
        again.args(["--nocapture", "a_driver_gets_the_code"]).env("HARDWIRE_GPU", "nvidia");
        again.env("LD_LIBRARY_PATH", folder.path()).env("HARDWIRE_CACHE", folder.path());
        let output = again.env("MOCK_TARGET", target).env("MOCK_CUDA", gpu).output().unwrap();
        let output = String::from_utf8_lossy(&output.stdout);
        assert!(output.contains(words), "{target} on {gpu}: {output}");
    }
}
