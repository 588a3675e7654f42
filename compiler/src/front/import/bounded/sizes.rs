//! The unknowns of one graph's sizes: what each can be, and how a run works it out.

use std::collections::{BTreeMap, BTreeSet};

use super::{Bounded, Padder, Size, Span};
use crate::Result;
use crate::import::offsets::{self, Element};
use crate::ir::{BinaryOp, DType, Value};

/// What is known of the sizes in one graph.
#[derive(Default)]
pub(crate) struct Sizes {
    unknowns: Vec<Unknown>,
    derived: BTreeMap<(Derivation, Size, Size), Size>,
    values: BTreeMap<Size, Value>,
    pub(super) elements: BTreeMap<Element, Option<Size>>,
    /// Those that a run has been told to find zero or more.
    required: BTreeSet<Size>,
    /// The true shape of each tensor that was searched, and the positions that were found.
    pub(super) searched: BTreeMap<Value, (Vec<Size>, Bounded)>,
    /// Whether a size may be read from the data. In a loop's body, unrolling does better.
    pub reads_data: bool,
    pub room: Room,
}

/// The capacity of sizes that nothing in the graph bounds.
#[derive(Clone, Copy, Default)]
pub(crate) struct Room {
    pub capacity: Option<usize>,
    /// A smaller one, for the first such size.
    pub rung: Option<usize>,
    /// That size, once it has been met. Only later nodes depend on its capacity.
    pub fork: Option<Value>,
}

struct Unknown {
    source: Source,
    span: Span,
    /// Its value when each dimension is at its bound, unless it depends on more than those.
    top: Option<i128>,
}

#[derive(Clone)]
enum Source {
    Element(Element),
    Derived(Derivation, Size, Size),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Derivation {
    Min,
    Max,
    /// Towards zero.
    Quotient,
}

impl Sizes {
    /// Those of a model's own graph.
    pub fn of_model(room: Room) -> Self {
        Self { reads_data: true, room, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.unknowns.is_empty()
    }

    pub fn was_searched(&self, value: Value) -> bool {
        self.searched.contains_key(&value)
    }

    pub fn span(&self, size: &Size) -> Span {
        let term = |(unknowns, factor): (&[usize], i128)| {
            let times =
                |all: Span, &at: &usize| all.corners(self.unknowns[at].span, i128::saturating_mul);
            unknowns.iter().fold(Span::new(factor, factor), times)
        };
        size.terms().map(term).fold(Span::new(0, 0), |a, b| a.corners(b, i128::saturating_add))
    }

    /// A size with each dimension at its bound, if it depends on nothing else.
    pub(super) fn top(&self, size: &Size) -> Option<i128> {
        let times = |all: i128, &at: &usize| all.checked_mul(self.unknowns[at].top?);
        size.terms().try_fold(0i128, |sum, (unknowns, factor)| {
            sum.checked_add(unknowns.iter().try_fold(factor, times)?)
        })
    }

    fn add(&mut self, source: Source, span: Span, top: Option<i128>) -> Size {
        if span.least == span.most {
            return span.least.into();
        }
        self.unknowns.push(Unknown { source, span, top });
        Size::unknown(self.unknowns.len() - 1)
    }

    /// The size that an integer of the graph holds.
    pub(super) fn of_element(&mut self, element: Element, span: Span, top: Option<i128>) -> Size {
        let size = self.add(Source::Element(element), span, top);
        self.elements.insert(element, Some(size.clone()));
        size
    }

    fn derive(&mut self, how: Derivation, a: &Size, b: &Size) -> Size {
        let key = (how, a.clone(), b.clone());
        if let Some(known) = self.derived.get(&key) {
            return known.clone();
        }
        let function = |a: i128, b: i128| match how {
            Derivation::Min => a.min(b),
            Derivation::Max => a.max(b),
            Derivation::Quotient => a.checked_div(b).unwrap_or(0),
        };
        let span = match (how, self.span(b)) {
            (Derivation::Quotient, Span { least: ..=0, .. }) => Span::ANY,
            (_, right) => self.span(a).corners(right, function),
        };
        let top = self.top(a).zip(self.top(b)).map(|(a, b)| function(a, b));
        let size = self.add(Source::Derived(how, a.clone(), b.clone()), span, top);
        self.derived.insert(key, size.clone());
        size
    }

    /// Whether `a <= b` in every run.
    pub fn is_at_most(&self, a: &Size, b: &Size) -> bool {
        let gap = b - a;
        self.span(&gap).least >= 0 || self.required.contains(&gap)
    }

    pub fn min(&mut self, a: &Size, b: &Size) -> Size {
        match () {
            _ if self.is_at_most(a, b) => a.clone(),
            _ if self.is_at_most(b, a) => b.clone(),
            _ => self.derive(Derivation::Min, a.min(b), a.max(b)),
        }
    }

    pub fn max(&mut self, a: &Size, b: &Size) -> Size {
        match () {
            _ if self.is_at_most(a, b) => b.clone(),
            _ if self.is_at_most(b, a) => a.clone(),
            _ => self.derive(Derivation::Max, a.min(b), a.max(b)),
        }
    }

    pub fn positive(&mut self, size: &Size) -> Size {
        self.max(size, &0.into())
    }

    pub fn clamped(&mut self, size: &Size, most: usize) -> Size {
        let size = self.positive(size);
        self.min(&size, &most.into())
    }

    /// The size in `value`, which is a function of another that never falls, and stays in `limits`.
    pub fn following(
        &mut self,
        value: Value,
        other: &Size,
        function: impl Fn(i128) -> i128,
        limits: Span,
    ) -> Size {
        let (span, top) = (self.span(other), self.top(other).map(&function));
        let [least, most] =
            [span.least, span.most].map(|it| function(it).clamp(limits.least, limits.most));
        self.of_element((value, 0), Span::new(least, most), top)
    }

    /// `a / b`, rounded towards zero.
    pub fn quotient(&mut self, a: &Size, b: &Size) -> Size {
        a.exactly_over(b).unwrap_or_else(|| self.derive(Derivation::Quotient, a, b))
    }

    /// How many steps of this length start within a distance.
    pub fn steps(&mut self, distance: &Size, step: i128) -> Size {
        let distance = self.positive(distance);
        let whole = distance.exactly_over(&step.into());
        whole.unwrap_or_else(|| self.quotient(&(&distance + &(step - 1).into()), &step.into()))
    }
}

impl Padder<'_> {
    /// A size as an `i64` with no dimensions.
    pub fn value(&mut self, size: &Size) -> Result<Value> {
        if let Some(&value) = self.sizes.values.get(size) {
            return Ok(value);
        }
        let mut total = None;
        for (unknowns, factor) in size.terms() {
            let factor = factor.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
            let mut term =
                (factor != 1 || unknowns.is_empty()).then(|| self.g.scalar(DType::I64, factor));
            for &index in unknowns {
                let unknown = self.unknown(index)?;
                term = Some(term.map_or(Ok(unknown), |term| self.g.mul(term, unknown))?);
            }
            total = match (total, term) {
                (Some(total), Some(term)) => Some(self.g.add(total, term)?),
                _ => term,
            };
        }
        let value = total.unwrap_or_else(|| self.g.scalar(DType::I64, 0));
        self.sizes.values.insert(size.clone(), value);
        self.sizes.elements.insert((value, 0), Some(size.clone()));
        Ok(value)
    }

