//! Text for people: the two output streams, tables and units.

use std::io::{ErrorKind, Write};

use hardwire_compiler::{Error, Result};

/// Writes a line to standard output. A reader that has gone away, such as `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    match writeln!(std::io::stdout(), "{}", text.trim_end_matches('\n')) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::new(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Writes a line to standard error.
pub fn note(text: &str) {
    let lines: Vec<String> = text.lines().map(printable).collect();
    // There is nowhere left to report a failure.
    _ = writeln!(std::io::stderr(), "{}", lines.join("\n"));
}

/// Writes a warning to standard error.
pub fn warn(text: &str) {
    note(&format!("warning: {text}"));
}

/// Writes an error to standard error.
pub fn report(error: &Error) {
    note(&format!("error: {error}"));
}

/// Escapes control characters, since names come from model files.
pub fn printable(text: &str) -> String {
    let escape = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.into() };
    text.chars().map(escape).collect()
}

/// Lines up columns. `align` has `<` or `>` for each of them.
pub fn table<const N: usize>(
    align: &[u8; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    /// A longer cell pushes its own row out of line, and does not widen the others.
    const WIDEST: usize = 56;
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| printable(&cell))).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count().min(WIDEST)).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).zip(align).map(|((cell, width), side)| match side {
            b'>' => format!("{cell:>width$}"),
            _ => format!("{cell:<width$}"),
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// A size, such as `1.5 MiB`.
pub fn bytes(count: u64) -> String {
    scaled(count, 1024.0, [" B", " KiB", " MiB", " GiB"])
}

/// A count, such as `1.8 G`.
pub fn count(count: u64) -> String {
    scaled(count, 1000.0, ["", " k", " M", " G"])
}

fn scaled(count: u64, base: f64, units: [&str; 4]) -> String {
    match (1..units.len()).rfind(|&power| count as f64 >= base.powi(power as i32)) {
        Some(power) => format!("{:.1}{}", count as f64 / base.powi(power as i32), units[power]),
        None => format!("{count}{}", units[0]),
    }
}

/// `1 input` or `2 inputs`.
pub fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Names in backquotes, between commas.
pub fn listed(names: &[String]) -> String {
    names.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}
