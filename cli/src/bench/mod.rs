//! `hardwire bench`.

mod emulated;
mod laps;
mod roofline;

use std::time::{Duration, Instant};

use clap::builder::RangedU64ValueParser;
use hardwire_compiler::plan::StepInfo;
use hardwire_compiler::sizes::is_length;
use hardwire_compiler::{Instance, Isa, Options, Result, Target};
use serde_json::{Value, json};

use crate::args::{CompileArgs, ModelArgs};
use crate::bench::laps::Laps;
use crate::bench::roofline::Roofline;
use crate::inputs::InputArgs;
use crate::model::Model;
use crate::origin::OriginArgs;
use crate::{Status, inspect, terminal};

const MIN_RUNS: usize = 10;
const MAX_RUNS: usize = 1_000_000;
const MAX_PROFILED_RUNS: usize = 200;

/// The command's arguments.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
    /// Also give each step's time, its rates and its share of the roofline
    #[arg(long)]
    profile: bool,
    /// Move the weights to huge pages first, as `use_huge_pages` does
    #[arg(long)]
    huge_pages: bool,
    /// About how long to time the model for, in at least 10 runs
    #[arg(long, default_value = "1", value_parser = seconds)]
    seconds: Duration,
    /// Time exactly this many runs; on a microcontroller, check this many against the host
    #[arg(long, value_name = "N", conflicts_with = "seconds")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_RUNS as u64))]
    runs: Option<usize>,
    #[command(flatten)]
    inputs: InputArgs,
    #[command(flatten, next_help_heading = "Microcontrollers")]
    origin: OriginArgs,
    #[command(flatten)]
    compile: CompileArgs,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.ok_or("it must be a number of seconds")
}

/// Times the model on the given or stored inputs, or else on made-up ones.
pub fn bench(args: &Args) -> Result<Status> {
    let started = Instant::now();
    let model = Model::open(&args.model.paths, &args.model.entry, &args.compile.import)?;
    let mut inputs = args.inputs.read(&model, &args.compile.import)?;
    let network = model.runnable(&args.compile, &inputs)?;
    let compiled = network.compile()?;
    if compiled.target.core().is_some() {
        network.complete(&mut inputs);
        return emulated::bench(args, &network, &compiled, network.arguments(&inputs)?);
    }
    let mut instance = Instance::new(&compiled)?;
    let (compile_time, plan) = (started.elapsed(), &compiled.plans[network.plan(&compiled)]);
    network.complete(&mut inputs);
    if args.huge_pages {
        instance.use_huge_pages()?;
    }
    let arguments = network.arguments(&inputs)?;
    let grows = plan.states.ports.iter().any(|state| is_length(&state.name));
    let mut laps = Laps::new(&network, instance, &arguments, grows)?;

    let one_run = warm_up(&mut laps, args.seconds / 10)?;
    let fitting = args.seconds.div_duration_f64(one_run) as usize;
    let runs = args.runs.unwrap_or(fitting.clamp(MIN_RUNS, MAX_RUNS));
    let times = Times::new(laps.times(runs, Instance::time)?);
    let on_gpu = matches!(compiled.target, Target::Gpu(_));
    let wall =
        on_gpu.then(|| laps.times(runs, Instance::wall_times).map(Times::new)).transpose()?;
    let profiled = runs.min(MAX_PROFILED_RUNS);
    let profile = args.profile.then(|| laps.one(profiled, Instance::profile)).transpose()?;
    let profile =
        profile.map(|times| Profile::new(&network.options, &plan.steps, times)).transpose()?;

    let gflops = giga_per_second(2 * plan.macs(), times.median);
    if args.json {
        let mut report = inspect::summary_json(&network, &compiled);
        merge(&mut report, json!({ "runs": runs, "gflops": gflops }));
        report["compile_ms"] = milliseconds(compile_time).into();
        merge(&mut report, times.json(""));
        wall.iter().for_each(|wall| merge(&mut report, wall.json("wall_")));
        profile.iter().for_each(|profile| report["steps"] = profile.json());
        terminal::print(&report.to_string())?;
    } else {
        let mut lines: Vec<String> = profile.iter().map(Profile::table).collect();
        lines.push(format!("{}, compiled in {compile_time:.2?}", network.title()));
        lines.push(format!(
            "{} ({}, {gflops:.1} GFLOP/s)",
            times.line(),
            terminal::plural(runs, "run")
        ));
        lines.extend(wall.map(|wall| format!("{} (wall time, with copies)", wall.line())));
        terminal::print(&lines.join("\n"))?;
        if compiled.target == Target::Cpu(Isa::default()) && Isa::host() != Isa::default() {
            let faster = Isa::host().name;
            terminal::note(&format!("this processor also has {faster}: try --target {faster}"));
        }
    }
    Ok(Status::Success)
}

