//! Running out of memory.
#![cfg(target_os = "linux")]

use std::process::Command;

use crate::assert_mentions;

#[test]
fn it_is_an_error_with_the_size_and_the_remedy() {
    let folder = tempfile::tempdir().unwrap();
    let arena = "#[hardwire::model] mod net {
        fn forward(a: Tensor<f32, 20000, 1>, b: Tensor<f32, 1, 20000>) -> Tensor<f32, 20000, 20000> {
            a + b
        }
    }";
    let weights = "#[hardwire::model(weights = random(1))] mod net {
        fn forward(w: Weights, x: Tensor<f32, 1, 20000>) -> Tensor<f32, 1, 20000> {
            x.linear(w.fc, 20000)
        }
    }";
    for (source, arguments) in [(arena, "bench"), (weights, "inspect")] {
        std::fs::write(folder.path().join("net.rs"), source).unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", "ulimit -v 1000000 && exec \"$@\"", "sh"]).current_dir(&folder);
        let done = command.args([env!("CARGO_BIN_EXE_hardwire"), arguments, "net.rs"]).output();
        let done = done.unwrap();
        assert_eq!(done.status.code(), Some(2), "{done:?}");
        let parts = ["out of memory: cannot allocate 1600", "help: free some memory", "ulimit"];
        assert_mentions(&String::from_utf8_lossy(&done.stderr), &parts);
    }
}
