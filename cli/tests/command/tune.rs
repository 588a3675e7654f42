use crate::{Scene, assert_mentions};

#[test]
fn a_tuned_table_is_complete_and_still_verifies() {
    let Some(scene) = Scene::new("wide") else { return };
    assert_mentions(&scene.expect(2, "tune wide").stderr, &["--tuning FILE"]);
    assert_mentions(&scene.expect(2, "verify wide --require-tuning").stderr, &["has no entry for"]);

    let outcome = scene.expect(0, "tune wide --tuning t.toml --mode RAPID");
    assert_mentions(&outcome.stderr, &["round 1 of", "s left"]);
    assert_mentions(&outcome.stdout, &["gain", "one run:"]);
    scene.expect(0, "verify wide --tuning t.toml --require-tuning");
    assert_mentions(&scene.expect(0, "tune wide --tuning t.toml").stdout, &["--retune"]);
    let elsewhere = scene.expect(0, "verify wide --tuning t.toml --threads 2");
    assert_mentions(&elsewhere.stderr, &["warning: the tuning table is for"]);
}

#[test]
fn tables_merge_and_split_by_device() {
    let Some(scene) = Scene::new("wide") else { return };
    let write = |name, text| std::fs::write(scene.path(name), text).unwrap();
    write("a.toml", "version = 1\n[sm_90]\nx = { stages = 2 }\ny = { stages = 2 }\n");
    write("b.toml", "version = 1\n[sm_90]\ny = { stages = 3 }\n[avx2]\nz = { tile = \"6x16\" }\n");
    scene.expect(0, "table a.toml --import b.toml");
    scene.expect(0, "table a.toml --device sm_90 --export c.toml");
    let printed = scene.expect(0, "table c.toml").stdout;
    assert_eq!(printed, "version = 1\n\n[sm_90]\nx = { stages = 2 }\ny = { stages = 3 }\n");
    assert_mentions(&scene.expect(2, "table a.toml --device gfx942").stderr, &["avx2, sm_90"]);
}
