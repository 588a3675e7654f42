//! Why a plan was refused, or a run failed.

use core::fmt::{self, Write};

use hardwire_program::Flaw;

#[cfg(feature = "std")]
type Message = String;
/// A longer message is cut.
#[cfg(not(feature = "std"))]
type Message = heapless::String<116, u8>;

/// What went wrong, with a message for a person.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: Message,
}

pub(crate) type Result<T, E = Error> = core::result::Result<T, E>;

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The file could not be read.
    Io,
    /// The bytes are not a plan, or are cut off, or differ from their checksum, or fail the checks.
    Damaged,
    /// The plan needs a later release of the loader.
    Newer,
    /// The plan is for a processor or a GPU that this machine lacks.
    WrongTarget,
    /// There is too little memory, or a thread could not start, or the GPU's driver refused a call.
    Resources,
    /// The call does not fit the plan: a wrong count, type or size.
    Argument,
    /// The model itself ended the run, as when an index is out of range.
    Failed,
    /// The self-test failed.
    SelfTest,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, text: impl fmt::Display) -> Self {
        let mut message = Message::new();
        _ = write!(message, "{text}");
        Self { kind, message }
    }

    /// Says where it went wrong.
    #[cfg(feature = "std")]
    pub(crate) fn at(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    /// For a name that only a later release can have written.
    pub(crate) fn unknown(what: impl fmt::Display) -> Self {
        let own = env!("CARGO_PKG_VERSION");
        Self::new(
            ErrorKind::Newer,
            format_args!("loader {own} does not know {what}; update the loader"),
        )
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<Flaw> for Error {
    fn from(flaw: Flaw) -> Self {
        match flaw {
            Flaw::UnknownTarget => Self::unknown("the plan's target"),
            Flaw::UnknownKernel(_) => Self::unknown("one of the plan's kernels"),
            Flaw::Broken { .. } => {
                Self::new(ErrorKind::Damaged, format_args!("the plan is faulty: {flaw}"))
            }
        }
    }
}

impl From<hardwire_runtime::Error> for Error {
    fn from(error: hardwire_runtime::Error) -> Self {
        use hardwire_runtime::ErrorKind::*;
        let kind = match error.kind() {
            LoopCapacity | Index | Assertion => ErrorKind::Failed,
            Size => ErrorKind::Argument,
            _ => ErrorKind::Resources,
        };
        Self::new(kind, error)
    }
}

#[cfg(feature = "std")]
impl From<hardwire_runtime::gpu::Error> for Error {
    fn from(error: hardwire_runtime::gpu::Error) -> Self {
        use hardwire_runtime::gpu::ErrorKind::*;
        let kind = match error.kind() {
            NoDriver | BrokenDriver | NoDevice | WrongArchitecture => ErrorKind::WrongTarget,
            Failed(_) | Cpu(hardwire_runtime::ErrorKind::LoopCapacity) | Index | Assertion => {
                ErrorKind::Failed
            }
            _ => ErrorKind::Resources,
        };
        Self::new(kind, error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl core::error::Error for Error {}

/// An [`Error`] of a kind, with a formatted message.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format_args!($($message)+))
    };
}

/// Returns such an error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        match $condition {
            true => {}
            false => return Err($crate::error::error!($($error)+)),
        }
    };
}

pub(crate) use {ensure, error};