/// Runs for about `time` to fill the caches and raise the clocks. Returns one run's wall time.
fn warm_up(laps: &mut Laps, time: Duration) -> Result<Duration> {
    laps.one(1, Instance::wall_times)?;
    let (started, mut runs) = (Instant::now(), 0);
    while runs == 0 || started.elapsed() < time.min(Duration::from_secs(1)) {
        laps.one(1, Instance::wall_times)?;
        runs += 1;
    }
    Ok(started.elapsed() / runs)
}

struct Times {
    min: Duration,
    median: Duration,
    p99: Duration,
}

impl Times {
    fn new(mut times: Vec<Duration>) -> Self {
        times.sort_unstable();
        let percentile = |percent: usize| times[(times.len() * percent).div_ceil(100) - 1];
        Self { min: times[0], median: percentile(50), p99: percentile(99) }
    }

    fn line(&self) -> String {
        format!("min {:.2?}, median {:.2?}, p99 {:.2?}", self.min, self.median, self.p99)
    }

    fn json(&self, prefix: &str) -> Value {
        let times = [("min", self.min), ("median", self.median), ("p99", self.p99)];
        times
            .into_iter()
            .map(|(name, time)| (format!("{prefix}{name}_ms"), milliseconds(time)))
            .collect()
    }
}

/// Each step, with its time and its share of the sum of those times.
struct Profile<'a> {
    steps: Vec<(&'a StepInfo, Duration, f64)>,
    roofline: Roofline,
}

impl<'a> Profile<'a> {
    fn new(options: &Options, steps: &'a [StepInfo], times: Vec<Duration>) -> Result<Self> {
        let total = times.iter().sum::<Duration>().max(Duration::from_nanos(1));
        let timed = steps.iter().zip(times);
        let steps = timed.map(|(step, time)| (step, time, time.div_duration_f64(total))).collect();
        Ok(Self { steps, roofline: Roofline::measure(options)? })
    }

    fn table(&self) -> String {
        let head = [
            "step",
            "µs",
            "share",
            "GFLOP/s",
            "GB/s",
            "roofline",
            "name",
            "kernel",
            "output",
            "operation",
        ];
        let rows = self.steps.iter().enumerate().map(|(index, &(step, time, share))| {
            let gflops = giga_per_second(2 * step.macs, time);
            [
                index.to_string(),
                format!("{:.1}", milliseconds(time) * 1e3),
                format!("{:.1}%", share * 100.0),
                if step.macs > 0 { format!("{gflops:.1}") } else { String::new() },
                format!("{:.1}", giga_per_second(step.bytes, time)),
                format!("{:.0}%", self.roofline.share(step, time) * 100.0),
                step.name.clone(),
                step.kernel.clone(),
                step.output.to_string(),
                step.operation.clone(),
            ]
        });
        let table =
            terminal::table(b">>>>>><<<<", std::iter::once(head.map(String::from)).chain(rows));
        let (gflops, gigabytes) =
            (self.roofline.macs_per_second * 2e-9, self.roofline.bytes_per_second * 1e-9);
        format!(
            "{table}roofline: {gflops:.0} GFLOP/s on a large product, {gigabytes:.0} GB/s on a large copy"
        )
    }

    fn json(&self) -> Value {
        let describe = |&(step, time, share): &(&StepInfo, Duration, f64)| {
            let mut report = inspect::step_json(step);
            merge(&mut report, json!({ "ms": milliseconds(time), "share": share }));
            report["gflops"] = giga_per_second(2 * step.macs, time).into();
            report["roofline"] = self.roofline.share(step, time).into();
            report["gb_per_s"] = giga_per_second(step.bytes, time).into();
            report
        };
        self.steps.iter().map(describe).collect()
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

/// A rate, or zero for what took no time, such as a branch that was not taken.
fn giga_per_second(count: u64, time: Duration) -> f64 {
    if time.is_zero() { 0.0 } else { count as f64 / time.as_nanos() as f64 }
}

fn merge(object: &mut Value, more: Value) {
    if let (Value::Object(object), Value::Object(more)) = (object, more) {
        object.extend(more);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_take_the_nearest_rank() {
        let times = Times::new((1..=200).rev().map(Duration::from_millis).collect());
        assert_eq!(times.json(""), json!({ "min_ms": 1.0, "median_ms": 100.0, "p99_ms": 198.0 }));
        assert_eq!(Times::new(vec![Duration::from_millis(3)]).p99, Duration::from_millis(3));
    }
}
