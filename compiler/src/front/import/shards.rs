//! Finding every file of a checkpoint from its index, its folder or any one shard.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use crate::names::{listed, quoted};
use crate::{Error, Result, files};

/// The files of one checkpoint.
pub(super) struct Checkpoint {
    pub index: Option<PathBuf>,
    pub shards: BTreeSet<PathBuf>,
    /// The shard in which the index puts each tensor.
    pub homes: BTreeMap<String, PathBuf>,
}

impl Checkpoint {
    pub fn find(path: &Path) -> Result<Self> {
        if path.is_dir() {
            return Self::in_folder(path);
        } else if files::has_extension(path, &["json"]) {
            return Self::of_index(path);
        }
        // A file can be read in a folder that cannot be listed.
        let neighbours = neighbours(path).unwrap_or_default();
        for index in neighbours.iter().filter(|path| is_index(path)) {
            let checkpoint = Self::of_index(index)?;
            if checkpoint.shards.contains(path) {
                return Ok(checkpoint);
            }
        }
        Self::of_file(path, &neighbours)
    }

    /// The one checkpoint that a folder holds.
    fn in_folder(folder: &Path) -> Result<Self> {
        let paths = files::entries(folder)?;
        let indexed = paths.iter().filter(|path| is_index(path)).map(|path| Self::of_index(path));
        let mut found = indexed.collect::<Result<Vec<_>>>()?;
        for path in paths.iter().filter(|path| files::has_extension(path, &["safetensors"])) {
            if !found.iter().any(|known| known.shards.contains(path)) {
                found.push(Self::of_file(path, &paths)?);
            }
        }
        let firsts = found.iter().filter_map(|it| it.index.as_ref().or(it.shards.first()));
        let message = match &firsts.map(|path| name_of(path)).collect::<Vec<_>>()[..] {
            [_] => return Ok(found.remove(0)),
            [] => "this folder has no safetensors file".to_owned(),
            names => format!("this folder has several checkpoints: {}", listed(names)),
        };
        Err(Error::new(message).with_help("name the file").at(folder.display()))
    }

    /// Hugging Face's index, whose `weight_map` names the file of each tensor.
    fn of_index(index: &Path) -> Result<Self> {
        let bytes = files::map(index)?;
        let homes = homes(&bytes, index.parent().unwrap_or(index));
        let homes = homes.map_err(|error| error.at(index.display()))?;
        let shards = homes.values().cloned().collect();
        Ok(Self { index: Some(index.to_owned()), shards, homes })
    }

    /// A file that no index lists: the whole checkpoint, unless its name numbers it as a shard.
    fn of_file(path: &Path, neighbours: &[PathBuf]) -> Result<Self> {
        let mut shards = BTreeSet::from([path.to_owned()]);
        if let Some(own) = Numbered::parse(name_of(path)) {
            let others = neighbours.iter().filter_map(|path| Numbered::parse(name_of(path)));
            let fellows = others.filter(|it| (it.before, it.after) == (own.before, own.after));
            let mut numbers: BTreeSet<usize> = fellows.map(|it| it.number).collect();
            // Some writers count from 0. One missing shard is enough to report.
            let mut expected = (usize::from(!numbers.contains(&0))..).take(own.count);
            numbers.extend(expected.find(|number| !numbers.contains(number)));
            shards.extend(numbers.iter().map(|&number| path.with_file_name(own.with(number))));
        }
        Ok(Self { index: None, shards, homes: BTreeMap::new() })
    }
}

/// A file, and any others that its name numbers as its fellow shards.
pub(super) fn with_fellows(path: &Path) -> Result<BTreeSet<PathBuf>> {
    let shards = Checkpoint::of_file(path, &neighbours(path).unwrap_or_default())?.shards;
    shards.iter().try_for_each(|shard| require(shard, path))?;
    Ok(shards)
}

/// Refuses a checkpoint that lacks this shard.
pub(super) fn require(shard: &Path, checkpoint: &Path) -> Result<()> {
    if shard == checkpoint || shard.exists() {
        return Ok(());
    }
    let error = Error::new(format!("its shard {} is missing", shard.display()));
    Err(error.with_help("put every shard in the folder").at(checkpoint.display()))
}

pub(super) fn cut_off(evidence: String) -> Error {
    Error::new(format!("the file is cut off: {evidence}")).with_help("download or save it again")
}

pub(super) fn mixed(evidence: String) -> Error {
    let help = "the files are of different checkpoints; download or save them all again";
    Error::new(evidence).with_help(help)
}

fn homes(index: &[u8], folder: &Path) -> Result<BTreeMap<String, PathBuf>> {
    let help = "name a .safetensors file, or the .safetensors.index.json of several";
    let refusal = |why| Error::new(format!("this is no index of shards: {why}")).with_help(help);
    let json: serde_json::Value =
        serde_json::from_str(&files::text(index)?).map_err(|error| refusal(error.to_string()))?;
    let map = json["weight_map"].as_object().filter(|map| !map.is_empty());
    let is_inside = |part: Component| matches!(part, Component::Normal(_) | Component::CurDir);
    let home = |(tensor, file): (&String, &serde_json::Value)| match file
        .as_str()
        .filter(|file| Path::new(file).components().all(is_inside))
    {
        Some(file) => Ok((tensor.clone(), folder.join(file))),
        None => Err(refusal(format!("{} is not in a file of its folder", quoted(tensor)))),
    };
    map.ok_or_else(|| refusal("it has no `weight_map`".into()))?.iter().map(home).collect()
}

/// The entries of a file's folder, with their paths spelt like its own.
fn neighbours(path: &Path) -> Option<Vec<PathBuf>> {
    let entries = files::entries(&Path::new(".").join(path.parent()?)).ok()?;
    entries.iter().map(|entry| Some(path.with_file_name(entry.file_name()?))).collect()
}

/// Such as `model.safetensors.index.json`, or `model.safetensors.index.fp16.json`.
fn is_index(path: &Path) -> bool {
    files::has_extension(path, &["json"])
        && name_of(path).to_ascii_lowercase().contains(".safetensors.index.")
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// A name such as `model-00001-of-00003.safetensors`, split around its own number.
struct Numbered<'a> {
    before: &'a str,
    number: usize,
    width: usize,
    after: &'a str,
    count: usize,
}

impl<'a> Numbered<'a> {
    fn parse(name: &'a str) -> Option<Self> {
        const OF: &str = "-of-";
        let is_digit = |c: char| c.is_ascii_digit();
        let (start, after) = name.split_at(name.rfind(OF)?);
        let (before, digits) = start.split_at(start.trim_end_matches(is_digit).len());
        let count = after[OF.len()..].split(|c| !is_digit(c)).next()?.parse().ok()?;
        Some(Self { before, number: digits.parse().ok()?, width: digits.len(), after, count })
    }

    fn with(&self, number: usize) -> String {
        format!("{}{number:02$}{}", self.before, self.after, self.width)
    }
}
