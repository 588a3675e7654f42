//! Small pieces of networks that move their data about, each on an input that lies channels-last.

use hardwire_compiler::ir::{NormKind, ReduceOp, UnaryOp, WindowAxis};
use hardwire_compiler::{Graph, PadMode, Result, Rounding, Tensor, Value};

use crate::support::{Random, input};

fn network(shape: &[usize], build: impl FnOnce(&mut Graph, Value) -> Result<Value>) -> Graph {
    let mut graph = Graph::new();
    let x = input(&mut graph, "x", shape);
    let y = build(&mut graph, x).unwrap();
    graph.output("y", y);
    graph
}

/// The same for one that takes `[n, c, h, w]`, and starts with a convolution to this many channels.
fn on_images(
    [images, channels, height, width]: [usize; 4],
    build: impl FnOnce(&mut Graph, Value) -> Result<Value>,
) -> Graph {
    network(&[images, height, width, 16], |graph, x| {
        let x = graph.move_axis(x, 3, 1)?;
        let x = conv(graph, x, channels, 1)?;
        build(graph, x)
    })
}

fn weight(graph: &mut Graph, shape: &[usize]) -> Value {
    let (seed, depth) = (graph.values().len() as u64, shape[1..].iter().product::<usize>());
    graph.constant(Random(seed).tensor(shape, 2.0 / (depth as f64).sqrt()))
}

fn conv(graph: &mut Graph, x: Value, filters: usize, size: usize) -> Result<Value> {
    let weights = weight(graph, &[filters, graph.shape(x)[1], size, size]);
    let bias = weight(graph, &[filters]);
    let window = [WindowAxis { before: size / 2, after: size / 2, ..WindowAxis::new(size) }; 2];
    graph.conv(x, weights, Some(bias), &window, 1)
}

fn linear(graph: &mut Graph, x: Value, outputs: usize) -> Result<Value> {
    let weights = weight(graph, &[outputs, graph.shape(x)[graph.rank(x) - 1]]);
    let bias = weight(graph, &[outputs]);
    graph.linear(x, weights, Some(bias))
}

fn norm(graph: &mut Graph, x: Value) -> Result<Value> {
    let width = graph.shape(x)[graph.rank(x) - 1];
    let (scale, bias) = (weight(graph, &[width]), weight(graph, &[width]));
    graph.norm(NormKind::Layer, x, -1, Some(scale), Some(bias), 1e-5)
}

/// Each of three layers reads all that came before it.
pub fn dense_block() -> Graph {
    on_images([2, 32, 6, 8], |graph, x| {
        let halving = WindowAxis { stride: 2, ..WindowAxis::new(2) };
        let mut parts = vec![graph.max_pool(x, &[halving; 2], Rounding::Floor)?];
        for _ in 0..3 {
            let all = graph.concat(&parts, 1)?;
            let all = graph.unary(UnaryOp::Tanh, all)?;
            parts.push(conv(graph, all, 16, 1)?);
        }
        let all = graph.concat(&parts, 1)?;
        conv(graph, all, 16, 1)
    })
}

/// Both halves of a layer are joined to a residual block on the second.
pub fn split_block() -> Graph {
    on_images([2, 32, 5, 6], |graph, x| {
        let [first, second] = [graph.narrow(x, 1, 0..16)?, graph.narrow(x, 1, 16..32)?];
        let y = conv(graph, second, 16, 3)?;
        let y = graph.add(y, second)?;
        let all = graph.concat(&[first, second, y], 1)?;
        conv(graph, all, 8, 1)
    })
}

/// A coarse level, doubled in size, is added to a fine one.
pub fn pyramid() -> Graph {
    on_images([2, 16, 6, 10], |graph, x| {
        let weights = weight(graph, &[24, 16, 2, 2]);
        let halving = WindowAxis { stride: 2, ..WindowAxis::new(2) };
        let coarse = graph.conv(x, weights, None, &[halving; 2], 1)?;
        let coarse = graph.repeat_each(coarse, 2, 2)?;
        let coarse = graph.repeat_each(coarse, 3, 2)?;
        let fine = conv(graph, x, 24, 1)?;
        let y = graph.add(fine, coarse)?;
        conv(graph, y, 8, 1)
    })
}

