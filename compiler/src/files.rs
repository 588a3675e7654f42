//! Reading and writing whole files.

use std::borrow::Cow;
use std::io::Write;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::{Error, Result};

/// Maps a file into memory, so that only the parts in use are ever read.
pub fn map(path: &Path) -> Result<Bytes> {
    let failed = |error| Error::new(format!("cannot read {}: {error}", path.display()));
    let file = std::fs::File::open(path).map_err(failed)?;
    if !file.metadata().map_err(failed)?.is_file() {
        return Err(failed(std::io::Error::other("it is not a file")));
    }
    // SAFETY: as with any compiler's inputs, the file must not change during the build. The
    // mapping is read-only, and no reader relies on its contents for memory safety.
    let mapping = unsafe { memmap2::Mmap::map(&file) }.map_err(failed)?;
    if mapping.starts_with(b"version https://git-lfs") {
        let error = Error::new("this is a Git LFS pointer, not the file itself");
        return Err(error.with_help("run `git lfs pull`").at(path.display()));
    }
    Ok(Bytes::from_owner(mapping))
}

/// Replaces a file in one step: a reader sees the old contents or the new, never a part.
pub fn write_atomically(path: &Path, contents: &[u8]) -> Result<()> {
    write_pieces(path, &[contents])
}

/// The same for contents that come in pieces.
pub fn write_pieces(path: &Path, pieces: &[impl AsRef<[u8]>]) -> Result<()> {
    let write = || {
        // Renaming onto a device or a pipe would remove it.
        if std::fs::metadata(path).is_ok_and(|old| !old.is_file() && !old.is_dir()) {
            return Err(std::io::Error::other("it is not a regular file"));
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let mut file = builder.tempfile_in(folder.unwrap_or(Path::new(".")))?;
        pieces.iter().try_for_each(|piece| file.write_all(piece.as_ref()))?;
        file.persist(path).map(drop).map_err(|error| error.error)
    };
    write().map_err(|error| Error::new(format!("cannot write {}: {error}", path.display())))
}

/// A hash of every byte, which is the same on every machine and in every version of Rust.
pub fn fingerprint(bytes: &[u8]) -> u64 {
    twox_hash::XxHash64::oneshot(0, bytes)
}

/// The text of a file: UTF-8, or what its byte-order mark says.
pub fn text(bytes: &[u8]) -> Result<Cow<'_, str>> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text),
        _ => Err(Error::new("this is not text in UTF-8").with_help("save it as UTF-8")),
    }
}

/// Whether a file's name ends in one of these extensions, in any letter case.
pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|it| own.eq_ignore_ascii_case(it)))
}

/// What a folder holds, in order of name, without the hidden files that systems leave there.
pub fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    const LITTER: [&str; 3] = ["Thumbs.db", "desktop.ini", "__MACOSX"];
    let failed = |error| Error::new(format!("cannot read {}: {error}", folder.display()));
    let mut paths = Vec::new();
    for entry in folder.read_dir().map_err(failed)? {
        let name = entry.map_err(failed)?.file_name();
        let is_litter = LITTER.iter().any(|litter| name.eq_ignore_ascii_case(litter));
        if !is_litter && !name.as_encoded_bytes().starts_with(b".") {
            paths.push(folder.join(name));
        }
    }
    paths.sort();
    Ok(paths)
}

/// Where what one command compiled is kept for the next.
pub fn cache_folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let caches =
        || variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let folder = variable("HARDWIRE_CACHE").or_else(|| Some(caches()?.join("hardwire")));
    folder.filter(|folder| std::fs::create_dir_all(folder).is_ok())
}

#[cfg(all(test, unix))]
mod tests {
    #[test]
    fn what_is_not_a_regular_file_is_never_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("pipe");
        assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
        let error = super::write_atomically(&path, b"plan").unwrap_err();
        assert!(error.to_string().contains("not a regular file"));
        assert!(!path.metadata().unwrap().is_file());
    }
}
