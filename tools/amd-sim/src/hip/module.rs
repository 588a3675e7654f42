//! Modules, and launching their kernels.

use std::ffi::{CStr, c_char};
use std::slice;
use std::sync::Arc;

use super::stream::Work;
use super::{Device, Handle, Out, Outcome, Status, call, give, new_handle};
use crate::dispatch::{Dispatch, Function};
use crate::memory::Kind;
use crate::object::{Kernel, Object};

pub struct Module {
    object: Arc<Object>,
    image: u64,
    /// Where the caller's code object lies, and its bytes. HIP goes on reading it there.
    code: (usize, Vec<u8>),
}

/// The interface gives no length, so the object is taken to end with its section headers.
///
/// # Safety
/// `start` points to 64 bytes, and to a whole object if they are an ELF header.
unsafe fn object_at<'a>(start: *const u8, machine: u8) -> Outcome<&'a [u8]> {
    const FLAGS_AT: usize = 48;
    // SAFETY: by the contract a `start` that is not null has 64 bytes.
    let header = unsafe { start.cast::<[u8; 64]>().as_ref() }.ok_or(Status::InvalidValue)?;
    let field = |at: usize, bytes: usize| {
        header[at..at + bytes].iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte))
    };
    if !header.starts_with(b"\x7fELF") || field(18, 2) != usize::from(elf::abi::EM_AMDGPU) {
        return Err(Status::InvalidImage);
    }
    if header[FLAGS_AT] != machine {
        return Err(Status::NoBinaryForGpu);
    }
    let (sections_at, section_bytes, sections) = (field(40, 8), field(58, 2), field(60, 2));
    // SAFETY: it is an ELF header, so by the contract the object is whole, up to its section
    // headers.
    Ok(unsafe { slice::from_raw_parts(start, sections_at + sections * section_bytes) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipModuleLoadData(module: Out<'_, Handle>, code: *const u8) -> i32 {
    call("hipModuleLoadData", |device| {
        give(module, || {
            // SAFETY: HIP's interface requires a whole code object at `code`.
            let bytes = unsafe { object_at(code, device.chip.machine) }?;
            let object = device.decode(bytes)?;
            let image = device.memory.place(&object.image).map_err(|_| Status::OutOfMemory)?;
            let handle = new_handle();
            device
                .modules
                .insert(handle, Module { object, image, code: (code as usize, bytes.to_vec()) });
            Ok(handle)
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipModuleUnload(module: Handle) -> i32 {
    call("hipModuleUnload", |device| {
        let (start, bytes) = &device.modules.get(&module).ok_or(Status::InvalidHandle)?.code;
        // SAFETY: the caller keeps a code object for as long as its module.
        if unsafe { slice::from_raw_parts(*start as *const u8, bytes.len()) } != bytes {
            eprintln!("amd-sim: a code object was changed or freed before its module was unloaded");
            return Err(Status::InvalidImage);
        }
        let Module { image, .. } = device.modules.remove(&module).ok_or(Status::InvalidHandle)?;
        device.functions.retain(|_, function| function.image != image);
        device.memory.free(image, Kind::Constant);
        device.trap.take_if(|_| device.modules.is_empty());
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipModuleGetFunction(
    function: Out<'_, Handle>,
    module: Handle,
    name: *const c_char,
) -> i32 {
    call("hipModuleGetFunction", |device| {
        give(function, || {
            // SAFETY: the caller passes a C string.
            let name = unsafe { CStr::from_ptr(name) }.to_bytes();
            let Module { object, image, .. } =
                device.modules.get(&module).ok_or(Status::InvalidHandle)?;
            let kernel = object.kernels.iter().position(|kernel| kernel.name.as_bytes() == name);
            let kernel = kernel.ok_or(Status::NotFound)?;
            let function = Function { object: object.clone(), kernel, image: *image };
            let handle = new_handle();
            device.functions.insert(handle, function);
            Ok(handle)
        })
    })
}

/// # Safety
/// `parameters` is null, or has a pointer to the value of each of the kernel's own arguments.
unsafe fn gather_arguments(kernel: &Kernel, parameters: *const *const u8) -> Outcome<Vec<u8>> {
    let mut bytes = vec![0; kernel.descriptor.argument_bytes() as usize];
    let own = kernel.arguments.iter().filter(|argument| !argument.kind.starts_with("hidden_"));
    for (at, argument) in own.enumerate() {
        if parameters.is_null() {
            return Err(Status::InvalidValue);
        }
        // SAFETY: by the contract `parameters` has a pointer for each own argument, to a value of
        // its size.
        let value = unsafe { slice::from_raw_parts(*parameters.add(at), argument.bytes) };
        bytes[argument.offset..][..argument.bytes].copy_from_slice(value);
    }
    Ok(bytes)
}

impl Device {
    fn decode(&mut self, bytes: &[u8]) -> Outcome<Arc<Object>> {
        if !self.decoded.contains_key(bytes) {
            let object = Object::load(bytes, self.chip).map_err(|reason| {
                eprintln!("amd-sim: cannot load a code object: {reason}");
                Status::InvalidImage
            })?;
            self.decoded.insert(bytes.to_vec(), object.into());
        }
        Ok(self.decoded[bytes].clone())
    }

    fn check_launch(&self, dispatch: &Dispatch) -> Outcome {
        let threads =
            dispatch.block.iter().fold(1u64, |all, &size| all.saturating_mul(size.into()));
        let spans =
            |(&blocks, &size): (&u32, &u32)| blocks.checked_mul(size).is_some_and(|n| n > 0);
        if threads > Self::MOST_THREADS.into()
            || !dispatch.grid.iter().zip(&dispatch.block).all(spans)
        {
            Err(Status::InvalidConfiguration)
        } else if dispatch.lds_bytes() > self.chip.lds_bytes {
            Err(Status::InvalidValue)
        } else if threads > dispatch.function.kernel().most_threads {
            Err(Status::LaunchFailure)
        } else {
            Ok(())
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipModuleLaunchKernel(
    function: Handle,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    dynamic_lds_bytes: u32,
    stream: Handle,
    parameters: *const *const u8,
    _extra: *const *const u8,
) -> i32 {
    call("hipModuleLaunchKernel", |device| {
        let function = device.functions.get(&function).ok_or(Status::InvalidHandle)?.clone();
        // SAFETY: HIP's interface requires a pointer to each of the kernel's arguments in
        // `parameters`.
        let arguments = unsafe { gather_arguments(function.kernel(), parameters) }?;
        let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
        let dispatch = Dispatch { function, grid, block, dynamic_lds_bytes, arguments };
        device.check_launch(&dispatch)?;
        device.enqueue(stream, Work::Kernel(dispatch))
    })
}
