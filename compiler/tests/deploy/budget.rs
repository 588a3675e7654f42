//! `max_ram` and `max_flash`.

use hardwire_compiler::ir::{Op, PoolKind, ReduceOp};
use hardwire_compiler::{ByteSize, Isa, Options, Plan, compile, evaluate};

use crate::draw;
use crate::exhibits::conv;
use crate::support::Source::{Constant, Dense};
use crate::support::{Case, options, window};

fn with_ram(isa: Isa, bytes: usize) -> Options {
    let mut options = options(isa, 1);
    options.max_ram = Some(ByteSize(bytes));
    options
}

fn plan(case: &Case, options: &Options) -> Plan {
    compile(&case.graph, options).unwrap().plans.swap_remove(0)
}

/// Seeded convolutions, pools, residuals, products and softmaxes between a small input and output.
fn chain(seed: &mut u64) -> Case {
    let mut case = Case::default();
    let shape = [1 + draw(seed, 4) / 3, 9 + draw(seed, 12), 5 + draw(seed, 6), 1];
    let x = case.floats(&shape, Dense);
    let mut x = conv(&mut case, x, [3, 1, 1, 1, 1], 8 + draw(seed, 9), 1);
    for _ in 0..3 + draw(seed, 3) {
        let (channels, size) = (case.graph.shape(x)[3], 1 + draw(seed, 3));
        let dilation = 1 + draw(seed, 2);
        let reach = (size - 1) * dilation;
        let before = draw(seed, reach + 1);
        let mut axis = [size, 1 + draw(seed, 5) / 4, dilation, before, reach - before];
        x = match draw(seed, 6) {
            0 => conv(&mut case, x, axis, 4 + draw(seed, 16), 1),
            1 => conv(&mut case, x, axis, channels, channels),
            2 => {
                let window = vec![window([3, axis[1], 1, 1, 1]); 2];
                case.graph.push(Op::Pool { kind: PoolKind::Max, window }, &[x]).unwrap()
            }
            3 => {
                axis[1] = 1;
                let y = conv(&mut case, x, axis, channels, 1);
                case.graph.add(x, y).unwrap()
            }
            4 => {
                let weights = case.floats(&[channels, 6 + draw(seed, 12)], Constant);
                case.graph.matmul(x, weights).unwrap()
            }
            _ => case.graph.softmax(x, 3).unwrap(),
        };
        x = case.graph.clamp(x, -2.0, 3.0).unwrap();
    }
    let weights = case.floats(&[case.graph.shape(x)[3], 1], Constant);
    let y = case.graph.matmul(x, weights).unwrap();
    case.output(y);
    case
}

#[test]
fn working_in_place_keeps_the_answer_at_every_budget_that_is_met() {
    let (mut seed, mut met) = (1, [0; 3]);
    for round in 0..12 {
        let (case, isa) = (chain(&mut seed), [Isa::named("portable"), Isa::host()][round % 2]);
        let free = plan(&case, &options(isa, 1)).arena_bytes;
        let expected = evaluate(&case.graph, &case.inputs).unwrap();
        for (count, percent) in met.iter_mut().zip([95, 80, 68]) {
            let (most, mut options) = (free * percent / 100, with_ram(isa, free * percent / 100));
            options.threads = 1 + round % 3 / 2;
            match compile(&case.graph, &options) {
                Ok(compiled) => assert!(compiled.arena_bytes() <= most),
                Err(error) if error.message().contains("peak at step") => continue,
                Err(error) => panic!("{error}"),
            }
            case.compare(&options, &expected, Some(1e-4));
            *count += 1;
        }
    }
    assert!(met[0] >= 9 && met[2] >= 4, "{met:?} of 12");
}

#[test]
fn a_chain_of_equal_layers_needs_little_more_than_one_of_them() {
    const LAYER: usize = 32 * 8 * 16 * 4;
    let mut case = Case::default();
    let x = case.floats(&[1, 32, 8, 1], Dense);
    let mut x = conv(&mut case, x, [1, 1, 1, 0, 0], 16, 1);
    for (size, groups) in [(3, 16), (1, 1), (3, 16), (1, 1)] {
        x = conv(&mut case, x, [size, 1, 1, size / 2, size / 2], 16, groups);
        x = case.graph.relu(x).unwrap();
    }
    case.apply(Op::Reduce { op: ReduceOp::Mean, axes: vec![1, 2] }, &[x]);
    let free = plan(&case, &options(Isa::named("portable"), 1));
    assert_eq!(free.arena_bytes, 2 * LAYER);
    assert_eq!(
        plan(&case, &with_ram(Isa::named("portable"), 2 * LAYER + 64)).steps.len(),
        free.steps.len()
    );
    let tight = with_ram(Isa::named("portable"), LAYER * 4 / 3);
    case.compare(&tight, &evaluate(&case.graph, &case.inputs).unwrap(), None);
}

