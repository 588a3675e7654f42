//! The exported symbols. They are macros so that a program that uses the crate exports nothing.

/// Exports `PREFIX_NAME` for each function.
#[doc(hidden)]
#[macro_export]
macro_rules! export_functions {
    ($prefix:literal: $($name:ident($($argument:ident: $type:ty),*) $result:ty = $body:expr;)*) => {$(
        #[unsafe(export_name = concat!($prefix, "_", stringify!($name)))]
        #[allow(unused_unsafe)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            // SAFETY: the header states the contract, which is the wrapped function's.
            unsafe { $body }
        }
    )*};
}

/// Exports the functions of `model.h`.
#[doc(hidden)]
#[macro_export]
macro_rules! export_model {
    ($prefix:literal) => {
        use $crate::c::{self, Buffer, Info, Model, Status};

        $crate::export_functions! { $prefix:
            run(model: *mut Model, from: *const Buffer, m: usize, to: *const Buffer, n: usize) Status
                = c::run(model, (from, m), (to, n));
            select(model: *mut Model, entry: *const ::std::ffi::c_char) Status = c::select(model, entry);
            resize(model: *mut Model, sizes: *const usize, count: usize) Status
                = c::resize(model, sizes, count);
            output_shape(model: *mut Model, index: usize, shape: *mut usize) Status
                = c::output_shape(model, index, shape);
            reset(model: *mut Model) Status = c::reset(model);
            self_test(model: *mut Model) Status = c::self_test(model);
            destroy(model: *mut Model) Status = c::destroy(model);
            last_error() *const ::std::ffi::c_char = c::last_error();
        }
    };
}

/// Exports the functions of `embedded.h` and `model.h`, for the plan in a file.
#[doc(hidden)]
#[macro_export]
macro_rules! export_embedded {
    ($prefix:literal, $file:literal, $($kernel:literal),*) => {
        #[repr(C, align(64))]
        struct Aligned<T: ?Sized>(T);

        static FILE: &Aligned<[u8]> = &Aligned(*include_bytes!($file));
        static PLAN: c::Embedded = c::Embedded::new(&FILE.0, $crate::kernels![$($kernel),*]);

        $crate::export_model!($prefix);
        $crate::export_functions! { $prefix:
            describe(info: *mut Info) Status = PLAN.with(|plan| c::describe(plan, info));
            entries(list: *mut *const c::EntryInfo, count: *mut usize) Status
                = PLAN.with(|plan| c::entries(plan, list, count));
            create(memory: *mut u8, bytes: usize, model: *mut *mut Model) Status
                = PLAN.with(|plan| c::create(plan, memory, bytes, model));
        }
    };
}

/// Exports the functions of `loader.h` and `model.h`.
#[doc(hidden)]
#[macro_export]
macro_rules! export_loader {
    () => {
        $crate::export_model!("hardwire");
        $crate::export_functions! { "hardwire":
            open(path: *const ::std::ffi::c_char, plan: *mut *mut c::Loaded) Status
                = c::open(path, false, plan);
            map(path: *const ::std::ffi::c_char, plan: *mut *mut c::Loaded) Status
                = c::open(path, true, plan);
            read(data: *const u8, bytes: usize, plan: *mut *mut c::Loaded) Status
                = c::read(data, bytes, plan);
            close(plan: *mut c::Loaded) Status = c::close(plan);
            describe(plan: *const c::Loaded, info: *mut Info) Status = c::describe(plan, info);
            entries(plan: *const c::Loaded, list: *mut *const c::EntryInfo, count: *mut usize) Status
                = c::entries(plan, list, count);
            create(plan: *const c::Loaded, memory: *mut u8, bytes: usize, model: *mut *mut Model)
                Status = c::create(plan, memory, bytes, model);
        }
    };
}

/// Exports the functions of `embedded.h`, `model.h` and `firmware.h` for a `firmware::Library`, and
/// `create` again under a name that says which cores can run it.
#[doc(hidden)]
#[macro_export]
macro_rules! export_firmware {
    ($prefix:literal, $create:literal, $dimensions:literal, $plain:literal, $library:expr) => {
        use ::core::ffi::c_char;
        use $crate::c::{Buffer, EntryInfo, Info, PortInfo, Status, firmware, firmware::Place};

        type Model = *mut firmware::Model<$dimensions>;
        const IT: firmware::Library<$dimensions, $plain> = $library;

        $crate::export_functions! { $prefix:
            describe(info: *mut Info) Status = IT.describe(info);
            entries(list: *mut *const EntryInfo, count: *mut usize) Status = IT.entries(list, count);
            create(memory: *mut u8, bytes: usize, model: *mut Model) Status
                = IT.create(memory, bytes, model);
            run(model: Model, from: *const Buffer, m: usize, to: *const Buffer, n: usize) Status
                = IT.run(model, (from, m), (to, n));
            input(model: Model, index: usize) *mut u8 = IT.port(model, 0, index);
            invoke(model: Model) Status = IT.invoke(model);
            output(model: Model, index: usize) *const u8 = IT.port(model, 1, index);
            select(model: Model, entry: *const c_char) Status = IT.select(model, entry);
            resize(model: Model, sizes: *const usize, count: usize) Status
                = IT.resize(model, sizes, count);
            output_shape(model: Model, index: usize, shape: *mut usize) Status
                = IT.output_shape(model, index, shape);
            reset(model: Model) Status = IT.reset(model);
            self_test(model: Model) Status = IT.self_test(model);
            destroy(model: Model) Status = IT.destroy(model);
            last_error() *const c_char = firmware::last_error();
        }

        #[unsafe(export_name = $create)]
        unsafe extern "C" fn suited(memory: *mut u8, bytes: usize, model: *mut Model) -> Status {
            // SAFETY: the contract is the same.
            unsafe { create(memory, bytes, model) }
        }

        /// Only a fault in Hardwire gets here, and the firmware's own handler of faults then runs.
        #[panic_handler]
        fn trap(_: &::core::panic::PanicInfo) -> ! {
            // SAFETY: the instruction is undefined on purpose, and so never returns.
            unsafe {
                #[cfg(target_arch = "arm")]
                ::core::arch::asm!("udf #0", options(noreturn));
                #[cfg(target_arch = "riscv32")]
                ::core::arch::asm!("unimp", options(noreturn));
            }
        }
    };
}
