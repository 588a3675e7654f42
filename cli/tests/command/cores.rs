//! The commands, on a model for a microcontroller.

use std::fs;

use crate::{Scene, assert_mentions, has_program};

const MODEL: &str = "#[hardwire::model(target = \"cortex-m4\")]
mod squares {
    fn forward(x: Tensor<i32, 8, 50>) -> Tensor { x * x + x }
}";

fn scene() -> Option<Scene> {
    let scene = Scene::new("dense")?;
    fs::write(scene.path("squares.rs"), MODEL).unwrap();
    Some(scene)
}

#[test]
fn bench_counts_instructions_on_every_core() {
    let Some(scene) = scene().filter(|_| has_program("qemu-system-riscv32")) else { return };
    for core in hardwire_compiler::Isa::microcontrollers() {
        let mut command =
            scene.command(&format!("bench squares.rs --target {} --runs 2 --json", core.name));
        let output = command.env("PATH", std::env::var_os("PATH").unwrap()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        let number = |name: &str| report[name].as_u64().unwrap();
        assert!((400..8000).contains(&number("instructions")), "{report}");
        assert_eq!(report["steps"][0]["instructions"], report["instructions"]);
        assert_eq!((number("runs"), number("mismatches")), (2, 0));
        assert!((40..number("stack_bound")).contains(&number("stack_bytes")), "{report}");
        assert!(number("arena_bytes") < 1800, "it works in place: {report}");
    }
}

#[test]
fn what_a_core_cannot_do_is_said() {
    let Some(scene) = scene() else { return };
    assert_mentions(&scene.expect(2, "bench squares.rs").stderr, &["apt install qemu-system-arm"]);
    assert_mentions(
        &scene.expect(2, "inspect squares.rs --max-ram 1850").stderr,
        &["the stack takes"],
    );
    assert_mentions(
        &scene.expect(2, "inspect squares.rs --max-flash 99").stderr,
        &["machine code"],
    );
    assert_mentions(&scene.expect(2, "inspect squares.rs --threads 2").stderr, &["one thread"]);
    assert_mentions(
        &scene.expect(2, "tune squares.rs --tuning t.toml").stderr,
        &["hardwire bench"],
    );
    assert_mentions(&scene.expect(0, "build squares.rs --out a.plan").stderr, &["no machine code"]);
}
