//! Deciding which of a model's ports each tensor from a file is for.

use std::path::Path;

use hardwire_compiler::{Error, Result, Tensor};

use crate::tensors::tensor_file::Array;
use crate::terminal::{self, listed, plural};

/// A model's inputs or its outputs, as they are given tensors.
pub struct Slots<'a> {
    /// `input` or `output`.
    kind: &'a str,
    ports: &'a [String],
    filled: Vec<Option<Array>>,
    /// Those that will take the ports that are left, in order.
    waiting: Vec<Array>,
}

impl<'a> Slots<'a> {
    pub fn new(kind: &'a str, ports: &'a [String]) -> Self {
        Self { kind, ports, filled: ports.iter().map(|_| None).collect(), waiting: Vec::new() }
    }

    /// The number of the port of this name.
    pub fn port(&self, name: &str) -> Option<usize> {
        self.ports.iter().position(|port| port == name)
    }

    /// Gives a port a tensor, whatever that calls itself.
    pub fn name(&mut self, port: usize, array: Array) -> Result<()> {
        self.number(port, Array { name: self.ports[port].clone(), ..array })
    }

    /// Gives a port a tensor for its number alone, which [`Self::finish`] checks against its name.
    pub fn number(&mut self, port: usize, array: Array) -> Result<()> {
        let kind = self.kind;
        let message = match self.filled.get_mut(port) {
            Some(slot @ None) => {
                *slot = Some(array);
                return Ok(());
            }
            Some(Some(first)) => {
                let name = &self.ports[port];
                format!("{kind} `{name}` is given twice: by {} and by {}", first.place, array.place)
            }
            None => format!("no {kind} is left for {}", array.place),
        };
        Err(self.refusal(message))
    }

    /// Adds the arrays of a file that no port was chosen for. An archive's arrays go by name, and the rest by order.
    pub fn add(&mut self, path: &Path, arrays: Vec<Array>) -> Result<()> {
        let (is_alone, mut unused) = (arrays.len() == 1, Vec::new());
        for mut array in arrays {
            match self.port(&array.name) {
                Some(port) if array.is_member => self.name(port, array)?,
                None if is_alone => {
                    // An `input_K` is numbered from 0, even where the ports are from 1.
                    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
                    let number = stem.strip_prefix("input_").map(str::parse::<usize>);
                    array.name = if let Some(Ok(_)) = number { String::new() } else { stem.into() };
                    self.waiting.push(array);
                }
                None if array.position().is_none() => unused.push(array.name),
                _ => self.waiting.push(array),
            }
        }
        if !unused.is_empty() {
            let (path, kind) = (path.display(), self.kind);
            terminal::warn(&format!("{path}: no {kind} takes {}", listed(&unused)));
        }
        Ok(())
    }

    /// The tensor of each port, unless one's place and its name disagree.
    pub fn finish(mut self) -> Result<Vec<Option<Tensor>>> {
        let mut free = 0;
        for array in std::mem::take(&mut self.waiting) {
            free += self.filled[free..].iter().take_while(|slot| slot.is_some()).count();
            self.number(free, array)?;
        }
        let has_its_own =
            |port: usize| self.filled[port].as_ref().is_some_and(|it| it.name == self.ports[port]);
        for (port, array) in self.ports.iter().zip(&self.filled) {
            if let Some(Array { name, place, .. }) = array
                && name != port
                && self.port(name).is_some_and(|other| !has_its_own(other))
            {
                let kind = self.kind;
                let message = format!(
                    "{place} is named after {kind} `{name}`, but is in the place of `{port}`"
                );
                let help =
                    format!("the order is {}; follow it, or name every one", listed(self.ports));
                return Err(Error::new(message).with_help(help));
            }
        }
        self.filled.into_iter().map(|array| array.map(|array| array.tensor).transpose()).collect()
    }

    /// An error whose help lists the ports.
    pub fn refusal(&self, message: String) -> Error {
        Error::new(message).with_help(described(self.kind, self.ports))
    }
}

/// Such as "the model has 2 inputs: `x`, `shift`".
pub fn described(kind: &str, ports: &[String]) -> String {
    format!("the model has {}: {}", plural(ports.len(), kind), listed(ports))
}
