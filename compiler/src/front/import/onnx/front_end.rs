//! This format among the front ends.

use super::Model;
use crate::import::{CustomOperators, DeclaredInput, FrontEnd, ImportOptions, Imported, ModelFile};
use crate::{Result, files};

pub(crate) const FRONT_END: FrontEnd = FrontEnd {
    key: "onnx",
    title: "ONNX",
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

    fn import(
        &self,
        options: &ImportOptions,
        custom: Option<&mut dyn CustomOperators>,
    ) -> Result<Imported> {
        self.lower(options, custom).map_err(|error| self.located(error))
    }
}
