//! A model that is larger than the memory that the process may have.
#![cfg(target_os = "linux")]

use std::env;
use std::process::Command;

#[hardwire::model]
mod table {
    fn forward(
        a: Tensor<f32, 40_000, 1>,
        b: Tensor<f32, 1, 40_000>,
    ) -> Tensor<f32, 40_000, 40_000> {
        a + b
    }
}

#[test]
fn try_boxed_gives_an_error() {
    const VARIABLE: &str = "HARDWIRE_TEST_LIMITED";
    if env::var_os(VARIABLE).is_none() {
        let mut command = Command::new("sh");
        command.args(["-c", "ulimit -v 2000000 && exec \"$0\" memory::try_boxed"]);
        let done = command.arg(env::current_exe().unwrap()).env(VARIABLE, "1").output().unwrap();
        return assert!(String::from_utf8_lossy(&done.stdout).contains("1 passed"), "{done:?}");
    }
    let error = table::Model::try_boxed().unwrap_err();
    assert_eq!(error.kind(), hardwire::ErrorKind::Memory);
    assert!(error.to_string().contains(&size_of::<table::Model>().to_string()), "{error}");
}
