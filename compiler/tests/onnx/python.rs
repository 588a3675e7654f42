//! Running the scripts beside these tests.

use std::io::Write;
use std::path::Path;
use std::process::Command;

/// What a script prints, or nothing if there is no Python to run it with.
pub fn run(script: &str, arguments: &[&str]) -> Option<String> {
    let Some(python) = std::env::var_os("HARDWIRE_PYTHON") else {
        let why = "HARDWIRE_PYTHON is not set; `./test` sets it up";
        assert!(std::env::var_os("CI").is_none(), "{why}");
        _ = writeln!(std::io::stderr(), "skipped: {why}");
        return None;
    };
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/onnx").join(script);
    let output = Command::new(python).arg("-B").arg(script).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Some(String::from_utf8(output.stdout).unwrap())
}
