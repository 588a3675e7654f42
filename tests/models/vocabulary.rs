//! Each operation of a declaration, against PyTorch.

use std::path::Path;

use hardwire_compiler::import::safetensors::Safetensors;
use hardwire_compiler::{Instance, compile, declared};

const SOURCE: &str = include_str!("fixtures/vocabulary.rs");

#[test]
fn every_line_matches_its_pytorch_twin() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/models/fixtures");
    let model =
        declared::load(&folder.join("vocabulary.rs"), None).unwrap_or_else(|e| panic!("{e}"));
    let stored = Safetensors::open(&folder.join("pytorch.safetensors")).unwrap();
    let (graph, tensor) = (&model.graphs[0], |name: &str| stored.tensor(name).unwrap());
    let inputs: Vec<_> = graph.inputs().iter().map(|input| tensor(&input.name)).collect();
    let compiled = compile(graph, &model.options).unwrap();
    let outputs = Instance::new(&compiled).unwrap().run(&inputs).unwrap();

    let lines: Vec<&str> = SOURCE.lines().filter(|line| line.contains(", // ")).collect();
    assert_eq!(lines.len(), outputs.len());
    let differs = |&at: &usize| {
        let (found, expected) = (&outputs[at], tensor(&format!("output_{at}")));
        let is_close = |(a, b): (f64, f64)| (a - b).abs() <= 2e-5 * b.abs().max(1.0);
        found.ty() != expected.ty()
            || !found.to_f64s().into_iter().zip(expected.to_f64s()).all(is_close)
    };
    let wrong: Vec<&str> = (0..lines.len()).filter(differs).map(|at| lines[at].trim()).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn every_operation_has_a_line_and_its_documentation() {
    let stubs = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/vocabulary")).unwrap();
    let stubs: String =
        stubs.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let elsewhere = ["state", "set", "json", "onnx", "tf", "tflite"];
    for names in declared::operations() {
        let is_called = names.iter().any(|name| SOURCE.contains(&format!("{name}(")));
        assert!(is_called || elsewhere.contains(&names[0]), "{names:?} has no line");
        let stub = format!("fn {}(", names.join(" | "));
        assert!(stubs.contains(&stub), "src/vocabulary lacks `{stub}`");
    }
}
