//! Dimensions with several sizes.

use hardwire::{ErrorKind, Tensor};

#[hardwire::model(weights = random(3), N = [1, 4, 8])]
mod batched {
    fn forward(w: Weights, image: Tensor<f32, N, 3, 8, 8>) -> Tensor<f32, N, 8> {
        image.conv(w.conv, 8, kernel = 3).relu().mean([2, 3]).linear(w.fc, 8).softmax()
    }
}

#[test]
fn a_batch_between_two_sizes_gives_each_row_its_own_answer() {
    let (mut net, batch) = (batched::Model::boxed(), batched::Input::<8>::random(1));
    let rows = batch.as_slice().chunks(batched::Input::<1>::LEN);
    let alone = |row| net.run(batched::Input::<1>::from_slice(row).unwrap()).as_slice().to_vec();
    let expected: Vec<f32> = rows.flat_map(alone).collect();
    assert_ne!(expected[..8], expected[8..16]);
    let assert_close = |found: &[f32], rows: usize| {
        assert_eq!(found.len(), 8 * rows);
        assert!(found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-6), "{rows} rows");
    };
    for rows in 1..=8 {
        assert_close(net.run_slices([rows], &batch.as_slice()[..rows * 192]).unwrap(), rows);
    }
    let three: &Tensor<f32, 3, 8> = net.run(&batched::Input::<3>::from_fn(|at| batch[at]));
    assert_close(three.as_slice(), 3);
}

#[test]
fn a_size_or_a_length_that_does_not_fit_is_an_error() {
    let mut net = batched::Model::boxed();
    let error = net.run_slices([9], &[0.0; 9 * 192]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Size);
    assert_eq!(error.to_string(), "`N` can be 1 to 8, but was given 9");
    assert_eq!(net.run_slices([0], &[]).unwrap_err().kind(), ErrorKind::Size);
    let error = net.run_slices([2], &[0.0; 192]).unwrap_err();
    assert_eq!(error.to_string(), "input `image` needs 384 elements, but has 192");
}

#[hardwire::model(N = 1..=2, T = range(min = 2, max = 6, optimals = [3]), pad = [T])]
mod padded {
    #[outputs(kept, doubled, greatest)]
    fn forward(
        keep: Tensor<bool, N, T>,
        #[fill = -1000] values: Tensor<i64, N, 2, T>,
    ) -> (Tensor<u8, N, T>, Tensor<i64, N, 2, T>, Tensor<i64, N, 2>) {
        (keep as u8, values * 2, values.amax(2))
    }
}

#[test]
fn inner_axes_are_padded_with_their_fill_and_trimmed_again() {
    let mut net = padded::Model::boxed();
    for (n, t) in (1..=2).flat_map(|n| (2..=6).map(move |t| (n, t))) {
        let keep: Vec<bool> = (0..n * t).map(|at| at % 3 != 1).collect();
        let values: Vec<i64> = (0..n * 2 * t).map(|at| at as i64 - 50).collect();
        let (kept, doubled, greatest) = net.run_slices([n, t], &keep, &values).unwrap();
        assert_eq!(kept, keep.iter().map(|&x| x.into()).collect::<Vec<u8>>());
        assert_eq!(doubled, values.iter().map(|x| 2 * x).collect::<Vec<_>>());
        assert_eq!(greatest, values.chunks(t).map(|row| row[t - 1]).collect::<Vec<_>>());
    }
    let output = net.run_with(|input: &mut padded::Input<1, 5>| {
        input.keep = Tensor::splat(true);
        input.values = Tensor::from_fn(|at| -(at as i64));
    });
    assert_eq!(output.kept, Tensor::splat(1));
    assert_eq!(output.doubled, Tensor::from_fn(|at| -2 * at as i64));
    assert_eq!(output.greatest.as_slice(), [0, -5]);
}

#[hardwire::model(N = [2, 4])]
mod mixing {
    fn forward(x: Tensor<f32, N>) -> (Tensor<f32, N>, Tensor<f32, { N / 2 }>) {
        (x.softmax(), x[..N / 2])
    }
}

#[hardwire::model(N = [2, 4])]
mod centred {
    fn forward(x: Tensor<f32, N, 3>) -> Tensor<f32, N, 3> {
        x - x.mean(0)
    }
}

#[hardwire::model(N = [2, 4])]
mod counted {
    fn forward(x: Tensor<f32, N>) -> Tensor<f32, N> {
        x / N
    }
}

