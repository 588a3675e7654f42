//! Several entry points over one set of weights, states and one arena.

use hardwire::{ErrorKind, Tensor};
use hardwire_compiler::{Compiled, Options, Precision, Target, compile_sized, declared};

#[hardwire::model(N = [2, 4], M = [1, 3], self_test)]
mod ledger {
    /// It only writes.
    #[entry]
    fn store(row: Tensor<f32, 2>, kept: State<f32, 2>) {
        kept.set(row);
    }

    /// It only reads, and lists the states in another order.
    #[entry]
    fn scale(x: Tensor<f32, N, 2>, count: State<i64>, kept: State<f32, 2>) -> Tensor<f32, N, 2> {
        x * kept + count as f32
    }

    #[entry]
    #[outputs(picked, before)]
    fn pick(
        at: Tensor<i32, M>,
        kept: State<f32, 2>,
        #[initial = 10] count: State<i64>,
    ) -> (Tensor<f32, M>, Tensor<i64>) {
        count.set(count + 1);
        (kept[at], count)
    }

    #[entry]
    fn rewind(count: State<i64>) {
        count.set(0);
    }

    fn forward(x: Tensor<f32, 2>) -> Tensor<f32, 2> {
        -x
    }
}

#[test]
fn entries_share_states_by_name_and_have_their_own_ports() {
    let (mut net, ones) = (ledger::Model::boxed(), ledger::scale::Input::<3>::splat(1.0));
    assert_eq!(net.scale(&ones).as_slice(), [10.0; 6]);
    net.store(&Tensor::from_fn(|at| [2.0, 5.0][at]));
    assert_eq!(net.run(&Tensor::splat(7.0)).as_slice(), [-7.0; 2]);
    let ledger::pick::Output::<1> { picked, before } =
        net.pick(&ledger::pick::Input::<1>::splat(1)).unwrap();
    assert_eq!((picked[0], before[0]), (5.0, 10));
    assert_eq!(net.pick_slices([3], &[0, 1, 0]).unwrap(), (&[2.0, 5.0, 2.0][..], &[11][..]));
    assert_eq!(net.pick_slices([1], &[2]).unwrap_err().kind(), ErrorKind::Index);
    assert_eq!(net.scale_slices([1], &[1.0, 2.0]).unwrap(), [14.0, 22.0]);
    let refusal = net.scale_slices([5], &[0.0; 10]).unwrap_err();
    assert_eq!(refusal.to_string(), "`N` can be 1 to 4, but was given 5");
    net.rewind();
    assert_eq!(net.scale(&ones).as_slice()[..2], [2.0, 5.0]);
    net.self_test().unwrap();
    assert_eq!(net.scale(&ones).as_slice(), [10.0; 6]);
}

/// The layers of a decoder, on many rows and on one.
#[hardwire::model(weights = random(1), T = [16, 32])]
mod decoder {
    #[entry]
    fn prompt(w: Weights, x: Tensor<f32, 1, T, 128>) -> Tensor<f32, 1, 200> {
        layers(w, x)[(.., -1)].linear(w.head, 200)
    }

    #[entry]
    fn decode(w: Weights, x: Tensor<f32, 1, 1, 128>) -> Tensor<f32, 1, 200> {
        layers(w, x)[(.., -1)].linear(w.head, 200)
    }

    fn layers(w: Weights, mut x: Tensor) -> Tensor {
        for i in 0..2 {
            let (w, y) = (w.layers[i], x.rms_norm(w.layers[i].before));
            let (q, k, v) = (y.linear(w.q, 128), y.linear(w.k, 128), y.linear(w.v, 128));
            x = x + attention(q, k, v, heads = 2, causal = true).linear(w.o, 128);
            let y = x.rms_norm(w.after);
            x = x + (y.linear(w.gate, 256).silu() * y.linear(w.up, 256)).linear(w.down, 128);
        }
        x.rms_norm(w.norm)
    }
}

