//! Removes the channels that never change, and those that nothing reads. No bit of a result moves.

use std::collections::{HashMap, HashSet};

use super::filter::{Channel, Combine, Factor, Filter};
use super::layer::{Layer, Work};
use crate::ir::{DType, Scalar};
use crate::schedule::{BufferId, Schedule};

/// The routines take this many channels at a time, so fewer would gain nothing.
const MULTIPLE: usize = 4;

/// `layers` has one for each task that gets machine code.
pub(super) fn prune(schedule: &mut Schedule, layers: &mut [Option<Layer>]) {
    let closed = closed_buffers(schedule, layers);
    let mut filters = Vec::new();
    for Layer { work, info } in layers.iter_mut().flatten() {
        if let Work::Filter(filter) = work {
            filters.push((filter, info));
        }
    }
    // A product's output and the depthwise layers on it have the same channels: it is their root.
    let (mut constants, mut roots, mut fixed) = (HashMap::new(), HashMap::new(), HashSet::new());
    for (filter, _) in &mut filters {
        let (input, output) = (filter.input.buffer, filter.output.buffer);
        let known = fold(filter, constants.get(&input).map_or(&[], Vec::as_slice));
        let root = if filter.combine == Combine::Product {
            Some(output)
        } else {
            roots.get(&input).copied()
        };
        if closed.contains(&output) {
            constants.insert(output, known);
            roots.extend(root.map(|root| (output, root)));
        } else {
            fixed.extend(root);
        }
    }
    roots.retain(|_, root| !fixed.contains(root));

    let mut used: HashMap<BufferId, HashSet<usize>> = HashMap::new();
    for (filter, _) in filters.iter().rev().filter(|it| it.0.combine == Combine::Product) {
        let Some(&root) = roots.get(&filter.input.buffer) else { continue };
        let outputs = roots
            .get(&filter.output.buffer)
            .map(|root| used.get(root).cloned().unwrap_or_default());
        let mut is_read = vec![false; filter.windows.channels];
        for (at, channel) in filter.channels.iter().enumerate() {
            let taps = channel
                .weights
                .chunks(is_read.len())
                .filter(|_| outputs.as_ref().is_none_or(|it| it.contains(&at)));
            taps.for_each(|tap| {
                is_read.iter_mut().zip(tap).for_each(|(it, &weight)| *it |= weight != 0)
            });
        }
        used.entry(root).or_default().extend((0..is_read.len()).filter(|&at| is_read[at]));
    }

    let kept = |buffer: BufferId, all: usize| {
        let used = used.get(roots.get(&buffer)?)?;
        let extra = used.len().max(1).next_multiple_of(MULTIPLE) - used.len();
        let extra = Vec::from_iter((0..all).filter(|at| !used.contains(at)).take(extra));
        Some(Vec::from_iter((0..all).filter(|at| used.contains(at) || extra.contains(at))))
    };
    for (filter, info) in filters {
        let (inputs, outputs) = (filter.windows.channels, filter.channels.len());
        if let Some(kept) = kept(filter.input.buffer, inputs) {
            keep_inputs(filter, &kept);
        }
        if let Some(kept) = kept(filter.output.buffer, outputs).filter(|kept| kept.len() < outputs)
        {
            filter.channels =
                kept.iter().map(|&at| std::mem::take(&mut filter.channels[at])).collect();
            schedule.buffers[filter.output.buffer.0] = filter.writes(&(0..filter.rows())).end;
            info.operation += &format!(", {} of {outputs} channels", kept.len());
        }
        if (inputs, outputs) != (filter.windows.channels, filter.channels.len()) {
            info.constant_bytes = filter.channels.iter().map(|it| it.weights.len() as u64).sum();
            info.macs = info.constant_bytes * (filter.images * filter.windows.pixels()) as u64;
        }
    }
}

/// The buffers that one filter fills, and that only filters read, as that same tensor.
fn closed_buffers(schedule: &Schedule, layers: &[Option<Layer>]) -> HashSet<BufferId> {
    let (mut pitches, mut open) = (HashMap::new(), HashSet::new());
    for (task, layer) in schedule.tasks.iter().zip(layers) {
        let Some(filter) = layer.as_ref().and_then(Layer::as_filter).filter(|it| it.groups == 1)
        else {
            open.extend(task.buffers());
            continue;
        };
        let (input, output) = (filter.input.buffer, filter.output.buffer);
        let is_whole = filter.images * filter.windows.image_bytes() == schedule.buffers[input.0];
        let is_same = pitches.get(&input) == Some(&(filter.windows.channels, filter.windows.dtype));
        open.extend((!is_whole || !is_same).then_some(input));
        let is_whole = filter.writes(&(0..filter.rows())) == (0..schedule.buffers[output.0]);
        let is_first =
            pitches.insert(output, (filter.channels.len(), filter.output_type)).is_none();
        open.extend((!is_whole || !is_first || output.holds_ports()).then_some(output));
    }
    pitches.into_keys().filter(|buffer| !open.contains(buffer)).collect()
}

/// Moves the input's constant channels into the biases, and gives the output's their simplest form.
/// Returns the value of each of those.
fn fold(filter: &mut Filter, inputs: &[Option<i32>]) -> Vec<Option<i32>> {
    let (is_padded, zero) = (filter.windows.is_padded(), filter.zero);
    let inputs = Vec::from_iter(
        inputs.iter().map(|it| it.map(|code| code - zero).filter(|&it| it == 0 || !is_padded)),
    );
    let has_own_factors = filter.channels.iter().any(|it| it.factor != filter.channels[0].factor);
    let count = filter.channels.len();
    let of_channel = |at: usize| {
        let Channel { weights, bias, .. } = &mut filter.channels[at];
        let sources = if filter.combine == Combine::Product {
            &inputs[..]
        } else {
            inputs.get(at..=at).unwrap_or_default()
        };
        for (weight, value) in weights.iter_mut().zip(sources.iter().cycle()) {
            *bias += value.map_or(0, |value| i32::from(std::mem::take(weight)) * value);
        }
        let (rescale, channel) = (filter.rescale?, &filter.channels[at]);
        let Factor { left, multiplier, right } = channel.factor;
        let sums = filter.sum_range(channel);
        let [least, most] = sums.map(|sum| {
            let operands = [sum << left, multiplier.into(), (-right).into()];
            rescale.apply(DType::I32, operands.map(Scalar::from)).to_i64() as i32
        });
        (least == most && rescale.dtype != DType::I32).then_some(())?;
        // A dead channel often has a huge bias and shift, which would rule out the faster routines.
        let channel = &mut filter.channels[at];
        channel.weights.fill(0);
        (channel.bias, channel.factor) = match has_own_factors {
            true => (4 * (least - rescale.zero), Factor { left: 0, multiplier: 1 << 30, right: 1 }),
            false => (sums[0] as i32, channel.factor),
        };
        Some(least)
    };
    (0..count).map(of_channel).collect()
}

fn keep_inputs(filter: &mut Filter, kept: &[usize]) {
    for channel in filter.channels.iter_mut().filter(|_| filter.combine == Combine::Product) {
        let taps = channel.weights.chunks(filter.windows.channels);
        channel.weights = taps.flat_map(|tap| kept.iter().map(|&at| tap[at])).collect();
    }
    filter.windows.set_channels(kept.len(), 1);
}
