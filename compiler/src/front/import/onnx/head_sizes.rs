//! The size of a cache's heads, which some exporters leave open although the model fixes it.

use std::borrow::Cow;

use super::Model;
use super::proto::{NodeProto, ValueInfo};
use crate::import::census::{self, Message};
use crate::import::{Dim, ImportOptions};

impl Model {
    /// The options, with a size for each open dimension that is the last of a cache of
    /// `GroupQueryAttention`, if the file states that of its result.
    pub(super) fn with_head_sizes<'a>(&self, options: &'a ImportOptions) -> Cow<'a, ImportOptions> {
        let mut options = Cow::Borrowed(options);
        let mut tried = Vec::new();
        let is_grouped =
            |node: &&NodeProto| node.operator() == "com.microsoft::GroupQueryAttention";
        for node in self.graph.node.iter().filter(is_grouped) {
            let past = self.graph.input.iter().find(|it| Some(&it.name) == node.input.get(3));
            let Some(Dim::Named(name)) = past.and_then(last_size) else { continue };
            if !options.dims.contains_key(&name) && !tried.contains(&name) {
                tried.push(name.clone());
                options.to_mut().dims.extend(self.head_size(node).map(|size| (name, size)));
            }
        }
        options
    }

    fn head_size(&self, node: &NodeProto) -> Option<usize> {
        let decode =
            |bytes: &_| census::decode::<ValueInfo>(Message::Port, Clone::clone(bytes)).ok();
        let mut stated = self.graph.value_info.iter().filter_map(decode);
        let result = stated.find(|it| Some(&it.name) == node.output.first())?;
        let Dim::Fixed(width) = last_size(&result)? else { return None };
        let number = |name: &str| node.attribute.iter().find(|it| it.name == name).map(|it| it.i);
        let in_a_byte = if number("kv_cache_bit_width") == Some(4) { 2 } else { 1 };
        Some(width.checked_div(number("num_heads")?.try_into().ok()?)? / in_a_byte)
    }
}

fn last_size(port: &ValueInfo) -> Option<Dim> {
    super::declared_input(port).ok()?.shape?.pop()
}