#[test]
fn the_branch_that_is_wide_for_a_while_goes_first() {
    let mut case = Case::default();
    let x = case.floats(&[1, 4], Dense);
    let mut linear = |x, width| {
        let weights = case.floats(&[case.graph.shape(x)[1], width], Constant);
        let y = case.graph.matmul(x, weights).unwrap();
        case.graph.relu(y).unwrap()
    };
    let (kept, narrow) = (linear(x, 3), linear(x, 2));
    let (kept, wide) = (linear(kept, 1024), linear(narrow, 2048));
    let best =
        case.graph.push(Op::Reduce { op: ReduceOp::ArgMax, axes: vec![1] }, &[wide]).unwrap();
    let y = case.graph.gather(kept, best, 1).unwrap();
    case.output(y);

    let (free, tight) = (
        plan(&case, &options(Isa::named("portable"), 1)),
        with_ram(Isa::named("portable"), 9 << 10),
    );
    assert!(free.arena_bytes >= 12 << 10, "{}", free.arena_bytes);
    assert_eq!(plan(&case, &tight).steps.len(), free.steps.len());
    case.compare(&tight, &evaluate(&case.graph, &case.inputs).unwrap(), None);
}

#[test]
fn a_budget_that_cannot_be_met_names_the_peak_step() {
    let mut case = Case::default();
    let mut x = case.floats(&[1, 16], Dense);
    for (name, width) in [("narrow", 32), ("wide", 512), ("last", 16)] {
        case.graph.set_name(name);
        let weights = case.floats(&[case.graph.shape(x)[1], width], Constant);
        x = case.graph.matmul(x, weights).and_then(|y| case.graph.relu(y)).unwrap();
    }
    case.output(x);
    let refusal = |options| compile(&case.graph, &options).unwrap_err().message().to_owned();
    assert_eq!(
        refusal(with_ram(Isa::named("portable"), 2000)),
        "the model needs 2240 bytes of RAM, but max_ram is 2000 bytes\n\
         peak at step 1, wide (matmul, max): 128 bytes in, 2048 bytes out"
    );
    let mut options = with_ram(Isa::named("portable"), 2240);
    options.max_flash = Some(ByteSize(64 << 10));
    let message = refusal(options.clone());
    assert!(message.contains("but max_flash is 65536 bytes"), "{message}");
    assert!(message.contains("peak at step 1, wide (matmul, max): 655"), "{message}");
    options.max_flash = Some(ByteSize(104 << 10));
    assert_eq!(plan(&case, &options).arena_bytes, 2176);
}

/// The bytes that a refusal says the model needs.
fn need(case: &Case, options: &Options) -> usize {
    let error = compile(&case.graph, options).unwrap_err();
    let words = error.message().strip_prefix("the model needs ").unwrap();
    words.split(' ').next().unwrap().parse().unwrap()
}

/// Convolutions whose windows make scratch space count for more than their tensors.
fn wide_windows(seed: &mut u64) -> Case {
    let mut case = Case::default();
    let shape = [1, 8 + draw(seed, 4), 5 + draw(seed, 4), 9 + draw(seed, 9)];
    let mut x = case.floats(&shape, Dense);
    for _ in 0..2 {
        let (size, dilation) = (3 + draw(seed, 3), 1 + draw(seed, 2));
        let (reach, stride) = ((size - 1) * dilation, 1 + draw(seed, 3) / 2);
        let axis = [size, stride, dilation, reach / 2, reach - reach / 2];
        x = conv(&mut case, x, axis, 9 + draw(seed, 9), 1);
        x = case.graph.hard_swish(x).unwrap();
    }
    case.output(x);
    case
}

#[test]
fn a_budget_is_met_exactly_if_it_is_no_less_than_the_need_that_is_named() {
    let mut seed = 2;
    for round in 0..10 {
        let case = if round % 5 == 0 { chain(&mut seed) } else { wide_windows(&mut seed) };
        let isa = [Isa::named("avx2"), Isa::named("portable"), Isa::named("neon")][round % 3];
        let (least, free) = (need(&case, &with_ram(isa, 1)), plan(&case, &options(isa, 1)));
        assert_eq!(need(&case, &with_ram(isa, least - 1)), least, "round {round}");
        let slack = free.arena_bytes + 64 - least;
        for most in [0, 1, 2, 4, 6].map(|eighths| least + slack * eighths / 8) {
            assert!(plan(&case, &with_ram(isa, most)).arena_bytes < most, "round {round}");
        }
        let mut both = with_ram(isa, least + slack / 2);
        both.max_flash = Some(ByteSize(1));
        both.max_flash = Some(ByteSize(need(&case, &both)));
        plan(&case, &both);
    }
}
