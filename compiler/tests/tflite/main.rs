//! The TensorFlow Lite importer, against LiteRT's reference kernels and files that are wrong.

mod bad_input;
mod cores;
#[path = "../onnx/python.rs"]
mod python;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use hardwire_compiler::import::safetensors::Safetensors;
use hardwire_compiler::import::{ImportOptions, tflite};
use hardwire_compiler::{Graph, Instance, Isa, Options, Target, Tensor, compile, evaluate};

/// Has a script beside these tests write models to a new folder, and gives their paths.
fn written(script: &str, folder: &str, files: &[&str]) -> Option<Vec<PathBuf>> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(folder);
    _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).unwrap();
    python::run(&format!("../tflite/{script}"), &[&[folder.to_str().unwrap()], files].concat())?;
    let mut paths = hardwire_compiler::files::entries(&folder).unwrap();
    paths.retain(|path| path.extension().is_some_and(|it| it == "tflite"));
    Some(paths)
}

static CASES: LazyLock<Option<Vec<PathBuf>>> = LazyLock::new(|| {
    Some(
        [written("cases.py", "tflite", &[])?, written("signals.py", "tflite-micro", &[])?].concat(),
    )
});

fn import(path: &Path) -> hardwire_compiler::Result<Graph> {
    tflite::import(path, &ImportOptions::default()).map(|imported| imported.graph)
}

/// The inputs and LiteRT's outputs of each run in a row.
fn runs(path: &Path) -> Vec<[Vec<Tensor>; 2]> {
    let stored = Safetensors::open(&path.with_extension("safetensors")).unwrap();
    let all = |run, side| {
        (0..).map_while(|at| stored.tensor(&format!("{run} {side} {at}")).ok()).collect()
    };
    let runs = (0..).map(|run| ["input", "output"].map(|side| all(run, side)));
    runs.take_while(|[_, outputs]: &[Vec<_>; 2]| !outputs.is_empty()).collect()
}

/// How an output differs from LiteRT's. Integers must be the same.
fn difference(found: &Tensor, expected: &Tensor) -> Option<String> {
    if found.ty() != expected.ty() {
        return Some(format!("is {}, not {}", found.ty(), expected.ty()));
    }
    let (is_float, found, expected) =
        (found.dtype().is_float(), found.to_f64s(), expected.to_f64s());
    let largest = expected.iter().fold(0.0, |most, value| value.abs().max(most));
    let allowed = if is_float { 1e-4 * largest } else { 0.0 };
    let wrong = Vec::from_iter(
        (0..found.len()).filter(|&at| !(..=allowed).contains(&(found[at] - expected[at]).abs())),
    );
    let &at = wrong.first()?;
    Some(format!(
        "has {} at {at}, not {}, and {} of {} differ",
        found[at],
        expected[at],
        wrong.len(),
        found.len()
    ))
}

/// Checks each model on a target, or else with the evaluator, which knows only the first run.
fn check(paths: &[PathBuf], target: Option<Target>) {
    let mut faults = Vec::new();
    for path in paths {
        let mut check = || {
            let (graph, mut options) = (import(path)?, Options::default());
            options.target = target.clone().unwrap_or(options.target);
            let compiled = target.as_ref().map(|_| compile(&graph, &options)).transpose()?;
            let mut instance = compiled.as_ref().map(Instance::new).transpose()?;
            let before = faults.len();
            for (run, [inputs, expected]) in runs(path).iter().enumerate() {
                let found = match &mut instance {
                    Some(instance) if faults.len() == before => instance.run(inputs)?,
                    None if run == 0 => evaluate(&graph, inputs)?,
                    _ => break,
                };
                assert_eq!(found.len(), expected.len());
                for (at, (found, expected)) in found.iter().zip(expected).enumerate() {
                    let name = path.file_stem().unwrap().display();
                    faults.extend(
                        difference(found, expected)
                            .map(|it| format!("{name}, run {run}: output {at} {it}")),
                    );
                }
            }
            Ok::<_, hardwire_compiler::Error>(())
        };
        if let Err(error) = check() {
            faults.push(format!("{}: {error}", path.display()));
        }
    }
    assert!(faults.is_empty(), "on {target:?}:\n{}", faults.join("\n"));
}

fn native() -> Target {
    Target::Cpu(Isa::host())
}

#[test]
fn the_evaluator_gives_what_litert_does() {
    CASES.iter().for_each(|paths| check(paths, None));
}

#[test]
fn so_do_the_portable_kernels() {
    CASES.iter().for_each(|paths| check(paths, Some(Target::Cpu(Isa::named("portable")))));
}

#[test]
fn so_do_the_vector_kernels() {
    CASES.iter().for_each(|paths| check(paths, Some(native())));
}

#[test]
fn an_integer_model_calls_no_kernel_with_floats() {
    let mut options = Options::default();
    options.target = Target::Cpu(Isa::named("portable"));
    for path in CASES.iter().flatten() {
        let graph = import(path).unwrap();
        let mut ports = graph.inputs().iter().map(|it| it.value).chain(graph.roots());
        // LiteRT itself resizes `u8` in floats.
        if ports.any(|port| graph.dtype(port).is_float()) || path.ends_with("resizing_u8.tflite") {
            continue;
        }
        for step in &compile(&graph, &options).unwrap().plans[0].steps {
            let moves = ["general::copy", "general::gather", "check", "control"];
            let is_integer =
                step.kernel.starts_with("integer::") && !step.kernel.ends_with("with_floats");
            assert!(is_integer || moves.contains(&&*step.kernel), "{path:?} calls {}", step.kernel);
        }
    }
}

#[test]
fn the_docs_list_every_operator() {
    let docs = include_str!("../../../docs/tflite.md");
    let missing = Vec::from_iter(
        tflite::operators().into_iter().filter(|it| !docs.contains(&format!("`{it}`"))),
    );
    assert!(missing.is_empty(), "{missing:?}");
}

#[test]
#[ignore = "it checks the files that HARDWIRE_TFLITE_FILES lists"]
fn published_files_give_what_litert_does() {
    let files = std::env::var("HARDWIRE_TFLITE_FILES").unwrap();
    let paths = written("cases.py", "published-tflite", &Vec::from_iter(files.split_whitespace()));
    check(&paths.unwrap(), Some(native()));
}
