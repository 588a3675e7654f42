#[cfg_attr(target_os = "none", hardwire::model)]
#[cfg_attr(not(target_os = "none"), hardwire::model(target = "gfx942"))]
mod net {
    fn forward(x: Tensor<f32, 4>) -> Tensor<f32, 4> {
        x.relu()
    }
}

fn main() {
    println!("{}", net::STEPS);
}
