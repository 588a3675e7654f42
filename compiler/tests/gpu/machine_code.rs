//! Reading the instructions of a model's AMD kernels.

use std::io::Write;
use std::process::Command;

use hardwire_compiler::{Compiled, evaluate, saved};
use hardwire_kernels::hip::objects;

use crate::harness::Case;

#[track_caller]
pub fn assert_right(case: &Case, compiled: &Compiled) {
    let expected = evaluate(&case.graph, &case.inputs).unwrap();
    assert_eq!(case.fault(compiled, &expected), None);
}

/// The instructions of all the kernels, one a line.
pub fn listing(compiled: &Compiled) -> String {
    let file = |(_, object): (u64, &[u8])| {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(object).map(|()| file.into_temp_path()).unwrap()
    };
    let files = Vec::from_iter(objects(&saved::bundles(compiled).unwrap()[0]).map(file));
    let program = std::env::var("AMD_SIM_OBJDUMP").unwrap_or("llvm-objdump-22".into());
    let output = Command::new(program).arg("--disassemble").args(&files).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let lines = text.lines().filter_map(|line| line.strip_prefix('\t')?.split("//").next());
    lines.map(str::trim).collect::<Vec<_>>().join("\n")
}

pub fn multiplies_on_cores(listing: &str) -> bool {
    listing.contains("v_mfma_") || listing.contains("v_wmma_")
}
