//! Which of a step's possible configurations is used.
//!
//! A layer's own settings come first, then the model's, then the tuning table, then the cost model.

use crate::options::{Entry, Table};
use crate::schedule::Task;
use crate::schedule::records::{Choice, Plan};
use crate::{Config, Error, Options, Result};

/// Picks among `candidates`, which the back end's cost model has ranked, best first.
///
/// `id` names the problem readably, such as `conv f16 1x56x56x64 k3x3 s1 o64`. Steps with one id
/// must have the same candidates.
pub(crate) fn choose(
    options: &Options,
    task: &Task,
    id: String,
    candidates: Vec<Config>,
) -> Result<Choice> {
    let mut allowed = Allowed::all(&candidates);
    allowed.require(&task.config, "this layer's kernel")?;
    allowed.prefer(&options.config);
    let device = Table::device(options);
    match options.tuning.entry(&device, &id) {
        Some(Entry { config, origin, .. }) => {
            let possible =
                Allowed::all(&candidates).require(config, &format!("on {device}, `{id}`"));
            possible.map_err(|error| error.at(origin.as_deref().unwrap_or("the tuning table")))?;
            allowed.prefer(config);
            // One candidate's settings may be a part of another's.
            allowed.indices.sort_by_key(|&index| candidates[index] != *config);
        }
        None if options.require_tuning && allowed.indices.len() > 1 => {
            let error = Error::new(format!("the tuning table has no entry for `{id}` on {device}"));
            return Err(error.with_help("run `hardwire tune` on that device"));
        }
        None => {}
    }
    Ok(Choice { id, chosen: allowed.indices[0], candidates })
}

/// Refuses a setting for the whole model that none of its steps could take.
pub(crate) fn check_model_config(options: &Options, plans: &[Plan]) -> Result<()> {
    let steps = plans.iter().flat_map(|plan| &plan.steps);
    let offered = steps.flat_map(|step| &step.choice.candidates).flat_map(Config::iter);
    for (key, value) in options.config.iter() {
        if offered.clone().any(|setting| setting == (key, value)) {
            continue;
        }
        let values: Vec<&str> =
            offered.clone().filter(|&(other, _)| other == key).map(|(_, value)| value).collect();
        let help = match values[..] {
            [] => format!("its settings are {}", listed(offered.map(|(key, _)| key).collect())),
            _ => format!("`{key}` can be {}", listed(values)),
        };
        let target = &options.target;
        return Err(Error::new(format!(
            "no step of this model can have `{key} = {value}` on {target}"
        ))
        .with_help(help));
    }
    Ok(())
}

/// Each word once, with numbers in order.
fn listed(mut words: Vec<&str>) -> String {
    words.sort_unstable_by_key(|word| (word.len(), *word));
    words.dedup();
    words.join(", ")
}

/// The candidates that are still in question, best first. There is always one.
struct Allowed<'a> {
    candidates: &'a [Config],
    indices: Vec<usize>,
}

impl<'a> Allowed<'a> {
    fn all(candidates: &'a [Config]) -> Self {
        Self { candidates, indices: (0..candidates.len()).collect() }
    }

    /// Keeps the candidates with this setting, and says so, unless there are none.
    fn narrow(&mut self, key: &str, value: &str) -> bool {
        let matches = |index: &usize| self.candidates[*index].get(key) == Some(value);
        let possible = self.indices.iter().any(matches);
        if possible {
            self.indices.retain(matches);
        }
        possible
    }

    /// Applies the settings that can be applied.
    fn prefer(&mut self, config: &Config) {
        config.iter().for_each(|(key, value)| _ = self.narrow(key, value));
    }

    /// Applies every setting, or says which one `kernel` cannot have.
    fn require(&mut self, config: &Config, kernel: &str) -> Result<()> {
        let Some((key, value)) = config.iter().find(|(key, value)| !self.narrow(key, value)) else {
            return Ok(());
        };
        let values: Vec<&str> =
            self.indices.iter().filter_map(|&index| self.candidates[index].get(key)).collect();
        let help = match (&values[..], &self.candidates[self.indices[0]]) {
            ([], example) if example.is_empty() => "it has no settings".to_owned(),
            ([], example) => format!("its settings are like `{example}`"),
            _ => format!("`{key}` can be {}", listed(values)),
        };
        Err(Error::new(format!("{kernel} cannot have `{key} = {value}`")).with_help(help))
    }
}
