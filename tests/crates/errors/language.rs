const OUTSIDE: usize = 4;

#[hardwire::model]
mod words {
    fn forward(x: Tensor<f32, 1, 1, 4, 4>) -> Tensor<f32, 1, 1, 4, 4> {
        let a = x.reul();
        let b = x.max_pool(2, strid = 1);
        let c = x * OUTSIDE;
        x.relu();
        if x.sum() > 0.0 { a } else { b + c }
    }
}

#[hardwire::model]
mod endless {
    fn forward(mut x: Tensor<f32, 4>) -> Tensor<f32, 4> {
        for _ in 0..1_000_000_000 {
            x = x + 1.0;
        }
        x
    }
}

#[hardwire::model]
mod bottomless {
    fn forward(x: Tensor<f32, 4>) -> Tensor<f32, 4> {
        deeper(x)
    }

    fn deeper(x: Tensor) -> Tensor {
        deeper(x)
    }
}

#[hardwire::model]
fn not_a_module() {}

fn main() {
    println!("{OUTSIDE}");
}
