//! The exceptions of `hardwire/errors.py`.

use std::fmt::Display;

use hardwire_loader::ErrorKind;
use pyo3::prelude::*;

/// An exception's class and its message, which can be made without the GIL.
pub struct Failure(&'static str, String);

impl Failure {
    pub fn argument(error: impl Display) -> Self {
        Self("InvalidArgument", error.to_string())
    }

    pub fn device(error: impl Display) -> Self {
        Self("DeviceError", error.to_string())
    }
}

impl From<hardwire_compiler::Error> for Failure {
    fn from(error: hardwire_compiler::Error) -> Self {
        Self("ModelError", error.to_string())
    }
}

impl From<hardwire_loader::Error> for Failure {
    fn from(error: hardwire_loader::Error) -> Self {
        match error.kind() {
            ErrorKind::Argument => Self::argument(error),
            ErrorKind::WrongTarget | ErrorKind::Resources => Self::device(error),
            _ => Self("RunError", error.to_string()),
        }
    }
}

impl From<Failure> for PyErr {
    fn from(Failure(class, message): Failure) -> Self {
        Python::attach(|py| {
            let made =
                py.import("hardwire.errors").and_then(|it| it.call_method1(class, (message,)));
            made.map_or_else(|error| error, Self::from_value)
        })
    }
}
