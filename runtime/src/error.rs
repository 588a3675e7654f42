//! What can go wrong with a model on a processor.

use core::fmt::{self, Write};

/// Why a model could not start, or a run could not finish. Making one allocates nothing.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    text: &'static str,
    /// What is known only at run time, which follows the text.
    detail: heapless::String<DETAIL_BYTES, u8>,
}

/// Small enough for a `Result` to stay cheap to return.
const DETAIL_BYTES: usize = 100;

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The processor lacks the instructions that the model was compiled for.
    Unsupported,
    /// The model's threads could not be started or pinned.
    Threads,
    /// A slice has the wrong length, or the model was not compiled for a size.
    Size,
    /// A loop would have outrun its capacity.
    LoopCapacity,
    /// A custom operator returned an error.
    Custom,
    /// The operating system gives no huge pages.
    HugePages,
}

impl Error {
    pub(crate) const fn new(kind: ErrorKind, text: &'static str) -> Self {
        Self { kind, text, detail: heapless::String::new() }
    }

    /// A detail that is too long is cut, and ends in an ellipsis.
    pub(crate) fn with(mut self, detail: &dyn fmt::Display) -> Self {
        struct Cutting<'a>(&'a mut heapless::String<DETAIL_BYTES, u8>);
        impl Write for Cutting<'_> {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                text.chars().try_for_each(|letter| self.0.push(letter).map_err(|_| fmt::Error))
            }
        }
        if write!(Cutting(&mut self.detail), "{detail}").is_err() {
            while self.detail.push('…').is_err() {
                self.detail.pop();
            }
        }
        self
    }

    /// The failure of a custom operator. `text` names it.
    #[doc(hidden)]
    pub fn custom(text: &'static str, reason: &dyn fmt::Display) -> Self {
        Self::new(ErrorKind::Custom, text).with(reason)
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text)?;
        f.write_str(&self.detail)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl core::error::Error for Error {}
