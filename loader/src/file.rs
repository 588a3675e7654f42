//! The binary form of a plan, read where it lies. docs/plans.md describes it.

use hardwire_kernels::words::Words;
use hardwire_program::{ALIGN, Contents};

use crate::error::{Error, Result, ensure, error};

/// Raised for a change that the names in a manifest do not show, and that needs a migration.
pub(crate) const VERSION: u32 = 2;
/// Its first byte is not ASCII and its last is a line feed, so a transfer as text spoils it.
pub(crate) const MAGIC: &[u8; 8] = b"\x89HWPLAN\n";
/// Where the bytes that the checksum covers start.
pub(crate) const CHECKED_FROM: usize = 16;

/// The sections of a file that agrees with its checksum. Version 1 has only the first four.
#[cfg_attr(not(feature = "std"), expect(dead_code, reason = "firmware reads only the program"))]
pub(crate) struct Sections<'a> {
    pub version: u32,
    pub manifest: &'a [u8],
    pub weights: &'a [u8],
    /// The bundles of the GPU kernels and of the support kernels.
    pub code: [&'a [u8]; 2],
    words: &'a [u8],
    text: &'a [u8],
}

impl<'a> Sections<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        ensure!(cfg!(target_endian = "little"), WrongTarget, "plans are little-endian");
        ensure!(
            bytes.iter().zip(MAGIC).all(|(byte, magic)| byte == magic),
            Damaged,
            "this is not a saved plan; `hardwire build` makes one"
        );
        let cut_off = || error!(Damaged, "the plan is cut off after {} bytes", bytes.len());
        let header = bytes.get(..ALIGN).ok_or_else(cut_off)?;
        let word = |index: usize| u32::from_le_bytes(header.as_chunks().0[index]);
        check_version(word(2).into())?;
        let (mut sections, mut end) = ([&bytes[..0]; 6], ALIGN);
        let lengths =
            header[CHECKED_FROM..].as_chunks().0.iter().take(if word(2) == 1 { 4 } else { 6 });
        for (section, length) in sections.iter_mut().zip(lengths) {
            let start = end.next_multiple_of(ALIGN);
            let length = usize::try_from(u64::from_le_bytes(*length)).unwrap_or(usize::MAX);
            end = start.saturating_add(length);
            *section = bytes.get(start..end).ok_or_else(cut_off)?;
        }
        check_sum(checksum(&bytes[CHECKED_FROM..]) == word(3) && end == bytes.len())?;
        let [manifest, weights, objects, support, words, text] = sections;
        Ok(Self { version: word(2), manifest, weights, code: [objects, support], words, text })
    }

    /// The program's words and text, unless another release laid them out in another way.
    pub fn image(&self) -> Option<(StoredWords<'a>, &'a str)> {
        let ([layout, width], bytes) =
            self.words.split_first_chunk::<8>().map(|(head, rest)| {
                ([0, 1].map(|at| u32::from_le_bytes(head.as_chunks().0[at])), rest)
            })?;
        let suits = self.version == VERSION
            && layout == Contents::LAYOUT
            && [4, size_of::<isize>()].contains(&(width as usize));
        let text = core::str::from_utf8(self.text).ok().filter(|_| suits)?;
        Some((StoredWords { width: width as usize, bytes }, text))
    }
}

/// Words of four bytes, or of eight if some need them.
#[derive(Clone, Copy)]
pub(crate) struct StoredWords<'a> {
    pub width: usize,
    pub bytes: &'a [u8],
}

impl StoredWords<'_> {
    pub fn widened(self) -> impl ExactSizeIterator<Item = isize> {
        let word = |bytes: &[u8]| {
            bytes.iter().rev().skip(1).fold(bytes[bytes.len() - 1] as i8 as isize, |word, &byte| {
                word << 8 | isize::from(byte)
            })
        };
        self.bytes.chunks_exact(self.width).map(word)
    }
}

#[cfg(feature = "std")]
fn checksum(bytes: &[u8]) -> u32 {
    crc32fast::hash(bytes)
}

/// The same CRC-32 a bit at a time, since that crate's tables would take 16 KiB of flash.
#[cfg(not(feature = "std"))]
fn checksum(bytes: &[u8]) -> u32 {
    let shift = |sum: u32, _| sum >> 1 ^ (0xedb8_8320 * (sum & 1));
    !bytes.iter().fold(!0, |sum, &byte| (0..8).fold(sum ^ u32::from(byte), shift))
}

pub(crate) fn check_version(version: u64) -> Result<()> {
    ensure!(version > 0, Damaged, "the plan has no version");
    if version > VERSION.into() {
        return Err(Error::unknown(format_args!("version {version} of the format")));
    }
    Ok(())
}

pub(crate) fn check_sum(agrees: bool) -> Result<()> {
    ensure!(agrees, Damaged, "the plan differs from its checksum; copy or build it again");
    Ok(())
}
