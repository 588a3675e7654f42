//! The true shapes of a model's inputs, and how its outputs and its caches give theirs.

use std::collections::BTreeMap;

use super::{Bounded, Padder, Size, Span};
use crate::Result;
use crate::error::{ensure, refusal};
use crate::graph::sizes::length_name;
use crate::import::ports::quoted;
use crate::import::{DeclaredInput, Dim, Growth, ImportOptions};
use crate::ir::{DType, Output, Tensor, TensorType, Value};

/// The caches of a model that grow along a bounded dimension.
#[derive(Default)]
pub(crate) struct Dimensions {
    /// The state, the axis and the dimension of each, by its input's name.
    caches: BTreeMap<String, (Value, usize, String)>,
    /// The state that holds each dimension, and its next value once that is known.
    lengths: BTreeMap<String, (Value, Option<Size>)>,
}

/// The name of each axis of an input that has one.
fn axis_names<'a>(
    input: &'a DeclaredInput,
    options: &'a ImportOptions,
) -> impl Iterator<Item = (usize, &'a str)> {
    let given = options.axis_names.iter().filter(|((name, _), _)| *name == input.name);
    let mut names = BTreeMap::new();
    for (axis, dim) in input.shape.iter().flatten().enumerate() {
        if let Dim::Named(name) = dim {
            names.insert(axis, name.as_str());
        }
    }
    names.extend(given.map(|((_, axis), name)| (*axis, name.as_str())));
    names.into_iter()
}

/// The bounded dimensions that states have.
fn cache_dimensions<'a>(
    declared: &'a [DeclaredInput],
    options: &'a ImportOptions,
) -> impl Iterator<Item = &'a str> {
    let states = declared.iter().filter(|input| options.is_state(&input.name));
    let names = states.flat_map(|input| axis_names(input, options)).map(|(_, name)| name);
    names.filter(|name| options.bounded.contains(*name))
}

/// The dimension of a cache, if `name` is what exporters call it with the new positions added.
pub(crate) fn cache_extent<'a>(
    name: &str,
    declared: &'a [DeclaredInput],
    options: &'a ImportOptions,
) -> Option<&'a str> {
    let is_sum = |cache: &&str| {
        name == "total_sequence_length"
            || name.contains('+') && name.split('+').any(|term| term.trim() == *cache)
    };
    cache_dimensions(declared, options).find(is_sum).filter(|_| !options.dims.contains_key(name))
}