/// A bilinear resize to 11 by 12, into the result or into another layer.
pub fn resize(channels: usize, is_last: bool) -> Graph {
    on_images([2, channels, 4, 5], |graph, mut x| {
        for (axis, size) in [(2, 11), (3, 12)] {
            let step = (graph.shape(x)[axis] - 1) as f32 / size as f32;
            let positions = (0..size).map(|at| at as f32 * step);
            let mut ends = [x; 2];
            for (next, end) in (0..).zip(&mut ends) {
                let at = Vec::from_iter(positions.clone().map(|at| at as i32 + next));
                let at = graph.constant(Tensor::new(&[size], &at));
                *end = graph.gather(x, at, axis as isize)?;
            }
            let shares = Vec::from_iter(positions.map(f32::fract));
            let shares = graph.constant(Tensor::new(&[size, 1][..4 - axis], &shares));
            let rise = graph.sub(ends[1], ends[0])?;
            let rise = graph.mul(rise, shares)?;
            x = graph.add(ends[0], rise)?;
        }
        if is_last { Ok(x) } else { conv(graph, x, 8, 1) }
    })
}

pub fn reflection() -> Graph {
    on_images([1, 16, 5, 4], |graph, x| {
        let x = graph.pad(x, 2, 2, 1, PadMode::Reflect)?;
        let x = graph.pad(x, 3, 3, 2, PadMode::Reflect)?;
        conv(graph, x, 8, 1)
    })
}

pub fn excitation(shape: [usize; 4], hidden: usize) -> Graph {
    on_images(shape, |graph, x| {
        // Exporters spell it either way.
        let whole = [shape[2], shape[3]].map(WindowAxis::new);
        let mean = match shape[0] {
            1 => graph.average_pool(x, &whole, Rounding::Floor, false)?,
            _ => graph.reduce(ReduceOp::Mean, x, &[2, 3], true)?,
        };
        let units = conv(graph, mean, hidden, 1)?;
        let units = graph.relu(units)?;
        let gates = conv(graph, units, shape[1], 1)?;
        let gates = graph.unary(UnaryOp::Sigmoid, gates)?;
        let y = graph.mul(x, gates)?;
        graph.move_axis(y, 1, 3)
    })
}

/// Three branches of one, two and two layers, whose widths leave rows unaligned.
pub fn branches() -> Graph {
    on_images([2, 26, 7, 9], |graph, x| {
        let window = [WindowAxis { before: 1, after: 1, ..WindowAxis::new(3) }; 2];
        let (first, second) = (conv(graph, x, 16, 1)?, conv(graph, x, 22, 1)?);
        let second = conv(graph, second, 24, 3)?;
        let third = graph.max_pool(x, &window, Rounding::Floor)?;
        let third = conv(graph, third, 8, 1)?;
        let all = graph.concat(&[first, second, third], 1)?;
        conv(graph, all, 8, 1)
    })
}

pub fn upconvolution() -> Graph {
    on_images([2, 16, 3, 5], |graph, x| {
        let (weights, bias) = (weight(graph, &[16, 16, 2, 2]), weight(graph, &[16]));
        let doubling = [WindowAxis { stride: 2, ..WindowAxis::new(2) }; 2];
        let y = graph.conv_transpose(x, weights, Some(bias), &doubling, &[0, 0], 1)?;
        let y = graph.relu(y)?;
        conv(graph, y, 8, 1)
    })
}

pub fn instance_norm() -> Graph {
    on_images([2, 16, 5, 7], |graph, x| {
        let y = graph.norm(NormKind::Layer, x, 2, None, None, 1e-5)?;
        graph.move_axis(y, 1, 3)
    })
}

