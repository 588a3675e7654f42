//! This format among the front ends.

use super::edges::{Dependencies, Source};
use super::proto::NodeDef;
use super::{Cut, Model};
use crate::Result;
use crate::import::ports::unknown_name;
use crate::import::{CustomOperators, DeclaredInput, FrontEnd, ImportOptions, Imported, ModelFile};

pub(crate) const FRONT_END: FrontEnd = FrontEnd {
    key: "tf",
    title: "a GraphDef",
    has_signatures: false,
    // ONNX is found in `.pb` files too, but opens with a number, and this with a node.
    claims: |path, bytes| bytes.starts_with(&[0x0a]) || path.ends_with("saved_model.pb"),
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
        self.source(tensor).map(|_| None)
    }

    fn start_at(&mut self, starts: Vec<DeclaredInput>, ends: &[String]) -> Result<Vec<String>> {
        let (outputs, own, mut inputs) = (self.output_names(), self.placeholders(), Vec::new());
        for start in starts {
            let (old, node) = (self.source(&start.name)?, self.nodes.len());
            for Dependencies { data, control } in &mut self.edges.of {
                data.iter_mut()
                    .filter(|it| **it == old)
                    .for_each(|it| *it = Source { node, result: 0 });
                control.retain(|&awaited| awaited != old.node);
            }
            let (name, op) = (start.name.clone(), "Placeholder".to_owned());
            self.nodes.push(NodeDef { name, op, ..NodeDef::default() });
            self.edges.of.push(Dependencies::default());
            inputs.push((node, start));
        }
        let roots = ends.iter().map(|name| self.source(name)).collect::<Result<Vec<_>>>()?;
        let needed = self.edges.sorted(&roots, &self.nodes).map_err(|error| self.located(error))?;
        let unused = inputs.iter().filter(|it| !needed.contains(&it.0)).map(|it| it.1.name.clone());
        let unused = unused.collect();
        inputs.extend(own.into_iter().filter(|(node, _)| needed.contains(node)));
        self.cut = Some(Cut { inputs, outputs });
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

impl Model {
    fn source(&self, tensor: &str) -> Result<Source> {
        let known = self.nodes.iter().map(|node| node.name.as_str());
        self.edges.find(tensor).ok_or_else(|| self.located(unknown_name("tensor", tensor, known)))
    }
}
