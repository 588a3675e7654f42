//! A run allocates nothing, on any thread. This has its own binary, since it counts for the process.

mod counting;

use std::sync::atomic::Ordering;
use std::time::Duration;

use counting::IN_PROCESS;
use hardwire::Tensor;

#[hardwire::model(weights = random(1), threads = 3, N = [1, 4])]
mod net {
    #[custom(cpu = crate::check)]
    fn check<const N: usize>(x: Tensor<f32, N, 10>) -> Result<Tensor<f32, N, 10>>;

    #[entry]
    fn rewind(runs: State<f32>) {
        runs.set(0.0);
    }

    fn forward(
        w: Weights,
        image: Tensor<f32, N, 16, 32, 32>,
        runs: State<f32>,
    ) -> Tensor<f32, N, 10> {
        runs.set(runs + 1.0);
        let x = image.conv(w.conv, 64, kernel = 3).relu().max_pool(2).flatten(2).transpose(1, 2);
        check(attention(x, x, x, heads = 2).mean(1).linear(w.fc, 10) + runs)
    }
}

/// It fails from the fourth run on.
fn check<const N: usize>(x: &Tensor<f32, N, 10>, y: &mut Tensor<f32, N, 10>) -> Result<(), f32> {
    y.clone_from(x);
    let mean = x.as_slice().iter().sum::<f32>() / (10 * N) as f32;
    if mean < 2.5 { Ok(()) } else { Err(mean) }
}

fn threads() -> Option<usize> {
    std::fs::read_dir("/proc/self/task").ok().map(Iterator::count)
}

fn main() {
    let (mut net, mut batch) = (net::Model::boxed(), net::Input::<4>::boxed());
    batch.fill_random(1);
    assert!(threads().is_none_or(|count| count == 3));
    let before = IN_PROCESS.load(Ordering::SeqCst);
    assert!(before > 0);
    for _ in 0..3 {
        net.reset();
        net.rewind();
        assert!(net.run(&*batch).is_ok());
        assert!(net.run_with(|input: &mut net::Input<1>| input.fill_random(2)).is_ok());
        // The workers fall asleep, and must be woken.
        std::thread::sleep(Duration::from_millis(20));
        _ = net.run_observed(&*batch, |_| {});
        _ = net.run_slices([4], batch.as_slice());
        assert!(net.run(&*batch).is_err());
        assert!(net.run_slices([9], &[]).is_err());
    }
    assert_eq!(IN_PROCESS.load(Ordering::SeqCst), before);
    println!("no allocation in 18 runs on 3 threads");
}
