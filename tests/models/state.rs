//! Values that last from run to run.

use hardwire::{Static, Tensor};

#[hardwire::model]
mod delay {
    #[outputs(oldest, total)]
    fn forward(
        sample: Tensor<f32, 1>,
        past: State<f32, 2>,
        #[initial = 100] sum: State<f32, 1>,
    ) -> (Tensor<f32, 1>, Tensor<f32, 1>) {
        let window = concat([past, sample], axis = 0);
        past.set(window[1..]);
        sum.set(sum + sample);
        (window[..1], sum)
    }
}

fn feed(net: &mut delay::Model, samples: [f32; 4]) -> [[f32; 2]; 4] {
    samples.map(|sample| {
        let delay::Output { oldest, total } = net.run(&Tensor::splat(sample));
        [oldest[0], total[0]]
    })
}

const SAMPLES: [f32; 4] = [1.0, 2.0, 3.0, 4.0];
const EXPECTED: [[f32; 2]; 4] = [[0.0, 100.0], [0.0, 101.0], [1.0, 103.0], [2.0, 106.0]];

#[test]
fn a_state_is_read_as_the_run_found_it_until_a_reset() {
    let mut net = delay::Model::boxed();
    assert_eq!(feed(&mut net, SAMPLES), EXPECTED);
    assert_eq!(feed(&mut net, SAMPLES)[0], [3.0, 110.0]);
    net.reset();
    assert_eq!(feed(&mut net, SAMPLES), EXPECTED);
}

#[test]
fn every_constructor_starts_from_the_initial_state() {
    static NET: Static<delay::Model> = Static::new();
    assert_eq!(feed(NET.take().unwrap(), SAMPLES), EXPECTED);
    assert!(NET.take().is_none());
    assert_eq!(feed(&mut const { delay::Model::new() }, SAMPLES), EXPECTED);
}
