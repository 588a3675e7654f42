//! What the user can say about a model's ports, loops and operators.

use hardwire_compiler::import::onnx::{Model, import_bytes, read_tensor, write_tensor};
use hardwire_compiler::import::{CustomOperators, Dim, ImportOptions};
use hardwire_compiler::ir::Op;
use hardwire_compiler::{
    DType, Graph, Instance, Options, Result, Tensor, Value, compile, evaluate,
};

use crate::writer::*;

fn imported(graph: &Message, set: impl FnOnce(&mut ImportOptions)) -> Result<Graph, String> {
    let mut options = ImportOptions::default();
    set(&mut options);
    let imported = import_bytes(graph.clone().model().0, &options);
    imported.map(|imported| imported.graph).map_err(|error| error.to_string())
}

fn inputs(graph: &Graph) -> Vec<String> {
    graph.inputs().iter().map(|input| format!("{} {}", input.name, graph.ty(input.value))).collect()
}

fn sum() -> Message {
    graph(&[input("a", F32, "N 3"), input("b", F32, "N ?")], &[node("y = Add a b")], "y")
}

#[test]
fn open_dimensions_are_pinned_by_shape_by_name_by_sample_or_by_default() {
    let pinned = |set: fn(&mut ImportOptions)| inputs(&imported(&sum(), set).unwrap());
    let by_shape = pinned(|options| options.shapes = [("b".into(), vec![4, 1])].into());
    assert_eq!(by_shape, ["a f32[4, 3]", "b f32[4, 1]"]);
    let by_name =
        pinned(|options| (options.dims, options.default_dim) = ([("N".into(), 5)].into(), Some(3)));
    assert_eq!(by_name, ["a f32[5, 3]", "b f32[5, 3]"]);
    let by_sample = pinned(|options| {
        options.samples = [("b".into(), Tensor::splat(DType::F32, &[2, 3], 0))].into()
    });
    assert_eq!(by_sample, ["a f32[2, 3]", "b f32[2, 3]"]);
    let declared = Model::from_bytes(sum().model().0).unwrap().inputs().unwrap();
    assert_eq!(declared[1].shape, Some(vec![Dim::Named("N".into()), Dim::Unknown]));
}

#[test]
fn options_that_do_not_fit_the_file_are_errors() {
    type Change = fn(&mut ImportOptions);
    let cases: [(Change, &str); 6] = [
        (
            |options| options.default_dim = None,
            "input `a` has the open shape [N, 3]; input `b` has",
        ),
        (
            |options| options.dims = [("M".into(), 1)].into(),
            "no open dimension `M`\nhelp: did you mean `N`?",
        ),
        (
            |options| options.shapes = [("aa".into(), vec![1])].into(),
            "no input `aa`\nhelp: did you mean `a`?",
        ),
        (|options| options.shapes = [("a".into(), vec![1, 4])].into(), "so it cannot be [1, 4]"),
        (
            |options| options.bindings = [("a".into(), floats(&[1.0, 2.0]))].into(),
            "[2] does not fit the shape [1, 3]",
        ),
        (|options| options.feedback = [("b".into(), "y".into())].into(), "`y` cannot feed `b`"),
    ];
    for (set, words) in cases {
        let refusal = imported(&sum(), |options| {
            options.default_dim = Some(1);
            set(options);
        });
        assert!(refusal.as_ref().is_err_and(|text| text.contains(words)), "{words}: {refusal:?}");
    }
}

#[test]
fn a_binding_is_cast_and_broadcast_and_may_replace_a_stored_default() {
    let ports = [input("n", I64, "2"), input("w", I64, "2")];
    let model = graph(&ports, &[node("y = Add n w")], "y").storing("w", &ints(&[1, 2]));
    assert_eq!(inputs(&imported(&model, |_| {}).unwrap()), ["n i64[2]"]);
    let bind = |name: &str, value| {
        imported(&model, |options| options.bindings = [(name.into(), floats(&[value]))].into())
    };
    assert_eq!(evaluate(&bind("n", 5.0).unwrap(), &[]).unwrap(), [ints(&[6, 7])]);
    assert_eq!(evaluate(&bind("w", 5.0).unwrap(), &[ints(&[0, 1])]).unwrap(), [ints(&[5, 6])]);
    assert!(bind("n", 0.5).unwrap_err().contains("input `n`: i64 cannot hold"));
}

#[test]
fn a_sample_becomes_a_constant_only_if_a_shape_depends_on_its_value() {
    let inner = graph(&[], &[node("z = Expand t inner")], "z");
    let nodes = [
        node("like = Shape x"),
        node("size = Mul like factor"),
        node("t = Reshape x size"),
        node("u = If c").with_graph("then_branch", inner.clone()).with_graph("else_branch", inner),
        node("y = Gather u at"),
    ];
    let ports = [("x", F32), ("factor", I64), ("inner", I64), ("c", BOOL), ("at", I64)];
    let samples = [floats(&[1.0]), ints(&[1]), ints(&[4]), Tensor::new(&[1], &[true]), ints(&[3])];
    let model = graph(&ports.map(|(name, element)| input(name, element, "1")), &nodes, "y");
    let graph = imported(&model, |options| {
        options.samples = ports.iter().map(|port| port.0.into()).zip(samples).collect()
    });
    assert_eq!(inputs(&graph.unwrap()), ["x f32[1]", "c bool[1]", "at i64[1]"]);
}

