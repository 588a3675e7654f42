//! The TensorFlow importer, against graphs and outputs that TensorFlow made.

mod bad_input;
mod checks;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hardwire_compiler::import::{ImportOptions, start_at, tensorflow};
use hardwire_compiler::{DType, Graph, Tensor, TensorType, evaluate};

const FIXTURES: &[&str] = &[
    "arithmetic",
    "checks",
    "constants",
    "control",
    "frozen_assertion",
    "images",
    "keras_image",
    "keras_text",
    "nchw",
    "nhwc",
    "places",
    "rows",
    "shapes",
];

fn path(name: &str, extension: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/tensorflow/fixtures");
    folder.join(name).with_extension(extension)
}

/// A fixture's stored inputs or outputs, by name.
fn stored(name: &str, kind: &str) -> BTreeMap<String, Tensor> {
    let file = std::fs::read(path(name, "safetensors")).unwrap();
    let tensors = safetensors::SafeTensors::deserialize(&file).unwrap().tensors().into_iter();
    let read = |(key, view): (String, safetensors::tensor::TensorView)| {
        let dtype = DType::from_name(&view.dtype().to_string().to_lowercase()).unwrap();
        let tensor = Tensor::from_bytes(TensorType::new(dtype, view.shape()), view.data().to_vec());
        Some((key.strip_prefix(kind)?.trim_start().to_owned(), tensor.unwrap()))
    };
    tensors.filter_map(read).collect()
}

fn import(name: &str, change: impl FnOnce(&mut ImportOptions)) -> hardwire_compiler::Result<Graph> {
    let mut options = ImportOptions::default();
    change(&mut options);
    tensorflow::import(&path(name, "pb"), &options).map(|imported| imported.graph)
}

fn agree(found: &Tensor, expected: &Tensor) -> bool {
    if found.ty() != expected.ty() || !found.dtype().is_float() {
        return found == expected;
    }
    let (found, expected) = (found.to_f64s(), expected.to_f64s());
    let finite = expected.iter().filter(|value| value.is_finite());
    let tolerance = 1e-5 * finite.fold(0.0, |most, value| value.abs().max(most));
    found.iter().zip(&expected).all(|(a, b)| a == b || (a - b).abs() <= tolerance)
}

/// Checks every output of every fixture, as `run` computes it.
fn check_fixtures(run: impl Fn(&Graph, &[Tensor]) -> Vec<Tensor>) {
    let mut wrong = Vec::new();
    for name in FIXTURES {
        let (inputs, expected) = (stored(name, "input"), stored(name, "output"));
        let graph = import(name, |options| {
            options.samples = inputs.clone();
            options.outputs = Some(expected.keys().cloned().collect());
        });
        let graph = graph.unwrap_or_else(|error| panic!("{error}"));
        assert_eq!(graph.inputs().len(), inputs.len(), "{name} folded an input away");
        let inputs: Vec<Tensor> =
            graph.inputs().iter().map(|it| inputs[&it.name].clone()).collect();
        let found = run(&graph, &inputs);
        assert_eq!(found.len(), expected.len());
        for ((output, expected), found) in expected.iter().zip(found) {
            if !agree(&found, expected) {
                wrong.push(format!("{name} {output}: {found:?}, expected {expected:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn imported_graphs_mean_what_tensorflow_computes() {
    check_fixtures(|graph, inputs| evaluate(graph, inputs).unwrap());
}

#[cfg(feature = "run")]
#[test]
fn compiled_graphs_give_what_tensorflow_computes() {
    use hardwire_compiler::{Instance, Options, compile};
    check_fixtures(|graph, inputs| {
        Instance::new(&compile(graph, &Options::default()).unwrap()).unwrap().run(inputs).unwrap()
    });
}

#[test]
fn two_halves_give_what_tensorflow_computes_of_the_whole() {
    const MIDDLE: &str = "sequential/re_lu/Relu6";
    let (inputs, expected) = (stored("keras_image", "input"), stored("keras_image", "output"));
    let mut options = ImportOptions::default();
    options.shapes.extend(inputs.iter().map(|(name, it)| (name.clone(), it.shape().to_vec())));
    let head = import("keras_image", |own| {
        (own.shapes, own.outputs) = (options.shapes.clone(), Some(vec![MIDDLE.into()]));
    });
    let middle = evaluate(&head.unwrap(), &Vec::from_iter(inputs.into_values())).unwrap();
    options.outputs = Some(expected.keys().cloned().collect());
    let model = Box::new(tensorflow::Model::open(&path("keras_image", "pb")).unwrap());
    let tail = start_at(model, &[(MIDDLE.into(), None)], &options).unwrap();
    let found = evaluate(&tail.import(&options, None).unwrap().graph, &middle).unwrap();
    assert!(
        found.len() == expected.len()
            && found.iter().zip(expected.values()).all(|(a, b)| agree(a, b))
    );
}

#[test]
fn every_operator_is_in_a_fixture_and_in_the_manual() {
    let files: Vec<u8> =
        FIXTURES.iter().flat_map(|it| std::fs::read(path(it, "pb")).unwrap()).collect();
    let files = String::from_utf8_lossy(&files);
    let manual = include_str!("../../../docs/tensorflow.md");
    for name in tensorflow::operators() {
        let field = format!("\x12{}{name}", char::from(name.len() as u8));
        assert!(files.contains(&field), "no fixture has {name}");
        assert!(manual.contains(&format!("`{name}`")), "the manual lacks {name}");
    }
}

#[test]
fn the_outputs_are_the_nodes_that_nothing_reads() {
    for name in ["keras_image", "keras_text", "nhwc"] {
        let mut found = tensorflow::Model::open(&path(name, "pb")).unwrap().output_names();
        found.sort();
        assert_eq!(found, Vec::from_iter(stored(name, "output").into_keys()));
    }
}

#[test]
fn an_open_batch_takes_a_shape_or_the_default() {
    let output = |graph: Graph| graph.shape(graph.outputs()[0].value).to_vec();
    assert_eq!(output(import("keras_image", |it| it.default_dim = Some(3)).unwrap()), [3, 5]);
    let shaped = import("keras_image", |it| _ = it.shapes.insert("x".into(), vec![4, 9, 9, 3]));
    assert_eq!(output(shaped.unwrap()), [4, 5]);
    let error = import("keras_image", |_| {}).unwrap_err().to_string();
    assert!(error.contains("keras_image.pb") && error.contains("`x`"), "{error}");
}

#[test]
fn any_result_of_any_node_can_end_the_graph() {
    let ending = |name: &str| import("shapes", |it| it.outputs = Some(vec![name.to_owned()]));
    let graph = ending("split_1:1").unwrap();
    assert_eq!(graph.shape(graph.outputs()[0].value), [2, 3, 2]);
    assert!(ending("split_1:3").unwrap_err().message().contains("result 3 of `split_1`"));
    assert!(ending("unstakc").unwrap_err().help().unwrap().contains("`unstack`"));
}
