//! A classifier whose classes have names gives the position of the name, which may only leave the model.

use std::collections::HashSet;

use super::proto::NodeProto;
use crate::import::ports::quoted;
use crate::{Error, Result};

/// The tensors of one graph that the file takes for text.
#[derive(Default)]
pub(super) struct ClassNames<'a>(HashSet<&'a str>);

impl<'a> ClassNames<'a> {
    /// Follows the names through the next node, and refuses one that would compute on them.
    pub fn follow(&mut self, node: &'a NodeProto) -> Result<()> {
        let read = node.input.iter().find(|name| self.0.contains(name.as_str()));
        if let Some(name) = read.filter(|_| node.operator() != "Identity") {
            let message =
                format!("{} holds names of classes, and strings are not supported", quoted(name));
            return Err(Error::new(message).with_help("end the model there with `outputs`"));
        }
        let mut names = node.attribute.iter().filter(|it| it.name == "classlabels_strings");
        if read.is_some() || node.op_type != "ZipMap" && names.any(|it| !it.strings.is_empty()) {
            self.0.extend(node.output.first().map(String::as_str));
        }
        Ok(())
    }
}
