//! Compiling for both vendors, which needs no GPU.

use std::process::Command;

use hardwire_compiler::Precision::{F16, F32};
use hardwire_compiler::{Config, DType, Graph, Instance, Target, TensorType, compile, gpu};
use hardwire_kernels::hip::{KERNELS, objects, support_key};
use hardwire_runtime::gpu::{ErrorKind, Gpu, Wait};

use crate::harness::{Case, has_compiler, options};
use crate::{cases, checks, control, decoding, fusion, scalars, thin};

fn target(name: &str) -> Target {
    name.parse().unwrap()
}

/// `HARDWIRE_ALL_KERNELS=1` compiles every case that a GPU would run, and not a sample of them.
fn sample() -> Vec<Case> {
    let all = std::env::var_os("HARDWIRE_ALL_KERNELS").is_some();
    let some =
        |cases: Vec<Case>, step: usize| cases.into_iter().step_by(if all { 1 } else { step });
    let typed = |&dtype: &DType| {
        let (graph, inputs) = scalars::operations(dtype);
        Case { name: dtype.to_string(), graph, inputs, precision: F32 }
    };
    let types = if all { DType::ALL } else { &[DType::F32, DType::I8] };
    (some(cases::matrices(F16), 5).chain(some(cases::matrices(F32), 9)))
        .chain(some(cases::convolutions(F16), 3).chain(some(cases::convolutions(F32), 7)))
        .chain(some(cases::windows(F16), 2).chain(some(cases::attentions(F16), 3)))
        .chain(cases::rows().into_iter().take(if all { usize::MAX } else { 9 }))
        .chain(some(cases::moves(), 1).chain(some(cases::typed_products(), 3)))
        .chain([4, 7].map(|at| cases::convolutions(F16).swap_remove(at)))
        .chain(fusion::cases(F16).into_iter().take(if all { usize::MAX } else { 3 }))
        .chain(some(fusion::long_rows(), 4))
        .chain(types.iter().map(typed))
        .chain(thin::small().into_iter().take(if all { usize::MAX } else { 3 }))
        .chain(decoding::small().into_iter().take(if all { usize::MAX } else { 1 }))
        // A gather checks its own indices, and a scatter does not.
        .chain([0, 4].map(|way| Case::new("lookup", checks::lookup(&checks::LOOKUPS[way]).0, F32)))
        .chain([Case {
            name: "loop".into(),
            graph: control::doubling().unwrap(),
            inputs: Vec::new(),
            precision: F32,
        }])
        .collect()
}

fn every_family_compiles(name: &str) {
    let target = target(name);
    if !has_compiler(&target) {
        return;
    }
    let (folder, mut seen) = (tempfile::tempdir().unwrap(), Vec::new());
    for case in sample() {
        let compiled = case.compile(&target, Config::default());
        let built = compiled.build_objects(folder.path());
        let bundle = std::fs::read(built.unwrap_or_else(|e| panic!("{}: {e}", case.name))).unwrap();
        assert_eq!(objects(&bundle).count(), compiled.sources().count());
        assert!(objects(&bundle).all(|(_, code)| code.starts_with(b"\x7fELF")));
        seen.extend(compiled.plans[0].steps.iter().map(|step| step.kernel.clone()));
    }
    // Only Hopper has its own kernels, which it prefers.
    let is_foreign = |kernel: &str| match name {
        "sm_90" => ["flash_attention", "thin_attention", "merge_attention"].contains(&kernel),
        _ => kernel.starts_with("hopper_") || kernel.starts_with("mma_") || kernel == "unfold",
    };
    for kernel in KERNELS.iter().map(|it| it.name).filter(|it| !is_foreign(it)) {
        assert!(seen.iter().any(|seen| seen == kernel), "no case reaches `{kernel}`");
    }
    assert!(objects(&gpu::support_objects()).any(|(key, _)| key == support_key(name)));
}

#[test]
fn every_family_compiles_for_nvidia() {
    every_family_compiles("sm_90");
}

#[test]
fn every_family_compiles_for_amd() {
    every_family_compiles("gfx942");
}

