//! The two files that can hold a plan. docs/plans.md describes them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use hardwire_kernels::cpu::Kernel;
use hardwire_kernels::words::Words;
use hardwire_program::{ALIGN, Assembler, Contents, Flaw, Shared};
use miniz_oxide::{deflate, inflate};
use serde_json::{Value, json};

use crate::error::{Result, ensure, error};
use crate::file::{CHECKED_FROM, MAGIC, Sections, VERSION, check_sum, check_version};
use crate::memory::{self, Memory};
use crate::{manifest, migrate};

const JSON_FORMAT: &str = "hardwire-plan";
const BLOB_NAMES: [&str; 3] = ["weights", "objects", "support"];
/// Far more than the manifest of the largest model that compiles.
const MAX_MANIFEST_BYTES: usize = 1 << 30;

/// What a plan's file holds. Clones share it all.
#[derive(Clone, Debug)]
pub struct Document {
    /// The verified program.
    pub program: Shared,
    /// The bundles of the GPU kernels and of the support kernels.
    pub code: [Bytes; 2],
    notes: Notes,
}

#[derive(Clone, Debug)]
enum Notes {
    Read(Value),
    /// They are in this manifest, which nothing else has needed.
    Compressed(Bytes),
}

impl Document {
    /// `notes` are for `hardwire inspect`.
    pub fn new(program: Shared, code: [Bytes; 2], notes: Value) -> Self {
        Self { program, code, notes: Notes::Read(notes) }
    }

    /// Those notes, or null.
    pub fn notes(&self) -> Value {
        match &self.notes {
            Notes::Read(notes) => notes.clone(),
            Notes::Compressed(bytes) => {
                read_manifest(VERSION, bytes).unwrap_or_default()["notes"].take()
            }
        }
    }

    /// Whether a file that starts with these bytes is meant as a plan, in either form.
    pub fn is_plan(start: &[u8]) -> bool {
        start.starts_with(&MAGIC[..4]) || is_json(start)
    }

    /// Verifies a file of any version. The weights of a binary one stay where they are, if aligned.
    pub fn read(file: &Bytes, kernels: &[Kernel]) -> Result<Self> {
        if is_json(file) {
            return Self::read_json(file, kernels);
        }
        let sections = Sections::read(file)?;
        let (weights, code) = (memory::aligned(file.slice_ref(sections.weights))?, sections.code);
        let code = code.map(|bundle| file.slice_ref(bundle));
        let image = sections.image().map(|(words, text)| {
            Assembler { words: words.widened().collect(), text: text.to_owned() }
                .finish(weights.clone(), kernels)
        });
        match image {
            // The manifest says by name what another release laid out in another way.
            None | Some(Err(Flaw::UnknownKernel(_))) => {
                let manifest = read_manifest(sections.version, sections.manifest)?;
                Self::from_manifest(sections.version, manifest, weights, code, kernels)
            }
            Some(program) => {
                let notes = Notes::Compressed(file.slice_ref(sections.manifest));
                Ok(Self { program: program?, code, notes })
            }
        }
    }

    fn read_json(bytes: &[u8], kernels: &[Kernel]) -> Result<Self> {
        // The text is parsed, and written again into a growing string for its checksum.
        memory::check_room(bytes.len().saturating_mul(4))?;
        let mut file = parse(bytes)?;
        ensure!(file["format"] == JSON_FORMAT, Damaged, "this JSON is not a saved plan");
        let version = file["version"].as_u64().unwrap_or(0);
        check_version(version)?;
        let stated = file.as_object_mut().and_then(|members| members.remove("checksum"));
        check_sum(stated == Some(json_checksum(&mut file).into()))?;
        let [weights, objects, support] = BLOB_NAMES.map(|name| {
            let faulty = || error!(Damaged, "`{name}` is not base64");
            let text = file[name].as_str().ok_or_else(faulty)?;
            let mut blob = Memory::zeroed(base64::decoded_len_estimate(text.len()))?;
            let length = BASE64_STANDARD.decode_slice(text, blob.as_mut()).map_err(|_| faulty())?;
            Ok::<_, crate::error::Error>(Bytes::from_owner(blob).slice(..length))
        });
        Self::from_manifest(
            version as u32,
            file["plan"].take(),
            weights?,
            [objects?, support?],
            kernels,
        )
    }

