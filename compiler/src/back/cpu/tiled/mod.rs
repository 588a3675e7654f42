//! Products with stored weights on a matrix unit: `bf16`, `f32` in three terms, and codes.

mod cost;
pub(super) mod depthwise;
mod floats;
mod halves;
mod packing;
mod reuse;
mod shape;

use std::collections::{HashMap, HashSet};

use hardwire_kernels::params::{self, MATRIX_SIDE, Tiling};

use self::cost::Way;
pub(super) use self::floats::{cycles, fit};
pub(super) use self::halves::narrow_activations;
pub(super) use self::reuse::Reuse;
pub(super) use self::shape::{Factors, Shape};
use super::encode::{Encoder, Placed};
use super::fit::Selector;
use super::sliding::encode_window;
use crate::back::choose::choose;
use crate::ir::{DType, WindowAxis};
use crate::options::Table;
use crate::schedule::records::Choice;
use crate::schedule::{BufferId, Rewriter, Task};
use crate::{Config, Result};

const ALGORITHM: &str = "tiles";

/// What is kept from one task to the next.
#[derive(Default)]
pub(super) struct Notes {
    /// The cycles of each product on a matrix unit alone, and its time over that of the other kernels.
    estimates: HashMap<String, [f64; 2]>,
    /// The buffers of `f32` that are stored as `bf16`.
    narrowed: HashSet<BufferId>,
    pub reuse: Reuse,
}

/// Whether the user has asked for these kernels, or for anything else. `id` is the step's on the others.
pub(super) fn is_asked_for(selector: &Selector<'_>, task: &Task, id: &str) -> Option<bool> {
    let options = selector.options;
    let is_tuned = || options.tuning.entry(&Table::device(options), id).is_some();
    match [&task.config, &options.config].into_iter().find(|config| !config.is_empty()) {
        _ if task.config.shares_weights => Some(false),
        Some(config) => {
            Some(config.get("algorithm").or(options.config.get("algorithm")) == Some(ALGORITHM))
        }
        // Their copies take more room.
        None => (options.max_ram.is_some() || is_tuned()).then_some(false),
    }
}

/// A product whose settings are chosen.
pub(super) struct Tiled {
    shape: Shape,
    way: Way,
    /// See [`packing::pack`].
    group: usize,
    keeps_weights: bool,
    fetches_outputs: bool,
    staged: Option<(BufferId, [usize; 5])>,
}

impl Tiled {
    /// Gives the task its scratch space, and may move its output. Returns its choice and parts too.
    pub fn new(
        selector: &Selector<'_>,
        shape: Shape,
        task: &mut Task,
        rewriter: &mut Rewriter<'_>,
    ) -> Result<(Self, (Choice, usize))> {
        let ways = shape.rank(selector, |items| selector.part_counts(items));
        let config = |(_, way): &(f64, Way)| {
            Config::default()
                .with("algorithm", ALGORITHM)
                .with("copy", if way.stages { "yes" } else { "no" })
                .with("rows", way.rows)
                .with("split", format!("{}x{}", way.grid[0], way.grid[1]))
        };
        let choice = choose(selector.options, task, shape.id(), ways.iter().map(config).collect())?;
        let way = ways[choice.chosen].1;
        let parts = way.grid[0] * way.grid[1];
        selector.tiled.borrow_mut().reuse.take(task);
        let cache = selector.machine.caches[1];
        let keeps_weights =
            shape.columns.div_ceil(MATRIX_SIDE * way.grid[1]) * shape.panel_bytes() <= cache / 2;
        let fetches_outputs = task.output.ty().bytes() / parts > cache;
        let staged = way.stages.then(|| {
            // An odd number of cache lines keeps the planes in different sets.
            let pixels = shape.phases().len() * ((way.rows + shape.halo()) | 1);
            let size = [parts, shape.slices(), shape.factors.terms(), pixels, Tiling::SLICE];
            (rewriter.scratch(task, size.iter().product()), size)
        });
        let group = selector.machine.isa.tiles.expect("it has a shape").group;
        Ok((Self { shape, way, group, keeps_weights, fetches_outputs, staged }, (choice, parts)))
    }

    /// Stores the weights, which are `[column, tap down, tap across, channel]` for each term. Codes have
    /// the sums that their columns start from.
    pub fn encode(&self, terms: &[&[u8]], firsts: &[i32], encoder: &mut Encoder<'_>) -> Tiling {
        let Self { shape, way, .. } = self;
        let size = [shape.groups, shape.columns.div_ceil(MATRIX_SIDE), shape.panel_bytes()];
        let offset = (encoder.weights).add_with(size.iter().product(), |panels| {
            packing::pack((shape, self.group), terms, firsts, panels)
        });
        let mut x = encoder.locate(&shape.x);
        x.layout.shape.insert(0, shape.groups);
        x.layout.strides.insert(0, shape.group_stride);
        let [_, down, across] =
            encode_window(&[WindowAxis::new(1), shape.window[0], shape.window[1]]);
        let pixels = self.staged.map_or(0, |(_, size)| size[3] / shape.phases().len());
        Tiling {
            x: x.view(),
            window: [down, across],
            outputs: shape.outputs,
            pitch: shape.pitch(),
            folds: shape.folds.into(),
            phases: encoder.list(&shape.phases()),
            halo: shape.halo(),
            taps: encoder.list(&shape.taps(pixels)),
            staged: (self.staged)
                .map_or_else(params::View::none, |(at, size)| encoder.dense(at, DType::U8, size)),
            panels: Placed { dtype: DType::U8, ..Placed::packed(offset, &size) }.view(),
            row_block: way.rows,
            column_parts: way.grid[1],
            near: shape.near(way).map(Into::into),
            keeps_weights: self.keeps_weights.into(),
            fetches_outputs: self.fetches_outputs.into(),
        }
    }
}