    fn unknown(&mut self, index: usize) -> Result<Value> {
        if let Some(&value) = self.sizes.values.get(&Size::unknown(index)) {
            return Ok(value);
        }
        let value = match self.sizes.unknowns[index].source.clone() {
            Source::Element(element) => offsets::scalar(self.g, element)?,
            Source::Derived(how, a, b) => {
                let op = match how {
                    Derivation::Min => BinaryOp::Min,
                    Derivation::Max => BinaryOp::Max,
                    Derivation::Quotient => BinaryOp::Div,
                };
                let (a, b) = (self.value(&a)?, self.value(&b)?);
                self.g.binary(op, a, b)?
            }
        };
        self.sizes.values.insert(Size::unknown(index), value);
        Ok(value)
    }

    /// Sizes as a list of `i64`s.
    pub fn list(&mut self, sizes: &[Size]) -> Result<Value> {
        let values = sizes.iter().map(|size| self.value(size)).collect::<Result<Vec<_>>>()?;
        if values.is_empty() { self.g.full(DType::I64, &[0], 0) } else { self.g.stack(&values, 0) }
    }

    /// Fails each run in which `a` is over `b`.
    pub fn require_at_most(&mut self, a: &Size, b: &Size, message: &str) -> Result<()> {
        if self.sizes.is_at_most(a, b) {
            return Ok(());
        }
        self.sizes.required.insert(b - a);
        let (a, b) = (self.value(a)?, self.value(b)?);
        let holds = self.g.less_or_equal(a, b)?;
        self.g.require(holds, message)
    }

    /// The simpler of two sizes. A run in which they differ fails.
    pub fn same(&mut self, a: &Size, b: &Size) -> Result<Size> {
        if let Some(gap) = (a - b).known() {
            crate::error::ensure!(gap == 0, "two sizes that must be equal differ by {}", gap.abs());
            return Ok(a.clone());
        }
        for (a, b) in [(a, b), (b, a)] {
            self.require_at_most(a, b, "two sizes that must be equal differ in this run")?;
        }
        Ok(if a.latest() <= b.latest() { a } else { b }.clone())
    }

    /// A size that there can be room for, or nothing if it has no bound and the user gave none.
    pub fn bounded(&mut self, size: &Size) -> Result<Option<Size>> {
        /// Past this, a bound is only that of the integer's type.
        const GREATEST: i128 = 1 << 30;
        if self.sizes.span(size).most <= GREATEST || !size.varies() {
            self.require_at_most(&0.into(), size, "a size is negative")?;
            return Ok(Some(size.clone()));
        }
        let Room { capacity: Some(capacity), rung, fork } = self.sizes.room else {
            return Ok(None);
        };
        let key = (Derivation::Min, size.clone(), size.clone());
        if let Some(known) = self.sizes.derived.get(&key) {
            return Ok(Some(known.clone()));
        }
        let value = self.value(size)?;
        let what = "a size that depends on the data has room for `capacity`, so it";
        let checked = self.g.within(value, 0..=capacity as i64, what)?;
        self.sizes.room.fork.get_or_insert(checked);
        let most = rung.filter(|_| fork.is_none()).unwrap_or(capacity);
        let held = self.sizes.of_element((checked, 0), Span::new(0, most as i128), None);
        self.sizes.derived.insert(key, held.clone());
        Ok(Some(held))
    }
}
