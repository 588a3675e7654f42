//! This format among the front ends.

use super::order::Order;
use super::proto::ValueInfo;
use super::{Model, declared_input};
use crate::import::census::{self, Message};
use crate::import::ports::unknown_name;
use crate::import::{CustomOperators, DeclaredInput, FrontEnd, ImportOptions, Imported, ModelFile};
use crate::{Result, files};

pub(crate) const FRONT_END: FrontEnd = FrontEnd {
    key: "onnx",
    title: "ONNX",
    has_signatures: false,
    claims: |path, _| files::has_extension(path, &["onnx"]),
    read: |path| Ok(Box::new(Model::open(path)?)),
};

impl ModelFile for Model {
    fn inputs(&self) -> Result<Vec<DeclaredInput>> {
        self.inputs()
    }

    fn output_names(&self) -> Vec<String> {
        self.output_names()
    }

    fn stated_type(&self, tensor: &str) -> Result<Option<DeclaredInput>> {
        let made = self.graph.node.iter().flat_map(|node| &node.output).map(String::as_str);
        let known = Vec::from_iter(made.chain(self.graph.initializer_names()));
        if tensor.is_empty() || !known.contains(&tensor) {
            return Err(self.located(unknown_name("tensor", tensor, known.into_iter())));
        }
        let decode = |bytes: &_| census::decode::<ValueInfo>(Message::Port, Clone::clone(bytes));
        let inner = self.graph.value_info.iter().map(decode).collect::<Result<Vec<_>>>();
        let inner = inner.map_err(|error| self.located(error))?;
        let stated = inner.iter().chain(&self.graph.output).find(|it| it.name == tensor);
        Ok(stated.and_then(|it| declared_input(it).ok()))
    }

    fn start_at(&mut self, starts: Vec<DeclaredInput>, ends: &[String]) -> Result<Vec<String>> {
        let is_start = |name: &str| starts.iter().any(|start| start.name == name);
        // Its node still runs if another of its results is needed.
        for name in self.graph.node.iter_mut().flat_map(|node| &mut node.output) {
            if is_start(name) {
                name.push_str(" before the start");
            }
        }
        let ends = Vec::from_iter(ends.iter().map(String::as_str));
        let used = Order::new(&self.graph.node, &ends).map_err(|error| self.located(error))?.used;
        self.graph.input.retain(|input| used.contains(&*input.name) && !is_start(&input.name));
        let unused = starts.iter().map(|it| it.name.clone()).filter(|name| !used.contains(&**name));
        let unused = unused.collect();
        self.starts = starts;
        Ok(unused)
    }

    fn import(
        &self,
        options: &ImportOptions,
        custom: Option<&mut dyn CustomOperators>,
    ) -> Result<Imported> {
        self.lower(options, custom).map_err(|error| self.located(error))
    }
}
