//! A tuning table as TOML. Saving edits the file, so a person's comments survive.

use std::fmt;
use std::fs::File;
use std::ops::Range;
use std::path::Path;

use toml_edit::{Document, DocumentMut, InlineTable, Item, TableLike, Value};

use super::{Entry, Table};
use crate::{Config, Error, Result, files};

const VERSION: i64 = 1;
/// The one key of an entry that is not a setting.
const TRIED: &str = "tried";

impl Table {
    /// Reads a table from a file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::parse(&read_text(path)?, &path.display().to_string())
    }

    /// Reads a table from text. Errors name `source` and a line.
    pub fn parse(text: &str, source: &str) -> Result<Self> {
        let reader = Reader { text, source };
        let document =
            Document::parse(text).map_err(|error| reader.error(error.span(), error.message()))?;
        reader.table(document.as_table())
    }

    /// Writes these entries into a file, which keeps its other entries and its comments.
    ///
    /// The file is created if need be, and replaced in one step. Writers take turns.
    pub fn merge_into(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        // Replacing a link would leave the file behind it as it was.
        let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let _turn = take_turn(&target)
            .map_err(|error| Error::new(format!("cannot write {}: {error}", path.display())))?;
        let old = if target.exists() { read_text(path)? } else { String::new() };
        Self::parse(&old, &path.display().to_string())?;
        let mut text = self.edit(&old.replace("\r\n", "\n"));
        if old.contains("\r\n") {
            text = text.replace('\n', "\r\n");
        }
        files::write_atomically(&target, text.as_bytes())
    }

    /// `text`, which holds a valid table, with these entries in their sorted places.
    fn edit(&self, text: &str) -> String {
        let mut document: DocumentMut = text.parse().expect("the text was read as a table");
        document.entry("version").or_insert(toml_edit::value(VERSION));
        for (device, entries) in &self.devices {
            let section = document.entry(device).or_insert_with(toml_edit::table);
            let section =
                section.as_table_like_mut().expect("a device's entries were read as a table");
            for (id, entry) in entries {
                let mut value = Value::from(inline(entry));
                match section.get_mut(id).and_then(Item::as_value_mut) {
                    Some(old) => {
                        *value.decor_mut() = old.decor().clone();
                        *old = value;
                    }
                    None => drop(section.insert(id, Item::Value(value))),
                }
            }
            section.sort_values();
        }
        let mut sections: Vec<_> = document
            .iter_mut()
            .filter_map(|(key, item)| Some((key.get().to_owned(), item.as_table_mut()?)))
            .collect();
        sections.sort_by(|a, b| a.0.cmp(&b.0));
        (1..)
            .zip(sections)
            .for_each(|(position, (_, section))| section.set_position(Some(position)));
        document.to_string()
    }
}

/// The table as the text of a file.
impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.edit(""))
    }
}

fn inline(entry: &Entry) -> InlineTable {
    let plain = |text: &str| match (text.parse::<i64>(), text.parse::<bool>()) {
        (Ok(number), _) if number.to_string() == text => Value::from(number),
        (_, Ok(flag)) => Value::from(flag),
        _ => Value::from(text),
    };
    let settings = entry.config.iter().map(|(key, value)| (key, plain(value)));
    settings.chain(entry.tried.map(|tried| (TRIED, Value::from(tried as i64)))).collect()
}

/// Locks out other writers until the result is dropped. The table itself is replaced by each
/// write, so the lock is on its folder, or on a file beside it where folders cannot be opened.
fn take_turn(path: &Path) -> std::io::Result<File> {
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let guard =
        if cfg!(unix) { File::open(folder)? } else { File::create(path.with_extension("lock"))? };
    guard.lock()?;
    Ok(guard)
}

fn read_text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(|error| {
        Error::new(format!("cannot read {}: {error}", path.display()))
            .with_help("`hardwire tune` makes a tuning table")
    })?;
    files::text(&bytes).map(String::from).map_err(|error| error.at(path.display()))
}

struct Reader<'a> {
    text: &'a str,
    source: &'a str,
}

impl Reader<'_> {
    fn place(&self, span: Option<Range<usize>>) -> String {
        let before =
            &self.text.as_bytes()[..span.map_or(0, |span| span.start.min(self.text.len()))];
        format!("{}:{}", self.source, 1 + before.iter().filter(|&&byte| byte == b'\n').count())
    }

    fn error(&self, span: Option<Range<usize>>, message: impl Into<String>) -> Error {
        Error::new(message).at(self.place(span))
    }

    fn table(&self, root: &toml_edit::Table) -> Result<Table> {
        let version = root.get("version");
        match version.map(Item::as_integer) {
            Some(Some(VERSION)) => {}
            None if root.is_empty() => {}
            Some(Some(newer)) if newer > VERSION => {
                let error = self
                    .error(version.and_then(Item::span), format!("this table has version {newer}"));
                return Err(
                    error.with_help(format!("upgrade Hardwire: this one reads version {VERSION}"))
                );
            }
            _ => {
                let error = self.error(version.and_then(Item::span), "this is not a tuning table");
                return Err(error.with_help(format!("a table starts with `version = {VERSION}`")));
            }
        }
        let mut table = Table::new();
        for (device, section) in root.iter().filter(|&(key, _)| key != "version") {
            let entries = section.as_table_like().ok_or_else(|| {
                let error =
                    self.error(section.span(), format!("`{device}` is not a device's section"));
                error.with_help("put entries under a heading such as [sm_90] or [avx2]")
            })?;
            for (id, _) in entries.iter() {
                table.insert_entry(device, id, self.entry(entries, id)?);
            }
        }
        Ok(table)
    }

    fn entry(&self, entries: &dyn TableLike, id: &str) -> Result<Entry> {
        let (key, item) = entries.get_key_value(id).expect("the id is one of this table's keys");
        let malformed = |span, what: String| {
            self.error(span, what)
                .with_help(format!("write an entry as {id:?} = {{ tile = \"64x64\", stages = 3 }}"))
        };
        let settings = item
            .as_table_like()
            .ok_or_else(|| malformed(key.span(), format!("`{id}` has no settings")))?;
        let mut entry =
            Entry { config: Config::default(), tried: None, origin: Some(self.place(key.span())) };
        for (name, setting) in settings.iter() {
            let invalid = || {
                malformed(
                    setting.span().or(key.span()),
                    format!("`{name}` cannot be this {}", setting.type_name()),
                )
            };
            match (name, setting.as_value()) {
                (TRIED, _) => {
                    entry.tried = Some(
                        setting
                            .as_integer()
                            .and_then(|count| count.try_into().ok())
                            .ok_or_else(invalid)?,
                    )
                }
                (_, Some(Value::String(text))) => {
                    entry.config = entry.config.with(name, text.value())
                }
                (_, Some(Value::Integer(number))) => {
                    entry.config = entry.config.with(name, number.value())
                }
                (_, Some(Value::Boolean(flag))) => {
                    entry.config = entry.config.with(name, flag.value())
                }
                _ => return Err(invalid()),
            }
        }
        Ok(entry)
    }
}
