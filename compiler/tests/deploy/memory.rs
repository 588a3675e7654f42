//! Loading a model into a process that has no room for it.
#![cfg(target_os = "linux")]

use std::process::Command;

use hardwire_compiler::{DType, Graph, Instance, Isa, Tensor, TensorType, compile};
use hardwire_loader::{ErrorKind, Plan};
use memmap2::MmapMut;

use crate::file;
use crate::support::options;

/// More than the allocator keeps in reserve for a thread.
const LARGE: usize = 68 << 20;

/// Looks up one of a table's rows, and repeats it.
fn model(table_bytes: usize, output_bytes: usize) -> Graph {
    let (mut graph, ty) = (Graph::new(), TensorType::new(DType::U8, [table_bytes]));
    let table = graph.constant(Tensor::from_bytes(ty, vec![1; table_bytes]).unwrap());
    let index = graph.input("index", TensorType::new(DType::I64, [1])).unwrap();
    let row = graph.gather(table, index, 0).unwrap();
    let rows = graph.broadcast(row, &[output_bytes]).unwrap();
    graph.output("rows", rows);
    graph
}

#[test]
fn weights_or_an_arena_that_cannot_be_had_are_errors() {
    const VARIABLE: &str = "HARDWIRE_TEST_LIMITED";
    if std::env::var_os(VARIABLE).is_none() {
        let mut command = Command::new("sh");
        command.args(["-c", "ulimit -v 2000000 && exec \"$0\" memory::weights_or"]);
        command.arg(std::env::current_exe().unwrap()).env(VARIABLE, "1");
        let done = command.output().unwrap();
        return assert!(String::from_utf8_lossy(&done.stdout).contains("1 passed"), "{done:?}");
    }
    let (graphs, options) =
        ([model(LARGE, 1), model(2, LARGE)], options(Isa::named("portable"), 1));
    let compiled = graphs.each_ref().map(|graph| compile(graph, &options).unwrap());
    let [heavy, wide] = graphs.map(|graph| file(&graph, &options));
    let text = format!("{{\"weights\": \"{}\"}}", "A".repeat(LARGE));

    let mut ballast = Vec::from_iter(std::iter::from_fn(|| MmapMut::map_anon(8 << 20).ok()));
    ballast.pop();
    assert!(Instance::new(&compiled[0]).is_ok(), "the weights are not copied");
    let error = Instance::new(&compiled[1]).err().unwrap();
    assert!(error.message().contains("cannot allocate 713"), "{error}");
    // SAFETY: the compiler wrote it.
    let arena = unsafe { hardwire_loader::Instance::new(&Plan::from_bytes(&wide).unwrap()) }.err();
    for error in [arena, Plan::from_bytes(&heavy).err(), Plan::from_bytes(text.as_bytes()).err()] {
        assert_eq!(error.map(|error| error.kind()), Some(ErrorKind::Resources));
    }
}
