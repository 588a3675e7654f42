//! Files that are wrong, too large, or beyond what can be compiled.

use hardwire_compiler::import::ImportOptions;
use hardwire_compiler::import::onnx::{Attribute, import, import_bytes};
use hardwire_compiler::{Graph, Tensor, evaluate};

use crate::writer::*;

fn refusal(model: Message) -> String {
    import_bytes(model.0, &ImportOptions::default()).unwrap_err().to_string()
}

#[track_caller]
fn assert_refused(model: Message, words: &str) {
    let refusal = refusal(model);
    assert!(refusal.contains(words), "`{words}` is not in: {refusal}");
}

fn of_x(nodes: &[&str]) -> Message {
    graph(&[input("x", F32, "2 3")], &Vec::from_iter(nodes.iter().map(|text| node(text))), "y")
}

#[test]
fn one_error_lists_every_fault_and_nothing_that_follows_from_one() {
    let nodes = [
        node("a = Unique x").named("find"),
        node("b = Relu a"),
        node("c = vendor::Peaks b").named("line\nbreak"),
        node("d = StringSplit x"),
        node("e = Reshape x size"),
        node("f = MatMul x x"),
        node("unused = vendor::Unneeded x"),
        node("y = Sum c d e f"),
    ];
    let inputs = [input("x", F32, "2 3"), input("size", I64, "1"), input("label", STRING, "")];
    let expected = "\
6 parts of the model cannot be compiled:
  input `label`: strings are not supported
    help: handle text outside the model, and pass numbers in and out
  node 0 `find` (Unique): the output size depends on the data
  node 2 `line\\nbreak` (vendor::Peaks): the operator is not supported
    help: end the model earlier with `outputs`, or supply a custom operator
  node 3 (StringSplit): strings are not supported
    help: handle text outside the model, and pass numbers in and out
  node 4 (Reshape): operand 1 (`size`) must be known at compile time, but depends on the data in `size`
    help: bind the input to a value, give a `capacity` for a size that it decides, or end the model earlier with `outputs`
  node 5 (MatMul): cannot multiply the matrices [2, 3] and [2, 3]
    help: end the model earlier with `outputs`, or supply a custom operator";
    assert_eq!(refusal(graph(&inputs, &nodes, "y").model()), expected);
}

#[test]
fn a_fault_inside_a_branch_or_a_function_says_where_it_is() {
    let branch = || graph(&[], &[node("z = Unique x")], "z");
    let choice =
        node("y = If c").with_graph("then_branch", branch()).with_graph("else_branch", branch());
    let inputs = [input("x", F32, "2"), input("c", BOOL, "")];
    assert_refused(
        graph(&inputs, &[choice], "y").model(),
        "node 0 (If), in node 0 (Unique): the output size",
    );
    let model = of_x(&["y = local::F x"]).model().bytes(25, function("F", &[node("y = Odd x")]));
    assert_refused(model, "node 0 (local::F), in node 0 (Odd): the operator is not supported");
}

#[test]
fn a_malformed_graph_is_refused_by_name() {
    for (nodes, words) in [
        (&["a = Add x b", "b = Relu a", "y = Neg b"][..], "has a cycle"),
        (&["y = Relu y"], "node 0 (Relu): it depends on its own output"),
        (&["y = Add x w"], "it reads `w`, which nothing defines"),
        (&["y = Relu x", "y = Neg x"], "two nodes compute `y`"),
        (&["y2 = Relu x"], "the model has no tensor `y`"),
        (&["y = Add x"], "operand 1 is missing"),
        (&["y = Add x x x"], "operand 2 (`x`) is not supported"),
        (&["a y = Relu x"], "output 1 (`y`) is not supported"),
        (&["y = Concat x x"], "the attribute `axis` is missing"),
        (&["y = SequenceConstruct x"], "output `y`: a sequence cannot be an output"),
    ] {
        assert_refused(of_x(nodes).model(), words);
    }
    let mistyped = [node("y = LeakyRelu x").with_int("alpha", 1)];
    assert_refused(
        graph(&[input("x", F32, "2")], &mistyped, "y").model(),
        "`alpha` must be a float",
    );
    let outside = of_x(&["y = Gather x at"]).storing("at", &ints(&[0, 2]));
    assert_refused(outside.model(), "index 2 is outside axis 0 of [2, 3]");
    assert_refused(of_x(&["y = Relu x"]).model_of_opset(99), "opset 99 is not known");
}

#[test]
fn the_builder_refuses_an_attribute_that_is_not_read() {
    let mut graph = Graph::new();
    let x = graph.constant(floats(&[1.0]));
    let stray = [("no_such_thing", Attribute::Int(3))];
    let refusal = graph.operation("Relu", 21, &[Some(x)], &stray, 1).unwrap_err();
    assert_eq!(refusal.message(), "Relu: the attribute `no_such_thing` is not supported");
}

#[test]
fn a_file_that_is_cut_off_anywhere_is_refused() {
    let whole = of_x(&["y = Add x w"]).storing("w", &floats(&[1.0, 2.0, 3.0])).model().0;
    assert!(import_bytes(whole.clone(), &ImportOptions::default()).is_ok());
    for length in 0..whole.len() {
        assert_refused(Message(whole[..length].to_vec()), "cut off");
    }
}

