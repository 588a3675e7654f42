//! Loading a model's kernels: as machine code, or else as PTX that a later GPU's driver compiles.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::vec::Vec;
use std::{format, thread};

use hardwire_kernels::hip::Object;
use hardwire_kernels::targets::capability_of;

use super::resources::Owned;
use super::{Error, ErrorKind, Gpu, settings};

/// The first compute capability at which a kernel can start before the one ahead of it ends.
const OVERLAPPING: u32 = 90;

/// Loads the objects of one target on one GPU.
pub(super) struct Loader<'a> {
    gpu: &'a Gpu,
    /// The compute capabilities of the target and of the GPU, which are 0 on AMD.
    built: u32,
    found: u32,
    /// Whether the kernels that it loads wait for each other by themselves.
    pub overlaps: bool,
}

impl<'a> Loader<'a> {
    pub fn new(gpu: &'a Gpu, target: &str) -> Result<Self, Error> {
        let [built, found] = [target, gpu.architecture()].map(|it| capability_of(it).unwrap_or(0));
        let asked = settings::variable("HARDWIRE_OVERLAP", &[("on", true), ("off", false)])?;
        Ok(Self { gpu, built, found, overlaps: found >= OVERLAPPING && asked != Some(false) })
    }

    /// Machine code runs on the later GPUs of its generation, with exceptions.
    fn is_same_generation(&self) -> bool {
        self.built / 10 == self.found / 10
    }

    /// The module of each key. The driver takes a while over PTX, so several threads hand it that.
    ///
    /// # Safety
    /// The compiler wrote the objects for the target.
    pub unsafe fn all(&self, objects: Vec<(u64, &[u8])>) -> Result<BTreeMap<u64, Owned>, Error> {
        let threads = match self.is_same_generation() {
            true => 1,
            false => thread::available_parallelism().map_or(1, usize::from).min(objects.len()),
        };
        let (waiting, done) = (Mutex::new(objects), Mutex::new(Vec::new()));
        let next = || waiting.lock().expect("no worker panics").pop();
        let work = || {
            while let Some((key, object)) = next() {
                // SAFETY: by the contract.
                let module = unsafe { self.one(object) }.map(|module| (key, module));
                done.lock().expect("no worker panics").push(module);
            }
        };
        thread::scope(|scope| {
            // The caller does the work of any thread that does not start.
            (1..threads).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, work)));
            work();
        });
        done.into_inner().expect("no worker panics").into_iter().collect()
    }

    /// # Safety
    /// The compiler wrote the object for the target.
    pub unsafe fn one(&self, object: &[u8]) -> Result<Owned, Error> {
        let Object { code, ptx, release } = Object::of(object);
        if self.is_same_generation() {
            // Any driver of a major release takes its machine code.
            self.require_driver(release / 1000 * 1000)?;
            // SAFETY: by the contract this is a whole object.
            match unsafe { Owned::module(self.gpu, code) } {
                Err(_) if self.built != self.found => {}
                loaded => return loaded,
            }
        }
        self.require_driver(release)?;
        let mut text = format!("{ptx}\0");
        if self.built < OVERLAPPING && self.overlaps {
            let [old, new] = [self.built, OVERLAPPING].map(|it| format!(".target sm_{it}"));
            text = text.replacen(&old, &new, 1).replace("//griddepcontrol.", "griddepcontrol.");
        }
        // SAFETY: the text ends in a zero.
        unsafe { Owned::module(self.gpu, text.as_bytes()) }
    }

    /// Refuses a driver that is older than this release of CUDA.
    fn require_driver(&self, needed: u32) -> Result<(), Error> {
        let mut version = 0;
        // SAFETY: the pointer is to a local.
        unsafe { self.gpu.enter()?.version(&mut version) }?;
        if version as u32 >= needed {
            return Ok(());
        }
        let [needed, version] = [needed, version as u32].map(Object::release_name);
        let text = format_args!(
            "the model's kernels need a driver for CUDA {needed} or later, but this one is for \
             {version}: update it, or build the model with an older CUDA"
        );
        Err(Error::at_length(ErrorKind::BrokenDriver, text))
    }
}
