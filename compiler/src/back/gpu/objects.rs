//! Compiling a model's kernels into one bundle, in parallel and through a cache.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread;

use hardwire_kernels::hip::{SUPPORT, support_key};

use super::machine::Machine;
use super::source;
use super::toolchain::Toolchain;
use crate::files::{fingerprint, write_atomically};
use crate::{Error, Result, Target};

/// The whole text of each kernel, by its key.
type Sources = BTreeMap<u64, String>;

/// Checks that there is a compiler for this target's kernels. The error says how to get one.
pub fn find_toolchain(target: &Target) -> Result<()> {
    target.gpu().map_or(Ok(()), |machine| Toolchain::find(machine).map(drop))
}

/// The name of the file that [`build_objects`] writes. It changes with the source of any kernel.
pub(crate) fn objects_name(gpu: &str, sources: &Sources) -> String {
    let keys: Vec<u8> = sources.keys().flat_map(|key| key.to_le_bytes()).collect();
    format!("{gpu}-{:016x}.hwobj", fingerprint(&keys))
}

/// Compiles kernels into a file in `folder`, where it also keeps a cache.
pub(crate) fn build_objects(
    machine: &Machine,
    sources: &Sources,
    folder: &Path,
) -> Result<PathBuf> {
    let toolchain = Toolchain::find(machine)?;
    let (cache, path) = (folder.join("kernels"), folder.join(objects_name(machine.name, sources)));
    std::fs::create_dir_all(&cache)
        .map_err(|error| Error::new(format!("cannot create {}: {error}", cache.display())))?;
    write_atomically(&path, &bundle(&toolchain, sources, Some(&cache))?)?;
    Ok(path)
}

/// The bundles of these kernels and of the support kernels, through the user's cache.
#[cfg(feature = "run")]
pub(crate) fn bundles(machine: &Machine, sources: &Sources) -> Result<[bytes::Bytes; 2]> {
    let (toolchain, cache) = (Toolchain::find(machine)?, crate::files::cache_folder());
    let objects = bundle(&toolchain, sources, cache.as_deref())?;
    Ok([objects.into(), support(&toolchain, machine, cache.as_deref())?.into()])
}

/// The kernels that no model changes, for each architecture that has a working compiler here.
pub fn support_objects() -> Vec<u8> {
    let built = |machine| support(&Toolchain::find(machine)?, machine, None);
    Machine::ALL.iter().flat_map(|machine| built(machine).unwrap_or_default()).collect()
}

fn support(toolchain: &Toolchain, machine: &Machine, cache: Option<&Path>) -> Result<Vec<u8>> {
    bundle(
        toolchain,
        &[(support_key(machine.name), source::text(&[SUPPORT], "", ""))].into(),
        cache,
    )
}

/// See [`hardwire_kernels::hip::objects`] for the format.
fn bundle(toolchain: &Toolchain, kernels: &Sources, cache: Option<&Path>) -> Result<Vec<u8>> {
    /// NVRTC runs on the caller's stack, and recurses deeply.
    const STACK_BYTES: usize = 32 << 20;
    let jobs = std::env::var("NUM_JOBS").ok().and_then(|jobs| jobs.parse().ok());
    let jobs = jobs.unwrap_or_else(|| thread::available_parallelism().map_or(1, usize::from));
    let jobs = jobs.min(kernels.len()).max(1);
    let (waiting, done) = (Mutex::new(kernels.iter()), Mutex::new(BTreeMap::new()));
    let next = || waiting.lock().expect("no worker panics").next();
    let work = || {
        while let Some((&key, source)) = next() {
            let object = cached(toolchain, source, cache);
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
