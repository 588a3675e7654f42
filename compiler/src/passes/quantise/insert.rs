//! Lowers an `f32` graph to a precision of 8 bits or fewer.

use std::collections::{HashMap, HashSet};

use hardwire_kernels::params::CodeProduct;

use super::blocks::Packer;
use super::products::columns_and_depth;
use super::sites::{Sites, layer, root};
use super::{activation_type, bodies, codes, weights};
use crate::graph::{Rebuild, rebuild};
use crate::ir::{DType, Graph, Grid, Op, Tensor, Value};
use crate::options::Ranges;
use crate::options::precision;
use crate::{Error, LayerKind, Options, Precision, Result, Target};

/// Quantises the weights of the chosen layers of `graph`, which is `source` optimised, and puts
/// each tensor between them on the grid of its range.
pub(super) fn lower_precision(
    source: &Graph,
    mut graph: Graph,
    options: &Options,
    warnings: &mut Vec<String>,
) -> Result<Graph> {
    let precision = options.precision;
    if let Some(ranges) = options.ranges.as_ref().filter(|_| precision == Precision::F16) {
        ranges.check(source, [].iter())?;
        keep_what_overflows(&mut graph, ranges, warnings);
    }
    let (weight_type, activation_type) = match precision {
        Precision::I8 => (DType::I8, Some(activation_type(&options.target))),
        Precision::Fp8 => (float_type(&options.target), Some(float_type(&options.target))),
        Precision::I8Weights | Precision::I8Dynamic => (DType::I8, None),
        Precision::I4Weights | Precision::I4Dynamic => (DType::I4, None),
        _ => return Ok(graph),
    };
    if options.ranges.is_none() && activation_type.is_some() && codes::is_quantised(&graph) {
        return Ok(graph);
    }
    let graph = graph.sorted()?;
    let layers = chosen_layers(&graph, options);
    let inner = bodies::precision(options);
    match inner {
        Some(_) if bodies::have_layers(&graph, options) => {}
        _ if layers.is_empty() => {
            warnings.push(format!("no layer of this model runs in {precision}"))
        }
        _ => {}
    }
    if inner.is_none() {
        warnings.extend(layers_in_control_flow(&graph));
    }
    let sites = Sites::of(&graph);
    let grids = match activation_type {
        Some(dtype) => {
            let ranges = options.ranges.as_ref().ok_or_else(|| no_ranges(precision))?;
            ranges.check(source, sites.names.values())?;
            grids(&graph, &sites, &layers, ranges, |range| grid(range, dtype, &options.target))?
        }
        None => HashMap::new(),
    };
    let mut inserter = Inserter {
        packer: activation_type
            .is_none()
            .then(|| Packer::new(&graph, &layers, weight_type, options)),
        sites,
        layers,
        grids,
        weight_type,
        snapped: HashMap::new(),
        known: HashMap::new(),
    };
    let graph = rebuild(&graph, |pass, value| inserter.apply(pass, value))?;
    match inner {
        Some(precision) => bodies::lower(&graph, &Options { precision, ..options.clone() }),
        None => Ok(graph),
    }
}

/// The layers that the precision applies to, but for those inside branches and loops.
pub(super) fn chosen_layers(graph: &Graph, options: &Options) -> HashSet<Value> {
    let is_chosen = |&value: &Value| {
        layer(graph, value).is_some_and(|(kind, _)| options.lowers(kind, &graph.node(value).config))
    };
    graph.values().filter(is_chosen).collect()
}

fn keep_what_overflows(graph: &mut Graph, ranges: &Ranges, warnings: &mut Vec<String>) {
    let overflows = |peak: &&f32| **peak > half::f16::MAX.to_f32();
    graph.edit_configs(&mut |name, config| {
        if let Some(peak) = ranges.peaks.get(&**name).filter(overflows) {
            warnings.push(format!("`{name}` stays in f32: its range of {peak:e} overflows f16"));
            *config = precision::kept(config.clone());
        }
    });
}

fn no_ranges(precision: Precision) -> Error {
    Error::new(format!("precision {precision} needs the ranges of the model's activations"))
        .with_help(
            "write them with `hardwire calibrate MODEL --data DIR --ranges FILE`, \
         and give that file as `ranges`",
        )
}

/// The 8-bit float that a target multiplies.
fn float_type(target: &Target) -> DType {
    let mut types = target.gpu().into_iter().flat_map(|gpu| gpu.matrix_types);
    types.find(|dtype| dtype.is_narrow()).copied().unwrap_or(DType::F8E4M3FN)
}

fn layers_in_control_flow(graph: &Graph) -> impl Iterator<Item = String> {
    fn has_layers(op: &Op) -> bool {
        let within = |graph: &Graph| {
            graph.values().any(|x| layer(graph, x).is_some() || has_layers(&graph.node(x).op))
        };
        match op {
            Op::If(branches) => branches.iter().any(within),
            Op::Loop(repeat) => within(&repeat.body),
            _ => false,
        }
    }
    let nodes = graph.values().map(|value| graph.node(value)).filter(|node| has_layers(&node.op));
    nodes.map(|node| format!("the layers inside the branch or loop `{}` stay in f32", node.name))
}

