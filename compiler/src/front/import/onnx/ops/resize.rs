//! Resizing, one axis at a time, by small tables of sources and weights.

use super::Operator::{self, One};
use super::taps::{cubic, normalise, weighted_sum};
use super::{chosen_axes, line};
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::formula::widened;
use crate::import::onnx::node::{MAX_TABLE, Node};
use crate::ir::{DType, Graph, UnaryOp, Value};

pub(super) fn find(name: &str) -> Option<Operator> {
    matches!(name, "Resize" | "Upsample").then_some(One(resize))
}

/// How an output position maps to an input position.
#[derive(Clone, Copy, PartialEq)]
enum Mapping {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    TfHalfPixel,
    Crop,
}

#[derive(Clone, Copy, PartialEq)]
enum Filter {
    Nearest,
    Linear,
    Cubic,
}

/// What happens to one axis.
struct Stretch {
    axis: usize,
    input: usize,
    output: usize,
    scale: f64,
    /// The part of the input that is cropped, as fractions of it.
    region: [f64; 2],
    mapping: Mapping,
}

type Rounding = fn(f64) -> f64;

/// The attributes that only some filters and mappings heed.
struct Tuning {
    round: Rounding,
    antialias: bool,
    cubic_coefficient: f64,
    excludes_outside: bool,
    outside: f64,
}

impl Tuning {
    fn of(node: &Node) -> Result<Self> {
        let roundings: [(_, Rounding); 4] = [
            ("round_prefer_floor", |at| (at - 0.5).ceil()),
            ("round_prefer_ceil", |at| (at + 0.5).floor()),
            ("floor", f64::floor),
            ("ceil", f64::ceil),
        ];
        Ok(Self {
            round: if is_legacy(node) {
                f64::floor
            } else {
                node.choice("nearest_mode", &roundings)?
            },
            antialias: node.get("antialias", false)?,
            cubic_coefficient: node.get("cubic_coeff_a", -0.75)?,
            excludes_outside: node.get("exclude_outside", false)?,
            outside: node.get("extrapolation_value", 0.0)?,
        })
    }
}

fn resize(g: &mut Graph, node: &Node) -> Result<Value> {
    use Filter::{Cubic, Linear, Nearest};
    let filters =
        [("nearest", Nearest), ("linear", Linear), ("bilinear", Linear), ("cubic", Cubic)];
    let (input, filter) = (node.input(0)?, node.choice("mode", &filters)?);
    let (mut stretches, tuning) = (stretches(g, node, input)?, Tuning::of(node)?);
    stretches.retain(|stretch| !stretch.is_identity());
    // The axes that shrink go first, which leaves less for the others to do. Of those that
    // grow alike the outermost goes last, when its rows are longest.
    stretches.sort_by_key(|it| if it.scale > 1.0 { !it.axis } else { it.axis });
    stretches.sort_by(|a, b| a.scale.total_cmp(&b.scale));
    let rounds = filter != Nearest && !g.dtype(input).is_float();
    let mut x = match filter {
        Nearest => input,
        _ if rounds => {
            g.cast(input, if g.dtype(input).size() < 4 { DType::F32 } else { DType::F64 })?
        }
        _ => widened(g, input)?,
    };
    for stretch in &stretches {
        ensure!(stretch.input > 0 || stretch.output == 0, "an empty axis cannot be resized");
        x = match filter {
            _ if stretch.input == 1 => g.repeat_each(x, stretch.axis as isize, stretch.output)?,
            Nearest => stretch.nearest(g, node, x, &tuning)?,
            _ => stretch.interpolate(g, node, x, filter, &tuning)?,
        };
    }
    for stretch in stretches.iter().filter(|stretch| stretch.mapping == Mapping::Crop) {
        let shape = line(g.rank(x), stretch.axis, stretch.output);
        let is_inside = |at| (0.0..=stretch.input as f64 - 1.0).contains(&stretch.source(at));
        let inside = node.table(g, DType::Bool, &shape, is_inside)?;
        let outside = g.scalar_like(x, tuning.outside);
        x = g.select(inside, x, outside)?;
    }
    let x = if rounds { g.unary(UnaryOp::Round, x)? } else { x };
    g.cast(x, g.dtype(input))
}

