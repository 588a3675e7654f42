//! Amounts of memory, as people write them.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// An amount of memory, written like `16500`, `24 KiB` or `2 MB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSize(pub usize);

impl FromStr for ByteSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let units = [("", 1.0), ("B", 1.0), ("bytes", 1.0), ("kB", 1e3), ("MB", 1e6), ("GB", 1e9)];
        let binary = ["KiB", "MiB", "GiB"].into_iter().zip([10, 20, 30].map(|n| f64::from(1 << n)));
        let scale = units.into_iter().chain(binary).find(|(name, _)| *name == unit.trim());
        match (number.trim().replace('_', "").parse::<f64>(), scale) {
            (Ok(number @ 0.0..), Some((_, scale))) => Ok(Self((number * scale) as usize)),
            _ => Err(Error::new(format!("`{text}` is not a size"))
                .with_help("write a number, and perhaps B, KiB, MiB, GiB, kB, MB or GB")),
        }
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            bytes @ ..100_000 => write!(f, "{bytes} bytes"),
            // Rounded up, so that either figure of a need can be given back as the budget.
            bytes => {
                let tenths = (bytes as u128 * 10).div_ceil(1024);
                write!(f, "{bytes} bytes ({}.{} KiB)", tenths / 10, tenths % 10)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::ByteSize;

    #[test]
    fn sizes_take_binary_and_decimal_units() {
        for (text, bytes) in
            [("16_500", 16_500), ("24 KiB", 24_576), ("1.5MiB", 3 << 19), ("2 kB", 2000)]
        {
            assert_eq!(text.parse(), Ok(ByteSize(bytes)));
        }
        for text in ["", "KiB", "-1", "24 KB", "24 K", "1e3", "inf"] {
            assert!(text.parse::<ByteSize>().is_err(), "{text}");
        }
    }

    #[test]
    fn both_figures_of_a_size_read_back_as_enough() {
        for size in (100_000..103_000).map(ByteSize) {
            let text = size.to_string();
            let (exact, rounded) = text.trim_end_matches(')').split_once('(').unwrap();
            assert_eq!(exact.parse(), Ok(size));
            assert!(rounded.parse::<ByteSize>().unwrap() >= size, "{text}");
        }
    }
}
