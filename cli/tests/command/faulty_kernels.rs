//! Faults put into the product's source on its way to clang, which the simulator must catch.

use std::os::unix::fs::PermissionsExt;

use crate::amd::{scene, simulated};
use crate::assert_mentions;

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

#[test]
fn each_is_caught() {
    let Some(scene) = scene("deep") else { return };
    let editor = scene.path("editor");
    std::fs::write(&editor, EDITOR).unwrap();
    std::fs::set_permissions(&editor, PermissionsExt::from_mode(0o755)).unwrap();
    let clang = std::env::var("HARDWIRE_CLANG").unwrap_or("clang-22".into());
    let verify = |gpu: &str, setting: &str, fault: &str| {
        let cache = tempfile::tempdir().unwrap();
        let with = [
            ("HARDWIRE_CLANG", editor.to_str().unwrap()),
            ("HARDWIRE_CACHE", cache.path().to_str().unwrap()),
            ("REAL_CLANG", &clang),
            ("FAULT", fault),
        ];
        let settings = format!("--precision f16 --config tile=64x64 --config {setting}");
        simulated(&scene, gpu, &format!("verify deep --target {gpu} {settings}"), &with)
    };
    let harmless = verify("gfx942", "stages=1", "s/Four waves/4 waves/");
    assert_eq!(harmless.status, Some(0), "{harmless:#?}");
    for (gpu, setting, fault, report) in FAULTS {
        let outcome = verify(gpu, setting, fault);
        assert_eq!(outcome.status, Some(if *report == "FAIL" { 1 } else { 2 }), "{outcome:#?}");
        assert_mentions(&(outcome.stdout + &outcome.stderr), &[report]);
    }
}