#[test]
fn a_dimension_whose_rows_mix_is_never_padded_unasked() {
    let mut net = mixing::Model::boxed();
    let output: &mixing::Output<4, 2> = net.run(&Tensor::<f32, 4>::splat(7.0));
    assert_eq!((&output.output_0, &output.output_1), (&Tensor::splat(0.25), &Tensor::splat(7.0)));
    let refusal = "`N` can be 2 or 4, but was given 3";
    assert_eq!(net.run_slices([3], &[0.0; 3]).unwrap_err().to_string(), refusal);
    let error = centred::Model::boxed().run_slices([3], &[0.0; 9]).unwrap_err();
    assert_eq!(error.to_string(), refusal);
    let error = counted::Model::boxed().run_slices([3], &[0.0; 3]).unwrap_err();
    assert_eq!(error.to_string(), refusal);
}

#[hardwire::model(N = [4, 8])]
mod ramp {
    fn forward(x: Tensor<f32, N>) -> Tensor<f32, N> {
        x * (arange(N) as f32 / N as f32)
    }
}

#[hardwire::model(N = [4, 8])]
mod tail {
    fn forward(x: Tensor<f32, N>) -> Tensor<f32, N> {
        x + (arange(100) as f32)[100 - N..]
    }
}

#[hardwire::model(N = [4, 8])]
mod odd_one_out {
    fn forward(x: Tensor<f32, N>) -> Tensor<f32, N> {
        if N == 5 { x + 1.0 } else { x + 2.0 }
    }
}

#[hardwire::model(N = [4, 8])]
mod head {
    fn forward(x: Tensor<f32, N>) -> Tensor<f32, N> {
        x + (arange(100) as f32)[..N]
    }
}

#[test]
fn a_table_that_follows_the_size_is_padded_only_if_its_first_rows_stay() {
    let refusals = [
        ramp::Model::boxed().run_slices([5], &[1.0; 5]).unwrap_err(),
        tail::Model::boxed().run_slices([5], &[1.0; 5]).unwrap_err(),
        odd_one_out::Model::boxed().run_slices([5], &[1.0; 5]).unwrap_err(),
    ];
    assert!(refusals.iter().all(|error| error.to_string() == "`N` can be 4 or 8, but was given 5"));
    assert_eq!(head::Model::boxed().run_slices([5], &[1.0; 5]).unwrap(), [1.0, 2.0, 3.0, 4.0, 5.0]);
    assert_eq!(head::Model::boxed().run_slices([1], &[7.0]).unwrap(), [7.0]);
}

#[hardwire::model(N = 1..=4)]
mod numbered_from_one {
    fn forward(table: Tensor<f32, 3>, ids: Tensor<i64, N>) -> Tensor<f32, N> {
        table[ids * 2 - 4]
    }
}

#[test]
fn the_padding_of_a_batch_fails_no_check() {
    let (mut net, table) = (numbered_from_one::Model::boxed(), [5.0, 6.0, 7.0]);
    assert_eq!(net.run_slices([2], &table, &[3, 2]).unwrap(), [7.0, 5.0]);
    let error = net.run_slices([2], &table, &[3, 4]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Index);
    assert!(error.to_string().ends_with("an index must be from -3 to 2, but is 4"), "{error}");
}

#[hardwire::model(T = [16, 400], pad = [T])]
mod strided {
    #[outputs(halved, pooled, even)]
    fn forward(x: Tensor<f32, 1, 2, T>) -> (Tensor, Tensor, Tensor) {
        (x[(.., .., (..).step_by(2))], x.max_pool(5, stride = 3), x[(.., .., ..T / 2 * 2)])
    }
}

#[test]
fn an_axis_that_is_derived_from_a_padded_one_has_its_true_size() {
    let mut net = strided::Model::boxed();
    for length in (5..=40).chain(390..=400) {
        let x: Vec<f32> = (0..2 * length).map(|at| at as f32).collect();
        let rows = || x.chunks(length);
        let (halved, pooled, even) = net.run_slices([length], &x).unwrap();
        assert!(halved.iter().eq(rows().flat_map(|row| row.iter().step_by(2))));
        assert!(pooled.iter().eq(rows().flat_map(|row| row[4..].iter().step_by(3))));
        assert!(even.iter().eq(rows().flat_map(|row| &row[..length / 2 * 2])));
    }
    let output: &strided::Output<4, 1, 6> = net.run(&strided::Input::<7>::from_fn(|at| at as f32));
    assert_eq!(output.pooled.as_slice(), [4.0, 11.0]);
}

#[test]
fn run_with_starts_from_zeros() {
    let mut net = mixing::Model::boxed();
    net.run(&Tensor::<f32, 4>::splat(7.0));
    net.run_with(|x: &mut Tensor<f32, 4>| assert_eq!(*x, Tensor::zeros()));
}
