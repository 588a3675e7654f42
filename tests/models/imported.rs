//! ONNX and TensorFlow files in a declaration.

use hardwire::{ErrorKind, Tensor};
use hardwire_compiler::import::safetensors::Safetensors;

#[hardwire::model(onnx = "tests/models/fixtures/open.onnx", default_dim = 2)]
mod whole {}

#[hardwire::model(onnx = "tests/models/fixtures/open.onnx", dims(batch = N), N = 1..=4, bind(scale = 2))]
mod by_name {}

#[hardwire::model(onnx = "tests/models/fixtures/open.onnx", outputs = ["scaled"])]
mod cut_short {
    fn forward(#[name = "scale"] gain: Tensor<f32, _>, x: Tensor<f32, 2, _>) -> Tensor<f32, 2, 3>;
}

#[hardwire::model]
mod called {
    fn forward(pixels: Tensor<u8, 2, 3>) -> Tensor<f32, 2> {
        let (_, total) =
            onnx("tests/models/fixtures/open.onnx", pixels as f32 - 2.0, scale = [1, 1, 10]);
        -total
    }
}

#[test]
fn open_dimensions_are_pinned_in_every_way() {
    let (x, scale) = (Tensor::from_fn(|at| at as f32 - 2.0), Tensor::splat(2.0));
    let mut whole = whole::Model::boxed();
    let output = whole.run(&whole::Input { x: x.clone(), scale: scale.clone() });
    assert_eq!(output.y.as_slice(), [0.0, 0.0, 0.0, 2.0, 4.0, 6.0]);
    assert_eq!(output.total.as_slice(), [0.0, 12.0]);

    let mut by_name = by_name::Model::boxed();
    let padded: &by_name::Output<2> = by_name.run(&x);
    assert_eq!((&padded.y, &padded.total), (&output.y, &output.total));

    let mut cut_short = cut_short::Model::boxed();
    let scaled = cut_short.run(&cut_short::Input { gain: scale, x });
    assert_eq!(scaled.as_slice(), [-4.0, -2.0, 0.0, 2.0, 4.0, 6.0]);
}

#[test]
fn a_body_calls_a_file() {
    assert_eq!(
        called::Model::boxed().run(&Tensor::from_fn(|at| at as u8)).as_slice(),
        [0.0, -33.0]
    );
}

#[hardwire::model(onnx = "tests/models/fixtures/feedback.onnx", bind(rate = 10))]
mod feedback {
    fn forward(
        sample: Tensor<f32, 2>,
        #[next = "next"]
        #[initial = [0.0, 5.0]]
        memory: State<f32, 2>,
    ) -> Tensor<f32, 2>;
}

#[test]
fn an_output_feeds_an_input_of_the_next_run() {
    let (mut net, ones) = (feedback::Model::boxed(), Tensor::splat(1.0));
    assert_eq!(net.run(&ones).as_slice(), [10.0, 60.0]);
    assert_eq!(net.run(&ones).as_slice(), [20.0, 70.0]);
    net.reset();
    assert_eq!(net.run(&ones).as_slice(), [10.0, 60.0]);
}

#[hardwire::model(onnx = "tests/models/fixtures/halving.onnx", loop_capacity = 4)]
mod halving {}

#[hardwire::model(onnx = "tests/models/fixtures/halving.onnx", loop_capacity = 4)]
mod halving_with_signature {
    fn forward(x: Tensor<f32>) -> (Tensor<f32>, Tensor<f32, 4>);
}

#[test]
fn a_loop_gives_its_true_length_and_fails_past_its_capacity() {
    let mut net = halving::Model::boxed();
    let error = net.run(&Tensor::splat(17.0)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::LoopCapacity);
    assert!(error.to_string().contains("capacity"), "{error}");
    let output = net.run(&Tensor::splat(6.0)).unwrap();
    assert_eq!((output.steps.as_slice(), output.steps_length[0]), (&[3.0, 1.5, 0.75, 0.0][..], 3));
    let mut net = halving_with_signature::Model::boxed();
    assert_eq!(net.run(&Tensor::splat(16.0)).unwrap().steps_length[0], 4);
}

#[hardwire::model(onnx = "tests/models/fixtures/vendor.onnx")]
mod vendor {
    #[custom(onnx = "vendor::Peak", cpu = super::peak)]
    fn peak<const N: usize>(heat: Tensor<f32, N>) -> Tensor<f32, 1>;
}

fn peak(heat: &Tensor<f32, 4>, peak: &mut Tensor<f32, 1>) {
    peak[0] = heat[heat.argmax()];
}

#[test]
fn a_custom_operator_stands_in_for_an_unknown_one() {
    let heat = Tensor::from_slice(&[1.0, 7.0, 3.0, 2.0]).unwrap();
    assert_eq!(vendor::Model::boxed().run(heat)[0], -7.0);
}

#[hardwire::model(tf = "compiler/tests/tensorflow/fixtures/keras_image.pb", default_dim = 2)]
mod keras {}

#[test]
fn a_frozen_graph_matches_tensorflow() {
    let stored = include_bytes!("../../compiler/tests/tensorflow/fixtures/keras_image.safetensors");
    let stored = Safetensors::from_bytes(&stored[..]).unwrap();
    let [x, y] = ["input x", "output Identity"].map(|name| stored.tensor(name).unwrap().to_f64s());
    let mut net = keras::Model::boxed();
    let found = net.run(&Tensor::from_fn(|at| x[at] as f32)).as_slice();
    assert_eq!(found.len(), y.len());
    assert!(found.iter().zip(y).all(|(&a, b)| (f64::from(a) - b).abs() < 1e-5), "{found:?}");
}

#[hardwire::model(tflite = "tests/models/fixtures/level.tflite")]
mod levels {
    fn forward(audio: Tensor<i8, 2, 3>) -> Tensor<i8, 2, 3>;
}

#[hardwire::model]
mod peeking {
    fn forward(x: Tensor<f32, 3>) -> Tensor<f32, 3> {
        x * tflite("tests/models/fixtures/total.tflite", signature = "peek")
    }
}

#[hardwire::model(tflite = "tests/models/fixtures/total.tflite")]
mod total {
    #[entry]
    fn add(amount: Tensor<f32, 3>) -> Tensor<f32, 3>;
}

#[test]
fn a_tflite_file_has_scales_signatures_and_variables() {
    assert_eq!((levels::INPUT_SCALE, levels::INPUT_ZERO_POINT), (0.031, -9));
    assert_eq!((levels::OUTPUT_SCALE, levels::OUTPUT_ZERO_POINT), (0.25, -7));
    let audio = Tensor::from_slice(&[-128, -9, 7, 23, 56, 127]).unwrap();
    assert_eq!(levels::Model::new().run(audio).as_slice(), [-7, -7, -5, -3, 1, 9]);

    let (tens, mut model) = (Tensor::from_fn(|_| 10.0), total::Model::new());
    assert_eq!(peeking::Model::new().run(&tens).as_slice(), [10.0, 20.0, 30.0]);
    model.add(&tens);
    assert_eq!(model.peek().as_slice(), [11.0, 12.0, 13.0]);
    model.reset();
    assert_eq!(model.peek().as_slice(), [1.0, 2.0, 3.0]);
}

#[hardwire::model(onnx = "tests/models/fixtures/centred.onnx", ROWS = ..=6, self_test = true)]
mod centred {
    fn forward(x: Tensor<f32, ROWS, 3>) -> (Tensor, Tensor);
}

#[hardwire::model(onnx = "tests/models/fixtures/centred.onnx", dims(rows = N), N = ..7)]
mod centred_by_name {}

#[test]
fn a_bounded_dimension_keeps_its_padding_out_of_the_answer() {
    let x = [1.0, 8.0, 0.0, 2.0, 2.0, 0.0, 6.0, 2.0, 0.0];
    let expected = [-2.0, 4.0, 0.0, -1.0, -2.0, 0.0, 3.0, -2.0, 0.0];
    let mut model = centred::Model::boxed();
    model.self_test().unwrap();
    let output = model.run(&Tensor::<f32, 3, 3>::from_fn(|at| x[at]));
    assert_eq!(output.y.as_slice(), expected);
    assert_eq!(output.above_length.as_slice(), [2]);
    assert_eq!(output.above.as_slice()[..5], [0, 2, 1, 0, 0]);

    let mut model = centred_by_name::Model::boxed();
    assert_eq!(model.run_slices([3], &x).unwrap().0, expected);
    assert_eq!(model.run_slices([1], &x[..3]).unwrap().2, [0]);
    let error = model.run_slices([7], &[0.0; 21]).unwrap_err();
    assert_eq!(error.to_string(), "`N` can be 1 to 6, but was given 7");
}
