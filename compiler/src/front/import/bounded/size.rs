//! A size as a polynomial in integers that only a run knows. Equal sizes then look equal, however
//! an exporter worked them out.

use std::collections::BTreeMap;
use std::ops::{Add, Mul, Sub};

/// A sum of products of unknowns, each with a factor that is not zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Size(BTreeMap<Vec<usize>, i128>);

impl Size {
    pub(super) fn unknown(index: usize) -> Self {
        Self([(vec![index], 1)].into())
    }

    pub(super) fn terms(&self) -> impl ExactSizeIterator<Item = (&[usize], i128)> {
        self.0.iter().map(|(unknowns, &factor)| (&unknowns[..], factor))
    }

    /// Its value, if that is the same in every run.
    pub fn known(&self) -> Option<i128> {
        self.0.keys().all(Vec::is_empty).then(|| self.0.values().sum())
    }

    pub fn varies(&self) -> bool {
        self.known().is_none()
    }

    /// The last unknown that it needs. An earlier one is nearer to the model's inputs.
    pub(super) fn latest(&self) -> Option<usize> {
        self.0.keys().flatten().copied().max()
    }

    pub fn product<'a>(sizes: impl IntoIterator<Item = &'a Self>) -> Self {
        sizes.into_iter().fold(1.into(), |all, size| &all * size)
    }

    /// The quotient, if a divisor of one term leaves nothing over.
    pub(super) fn exactly_over(&self, divisor: &Self) -> Option<Self> {
        let [(below, by)] = Vec::from_iter(divisor.terms())[..] else { return None };
        let term = |(unknowns, factor): (&[usize], i128)| {
            let mut left = unknowns.to_vec();
            for unknown in below {
                left.remove(left.iter().position(|it| it == unknown)?);
            }
            (factor.checked_rem(by)? == 0).then_some((left, factor / by))
        };
        self.terms().map(term).collect::<Option<_>>().map(Self)
    }

    fn sum(terms: impl Iterator<Item = (Vec<usize>, i128)>) -> Self {
        let mut all = BTreeMap::<_, i128>::new();
        for (unknowns, factor) in terms {
            let total = all.entry(unknowns).or_default();
            *total = total.saturating_add(factor);
        }
        all.retain(|_, factor| *factor != 0);
        Self(all)
    }
}

macro_rules! from_integers {
    ($($ty:ty),*) => {$(
        impl From<$ty> for Size {
            fn from(number: $ty) -> Self {
                Self::sum([(Vec::new(), number as i128)].into_iter())
            }
        }
    )*};
}

from_integers!(i32, i64, usize, i128);

impl Add for &Size {
    type Output = Size;

    fn add(self, other: Self) -> Size {
        Size::sum(self.0.clone().into_iter().chain(other.0.clone()))
    }
}

impl Sub for &Size {
    type Output = Size;

    fn sub(self, other: Self) -> Size {
        self.add(&other.mul(&Size::from(-1)))
    }
}

impl Mul for &Size {
    type Output = Size;

    fn mul(self, other: Self) -> Size {
        let pairs = self.terms().flat_map(|a| other.terms().map(move |b| (a, b)));
        Size::sum(pairs.map(|((a, left), (b, right))| {
            let mut unknowns = [a, b].concat();
            unknowns.sort_unstable();
            (unknowns, left.saturating_mul(right))
        }))
    }
}

/// The least and the greatest that an integer can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub least: i128,
    pub most: i128,
}

impl Span {
    pub const ANY: Self = Self::new(i64::MIN as i128, i64::MAX as i128);

    pub const fn new(least: i128, most: i128) -> Self {
        Self { least, most }
    }

    /// The results of a function that is monotonic in each argument.
    pub(super) fn corners(self, other: Self, function: impl Fn(i128, i128) -> i128) -> Self {
        let [a, b, c, d] = [self.least, self.most, other.least, other.most];
        let corners = [(a, c), (a, d), (b, c), (b, d)].map(|(x, y)| function(x, y));
        corners.map(|x| Self::new(x, x)).into_iter().reduce(Self::join).unwrap_or(Self::ANY)
    }

    pub(super) fn join(self, other: Self) -> Self {
        Self::new(self.least.min(other.least), self.most.max(other.most))
    }

    pub(super) fn holds(self, other: Self) -> bool {
        self.join(other) == self
    }
}
