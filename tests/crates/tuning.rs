//! A table or a `config` chooses a model's kernels.

use hardwire_compiler::{compile, declared};

use crate::user::{UserCrate, succeed};

/// A program that prints the settings of its one layer.
fn program(options: &str, layer_options: &str) -> String {
    format!(
        "#[hardwire::model(weights = random(1), target = \"portable\", {options})]
mod net {{
    fn forward(w: Weights, x: Tensor<f32, 24, 48>) -> Tensor<f32, 24, 48> {{
        x.linear(w.fc, 48, {layer_options})
    }}
}}
fn main() {{
    net::Model::boxed().run_observed(&net::Input::zeros(), |step| print!(\"{{}}\", step.config));
}}"
    )
}

#[test]
fn a_table_or_a_config_overrides_the_cost_model() {
    let user = UserCrate::new("tuned");
    user.write("src/main.rs", program("", ""));
    let mut model = declared::load(&user.path("src/main.rs"), None).unwrap();
    let usual = compile(&model.graphs[0], &model.options).unwrap().plans[0].steps[0].clone();
    let tile = usual.choice.candidates.iter().rev().filter_map(|config| config.get("tile"));
    let tile =
        tile.into_iter().find(|&tile| Some(tile) != usual.choice.config().get("tile")).unwrap();
    model.options.config = model.options.config.with("tile", tile);
    let forced = compile(&model.graphs[0], &model.options).unwrap().plans[0].steps[0].clone();
    let [usual_config, forced] = [&usual, &forced].map(|step| step.choice.config().to_string());
    assert_ne!(forced, usual_config);

    let table =
        |device| format!("version = 1\n[{device}]\n{:?} = {{ tile = {tile:?} }}", usual.choice.id);
    let (config, tuning) = (format!("config(tile = {tile})"), "tuning = \"tuning.toml\"");
    user.write("tuning.toml", table("portable"));
    for (options, layer_options) in [(&*config, ""), ("", &*config), (tuning, "")] {
        user.write("src/main.rs", program(options, layer_options));
        assert_eq!(user.run(), forced, "{options}{layer_options}");
    }

    user.write("tuning.toml", table("sm_90"));
    let output = succeed(&mut user.cargo("run --quiet"));
    let log = String::from_utf8_lossy(&output.stderr);
    assert_eq!(String::from_utf8_lossy(&output.stdout), usual_config);
    assert!(log.contains("sm_90") && log.contains("--> src/main.rs:2:5"), "{log}");

    user.write("src/main.rs", program(&format!("{tuning}, require_tuning"), ""));
    let log = String::from_utf8(user.cargo("build").output().unwrap().stderr).unwrap();
    assert!(log.contains("error: fc: ") && log.contains("--> src/main.rs:4:11"), "{log}");
}
