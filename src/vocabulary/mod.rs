//! What a declaration can say.
//!
//! The macro runs a declaration itself, so the items here only describe it: nothing calls them.
//! `x.f(a)` and `f(x, a)` are the same call. Any argument can be given by name, as in `stride = 2`,
//! and after a named one a lone `stride` means `stride = stride`.
//!
//! Names, defaults and the layouts of weights are PyTorch's, except where an entry says otherwise.
//! A negative axis counts from the end. Where a parameter has two names, either will do. One that
//! ends in `?` can be left out.

/// Declares each operation, under all of its names.
macro_rules! operations {
    ($($(#[$doc:meta])* fn $name:ident $(| $alias:ident)* ($parameters:literal);)*) => {$(
        $(#[$doc])*
        #[doc = concat!("\n```text\n", stringify!($name), "(", $parameters, ")\n```")]
        pub fn $name() {}
        $(#[doc(hidden)] pub use $name as $alias;)*
    )*};
}

mod elements;
mod layers;
mod shapes;

pub use elements::*;
pub use layers::*;
pub use shapes::*;

/// The model's weights, or those under a prefix.
///
/// `w.layer1[0].conv1` and `w["layer{i}.0.conv1"]` name a layer, which adds `.weight` and, if the
/// file has one, `.bias`. A whole name, such as `w.pos_embed`, is a tensor.
#[derive(Debug)]
pub enum Weights {}

/// A parameter of `forward` that lasts from run to run, written like a tensor: `State<f32, 1, 64>`.
///
/// It reads as the value that the run found, and [`set`] gives the next one. It starts as zeros, or
/// as `#[initial = ..]` says, and `reset` takes it back there.
#[derive(Debug)]
pub enum State {}