fn mapping(node: &Node) -> Result<Mapping> {
    let mappings = [
        ("half_pixel", Mapping::HalfPixel),
        ("half_pixel_symmetric", Mapping::HalfPixelSymmetric),
        ("pytorch_half_pixel", Mapping::PytorchHalfPixel),
        ("align_corners", Mapping::AlignCorners),
        ("asymmetric", Mapping::Asymmetric),
        ("tf_half_pixel_for_nn", Mapping::TfHalfPixel),
        ("tf_crop_and_resize", Mapping::Crop),
    ];
    match is_legacy(node) {
        true => Ok(Mapping::Asymmetric),
        false => node.choice("coordinate_transformation_mode", &mappings),
    }
}

fn is_legacy(node: &Node) -> bool {
    node.opset < 11 || node.proto.op_type == "Upsample"
}

fn stretches(g: &Graph, node: &Node, x: Value) -> Result<Vec<Stretch>> {
    let (axes, mapping) = (chosen_axes(g, x, node.attribute("axes")?)?, mapping(node)?);
    let numbers = |index| Ok(node.known(g, index)?.map_or(Vec::new(), |known| known.to_f64s()));
    let (mut scales, sizes): (Vec<f64>, Vec<f64>) = match is_legacy(node) {
        true => (numbers(1)?, Vec::new()),
        false => (numbers(2)?, numbers(3)?),
    };
    scales.extend(node.get::<Vec<f32>>("scales", Vec::new())?.into_iter().map(f64::from));
    // Only sizes have a policy, and only cropping has a region.
    let policies: [(_, Policy); 3] =
        [("stretch", None), ("not_larger", Some(f64::min)), ("not_smaller", Some(f64::max))];
    let policy = node.choice("keep_aspect_ratio_policy", &policies)?;
    node.optional(1)?;
    let inputs: Vec<f64> = axes.iter().map(|&axis| g.shape(x)[axis] as f64).collect();
    let (scales, outputs) = match (scales.len(), sizes.len()) {
        // Runtimes take this product in `f32`, and exporters choose their scales to suit.
        (count, 0) if count == axes.len() => {
            let outputs =
                scales.iter().zip(&inputs).map(|(&scale, &size)| scale as f32 * size as f32);
            let outputs = outputs.map(|size| size.floor().into()).collect();
            (scales, outputs)
        }
        (0, count) if count == axes.len() => fit_sizes(policy, &inputs, sizes),
        _ => bail!("it needs either {0} scales or {0} sizes", axes.len()),
    };
    let region = match mapping {
        Mapping::Crop => numbers(1)?,
        _ => [0.0, 1.0].iter().flat_map(|&end| vec![end; axes.len()]).collect(),
    };
    ensure!(region.len() == 2 * axes.len(), "the region must have {} entries", 2 * axes.len());
    let stretch = |(at, &axis): (usize, &usize)| {
        let (scale, output) = (scales[at], outputs[at]);
        let is_valid = (0.0..=MAX_TABLE as f64).contains(&output) && (scale > 0.0 || output == 0.0);
        ensure!(is_valid, "axis {axis} of {:?} cannot be resized to {output}", g.shape(x));
        let region = [region[at], region[axes.len() + at]];
        Ok(Stretch {
            axis,
            input: inputs[at] as usize,
            output: output as usize,
            scale,
            region,
            mapping,
        })
    };
    axes.iter().enumerate().map(stretch).collect()
}

/// Which of two axes' scales is kept for both, if the aspect ratio is.
type Policy = Option<fn(f64, f64) -> f64>;

/// The scales and the sizes that a policy makes of the sizes that are given.
fn fit_sizes(policy: Policy, inputs: &[f64], sizes: Vec<f64>) -> (Vec<f64>, Vec<f64>) {
    let scales = sizes.iter().zip(inputs).map(|(size, input)| size / input);
    match policy.and_then(|pick| scales.clone().reduce(pick)) {
        Some(scale) => inputs.iter().map(|input| (scale, (scale * input).round())).unzip(),
        None => (scales.collect(), sizes),
    }
}

