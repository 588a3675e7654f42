//! Operators that the user writes in Rust.

use hardwire::{ErrorKind, Tensor};

#[hardwire::model]
mod pipeline {
    #[custom(cpu = super::every_other)]
    fn every_other<const N: usize>(x: Tensor<f32, N>) -> (Tensor<f32, { N / 2 }>, Tensor<u16>);

    #[custom(cpu = negate_first, alias = x)]
    fn negate_first(x: Tensor<f32, 2>) -> Tensor<f32, 2>;

    #[outputs(before, after, dropped)]
    fn forward(x: Tensor<f32, 8>) -> (Tensor<f32, 2>, Tensor<f32, 2>, Tensor<u16>) {
        let (half, first) = every_other(x + 1.0);
        let (quarter, second) = every_other(half);
        (quarter, negate_first(quarter) * 10.0, first + second)
    }
}

fn every_other<const N: usize, const HALF: usize>(
    x: &Tensor<f32, N>,
    kept: &mut Tensor<f32, HALF>,
    dropped: &mut Tensor<u16>,
) {
    *kept = Tensor::from_fn(|at| x[2 * at]);
    dropped[0] += HALF as u16;
}

fn negate_first(x: &mut Tensor<f32, 2>) {
    x[0] = -x[0];
}

#[test]
fn operators_work_out_their_shapes_and_an_alias_spares_other_readers() {
    let mut net = pipeline::Model::boxed();
    for _ in 0..2 {
        let output = net.run(&Tensor::from_fn(|at| at as f32));
        assert_eq!(output.before.as_slice(), [1.0, 5.0]);
        assert_eq!(output.after.as_slice(), [-10.0, 50.0]);
        assert_eq!(output.dropped[0], 6);
    }
}

#[hardwire::model]
mod checked {
    use hardwire::Tensor;

    use crate::custom::root as square_root;

    #[custom(cpu = square_root)]
    fn root(x: Tensor<f32>) -> Result<Tensor<f32>>;

    fn forward(x: Tensor<f32>, runs: State<f32>) -> Tensor<f32> {
        runs.set(runs + 1.0);
        root(x) + runs
    }
}

fn root(x: &Tensor<f32>, root: &mut Tensor<f32>) -> Result<(), String> {
    if x[0] < 0.0 {
        return Err(format!("{} is negative", x[0]));
    }
    root[0] = x[0].sqrt();
    Ok(())
}

#[test]
fn a_failure_carries_its_message_and_leaves_the_state_as_it_was() {
    let mut net = checked::Model::boxed();
    assert_eq!(net.run(&Tensor::splat(9.0)).unwrap()[0], 3.0);
    let error = net.run(&Tensor::splat(-4.0)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Custom);
    assert_eq!(error.to_string(), "the custom operator `root` failed: -4 is negative");
    assert_eq!(net.run(&Tensor::splat(9.0)).unwrap()[0], 4.0);
}
