//! What can go wrong on a GPU.

use core::fmt::{self, Write};

/// Why a GPU could not be opened, or a model could not be loaded or run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    /// The driver's, or zero.
    code: u16,
    /// Inline, so that a run allocates nothing even when it fails.
    message: heapless::String<MESSAGE_BYTES, u8>,
}

/// Small enough for a `Result` to stay cheap to return.
const MESSAGE_BYTES: usize = 100;

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Neither vendor's driver is installed, or it is too old.
    NoDriver,
    /// The driver has no GPU of that number.
    NoDevice,
    /// The model was compiled for another architecture.
    WrongArchitecture,
    /// A step needs more threads, workgroups or shared memory than the GPU has.
    BeyondLimits,
    /// A stream or a buffer belongs to another GPU than the model.
    WrongDevice,
    /// The description lacks the code of a kernel.
    MissingKernel,
    /// The driver refused a call, with this code.
    Driver(i32),
    /// The model ended the run with this one of its failures, such as a loop past its capacity.
    Failed(usize),
    /// A slice has the wrong length, or the model was not compiled for a size.
    Size,
    /// A custom operator returned an error.
    Custom,
    /// The model could not start or finish on the processor, in place of a GPU.
    Cpu(crate::ErrorKind),
}

impl Error {
    /// A message that is too long is cut, and ends in an ellipsis.
    pub(super) fn new(kind: ErrorKind, text: fmt::Arguments<'_>) -> Self {
        struct Cutting(heapless::String<MESSAGE_BYTES, u8>);
        impl Write for Cutting {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                text.chars().try_for_each(|letter| self.0.push(letter).map_err(|_| fmt::Error))
            }
        }
        let mut message = Cutting(heapless::String::new());
        if message.write_fmt(text).is_err() {
            while message.0.push('…').is_err() {
                message.0.pop();
            }
        }
        let code = if let ErrorKind::Driver(code) = kind { code as u16 } else { 0 };
        Self { kind, code, message: message.0 }
    }

    /// This refusal of the driver's, as the reason that there is no GPU.
    pub(super) fn into_no_device(self) -> Self {
        Self { code: self.code, ..Self::new(ErrorKind::NoDevice, format_args!("no GPU: {self}")) }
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
            other => ErrorKind::Cpu(other),
        };
        Self::new(kind, format_args!("{error}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl core::error::Error for Error {}

#[cfg(test)]
mod tests {
    use std::string::ToString;

    use super::{Error, ErrorKind, MESSAGE_BYTES};

    #[test]
    fn a_long_message_is_cut_between_letters_and_says_so() {
        let text = "é".repeat(MESSAGE_BYTES);
        let message = Error::new(ErrorKind::Failed(0), format_args!("{text}")).to_string();
        assert_eq!(message, "é".repeat((MESSAGE_BYTES - 3) / 2) + "…");
    }
}
