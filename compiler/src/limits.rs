//! Bounds on a model, set above real ones. Past them the compiler refuses at once.

/// Nodes in one graph, after operators are expanded into primitives.
pub const MAX_NODES: usize = 2_000_000;
/// Nodes in the trees of one ensemble, with each category of a split as two tests.
pub const MAX_TREE_NODES: usize = 1 << 26;
/// Sub-graphs, functions and helper calls within each other.
pub const MAX_NESTING: usize = 32;
/// Dimensions of one tensor.
pub const MAX_RANK: usize = 16;
/// Bytes of one tensor.
pub const MAX_TENSOR_BYTES: usize = 1 << 34;
/// Bytes that constant folding may produce for one graph.
pub const MAX_FOLDED_BYTES: usize = 1 << 32;
/// Threads of one CPU model.
pub const MAX_THREADS: usize = 256;
/// Loop passes and calls that one declaration unrolls to.
pub const MAX_UNROLLED: usize = 20_000;
/// Schedules of one model, for all combinations of its dimensions' sizes.
pub const MAX_SCHEDULES: usize = 64;
/// Nodes in all the graphs, one for each size, that prove a dimension to be a batch.
pub const MAX_PROOF_NODES: usize = 1_000_000;
/// The multiply-adds of a model with a self-test, whose answer the evaluator works out.
pub const MAX_SELF_TEST_MACS: u64 = 5_000_000_000;