impl Stretch {
    fn is_identity(&self) -> bool {
        self.output == self.input
            && (self.scale == 1.0 || self.input == 0)
            && self.region == [0.0, 1.0]
    }

    fn source(&self, output: usize) -> f64 {
        self.source_rounded(output, |exact| exact)
    }

    /// The input position of an output, with `round` applied to each quotient.
    fn source_rounded(&self, output: usize, round: impl Fn(f64) -> f64) -> f64 {
        let (at, input, scale) = (output as f64, self.input as f64, round(self.scale));
        let (centre, length) = (round((at + 0.5) / scale), self.scale * input);
        let across = |span: f64| round(at * span * (input - 1.0) / (self.output as f64 - 1.0));
        let [start, end] = self.region;
        match self.mapping {
            Mapping::PytorchHalfPixel | Mapping::AlignCorners if self.output == 1 => 0.0,
            Mapping::Crop if self.output == 1 => (start + end) / 2.0 * (input - 1.0),
            Mapping::HalfPixel | Mapping::PytorchHalfPixel => centre - 0.5,
            Mapping::HalfPixelSymmetric => {
                round(input / 2.0 * (1.0 - self.output as f64 / length) + centre - 0.5)
            }
            Mapping::AlignCorners => across(1.0),
            Mapping::Asymmetric => round(at / scale),
            Mapping::TfHalfPixel => centre,
            Mapping::Crop => round(start * (input - 1.0) + across(end - start)),
        }
    }

    fn clamped(&self, position: f64) -> usize {
        (position as usize).min(self.input - 1)
    }

    fn nearest(&self, g: &mut Graph, node: &Node, x: Value, tuning: &Tuning) -> Result<Value> {
        let round = if is_legacy(node) && self.scale < 1.0 { f64::ceil } else { tuning.round };
        // Which side of a boundary a position falls on is decided in `f32`, as runtimes do.
        let source =
            |at| self.clamped(round(self.source_rounded(at, |exact| (exact as f32).into())));
        let times = self.output / self.input.max(1);
        if times > 0 && (0..self.output).all(|at| source(at) == at / times) {
            return g.repeat_each(x, self.axis as isize, times);
        }
        let sources = node.table(g, DType::I32, &[self.output], source)?;
        g.gather(x, sources, self.axis as isize)
    }

    fn interpolate(
        &self,
        g: &mut Graph,
        node: &Node,
        x: Value,
        filter: Filter,
        tuning: &Tuning,
    ) -> Result<Value> {
        let squeeze = if tuning.antialias { self.scale.min(1.0) } else { 1.0 };
        let reach = (if filter == Filter::Cubic { 2.0 } else { 1.0 } / squeeze)
            .ceil()
            .min(MAX_TABLE as f64);
        let taps = 2 * reach as usize;
        ensure!(
            taps * self.output <= MAX_TABLE,
            "{taps} taps for {} outputs are too many",
            self.output
        );
        let (a, excludes) = (tuning.cubic_coefficient, tuning.excludes_outside);
        let position = |output, tap: usize| self.source(output).floor() - reach + 1.0 + tap as f64;
        let weight = |output, tap| {
            let at = position(output, tap);
            let distance = (at - self.source(output)).abs() * squeeze;
            match filter {
                _ if excludes && !(0.0..self.input as f64).contains(&at) => 0.0,
                Filter::Cubic => cubic(distance, a),
                _ => (1.0 - distance).max(0.0),
            }
        };
        let mut table = Vec::with_capacity(self.output * taps);
        for output in 0..self.output {
            let own =
                (0..taps).map(|tap| (self.clamped(position(output, tap)), weight(output, tap)));
            table.extend(own);
            normalise(&mut table[output * taps..]);
        }
        let shape = [taps, self.output];
        let entry = |at: usize| table[at % self.output * taps + at / self.output];
        let sources = node.table(g, DType::I32, &shape, |at| entry(at).0)?;
        let weights = node.table(g, g.dtype(x), &shape, |at| entry(at).1)?;
        weighted_sum(g, x, self.axis, sources, weights)
    }
}
