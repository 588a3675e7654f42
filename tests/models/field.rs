//! `self_test` and `max_ram`.

#[hardwire::model(weights = random(3), self_test = true, max_ram = "24 KiB", max_flash = 40_000)]
mod tight {
    fn forward(
        w: Weights,
        x: Tensor<f32, 1, 1, 32, 8>,
        total: State<f32, 1, 4>,
    ) -> Tensor<f32, 1, 4> {
        let mut x = x.conv(w.stem, 16, kernel = 1).relu();
        for block in 0..3 {
            x = x.conv(w.block[block], 16, kernel = 3, pad = 1, groups = 16).relu();
        }
        let sum = total + x.mean([2, 3]).linear(w.head, 4);
        total.set(sum);
        sum
    }
}

#[test]
fn a_model_that_works_in_place_fits_its_budget_and_passes_its_self_test() {
    // Two of its layers together would take 32 KiB.
    assert!(size_of::<tight::Model>() <= 24 << 10);
    let (mut model, input) = (tight::Model::boxed(), tight::Input::random(1));
    let first = model.run(&input).clone();
    assert_ne!(*model.run(&input), first);
    assert_eq!(model.self_test(), Ok(()));
    assert_eq!(*model.run(&input), first);
}

#[hardwire::model(weights = random(3), self_test = true, precision = bf16, N = [1, 2])]
mod classifier {
    fn forward(w: Weights, x: Tensor<f32, N, 32>) -> Tensor<i64, N> {
        x.linear(w.hidden, 32).relu().linear(w.head, 10).argmax(1)
    }
}

#[test]
fn the_scores_that_a_self_test_checks_are_no_part_of_the_output() {
    let mut model = classifier::Model::boxed();
    assert_eq!(model.self_test(), Ok(()));
    assert_eq!(size_of_val(model.run(&classifier::Input::<2>::random(1))), 16);
}
