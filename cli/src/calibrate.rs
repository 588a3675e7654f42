//! `hardwire calibrate` and `hardwire accuracy`.

use std::path::PathBuf;

use hardwire_compiler::quantise::{self, Accuracy, Method, Ranges};
use hardwire_compiler::{Error, Precision, Result, Tensor};

use crate::Status;
use crate::args::{CompileArgs, ModelArgs};
use crate::model::{Model, Network};
use crate::samples::Samples;
use crate::terminal::{self, plural};

/// A model, and the samples to run it on.
#[derive(clap::Args)]
struct Subject {
    #[command(flatten)]
    model: ModelArgs,
    /// A folder with a .npy, .npz or .pb file or a folder for each sample, or one file of samples
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    #[command(flatten)]
    compile: CompileArgs,
}

/// The arguments of `calibrate`.
#[derive(clap::Args)]
pub struct Args {
    /// min-max, percentile, percentile=P or least-error
    #[arg(long, default_value_t)]
    method: Method,
    #[command(flatten)]
    subject: Subject,
}

/// The arguments of `accuracy`.
#[derive(clap::Args)]
pub struct AccuracyArgs {
    /// Find the layers to keep in f32 for a relative error within this, such as 0.01
    #[arg(long, value_name = "ERROR")]
    bound: Option<f64>,
    #[command(flatten)]
    subject: Subject,
}

impl Subject {
    fn open(&self, compile: &CompileArgs) -> Result<(Network, Vec<Vec<Tensor>>)> {
        let model = Model::open(&self.model.paths, &self.model.entry, &compile.import)?;
        let samples = Samples::read(&self.data, &model, &compile.import)?;
        let network = model.network(compile, &samples.first(&model)?)?;
        let samples = samples.arguments(&network.graph)?;
        Ok((network, samples))
    }
}

/// Writes the ranges of the model's activations on the samples.
pub fn calibrate(args: &Args) -> Result<Status> {
    let mut compile = args.subject.compile.clone();
    let path = compile.code.ranges.take().ok_or_else(|| {
        Error::new("there is no file to write the ranges to").with_help("add --ranges FILE")
    })?;
    let (network, samples) = args.subject.open(&compile)?;
    // A declaration reads the ranges that are about to be replaced.
    if Ranges::load(&path).is_err() {
        network.protect("--ranges", &path)?;
    }
    let ranges = quantise::calibrate(&network.graph, &samples, args.method);
    let ranges = ranges.map_err(|error| error.at(&network.name))?;
    ranges.save(&path)?;
    let (count, samples) = (plural(ranges.iter().len(), "range"), plural(samples.len(), "sample"));
    terminal::print(&format!("wrote {count} from {samples} to {}", path.display()))?;
    Ok(Status::Success)
}

/// Prints what the precision costs on the samples, layer by layer.
pub fn accuracy(args: &AccuracyArgs) -> Result<Status> {
    let (network, samples) = args.subject.open(&args.subject.compile)?;
    if network.options.precision == Precision::F32 {
        let error = Error::new("there is no lower precision to compare with f32");
        return Err(error.with_help("add --precision"));
    }
    let report = Accuracy::measure(&network.graph, &network.options, &samples, args.bound);
    let report = report.map_err(|error| error.at(&network.name))?;
    let title = format!("{}, {}", network.title(), plural(samples.len(), "sample"));
    terminal::print(&format!("{title}\n{}", describe(&report, args.bound)))?;
    let misses = args.bound.is_some_and(|bound| report.error_when_kept > bound);
    Ok(if misses { Status::Mismatch } else { Status::Success })
}

fn describe(report: &Accuracy, bound: Option<f64>) -> String {
    let Accuracy { error, layers, keep, error_when_kept, warnings, .. } = report;
    let rows = layers
        .iter()
        .map(|layer| [layer.name.clone(), layer.kind.to_string(), format!("{:.2e}", layer.error)]);
    let heads = ["layer", "kind", "error alone"].map(String::from);
    let mut text = format!("relative error against f32: {error:.2e}\n\n");
    text += &terminal::table(b"<<>", [heads].into_iter().chain(rows));
    text.extend(warnings.iter().map(|warning| format!("\n{}", terminal::printable(warning))));
    let advice = match bound {
        None => return text,
        Some(bound) if *error_when_kept > bound => {
            format!(
                "no choice of layers meets {bound}: with all kept, the error is {error_when_kept:.2e}"
            )
        }
        Some(bound) if keep.is_empty() => format!("the error is within {bound} as it is"),
        Some(bound) => format!(
            "for an error of {error_when_kept:.2e}, within {bound}, keep {}:\nkeep = {keep:?}",
            plural(keep.len(), "layer")
        ),
    };
    format!("{}\n\n{advice}", text.trim_end())
}
