//! An instance in the caller's memory.

use std::ffi::{CStr, c_char};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};

use hardwire_program::{ALIGN, Port};
use hardwire_runtime::Layout;

use super::abi::{BUSY, Buffer, DESTROYED, IDLE, Status};
use super::plan::{Loaded, memory_bytes};
use super::status::{Refusal, aligned_to, array, checked, guard};
use crate::data::Input;
use crate::instance::Instance;
use crate::memory::Memory;

/// The room for a [`Model`], ahead of its arena. Headers hold this size, so it has some to spare.
pub(super) const HEADER_BYTES: usize = 256;
const _: () = assert!(size_of::<Model>() <= HEADER_BYTES && HEADER_BYTES.is_multiple_of(ALIGN));

/// `hardwire_model`.
#[repr(C, align(64))]
pub struct Model {
    state: AtomicU32,
    instance: Instance,
}

/// # Safety
/// Each pointer is null, misaligned, or valid: a plan is open, a model's memory is still there and
/// unmoved, and an array or a buffer has its stated length, or for a shape the output's rank.
pub unsafe fn create(
    plan: *const Loaded,
    memory: *mut u8,
    bytes: usize,
    model: *mut *mut Model,
) -> Status {
    guard(|| {
        let model = checked(model, "model")?;
        // SAFETY: neither pointer is null or misaligned, so by the contract `model` can be written
        // and `plan` is open.
        let Loaded { plan, .. } = unsafe {
            model.write(ptr::null_mut());
            checked(plan, "plan")?.as_ref()
        };
        let (memory, needed) = (aligned_to(memory, ALIGN, "memory")?, memory_bytes(plan));
        if bytes < needed {
            let message = format!("the model needs {needed} bytes of memory, not {bytes}");
            return Err(Refusal(Status::BadArgument, message));
        }
        // SAFETY: the memory is aligned and large enough, and is the model's until `destroy`.
        unsafe {
            memory.write_bytes(0, needed);
            let arena =
                NonNull::slice_from_raw_parts(memory.add(HEADER_BYTES), needed - HEADER_BYTES);
            let instance = Instance::with(plan, Some(Memory::lent(arena)), None)?;
            memory.cast().write(Model { state: IDLE.into(), instance });
            model.write(memory.cast().as_ptr());
        }
        Ok(())
    })
}

/// Has `body` use the instance alone, and then leaves the model in the state `after`.
///
/// # Safety
/// As for [`create`].
unsafe fn enter(
    model: *mut Model,
    after: u32,
    body: impl FnOnce(*mut Instance) -> Result<(), Refusal>,
) -> Status {
    struct Leave<'a>(&'a AtomicU32, u32);
    impl Drop for Leave<'_> {
        fn drop(&mut self) {
            self.0.store(self.1, Release);
        }
    }
    guard(|| {
        let model = checked(model, "model")?.as_ptr();
        // SAFETY: it is neither null nor misaligned, so by the contract it is memory that `create`
        // was given. Only the atomic state is borrowed before the model is claimed.
        let (state, instance) = unsafe { (&(*model).state, &raw mut (*model).instance) };
        match state.compare_exchange(IDLE, BUSY, Acquire, Acquire) {
            Ok(_) => {
                let _leave = Leave(state, after);
                body(instance)
            }
            Err(BUSY) => Err(Refusal(Status::Busy, "another thread is using the model".into())),
            Err(_) => Err(Refusal(Status::BadArgument, "`model` is not a live model".into())),
        }
    })
}

