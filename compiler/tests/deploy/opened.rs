//! A saved plan taken apart, so that a test can change it behind its checksum.

use hardwire_compiler::{Graph, Options};
use serde_json::{Value, json};

#[derive(Clone)]
pub struct Opened {
    /// By name, as in the manifest.
    pub program: Value,
    pub weights: Vec<u8>,
}

impl Opened {
    pub fn of(graph: &Graph, options: &Options) -> Self {
        let document = crate::document(graph, options);
        let mut file: Value = serde_json::from_str(&document.to_json()).unwrap();
        Self { program: file["plan"]["program"].take(), weights: document.program.weights().into() }
    }

    /// A file laid out as the manual says. It has no words, so the loader reads the manifest.
    pub fn file(&self) -> Vec<u8> {
        let manifest = json!({ "program": self.program }).to_string();
        let manifest = miniz_oxide::deflate::compress_to_vec_zlib(manifest.as_bytes(), 0);
        let sections = [&manifest[..], &self.weights, &[], &[], &[], &[]];
        let mut file = b"\x89HWPLAN\n\x02\0\0\0crc!".to_vec();
        file.extend(sections.iter().flat_map(|section| (section.len() as u64).to_le_bytes()));
        for section in sections {
            file.resize(file.len().next_multiple_of(64), 0);
            file.extend(section);
        }
        seal(&mut file);
        file
    }
}

/// Gives a binary file the checksum of what it now holds.
pub fn seal(file: &mut [u8]) {
    let checksum = crc32fast::hash(&file[16..]);
    file[12..16].copy_from_slice(&checksum.to_le_bytes());
}