impl Padder<'_> {
    /// Gives each input its true shape. That adds an input or a state for each bounded dimension.
    pub fn inputs(
        &mut self,
        declared: &[DeclaredInput],
        values: &[Value],
        options: &ImportOptions,
    ) -> Result<(Vec<Bounded>, Dimensions)> {
        let mut all = Vec::from_iter(values.iter().map(|&value| Bounded::whole(self.g, value)));
        let (mut sizes, mut found) = (BTreeMap::<&str, Size>::new(), Dimensions::default());
        for (input, x) in declared.iter().zip(&mut all) {
            let rank = x.shape.len();
            for (axis, name) in axis_names(input, options).filter(|&(axis, _)| axis < rank) {
                let room = self.g.shape(x.value)[axis];
                if !options.bounded.contains(name) {
                    sizes.insert(name, room.into());
                    continue;
                }
                if !sizes.contains_key(name) {
                    let is_cache = cache_dimensions(declared, options).any(|it| it == name);
                    sizes.insert(name, self.dimension(name, room, is_cache, &mut found)?);
                }
                x.shape[axis] = sizes[name].clone();
                if options.is_state(&input.name) {
                    let cache = (x.value, axis, name.to_owned());
                    let is_first = found.caches.insert(input.name.clone(), cache).is_none();
                    ensure!(is_first, "the state {} has two bounded axes", quoted(&input.name));
                }
            }
        }
        for (input, x) in declared.iter().zip(&mut all) {
            let is_given = options.shapes.contains_key(&input.name);
            for (axis, name) in axis_names(input, options).filter(|_| !is_given) {
                let Some(cache) = cache_extent(name, declared, options) else { continue };
                // Older exports say `+ 1` of any number of new positions.
                let term = name.split('+').map(str::trim).find(|term| *term != cache);
                let new = term.filter(|term| *term != name).and_then(|term| sizes.get(term));
                let new = new.or(sizes.get("sequence_length")).cloned();
                let new = new.or_else(|| Some(term?.parse::<usize>().ok()?.into()));
                let help = "give it a size, or a bound, of its own";
                let unclear = || refusal(format!("the size {} is unclear", quoted(name)), help);
                x.shape[axis] = &sizes[cache] + &new.ok_or_else(unclear)?;
                let room = self.g.shape(x.value)[axis];
                self.require_room(&x.shape[axis], cache, room)?;
            }
        }
        Ok((all, found))
    }

    fn require_room(&mut self, size: &Size, dimension: &str, room: usize) -> Result<()> {
        let message = format!("the cache is full: {} has the bound {room}", quoted(dimension));
        self.require_at_most(size, &room.into(), &message)
    }

    fn dimension(
        &mut self,
        name: &str,
        bound: usize,
        is_cache: bool,
        found: &mut Dimensions,
    ) -> Result<Size> {
        let (port, most) = (length_name(name), bound as i128);
        self.g.set_name(name);
        ensure!(bound > usize::from(is_cache), "the bound of {} is too small", quoted(name));
        if is_cache {
            let state = self.g.state(port, Tensor::splat(DType::I64, &[], 0))?;
            found.lengths.insert(name.to_owned(), (state, None));
            return Ok(self.sizes.of_element((state, 0), Span::new(0, most), None));
        }
        let shortfall = self.g.input(port, TensorType::new(DType::I64, []))?;
        let shortfall = self.g.clamp(shortfall, 0, bound - 1)?;
        let bound = self.g.scalar(DType::I64, bound);
        let size = self.g.sub(bound, shortfall)?;
        Ok(self.sizes.of_element((size, 0), Span::new(1, most), Some(most)))
    }

    /// The port for a result. If that feeds a cache, it has the cache's room.
    pub fn output(
        &mut self,
        name: String,
        x: &Bounded,
        dimensions: &mut Dimensions,
        options: &ImportOptions,
    ) -> Result<Output> {
        self.g.set_name(name.as_str());
        for (state, _) in options.stored.iter().filter(|(_, next)| **next == name) {
            if let Some(growth) = options.growing.get(state) {
                self.add_cache(state, x.value, growth, dimensions)?;
            }
        }
        let fed = options.feedback.iter().chain(&options.stored).filter(|(_, next)| **next == name);
        if let Some(cache) = fed.filter_map(|(input, _)| dimensions.caches.get(input)).next() {
            let value = self.grown(x, cache.clone(), dimensions)?;
            return Ok(Output::new(name, value));
        }
        let (mut x, mut counted) = (x.clone(), Vec::new());
        for (axis, size) in x.shape.clone().iter().enumerate().filter(|(_, size)| size.varies()) {
            let top = self.sizes.top(size);
            let room = top.unwrap_or(self.sizes.span(size).most).max(0) as usize;
            x.value = self.resized(x.value, axis, room.min(self.g.shape(x.value)[axis]))?;
            counted.extend(top.is_none().then_some(axis));
        }
        let Some(&axis) = counted.first() else { return Ok(Output::new(name, self.cleared(&x)?)) };
        if x.shape.iter().filter(|size| size.varies()).count() > 1 {
            let message = format!(
                "output {}: the data decides its size, and another axis varies too",
                quoted(&name)
            );
            return Err(refusal(message, "fix the other axis, or choose other `outputs`"));
        }
        // Its real elements come first, so that they are one slice.
        let rooms = self.g.shape(x.value).to_vec();
        let roomy = self.fit(x.value, x.shape.clone())?;
        let flat = self.reshape(&roomy, vec![Size::product(&x.shape)])?;
        let flat = self.cleared(&flat)?;
        let flat = self.resized(flat, 0, rooms.iter().product())?;
        let (value, length) = (self.g.reshape(flat, &rooms)?, self.value(&x.shape[axis])?);
        Ok(Output { name, value, length: Some(length), axis })
    }

    /// Adds a cache that the file only starts, with room for more rows like these.
    fn add_cache(
        &mut self,
        name: &str,
        rows: Value,
        &Growth { axis, ref dimension, bound }: &Growth,
        dimensions: &mut Dimensions,
    ) -> Result<()> {
        let TensorType { dtype, mut shape } = self.g.ty(rows).clone();
        shape[self.g.axis(rows, axis as isize)?] = bound;
        if !dimensions.lengths.contains_key(dimension) {
            self.dimension(dimension, bound, true, dimensions)?;
        }
        let state = self.g.state(name, Tensor::splat(dtype, &shape, 0))?;
        dimensions.caches.insert(name.to_owned(), (state, axis, dimension.clone()));
        Ok(())
    }

    /// The next value of a cache. It sets the state that holds the cache's length.
    fn grown(
        &mut self,
        x: &Bounded,
        (state, axis, dimension): (Value, usize, String),
        dimensions: &mut Dimensions,
    ) -> Result<Value> {
        let rooms = self.g.shape(state).to_vec();
        let others_vary = (0..x.shape.len()).any(|at| at != axis && x.shape[at].varies());
        ensure!(x.shape.len() == rooms.len() && !others_vary, "a cache grows along one axis only");
        self.require_room(&x.shape[axis], &dimension, rooms[axis])?;
        let (length, next) = dimensions.lengths.get_mut(&dimension).expect("it was added first");
        let size = self.same(next.as_ref().unwrap_or(&x.shape[axis]), &x.shape[axis])?;
        let count = self.value(&size)?;
        self.g.set_state(*length, count)?;
        *next = Some(size);
        if self.g.shape(x.value)[axis] >= rooms[axis] {
            return self.resized(x.value, axis, rooms[axis]);
        }
        let start = self.g.scalar(DType::I64, 0);
        self.g.write(state, x.value, axis as isize, start, None)
    }
}
