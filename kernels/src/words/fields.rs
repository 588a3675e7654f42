//! The types that a field can have.

use core::marker::PhantomData;

use super::{Byte, Form, Words, hash};

/// Implements [`Words`] for types that hold any value of their words.
macro_rules! plain {
    ($($(@$parameter:ident: $bound:ident)? $type:ty = $form:expr $(, $layout:expr)?;)*) => {$(
        // SAFETY: the type is `isize`s and `usize`s alone.
        unsafe impl $(<$parameter: $bound>)? Words for $type {
            const FORM: Form = $form;
            $(const LAYOUT: u32 = $layout;)?

            fn write(&self, to: &mut [isize]) {
                // SAFETY: the type is `COUNT` words alone, so it has no padding.
                to.copy_from_slice(unsafe {
                    core::slice::from_raw_parts((&raw const *self).cast(), Self::COUNT)
                });
            }
        }
    )*};
}

plain! {
    usize = Form::Unsigned;
    isize = Form::Signed;
    Optional = Form::Optional;
    Address = Form::Address;
    Real = Form::Real;
    Wide = Form::Wide;
    Text = Form::Text;
    @T: Byte Tag<T> = Form::Tag(T::NAMES);
    @T: Words List<T> = Form::List(&T::FORM), hash(T::LAYOUT, "list");
    @T: Words One<T> = Form::One(&T::FORM), hash(T::LAYOUT, "one");
}

/// An `Option<usize>`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Optional(usize);

impl From<Option<usize>> for Optional {
    fn from(value: Option<usize>) -> Self {
        Self(value.map_or(0, |value| value + 1))
    }
}

impl Optional {
    #[inline(always)]
    pub const fn get(self) -> Option<usize> {
        self.0.checked_sub(1)
    }
}

/// A byte of the arena or of the weights. The default is neither.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Address(pub isize);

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
pub struct Real(pub isize);

impl Real {
    pub const fn new(value: f32) -> Self {
        Self(value.to_bits() as i32 as isize)
    }

    #[inline(always)]
    pub const fn get(self) -> f32 {
        f32::from_bits(self.0 as u32)
    }
}

/// An `i64`, in halves that fit the words of any target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Wide(pub [isize; 2]);

impl Wide {
    pub const fn new(value: i64) -> Self {
        Self([value as i32 as isize, (value >> 32) as isize])
    }

    #[inline(always)]
    pub const fn get(self) -> i64 {
        self.0[0] as u32 as i64 | (self.0[1] as i64) << 32
    }
}

/// Bytes of a string that lies beside the words.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Text {
    pub start: usize,
    pub length: usize,
}

/// A [`Byte`] in a word.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Tag<T>(usize, PhantomData<T>);

impl<T: Byte> From<T> for Tag<T> {
    fn from(value: T) -> Self {
        // SAFETY: `T` is one initialised byte.
        Self(unsafe { core::mem::transmute_copy::<T, u8>(&value) }.into(), PhantomData)
    }
}

impl<T: Byte> Tag<T> {
    #[inline(always)]
    pub fn get(self) -> T {
        // SAFETY: the word was made from a `T`, or an inspection found it among the indices of `NAMES`.
        unsafe { core::mem::transmute_copy(&(self.0 as u8)) }
    }
}

/// Items that lie elsewhere in a [`super::Table`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct List<T> {
    pub(super) start: usize,
    pub(super) length: usize,
    item: PhantomData<T>,
}

impl<T> List<T> {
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

/// One such item.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct One<T> {
    pub(super) start: usize,
    item: PhantomData<T>,
}

impl<T> One<T> {
    pub const fn new(start: usize) -> Self {
        Self { start, item: PhantomData }
    }
}
