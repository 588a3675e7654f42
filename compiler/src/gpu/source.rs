//! The whole text of one kernel, and the key that names it.

use std::fmt::Write;

use hardwire_kernels::hip::SOURCES;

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
        stable_hash(self.text().as_bytes())
    }
}

/// FNV-1a, which unlike the standard hasher is the same in every version of Rust.
pub(super) fn stable_hash(bytes: &[u8]) -> u64 {
    let (mut hash, mut at) = (0xcbf2_9ce4_8422_2325_u64, 0);
    // An iterator would be many times slower in an unoptimised macro.
    while at < bytes.len() {
        hash = (hash ^ bytes[at] as u64).wrapping_mul(0x100_0000_01b3);
        at += 1;
    }
    hash
}
