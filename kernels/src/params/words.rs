//! Parameters as arrays of machine words.
//!
//! Every field of every struct is one word, so an array of integers means the same on every
//! target, whether it is printed into a `static`, kept in a vector or saved in a file.

use core::marker::PhantomData;

use super::{Byte, Form};

/// Plain data made of whole words.
///
/// # Safety
/// The type has the alignment of `isize`, and consists only of `isize` and `usize` fields.
pub unsafe trait Words: Copy {
    /// The number of words.
    const COUNT: usize = size_of::<Self>() / size_of::<isize>();
    /// What the words mean.
    const FORM: Form;

    /// The words themselves.
    fn words(&self) -> &[isize] {
        // SAFETY: the trait's contract.
        unsafe { core::slice::from_raw_parts((&raw const *self).cast(), Self::COUNT) }
    }
}

// SAFETY: one word.
unsafe impl Words for usize {
    const FORM: Form = Form::Unsigned;
}
// SAFETY: one word.
unsafe impl Words for isize {
    const FORM: Form = Form::Signed;
}
// SAFETY: an array has no padding.
unsafe impl<T: Words, const N: usize> Words for [T; N] {
    const FORM: Form = Form::Array(&T::FORM, N);
}

/// Declares structs whose fields are all [`Words`].
macro_rules! words {
    ($($(#[$meta:meta])* struct $name:ident $(<$rank:ident>)? {
        $($(#[$field_meta:meta])* $field:ident: $type:ty,)*
    })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug)]
        #[repr(C)]
        pub struct $name $(<const $rank: usize>)? {
            $($(#[$field_meta])* pub $field: $type,)*
        }

        // SAFETY: the bounds make each field whole words, so `repr(C)` adds no padding.
        unsafe impl $(<const $rank: usize>)? $crate::params::Words for $name $(<$rank>)?
        where $($type: $crate::params::Words,)* {
            const FORM: $crate::params::Form = $crate::params::Form::Struct(&[
                $((stringify!($field), <$type as $crate::params::Words>::FORM),)*
            ]);
        }
    )*};
}

pub(super) use words;

/// A byte of the arena or of the weights. The default is neither.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Address(isize);

// SAFETY: one word.
unsafe impl Words for Address {
    const FORM: Form = Form::Address;
}

impl Address {
    pub const fn arena(offset: usize) -> Self {
        Self(offset as isize + 1)
    }

    pub const fn weights(offset: usize) -> Self {
        Self(-(offset as isize) - 1)
    }

    #[inline(always)]
    pub const fn is_none(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    pub const fn in_arena(self) -> bool {
        self.0 > 0
    }

    /// Bytes from the start of the arena or of the weights.
    #[inline(always)]
    pub const fn offset(self) -> usize {
        self.0.unsigned_abs().wrapping_sub(1)
    }
}

/// An `f32`.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Real(isize);

// SAFETY: one word.
unsafe impl Words for Real {
    const FORM: Form = Form::Real;
}

impl Real {
    pub const fn new(value: f32) -> Self {
        Self(value.to_bits() as i32 as isize)
    }

    #[inline(always)]
    pub const fn get(self) -> f32 {
        f32::from_bits(self.0 as u32)
    }
}

/// A [`Byte`] in a word.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Tag<T>(usize, PhantomData<T>);

// SAFETY: one word.
unsafe impl<T: Byte> Words for Tag<T> {
    const FORM: Form = Form::Tag(T::NAMES);
}

impl<T: Byte> From<T> for Tag<T> {
    fn from(value: T) -> Self {
        // SAFETY: `T` is one initialised byte.
        Self(unsafe { core::mem::transmute_copy::<T, u8>(&value) }.into(), PhantomData)
    }
}

impl<T: Byte> Tag<T> {
    #[inline(always)]
    pub fn get(self) -> T {
        // SAFETY: the word was made from a `T`.
        unsafe { core::mem::transmute_copy(&(self.0 as u8)) }
    }
}

/// Items that lie among a step's words, ahead of its struct.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct List<T> {
    start: usize,
    length: usize,
    item: PhantomData<T>,
}

// SAFETY: two words.
unsafe impl<T: Words> Words for List<T> {
    const FORM: Form = Form::List(&T::FORM);
}

impl<T: Words> List<T> {
    pub const EMPTY: Self = Self::new(0, 0);

    /// `length` items from word `start`.
    pub const fn new(start: usize, length: usize) -> Self {
        Self { start, length, item: PhantomData }
    }

    #[inline(always)]
    pub const fn is_empty(self) -> bool {
        self.length == 0
    }
}

/// The words of one step: its lists, and then its struct.
#[derive(Clone, Copy, Debug)]
pub struct Table<'a>(&'a [isize]);

impl<'a> Table<'a> {
    /// # Safety
    /// The words were taken from values of the types that they will be read as.
    pub const unsafe fn new(words: &'a [isize]) -> Self {
        Self(words)
    }

    #[inline(always)]
    pub fn list<T: Words>(self, list: List<T>) -> &'a [T] {
        let words = &self.0[list.start..][..list.length * T::COUNT];
        // SAFETY: the words are in bounds, and `new` was promised that they hold these items.
        unsafe { core::slice::from_raw_parts(words.as_ptr().cast(), list.length) }
    }

    #[inline(always)]
    pub fn parameters<T: Words>(self) -> &'a T {
        &self.list(List::new(self.0.len() - T::COUNT, 1))[0]
    }
}
