//! `ai.onnx.ml`: the operators of classical learning whose operands are numbers.
//!
//! The specification leaves much open, above all for two classes. Exporters are tested against ONNX
//! Runtime, so its reading holds.

mod coupling;
mod ensembles;
mod features;
mod linear;
mod scores;
mod trees;

pub(in crate::front::import::onnx) use trees::Planted;

use super::Operator::{self, Many, One};
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::onnx::node::Node;
use crate::ir::{DType, Graph, Tensor, Value};

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(match name.strip_prefix("ai.onnx.ml::")? {
        "TreeEnsemble" => One(ensembles::ensemble),
        "TreeEnsembleClassifier" => Many(ensembles::classifier),
        "TreeEnsembleRegressor" => One(ensembles::regressor),
        "LinearClassifier" => Many(linear::classifier),
        "LinearRegressor" => One(linear::regressor),
        "SVMClassifier" => Many(linear::vector_classifier),
        "SVMRegressor" => One(linear::vector_regressor),
        "ArrayFeatureExtractor" => One(features::extract),
        "Binarizer" => One(features::binarise),
        "FeatureVectorizer" => One(features::join),
        "Imputer" => One(features::impute),
        "LabelEncoder" => One(features::encode),
        "Normalizer" => One(features::normalise),
        "OneHotEncoder" => One(features::one_hot),
        "Scaler" => One(features::scale),
        // The maps have the same keys in each row, so the scores stay a matrix.
        "ZipMap" => One(|_, node| {
            ["classlabels_int64s", "classlabels_strings"].iter().for_each(|it| node.ignore(it));
            node.input(0)
        }),
        _ => return None,
    })
}

/// The first operand as `[rows, features]`, where a vector is one row.
fn samples(g: &mut Graph, node: &Node, dtype: DType) -> Result<Value> {
    let x = node.input(0)?;
    match g.shape(x) {
        [features] | [_, features] if *features > 0 => {
            g.with_rank(x, 2).and_then(|x| g.cast(x, dtype))
        }
        shape => bail!("it takes rows of features, not {shape:?}"),
    }
}

/// A list of floats, which is empty if it is absent.
fn floats<'a>(node: &Node<'a>, name: &str) -> Result<&'a [f32]> {
    node.get(name, &[][..])
}

/// The same for integers.
fn ints<'a>(node: &Node<'a>, name: &str) -> Result<&'a [i64]> {
    node.get(name, &[][..])
}

/// A list of floats as a constant of this shape.
fn constant(g: &mut Graph, node: &Node, name: &str, shape: &[usize]) -> Result<Value> {
    let list = floats(node, name)?;
    let needed = shape.iter().fold(1usize, |all, &size| all.saturating_mul(size));
    has_length(name, list.len(), needed)?;
    Ok(g.constant(Tensor::new(shape, list)))
}

fn has_length(name: &str, length: usize, needed: usize) -> Result<()> {
    ensure!(length == needed, "the attribute `{name}` has {length} entries, and needs {needed}");
    Ok(())
}

/// Entries of a list that must be positions among `count` things.
fn position(name: &str, entry: i64, count: usize) -> Result<usize> {
    match usize::try_from(entry) {
        Ok(position) if position < count => Ok(position),
        _ => bail!("the attribute `{name}` holds {entry}, which is not a position among {count}"),
    }
}
