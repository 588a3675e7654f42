//! Checking a folder in the ONNX test-data layout, on the evaluator and on the kernels.
//!
//! Those are this CPU's, unless `HARDWIRE_TEST_TARGET` names another target.

use std::panic::catch_unwind;
use std::path::Path;

use hardwire_compiler::import::ImportOptions;
use hardwire_compiler::import::onnx::{Model, read_tensor};
use hardwire_compiler::{DType, Error, Instance, Options, Precision, Tensor, compile, evaluate};

pub enum Outcome {
    Passed,
    /// The importer said why it cannot take the model.
    Refused(Error),
    /// A wrong answer, a panic, or an imported graph that does not compile.
    Faulty(String),
}

pub fn check(folder: &Path, precision: Precision) -> Outcome {
    let error = std::fs::read_to_string(folder.join("error.txt")).ok();
    match catch_unwind(|| import_and_run(folder, precision, error.as_deref())) {
        Ok(Err(refusal)) if error.is_some_and(|words| refusal.message().contains(&words)) => {
            Outcome::Passed
        }
        Ok(Ok(Ok(()))) => Outcome::Passed,
        Ok(Ok(Err(fault))) => Outcome::Faulty(fault),
        Ok(Err(refusal)) => Outcome::Refused(refusal),
        Err(_) => Outcome::Faulty("it panicked".to_owned()),
    }
}

fn stored(folder: &Path, role: &str) -> Result<Vec<Tensor>, Error> {
    let files = (0..)
        .map_while(|at| std::fs::read(folder.join(format!("test_data_set_0/{role}_{at}.pb"))).ok());
    files.map(|bytes| Ok(read_tensor(bytes)?.1)).collect()
}

/// `error` has words of the error that a run should end in.
fn import_and_run(
    folder: &Path,
    precision: Precision,
    error: Option<&str>,
) -> Result<Result<(), String>, Error> {
    let model = Model::from_bytes(std::fs::read(folder.join("model.onnx")).unwrap())?;
    let mut options = ImportOptions::default();
    let names = model.inputs()?.into_iter().map(|input| input.name);
    options.samples = names.zip(stored(folder, "input")?).collect();
    let graph = model.import(&options)?.graph;
    let inputs: Vec<Tensor> =
        graph.inputs().iter().map(|input| options.samples[&input.name].clone()).collect();
    let expected = stored(folder, "output").expect("the outputs of an imported model can be read");
    let mut settings = Options::default();
    settings.precision = precision;
    if let Ok(target) = std::env::var("HARDWIRE_TEST_TARGET") {
        settings.target = target.parse().unwrap();
    }
    let on_kernels = || Instance::new(&compile(&graph, &settings)?)?.run(&inputs);
    let judge = |engine: &str, outputs: Result<Vec<Tensor>, Error>, precision| {
        let outputs = outputs.map_err(|error| error.to_string());
        match (outputs, error) {
            (Err(found), Some(words)) if found.contains(words) => Ok(()),
            (Ok(_), Some(words)) => Err(format!("it ran, and did not fail with `{words}`")),
            (outputs, _) => outputs.and_then(|outputs| compare(&outputs, &expected, precision)),
        }
        .map_err(|fault| format!("{engine}: {fault}"))
    };
    Ok(judge("evaluator", evaluate(&graph, &inputs), Precision::F32)
        .and_then(|()| judge("kernels", on_kernels(), precision)))
}

/// Integers and narrow floats must be exact. Floats get the suite's 0.1% (1% in 16 bits), and a little of the
/// largest magnitude for the sums that cancel.
fn compare(outputs: &[Tensor], expected: &[Tensor], precision: Precision) -> Result<(), String> {
    if outputs.len() != expected.len() {
        return Err(format!("{} outputs, not {}", outputs.len(), expected.len()));
    }
    for (index, (output, expected)) in outputs.iter().zip(expected).enumerate() {
        if output.ty() != expected.ty() {
            return Err(format!("output {index} is {}, not {}", output.ty(), expected.ty()));
        }
        let (relative, absolute) = match expected.dtype() {
            dtype if dtype.is_narrow() => (0.0, 0.0),
            DType::F32 | DType::F64 if precision == Precision::F32 => (1e-3, 1e-5),
            dtype if dtype.is_float() => (1e-2, 2e-3),
            _ => (0.0, 0.0),
        };
        let magnitudes = expected.to_f64s().into_iter().map(f64::abs).filter(|x| *x < 1e30);
        let slack = absolute * magnitudes.fold(1e-2, f64::max);
        for (at, (got, want)) in output.scalars().zip(expected.scalars()).enumerate() {
            let (a, b) = (got.to_f64(), want.to_f64());
            let is_close = b.is_finite() && (a - b).abs() < slack + relative * b.abs();
            let lost_sign = expected.dtype().is_narrow() && a == b && a.to_bits() != b.to_bits();
            if lost_sign || !(got == want || is_close || a.is_nan() && b.is_nan()) {
                return Err(format!("element {at} of output {index} is {got}, not {want}"));
            }
        }
    }
    Ok(())
}
