//! This format among the front ends.

use super::Model;
use crate::Result;
use crate::import::{CustomOperators, DeclaredInput, FrontEnd, ImportOptions, Imported, ModelFile};

pub(crate) const FRONT_END: FrontEnd = FrontEnd {
    key: "tf",
    title: "a GraphDef",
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

    fn import(
        &self,
        options: &ImportOptions,
        custom: Option<&mut dyn CustomOperators>,
    ) -> Result<Imported> {
        self.lower(options, custom).map_err(|error| self.located(error))
    }
}
