//! Faults put into the product's source on its way to clang, which the simulator must catch.

use std::os::unix::fs::PermissionsExt;

use crate::amd::{scene, simulated};
use crate::{Outcome, Scene, assert_mentions};

/// Stands in for clang, and edits the product with `$FAULT` first. An edit that misses is an error.
const EDITOR: &str = r#"#!/bin/sh
if grep -qs 'void product' kernel.hip; then
    sed -i.before "$FAULT" kernel.hip
    ! cmp -s kernel.hip kernel.hip.before || { echo "the fault fits nowhere" >&2; exit 1; }
fi
exec "$REAL_CLANG" "$@"
"#;

/// The GPU, the settings, an edit for `sed`, and what must be reported.
const FAULTS: &[(&str, &str, &str, &str)] = &[
    ("gfx942", "stages=1", "s/if constexpr (BUFFERS == 1) shared_barrier();//", "missing barrier"),
    ("gfx1100", "stages=2", "s/stages\\[tile % BUFFERS]/stages[0]/", "missing barrier"),
    ("gfx942", "stages=2", "/b.template deliver/d", "uninitialised LDS"),
    ("gfx942", "stages=2", "s/stages\\[tile % BUFFERS]/stages[tile]/", "of LDS"),
    ("gfx1201", "stages=2", "/m(line) >= L::M) continue;/d", "out of bounds: it writes"),
    ("gfx90a", "addressing=pointer", "s/return n < L::N && /return /", "out of bounds: it reads"),
    ("gfx942", "stages=2", "s/^  blocks.centre/asm(\"s_sleep 1\");&/", "unknown instruction"),
    (
        "gfx1100",
        "stages=2",
        "s/tile + right_row()/tile + lane_id() \\/ 2/",
        "must repeat the factors",
    ),
    ("gfx950", "stages=2", "s/total, b, a)/total, a, b)/", "FAIL"),
    ("gfx1151", "stages=2", "s/BYTES, RAW_BUFFER/BYTES - 64, RAW_BUFFER/", "FAIL"),
];

/// Runs the command on a simulated GPU, with an edit to its product.
fn with_fault(scene: &Scene, gpu: &str, arguments: &str, fault: &str) -> Outcome {
    let editor = scene.path("editor");
    std::fs::write(&editor, EDITOR).unwrap();
    std::fs::set_permissions(&editor, PermissionsExt::from_mode(0o755)).unwrap();
    let clang = std::env::var("HARDWIRE_CLANG").unwrap_or("clang-22".into());
    let cache = tempfile::tempdir().unwrap();
    let with = [
        ("HARDWIRE_CLANG", editor.to_str().unwrap()),
        ("HARDWIRE_CACHE", cache.path().to_str().unwrap()),
        ("REAL_CLANG", &clang),
        ("FAULT", fault),
    ];
    simulated(scene, gpu, &format!("{arguments} --target {gpu}"), &with)
}

#[test]
fn each_is_caught() {
    let Some(scene) = scene("deep") else { return };
    let verify = |gpu: &str, setting: &str, fault: &str| {
        let settings = format!("--precision f16 --config tile=64x64 --config {setting}");
        with_fault(&scene, gpu, &format!("verify deep {settings}"), fault)
    };
    let harmless = verify("gfx942", "stages=1", "s/Four waves/4 waves/");
    assert_eq!(harmless.status, Some(0), "{harmless:#?}");
    for (gpu, setting, fault, report) in FAULTS {
        let outcome = verify(gpu, setting, fault);
        assert_eq!(outcome.status, Some(if *report == "FAIL" { 1 } else { 2 }), "{outcome:#?}");
        assert_mentions(&(outcome.stdout + &outcome.stderr), &[report]);
    }
}

/// The precision, and an edit that leaves the label as it was.
const SMALL_FAULTS: &[(&str, &str)] = &[
    // A dropped tail.
    ("bf16", "s/return n < L::N && k < L::K;/return n < L::N \\&\\& k + 8 < L::K;/"),
    // A wrong lane.
    ("bf16", "s/^ *layer.output.finish(/if (lane_id() == 9) values.at[0] = Sum(0);&/"),
    // A bias that the last columns lack.
    (
        "f16",
        "s/constants = \\(layer.*(column)\\);/all = \\1, constants = n < 32 ? all : decltype(all){};/",
    ),
    // A zero point that is off by one.
    ("i8 --ranges net.ranges", "s/decltype(a)::ZERO,/decltype(a)::ZERO + 1,/"),
];

#[test]
fn a_small_fault_is_caught_behind_a_right_label() {
    let Some(scene) = scene("rounding.classifier") else { return };
    scene.expect(0, "calibrate classifier --data classifier --ranges net.ranges");
    let verify = |precision| {
        format!("verify classifier --config addressing=pointer --precision {precision}")
    };
    for precision in ["bf16", "i8 --ranges net.ranges"] {
        let harmless = with_fault(&scene, "gfx942", &verify(precision), "s/Four waves/4 waves/");
        assert_eq!(harmless.status, Some(0), "{harmless:#?}");
        assert_mentions(&harmless.stdout, &["layer by layer"]);
    }
    for (precision, fault) in SMALL_FAULTS {
        let outcome = with_fault(&scene, "gfx942", &verify(precision), fault);
        assert_eq!(outcome.status, Some(1), "{fault}: {outcome:#?}");
        assert_mentions(&outcome.stdout, &["`y` i64[1]: exact", "rounding allows"]);
    }
}
