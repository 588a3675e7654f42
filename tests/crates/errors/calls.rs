use hardwire::Tensor;

#[hardwire::model(N = [1, 2])]
mod sized {
    fn forward(x: Tensor<f32, N, 3>) -> Tensor<f32, N, 3> {
        x.relu()
    }
}

#[hardwire::model]
mod custom {
    #[custom(cpu = crate::halve)]
    fn halve(x: Tensor<f32, 4>) -> Tensor<f32, 2>;

    fn forward(x: Tensor<f32, 4>) -> Tensor<f32, 2> {
        halve(x)
    }
}

fn halve(_: &Tensor<f32, 4>, _: &mut Tensor<f32, 3>) {}

fn main() {
    sized::Model::boxed().run(&Tensor::<f32, 3, 3>::zeros());
}
