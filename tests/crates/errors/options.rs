#[hardwire::model(wieghts = random(1), threads = 0)]
mod misspelt {}

#[hardwire::model(T = 1..=8)]
mod not_a_batch {
    fn forward(x: Tensor<f32, T>) -> Tensor<f32, T> {
        x.softmax()
    }
}

#[hardwire::model(target = "sm_90")]
mod no_build_script {
    fn forward(x: Tensor<f32, 4>) -> Tensor<f32, 4> {
        x.relu()
    }
}

fn main() -> Result<(), hardwire::gpu::Error> {
    let gpu = hardwire::Gpu::open(0, hardwire::Wait::Spin)?;
    no_build_script::Model::load(&gpu)?.run(&no_build_script::Input::zeros())?;
    Ok(())
}
