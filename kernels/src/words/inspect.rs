//! Checks that words suit a form, and finds the memory that their tensors take.

use core::ops::Range;

use super::{Address, Field, Form};
use crate::DType;

/// No size, stride or offset is greater, so that sums of a few cannot overflow.
pub const LIMIT: isize = if isize::BITS < 64 { isize::MAX } else { 1 << (isize::BITS - 24) };

/// The condition that does not hold, if there is one.
pub type Verdict<T = ()> = Result<T, &'static str>;

/// Returns each condition's own text unless it holds.
#[macro_export]
macro_rules! require {
    ($($condition:expr),+ $(,)?) => {{$(
        match $condition {
            true => {}
            false => return Err(stringify!($condition)),
        }
    )+}};
}

/// Bytes that a kernel may touch.
#[derive(Clone, Debug)]
pub struct Access {
    pub in_arena: bool,
    /// A faulty tensor may start below 0.
    pub bytes: Range<isize>,
    pub writes: bool,
}

/// Establishes that each list lies in the words, each tag and variant exists, each number is under
/// [`LIMIT`], each text lies in the string, and each tensor starts on a whole element.
pub struct Inspection<'a> {
    pub words: &'a [isize],
    pub text: &'a str,
    /// Judges each tensor that has an address.
    pub access: &'a mut dyn FnMut(Access) -> Verdict,
}

impl<'a> Inspection<'a> {
    /// Inspects the struct at the end of the words, and all that it reaches.
    pub fn run(mut self, form: &Form) -> Verdict {
        let start = self.words.len().checked_sub(form.words()).ok_or("its words are all there")?;
        // No two lists share items, so this bounds the time.
        let mut unread = start;
        self.visit(form, &self.words[start..], false, &mut unread)
    }

    fn visit(&mut self, form: &Form, words: &[isize], writes: bool, unread: &mut usize) -> Verdict {
        let (item, items) = match *form {
            Form::Array(item, _) => (item, words),
            Form::List(item) => (item, self.items(item, words[0], words[1], unread)?),
            Form::One(item) => (item, self.items(item, words[0], 1, unread)?),
            Form::Variants(all) => {
                let (_, form) = all.get(words[0] as usize).ok_or("each variant exists")?;
                return self.visit(form, &words[1..], false, unread);
            }
            Form::Struct(fields) => {
                let mut rest = words;
                for field in fields {
                    let own;
                    (own, rest) = rest.split_at(field.form.words());
                    self.visit(&field.form, own, field.is_written, unread)?;
                }
                return self.tensor(fields, words, writes);
            }
            _ => return self.holds(form, words).then_some(()).ok_or("each number is in range"),
        };
        items.chunks(item.words()).try_for_each(|words| self.visit(item, words, false, unread))
    }

    fn holds(&self, form: &Form, words: &[isize]) -> bool {
        match *form {
            Form::Tag(names) => (words[0] as usize) < names.len(),
            Form::Real | Form::Wide => words.iter().all(|&word| i32::try_from(word).is_ok()),
            Form::Signed | Form::Address => (-LIMIT..LIMIT).contains(&words[0]),
            Form::Text => {
                let rest = self.text.get(words[0] as usize..);
                rest.is_some_and(|rest| rest.is_char_boundary(words[1] as usize))
            }
            _ => (0..LIMIT).contains(&words[0]),
        }
    }

    fn items(
        &self,
        item: &Form,
        start: isize,
        count: isize,
        unread: &mut usize,
    ) -> Verdict<&'a [isize]> {
        let length = (count as usize).saturating_mul(item.words());
        *unread = unread.checked_sub(length).ok_or("no two lists share items")?;
        let items = self.words.get(start as usize..).and_then(|rest| rest.get(..length));
        items.ok_or("each list lies in the words")
    }

    /// A struct that starts with an address and a type is a tensor. It goes on with a shape and
    /// strides, or with a list of pairs of them.
    fn tensor(&mut self, fields: &[Field], words: &[isize], writes: bool) -> Verdict {
        let [Field { form: Form::Address, .. }, Field { form: Form::Tag(_), .. }, axes @ ..] =
            fields
        else {
            return Ok(());
        };
        let (address, element) = (Address(words[0]), DType::ALL[words[1] as usize].size());
        if address.is_none() {
            return Ok(());
        }
        require!(address.offset().is_multiple_of(element));
        let (sizes, strides, spacing) = match axes {
            [_, _] => (&words[2..][..words.len() / 2 - 1], &words[words.len() / 2 + 1..], 1),
            _ => {
                let pairs = &self.words[words[2] as usize..][..2 * words[3] as usize];
                (pairs, pairs.get(1..).unwrap_or_default(), 2)
            }
        };
        // An overflow must not wrap back into bounds.
        let (start, element) = (address.offset() as isize, element as isize);
        let mut bytes = start..start.saturating_add(element);
        for (size, stride) in sizes.iter().zip(strides).step_by(spacing) {
            let reach = (size - 1).saturating_mul(*stride).saturating_mul(element);
            bytes.start = bytes.start.saturating_add(reach.min(0));
            bytes.end = bytes.end.saturating_add(reach.max(0));
        }
        (self.access)(Access { in_arena: address.in_arena(), bytes, writes })
    }
}
