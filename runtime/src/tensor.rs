//! The array type of a model's inputs and outputs.

use core::fmt;
use core::ops::{Index, IndexMut};

use crate::element::random_bits;
use crate::{Element, Error, ErrorKind, Zeroed};

/// An array of up to six dimensions, in row-major order, with its shape in its type.
///
/// The sizes that are left out are 1, so `Tensor<f32, 10>` and `Tensor<f32, 10, 1>` are one type.
/// The elements are inline: make a large tensor with `boxed`, which never touches the stack.
///
/// ```
/// # use hardwire_runtime::Tensor;
/// let mut scores = Tensor::<f32, 2, 3>::from_fn(|at| at as f32);
/// scores[[0, 1]] = 9.0;
/// assert_eq!(scores.as_slice(), [0.0, 9.0, 2.0, 3.0, 4.0, 5.0]);
/// assert_eq!(scores.argmax(), 1);
/// ```
#[derive(Clone, PartialEq)]
#[repr(transparent)]
pub struct Tensor<
    T,
    const A: usize = 1,
    const B: usize = 1,
    const C: usize = 1,
    const D: usize = 1,
    const E: usize = 1,
    const F: usize = 1,
>(Volume<Volume<T, D, E, F>, A, B, C>);

type Volume<T, const A: usize, const B: usize, const C: usize> = [[[T; C]; B]; A];

/// An `impl` for every tensor, with any further generic parameters in brackets.
macro_rules! every_tensor {
    ($([$($generics:tt)*] $trait:path,)? { $($items:tt)* }) => {
        impl<
            T: Element,
            const A: usize, const B: usize, const C: usize,
            const D: usize, const E: usize, const F: usize,
            $($($generics)*)?
        > $($trait for)? Tensor<T, A, B, C, D, E, F> { $($items)* }
    };
}

every_tensor!({
    /// The size of each dimension.
    pub const SHAPE: [usize; 6] = [A, B, C, D, E, F];
    /// The number of elements.
    pub const LEN: usize = A * B * C * D * E * F;

    /// A tensor of zeros.
    pub const fn zeros() -> Self {
        Self::splat(T::ZERO)
    }

    /// A tensor whose every element is `value`.
    pub const fn splat(value: T) -> Self {
        Self([[[[[[value; F]; E]; D]; C]; B]; A])
    }

    /// A tensor of zeros, made in place on the heap.
    #[cfg(feature = "std")]
    pub fn boxed() -> std::boxed::Box<Self> {
        crate::zeroed_box()
    }

    /// A tensor whose elements come from their row-major positions.
    pub fn from_fn(mut element: impl FnMut(usize) -> T) -> Self {
        let mut tensor = Self::zeros();
        tensor.as_mut_slice().iter_mut().enumerate().for_each(|(at, slot)| *slot = element(at));
        tensor
    }

    /// A tensor of seeded values, as [`Self::fill_random`] makes them.
    pub fn random(seed: u64) -> Self {
        let mut tensor = Self::zeros();
        tensor.fill_random(seed);
        tensor
    }

    /// Writes values that depend only on the seed: floats from -1 to 1, bytes over their whole
    /// range, and wider integers from 0 to 127.
    pub fn fill_random(&mut self, seed: u64) {
        for (at, slot) in self.as_mut_slice().iter_mut().enumerate() {
            *slot = T::from_random(random_bits(seed, at as u64));
        }
    }

    /// Views a slice as a tensor, without a copy. It must have exactly [`Self::LEN`] elements.
    pub fn from_slice(elements: &[T]) -> Result<&Self, Error> {
        check_length(elements.len(), Self::LEN)?;
        // SAFETY: a tensor is that many elements, and no more.
        Ok(unsafe { &*elements.as_ptr().cast() })
    }

    /// [`Self::from_slice`], for writing.
    pub fn from_mut_slice(elements: &mut [T]) -> Result<&mut Self, Error> {
        check_length(elements.len(), Self::LEN)?;
        // SAFETY: a tensor is that many elements, and no more.
        Ok(unsafe { &mut *elements.as_mut_ptr().cast() })
    }

    /// The elements, in row-major order.
    pub const fn as_slice(&self) -> &[T] {
        // SAFETY: nested arrays have no gaps.
        unsafe { core::slice::from_raw_parts(self.0.as_ptr().cast(), Self::LEN) }
    }

    /// The elements, in row-major order.
    pub const fn as_mut_slice(&mut self) -> &mut [T] {
        // SAFETY: nested arrays have no gaps.
        unsafe { core::slice::from_raw_parts_mut(self.0.as_mut_ptr().cast(), Self::LEN) }
    }

    /// The row-major position of the first greatest element. As in PyTorch, NaN is the greatest.
    pub fn argmax(&self) -> usize {
        let (elements, mut best) = (self.as_slice(), 0);
        for (at, element) in elements.iter().enumerate() {
            match element.partial_cmp(&elements[best]) {
                None => return at,
                Some(order) if order.is_gt() => best = at,
                Some(_) => {}
            }
        }
        best
    }

    #[track_caller]
    fn position<const RANK: usize>(index: [usize; RANK]) -> usize {
        const { assert!(RANK <= 6, "a tensor has at most six dimensions") };
        let (shape, rest) = Self::SHAPE.split_at(RANK);
        let fits = index.iter().zip(shape).all(|(at, size)| at < size);
        let is_whole = rest.iter().all(|&size| size == 1);
        assert!(fits && is_whole, "{index:?} is not an element of {:?}", trimmed(&Self::SHAPE));
        index.iter().zip(shape).fold(0, |position, (at, size)| position * size + at)
    }
});

