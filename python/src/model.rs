//! Reading a model file, and compiling it for the inputs at hand.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use hardwire_compiler::import::{DeclaredInput, Dim, FrontEnd, ImportOptions, ModelFile, onnx};
use hardwire_compiler::limits::MAX_THREADS;
use hardwire_compiler::quantise::Ranges;
use hardwire_compiler::tuning::Table;
use hardwire_compiler::{
    DType, Graph, Isa, Options, Target, Tensor, TensorType, compile, gpu, saved,
};
use hardwire_kernels::cpu::KERNELS;
use hardwire_loader::Plan;
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyCFunction, PyTuple};

use crate::errors::Failure;
use crate::{device, function, plan};

/// A name, an element type if that is known, and the size or the name of each axis.
type Port = (String, Option<&'static str>, Option<Vec<(Option<usize>, Option<String>)>>);
/// The inputs and the outputs.
type Ports = [Vec<Port>; 2];

/// A model file, with all that decides its plans but the inputs.
struct Model {
    file: Mutex<Box<dyn ModelFile>>,
    import: ImportOptions,
    options: Options,
    device: usize,
}

/// The inputs, the outputs and the target of a model, and a function that compiles it.
pub fn read(arguments: &Bound<'_, PyTuple>) -> PyResult<(Ports, &'static str, Py<PyCFunction>)> {
    let (py, source, settings) = (arguments.py(), arguments.get_item(0)?, arguments.get_item(1)?);
    let (options, mut import) = (options(&settings)?, ImportOptions::default());
    import.capacity = settings.get_item("capacity")?.extract()?;
    if let Some(capacity) = settings.get_item("loop_capacity")?.extract()? {
        import.default_loop_capacity = capacity;
        import.max_loop_capacity = import.max_loop_capacity.max(capacity);
    }
    let file = match source.cast::<PyBytes>() {
        Ok(bytes) => {
            let bytes = bytes.as_bytes().to_vec();
            py.detach(|| {
                onnx::Model::from_bytes(bytes).map(|it| Box::new(it) as Box<dyn ModelFile>)
            })
        }
        Err(_) => {
            let path: PathBuf = source.extract()?;
            py.detach(|| FrontEnd::of(&path)?.open(&path))
        }
    };
    let (target, device) = (options.target.name(), settings.get_item("device_id")?.extract()?);
    let model = Model { file: file.map_err(Failure::from)?.into(), import, options, device };
    let ports = py.detach(|| model.ports())?;
    Ok((ports, target, function(py, c"compile", move |arguments| model.compile(arguments))?))
}

fn options(settings: &Bound<'_, PyAny>) -> PyResult<Options> {
    let (mut options, get) = (Options::default(), |name| settings.get_item(name));
    options.target = match get("target")?.extract::<String>()?.as_str() {
        "native" => Target::Cpu(Isa::host()),
        name => name.parse().map_err(Failure::argument)?,
    };
    gpu::find_toolchain(&options.target).map_err(Failure::device)?;
    let cores = || std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    options.threads = match get("threads")?.extract::<i64>()? {
        _ if options.target.gpu().is_some() => 1,
        0 => cores(),
        count if (1..=MAX_THREADS as i64).contains(&count) => count as usize,
        count => {
            Err(Failure::argument(format_args!("threads must be 1 to {MAX_THREADS}, not {count}")))?
        }
    };
    options.precision =
        get("precision")?.extract::<String>()?.parse().map_err(Failure::argument)?;
    (options.keep, options.fast_math) = (get("keep")?.extract()?, get("fast_math")?.is_truthy()?);
    if let Some(path) = get("ranges")?.extract::<Option<PathBuf>>()? {
        options.ranges = Some(Ranges::load(&path).map_err(Failure::argument)?);
    }
    if let Some(path) = get("tuning")?.extract::<Option<PathBuf>>()? {
        options.tuning = Table::open(&path).map_err(Failure::argument)?;
    }
    Ok(options)
}

fn port(DeclaredInput { name, dtype, shape }: DeclaredInput) -> Port {
    let axis = |dim| match dim {
        Dim::Fixed(size) => (Some(size), None),
        Dim::Named(name) => (None, Some(name)),
        Dim::Unknown => (None, None),
    };
    (name, Some(dtype.name()), shape.map(|dims| dims.into_iter().map(axis).collect()))
}

impl Model {
    fn with_file<R>(&self, action: impl FnOnce(&dyn ModelFile) -> R) -> R {
        action(&**self.file.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Where the file does not state an output's type, importing it at the least sizes shows that.
    fn ports(&self) -> Result<Ports, Failure> {
        self.with_file(|file| {
            let (inputs, mut least, mut graph) = (file.inputs()?, self.import.clone(), None);
            let is_fixed = |dims: &Vec<Dim>| dims.iter().all(|dim| matches!(dim, Dim::Fixed(_)));
            let is_fixed = inputs.iter().all(|input| input.shape.as_ref().is_some_and(is_fixed));
            least.default_dim = Some(1);
            let mut inferred = |name: &String| {
                let imported = graph.get_or_insert_with(|| file.import(&least, None).ok()).as_ref();
                let graph: &Graph = &imported?.graph;
                let output = graph.outputs().iter().find(|output| output.name == *name)?;
                let (ty, is_fixed) = (graph.ty(output.value), is_fixed && output.length.is_none());
                let dim = |&size| if is_fixed { Dim::Fixed(size) } else { Dim::Unknown };
                let shape = Some(ty.shape.iter().map(dim).collect());
                Some(DeclaredInput { name: name.clone(), dtype: ty.dtype, shape })
            };
            let output = |name: String| {
                let stated = file.stated_type(&name).ok().flatten();
                stated.or_else(|| inferred(&name)).map_or((name, None, None), port)
            };
            let outputs = file.output_names().into_iter().map(output).collect();
            Ok([inputs.into_iter().map(port).collect(), outputs])
        })
    }

    /// Gives the inputs that a run takes, the warnings, and a function that makes an instance. The
    /// other inputs decide a shape, and keep the values of these samples.
    fn compile(
        &self,
        arguments: &Bound<'_, PyTuple>,
    ) -> PyResult<(Vec<String>, Vec<String>, Py<PyCFunction>)> {
        type Sample = (String, Vec<usize>, PyBuffer<u8>);
        let (py, (samples,)) =
            (arguments.py(), arguments.extract::<(BTreeMap<String, Sample>,)>()?);
        let mut import = self.import.clone();
        for (name, (dtype, shape, bytes)) in samples {
            let dtype = DType::from_name(&dtype).ok_or_else(|| Failure::argument(&dtype))?;
            let tensor = Tensor::from_bytes(TensorType::new(dtype, shape), bytes.to_vec(py)?);
            import.samples.insert(name, tensor.map_err(Failure::argument)?);
        }
        let (plan, warnings, gpu) = py.detach(|| {
            let graph = self.with_file(|file| file.import(&import, None))?.graph;
            let compiled = compile(&graph, &self.options)?;
            let plan = Plan::new(saved::document(&compiled, &self.options)?, &KERNELS)?;
            let gpu = self.options.target.gpu().map(|_| device::open(self.device)).transpose()?;
            Ok::<_, Failure>((plan, compiled.warnings, gpu))
        })?;
        let taken = plan.inputs().iter().map(|input| input.name.clone()).collect();
        let load =
            move |arguments: &Bound<'_, PyTuple>| plan::load(arguments.py(), &plan, gpu.as_ref());
        Ok((taken, warnings, function(py, c"load", load)?))
    }
}