/// Patches become tokens and then pixels again, by way of a channels-first spelling.
pub fn patches() -> Graph {
    on_images([2, 16, 4, 6], |graph, x| {
        let x = regroup(graph, x, &[2 * 16 * 2, 2, 3, 2], &[0, 2, 1, 3])?;
        let x = regroup(graph, x, &[2, 16, 6, 4], &[0, 3, 2, 1])?;
        let x = graph.reshape(x, &[8, 6, 16])?;
        let x = norm(graph, x)?;
        let x = regroup(graph, x, &[2, 4, 6, 16], &[0, 3, 2, 1])?;
        let x = regroup(graph, x, &[2 * 16 * 2, 3, 2, 2], &[0, 2, 1, 3])?;
        let x = graph.reshape(x, &[2, 16, 4, 6])?;
        conv(graph, x, 8, 1)
    })
}

/// Each pixel's channels become four pixels.
pub fn depth_to_space() -> Graph {
    on_images([2, 64, 3, 5], |graph, x| {
        let x = regroup(graph, x, &[2, 2, 2, 16, 3, 5], &[0, 3, 4, 1, 5, 2])?;
        let x = graph.reshape(x, &[2, 16, 6, 10])?;
        conv(graph, x, 8, 3)
    })
}

fn regroup(graph: &mut Graph, x: Value, shape: &[usize], order: &[usize]) -> Result<Value> {
    let x = graph.reshape(x, shape)?;
    graph.transpose(x, order)
}

fn roll(graph: &mut Graph, x: Value, by: [usize; 2]) -> Result<Value> {
    (1..).zip(by).try_fold(x, |x, (axis, by)| {
        let size = graph.shape(x)[axis as usize];
        let parts = [graph.narrow(x, axis, by..size)?, graph.narrow(x, axis, 0..by)?];
        graph.concat(&parts, axis)
    })
}

/// Attention within six shifted windows of 3 by 3, with a bias and a mask, and then patch merging.
pub fn shifted_windows() -> Graph {
    network(&[2, 6, 9, 16], |graph, x| {
        let x = linear(graph, x, 32)?;
        let y = norm(graph, x)?;
        let y = roll(graph, y, [1, 1])?;
        let y = regroup(graph, y, &[2, 2, 3, 3, 3, 32], &[0, 1, 3, 2, 4, 5])?;
        let y = graph.reshape(y, &[12, 9, 32])?;
        let y = linear(graph, y, 96)?;
        let y = regroup(graph, y, &[12, 9, 3, 2, 16], &[2, 0, 3, 1, 4])?;
        let [q, k, v] = [graph.index(y, 0, 0)?, graph.index(y, 0, 1)?, graph.index(y, 0, 2)?];
        let k = graph.swap_axes(k, 2, 3)?;
        let (bias, mask) = (weight(graph, &[1, 2, 9, 9]), weight(graph, &[1, 6, 1, 9, 9]));
        let scores = graph.matmul(q, k)?;
        let scores = graph.add(scores, bias)?;
        let scores = graph.reshape(scores, &[2, 6, 2, 9, 9])?;
        let scores = graph.add(scores, mask)?;
        let scores = graph.reshape(scores, &[12, 2, 9, 9])?;
        let shares = graph.softmax(scores, 3)?;
        let y = graph.matmul(shares, v)?;
        let y = graph.swap_axes(y, 1, 2)?;
        let y = graph.reshape(y, &[12, 9, 32])?;
        let y = linear(graph, y, 32)?;
        let y = regroup(graph, y, &[2, 2, 3, 3, 3, 32], &[0, 1, 3, 2, 4, 5])?;
        let y = graph.reshape(y, &[2, 6, 9, 32])?;
        let y = roll(graph, y, [5, 8])?;
        let y = graph.add(x, y)?;
        let parts = [graph.slice(y, 1, 1, 3, 2)?, graph.slice(y, 1, 0, 3, 2)?];
        let y = graph.concat(&parts, 3)?;
        linear(graph, y, 8)
    })
}
