//! The settings of a kernel, which a node carries from its source to its step.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::ir::WindowAxis;

/// Settings of one kernel by name, such as `tile = 6x16` or `stages = 3`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Config {
    settings: BTreeMap<String, String>,
    /// The window of the transposed convolution whose phases a convolution computes, where some of
    /// its taps are only there to fill the weight. It rides here since every pass carries this along.
    pub(crate) transposes: Option<Arc<[WindowAxis]>>,
    /// Whether another entry of the model multiplies by the same weights. They must then be packed
    /// in a way that does not depend on the number of rows, so that one copy serves all.
    pub(crate) shares_weights: bool,
    /// Whether this is a lookup or a product on a matrix that the model uses for both. A back end
    /// can store it once, by looking rows up in the product's layout.
    pub(crate) is_tied: bool,
    /// Whether the factors of this `f32` product or attention may be rounded to TF32.
    pub(crate) takes_tf32: bool,
}

impl Config {
    /// The same settings, with this one added or replaced.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.settings.insert(key.to_owned(), value.to_string());
        self
    }

    pub(crate) fn without(mut self, key: &str) -> Self {
        self.settings.remove(key);
        self
    }

    /// The value of a setting.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(String::as_str)
    }

    /// The settings, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> + Clone {
        self.settings.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// Whether nothing is set.
    pub fn is_empty(&self) -> bool {
        self.settings.is_empty()
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings: Vec<String> =
            self.iter().map(|(key, value)| format!("{key}={value}")).collect();
        f.pad(&settings.join(" "))
    }
}
