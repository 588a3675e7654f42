//! Compiling a model's kernels into one bundle, in parallel and through a cache.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread;

use hardwire_kernels::hip::support_key;

use super::machine::{MACHINES, Machine};
use super::source::Source;
use super::toolchain::Toolchain;
use super::{Code, code_of};
use crate::files::{fingerprint, write_atomically};
use crate::{Compiled, Error, Result, Target};

/// Checks that there is a compiler for this target. The error says how to get one.
pub fn find_toolchain(target: &Target) -> Result<()> {
    Toolchain::find(Machine::of(target)?).map(drop)
}

/// The name of the file that [`build_objects`] writes. It changes with the source of any kernel.
pub fn objects_name(compiled: &Compiled) -> String {
    let keys = kernels(compiled.plans.iter().map(code_of)).into_keys();
    let keys: Vec<u8> = keys.flat_map(u64::to_le_bytes).collect();
    format!("{}-{:016x}.hwobj", compiled.target, fingerprint(&keys))
}

/// Compiles the kernels of every plan into a file in `folder`, where it also keeps a cache.
pub fn build_objects(compiled: &Compiled, folder: &Path) -> Result<PathBuf> {
    let toolchain = Toolchain::find(Machine::of(&compiled.target)?)?;
    let (cache, path) = (folder.join("kernels"), folder.join(objects_name(compiled)));
    std::fs::create_dir_all(&cache)
        .map_err(|error| Error::new(format!("cannot create {}: {error}", cache.display())))?;
    let kernels = kernels(compiled.plans.iter().map(code_of));
    write_atomically(&path, &bundle(&toolchain, kernels, Some(&cache))?)?;
    Ok(path)
}

/// The kernels that no model changes, for each architecture that has a working compiler here.
pub fn support_objects() -> Vec<u8> {
    let built = |machine| support(&Toolchain::find(machine)?, machine, None);
    MACHINES.iter().flat_map(|machine| built(machine).unwrap_or_default()).collect()
}

pub(super) fn support(
    toolchain: &Toolchain,
    machine: &Machine,
    cache: Option<&Path>,
) -> Result<Vec<u8>> {
    let source =
        Source { prologue: String::new(), files: vec!["platform", "support"], body: String::new() };
    bundle(toolchain, BTreeMap::from([(support_key(machine.name), &source)]), cache)
}

pub(super) fn kernels<'a>(codes: impl IntoIterator<Item = &'a Code>) -> BTreeMap<u64, &'a Source> {
    codes.into_iter().flat_map(|code| &code.kernels).map(|(&key, source)| (key, source)).collect()
}

/// See [`hardwire_kernels::hip::objects`] for the format.
pub(super) fn bundle(
    toolchain: &Toolchain,
    kernels: BTreeMap<u64, &Source>,
    cache: Option<&Path>,
) -> Result<Vec<u8>> {
    /// NVRTC runs on the caller's stack, and recurses deeply.
    const STACK_BYTES: usize = 32 << 20;
    let jobs = std::env::var("NUM_JOBS").ok().and_then(|jobs| jobs.parse().ok());
    let jobs = jobs.unwrap_or_else(|| thread::available_parallelism().map_or(1, usize::from));
    let jobs = jobs.min(kernels.len()).max(1);
    let (waiting, done) = (Mutex::new(kernels.into_iter()), Mutex::new(BTreeMap::new()));
    let next = || waiting.lock().expect("no worker panics").next();
    let work = || {
        while let Some((key, source)) = next() {
            let object = cached(toolchain, &source.text(), cache);
            done.lock().expect("no worker panics").insert(key, object);
        }
    };
    thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        (0..jobs).try_for_each(|job| spawn(job).map(drop))
    })
    .map_err(|error| Error::new(format!("cannot start a thread to compile kernels: {error}")))?;
    let mut bundle = Vec::new();
    for (key, object) in done.into_inner().expect("no worker panics") {
        let object = object?;
        bundle.extend([key, object.len() as u64].map(u64::to_le_bytes).as_flattened());
        bundle.extend(object);
    }
    Ok(bundle)
}

/// An entry ends in a hash of its object, so that a damaged one is compiled again.
fn cached(toolchain: &Toolchain, source: &str, cache: Option<&Path>) -> Result<Vec<u8>> {
    let Some(cache) = cache else { return toolchain.compile(source) };
    let [compiler, text] = [toolchain.identity(), source].map(|text| fingerprint(text.as_bytes()));
    let path = cache.join(format!("{compiler:016x}{text:016x}"));
    let entry = std::fs::read(&path).unwrap_or_default();
    if let Some((object, hash)) = entry.split_last_chunk()
        && fingerprint(object).to_le_bytes() == *hash
    {
        return Ok(object.to_vec());
    }
    let object = toolchain.compile(source)?;
    // A cache that cannot be written only costs time.
    _ = write_atomically(&path, &[&object[..], &fingerprint(&object).to_le_bytes()].concat());
    Ok(object)
}
