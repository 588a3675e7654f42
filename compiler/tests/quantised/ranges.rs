//! The file of ranges.

use hardwire_compiler::quantise::{Method, Ranges, calibrate};
use hardwire_compiler::{DType, Graph, Options, Precision, Tensor, TensorType, compile};

use crate::support::Tap;

const VERSION_1: &str = include_str!("version-1.ranges");

/// Doubles its input and negates it, in two layers with awkward names.
fn model() -> Graph {
    let mut graph = Graph::new();
    let mut x = graph.input("in put", TensorType::new(DType::F32, [1, 1])).unwrap();
    for (name, weight) in [("a.\"b\"\n", 2.0f32), ("last", -1.0)] {
        graph.set_name(name);
        let weight = graph.constant(Tensor::new(&[1, 1], &[weight]));
        x = graph.matmul(x, weight).unwrap();
    }
    graph.output("y", x);
    graph
}

#[test]
fn version_1_is_written_read_and_accepted() {
    let samples = [-0.1f32, 3.0].map(|x| vec![Tensor::new(&[1, 1], &[x])]);
    let ranges = calibrate(&model(), &samples, Method::MinMax).unwrap();
    assert_eq!(ranges.to_string(), VERSION_1);
    let read: Ranges = VERSION_1.parse().unwrap();
    assert_eq!((&read, read.get("a.\"b\"\n")), (&ranges, Some([-0.2, 6.0])));
    let options = Options::default()
        .tap(|options| (options.precision, options.ranges) = (Precision::I8, Some(read)));
    compile(&model(), &options).unwrap();
}

#[test]
fn a_damaged_file_is_refused() {
    for (from, to, complaint) in [
        ("version = 1", "version = 2", "it has version 2"),
        ("version = 1", "", "no valid `version`"),
        ("[-0.1, 3.0]", "[3.0, -0.1]", "the range of `in put`"),
        ("[-0.1, 3.0]", "[nan, 3.0]", "the range of `in put`"),
        ("[-0.1, 3.0]", "[0, 1e39]", "the range of `in put`"),
        ("[-0.1, 3.0]", "[1e39, 1e39]", "the range of `in put`"),
        ("[-0.1, 3.0]", "[1.0]", "the range of `in put`"),
        ("min-max", "entropy", "no method `entropy`"),
        ("[peaks]", "[peaks", "not a file of ranges"),
    ] {
        let error = VERSION_1.replace(from, to).parse::<Ranges>().unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}