/// Checks that there is a buffer for each port, and that each could hold it.
///
/// # Safety
/// As for [`create`].
unsafe fn buffers<'a>(
    (start, count): (*const Buffer, usize),
    (layout, ports): (&Layout<'_>, &[Port]),
    kind: &str,
) -> Result<&'a [Buffer], Refusal> {
    let refuse = |message| Err(Refusal(Status::BadArgument, message));
    if count != ports.len() {
        return refuse(format!("the model has {} {kind}, not {count}", ports.len()));
    }
    // SAFETY: by the contract an array that is neither null nor misaligned has `count` buffers.
    let buffers = unsafe { array(start, count, kind) }?;
    for (port, buffer) in ports.iter().zip(buffers) {
        let (name, dtype) = (layout.name(port), port.dtype.get());
        let (needed, given) = (layout.bytes(port), buffer.bytes);
        if needed > 0 {
            aligned_to(buffer.data, dtype.size(), name)?;
        }
        if given != needed {
            let shape = Vec::from_iter(layout.shape(port));
            return refuse(format!("{name:?} is {dtype}{shape:?}: {needed} bytes, not {given}"));
        }
    }
    Ok(buffers)
}

/// # Safety
/// As for [`create`].
pub unsafe fn run(
    model: *mut Model,
    inputs: (*const Buffer, usize),
    outputs: (*const Buffer, usize),
) -> Status {
    // SAFETY: `enter` lends a live instance to this call alone. `buffers` matches each size to its
    // port, and by the contract each buffer has the bytes that it states.
    unsafe {
        enter(model, IDLE, |instance| {
            let instance = &mut *instance;
            let layout = instance.layout()?;
            let inputs = buffers(inputs, (&layout, layout.inputs()), "inputs")?;
            let outputs = buffers(outputs, (&layout, layout.outputs()), "outputs")?;
            let bytes = |input: &Buffer| array(input.data, input.bytes, "").unwrap_or_default();
            let results = instance.run_on(inputs.iter().map(bytes).map(Input::from_bytes))?;
            for (index, output) in outputs.iter().enumerate() {
                output.fill(results.true_bytes(index));
            }
            Ok(())
        })
    }
}

/// # Safety
/// As for [`create`].
pub unsafe fn select(model: *mut Model, entry: *const c_char) -> Status {
    // SAFETY: `enter` gives the instance to this call alone, and the header asks for a C string.
    unsafe {
        enter(model, IDLE, |instance| {
            let name = CStr::from_ptr(checked(entry, "entry")?.as_ptr());
            Ok((*instance).select(&name.to_string_lossy())?)
        })
    }
}

/// # Safety
/// As for [`create`].
pub unsafe fn resize(model: *mut Model, sizes: *const usize, count: usize) -> Status {
    // SAFETY: `enter` lends a live instance to this call alone, and by the contract `sizes` has
    // `count`.
    unsafe { enter(model, IDLE, |instance| Ok((*instance).resize(array(sizes, count, "sizes")?)?)) }
}

/// # Safety
/// As for [`create`].
pub unsafe fn output_shape(model: *mut Model, index: usize, shape: *mut usize) -> Status {
    let missing = || Refusal(Status::BadArgument, format!("the model has no output {index}"));
    // SAFETY: `enter` lends a live instance to this call alone, and by the contract `shape` has
    // room for the output's rank.
    unsafe {
        enter(model, IDLE, |instance| {
            let layout = (*instance).layout()?;
            for (axis, size) in
                layout.shape(layout.outputs().get(index).ok_or_else(missing)?).enumerate()
            {
                checked(shape, "shape")?.add(axis).write(size);
            }
            Ok(())
        })
    }
}

/// # Safety
/// As for [`create`].
pub unsafe fn reset(model: *mut Model) -> Status {
    // SAFETY: `enter` lends a live instance to this call alone.
    unsafe { enter(model, IDLE, |instance| Ok((*instance).reset()?)) }
}

/// # Safety
/// As for [`create`].
pub unsafe fn self_test(model: *mut Model) -> Status {
    // SAFETY: `enter` lends a live instance to this call alone.
    unsafe { enter(model, IDLE, |instance| Ok((*instance).self_test()?)) }
}

/// # Safety
/// As for [`create`].
pub unsafe fn destroy(model: *mut Model) -> Status {
    // SAFETY: `enter` lends a live instance to this call alone, and then keeps later calls from it.
    unsafe {
        enter(model, DESTROYED, |instance| {
            instance.drop_in_place();
            Ok(())
        })
    }
}
