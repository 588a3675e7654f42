//! Tests of the built `hardwire` binary.

mod amd;
mod bad_input;
mod bounded;
mod c_library;
mod caches;
mod calibrate;
mod cores;
mod declared;
mod drivers;
mod entries;
mod faulty_kernels;
mod formats;
mod memory;
mod names;
mod new;
mod page;
mod ports;
mod random;
mod reports;
mod run;
mod saved;
mod starts;
mod tensor_files;
mod tune;
mod verify;

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

/// A folder of files that `scenes.py` wrote, in which commands run.
struct Scene {
    folder: tempfile::TempDir,
    python: PathBuf,
}

/// What a command did.
#[derive(Debug)]
struct Outcome {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Scene {
    fn new(name: &str) -> Option<Self> {
        let Some(python) = std::env::var_os("HARDWIRE_PYTHON") else {
            let why = "HARDWIRE_PYTHON is not set; ./test sets it";
            assert!(std::env::var_os("CI").is_none(), "{why}");
            _ = writeln!(std::io::stderr(), "skipped: {why}");
            return None;
        };
        let scene = Self { folder: tempfile::tempdir().unwrap(), python: python.into() };
        scene.python(name);
        Some(scene)
    }

    /// Calls a function of `scenes.py`, or one such as `as_saved.tensors` in another script.
    fn python(&self, function: &str) {
        let (script, function) = function.split_once('.').unwrap_or(("scenes", function));
        let script = format!("{}/tests/command/{script}.py", env!("CARGO_MANIFEST_DIR"));
        let mut command = Command::new(&self.python);
        command
            .args([&script, function])
            .current_dir(&self.folder)
            .env("ORT_DISABLE_TELEMETRY", "1");
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The binary with these arguments, and with no way to find rustc.
    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hardwire"));
        command.args(arguments.split_whitespace()).current_dir(&self.folder).env("PATH", "");
        command
    }

    #[track_caller]
    fn expect(&self, status: i32, arguments: &str) -> Outcome {
        let output = self.command(arguments).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        let outcome = Outcome { status: output.status.code(), stdout, stderr };
        assert_eq!(outcome.status, Some(status), "hardwire {arguments}: {outcome:#?}");
        outcome
    }

    /// The one line of JSON that a command prints.
    #[track_caller]
    fn json(&self, arguments: &str) -> serde_json::Value {
        let stdout = self.expect(0, arguments).stdout;
        assert_eq!(stdout.lines().count(), 1, "{stdout}");
        serde_json::from_str(&stdout).unwrap()
    }
}

/// Whether a program is on the path. If not, the test is skipped, or fails in CI.
fn has_program(name: &str) -> bool {
    let is_there = Command::new(name).arg("--version").output().is_ok();
    if !is_there {
        assert!(std::env::var_os("CI").is_none(), "{name} is not installed");
        _ = writeln!(std::io::stderr(), "skipped: {name} is not installed");
    }
    is_there
}

#[track_caller]
fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}
