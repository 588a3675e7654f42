//! Making a program on the heap.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use bytes::Bytes;
use hardwire_kernels::cpu::Kernel;
use hardwire_kernels::words::{List, One, Text, Words};

use crate::{Flaw, Image, Program};

/// Collects words and text. The last item that it is given is the root.
#[derive(Debug, Default)]
pub struct Assembler {
    /// The words so far.
    pub words: Vec<isize>,
    /// The text so far.
    pub text: String,
}

impl Assembler {
    /// Adds items.
    pub fn list<T: Words>(&mut self, items: &[T]) -> List<T> {
        let start = self.words.len();
        self.words.resize(start + items.len() * T::COUNT, 0);
        let places = self.words[start..].chunks_mut(T::COUNT);
        items.iter().zip(places).for_each(|(item, place)| item.write(place));
        List::new(start, items.len())
    }

    /// Adds one item.
    pub fn one<T: Words>(&mut self, item: T) -> One<T> {
        let start = self.words.len();
        self.list(&[item]);
        One::new(start)
    }

    /// Adds a name or a message.
    pub fn text(&mut self, text: &str) -> Text {
        self.text += text;
        Text { start: self.text.len() - text.len(), length: text.len() }
    }

    /// Verifies the program whose contents were added last.
    pub fn finish(self, weights: Bytes, kernels: &[Kernel]) -> Result<Shared, Flaw> {
        let shared = Shared(Arc::new((self, weights)));
        Program::verify(shared.image(), kernels).map(drop).map(|()| shared)
    }
}

/// A program that owns its parts. Clones share them, and they never move.
#[derive(Clone)]
pub struct Shared(Arc<(Assembler, Bytes)>);

impl Shared {
    fn image(&self) -> Image<'_> {
        let (Assembler { words, text }, weights) = &*self.0;
        Image { words, text, weights }
    }

    /// The program.
    pub fn get(&self) -> Program<'_> {
        // SAFETY: `Assembler::finish` verified this very image, and nothing can change it.
        unsafe { Program::verified(self.image()) }
    }

    /// Its weights, without a copy.
    pub fn weights(&self) -> Bytes {
        self.0.1.clone()
    }
}

impl core::fmt::Debug for Shared {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        self.get().fmt(f)
    }
}