#[test]
fn a_file_that_is_not_a_model_is_refused_by_its_path() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("net.onnx");
    let refusal = || import(&path, &ImportOptions::default()).unwrap_err().to_string();
    assert!(refusal().contains("cannot read") && refusal().contains("net.onnx"));
    for (contents, words) in [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        ("<!DOCTYPE html><html>", "corrupt"),
        ("", "cut off"),
    ] {
        std::fs::write(&path, contents).unwrap();
        assert!(refusal().contains("net.onnx: ") && refusal().contains(words), "{}", refusal());
    }
}

#[test]
fn a_tensor_with_impossible_sizes_is_refused_by_name() {
    for (dims, words) in [
        (&[3][..], "initializer `w`: a tensor of type f32[3] takes 12 bytes, but has 4"),
        (&[-1], "negative size"),
        (&[1 << 40, 1 << 40], "over the limit of 16 GiB"),
        (&[1; 17], "17 dimensions"),
    ] {
        let weight = tensor_header("w", F32, dims).bytes(9, [0; 4]);
        assert_refused(of_x(&["y = Neg w"]).bytes(5, weight).model(), words);
    }
    for (call, operand) in [
        ("y = ConstantOfShape n", &[1 << 32, 1 << 32][..]),
        ("y = Expand x n", &[1 << 62, 2, 3]),
        ("y = Tile x n", &[i64::MAX, i64::MAX]),
        ("y = Pad x n", &[0, i64::MAX, 0, i64::MAX]),
        ("y = Range one n one", &[1 << 30]),
    ] {
        assert_refused(
            of_x(&[call]).storing("n", &ints(operand)).storing("one", &ints(&[1])).model(),
            "limit",
        );
    }
}

#[test]
fn what_would_expand_without_bound_is_refused() {
    let calls = |name: String| {
        [node(&format!("t = local::{name} x")), node(&format!("y = local::{name} t"))]
    };
    let doubling =
        (0..30).map(|level| function(&format!("F{level}"), &calls(format!("F{}", level + 1))));
    assert_refused(of_x(&["y = local::F0 x"]).model().each(25, doubling), "expand past the limit");
    let recursive = function("F", &calls("F".to_owned()));
    assert_refused(of_x(&["y = local::F x"]).model().bytes(25, recursive), "`F` calls itself");
    let nested = (0..40).fold(of_x(&["y = Relu x"]), |inner, _| {
        graph(&[], &[node("y = If c").with_graph("then_branch", inner)], "y")
    });
    assert_refused(nested.model(), "nested deeper than the limit of 32");
    assert_refused(Message([0x0a, 0].repeat(2_000_001)).model(), "over the limit of 2000000 nodes");

    let ports = [input("i", I64, ""), input("go", BOOL, ""), input("v", F32, "")];
    let body = graph(&ports, &[node("w = Concat v x").with_int("axis", 0)], "go w");
    let growing =
        graph(&[input("x", F32, "1")], &[node("y = Loop n  x").with_graph("body", body)], "y");
    assert_refused(growing.storing("n", &ints(&[1 << 40])).model(), "it has to be unrolled");
}

/// A model whose one output is two floats from `location`. A length of 0 says nothing.
fn with_external(location: &str, offset: &str) -> Vec<u8> {
    let entry = |key, value| Message::default().bytes(1, key).bytes(2, value);
    let entries = [entry("location", location), entry("offset", offset), entry("length", "0")];
    let weight = tensor_header("w", F32, &[2]).each(13, entries).int(14, 1);
    graph(&[], &[], "w").bytes(5, weight).model().0
}

#[test]
fn external_data_must_be_whole_and_inside_the_folder() {
    let root = tempfile::tempdir().unwrap();
    let (folder, outside) = (root.path().join("model"), root.path().join("outside.bin"));
    let (path, data) = (folder.join("net.onnx"), folder.join("data/weights.bin"));
    std::fs::create_dir_all(data.parent().unwrap()).unwrap();
    for file in [&data, &outside] {
        std::fs::write(file, floats(&[1.0, 2.0, 3.0]).to_bytes()).unwrap();
    }
    let load = |location: &str, offset| {
        std::fs::write(&path, with_external(location, offset)).unwrap();
        import(&path, &ImportOptions::default()).map_err(|error| error.to_string())
    };
    let imported = load("data/weights.bin", "4").unwrap();
    assert_eq!(evaluate(&imported.graph, &[]).unwrap(), [Tensor::new(&[2], &[2f32, 3.0])]);
    assert_eq!(imported.files, [path.clone(), data]);
    assert_eq!(load("./data/sub/../weights.bin", "4").unwrap().files, imported.files);
    for (location, offset, words) in [
        (
            "data/weights.bin",
            "8",
            "initializer `w`: the external data `data/weights.bin` is too short",
        ),
        ("data/weights.bin", "18446744073709551615", "too short"),
        ("data/weights.bin", "-4", "not a valid offset"),
        ("missing.bin", "0", "missing.bin"),
        ("../outside.bin", "0", "outside the model's folder"),
        ("data/../../outside.bin", "0", "outside the model's folder"),
        (outside.to_str().unwrap(), "0", "outside the model's folder"),
    ] {
        let refusal = load(location, offset).unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
    assert_refused(Message(with_external("weights.bin", "0")), "import the model by its path");
    #[cfg(unix)]
    {
        use std::os::unix::fs::symlink;
        symlink(&outside, folder.join("link.bin")).unwrap();
        assert!(load("link.bin", "0").unwrap_err().contains("outside the model's folder"));
        // A download cache links both files to one store.
        std::fs::rename(&path, root.path().join("stored")).unwrap();
        symlink(root.path().join("stored"), &path).unwrap();
        assert!(load("link.bin", "0").is_ok());
    }
}
