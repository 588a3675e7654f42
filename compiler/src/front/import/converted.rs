//! A model whose ports have other types or layouts than its file gives them.

use std::collections::BTreeMap;

use super::ports::{quoted, unknown_name};
use super::{CustomOperators, DeclaredInput, ImportOptions, Imported, ModelFile, PortFormat};
use crate::error::{ensure, refusal};
use crate::ir::{DType, Graph, Output, TensorType};
use crate::{Error, Result};

/// The formats of a model's inputs and outputs. The conversions fuse with the steps beside them.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct PortFormats {
    /// Those of single ports.
    pub named: BTreeMap<String, PortFormat>,
    /// That of every other port of `f32`.
    pub floats: Option<PortFormat>,
}

impl PortFormats {
    /// Sets the format of one port, or of every other one of `f32`.
    pub fn set(&mut self, name: Option<&str>, format: PortFormat) -> Result<()> {
        let is_new = match name {
            Some(name) => self.named.insert(name.to_owned(), format).is_none(),
            None if format.is_plain() && format.dtype.is_float() => {
                self.floats.replace(format).is_none()
            }
            None => {
                let help = format!("name the port, as in `image = {format}`");
                return Err(refusal(
                    "all ports together can only take another type of float",
                    help,
                ));
            }
        };
        ensure!(is_new, "two formats are given for {}", name.map_or("all ports".into(), quoted));
        Ok(())
    }

    /// The format of a port that the model gives this type, if it is converted.
    pub fn of(&self, name: &str, own: DType) -> Option<&PortFormat> {
        self.named.get(name).or(self.floats.as_ref().filter(|_| own == DType::F32))
    }

    /// The same network behind ports of these formats. Its states stay as they are.
    pub fn apply(&self, network: &Graph) -> Result<Graph> {
        let inputs = network.inputs().iter().map(|input| input.name.as_str());
        let names = inputs.chain(network.outputs().iter().map(|output| output.name.as_str()));
        if let Some(name) = self.named.keys().find(|name| names.clone().all(|it| it != *name)) {
            return Err(unknown_name("input or output", name, names));
        }
        let (mut graph, mut operands) = (Graph::new(), Vec::new());
        for input in network.inputs() {
            let (name, own) = (&input.name, network.ty(input.value));
            graph.set_name(name.as_str());
            let Some(format) = self.of(name, own.dtype) else {
                operands.push(graph.input(name, own.clone())?);
                continue;
            };
            let shape = permuted(&own.shape, &format.port_order(own.rank()));
            let port = graph.input(name, TensorType::new(format.dtype, shape))?;
            let decoded = format.decode(&mut graph, port, own.dtype);
            operands.push(decoded.map_err(|error| error.at(format!("input {}", quoted(name))))?);
        }
        let copies = graph.inline(network, &operands)?;
        for output in network.outputs() {
            let (name, mut value) = (&output.name, copies[output.value.index()]);
            if let Some(format) = self.of(name, graph.dtype(value)) {
                graph.set_name(name.as_str());
                let encoded = match output.length {
                    Some(_) if !format.is_plain() => {
                        Err(Error::new("the data decides its size, so only its type can change"))
                    }
                    _ => format.encode(&mut graph, value),
                };
                value = encoded.map_err(|error| error.at(format!("output {}", quoted(name))))?;
            }
            let length = output.length.map(|length| copies[length.index()]);
            graph.add_output(Output { value, length, ..output.clone() });
        }
        Ok(graph)
    }

    /// The same for a file, whose inputs are then described and given as the ports have them.
    #[doc(hidden)]
    pub fn around(&self, model: Box<dyn ModelFile>) -> Box<dyn ModelFile> {
        match *self == Self::default() {
            true => model,
            false => Box::new(Converted { model, formats: self.clone() }),
        }
    }
}

fn permuted<T: Clone>(items: &[T], order: &[usize]) -> Vec<T> {
    order.iter().map(|&at| items[at].clone()).collect()
}

struct Converted {
    model: Box<dyn ModelFile>,
    formats: PortFormats,
}

impl ModelFile for Converted {
    fn inputs(&self) -> Result<Vec<DeclaredInput>> {
        let mut inputs = self.model.inputs()?;
        for DeclaredInput { name, dtype, shape } in &mut inputs {
            let Some(format) = self.formats.of(name, *dtype) else { continue };
            *shape = shape.as_ref().map(|dims| permuted(dims, &format.port_order(dims.len())));
            *dtype = format.dtype;
        }
        Ok(inputs)
    }

    fn output_names(&self) -> Vec<String> {
        self.model.output_names()
    }

    fn stated_type(&self, tensor: &str) -> Result<Option<DeclaredInput>> {
        self.model.stated_type(tensor)
    }

    fn start_at(&mut self, starts: Vec<DeclaredInput>, ends: &[String]) -> Result<Vec<String>> {
        self.model.start_at(starts, ends)
    }

    fn import(
        &self,
        options: &ImportOptions,
        custom: Option<&mut dyn CustomOperators>,
    ) -> Result<Imported> {
        let (declared, mut own) = (self.model.inputs()?, options.clone());
        for (name, format) in &self.formats.named {
            if let Some(shape) = own.shapes.get_mut(name) {
                *shape = permuted(shape, &format.model_order(shape.len()));
            }
            // Only its shape counts, since an input that becomes a constant is no port.
            if let Some(sample) = own.samples.get_mut(name) {
                *sample = sample.transposed(&format.model_order(sample.shape().len()));
            }
            let input = declared.iter().find(|input| input.name == *name);
            let rank = own.shapes.get(name).map(Vec::len);
            let rank = rank.or_else(|| Some(input?.shape.as_ref()?.len())).unwrap_or(0);
            own.axis_names.retain(|(input, _), _| input != name);
            for (axis, to) in format.port_order(rank).into_iter().enumerate() {
                let given = options.axis_names.get(&(name.clone(), axis));
                own.axis_names.extend(given.map(|it| ((name.clone(), to), it.clone())));
            }
        }
        let imported = self.model.import(&own, custom)?;
        Ok(Imported { graph: self.formats.apply(&imported.graph)?, ..imported })
    }
}
