//! Reading and writing whole files.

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
        file.write_all(contents)?;
        file.persist(path).map(drop).map_err(|error| error.error)
    };
    write().map_err(|error| Error::new(format!("cannot write {}: {error}", path.display())))
}

/// A hash of every byte, which is the same on every machine and changes with any one word.
pub fn fingerprint(bytes: &[u8]) -> u64 {
    const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
    let (mut words, tail) = bytes.as_chunks();
    let mut state = tail.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    state ^= (bytes.len() as u64).wrapping_mul(MULTIPLIER);
    // Macros are built without optimisation, where a pattern costs less than an iterator's calls.
    while let [word, rest @ ..] = words {
        state = (state ^ u64::from_le_bytes(*word)).wrapping_mul(MULTIPLIER);
        state ^= state >> 29;
        words = rest;
    }
    state.wrapping_mul(MULTIPLIER)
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