every_tensor!([] Default, {
    fn default() -> Self {
        Self::zeros()
    }
});

every_tensor!([] AsRef<[T]>, {
    fn as_ref(&self) -> &[T] {
        self.as_slice()
    }
});

every_tensor!([] Index<usize>, {
    type Output = T;

    /// The element at a row-major position.
    fn index(&self, position: usize) -> &T {
        &self.as_slice()[position]
    }
});

every_tensor!([] IndexMut<usize>, {
    fn index_mut(&mut self, position: usize) -> &mut T {
        &mut self.as_mut_slice()[position]
    }
});

every_tensor!([const RANK: usize] Index<[usize; RANK]>, {
    type Output = T;

    /// The element with one index for each dimension.
    fn index(&self, index: [usize; RANK]) -> &T {
        &self.as_slice()[Self::position(index)]
    }
});

every_tensor!([const RANK: usize] IndexMut<[usize; RANK]>, {
    fn index_mut(&mut self, index: [usize; RANK]) -> &mut T {
        &mut self.as_mut_slice()[Self::position(index)]
    }
});

every_tensor!([] fmt::Debug, {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_SHOWN: usize = 64;
        write!(f, "Tensor{:?} ", trimmed(&Self::SHAPE))?;
        let mut list = f.debug_list();
        list.entries(self.as_slice().iter().take(MOST_SHOWN));
        if Self::LEN > MOST_SHOWN { list.finish_non_exhaustive() } else { list.finish() }
    }
});

// SAFETY: zero bytes are a value of every element type.
unsafe impl<
    T: Element,
    const A: usize,
    const B: usize,
    const C: usize,
    const D: usize,
    const E: usize,
    const F: usize,
> Zeroed for Tensor<T, A, B, C, D, E, F>
{
}

/// A shape without its trailing ones.
fn trimmed(shape: &[usize]) -> &[usize] {
    &shape[..shape.iter().rposition(|&size| size != 1).map_or(1, |last| last + 1)]
}

fn check_length(given: usize, needed: usize) -> Result<(), Error> {
    if given == needed {
        return Ok(());
    }
    let detail = format_args!("{needed} elements, but the slice has {given}");
    Err(Error::new(ErrorKind::Size, "the tensor needs ").with(&detail))
}