    fn from_manifest(
        version: u32,
        manifest: Value,
        weights: Bytes,
        code: [Bytes; 2],
        kernels: &[Kernel],
    ) -> Result<Self> {
        ensure!(manifest.is_object(), Damaged, "the plan has no manifest");
        let mut manifest = migrate::to_latest(version, manifest)?;
        let program =
            manifest::lay_out(manifest["program"].take(), kernels)?.finish(weights, kernels)?;
        Ok(Self::new(program, code, manifest["notes"].take()))
    }

    fn manifest(&self) -> Value {
        let mut manifest =
            json!({ "program": manifest::name(self.program.get()), "notes": self.notes() });
        manifest.sort_all_objects();
        manifest
    }

    /// The binary file, in pieces so that the weights are not copied.
    pub fn to_binary(&self) -> Vec<Bytes> {
        let image = self.program.get().image();
        let width = if image.words.iter().all(|&word| i32::try_from(word).is_ok()) { 4 } else { 8 };
        let mut words = [Contents::LAYOUT, width as u32].map(u32::to_le_bytes).concat();
        words.extend(
            image
                .words
                .iter()
                .flat_map(|&word| (word as i64).to_le_bytes().into_iter().take(width)),
        );
        let manifest = deflate::compress_to_vec_zlib(self.manifest().to_string().as_bytes(), 6);
        let [objects, support] = self.code.clone();
        let text = image.text.to_owned().into();
        let sections =
            [manifest.into(), self.program.weights(), objects, support, words.into(), text];
        let lengths =
            sections.iter().flat_map(|section: &Bytes| (section.len() as u64).to_le_bytes());
        let mut pieces: Vec<Bytes> = vec![lengths.collect()];
        let mut end = CHECKED_FROM + pieces[0].len();
        for section in sections {
            let padding = end.next_multiple_of(ALIGN) - end;
            end += padding + section.len();
            pieces.extend([vec![0; padding].into(), section]);
        }
        let mut checksum = crc32fast::Hasher::new();
        pieces.iter().for_each(|piece| checksum.update(piece));
        let head =
            [&MAGIC[..], &VERSION.to_le_bytes(), &checksum.finalize().to_le_bytes()].concat();
        pieces.insert(0, head.into());
        pieces
    }

    /// The JSON file.
    pub fn to_json(&self) -> String {
        let mut file =
            json!({ "format": JSON_FORMAT, "version": VERSION, "plan": self.manifest() });
        for (name, blob) in
            BLOB_NAMES.into_iter().zip([&self.program.weights(), &self.code[0], &self.code[1]])
        {
            file[name] = BASE64_STANDARD.encode(blob).into();
        }
        file["checksum"] = json_checksum(&mut file).into();
        file.sort_all_objects();
        format!("{file:#}\n")
    }
}

fn is_json(start: &[u8]) -> bool {
    start.trim_ascii_start().starts_with(b"{")
}

fn read_manifest(version: u32, section: &[u8]) -> Result<Value> {
    if version == 1 {
        return parse(section);
    }
    let text = inflate::decompress_to_vec_zlib_with_limit(section, MAX_MANIFEST_BYTES);
    parse(&text.map_err(|error| error!(Damaged, "the plan's manifest is faulty: {error}"))?)
}

fn parse(text: &[u8]) -> Result<Value> {
    match serde_json::from_slice(text) {
        Ok(object @ Value::Object(_)) => Ok(object),
        Ok(_) => Err(error!(Damaged, "the plan has no manifest")),
        Err(error) if error.is_eof() => {
            Err(error!(Damaged, "the plan is cut off after {} bytes", text.len()))
        }
        Err(error) => Err(error!(Damaged, "the plan is not valid JSON: {error}")),
    }
}

fn json_checksum(file: &mut Value) -> u32 {
    file.sort_all_objects();
    crc32fast::hash(file.to_string().as_bytes())
}