#[test]
fn the_graph_can_end_before_a_node_that_cannot_be_compiled() {
    let model = graph(&[input("x", F32, "2")], &[node("t = Neg x"), node("y = Unique t")], "y");
    let cut =
        imported(&model, |options| options.outputs = Some(vec!["t".into(), "x".into()])).unwrap();
    assert_eq!(
        evaluate(&cut, &[floats(&[1.0, 2.0])]).unwrap(),
        [floats(&[-1.0, -2.0]), floats(&[1.0, 2.0])]
    );
}

#[test]
fn an_output_fed_back_to_an_input_is_a_state() {
    let ports = [input("x", F32, "1"), input("total", F32, "1")];
    let model = graph(&ports, &[node("next = Add x total"), node("y = Neg next")], "y next");
    let graph = imported(&model, |options| {
        options.feedback = [("total".into(), "next".into())].into();
        options.bindings = [("total".into(), floats(&[10.0]))].into();
    });
    let compiled = compile(&graph.unwrap(), &Options::default()).unwrap();
    let mut instance = Instance::new(&compiled).unwrap();
    for expected in [-11.0, -12.0] {
        assert_eq!(instance.run(&[floats(&[1.0])]).unwrap(), [floats(&[expected])]);
    }
}

/// A loop that stacks its iteration numbers, and then `after`.
fn counting(after: &str) -> Message {
    let body = graph(&[input("i", I64, ""), input("go", BOOL, "")], &[], "go i");
    graph(
        &[input("n", I64, "1")],
        &[node("rows = Loop n ").with_graph("body", body), node(after)],
        "y",
    )
}

#[test]
fn a_loop_runs_within_its_capacity_and_fails_past_it() {
    let graph =
        imported(&counting("y = Neg rows"), |options| options.default_loop_capacity = 3).unwrap();
    let compiled = compile(&graph, &Options::default()).unwrap();
    let run = |trips| Instance::new(&compiled).unwrap().run(&[ints(&[trips])]);
    assert_eq!(run(0).unwrap(), [ints(&[])]);
    assert_eq!(run(3).unwrap(), [ints(&[0, -1, -2])]);
    assert!(run(4).unwrap_err().message().contains("capacity"));
    let too_long = imported(&counting("y = Neg rows"), |options| {
        (options.bindings, options.max_loop_capacity) = ([("n".into(), ints(&[100]))].into(), 99);
    });
    assert!(too_long.unwrap_err().contains("room for 100 iterations, and the limit is 99"));
}

#[test]
fn padded_rows_never_reach_an_operator_that_would_count_them() {
    for after in ["y = ReduceMin rows", "y = Size rows", "y = Softmax rows", "y = Gather rows n"] {
        let refusal = imported(&counting(after), |_| {}).unwrap_err();
        assert!(
            refusal.contains("the number of rows in operand 0 (`rows`) must be known"),
            "{refusal}"
        );
    }
}

#[test]
fn a_custom_operator_stands_in_for_an_unknown_one() {
    struct Doubler;
    impl CustomOperators for Doubler {
        fn supplies(&self, operator: &str) -> bool {
            operator == "vendor::Double"
        }

        fn lower(&mut self, graph: &mut Graph, _: &str, inputs: &[Value]) -> Result<Vec<Value>> {
            Ok(vec![graph.add(inputs[0], inputs[0])?])
        }
    }
    let file =
        graph(&[input("x", F32, "1")], &[node("t = vendor::Double x"), node("y = Neg t")], "y");
    let model = Model::from_bytes(file.model().0).unwrap();
    let graph = model.import_with(&ImportOptions::default(), &mut Doubler).unwrap().graph;
    assert_eq!(evaluate(&graph, &[floats(&[2.0])]).unwrap(), [floats(&[-4.0])]);
}

#[test]
fn weights_are_slices_of_the_file() {
    let elements = floats(&[1.0, 2.0]).to_bytes();
    for field in [4, 9] {
        let weight = tensor_header("w", F32, &[2]).bytes(field, &elements);
        let file =
            graph(&[input("x", F32, "2")], &[node("y = Mul x w")], "y").bytes(5, weight).model().0;
        let span = file.as_ptr_range();
        let graph = import_bytes(file, &ImportOptions::default()).unwrap().graph;
        let mut ops = graph.values().map(|value| &graph.node(value).op);
        assert!(ops.any(
            |op| matches!(op, Op::Constant(weight) if span.contains(&weight.to_bytes().as_ptr()))
        ));
    }
}

#[test]
fn a_tensor_of_any_type_survives_being_written_and_read() {
    for &dtype in DType::ALL {
        let tensor =
            Tensor::from_scalars(dtype, &[3, 2], [0, 1, -2, 3, 100, -100]).transposed(&[1, 0]);
        assert_eq!(read_tensor(write_tensor("t", &tensor)).unwrap(), ("t".to_owned(), tensor));
    }
}
