//! The boxes of a detector: its last operator, and non-maximum suppression.

use super::activations::real_input;
use super::{Call, Multiple};
use crate::error::{bail, ensure};
use crate::import::formula::formula;
use crate::import::tflite::flex;
use crate::ir::{DType, Graph, Op, ReduceOp, Value};
use crate::{Error, Result};

pub const OPERATORS: &[(&str, Multiple)] =
    &[("NON_MAX_SUPPRESSION_V4", suppression), ("TFLite_Detection_PostProcess", detections)];

/// How many of the indices are not -1.
fn count(graph: &mut Graph, indices: Value, dtype: DType) -> Result<Value> {
    let kept = formula(graph, [indices], |[at]| at.ge(0.0).cast(dtype))?;
    graph.reduce(ReduceOp::Sum, kept, &[0], false)
}

fn suppression(call: &mut Call<'_>) -> Result<Vec<Value>> {
    let ([boxes, scores, _, overlap, least], [keep @ 0..=0xffff]) =
        (call.operands()?, &call.integers(2)?[..])
    else {
        bail!("it must keep from 0 to 65535 boxes");
    };
    let graph = &mut *call.graph;
    let [boxes, scores] = [graph.with_rank(boxes, 3)?, graph.with_rank(scores, 3)?];
    let [overlap, least] = [graph.reshape(overlap, &[])?, graph.reshape(least, &[])?];
    let kept = graph.suppress(boxes, scores, overlap, least, *keep as usize)?;
    let kept = graph.flatten(kept, 0)?;
    Ok(vec![
        formula(graph, [kept], |[at]| at.max(0.0).cast(DType::I32))?,
        count(graph, kept, DType::I32)?,
    ])
}

/// Gives the boxes, the classes and the scores of the detections, then zeros, and their number.
fn detections(call: &mut Call<'_>) -> Result<Vec<Value>> {
    let options = flex::numbers(call.custom_options)?;
    let option = |name: &str| {
        options
            .get(name)
            .copied()
            .ok_or_else(|| Error::new(format!("its option `{name}` is missing")))
    };
    let size = |name: &str| match option(name)? {
        size @ 1.0..=65_535.0 => Ok(size as usize),
        size => bail!("its option `{name}` is {size}"),
    };
    let ([batch, anchors, columns], classes, keep) =
        (call.shape(1)?, size("num_classes")?, size("max_detections")?);
    ensure!(
        batch == 1 && classes <= columns,
        "it cannot take {classes} classes from {:?}",
        [batch, anchors, columns]
    );
    let steps = [option("y_scale")?, option("x_scale")?, option("h_scale")?, option("w_scale")?];
    let (boxes, scores) = (decoded(call, steps)?, real_input(call, 1)?);
    let graph = &mut *call.graph;
    let scores = graph
        .index(scores, 0, 0)
        .and_then(|all| graph.narrow(all, 1, columns - classes..columns))?;
    // A score that equals the threshold counts.
    let limits =
        [option("nms_iou_threshold")? as f32, (option("nms_score_threshold")? as f32).next_down()];
    let ([overlap, least], all_boxes) =
        (limits.map(|it| graph.scalar(DType::F32, it)), graph.with_rank(boxes, 3)?);
    let take = |graph: &mut Graph, x, at| graph.push(Op::Gather { axis: 0 }, &[x, at]);

    // Each detection has a box, and `each` classes with their scores.
    let (kept, labels, best, each);
    if option("use_regular_nms").unwrap_or(0.0) == 0.0 {
        each = size("max_classes_per_detection")?;
        let (top, order) = graph.top_k(scores, 1, each.min(classes), true)?;
        let greatest = graph.index(top, 1, 0).and_then(|it| graph.with_rank(it, 3))?;
        kept = graph
            .suppress(all_boxes, greatest, overlap, least, keep)
            .and_then(|it| graph.flatten(it, 0))?;
        (labels, best) = (take(graph, order, kept)?, take(graph, top, kept)?);
    } else {
        let in_class = size("detections_per_class").unwrap_or(100).min(keep);
        let by_class = graph.swap_axes(scores, 0, 1)?;
        let all = graph
            .with_rank(by_class, 3)
            .and_then(|it| graph.suppress(all_boxes, it, overlap, least, in_class))?;
        let all = graph.index(all, 0, 0)?;
        let found = graph.gather_elements(by_class, all, 1)?;
        let found =
            formula(graph, [found, all], |[score, at]| score.when(at.ge(0.0), f64::NEG_INFINITY))?;
        let (found, all) = (graph.flatten(found, 0)?, graph.flatten(all, 0)?);
        let (top, order) = graph.top_k(found, 0, keep.min(classes * in_class), true)?;
        let class = formula(graph, [order], |[at]| at / in_class as f64)?;
        (kept, each) = (take(graph, all, order)?, 1);
        (labels, best) = (graph.unsqueeze(class, &[1])?, graph.unsqueeze(top, &[1])?);
    }
    let (found, width) = (graph.shape(best)[0], graph.shape(best)[1]);
    let boxes = take(graph, boxes, kept).and_then(|it| graph.unsqueeze(it, &[1]))?;
    let boxes = graph.broadcast(boxes, &[found, width, 4])?;
    let labels = graph.cast(labels, DType::F32).and_then(|it| graph.unsqueeze(it, &[2]))?;
    let (best, at, zero) = (
        graph.unsqueeze(best, &[2])?,
        graph.unsqueeze(kept, &[1, 2])?,
        graph.scalar(DType::F32, 0),
    );
    let (mut results, rows) = (Vec::new(), keep * size("max_classes_per_detection")?);
    for (x, last) in [(boxes, &[4][..]), (labels, &[]), (best, &[])] {
        let x = formula(graph, [x, at], |[x, at]| x.when(at.ge(0.0), 0.0))?;
        let x = graph.pad_constant(x, 1, 0, each - width, zero)?;
        let x = graph.reshape(x, &[&[1, found * each], last].concat())?;
        results.push(graph.pad_constant(x, 1, 0, rows - found * each, zero)?);
    }
    results.push(count(graph, kept, DType::F32).and_then(|it| graph.with_rank(it, 1))?);
    Ok(results)
}

/// `[anchor, 4]`: the top, the left, the bottom and the right of each box.
fn decoded(call: &mut Call<'_>, steps: [f64; 4]) -> Result<Value> {
    let (offsets, anchors) = (real_input(call, 0)?, real_input(call, 2)?);
    let (graph, mut corners) = (&mut *call.graph, [Vec::new(), Vec::new()]);
    let offsets = graph.index(offsets, 0, 0)?;
    for axis in 0..2 {
        let columns = [(offsets, axis), (offsets, axis + 2), (anchors, axis), (anchors, axis + 2)];
        let [shift, stretch, centre, size] = columns.map(|(all, at)| graph.index(all, 1, at));
        let operands = [shift?, stretch?, centre?, size?];
        for (corner, side) in corners.iter_mut().zip([-0.5, 0.5]) {
            corner.push(formula(graph, operands, |[shift, stretch, centre, size]| {
                shift / steps[axis] * size
                    + centre
                    + (stretch / steps[axis + 2]).exp() * size * side
            })?);
        }
    }
    graph.stack(&corners.concat(), 1)
}
