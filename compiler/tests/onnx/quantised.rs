//! Quantised files give ONNX Runtime's answers, and get them from the kernels on codes.

use hardwire_compiler::import::ImportOptions;
use hardwire_compiler::import::onnx::Model;
use hardwire_compiler::{Isa, Options, Precision, Target, compile};

use crate::folder::{Outcome, check};
use crate::python;

#[test]
fn pairs_operators_and_dynamic_ranges_run_on_codes() {
    let root = tempfile::tempdir().unwrap();
    if python::run("kinds", &["quantised", root.path().to_str().unwrap()]).is_none() {
        return;
    }
    let folders: Vec<_> = root.path().read_dir().unwrap().map(|it| it.unwrap().path()).collect();
    assert!(!folders.is_empty());
    for folder in folders {
        let text = std::fs::read_to_string(folder.join("model.txt")).unwrap();
        match check(&folder, Precision::F32) {
            Outcome::Passed => {}
            Outcome::Refused(refusal) => panic!("{refusal}\n{text}"),
            Outcome::Faulty(fault) => panic!("{fault}\n{text}"),
        }
        let model = Model::open(&folder.join("model.onnx")).unwrap();
        let graph = model.import(&ImportOptions::default()).unwrap().graph;
        for isa in Isa::all() {
            let mut options = Options::default();
            options.target = Target::Cpu(isa);
            for step in &compile(&graph, &options).unwrap().plans[0].steps {
                // With a zero that must be taken out, floats are exact there and faster.
                let is_depthwise = step.operation.contains("in 6 groups") && !isa.is_small;
                let wanted = if is_depthwise { "depthwise" } else { "::code_" };
                assert!(step.macs == 0 || step.kernel.contains(wanted), "{step:?}\n{text}");
            }
        }
    }
}
