//! A declared decoder, whose layers keep their own caches.

use hardwire::Tensor;

#[hardwire::model(weights = random(1))]
mod decoder {
    const CONFIG: &str = "$CARGO_MANIFEST_DIR/tests/models/fixtures/config.json";
    pub const CONTEXT: usize = 9;

    #[entry]
    fn prompt(w: Weights, x: Tensor<f32, 1, 6, 16>, count: Tensor<i64>) -> Tensor<f32, 1, 6, 16> {
        layers(w, x, true, count)
    }

    #[entry]
    fn decode(w: Weights, x: Tensor<f32, 1, 1, 16>) -> Tensor<f32, 1, 1, 16> {
        layers(w, x, true, tensor(1))
    }

    /// The same with no cache.
    #[entry]
    fn whole(w: Weights, x: Tensor<f32, 1, CONTEXT, 16>) -> Tensor<f32, 1, CONTEXT, 16> {
        layers(w, x, false, tensor(CONTEXT))
    }

    fn layers(w: Weights, mut x: Tensor, caches: bool, count: Tensor) -> Tensor {
        let position = state("position", [], i64);
        let (start, theta) =
            (if caches { position } else { tensor(0) }, json(CONFIG, "rope.theta"));
        assert!(theta == 500.0 && json(CONFIG, "rope.scaling.factor", default = 1) == 1);
        for i in 0..json(CONFIG, "layers") {
            let q = x.linear(w[i].q, 16).rotary(start, theta, heads = 4);
            let mut k = x.linear(w[i].k, 8).rotary(start, theta, heads = 2);
            let mut v = x.linear(w[i].v, 8);
            if caches {
                k = append(state("keys.{i}", [1, CONTEXT, 8]), k, start, count);
                v = append(state("values.{i}", [1, CONTEXT, 8]), v, start, count);
            }
            x = x + attention(
                q,
                k,
                v,
                heads = 4,
                causal = true,
                offset = start,
                length = start + count,
            );
        }
        if caches {
            position.set(start + count);
        }
        x
    }

    fn append(cache: State, rows: Tensor, at: Tensor, count: Tensor) -> Tensor {
        let all = cache.write(rows, at, axis = 1, count);
        cache.set(all);
        all
    }
}

#[test]
fn a_prompt_and_single_tokens_give_what_the_whole_sequence_gives() {
    let (mut net, x) = (decoder::Model::boxed(), decoder::whole::Input::random(1));
    let (expected, rows) = (net.whole(&x).as_slice().to_vec(), x.as_slice());
    let chunk = |count: usize| decoder::prompt::Input {
        x: Tensor::from_fn(|at| if at < count * 16 { rows[at] } else { f32::NAN }),
        count: Tensor::splat(count as i64),
    };
    let mut found = net.prompt(&chunk(4)).unwrap().as_slice()[..4 * 16].to_vec();
    let error = net.prompt(&chunk(6)).unwrap_err().to_string();
    assert!(error.ends_with("after a write must be from 0 to 9, but is 10"), "{error}");
    for row in rows.chunks(16).skip(4) {
        found.extend(net.decode(&Tensor::from_fn(|at| row[at])).unwrap().as_slice());
    }
    assert_eq!(found.len(), decoder::CONTEXT * 16);
    assert!(found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-5), "{found:?}");
    assert!(net.decode(&Tensor::zeros()).is_err());
}
