//! Whole networks: their RAM, their flash and their instructions.

use hardwire_compiler::DType::I8;
use hardwire_compiler::ir::Rounding;
use hardwire_compiler::{ByteSize, Compiled, Instance, Isa, Options, Tensor, compile, evaluate};

use super::{Finish, cores};
use crate::support::{Case, Tap, options};

/// What `max_ram` counts.
fn ram(compiled: &Compiled) -> usize {
    compiled.arena_bytes() + 64 + compiled.stack_bytes().unwrap()
}

/// The need that the refusal of no RAM at all names.
fn least_ram(case: &Case, options: &Options) -> usize {
    let error = compile(&case.graph, &options.clone().tap(|it| it.max_ram = Some(ByteSize(0))))
        .unwrap_err()
        .to_string();
    let need = error.split("needs ").nth(1).and_then(|rest| rest.split(" of RAM").next());
    need.unwrap().parse::<ByteSize>().unwrap().0
}

/// A stem, and then a residual block and one that halves the image.
fn residual() -> Case {
    let (mut case, linear) = (Case::default(), Finish::plain(I8, Rounding::Twice));
    let x = case.input(I8, &[1, 24, 10, 1]);
    let x = case.layer(x, [8, 3, 1, 1], linear);
    let y = case.layer(x, [8, 3, 1, 1], Finish::relu());
    let y = case.layer(y, [8, 3, 1, 8], linear);
    let x = case.sum([x, y]);
    let y = case.layer(x, [12, 3, 2, 1], Finish::relu());
    let terms = [case.layer(y, [12, 1, 1, 1], linear), case.layer(x, [12, 1, 2, 1], linear)];
    let y = case.sum(terms);
    case.output(y);
    case
}

#[test]
fn a_chain_takes_little_more_than_one_tensor() {
    let mut case = Case::default();
    let mut x = case.input(I8, &[1, 20, 5, 16]);
    for _ in 0..3 {
        x = case.layer(x, [16, 3, 1, 16], Finish::relu());
        x = case.layer(x, [16, 1, 1, 1], Finish::plain(I8, Rounding::Twice));
    }
    case.output(x);
    let expected = evaluate(&case.graph, &case.inputs).unwrap();
    for options in cores() {
        let (compiled, _) = case.emulate(&options, &expected);
        // A row and a pixel lie ahead of a depthwise layer's input, and it has a table of nine words.
        assert_eq!(compiled.arena_bytes(), 1600 + 6 * 16 + 48);
    }
}

#[test]
fn bands_save_ram_for_little_flash_and_few_instructions() {
    let case = residual();
    let expected = evaluate(&case.graph, &case.inputs).unwrap();
    for mut options in cores() {
        let (whole, before) = case.emulate(&options, &expected);
        let least = least_ram(&case, &options);
        assert!(ram(&whole) - least > 1000, "{least} of {}", ram(&whole));
        options.max_ram = Some(ByteSize(least));
        assert_eq!(ram(&case.emulate(&options, &expected).0), least);

        options.max_ram = Some(ByteSize(ram(&whole) - 900));
        let (banded, after) = case.emulate(&options, &expected);
        let [before, after] = [before, after].map(|it| it.instructions.iter().sum::<u64>());
        assert!(after < before * 11 / 10, "{after} instructions for {before}");
        assert!(
            banded.flash_bytes() < whole.flash_bytes() + 1500,
            "{} bytes",
            banded.flash_bytes()
        );
    }
}

#[test]
fn seeded_networks_give_the_same_bits_in_any_room() {
    let (mut case, cores) = (Case::default(), cores());
    for options in cores.iter().cycle().take(12) {
        (case.graph, case.inputs) = Default::default();
        let draws = case.random(I8, &[64]).to_i64s();
        let mut draws = draws.into_iter().map(|it| (it + 128) as usize);
        let mut draw = |count: usize| draws.next().unwrap() % count;
        let mut tensors =
            vec![case.input(I8, &[1 + draw(4) / 3, 7 + draw(8), 1 + draw(6), 1 + draw(9)])];
        for _ in 0..7 {
            let x = tensors[tensors.len() - 1];
            let (channels, finish) = (case.graph.shape(x)[3], Finish::plain(I8, Rounding::Twice));
            let twin =
                tensors.iter().find(|&&it| it != x && case.graph.shape(it) == case.graph.shape(x));
            tensors.push(match (draw(4), twin) {
                (0 | 1, Some(&other)) => case.sum([other, x]),
                (0, _) => case.layer(x, [channels, 3, 1, 1], finish),
                (2, _) => case.layer(x, [channels, 3, 1 + draw(5) / 4, channels], finish),
                _ => case.layer(x, [1 + draw(17), 1 + 2 * draw(2), 1 + draw(5) / 4, 1], finish),
            });
        }
        [tensors[7], tensors[2 + draw(6)]][..1 + draw(2)].iter().for_each(|&y| case.output(y));
        let (expected, least) =
            (evaluate(&case.graph, &case.inputs).unwrap(), least_ram(&case, options));
        let usual = ram(&case.emulate(options, &expected).0);
        for (max_ram, fast_ram) in [(least, 0), (least.midpoint(usual), 100 << draw(4))] {
            let change = |it: &mut Options| {
                (it.max_ram, it.fast_ram) = (Some(ByteSize(max_ram)), Some(ByteSize(fast_ram)))
            };
            let (compiled, _) = case.emulate(&options.clone().tap(change), &expected);
            assert!(compiled.fast_ram_bytes() <= fast_ram);
        }
    }
}

