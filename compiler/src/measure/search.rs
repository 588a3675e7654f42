//! The tuner.
//!
//! A kernel timed alone has warm weights and no neighbours, so every measurement here is of the
//! whole schedule. One round tries the next candidate of every kernel at once, which makes the
//! search as long as the longest list of candidates, whatever the number of layers.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::{Duration, Instant};

use super::trial::{Bench, Picks};
use crate::ir::{Graph, Tensor};
use crate::options::{Entry, Table};
use crate::{Config, Error, Options, Result};

/// How many of each kernel's candidates are tried, in the cost model's order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// The first 6.
    Rapid,
    /// The first 40.
    #[default]
    Normal,
    /// All of them.
    Exhaustive,
}

impl Mode {
    fn candidates(self) -> usize {
        match self {
            Self::Rapid => 6,
            Self::Normal => 40,
            Self::Exhaustive => usize::MAX,
        }
    }

    /// How many of the fastest are measured again.
    fn finalists(self) -> usize {
        if self == Self::Rapid { 2 } else { 4 }
    }
}

impl FromStr for Mode {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match &*name.to_lowercase() {
            "rapid" => Ok(Self::Rapid),
            "normal" => Ok(Self::Normal),
            "exhaustive" => Ok(Self::Exhaustive),
            _ => Err(Error::new(format!("there is no mode `{name}`"))
                .with_help("the modes are rapid, normal and exhaustive")),
        }
    }
}

/// Finds each kernel's fastest settings on this machine.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Tuner {
    /// How far to search.
    pub mode: Mode,
    /// Whether kernels that the table already has are tuned again.
    pub retune: bool,
    /// A table to merge results into after each round, so that an interruption loses little.
    pub save_to: Option<PathBuf>,
}

/// How far a search has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The rounds that are finished.
    pub done: usize,
    /// The rounds in all, at most.
    pub total: usize,
    /// An estimate of the time left.
    pub left: Duration,
}

/// What a search found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The new entries.
    pub table: Table,
    /// One for each kernel that was tuned, in the order of the schedule.
    pub gains: Vec<Gain>,
    /// The time of one run before and after, or `None` if nothing needed tuning.
    pub whole: Option<[Duration; 2]>,
    /// Each candidate that failed to build, to run or to give the right answer, and why.
    pub rejected: Vec<String>,
}

/// What tuning did for one kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Gain {
    /// The kernel's id.
    pub id: String,
    /// The layers that it runs.
    pub layers: Vec<String>,
    /// Its new settings.
    pub config: Config,
    /// Its time over all those layers before.
    pub before: Duration,
    /// The same after.
    pub after: Duration,
}

/// The search for one kernel id.
struct Kernel {
    id: String,
    layers: Vec<String>,
    /// The settings that it started with.
    first: Config,
    /// The candidates still to try, the next one last, each with its rank.
    queue: Vec<(usize, Config)>,
    /// The least time seen for each candidate.
    times: BTreeMap<Config, Duration>,
    winner: Config,
}

impl Kernel {
    /// The measured candidates, fastest first. The first settings win a near tie.
    fn ranking(&self) -> Vec<Config> {
        let mut ranked: Vec<_> = self.times.iter().collect();
        ranked.sort_by_key(
            |&(config, time)| if *config == self.first { time.mul_f64(0.99) } else { *time },
        );
        ranked.into_iter().map(|(config, _)| config.clone()).collect()
    }
}

impl Tuner {
    /// A tuner with this mode, which leaves tuned kernels alone and writes no file.
    pub fn new(mode: Mode) -> Self {
        Self { mode, ..Self::default() }
    }

    /// Tunes the kernels that `options.tuning` lacks, checking every candidate on `inputs`.
    pub fn tune(
        &self,
        graph: &Graph,
        options: &Options,
        inputs: &[Tensor],
        mut progress: impl FnMut(Progress),
    ) -> Result<Report> {
        let (graph, inputs) = graph.around_custom_operators(inputs)?;
        let tuning = if self.retune { Table::new() } else { options.tuning.clone() };
        // A table must serve its device whatever other targets a binary has.
        let options = Options { tuning, fellows: Vec::new(), ..options.clone() };
        let bench = Bench::new(&graph, &options, &inputs)?;
        let kernels = self.open_kernels(&bench, &options)?;
        if kernels.is_empty() {
            return Ok(Report::default());
        }
        let rounds = kernels.iter().map(|kernel| kernel.queue.len()).max().unwrap_or(0);
        let confirmations = if self.mode == Mode::Rapid { 0 } else { kernels.len() };
        let total = 1 + rounds + self.mode.finalists() + confirmations + 1;
        let (started, mut done) = (Instant::now(), 0);
        let mut tick = || {
            done += 1;
            progress(Progress {
                done,
                total,
                left: started.elapsed().mul_f64((total - done) as f64 / done as f64),
            });
        };
        let mut search =
            Search { bench, kernels, device: Table::device(&options), rejected: Vec::new() };

        search.record(&Picks::new())?;
        tick();
        for _ in 0..rounds {
            search.round(|kernel| kernel.queue.pop().map(|(_, config)| config));
            self.save(&search.table(true))?;
            tick();
        }
        let rankings: BTreeMap<String, Vec<Config>> =
            search.kernels.iter().map(|kernel| (kernel.id.clone(), kernel.ranking())).collect();
        for place in (0..self.mode.finalists()).rev() {
            search.round(|kernel| rankings[&kernel.id].get(place).cloned());
            tick();
        }
        for index in 0..confirmations {
            search.confirm(index)?;
            tick();
        }
        let report = search.finish()?;
        self.save(&report.table)?;
        tick();
        Ok(report)
    }

