//! Naming a sound file that is in the wrong format for its use, with the way to convert it.
//!
//! A file is looked at here only once its reader has refused it, so no guess hides a readable one.

mod format;

use std::path::Path;

use bytes::Bytes;

use self::format::Format::{self, *};
use super::{FrontEnd, onnx, tensorflow};
use crate::{Error, files};

/// What a file was given as.
#[derive(Clone, Copy)]
pub enum Role {
    /// A model in this format.
    Model(&'static FrontEnd),
    /// A saved plan.
    Plan,
    /// The weights of a declaration.
    Weights,
    /// The value of an input or an output.
    Tensor,
}

/// The refusal of a file that is known to be in another format, or else its reader's own `error`.
pub fn explain(path: &Path, role: Role, error: Error) -> Error {
    let format = if path.is_dir() { of_folder(path) } else { of_file(path) };
    let Some(format) = format.filter(|format| !format.serves(role)) else { return error };
    let wanted = match role {
        Role::Model(_) | Role::Plan => "a model",
        Role::Weights => "weights",
        Role::Tensor => "a tensor",
    };
    let message = match (format, role) {
        (_, Role::Model(front)) if format.key().is_some() => {
            format!("this is {}, not {}", format.name(), front.title)
        }
        _ => format!("this is {}, which Hardwire does not read as {wanted}", format.name()),
    };
    Error::new(message).with_help(format.remedy(role)).at(path.display())
}

/// The bytes that a format has at an offset.
const SIGNATURES: &[(usize, &[u8], Format)] = &[
    (0, b"\x89HWPLAN\n", Plan),
    (0, b"\x93NUMPY", NumPy),
    (4, b"ORTM", Ort),
    (4, b"TFL3", TfLite),
    (4, b"ET12", Converted("an ExecuTorch program")),
    (0, b"ftrt", Converted("a TensorRT engine")),
    (0, b"ptrt", Converted("a TensorRT engine")),
    (0, b"GGUF", Gguf),
    (0, b"\x89HDF\r\n", Hdf5),
    // The pickled number that `torch.save` began with, before it wrote archives.
    (2, b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20", PyTorch),
    (0, b"\x1f\x8b\x08", Archive("gzip")),
    (4, b"1AY&SY", Archive("bzip2")),
    (0, b"\xfd7zXZ\0", Archive("xz")),
    (0, b"\x28\xb5\x2f\xfd", Archive("Zstandard")),
    (0, b"7z\xbc\xaf\x27\x1c", Archive("7-Zip")),
    (0, b"Rar!\x1a\x07", Archive("RAR")),
    (257, b"ustar", Archive("tar")),
    (0, b"\x89PNG\r\n", Image("PNG")),
    (0, b"\xff\xd8\xff", Image("JPEG")),
    (0, b"GIF8", Image("GIF")),
    (8, b"WEBPVP8", Image("WebP")),
    (0, b"II*\0", Image("TIFF")),
    (0, b"MM\0*", Image("TIFF")),
    (8, b"WAVE", Sound("WAV")),
    (0, b"fLaC", Sound("FLAC")),
    (0, b"OggS", Sound("Ogg")),
];

/// Formats that have no signature to go by.
const EXTENSIONS: &[(&[&str], Format)] = &[
    (&["mlmodel", "mlpackage", "mlmodelc"], Converted("a Core ML model")),
    (&["engine", "trt"], Converted("a TensorRT engine")),
    (&["caffemodel"], Converted("a Caffe model")),
    (&["pdmodel", "pdiparams"], Converted("a PaddlePaddle model")),
    (&["bmp"], Image("BMP")),
    (&["ppm", "pgm"], Image("Netpbm")),
    (&["mp3"], Sound("MP3")),
    (&["bin", "raw", "dat", "data", "onnx_data"], Raw),
];

fn of_file(path: &Path) -> Option<Format> {
    let bytes = files::map(path).ok().filter(|bytes| !bytes.is_empty())?;
    (by_signature(&bytes).or_else(|| by_reader(path, &bytes)))
        .or_else(|| of_text(&bytes))
        .or_else(|| by_extension(path))
}

fn of_folder(folder: &Path) -> Option<Format> {
    let paths = files::entries(folder).ok()?;
    if paths.iter().any(|path| path.ends_with("saved_model.pb")) {
        return Some(SavedModel);
    } else if paths.iter().any(|path| files::has_extension(path, &["onnx"])) {
        return None;
    }
    let signed = paths.iter().filter_map(|path| by_signature(&files::map(path).ok()?));
    let held: Vec<Format> = signed.collect();
    let checkpoint = [Safetensors, PyTorch, Keras, Hdf5].into_iter().find(|it| held.contains(it));
    by_extension(folder).or(checkpoint)
}

/// Whether the bytes are a GGUF file's, if they have any signature.
pub(super) fn signed_as_gguf(bytes: &[u8]) -> Option<bool> {
    by_signature(bytes).map(|format| format == Gguf)
}

fn by_signature(bytes: &[u8]) -> Option<Format> {
    let has = |at: usize, mark: &[u8]| bytes.get(at..).is_some_and(|rest| rest.starts_with(mark));
    match bytes {
        // It starts with a length, which can look like any short signature.
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Some(Safetensors),
        [b'P', b'K', 3, 4, ..] => Some(of_zip(bytes)),
        _ => match SIGNATURES.iter().find(|(at, mark, _)| has(*at, mark)) {
            Some(&(.., format)) => Some(format),
            None => matches!(bytes, [0x80, 2..=5, .., b'.']).then_some(Pickle),
        },
    }
}

/// An archive is known by the name of its first member.
fn of_zip(bytes: &[u8]) -> Format {
    let name = || {
        let length = u16::from_le_bytes(*bytes.get(26..)?.first_chunk()?);
        str::from_utf8(bytes.get(30..)?.get(..length.into())?).ok()
    };
    match name().unwrap_or_default() {
        name if name.ends_with(".npy") => NumPy,
        name if name.ends_with("/data.pkl") || name.ends_with("/data/0") => PyTorch,
        name if name.ends_with("/version") || name.contains("/data/weights/") => PyTorch,
        "metadata.json" | "config.json" => Keras,
        _ => Archive("ZIP"),
    }
}

/// Protocol buffers have no signature.
fn by_reader(path: &Path, bytes: &Bytes) -> Option<Format> {
    if onnx::Model::from_bytes(bytes.clone()).is_ok() {
        Some(Onnx)
    } else if tensorflow::Model::from_bytes(bytes.clone()).is_ok() {
        Some(GraphDef)
    } else if onnx::read_tensor(bytes.clone()).is_ok() {
        Some(TensorProto)
    } else {
        path.ends_with("saved_model.pb").then_some(SavedModel)
    }
}

fn of_text(bytes: &[u8]) -> Option<Format> {
    const LOOKED_AT: usize = 4096;
    let (start, ..) = encoding_rs::UTF_8.decode(&bytes[..bytes.len().min(LOOKED_AT)]);
    let start = start.trim().to_lowercase();
    let has = |marks: &[&str]| marks.iter().any(|mark| start.contains(mark));
    // The cut can fall inside the last character.
    let is_binary = |c: char| c == '\u{fffd}' || c.is_control() && !c.is_whitespace();
    Some(match () {
        () if start.is_empty() || start.chars().rev().skip(1).any(is_binary) => return None,
        () if has(&["\"weight_map\""]) => Safetensors,
        () if has(&["ir_version", "\"irversion\""]) => OnnxText,
        () if start.starts_with("node {") => GraphDefText,
        () if start.starts_with('<') && has(&["<net "]) => Converted("an OpenVINO model"),
        () if start.starts_with('<') && has(&["<html", "<!doctype html"]) => WebPage,
        () if start.starts_with('{') => Json,
        () => Text,
    })
}

fn by_extension(path: &Path) -> Option<Format> {
    let found = EXTENSIONS.iter().find(|(extensions, _)| files::has_extension(path, extensions));
    found.map(|&(_, format)| format)
}
