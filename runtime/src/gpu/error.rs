//! What can go wrong on a GPU.

use core::fmt;
use std::string::ToString;
use std::sync::Arc;

use crate::Cause;
use crate::error::{Detail, ShortText, shortened};

/// Why a GPU could not be opened, or a model could not be loaded or run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    /// The driver's, or zero.
    code: u16,
    message: Message,
}

/// A run allocates nothing even when it fails, so its messages are inline or exist already.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Message {
    Short(ShortText),
    Static(&'static str, Cause),
    Shared(Arc<str>),
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Neither vendor's driver is installed.
    NoDriver,
    /// A driver is installed, but does not load, is too old or does not start.
    BrokenDriver,
    /// `HARDWIRE_GPU` or `HARDWIRE_GRAPHS` has a value that means nothing.
    Environment,
    /// The driver has no GPU of that number.
    NoDevice,
    /// The model was compiled for another architecture.
    WrongArchitecture,
    /// A step needs more threads, workgroups or shared memory than the GPU has.
    BeyondLimits,
    /// A stream or a buffer belongs to another GPU than the model.
    WrongDevice,
    /// The build lacks the code of a kernel.
    MissingKernel,
    /// The driver refused a call, with this code.
    Driver(i32),
    /// The model ended the run with this one of its failures: a loop would pass its capacity.
    Failed(usize),
    /// An index, an offset or a length in the data is out of range.
    Index,
    /// The data fails one of the model's own assertions.
    Assertion,
    /// A slice has the wrong length, or the model was not compiled for a size.
    Size,
    /// A custom operator returned an error.
    Custom,
    /// The model could not start or finish on the processor, in place of a GPU.
    Cpu(crate::ErrorKind),
}

impl Error {
    /// A message that is too long is cut.
    pub(super) fn new(kind: ErrorKind, text: fmt::Arguments<'_>) -> Self {
        let code = if let ErrorKind::Driver(code) = kind { code as u16 } else { 0 };
        Self { kind, code, message: Message::Short(shortened(&text)) }
    }

    /// An error outside a run, whose message may be as long as it needs.
    pub(super) fn at_length(kind: ErrorKind, text: fmt::Arguments<'_>) -> Self {
        Self { kind, code: 0, message: Message::Shared(text.to_string().into()) }
    }

    /// The same error with the driver's code of another.
    pub(super) fn caused_by(self, refusal: &Self) -> Self {
        Self { code: refusal.code, ..self }
    }

    /// The model's own failure of this index and text.
    pub(super) fn failure(index: usize, text: &'static str, cause: Cause) -> Self {
        let kind = match cause {
            Cause::Loop => ErrorKind::Failed(index),
            Cause::Index(_) => ErrorKind::Index,
            Cause::Requirement => ErrorKind::Assertion,
        };
        Self { kind, code: 0, message: Message::Static(text, cause) }
    }

    /// The `hipError_t` or the `CUresult`, if the driver is what refused.
    pub fn code(&self) -> Option<i32> {
        (self.code != 0).then_some(self.code.into())
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<crate::Error> for Error {
    fn from(error: crate::Error) -> Self {
        let kind = match error.kind() {
            crate::ErrorKind::Size => ErrorKind::Size,
            crate::ErrorKind::Custom => ErrorKind::Custom,
            crate::ErrorKind::Index => ErrorKind::Index,
            crate::ErrorKind::Assertion => ErrorKind::Assertion,
            other => ErrorKind::Cpu(other),
        };
        match error.detail {
            Detail::Cause(cause) => {
                Self { kind, code: 0, message: Message::Static(error.text, cause) }
            }
            Detail::Text(_) => Self::new(kind, format_args!("{error}")),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.message {
            Message::Short(text) => f.write_str(text),
            Message::Static(text, cause) => write!(f, "{text}{cause}"),
            Message::Shared(text) => f.write_str(text),
        }
    }
}

impl core::error::Error for Error {}