#[test]
fn fast_ram_takes_scratch_space_first_and_then_tensors() {
    let case = residual();
    let expected = evaluate(&case.graph, &case.inputs).unwrap();
    for options in cores().into_iter().take(1) {
        let with = |bytes| {
            case.emulate(&options.clone().tap(|it| it.fast_ram = Some(ByteSize(bytes))), &expected)
                .0
        };
        let [none, little, ample] = [0, 512, 8 << 10].map(with);
        assert!(little.fast_ram_bytes() > 400 && little.arena_bytes() < none.arena_bytes());
        assert_eq!(ample.arena_bytes(), expected[0].ty().bytes(), "only the ports are left");
    }
}

#[test]
fn dead_channels_cost_nothing() {
    let mut case = Case::default();
    // Weights for 32 channels, which are 0 but where these outputs meet these inputs.
    let sparse = |case: &mut Case, [outputs, inputs]: [fn(usize) -> bool; 2]| {
        let codes = case.symmetric(&[32 * 32]).to_i64s().into_iter().enumerate();
        Tensor::from_scalars(
            I8,
            &[32, 1, 1, 32],
            codes.map(|(at, it)| it * i64::from(outputs(at / 32) && inputs(at % 32))),
        )
    };
    let (point, finish) = ([[1, 1, 1, 0, 0]; 2], Finish::plain(I8, Rounding::Twice));
    let x = case.input(I8, &[1, 4, 4, 32]);
    let weights = sparse(&mut case, [|it| it % 4 < 3, |_| true]);
    let x = case.filter(x, weights, point, finish);
    let x = case.layer(x, [32, 3, 1, 32], finish);
    let weights = sparse(&mut case, [|it| it % 8 == 1, |it| it % 4 > 1]);
    let x = case.filter(x, weights, point, finish);
    let y = case.layer(x, [4, 1, 1, 1], finish);
    case.output(y);
    let expected = evaluate(&case.graph, &case.inputs).unwrap();
    for options in cores() {
        let (compiled, _) = case.emulate(&options, &expected);
        // Half of the first channels are unread, and all but four of the second are constant.
        assert_eq!(compiled.plans[0].macs(), 16 * (16 * 32 + 16 * 9 + 4 * 16 + 4 * 4));
    }
}

#[test]
fn a_pointwise_layer_keeps_its_pace() {
    let mut case = Case::default();
    let x = case.input(I8, &[1, 6, 4, 64]);
    let y = case.layer(x, [64, 1, 1, 1], Finish::relu());
    case.output(y);
    let expected = evaluate(&case.graph, &case.inputs).unwrap();
    for (options, most_for_each_mac) in cores().iter().zip([0.95, 0.2, 4.5, 3.2]) {
        let (compiled, emulated) = case.emulate(options, &expected);
        let each = emulated.instructions[0] as f64 / compiled.plans[0].macs() as f64;
        assert!(
            (0.8 * most_for_each_mac..most_for_each_mac).contains(&each),
            "{each} on {}",
            options.target
        );
    }
}

#[test]
fn a_calibrated_network_runs_on_the_host_with_floats_only_at_its_ends() {
    let case = crate::calibrated::convolutional(2);
    let core = crate::calibrated::lowered(
        &case,
        Isa::named("cortex-m4"),
        hardwire_compiler::Precision::I8,
    );
    let compiled = compile(&case.graph, &core).unwrap();
    let kernels = crate::support::kernels(&compiled);
    let inner = &kernels[1..kernels.len() - 1];
    assert!(inner.iter().all(|kernel| kernel.starts_with("core::")), "{kernels:?}");
    let found = Instance::new(&compiled).unwrap().run(&case.inputs).unwrap();
    let (_, portable) =
        case.run(&core.tap(|it| it.target = options(Isa::named("portable")).target));
    assert!(crate::support::relative_error(&found[0], &portable[0]) < 0.01);
}
