//! Decision trees for any test.

use hardwire_compiler::import::onnx::Attribute::{Floats, Int, Ints, Strings};
use hardwire_compiler::{Graph, Value};

/// `trees` trees on the rows of `x`, which have leaves one and two tests deep.
pub fn forest(graph: &mut Graph, x: Value, trees: i64, targets: i64) -> Value {
    let features = graph.shape(x)[1] as i64;
    let ints = |each, entry: &dyn Fn(i64) -> i64| Ints((0..trees * each).map(entry).collect());
    let floats =
        |each| Floats((0..trees * each).map(|at| (at * 7 % 23 - 11) as f32 / 16.0).collect());
    let repeated = |pattern: [i64; 5]| ints(5, &|at| pattern[at as usize % 5]);
    let modes = ["BRANCH_LEQ", "LEAF", "BRANCH_GT", "LEAF", "LEAF"].repeat(trees as usize);
    let attributes = [
        ("n_targets", Int(targets)),
        ("nodes_treeids", ints(5, &|at| at / 5)),
        ("nodes_nodeids", repeated([0, 1, 2, 3, 4])),
        ("nodes_featureids", ints(5, &|at| at * 3 % features)),
        ("nodes_modes", Strings(modes.into_iter().map(str::to_owned).collect())),
        ("nodes_values", floats(5)),
        ("nodes_missing_value_tracks_true", ints(5, &|at| at / 5 % 2)),
        ("nodes_truenodeids", repeated([1, 0, 3, 0, 0])),
        ("nodes_falsenodeids", repeated([2, 0, 4, 0, 0])),
        ("target_treeids", ints(3, &|at| at / 3)),
        ("target_nodeids", ints(3, &|at| [1, 3, 4][at as usize % 3])),
        ("target_ids", ints(3, &|at| at * 11 % targets)),
        ("target_weights", floats(3)),
    ];
    graph.operation("ai.onnx.ml::TreeEnsembleRegressor", 3, &[Some(x)], &attributes, 1).unwrap()[0]
}
