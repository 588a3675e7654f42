//! The ONNX test suite. Each case passes or is refused, and the checked-in lists say which.
//!
//! `HARDWIRE_BLESS=1` rewrites the lists.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::Path;

use hardwire_compiler::{Error, Precision};

use crate::folder::{Outcome, check};
use crate::python;

#[derive(Default)]
struct Tally {
    passed: usize,
    cases: usize,
    reasons: BTreeSet<&'static str>,
}

/// What a refusal says, and the name of that reason in the table.
const REASONS: &[(&str, &str)] = &[
    ("strings are not supported", "strings"),
    ("a sequence cannot be an", "a sequence at a port"),
    ("an optional cannot be an", "an optional at a port"),
    ("depends on the data", "a size that depends on data"),
    ("the output is random", "randomness"),
    ("the operator is not supported", "not supported"),
];

/// The cases whose stored answers ONNX has since corrected. The sweeps hold the right ones.
const CORRECTED: &[(&str, &str)] = &[
    ("test_maxunpool_export_with_output_shape", "indices count in the stated shape"),
    ("test_resize_downsample_scales_cubic_align_corners", "the corners are whole pixels"),
    ("test_resize_downsample_scales_linear_align_corners", "the corners are whole pixels"),
];

fn reason(refusal: &Error) -> Result<&'static str, String> {
    let known = REASONS.iter().find(|(words, _)| refusal.message().contains(words));
    match known.filter(|_| refusal.to_string().contains("help: ")) {
        Some((_, reason)) => Ok(reason),
        None => Err(format!("refused for no good reason: {refusal}")),
    }
}

#[test]
fn each_case_passes_or_is_refused_as_listed() {
    let Some(listing) = python::run("suite.py", &[]) else { return };
    let (mut sets, mut operators) = (BTreeMap::new(), BTreeMap::new());
    let (mut passing, mut faults) = (String::new(), Vec::new());
    for line in listing.lines() {
        let [set, name, operator, folder] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("not a case: {line}");
        };
        let correction = CORRECTED.iter().find(|(case, _)| *case == name);
        let refusal = match check(Path::new(folder), Precision::F32) {
            Outcome::Passed if correction.is_some() => Err("it gives the old answer".to_owned()),
            Outcome::Faulty(_) if correction.is_some() => Ok(Some("an answer since corrected")),
            // They store the draws of NumPy's generator. `random.rs` tests the distributions.
            Outcome::Faulty(_) if name.starts_with("test_bernoulli") => {
                Ok(Some("another generator's draws"))
            }
            Outcome::Passed => Ok(None),
            Outcome::Refused(refusal) => reason(&refusal).map(Some),
            Outcome::Faulty(fault) => Err(fault),
        };
        let Ok(refusal) = refusal.map_err(|fault| faults.push(format!("{name}: {fault}"))) else {
            continue;
        };
        if refusal.is_none() {
            writeln!(passing, "{set}/{name}").unwrap();
        }
        if let Some((_, truth)) = correction {
            writeln!(passing, "# {set}/{name}: ONNX has since corrected it: {truth}").unwrap();
        }
        let is_listed = set == "node" && !operator.is_empty();
        let of_operator = is_listed.then(|| operators.entry(operator).or_default());
        for tally in [Some(sets.entry(set).or_default()), of_operator].into_iter().flatten() {
            let Tally { passed, cases, reasons } = tally;
            *cases += 1;
            *passed += usize::from(refusal.is_none());
            reasons.extend(refusal);
        }
    }
    assert!(faults.is_empty(), "{} cases are at fault:\n{}", faults.len(), faults.join("\n"));
    assert_current("tests/onnx/passing.txt", &passing);
    let page = format!(
        "{INTRODUCTION}\n{}\n{BY_OPERATOR}\n{}",
        table("Set", &sets),
        table("Operator", &operators)
    );
    assert_current("../docs/operators.md", &page);
}

const INTRODUCTION: &str = "\
# ONNX operators

How Hardwire does on the test suite in the `onnx` 1.22.0 wheel. A case passes if both the reference
evaluator and the CPU kernels give its stored outputs: integers and 8-bit floats exactly, and other floats within 0.1% of the
value plus 0.001% of the largest one (1% and 0.2% in 16 bits). Every other case is refused with its
reason, or stores random draws or an answer that ONNX has since corrected. [Importing](importing.md) has the operators that the suite lacks, and the limits of the others.

The passing cases are named in [passing.txt](../compiler/tests/onnx/passing.txt). This command writes
that list and this page, and the tests fail if either is out of date:

```sh
HARDWIRE_BLESS=1 cargo test -p hardwire-compiler --test onnx conformance
```

## By set
";

const BY_OPERATOR: &str = "\
## By operator

These are the `node` cases that hold a single operator.
";

fn table(heading: &str, rows: &BTreeMap<&str, Tally>) -> String {
    let mut text =
        format!("| {heading} | Passed | Cases | Why not the rest |\n|---|--:|--:|---|\n");
    for (name, Tally { passed, cases, reasons }) in rows {
        let reasons = Vec::from_iter(reasons.iter().copied()).join(", ");
        writeln!(text, "| {name} | {passed} | {cases} | {reasons} |").unwrap();
    }
    text
}

fn assert_current(file: &str, contents: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(file);
    if std::env::var_os("HARDWIRE_BLESS").is_some() {
        std::fs::write(&path, contents).unwrap();
    }
    let stored = std::fs::read_to_string(&path).unwrap();
    let (old, new): (BTreeSet<&str>, BTreeSet<&str>) =
        (stored.lines().collect(), contents.lines().collect());
    assert!(
        stored == contents,
        "{file} is out of date; HARDWIRE_BLESS=1 rewrites it\nlost: {:#?}\ngained: {:#?}",
        Vec::from_iter(old.difference(&new)),
        Vec::from_iter(new.difference(&old)),
    );
}
