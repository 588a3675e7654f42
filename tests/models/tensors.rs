//! The tensors at a model's ports.

use hardwire::{ErrorKind, Tensor, bf16, f8e4m3fn, f16};

#[test]
fn a_view_shares_its_slice_and_checks_its_length() {
    let mut elements = [0u8; 6];
    Tensor::<u8, 2, 3>::from_mut_slice(&mut elements).unwrap()[[1, 0]] = 9;
    assert_eq!(elements, [0, 0, 0, 9, 0, 0]);
    let error = Tensor::<u8, 2, 2>::from_slice(&elements).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Size);
    assert_eq!(error.to_string(), "the tensor needs 4 elements, but the slice has 6");
}

#[test]
#[should_panic = "[0, 3] is not an element of [2, 3]"]
fn an_index_cannot_run_into_the_next_row() {
    _ = Tensor::<u8, 2, 3>::zeros()[[0, 3]];
}

#[test]
fn argmax_takes_the_first_greatest_or_the_first_nan() {
    let argmax = |values: [f32; 3]| Tensor::<f32, 3>::from_slice(&values).unwrap().argmax();
    let cases =
        [[1.0, 5.0, 5.0], [-3.0, -2.0, -1.0], [1.0, f32::NAN, 9.0], [f32::NAN, 1.0, f32::NAN]];
    assert_eq!(cases.map(argmax), [1, 2, 1, 0]);
}

#[test]
fn random_values_follow_the_seed_and_fill_their_range() {
    let [first, again, other] = [1, 1, 2].map(Tensor::<f32, 1000>::random);
    assert!(first == again && first != other);
    let below = |bound: f32| first.as_slice().iter().filter(|&&x| x < bound).count();
    assert!(below(-1.0) == 0 && (450..550).contains(&below(0.0)) && below(1.0) == 1000);
}

#[hardwire::model]
mod mixed {
    #[outputs("type", "a.b", deep)]
    fn forward(
        flag: Tensor<bool, 1>,
        wide: Tensor<f64, 1>,
        tiny: Tensor<f8e4m3fn, 3>,
        half: Tensor<f16, 2>,
    ) -> (Tensor<bool, 1>, Tensor<bf16, 3>, Tensor<f64, 2, 1, 1, 1, 1, 1, 1>) {
        (!flag, tiny as bf16, (half as f64 + wide).reshape([2, 1, 1, 1, 1, 1, 1]))
    }
}

#[test]
fn ports_of_every_width_lie_where_the_plan_expects() {
    let mut net = mixed::Model::boxed();
    let output = net.run(&mixed::Input {
        flag: Tensor::splat(false),
        wide: Tensor::splat(0.25),
        tiny: Tensor::splat(f8e4m3fn::from_f32(1.5)),
        half: Tensor::from_fn(|at| f16::from_f32(at as f32)),
    });
    assert!(output.type_[0]);
    assert_eq!(output.a_b, Tensor::splat(bf16::from_f32(1.5)));
    assert_eq!(output.deep.as_slice(), [0.25, 1.25]);
}
