//! Structs and enums as arrays of machine words.
//!
//! Every field is whole words, so an array of integers means the same on every target, whether it is
//! printed into a `static`, kept in a vector or mapped from a file.
#![expect(missing_docs, reason = "fields and accessors are described where a name is not enough")]

mod fields;
mod form;
mod inspect;

pub use fields::{Address, List, One, Optional, Real, Tag, Text, Wide};
pub(crate) use form::bytes;
pub use form::{Byte, Field, Form, hash};
pub use inspect::{Access, Inspection, LIMIT, Verdict};

/// Plain data made of whole words.
///
/// # Safety
/// The type has the alignment of `isize`, and any words that suit [`Self::FORM`] are a value of it.
pub unsafe trait Words: Copy {
    const COUNT: usize = size_of::<Self>() / size_of::<isize>();
    /// What the words mean.
    const FORM: Form;
    /// A hash of [`Self::FORM`], which changes with the name, the type and the order of any field.
    const LAYOUT: u32 = Self::FORM.leaf_layout();

    /// Writes the words over [`Self::COUNT`] zeros.
    fn write(&self, to: &mut [isize]);
}

// SAFETY: the items follow one another.
unsafe impl<T: Words, const N: usize> Words for [T; N] {
    const FORM: Form = Form::Array(&T::FORM, N);
    const LAYOUT: u32 = hash(T::LAYOUT ^ N as u32, "array");

    fn write(&self, to: &mut [isize]) {
        self.iter().zip(to.chunks_mut(T::COUNT)).for_each(|(item, to)| item.write(to));
    }
}

/// Declares structs whose fields are all [`Words`]. `= written` marks a tensor that a kernel writes.
#[macro_export]
macro_rules! words {
    ($($(#[$meta:meta])* struct $name:ident $(<$rank:ident>)? {
        $($(#[$field_meta:meta])* $field:ident: $type:ty $(= $written:ident)?,)*
    })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug)]
        #[repr(C)]
        pub struct $name $(<const $rank: usize>)? {
            $($(#[$field_meta])* pub $field: $type,)*
        }

        // SAFETY: each field is whole words, so `repr(C)` adds no padding.
        unsafe impl $(<const $rank: usize>)? $crate::words::Words for $name $(<$rank>)? {
            const FORM: $crate::words::Form = $crate::fields!(form $($field: $type $(= $written)?),*);
            const LAYOUT: u32 = $crate::fields!(layout $($field: $type),*);

            fn write(&self, to: &mut [isize]) {
                $crate::fields!(write to, $(&self.$field => $type),*);
            }
        }
    )*};
}

/// Declares an enum whose fields are all [`Words`]. Its first word is the variant's index.
#[macro_export]
macro_rules! variants {
    ($($(#[$meta:meta])* enum $name:ident {
        $($(#[$variant_meta:meta])* $variant:ident $({ $($field:ident: $type:ty),* })?,)*
    })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug)]
        #[repr(usize)]
        pub enum $name {
            $($(#[$variant_meta])* $variant $({ $($field: $type),* })?,)*
        }

        // SAFETY: `repr(usize)` lays out each variant as a `repr(C)` struct that starts with its index.
        unsafe impl $crate::words::Words for $name {
            const FORM: $crate::words::Form = $crate::words::Form::Variants(&[
                $((stringify!($variant), $crate::fields!(form $($($field: $type),*)?)),)*
            ]);
            const LAYOUT: u32 = {
                let mut sum = 0;
                $(sum = $crate::words::hash(
                    sum ^ $crate::fields!(layout $($($field: $type),*)?), stringify!($variant)
                );)*
                sum
            };

            fn write(&self, words: &mut [isize]) {
                // SAFETY: `repr(usize)` starts each variant with its index.
                words[0] = unsafe { *(&raw const *self).cast() };
                match self {$(
                    Self::$variant $({ $($field),* })? => {
                        $($crate::fields!(write words[1..], $($field => $type),*);)?
                    }
                )*}
            }
        }
    )*};
}

/// The parts of [`Words`] for a list of fields.
#[doc(hidden)]
#[macro_export]
macro_rules! fields {
    (form $($field:ident: $type:ty $(= $written:ident)?),*) => {
        $crate::words::Form::Struct(&[$($crate::words::Field {
            name: stringify!($field),
            form: <$type as $crate::words::Words>::FORM,
            is_written: $crate::fields!($($written)?),
        }),*])
    };
    (written) => { true };
    () => { false };
    (layout $($field:ident: $type:ty),*) => {{
        let sum = 0;
        $(let sum = $crate::words::hash(sum ^ <$type as $crate::words::Words>::LAYOUT, stringify!($field));)*
        sum
    }};
    (write $to:ident $([$range:expr])?, $($value:expr => $type:ty),*) => {{
        let _rest = &mut (*$to)$([$range])?;
        $(
            let (own, _rest) = _rest.split_at_mut(<$type as $crate::words::Words>::COUNT);
            $crate::words::Words::write($value, own);
        )*
    }};
}

/// Words that end in a struct, and hold the items of its lists before that.
#[derive(Clone, Copy, Debug)]
pub struct Table<'a>(&'a [isize]);

impl<'a> Table<'a> {
    /// # Safety
    /// The words pass an [`Inspection`] as the struct that they will be read as, and only the lists
    /// that are reached from it are read.
    pub const unsafe fn new(words: &'a [isize]) -> Self {
        Self(words)
    }

    #[inline(always)]
    pub fn list<T: Words>(self, list: List<T>) -> &'a [T] {
        let words = &self.0[list.start..][..list.length * T::COUNT];
        // SAFETY: the words are in bounds, and the inspection found these items in them.
        unsafe { core::slice::from_raw_parts(words.as_ptr().cast(), list.length) }
    }

    #[inline(always)]
    pub fn one<T: Words>(self, item: One<T>) -> &'a T {
        &self.list(List::new(item.start, 1))[0]
    }

    /// The struct at the end.
    #[inline(always)]
    pub fn root<T: Words>(self) -> &'a T {
        self.one(One::new(self.0.len() - T::COUNT))
    }
}