#[test]
fn objects_are_the_same_bytes_from_nothing_and_from_a_damaged_cache() {
    for target in Target::all().filter(|it| it.gpu().is_some()).filter(has_compiler) {
        let compiled = cases::moves()[0].compile(&target, Config::default());
        let build = |folder: &tempfile::TempDir| {
            let path = compiled.build_objects(folder.path()).unwrap();
            assert!(path.ends_with(compiled.objects_name()));
            std::fs::read(path).unwrap()
        };
        let [first, second] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let objects = build(&first);
        assert_eq!(build(&second), objects);
        for entry in std::fs::read_dir(first.path().join("kernels")).unwrap() {
            std::fs::write(entry.unwrap().path(), b"not what was written").unwrap();
        }
        assert_eq!(build(&first), objects);
    }
}

#[test]
fn equal_layers_share_a_kernel_and_each_setting_changes_it() {
    let (target, mut graph) = (target("sm_90"), Graph::new());
    let mut x = graph.input("x", TensorType::new(DType::F32, [4, 64])).unwrap();
    for _ in 0..3 {
        x = graph.softmax(x, 1).unwrap();
    }
    graph.output("y", x);
    let case = Case::new("softmaxes", graph, F32);
    let plain = case.compile(&target, Config::default());
    assert_eq!((plain.plans[0].steps.len(), plain.sources().count()), (3, 1));
    let others = plain.plans[0].steps[0].choice.candidates[1..].iter().cloned();
    for config in others.chain([Config::default().with("index", "u64")]) {
        assert_ne!(case.compile(&target, config).objects_name(), plain.objects_name());
    }
}

#[test]
fn offsets_are_as_narrow_as_is_safe() {
    let compiled = |shape: [usize; 2], config: Config| {
        let (mut graph, mut options) = (Graph::new(), options(&target("sm_90"), F32));
        let x = graph.input("x", TensorType::new(DType::U8, shape))?;
        let y = graph.add(x, x)?;
        graph.output("y", y);
        options.config = config;
        let compiled = compile(&graph, &options)?;
        Ok(compiled.plans[0].steps[0].choice.config().get("index").unwrap().to_owned())
    };
    let (small, large) = ([1 << 15, 1 << 15], [1 << 15, 1 << 16]);
    assert_eq!(compiled(small, Config::default()), Ok("i32".into()));
    assert_eq!(compiled(large, Config::default()), Ok("i64".into()));
    let error: hardwire_compiler::Error =
        compiled(large, Config::default().with("index", "i32")).unwrap_err();
    assert!(error.message().contains("cannot reach a tensor's 2147483648 elements"), "{error}");
}

/// The test starts itself again, so that it can set the environment.
#[test]
fn a_missing_compiler_is_an_error_with_the_remedy() {
    const NOWHERE: &str = "/nowhere";
    if std::env::var("CUDA_HOME").is_ok_and(|root| root == NOWHERE) {
        for (name, variable) in [("sm_90", "CUDA_HOME"), ("gfx942", "HARDWIRE_CLANG")] {
            let error = gpu::find_toolchain(&target(name)).unwrap_err();
            assert!(error.message().contains(&format!("{variable} is {NOWHERE}")), "{error}");
            assert!(error.help().unwrap().contains("install"), "{error}");
        }
        return assert!(gpu::support_objects().is_empty());
    }
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.arg("a_missing_compiler").env("CUDA_HOME", NOWHERE).env("HARDWIRE_CLANG", NOWHERE);
    let output = String::from_utf8(again.output().unwrap().stdout).unwrap();
    assert!(output.contains("1 passed"), "{output}");
}

#[test]
fn a_gpu_that_is_missing_or_wrong_is_an_error_value() {
    let error = Gpu::open(usize::MAX, Wait::Auto).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::NoDriver | ErrorKind::NoDevice), "{error}");
    let (name, expected) = match Gpu::open(0, Wait::Auto) {
        Ok(gpu) if gpu.architecture() == "gfx942" => ("sm_90", "built for sm_90".to_owned()),
        Ok(_) => ("gfx942", "built for gfx942".to_owned()),
        Err(error) => ("sm_90", error.to_string()),
    };
    let compiled = cases::moves()[0].compile(&target(name), Config::default());
    let error = Instance::new(&compiled).err().unwrap();
    assert!(error.message().contains(&expected), "{error}");
}
