//! Many runs, and many instances at once.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use hardwire_compiler::Isa;
use hardwire_loader::Instance;

use crate::exhibits::layers;
use crate::support::Source::{Constant, Dense};
use crate::support::{Case, options};
use crate::{document, instance, run, run_unsaved};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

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
    let mut model = instance(&document(&case.graph, &options(Isa::host(), 1)).to_binary());
    let first = run(&mut model, &case.inputs).swap_remove(0);
    let input = case.inputs[0].to_bytes();
    let (inputs, before) = ([hardwire_loader::Input::from_bytes(&input)], ALLOCATIONS.get());
    for _ in 0..1_000_000 {
        assert!(model.run(&inputs).unwrap().bytes(0).unwrap() == first);
    }
    assert!(before > 0 && ALLOCATIONS.get() == before);
}

#[test]
fn eight_instances_on_eight_threads_agree() {
    let mut case = Case::default();
    layers()[0](&mut case);
    let mut options = options(Isa::host(), 2);
    options.config = options.config.with("split", 2);
    let expected = run_unsaved(&case.graph, &options, &case.inputs);
    let first = instance(&document(&case.graph, &options).to_binary());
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
