//! What can go wrong with a model on a processor.

use core::fmt::{self, Write};

/// Why a model could not start, or a run could not finish. Making one allocates nothing.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    pub(crate) text: &'static str,
    /// What is known only at run time, which follows the text.
    pub(crate) detail: Detail,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Detail {
    Text(ShortText),
    /// Kept as it is, so that firmware which never prints an error links no formatting.
    Cause(Cause),
}

/// Small enough for a `Result` to stay cheap to return.
pub(crate) type ShortText = heapless::String<92, u8>;

/// A text that is too long is cut, and ends in an ellipsis.
pub(crate) fn shortened(text: &dyn fmt::Display) -> ShortText {
    struct Cutting(ShortText);
    impl Write for Cutting {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            text.chars().try_for_each(|letter| self.0.push(letter).map_err(|_| fmt::Error))
        }
    }
    let mut short = Cutting(ShortText::new());
    if write!(short, "{text}").is_err() {
        while short.0.push('…').is_err() {
            short.0.pop();
        }
    }
    short.0
}

/// What made a model end its own run. It prints as the end of that failure's message.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Loop,
    Index(i64),
    Requirement,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Index(index) = self { write!(f, " {index}") } else { Ok(()) }
    }
}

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
    /// An index, an offset or a length in the data is out of range.
    Index,
    /// The data fails one of the model's own assertions.
    Assertion,
    /// A custom operator returned an error.
    Custom,
    /// The operating system gives no huge pages.
    HugePages,
    /// The model's memory could not be allocated.
    Memory,
}

impl Error {
    pub(crate) const fn new(kind: ErrorKind, text: &'static str) -> Self {
        Self { kind, text, detail: Detail::Text(ShortText::new()) }
    }

    pub(crate) fn with(self, detail: &dyn fmt::Display) -> Self {
        Self { detail: Detail::Text(shortened(detail)), ..self }
    }

    pub(crate) fn failure(text: &'static str, cause: Cause) -> Self {
        let kind = match cause {
            Cause::Loop => ErrorKind::LoopCapacity,
            Cause::Index(_) => ErrorKind::Index,
            Cause::Requirement => ErrorKind::Assertion,
        };
        Self { kind, text, detail: Detail::Cause(cause) }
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
        match &self.detail {
            Detail::Text(text) => f.write_str(text),
            Detail::Cause(cause) => cause.fmt(f),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl core::error::Error for Error {}

#[cfg(test)]
mod tests {
    #[test]
    fn a_long_text_is_cut_between_letters_and_says_so() {
        let short = super::shortened(&format_args!("{:é<100}", ""));
        assert!(
            short.chars().eq(core::iter::repeat_n('é', (short.capacity() - 3) / 2).chain(['…']))
        );
    }
}
