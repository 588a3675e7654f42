//! The heads of attention, which are laid out as `[batch, position, head, feature]`.

use super::size_of;
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::formula::widened;
use crate::import::onnx::node::Node;
use crate::ir::{Graph, Value};

/// The heads of `[batch, position, heads * feature]` or of `[batch, head, position, feature]`,
/// for which `heads` may be 0.
pub(super) fn split_heads(g: &mut Graph, x: Value, heads: usize) -> Result<Value> {
    match *g.shape(x) {
        [batch, length, width] if heads > 0 && width.is_multiple_of(heads) => {
            g.reshape(x, &[batch, length, heads, width / heads])
        }
        [_, own, _, _] if heads == 0 || heads == own => g.swap_axes(x, 1, 2),
        _ => bail!("{:?} does not divide into {heads} heads", g.shape(x)),
    }
}

/// The reverse of [`split_heads`], to the layout of `like`.
pub(super) fn join_heads(g: &mut Graph, x: Value, like: Value) -> Result<Value> {
    if g.rank(like) == 3 { g.flatten(x, 2) } else { g.swap_axes(x, 1, 2) }
}

/// `new` after the positions of a cache of `[batch, head, position, feature]`.
pub(super) fn after_past(g: &mut Graph, past: Option<Value>, new: Value) -> Result<Value> {
    let Some(past) = past.filter(|&past| g.ty(past).elements() > 0) else { return Ok(new) };
    let past = g.swap_axes(past, 1, 2)?;
    g.concat(&[past, new], 1)
}

/// The rows of the tables of cosines and sines for some positions.
pub(super) fn angles_at(g: &mut Graph, [cos, sin]: [Value; 2], at: Value) -> Result<[Value; 2]> {
    Ok([g.embedding(cos, at)?, g.embedding(sin, at)?])
}

/// Turns pairs of each head's features by angles of `[batch, position, pair]`.
pub(super) fn rotary(
    g: &mut Graph,
    node: &Node,
    input: Value,
    [cos, sin]: [Value; 2],
    heads: usize,
) -> Result<Value> {
    let x = split_heads(g, input, if g.rank(input) == 4 { 0 } else { heads })?;
    let (width, pairs) = (size_of(g, x, -1)?, size_of(g, cos, -1)?);
    let turned =
        Some(node.get("rotary_embedding_dim", 0)?).filter(|&turned| turned > 0).unwrap_or(width);
    ensure!(turned == 2 * pairs, "{turned} features cannot be turned by {pairs} angles");
    let y = rotate_heads(g, x, [cos, sin], node.get("interleaved", false)?)?;
    join_heads(g, y, input)
}

/// Turns as many leading features of each head as there are angles for.
pub(super) fn rotate_heads(
    g: &mut Graph,
    x: Value,
    [cos, sin]: [Value; 2],
    interleaved: bool,
) -> Result<Value> {
    let [cos, sin] = [cos, sin].map(|angles| widened(g, angles));
    g.rotary(x, [cos?, sin?], interleaved)
}
