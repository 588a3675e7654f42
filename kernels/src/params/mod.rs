//! The parameters of the CPU kernels, each struct with the rules that its kernels rely on.
#![expect(missing_docs, reason = "fields and accessors are described where a name is not enough")]

mod attention;
mod blocks;
mod bounded;
mod chain;
mod code_product;
mod codes;
mod finish;
mod forest;
mod line;
mod map;
mod product;
mod recurrence;
mod ring;
mod rows;
pub(crate) mod rules;
mod tiled;
mod view;
mod window;

pub use attention::*;
pub use blocks::*;
pub use bounded::*;
pub use chain::*;
pub use code_product::*;
pub use codes::*;
pub use finish::*;
pub use forest::*;
pub use line::*;
pub use map::*;
pub use product::*;
pub use recurrence::*;
pub use ring::*;
pub use rows::*;
pub use rules::Call;
use rules::*;
pub use tiled::*;
pub use view::*;
pub use window::*;

pub use crate::words::{Address, List, Real, Tag};
use crate::words::{Verdict, bytes};
use crate::{Combine, DType, require, words};
