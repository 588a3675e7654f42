use hardwire_compiler::import::{ImportOptions, tensorflow};
use prost::encoding::{WireType, encode_key, encode_varint};

use crate::{FIXTURES, path};

fn field(tag: u32, contents: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_key(tag, WireType::LengthDelimited, &mut bytes);
    encode_varint(contents.len() as u64, &mut bytes);
    [&bytes, contents].concat()
}

fn number(tag: u32, value: i64) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::int64::encode(tag, &value, &mut bytes);
    bytes
}

fn shape(sizes: &[i64]) -> Vec<u8> {
    sizes.iter().flat_map(|&size| field(2, &number(1, size))).collect()
}

fn node(name: &str, op: &str, inputs: &[&str], attributes: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut bytes = [field(1, name.as_bytes()), field(2, op.as_bytes())].concat();
    bytes.extend(inputs.iter().flat_map(|input| field(3, input.as_bytes())));
    for (key, value) in attributes {
        bytes.extend(field(5, &[field(1, key.as_bytes()), field(2, value)].concat()));
    }
    field(1, &bytes)
}

fn placeholder(name: &str, dtype: i64) -> Vec<u8> {
    node(
        name,
        "Placeholder",
        &[],
        &[("dtype", number(6, dtype)), ("shape", field(7, &shape(&[2])))],
    )
}

/// An `int32` constant with a list of values.
fn constant(name: &str, sizes: &[i64], values: &[u8]) -> Vec<u8> {
    let tensor = [number(1, 3), field(2, &shape(sizes)), field(7, values)].concat();
    node(name, "Const", &[], &[("value", field(8, &tensor))])
}

#[track_caller]
fn assert_refused(nodes: &[Vec<u8>], mentions: &[&str]) {
    let result = tensorflow::import_bytes(nodes.concat(), &ImportOptions::default());
    let error = result.unwrap_err().to_string();
    mentions.iter().for_each(|part| assert!(error.contains(part), "`{part}` is not in: {error}"));
}

#[test]
fn one_error_lists_every_node_that_cannot_be_compiled() {
    let nodes = [
        placeholder("x", 1),
        placeholder("to", 3),
        placeholder("words", 7),
        node("weight", "VarHandleOp", &[], &[]),
        node("hits", "Where", &["x"], &[]),
        node("innocent", "Neg", &["hits"], &[]),
        node("odd", "Zeta", &["innocent", "weight", "words"], &[]),
        node("noise", "RandomUniform", &["to"], &[]),
        node("resized", "Reshape", &["x", "to"], &[]),
    ];
    let mentions = [
        "6 parts",
        "`words` (Placeholder): strings",
        "`weight` (VarHandleOp): it uses a variable",
        "`hits` (Where): the size",
        "`odd` (Zeta)",
        "`noise` (RandomUniform)",
        "depends on the data in `to`",
    ];
    assert_refused(&nodes, &mentions);
}

#[test]
fn broken_edges_are_named() {
    let (x, y) = (placeholder("x", 1), node("y", "Neg", &["a"], &[]));
    let a = |input| node("a", "Add", &["x", "x", input], &[]);
    assert_refused(
        &[x.clone(), a("^b"), node("b", "Neg", &["a"], &[]), y.clone()],
        &["cycle", "`a`"],
    );
    assert_refused(&[x.clone(), a("y"), y.clone()], &["cycle"]);
    assert_refused(&[x.clone(), y], &["`y` reads `a`"]);
    assert_refused(&[x.clone(), x], &["two nodes are named `x`"]);
}

#[test]
fn an_attribute_that_is_not_read_is_refused() {
    let with = |op, attribute| [placeholder("x", 1), node("y", op, &["x"], &[attribute])];
    for (op, attribute, words) in [
        ("Relu", ("no_such_thing", number(3, 3)), "its attribute `no_such_thing` is not supported"),
        ("Relu", ("sorted", number(5, 1)), "`sorted` is not supported"),
        ("LeakyRelu", ("alpha", number(3, 1)), "`alpha` has the wrong type"),
        ("EnsureShape", ("shape", field(7, &shape(&[3]))), "must be [3], but is [2]"),
    ] {
        assert_refused(&with(op, attribute), &[&format!("node `y` ({op})"), words]);
    }
    for (op, attribute) in [
        ("Relu", ("_output_shapes", field(1, &field(7, &shape(&[2]))))),
        ("EnsureShape", ("shape", field(7, &shape(&[-1])))),
        ("Squeeze", ("squeeze_dims", Vec::new())),
    ] {
        tensorflow::import_bytes(with(op, attribute).concat(), &ImportOptions::default()).unwrap();
    }
}

#[test]
fn an_assertion_that_cannot_be_checked_is_refused() {
    let nodes = [
        placeholder("x", 1),
        node("holds", "Zeta", &["x"], &[]),
        node("check", "Assert", &["holds"], &[]),
        node("y", "Neg", &["x", "^check"], &[]),
    ];
    assert_refused(&nodes, &["`holds` (Zeta)"]);
}

#[test]
fn absurd_constants_are_refused() {
    let refused = |sizes: &[i64], values: &[u8], why| {
        assert_refused(
            &[constant("c", sizes, values), node("y", "Neg", &["c"], &[])],
            &["`c`", why],
        );
    };
    refused(&[1 << 40, 1 << 40], &[1], "over the limit");
    refused(&[1 << 30], &[1, 2], "too large");
    refused(&[-1], &[1], "negative");
    refused(&[1], &[1, 2], "2 values");
}

#[test]
fn other_files_are_refused() {
    let file = std::fs::read(path("keras_image", "pb")).unwrap();
    assert_refused(&[file[..file.len() - 1].to_vec()], &["cut off"]);
    assert_refused(&[], &["no nodes"]);
    assert_refused(&[number(1, 1), field(2, &field(2, &file))], &["SavedModel", "freeze"]);
}

#[test]
fn a_long_chain_in_reverse_order_needs_no_deep_stack() {
    let link = |at: u32| node(&at.to_string(), "Neg", &[&(at + 1).to_string()], &[]);
    let file: Vec<u8> = (0..50_000).flat_map(link).chain(placeholder("50000", 1)).collect();
    let graph = tensorflow::import_bytes(file, &ImportOptions::default()).unwrap().graph;
    assert_eq!(graph.values().len(), 50_001);
}

/// Set `HARDWIRE_FUZZ_ROUNDS` to run it for longer.
#[test]
fn mutated_files_never_panic() {
    let rounds = std::env::var("HARDWIRE_FUZZ_ROUNDS").map_or(100, |text| text.parse().unwrap());
    let mut state = 1u64;
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % bound
    };
    let mut options = ImportOptions::default();
    options.default_dim = Some(1);
    let (mut imported, mut reached_a_node) = (0, 0);
    for name in FIXTURES {
        let original = std::fs::read(path(name, "pb")).unwrap();
        // Small bytes are sizes, axes and types. Changing a letter mostly just breaks an edge.
        let small: Vec<usize> = (0..original.len()).filter(|&at| original[at] < 8).collect();
        for _ in 0..rounds {
            let mut file = original.clone();
            for _ in 0..=below(3) {
                match below(8) {
                    0 => file[below(original.len())] = below(256) as u8,
                    _ => file[small[below(small.len())]] = [0, 1, 2, 3, 5, 9, 127, 255][below(8)],
                }
            }
            match tensorflow::import_bytes(file, &options) {
                Ok(_) => imported += 1,
                Err(error) => reached_a_node += usize::from(error.message().contains("node `")),
            }
        }
    }
    assert!(imported > 0 && reached_a_node > 0, "the mutations must get past the decoder");
}
