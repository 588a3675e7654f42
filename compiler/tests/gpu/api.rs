//! Opening a GPU, asking about it, and checking a schedule against it.

use hardwire_compiler::{DType, Graph, Precision, TensorType, compile};
use hardwire_runtime::Engine;
use hardwire_runtime::gpu::{
    BankSize, Build, CachePreference, ComputeMode, ErrorKind, Gpu, Network, Settings, Vendor, Wait,
};

use crate::harness::{device, options};
use crate::ways::{Totals, link, on_device, run};

#[test]
#[ignore = "needs a GPU"]
fn attributes_agree_with_each_other_and_with_the_architecture() {
    let count = Gpu::count().unwrap();
    for index in 0..count {
        let gpu = Gpu::open(index, Wait::Auto).unwrap();
        let found = gpu.attributes().unwrap();
        let [major, minor] = found.compute_capability;
        let (start, warp) = match gpu.vendor() {
            Vendor::Nvidia => (format!("sm_{major}{minor}"), 32),
            Vendor::Amd => (format!("gfx{major}{minor}"), if major == 9 { 64 } else { 32 }),
        };
        assert!(gpu.architecture().starts_with(&start), "{gpu:?} is {major}.{minor}");
        assert_eq!((gpu.index(), found.warp_size), (index, warp));
        assert_eq!((found.max_threads_per_block, found.max_block_size[0]), (1024, 1024));
        assert!(found.max_grid_size.iter().all(|&size| size >= 65_535), "{found:?}");
        assert!(found.shared_bytes_per_block >= 64 << 10, "{found:?}");
        assert!(found.shared_bytes_per_block <= found.shared_bytes_per_multiprocessor, "{found:?}");
        assert!(found.threads_per_multiprocessor >= found.max_threads_per_block, "{found:?}");
        assert!(found.registers_per_block >= 65_536 && found.constant_bytes >= 65_536, "{found:?}");
        assert!(found.clock_khz > 100_000 && found.memory_clock_khz > 100_000, "{found:?}");
        assert!(found.memory_bytes > found.l2_bytes as usize && found.l2_bytes > 0, "{found:?}");
        assert!(found.memory_bus_bits.is_multiple_of(32) && found.multiprocessors > 0, "{found:?}");
        assert!(found.concurrent_kernels && found.compute_mode != ComputeMode::Prohibited);
    }
    let error = Gpu::open(count, Wait::Auto).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NoDevice);
    assert!(error.to_string().contains(&format!("the driver has {count}")), "{error}");
}

#[test]
#[ignore = "needs a GPU"]
fn a_model_runs_under_every_setting() {
    use CachePreference::{Equal, L1, Shared};
    on_device(|_, model| {
        let choices = [
            (Wait::Spin, L1, BankSize::EightBytes),
            (Wait::Yield, Shared, BankSize::FourBytes),
            (Wait::Block, Equal, BankSize::Default),
            (Wait::Auto, CachePreference::None, BankSize::Default),
        ];
        for (turn, (wait, cache, bank_size)) in choices.into_iter().enumerate() {
            let heap_bytes = (12 + 4 * turn) << 20;
            let settings = Settings {
                wait,
                map_host_memory: turn % 2 == 0,
                keep_local_memory: turn < 2,
                cache: Some(cache),
                bank_size: Some(bank_size),
                heap_bytes: Some(heap_bytes),
                graphs: Some(turn < 2),
                in_place: Some(turn % 2 == 0),
            };
            let gpu = Gpu::open(0, settings)?;
            // ROCm 6.2 answers with the whole memory.
            assert!([heap_bytes, gpu.attributes()?.memory_bytes].contains(&gpu.heap_bytes()?));
            assert_eq!(gpu.uses_graphs(), turn < 2);
            let mut network = Network::load(&gpu, model)?;
            assert_eq!(run(&mut network, 1.0)?, Totals::default().after(1.0));
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU"]
fn loading_refuses_a_schedule_that_the_gpu_cannot_run() {
    on_device(|gpu, model| {
        let refusal = |model: &Build| {
            let error = Network::load(gpu, model).unwrap_err();
            (error.kind(), error.to_string())
        };
        let mut network = Network::load(gpu, model)?;
        // SAFETY: it is refused before anything is launched.
        let codeless = unsafe { Build::new(network.program(), [&[]; 2], &[]) };
        assert_eq!(refusal(&codeless).0, ErrorKind::MissingKernel);

        // Many large tensors that are all alive at once.
        let mut graph = Graph::new();
        let x = graph.input("x", TensorType::new(DType::F32, [1])).unwrap();
        let wide = graph.broadcast(x, &[1 << 14, 1 << 16]).unwrap();
        let mut layers = vec![wide];
        (0..64).for_each(|at| layers.push(graph.softmax(layers[at], 1).unwrap()));
        let back = |y, x| graph.add(x, y).and_then(|y| graph.softmax(y, 1)).unwrap();
        let y = layers.into_iter().rev().reduce(back).unwrap();
        let y = graph.reduce(hardwire_compiler::ir::ReduceOp::Max, y, &[1], false).unwrap();
        graph.output("y", y);
        let huge = compile(&graph, &options(&device(), Precision::F32)).unwrap();
        let (kind, message) = refusal(&link(huge));
        assert_eq!(kind, ErrorKind::Driver(2));
        assert!(message.ends_with("out of memory (2)"), "{message}");

        let other = if gpu.architecture() == "gfx90a" { "gfx942" } else { "gfx90a" };
        let foreign = Box::leak(Box::new(crate::ways::totals(&other.parse().unwrap())));
        // SAFETY: it is refused before anything is launched.
        let foreign = unsafe { Build::new(foreign.program(), [&[]; 2], &[]) };
        let (kind, message) = refusal(&foreign);
        assert_eq!(kind, ErrorKind::WrongArchitecture);
        assert!(message.contains(other) && message.contains(gpu.architecture()), "{message}");
        let both = [foreign, *model];
        assert!(std::ptr::eq(gpu.choose(&both)?, &both[1]));

        assert_eq!(run(&mut network, 1.0)?, Totals::default().after(1.0));
        Ok(())
    });
}
