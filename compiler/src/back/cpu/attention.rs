//! Attention.

use hardwire_kernels::cpu::family;
use hardwire_kernels::params::{Attention, Real, View};

use super::encode::Encoder;
use super::fit::{Fitted, Selector, id, make_adjacent};
use super::machine::Machine;
use crate::back::choose::choose;
use crate::ir::{DType, Scoring, ZeroRows};
use crate::schedule::records::Choice;
use crate::schedule::{Kind, Rewriter, Task};
use crate::{Config, Result};

pub(super) fn fit(
    selector: &Selector<'_>,
    task: &mut Task,
    vectorised: bool,
    rewriter: &mut Rewriter<'_>,
) -> Result<Fitted> {
    let ([_, keys, _, features], output) = (shape(task, 1), &task.output.layout.shape);
    let (rows, value_features) = (output[..3].iter().product(), output[3]);
    let [has_mask, has_spans] = task.mask_and_spans().map(|input| input.is_some());
    let width = selector.machine.best_tile().1 * selector.machine.lanes;
    let (kernel, split, query_block, dtype, elements) = if vectorised {
        let (choice, [query_block, parts]) = choose_blocks(selector, task)?;
        let room = Attention::room(keys, has_spans);
        let (sizes, _) =
            Attention::scratch_sizes([room, features, value_features], query_block, width);
        let elements = (sizes.iter().sum::<usize>() + query_block).next_multiple_of(16);
        (0..3 + usize::from(has_mask)).for_each(|input| make_adjacent(task, input, 3, rewriter));
        (
            family::attention.on(selector.machine.set),
            (choice, parts),
            query_block,
            DType::F32,
            elements,
        )
    } else {
        (
            family::attention.on(selector.set(false)),
            selector.split(task, rows, 4.0 * task.macs() as f64)?,
            1,
            DType::F64,
            keys,
        )
    };
    let scratch = [split.1, elements];
    rewriter.scratch(task, dtype.size() * split.1 * elements);
    Ok(Fitted::new(task, kernel, split, move |task, encoder| Attention {
        query_block,
        width,
        ..parameters(task, encoder, dtype, scratch)
    }))
}

/// All but the blocks.
pub(super) fn parameters(
    task: &Task,
    encoder: &mut Encoder<'_>,
    dtype: DType,
    scratch: [usize; 2],
) -> Attention {
    let Scoring { scale, mask_fills, zero_rows } = scoring(task);
    let [queries, keys, values] = [0, 1, 2].map(|index| encoder.input(task, index));
    let [mask, spans] = task.mask_and_spans().map(|x| x.map(|x| encoder.place(x)));
    Attention {
        queries,
        keys,
        values,
        mask: mask.map_or_else(View::none, |mask| mask.view()),
        spans: spans.map_or_else(View::none, |spans| spans.view()),
        output: encoder.output(task),
        scale: Real::new(scale),
        mask_fills: mask_fills.into(),
        zero_masked_rows: (zero_rows != ZeroRows::None).into(),
        zero_undefined_rows: (zero_rows == ZeroRows::Undefined).into(),
        fast_math: encoder.fast_math.into(),
        query_block: 0,
        width: 0,
        scratch: encoder.scratch(task, dtype, scratch),
    }
}

pub(super) fn scoring(task: &Task) -> Scoring {
    let Kind::Attention(scoring) = task.kind else { unreachable!("it is attention") };
    scoring
}

/// The keys to make choices for. A cache is seldom full, and its capacity must not slow a short
/// context.
pub(super) fn usual_keys(task: &Task) -> usize {
    const OF_A_CACHE: usize = 256;
    let keys = shape(task, 1)[1];
    if task.mask_and_spans()[1].is_some() { keys.min(OF_A_CACHE) } else { keys }
}

pub(super) fn shape(task: &Task, input: usize) -> [usize; 4] {
    task.inputs[input].shape().try_into().expect("each operand has four dimensions")
}

/// The queries of a block, and the parts. A block's scores should stay in the first-level cache
/// if a few tiles of them can, and otherwise in the second.
fn choose_blocks(selector: &Selector<'_>, task: &Task) -> Result<(Choice, [usize; 2])> {
    let ([batches, queries, heads, _], keys) = (shape(task, 0), usual_keys(task));
    let (Machine { lanes, caches, .. }, (tile, _)) =
        (selector.machine, selector.machine.best_tile());
    let mut blocks = Vec::from([2, 4, 8, 16].map(|tiles| (tiles * tile).min(queries)));
    blocks.dedup();
    let room = if 4 * keys * 4 * tile <= caches[0] { caches[0] * 3 / 4 } else { caches[1] / 3 };
    blocks.sort_by_key(|&block| (4 * keys * block > room, (4 * keys * block).abs_diff(room)));
    let mut counts = selector.part_counts(batches * heads * queries);
    if (task.macs() as f64 / lanes as f64) < 2.0 * Machine::FORK_CYCLES {
        counts.reverse();
    }
    let pairs = counts.iter().flat_map(|&parts| blocks.iter().map(move |&block| [block, parts]));
    let pairs: Vec<[usize; 2]> = pairs.collect();
    let config =
        |[block, parts]: &[usize; 2]| Config::default().with("rows", block).with("split", parts);
    let choice = choose(selector.options, task, id(task), pairs.iter().map(config).collect())?;
    let chosen = pairs[choice.chosen];
    Ok((choice, chosen))
}
