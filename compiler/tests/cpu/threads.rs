//! The thread pool, and choosing a processor.

use std::time::Duration;

use hardwire_compiler::{Config, Instance, Isa, compile};

use crate::support::Source::{Constant, Dense};
use crate::support::{Case, options};

fn layers() -> Case {
    let mut case = Case::default();
    let mut x = case.floats(&[24, 40], Dense);
    for _ in 0..6 {
        let weights = case.floats(&[40, 40], Constant);
        let product = case.graph.matmul(x, weights).unwrap();
        x = case.graph.softmax(product, -1).unwrap();
    }
    case.output(x);
    case
}

#[test]
fn every_run_has_the_same_bits_whether_workers_are_busy_or_asleep() {
    let (case, mut options) = (layers(), options(Isa::host(), 8));
    let expected = case.run(&crate::support::options(Isa::host(), 1));
    options.config = Config::default().with("split", 8);
    let compiled = compile(&case.graph, &options).unwrap();
    assert!(
        compiled.plans[0].steps.iter().any(|step| step.choice.config().get("split") == Some("8"))
    );
    let mut instance = Instance::new(&compiled).unwrap();
    for run in 0..300 {
        if run % 50 == 0 {
            std::thread::sleep(Duration::from_millis(10));
        }
        assert_eq!(instance.run(&case.inputs).unwrap(), expected);
    }
}

#[test]
fn a_processor_without_the_instructions_gets_an_error() {
    let absent: Vec<Isa> = Isa::all().filter(|isa| !isa.is_present()).collect();
    assert!(!absent.is_empty(), "no processor has both AVX2 and NEON");
    for isa in absent {
        let compiled = compile(&layers().graph, &options(isa, 1)).unwrap();
        let error = Instance::new(&compiled).err().unwrap().to_string();
        assert!(error.contains(&format!("`{}`, which this processor lacks", isa.name)));
    }
}
