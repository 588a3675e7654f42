//! The verified program.

mod verify;

use hardwire_kernels::cpu::Kernel;
use hardwire_kernels::words::{List, One, Table, Text, Words};
pub use verify::Flaw;

use crate::{Contents, Dimension, Entry, FORWARD, Schedule};

/// The parts of a program, before it is verified.
#[derive(Clone, Copy)]
pub struct Image<'a> {
    /// They end in the [`Contents`].
    pub words: &'a [isize],
    /// The names and the messages.
    pub text: &'a str,
    /// The packed constants.
    pub weights: &'a [u8],
}

/// A compiled model for one target, at one or more sizes. The verifier has established that:
///
/// - every list, text and tag in the words is sound;
/// - the entries divide the schedules and the dimensions between them;
/// - the states, the ports, the flags and the self-test lie in the arena or the weights, aligned;
/// - each jump goes to a label, and each step suits the target and names what the program has;
/// - each CPU kernel belongs to the target, and its parameters meet the contract of a
///   [`Context`](hardwire_kernels::cpu::Context);
/// - each GPU launch has a grid that exists, and arguments in the arena or the weights.
#[derive(Clone, Copy)]
pub struct Program<'a>(Image<'a>);

impl<'a> Program<'a> {
    /// Verifies an image that calls none but these kernels.
    pub fn verify(image: Image<'a>, kernels: &[Kernel]) -> Result<Self, Flaw> {
        verify::words(image)?;
        verify::meaning(Self(image), kernels).map(|()| Self(image))
    }

    /// A program that was verified before it was printed into a binary, which so links no verifier.
    ///
    /// # Safety
    /// [`Self::verify`] accepted equal words, text and weights, and these weights are aligned.
    pub const unsafe fn verified(image: Image<'a>) -> Self {
        Self(image)
    }

    /// Its parts.
    #[inline]
    pub const fn image(self) -> Image<'a> {
        self.0
    }

    #[inline]
    fn table(self) -> Table<'a> {
        // SAFETY: the verifier inspects the words as `Contents` before it reads anything.
        unsafe { Table::new(self.0.words) }
    }

    /// What it holds.
    #[inline]
    pub fn contents(self) -> &'a Contents {
        self.table().root()
    }

    /// The items of one of its lists.
    #[inline]
    pub fn list<T: Words>(self, list: List<T>) -> &'a [T] {
        self.table().list(list)
    }

    /// One of its items.
    #[inline]
    pub fn one<T: Words>(self, item: One<T>) -> &'a T {
        self.table().one(item)
    }

    /// One of its texts.
    #[inline]
    pub fn text(self, Text { start, length }: Text) -> &'a str {
        self.0.text.get(start..start + length).unwrap_or_default()
    }

    /// The name of its processor or its GPU.
    #[inline]
    pub fn target(self) -> &'a str {
        self.text(self.contents().target)
    }

    /// There is at least one.
    #[inline]
    pub fn schedules(self) -> &'a [Schedule] {
        self.list(self.contents().schedules)
    }

    /// Its entry points. There is at least one.
    #[inline]
    pub fn entries(self) -> impl ExactSizeIterator<Item = Entry> + Clone {
        (0..self.list(self.contents().entries).len().max(1)).map(move |index| self.entry(index))
    }

    /// The one of [`Self::entries`] with this index.
    #[inline]
    pub fn entry(self, index: usize) -> Entry {
        let contents = self.contents();
        self.list(contents.entries).get(index).copied().unwrap_or(Entry {
            name: Text { start: 0, length: 0 },
            dimensions: [0, self.list(contents.dimensions).len()],
            schedules: [0, self.schedules().len()],
        })
    }

    /// The name of each of [`Self::entries`].
    pub fn entry_names(self) -> impl ExactSizeIterator<Item = &'a str> + Clone {
        let name = move |it: Entry| if it.name.length == 0 { FORWARD } else { self.text(it.name) };
        self.entries().map(name)
    }

    /// The open dimensions of an entry.
    #[inline]
    pub fn dimensions(self, entry: Entry) -> &'a [Dimension] {
        self.list(self.contents().dimensions).get(entry.dimensions()).unwrap_or_default()
    }
}

impl core::fmt::Debug for Program<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "a program for {}", self.target())
    }
}
