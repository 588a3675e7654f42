//! Many runs, and many instances at once.

use hardwire_compiler::Isa;
use hardwire_loader::Instance;

use crate::counting::ON_THREAD;
use crate::exhibits::layers;
use crate::support::Source::{Constant, Dense};
use crate::support::{Case, options};
use crate::{file, instance, run, run_unsaved};

#[test]
fn a_million_runs_allocate_nothing_and_give_one_answer() {
    let mut case = Case::default();
    let mut x = case.floats(&[1, 16], Dense);
    for shape in [[16, 32], [32, 4]] {
        let weights = case.floats(&shape, Constant);
        x = case.graph.matmul(x, weights).and_then(|y| case.graph.relu(y)).unwrap();
    }
    let y = case.graph.softmax(x, 1).unwrap();
    case.output(y);
    let mut model = instance(&file(&case.graph, &options(Isa::host(), 1)));
    let first = run(&mut model, &case.inputs).swap_remove(0);
    let input = case.inputs[0].to_bytes();
    let (inputs, before) = ([hardwire_loader::Input::from_bytes(&input)], ON_THREAD.get());
    for _ in 0..1_000_000 {
        assert!(model.run(&inputs).unwrap().bytes(0).unwrap() == first);
    }
    assert!(before > 0 && ON_THREAD.get() == before);
}

#[test]
fn eight_instances_on_eight_threads_agree() {
    let mut case = Case::default();
    layers()[0](&mut case);
    let mut options = options(Isa::host(), 2);
    options.config = options.config.with("split", 2);
    let expected = run_unsaved(&case.graph, &options, &case.inputs);
    let first = instance(&file(&case.graph, &options));
    let start = std::sync::Barrier::new(8);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            // SAFETY: the compiler wrote it.
            let mut model = unsafe { Instance::new(first.plan()) }.unwrap();
            let (start, inputs, expected) = (&start, &case.inputs, &expected);
            scope.spawn(move || {
                start.wait();
                (0..50).for_each(|_| assert!(run(&mut model, inputs) == *expected));
            });
        }
    });
}
