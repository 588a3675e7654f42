//! An open GPU.

use core::{fmt, ptr};
use std::format;
use std::string::String;
use std::sync::Arc;

use hardwire_kernels::targets;

use super::driver::{Driver, Handle};
use super::{Build, Error, ErrorKind, Settings, Vendor, Wait, settings};

const VENDORS: [Vendor; 2] = [Vendor::Nvidia, Vendor::Amd];

/// A GPU that models can be loaded on. Clones are handles to the same one.
#[derive(Clone)]
pub struct Gpu(Arc<Device>);

struct Device {
    driver: Driver,
    index: i32,
    /// NVIDIA's primary context, or null.
    context: Handle,
    name: String,
    architecture: String,
    uses_graphs: bool,
    /// What [`Settings::in_place`] asks for.
    in_place: Option<bool>,
}

// SAFETY: both drivers are thread-safe, and a context may be current on many threads.
unsafe impl Send for Device {}
// SAFETY: both drivers take calls on one context from several threads at once.
unsafe impl Sync for Device {}

impl Gpu {
    /// The number of GPUs. Having none is an error, which says why.
    pub fn count() -> Result<usize, Error> {
        first_driver(&VENDORS).map(|(_, count)| count as usize)
    }

    /// Opens the GPU of this number. `settings` are [`Settings`], or only a [`Wait`].
    ///
    /// The GPUs are NVIDIA's if there are any, and otherwise AMD's. The variable `HARDWIRE_GPU`,
    /// set to `nvidia`, `amd` or `none`, leaves only that choice.
    pub fn open(index: usize, settings: impl Into<Settings>) -> Result<Self, Error> {
        Self::open_among(&VENDORS, index, &settings.into())
    }

    /// The first GPU that one of a model's builds is for, if the machine has any. A driver that the
    /// model could use, and that is installed but broken, is an error.
    #[doc(hidden)]
    pub fn first_for(builds: &[Build], wait: Wait) -> Result<Option<Self>, Error> {
        let mut broken = Ok(None);
        let records = builds.iter().filter_map(|it| targets::Gpu::named(it.program.target()));
        let is_wanted = |&vendor: &Vendor| records.clone().any(|it| it.vendor == vendor);
        for vendor in VENDORS.into_iter().filter(is_wanted) {
            for index in 0.. {
                match Self::open_among(&[vendor], index, &wait.into()) {
                    Ok(gpu) if gpu.choose(builds).is_ok() => return Ok(Some(gpu)),
                    Ok(_) => continue,
                    Err(error)
                        if matches!(error.kind(), ErrorKind::NoDriver | ErrorKind::NoDevice) => {}
                    Err(error) => broken = broken.and(Err(error)),
                }
                break;
            }
        }
        broken
    }

    fn open_among(vendors: &[Vendor], index: usize, settings: &Settings) -> Result<Self, Error> {
        let (driver, count) = first_driver(vendors)?;
        let (uses_graphs, in_place) = (settings.uses_graphs(&driver)?, settings.in_place()?);
        let Some(index) = i32::try_from(index).ok().filter(|&index| index < count) else {
            let text = format_args!("there is no GPU {index}: the driver has {count}, from 0");
            return Err(Error::new(ErrorKind::NoDevice, text));
        };
        let (mut name, mut context) = ([0; 256], ptr::null_mut());
        let architecture = architecture(&driver, index)?;
        // SAFETY: the device exists, and the pointers are to locals of the right size.
        unsafe {
            driver.device_name(name.as_mut_ptr(), name.len() as i32, index)?;
            if driver.vendor == Vendor::Nvidia {
                driver.set_context_flags(index, settings.flags(driver.vendor))?;
                driver.retain_context(&mut context, index)?;
            } else {
                driver.set_device(index)?;
                driver.set_device_flags(settings.flags(driver.vendor))?;
            }
        }
        let name = name.iter().take_while(|&&byte| byte != 0).map(|&byte| byte as char).collect();
        let device = Device { driver, index, context, name, architecture, uses_graphs, in_place };
        let gpu = Self(Arc::new(device));
        settings.apply(gpu.enter()?).map(|()| gpu)
    }

    /// The product's name, such as `NVIDIA H100 80GB HBM3`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its architecture, such as `sm_90` or `gfx942`. See also [`Self::target`].
    pub fn architecture(&self) -> &str {
        &self.0.architecture
    }

    /// Its maker.
    pub fn vendor(&self) -> Vendor {
        self.0.driver.vendor
    }

    /// Its number, as [`Self::open`] takes it.
    pub fn index(&self) -> usize {
        self.0.index as usize
    }

    /// The size of the heap for `malloc` inside kernels. ROCm 6.2 gives that of the whole memory.
    pub fn heap_bytes(&self) -> Result<usize, Error> {
        settings::heap_bytes(self.enter()?)
    }

