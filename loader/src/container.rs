//! The two files that can hold a manifest and its blobs.
//!
//! The binary file is [`MAGIC`], the version and the checksum as `u32`s, and the length of each
//! section as a `u64`, all little-endian. Each section then starts at a multiple of 64 bytes: the
//! manifest as JSON, the weights, the GPU kernels and the GPU support kernels. The checksum is the
//! CRC-32 of everything after it.
//!
//! The JSON file is one object, with the blobs in base64. Its checksum is the CRC-32 of the other
//! members, written with sorted keys and no spaces, so the file may be reformatted.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Error;
use crate::error::{Result, ensure, error};
use crate::format::Manifest;
use crate::memory::ALIGN;

/// Raised only for a change that an older loader would otherwise misread.
pub const VERSION: u32 = 1;

/// Its first byte is not ASCII and its last is a line feed, so a transfer as text spoils it.
const MAGIC: &[u8; 8] = b"\x89HWPLAN\n";
const JSON_FORMAT: &str = "hardwire-plan";
const BLOB_NAMES: [&str; 3] = ["weights", "objects", "support"];
/// Where the bytes that the checksum covers start.
const CHECKED_FROM: usize = 16;
const HEADER_BYTES: usize = CHECKED_FROM + 4 * size_of::<u64>();

/// The contents of a plan's file, not yet verified.
#[derive(Clone, Debug)]
pub struct Document<'a> {
    pub manifest: Manifest,
    /// The weights, the bundle of GPU kernels and the bundle of GPU support kernels.
    pub blobs: [Cow<'a, [u8]>; 3],
}

impl<'a> Document<'a> {
    /// Whether a file that starts with these bytes is meant as a plan, in either form.
    pub fn is_plan(start: &[u8]) -> bool {
        start.starts_with(&MAGIC[..4]) || start.trim_ascii_start().starts_with(b"{")
    }

    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        if bytes.trim_ascii_start().starts_with(b"{") {
            return Self::read_json(bytes);
        }
        ensure!(
            bytes.iter().zip(MAGIC).all(|(byte, magic)| byte == magic),
            Damaged,
            "this is not a saved plan; `hardwire build` makes one"
        );
        let cut_off = || error!(Damaged, "the plan is cut off after {} bytes", bytes.len());
        let header = bytes.get(..HEADER_BYTES).ok_or_else(cut_off)?;
        let word = |index: usize| u32::from_le_bytes(header.as_chunks().0[index]);
        check_version(word(2).into())?;
        let (mut sections, mut end) = ([&bytes[..0]; 4], HEADER_BYTES);
        for (section, length) in sections.iter_mut().zip(header[CHECKED_FROM..].as_chunks().0) {
            let start = end.next_multiple_of(ALIGN);
            let length = usize::try_from(u64::from_le_bytes(*length)).unwrap_or(usize::MAX);
            end = start.saturating_add(length);
            *section = bytes.get(start..end).ok_or_else(cut_off)?;
        }
        check_sum(crc32fast::hash(&bytes[CHECKED_FROM..]) == word(3) && end == bytes.len())?;
        let [manifest, blobs @ ..] = sections;
        Ok(Self { manifest: manifest_of(&parse(manifest)?)?, blobs: blobs.map(Cow::Borrowed) })
    }

    fn read_json(bytes: &[u8]) -> Result<Self> {
        // The text is parsed, and written again into a growing string for its checksum.
        crate::memory::check_room(bytes.len().saturating_mul(4))?;
        let mut file = parse(bytes)?;
        ensure!(file["format"] == JSON_FORMAT, Damaged, "this JSON is not a saved plan");
        check_version(file["version"].as_u64().unwrap_or(0))?;
        let stated = file.as_object_mut().and_then(|members| members.remove("checksum"));
        check_sum(stated == Some(json_checksum(&mut file).into()))?;
        let [weights, objects, support] = BLOB_NAMES.map(|name| {
            let blob = file[name].as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
            blob.map(Cow::Owned).ok_or_else(|| error!(Damaged, "`{name}` is not base64"))
        });
        Ok(Self { manifest: manifest_of(&file["plan"])?, blobs: [weights?, objects?, support?] })
    }

    pub fn to_binary(&self) -> Vec<u8> {
        let mut manifest = json!(self.manifest);
        manifest.sort_all_objects();
        let manifest = manifest.to_string();
        let [weights, objects, support] = &self.blobs;
        let sections = [manifest.as_bytes(), weights, objects, support];
        let mut file = [&MAGIC[..], &VERSION.to_le_bytes(), &[0; 4]].concat();
        file.extend(sections.map(|section| (section.len() as u64).to_le_bytes()).as_flattened());
        for section in sections {
            file.resize(file.len().next_multiple_of(ALIGN), 0);
            file.extend_from_slice(section);
        }
        let checksum = crc32fast::hash(&file[CHECKED_FROM..]);
        file[CHECKED_FROM - 4..CHECKED_FROM].copy_from_slice(&checksum.to_le_bytes());
        file
    }

    pub fn to_json(&self) -> String {
        let mut file = json!({ "format": JSON_FORMAT, "version": VERSION, "plan": self.manifest });
        for (name, blob) in BLOB_NAMES.into_iter().zip(&self.blobs) {
            file[name] = BASE64_STANDARD.encode(blob).into();
        }
        file["checksum"] = json_checksum(&mut file).into();
        file.sort_all_objects();
        format!("{file:#}\n")
    }
}

fn parse(text: &[u8]) -> Result<Value> {
    serde_json::from_slice(text).map_err(|error| match error.is_eof() {
        true => error!(Damaged, "the plan is cut off after {} bytes", text.len()),
        false => error!(Damaged, "the plan is not valid JSON: {error}"),
    })
}

fn manifest_of(value: &Value) -> Result<Manifest> {
    Manifest::deserialize(value).map_err(|error| {
        let text = error.to_string();
        match text.strip_prefix("unknown ").and_then(|rest| rest.split(',').next()) {
            Some(name) => Error::unknown(format_args!("the {name}")),
            None => error!(Damaged, "the plan's manifest is faulty: {text}"),
        }
    })
}

fn json_checksum(file: &mut Value) -> u32 {
    file.sort_all_objects();
    crc32fast::hash(file.to_string().as_bytes())
}

fn check_version(version: u64) -> Result<()> {
    ensure!(version > 0, Damaged, "the plan has no version");
    if version > VERSION.into() {
        return Err(Error::unknown(format_args!("version {version} of the format")));
    }
    Ok(())
}

fn check_sum(agrees: bool) -> Result<()> {
    ensure!(agrees, Damaged, "the plan differs from its checksum; copy or build it again");
    Ok(())
}