/// The grid of each site that a chosen layer reads or leaves.
fn grids(
    graph: &Graph,
    sites: &Sites,
    layers: &HashSet<Value>,
    ranges: &Ranges,
    grid: impl Fn([f32; 2]) -> Grid,
) -> Result<HashMap<Value, Grid>> {
    let factor = |&layer: &Value| root(graph, graph.node(layer).inputs[0]);
    let factors: HashSet<Value> = layers.iter().map(factor).collect();
    let products = graph.values().filter(|&value| layer(graph, value).is_some());
    let any_factors: HashSet<Value> = products.map(|value| factor(&value)).collect();
    let is_used = |(site, _): &(&Value, &String)| match any_factors.contains(site) {
        true => factors.contains(site),
        false => sites.sources[site.index()].is_some_and(|source| layers.contains(&source)),
    };
    let find = |(&site, name): (&Value, &String)| {
        let [low, high] = ranges.get(name).expect("the ranges were checked");
        let refuse = || {
            Error::new(format!("`{name}` has the range {low:?} to {high:?}, which gives no scale"))
                .with_help("calibrate on samples that exercise it, or keep the layers around it")
        };
        Some((site, grid([low, high]))).filter(|(_, grid)| grid.is_valid()).ok_or_else(refuse)
    };
    sites.names.iter().filter(is_used).map(find).collect()
}

fn grid([low, high]: [f32; 2], dtype: DType, target: &Target) -> Grid {
    let (low, high, codes) = (low.min(0.0), high.max(0.0), Grid::codes(dtype));
    // A GPU's bulk loads can pad only with the code 0.
    if dtype.is_float() || matches!(target, Target::Gpu(_)) {
        return Grid { dtype, scale: high.max(-low) / codes.end(), zero: 0 };
    }
    let scale = high / 255.0 - low / 255.0;
    Grid { dtype, scale, zero: (codes.start() + (-low / scale).round()) as i32 }
}

struct Inserter {
    /// If only weights are quantised.
    packer: Option<Packer>,
    sites: Sites,
    layers: HashSet<Value>,
    grids: HashMap<Value, Grid>,
    weight_type: DType,
    /// Each old value on its grid.
    snapped: HashMap<Value, Value>,
    /// Each old weight, quantised along an axis.
    known: HashMap<(Value, usize), Tensor>,
}

impl Inserter {
    fn apply(&mut self, pass: &mut Rebuild<'_>, value: Value) -> Result<Option<Value>> {
        let (graph, mut inputs) = (pass.old, pass.inputs(value));
        let (node, is_chosen) = (graph.node(value), self.layers.contains(&value));
        let is_product = matches!(node.op, Op::MatMul | Op::Conv { .. });
        if root(graph, value) != value || precision::is_kept(&node.config) {
            return Ok(None);
        }
        for (&old, new) in node.inputs.iter().zip(&mut inputs) {
            // A convolution's result is stored once, as codes. Other results are there in f32 anyway,
            // and a transformer's residual stream needs those digits.
            let source = self.sites.sources[old.index()];
            let is_stored = source.is_some_and(|source| self.layers.contains(&source));
            if let Some(&grid) = self.grids.get(&root(graph, old))
                && if is_product { is_chosen } else { is_stored }
            {
                *new = self.snap(pass, old, grid)?;
            }
        }
        if let Some((kind, at)) = layer(graph, value).filter(|_| is_chosen) {
            inputs[at] = pass.new.constant(self.weights(graph, value, kind, at)?);
        }
        pass.new.push_merging_views(&node.op, &inputs).map(Some)
    }

    fn snap(&mut self, pass: &mut Rebuild<'_>, old: Value, grid: Grid) -> Result<Value> {
        if let Some(&snapped) = self.snapped.get(&old) {
            return Ok(snapped);
        }
        let real = pass.get(old);
        let codes = pass.new.push(Op::Quantise(grid), &[real])?;
        let snapped = pass.new.push(Op::Dequantise(grid), &[codes])?;
        self.snapped.insert(old, snapped);
        Ok(snapped)
    }

    fn weights(
        &mut self,
        graph: &Graph,
        layer: Value,
        kind: LayerKind,
        at: usize,
    ) -> Result<Tensor> {
        let (node, mut dtype) = (graph.node(layer), self.weight_type);
        let old = node.inputs[at];
        let packed = self.packer.as_mut().map(|packer| packer.weights(graph, old, kind));
        if let Some(packed) = packed.transpose()?.flatten() {
            return Ok(packed);
        }
        let axis = match kind {
            LayerKind::Embedding => 0,
            _ => columns_and_depth(&node.op, graph.shape(old)).0,
        };
        // No product sees a table's codes, so they can be whatever keeps the most digits.
        if kind == LayerKind::Embedding {
            dtype = DType::I8;
        }
        if let Some(known) = self.known.get(&(old, axis)).filter(|_| dtype == self.weight_type) {
            return Ok(known.clone());
        }
        let real = graph.constant_of(old).expect("a layer has constant weights");
        let block = (dtype == DType::I4).then_some(CodeProduct::BLOCK);
        let quantised =
            weights::quantise(real, axis, dtype, block).ok_or_else(weights::not_finite)?;
        if dtype == self.weight_type {
            self.known.insert((old, axis), quantised.clone());
        }
        Ok(quantised)
    }
}