    /// Whether models on it replay graphs, and do not launch each kernel. See [`Settings::graphs`].
    pub fn uses_graphs(&self) -> bool {
        self.0.uses_graphs
    }

    /// Whether ports stay in the host's memory, unless that depends on their sizes.
    pub(super) fn in_place(&self) -> Result<Option<bool>, Error> {
        Ok(self.0.in_place.or(self.is_integrated()?.then_some(true)))
    }

    pub(super) fn ordinal(&self) -> i32 {
        self.0.index
    }

    /// The driver, with this GPU made the calling thread's.
    pub(super) fn enter(&self) -> Result<&Driver, Error> {
        let Device { driver, index, context, .. } = &*self.0;
        // SAFETY: the device exists, and its context is retained.
        unsafe {
            match driver.vendor {
                Vendor::Nvidia => driver.set_context(*context)?,
                Vendor::Amd => driver.set_device(*index)?,
            }
        }
        Ok(driver)
    }
}

/// The first driver that has a GPU, and how many it has. If none has, a broken one says why.
fn first_driver(vendors: &[Vendor]) -> Result<(Driver, i32), Error> {
    let choices = [("nvidia", Some(Vendor::Nvidia)), ("amd", Some(Vendor::Amd)), ("none", None)];
    let chosen = settings::variable("HARDWIRE_GPU", &choices)?;
    let text = match chosen {
        Some(None) => "there is no GPU, since HARDWIRE_GPU is `none`",
        _ => "no GPU driver was found: install NVIDIA's (libcuda) or ROCm (libamdhip64)",
    };
    let mut refusal = Error::new(ErrorKind::NoDriver, format_args!("{text}"));
    let allowed = vendors.iter().filter(|&&vendor| chosen.is_none_or(|only| only == Some(vendor)));
    for driver in allowed.filter_map(|&vendor| Driver::load(vendor)) {
        match driver.and_then(with_count) {
            Ok(found) => return Ok(found),
            Err(_) if refusal.kind() == ErrorKind::BrokenDriver => {}
            Err(error) => refusal = error,
        }
    }
    Err(refusal)
}

fn with_count(driver: Driver) -> Result<(Driver, i32), Error> {
    /// Both vendors' "no device". ROCm 5 says "invalid device" instead.
    const ABSENT: [i32; 2] = [100, 101];
    /// The library that the CUDA toolkit has for linking to, which is no driver.
    const STUB: i32 = 34;
    let mut count = 0;
    // SAFETY: the pointer is to a local.
    let error = match unsafe { driver.init(0).and_then(|()| driver.device_count(&mut count)) } {
        Ok(()) if count > 0 => return Ok((driver, count)),
        Ok(()) => {
            return Err(Error::new(ErrorKind::NoDevice, format_args!("the driver has no GPU")));
        }
        Err(error) => error,
    };
    let (kind, what) = match error.code() {
        Some(code) if ABSENT.contains(&code) => (ErrorKind::NoDevice, "no GPU"),
        Some(STUB) if driver.vendor == Vendor::Nvidia => (ErrorKind::NoDriver, "no GPU driver"),
        _ => (ErrorKind::BrokenDriver, "the GPU driver is installed, but does not start"),
    };
    Err(Error::at_length(kind, format_args!("{what}: {error}")).caused_by(&error))
}

fn architecture(driver: &Driver, device: i32) -> Result<String, Error> {
    const CAPABILITY_MAJOR: i32 = 75;
    const CAPABILITY_MINOR: i32 = 76;
    const NAME_BYTES: usize = 256;
    if driver.vendor == Vendor::Nvidia {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the pointers are to locals.
        unsafe {
            driver.attribute(&mut major, CAPABILITY_MAJOR, device)?;
            driver.attribute(&mut minor, CAPABILITY_MINOR, device)?;
        }
        return Ok(format!("sm_{major}{minor}"));
    }
    // The fields after the product's name move between versions of ROCm, so search for this one.
    let mut properties = [0; 512];
    // SAFETY: no version's struct takes even half of this buffer.
    unsafe { driver.properties(properties.as_mut_ptr(), device) }?;
    let bytes = properties.map(u64::to_ne_bytes);
    let bytes = &bytes.as_flattened()[NAME_BYTES..];
    let start = bytes.windows(3).position(|letters| letters == b"gfx").unwrap_or(bytes.len());
    let letters = bytes[start..].iter().take_while(|byte| byte.is_ascii_alphanumeric());
    Ok(letters.map(|&byte| byte as char).collect())
}

impl Drop for Device {
    fn drop(&mut self) {
        if !self.context.is_null() {
            // SAFETY: this pairs with the retain in `open`, and every resource holds a `Gpu`.
            _ = unsafe { self.driver.release_context(self.index) };
        }
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {} ({}, {})", self.0.index, self.name(), self.architecture())
    }
}
