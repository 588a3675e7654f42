//! This format among the front ends.

use super::schema::IDENTIFIER;
use super::{Model, lowering};
use crate::Result;
use crate::import::{CustomOperators, DeclaredInput, FrontEnd, ImportOptions, Imported, ModelFile};

pub(crate) const FRONT_END: FrontEnd = FrontEnd {
    key: "tflite",
    title: "a TensorFlow Lite model",
    has_signatures: true,
    // One that is cut off or damaged at its start is known by its name, if it is in no other format.
    claims: |path, bytes| {
        let is_named = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("tflite"));
        bytes.get(4..8) == Some(IDENTIFIER) || is_named && !matches!(bytes, [0x08 | 0x0a, ..])
    },
    read: |path| Ok(Box::new(Model::open(path)?)),
};

impl ModelFile for Model {
    fn inputs(&self) -> Result<Vec<DeclaredInput>> {
        Ok(self.inputs())
    }

    fn output_names(&self) -> Vec<String> {
        self.output_names()
    }

    fn signatures(&self) -> Vec<String> {
        self.signatures()
    }

    fn select(&mut self, signature: &str) -> Result<()> {
        self.select(signature)
    }

    fn stated_type(&self, tensor: &str) -> Result<Option<DeclaredInput>> {
        let declared = self.find(tensor).and_then(|found| self.declared(tensor, found));
        declared.map(Some).map_err(|error| self.located(error))
    }

    fn start_at(&mut self, starts: Vec<DeclaredInput>, ends: &[String]) -> Result<Vec<String>> {
        let find = |name: &String| self.find(name).map_err(|error| self.located(error));
        let tensors = starts.iter().map(|it| find(&it.name)).collect::<Result<Vec<_>>>()?;
        let roots = ends.iter().map(find).collect::<Result<Vec<_>>>()?;
        let (_, is_read) = lowering::needed(&self.file, self.main(), &tensors, &roots);
        let mut inputs = Vec::from_iter(starts.into_iter().zip(tensors.iter().copied()));
        let unused =
            inputs.iter().filter(|it| !is_read[it.1]).map(|it| it.0.name.clone()).collect();
        inputs.extend(self.inputs.drain(..).filter(|it| is_read[it.1] && !tensors.contains(&it.1)));
        self.inputs = inputs;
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
