//! The manifest of a saved plan. Offsets and sizes count bytes.
//!
//! Every release reads what an earlier one wrote. So a name here never changes or goes, and a new
//! field has a default that keeps the old meaning and is left out when it is written. An older
//! loader refuses a name that it does not know.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub target: String,
    pub arena_bytes: usize,
    pub inputs: Block,
    pub outputs: Block,
    /// The states start the arena.
    pub state_bytes: usize,
    /// Where in the weights the states' first values are, unless they are all zero.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub initial_state: Option<usize>,
    pub failures: Vec<String>,
    pub steps: Vec<Step>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub self_test: Option<SelfTest>,
    /// For `hardwire inspect`. The loader does not read them.
    #[serde(default)]
    pub notes: Value,
}

/// Ports that lie together in the arena.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Block {
    pub offset: usize,
    pub bytes: usize,
    pub ports: Vec<Port>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Port {
    pub name: String,
    #[serde(rename = "type")]
    pub dtype: String,
    pub shape: Vec<usize>,
    /// From the start of the block.
    pub offset: usize,
    /// The stacked output whose true length this is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub length_of: Option<usize>,
}

/// A flag is a byte of the arena, and a jump goes to the index of a label.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Step {
    /// A CPU kernel, with each field of its parameters that is not zero.
    Call {
        module: String,
        kernel: String,
        parts: usize,
        parameters: Value,
    },
    /// A GPU kernel, by its key among the objects, in hexadecimal.
    Launch {
        kernel: String,
        blocks: u32,
        threads: u32,
        cluster: u32,
        shared_bytes: u32,
        arguments: Vec<Argument>,
    },
    Label,
    Jump {
        to: usize,
    },
    JumpUnless {
        flag: usize,
        to: usize,
    },
    FailIf {
        flag: usize,
        failure: usize,
    },
    /// See [`hardwire_kernels::Check`].
    Check {
        start: usize,
        #[serde(rename = "type")]
        dtype: String,
        count: usize,
        range: [i64; 2],
        failure: usize,
    },
}

/// See [`hardwire_kernels::hip::Argument`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Argument {
    Arena(usize),
    Weights(usize),
    Alarm,
    Report(usize),
    Tiles {
        offset: usize,
        sizes: [u64; 4],
        strides: [u64; 3],
        rows: u32,
        /// The start, the end and the stride of a sweep.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        window: Option<([i32; 2], [i32; 2], [u32; 2])>,
    },
}

/// See [`hardwire_kernels::self_test::SelfTest`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SelfTest {
    pub checksum: u32,
    pub input: usize,
    pub bounds: [usize; 2],
    /// How many elements of each output are compared.
    pub elements: Vec<usize>,
    /// The offset in the block of outputs, and the number, of the scores that are compared too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scores: Option<[usize; 2]>,
}
