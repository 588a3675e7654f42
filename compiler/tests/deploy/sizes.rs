//! A saved plan that holds several sizes.

use hardwire_compiler::entries::Entry;
use hardwire_compiler::ir::BinaryOp;
use hardwire_compiler::sizes::{Interface, Open};
use hardwire_compiler::{DType, Error, Graph, Isa, TensorType, compile_sized, saved};
use hardwire_loader::ErrorKind;
use hardwire_loader::document::Document;

use crate::instance;
use crate::support::options;

/// Doubles 1 to 8 rows of two, with schedules for 2 and 8.
pub fn doubling() -> Document {
    let make = &mut |sizes: &[usize]| {
        let mut graph = Graph::new();
        let x = graph.input("x", TensorType::new(DType::F32, [sizes[0], 2]))?;
        let y = graph.binary_scalar(BinaryOp::Mul, x, 2.0)?;
        graph.output("y", y);
        Ok::<_, Error>(graph)
    };
    let (sizes, mut options) = (vec![2, 8], options(Isa::named("portable"), 1));
    let graphs = Vec::from_iter(sizes.iter().map(|&size| make(&[size]).unwrap()));
    let rows = Open {
        name: "ROWS".into(),
        least: 1,
        sizes,
        is_range: true,
        may_pad: false,
        is_bounded: false,
    };
    let interface = Interface::of(&[rows], &graphs, make, |_, error| error).unwrap();
    options.self_test = true;
    saved::document(
        &compile_sized(&graphs, &[Entry::only(graphs.len(), interface)], &options).unwrap(),
        &options,
    )
    .unwrap()
}

#[test]
fn each_size_up_to_the_greatest_runs_and_no_other() {
    for file in [doubling().to_binary().concat(), doubling().to_json().into()] {
        let mut model = instance(&file);
        assert_eq!(Vec::from_iter(model.plan().dimensions()), ["ROWS"]);
        for rows in [8, 1, 5, 2] {
            let x = Vec::from_iter((0..2 * rows).map(|at| at as f32));
            model.resize(&[rows]).unwrap();
            let outputs = model.run(&[x[..].into()]).unwrap();
            assert_eq!(outputs.get::<f32>(0).unwrap(), Vec::from_iter(x.iter().map(|x| 2.0 * x)));
            assert_eq!(Vec::from_iter(outputs.shape(0).unwrap()), [rows, 2]);
        }
        for sizes in [&[9][..], &[0], &[], &[2, 2]] {
            assert_eq!(model.resize(sizes).unwrap_err().kind(), ErrorKind::Argument);
        }
        assert!(model.resize(&[9]).unwrap_err().to_string().contains("ROWS"));
        assert!(model.run(&[[0f32; 4][..].into()]).is_ok(), "a refused size changes nothing");
    }
}
