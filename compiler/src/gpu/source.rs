//! The whole text of one kernel, and the key that names it.

use std::fmt::Write;

use hardwire_kernels::hip::SOURCES;

use crate::files::fingerprint;

/// A kernel's text: the shared files that it needs, between a prologue and a body of its own.
#[derive(Clone, Debug)]
pub(super) struct Source {
    pub prologue: String,
    pub files: Vec<&'static str>,
    pub body: String,
}

impl Source {
    pub fn text(&self) -> String {
        let needed = SOURCES.iter().filter(|(name, _)| self.files.contains(name));
        let mut text = String::new();
        for (name, file) in needed {
            _ = write!(text, "#line 1 \"{name}.hip\"\n{file}");
            if *name == "platform" {
                text += &self.prologue;
            }
        }
        text + "#line 1 \"layer.hip\"\n" + &self.body
    }

    /// Names the kernel. It changes with the text, and with nothing else.
    pub fn key(&self) -> u64 {
        fingerprint(self.text().as_bytes())
    }
}