    fn open_kernels(&self, bench: &Bench<'_>, options: &Options) -> Result<Vec<Kernel>> {
        let mut kernels: Vec<Kernel> = Vec::new();
        let mut positions = BTreeMap::new();
        for step in &bench.compile(&Picks::new())?.plans[0].steps {
            let (id, first) = (&step.choice.id, step.choice.config());
            let tried = options
                .tuning
                .entry(&Table::device(options), id)
                .map_or(Some(0), |entry| entry.tried);
            let Some(tried) = tried.filter(|_| step.choice.candidates.len() > 1) else { continue };
            let position = *positions.entry(id).or_insert_with(|| {
                let ranked =
                    step.choice.candidates.iter().cloned().enumerate().take(self.mode.candidates());
                let queue =
                    ranked.skip(tried).rev().filter(|(_, config)| config != first).collect();
                let (first, winner) = (first.clone(), first.clone());
                kernels.push(Kernel {
                    id: id.clone(),
                    layers: Vec::new(),
                    first,
                    queue,
                    times: BTreeMap::new(),
                    winner,
                });
                kernels.len() - 1
            });
            kernels[position].layers.push(step.name.clone());
        }
        Ok(kernels)
    }

    fn save(&self, table: &Table) -> Result<()> {
        self.save_to.iter().try_for_each(|path| table.merge_into(path))
    }
}

struct Search<'a> {
    bench: Bench<'a>,
    kernels: Vec<Kernel>,
    device: String,
    rejected: Vec<String>,
}

impl Search<'_> {
    fn winners(&self) -> Picks {
        self.kernels.iter().map(|kernel| (kernel.id.clone(), kernel.winner.clone())).collect()
    }

    /// Times one schedule, and credits each kernel's settings in it.
    fn record(&mut self, picks: &Picks) -> Result<()> {
        let times = self.bench.profile(picks)?;
        for kernel in &mut self.kernels {
            // A layer with the user's own settings may not have run these.
            let config = picks.get(&kernel.id).unwrap_or(&kernel.first);
            if let Some(&time) = times.get(&(kernel.id.clone(), config.clone())) {
                let least = kernel.times.entry(config.clone()).or_insert(time);
                *least = time.min(*least);
                kernel.winner = kernel.ranking().swap_remove(0);
            }
        }
        Ok(())
    }

    fn round(&mut self, mut next: impl FnMut(&mut Kernel) -> Option<Config>) {
        let trials =
            self.kernels.iter_mut().filter_map(|kernel| Some((kernel.id.clone(), next(kernel)?)));
        let trials: Vec<(String, Config)> = trials.collect();
        self.attempt(&trials);
    }

    /// Tries these together, and halves them until any that fail are found.
    fn attempt(&mut self, trials: &[(String, Config)]) {
        let mut picks = self.winners();
        picks.extend(trials.iter().cloned());
        match (self.record(&picks), trials) {
            (Ok(()), _) | (_, []) => {}
            (Err(error), [(id, config)]) => {
                self.rejected.push(format!("{id} with {config}: {}", error.message()))
            }
            (Err(_), _) => {
                trials.chunks(trials.len().div_ceil(2)).for_each(|half| self.attempt(half))
            }
        }
    }

    /// A kernel can gain at its neighbours' cost, so the whole run decides between a winner and
    /// its closest rival.
    fn confirm(&mut self, index: usize) -> Result<()> {
        const CLEAR_MARGIN: f64 = 0.997;
        let (kernel, mut picks) = (&self.kernels[index], self.winners());
        let runner_up = kernel.ranking().into_iter().find(|config| *config != kernel.winner);
        let Some(rival) =
            Some(kernel.first.clone()).filter(|first| *first != kernel.winner).or(runner_up)
        else {
            return Ok(());
        };
        let with_winner = self.bench.compile(&picks)?;
        picks.insert(kernel.id.clone(), rival.clone());
        let [winner, other] = self.bench.race([&with_winner, &self.bench.compile(&picks)?])?;
        // On a noisy machine, a whole run cannot show less than the kernel's own times already did.
        let own_lead = kernel.times[&rival].saturating_sub(kernel.times[&kernel.winner]);
        if other + own_lead < winner.mul_f64(CLEAR_MARGIN) {
            self.kernels[index].winner = rival;
        }
        Ok(())
    }

    fn table(&self, interruptible: bool) -> Table {
        let mut table = Table::new();
        for kernel in &self.kernels {
            let tried = kernel.queue.last().map(|(rank, _)| *rank).filter(|_| interruptible);
            table.insert_entry(
                &self.device,
                &kernel.id,
                Entry { config: kernel.winner.clone(), tried, origin: None },
            );
        }
        table
    }

    /// Keeps the winners only if together they beat the schedule that the search started from.
    fn finish(mut self) -> Result<Report> {
        let schedules = [self.bench.compile(&Picks::new())?, self.bench.compile(&self.winners())?];
        let [before, after] = self.bench.race([&schedules[0], &schedules[1]])?;
        if after > before {
            self.kernels.iter_mut().for_each(|kernel| kernel.winner = kernel.first.clone());
        }
        let gain = |kernel: &Kernel| {
            let time = |config| kernel.times.get(config).copied().unwrap_or_default();
            let (id, layers, config) =
                (kernel.id.clone(), kernel.layers.clone(), kernel.winner.clone());
            Gain { id, layers, config, before: time(&kernel.first), after: time(&kernel.winner) }
        };
        let gains = self.kernels.iter().map(gain).collect();
        Ok(Report {
            table: self.table(false),
            gains,
            whole: Some([before, after.min(before)]),
            rejected: self.rejected,
        })
    }
}
