//! Why a plan was refused, or a run failed.

use std::fmt;

use hardwire_runtime::gpu;

/// What went wrong, with a message for a person.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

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
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// Says where it went wrong.
    pub(crate) fn at(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    /// For a name that only a later release can have written.
    pub(crate) fn unknown(what: impl fmt::Display) -> Self {
        let own = env!("CARGO_PKG_VERSION");
        Self::new(ErrorKind::Newer, format!("loader {own} does not know {what}; update the loader"))
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<gpu::Error> for Error {
    fn from(error: gpu::Error) -> Self {
        use gpu::ErrorKind::*;
        let kind = match error.kind() {
            NoDriver | BrokenDriver | NoDevice | WrongArchitecture => ErrorKind::WrongTarget,
            Failed(_) | Index | Assertion => ErrorKind::Failed,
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

impl std::error::Error for Error {}

/// An [`Error`] of a kind, with a formatted message.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+))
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