#[hardwire::model(weights = random(1))]
mod alone {
    fn forward(w: Weights, mut x: Tensor<f32, 1, 1, 128>) -> Tensor<f32, 1, 200> {
        // With one position, attention gives its values.
        for i in 0..2 {
            let w = w.layers[i];
            x = x + x.rms_norm(w.before).linear(w.v, 128).linear(w.o, 128);
            let y = x.rms_norm(w.after);
            x = x + (y.linear(w.gate, 256).silu() * y.linear(w.up, 256)).linear(w.down, 128);
        }
        x.rms_norm(w.norm)[(.., -1)].linear(w.head, 200)
    }
}

#[test]
fn a_shared_layout_gives_the_answer_of_a_free_one() {
    let (mut net, x) = (decoder::Model::boxed(), decoder::decode::Input::random(1));
    let (found, expected) = (net.decode(&x).clone(), alone::Model::boxed().run(&x).clone());
    // Equal rows attend to equal values.
    let rows = decoder::prompt::Input::<16>::from_fn(|at| x.as_slice()[at % 128]);
    for found in [&found, net.prompt(&rows)] {
        assert!(
            found.as_slice().iter().zip(expected.as_slice()).all(|(a, b)| (a - b).abs() < 1e-4)
        );
    }
}

#[test]
fn each_matrix_is_stored_once_on_every_target() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/models/entries.rs");
    let model = declared::load(file.as_ref(), Some("decoder")).unwrap();
    let precisions = "f32 f16 bf16 i8_weights i4_weights".split(' ');
    let mut copied = Vec::new();
    for target in "portable avx2 avx512 amx neon sm_90 gfx942".split(' ') {
        for precision in precisions.clone() {
            let (target, precision): (Target, Precision) =
                (target.parse().unwrap(), precision.parse().unwrap());
            let mut options = Options::default();
            (options.target, options.precision) = (target.clone(), precision);
            let bytes = |compiled: Result<Compiled, _>| compiled.unwrap().weights.len();
            let all = bytes(compile_sized(&model.graphs, &model.entries, &options));
            let one = bytes(hardwire_compiler::compile(&model.graphs[1], &options));
            // The smallest matrix is a fourteenth of them all.
            copied.extend(
                (all > one + one / 40).then(|| format!("{target} {precision}: {all} > {one}")),
            );
        }
    }
    assert!(copied.is_empty(), "{copied:#?}");
}

#[test]
fn mistakes_name_each_place() {
    let refusal = |attribute: &str, items: &str| {
        let file = tempfile::Builder::new().suffix(".rs").tempfile().unwrap();
        std::fs::write(&file, format!("#[model({attribute})] mod m {{\n{items}\n}}")).unwrap();
        let error = declared::load(file.path(), None).unwrap_err();
        error.to_string().replace(file.path().to_str().unwrap(), "")
    };
    let two = |a: &str, b: &str| {
        refusal(
            "",
            &format!(
                "#[entry] fn a({a}) {{ s.set(s + 1) }}\n#[entry] fn b({b}) {{ s.set(s + 2) }}"
            ),
        )
    };
    for (found, parts) in [
        (
            two("s: State<f32, 2>", "s: State<f32, 3>"),
            &[":3:15: the state `s` is f32[2] in `a`, but f32[3] in `b`", ":2:15: the other"][..],
        ),
        (two("s: State<f32>", "s: State<i32>"), &["is f32[] in `a`, but i32[] in `b`"]),
        (
            two("#[initial = 0] s: State<f32>", "#[initial = 1] s: State<f32>"),
            &["one first value in `a`, and another in `b`"],
        ),
        (refusal("N = [1, 2]", "#[entry] fn a(s: State<f32>) { s.set(s + 1) }"), &["no entry has"]),
        (refusal("", "#[entry] fn a(s: State<f32>) {}"), &["`a` returns nothing"]),
        (refusal("", "#[entry] fn a(s: State<f32>);"), &["the entry `a` is empty"]),
        (refusal("", "#[entry(threads = 2)] fn a();"), &["in the module's attribute"]),
    ] {
        assert!(parts.iter().all(|part| found.contains(part)), "{found}");
    }
}
