//! The seed of a model that draws random numbers.

use crate::amd;

#[test]
fn a_seed_gives_the_same_draws_from_every_entrance_and_on_a_gpu() {
    let Some(scene) = amd::scene("entries.noise") else { return };
    let pasted = scene.expect(0, "inspect noise --seed 7 --rust").stdout;
    std::fs::write(scene.path("pasted.rs"), pasted).unwrap();
    scene.expect(0, "build noise --seed 7 --self-test --out noise.plan");
    scene.expect(0, "verify noise.plan");
    let draws = |model: &str| {
        let arguments = format!("run {model} --input x.npy --output-dir out");
        let outcome = amd::simulated(&scene, "gfx942", &arguments, &[]);
        assert_eq!(outcome.status, Some(0), "{outcome:#?}");
        std::fs::read(scene.path("out/output_0.npy")).unwrap()
    };
    let expected = draws("noise --seed 7");
    for model in ["pasted.rs", "noise.plan", "noise --seed 7 --target gfx942"] {
        assert!(draws(model) == expected, "{model}");
    }
    assert!(draws("noise") != expected);
}
