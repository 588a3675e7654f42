//! A checkpoint in several files.

use hardwire_compiler::Tensor;

use crate::user::{UserCrate, safetensors};

#[test]
fn editing_any_shard_of_a_folder_changes_the_next_builds_answer() {
    let user = UserCrate::new("sharded");
    let program = r#"
        #[hardwire::model(weights = "checkpoint")]
        mod net {
            fn forward(w: Weights, x: Tensor<f32, 1, 1>) -> Tensor<f32, 1, 1> { x.linear(w.fc) }
        }
        fn main() { print!("{}", net::Model::boxed().run(&net::Input::splat(2.0))[0]); }"#;
    user.write("src/main.rs", program);
    let save = |number: usize, name: &str, shape: &[usize], value: f32| {
        let shard = safetensors(&[(name, Tensor::new(shape, &[value]))]);
        user.write(&format!("checkpoint/model-0000{number}-of-00002.safetensors"), shard);
    };
    save(1, "fc.weight", &[1, 1], 3.0);
    save(2, "fc.bias", &[1], 10.0);
    assert_eq!(user.run(), "16");
    save(2, "fc.bias", &[1], 20.0);
    assert_eq!(user.run(), "26");
}
