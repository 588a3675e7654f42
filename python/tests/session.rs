//! Runs `test_session.py` on the library that cargo has built, laid out as a wheel has it.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

#[test]
fn the_package_agrees_with_onnx_runtime() {
    let Some(python) = env::var_os("HARDWIRE_PYTHON") else {
        let why = "HARDWIRE_PYTHON is not set; ./test sets it";
        assert!(env::var_os("CI").is_none(), "{why}");
        _ = writeln!(std::io::stderr(), "skipped: {why}");
        return;
    };
    let (source, site) = (Path::new(env!("CARGO_MANIFEST_DIR")), tempfile::tempdir().unwrap());
    let package = site.path().join("hardwire");
    fs::create_dir(&package).unwrap();
    for file in fs::read_dir(source.join("hardwire")).unwrap().flatten() {
        if file.path().extension().is_some_and(|extension| extension == "py") {
            fs::copy(file.path(), package.join(file.file_name())).unwrap();
        }
    }
    let library = env::current_exe().unwrap();
    let library = library.with_file_name(format!("{DLL_PREFIX}hardwire_python{DLL_SUFFIX}"));
    fs::copy(library, package.join("_native.abi3.so")).unwrap();

    let mut command = Command::new(python);
    command.arg("-B").arg(source.join("tests/test_session.py")).current_dir(&site);
    let output = command.env("PYTHONPATH", site.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
