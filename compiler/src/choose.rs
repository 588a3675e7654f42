//! Which of a step's possible configurations is used.

use crate::plan::Choice;
use crate::schedule::Task;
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
    let mut allowed: Vec<usize> = (0..candidates.len()).collect();
    for (key, value) in task.config.iter() {
        if !narrow(&mut allowed, &candidates, key, value) {
            return Err(impossible(&allowed, &candidates, key, value).at(&task.name));
        }
    }
    for (key, value) in options.config.iter().filter(|(key, _)| task.config.get(key).is_none()) {
        // A setting for the whole model applies to the steps that can take it.
        narrow(&mut allowed, &candidates, key, value);
    }
    Ok(Choice { id, chosen: allowed[0], candidates })
}

/// Keeps the candidates with this setting, unless there are none.
fn narrow(allowed: &mut Vec<usize>, candidates: &[Config], key: &str, value: &str) -> bool {
    let matches = |index: &usize| candidates[*index].get(key) == Some(value);
    let possible = allowed.iter().any(matches);
    if possible {
        allowed.retain(matches);
    }
    possible
}

fn impossible(allowed: &[usize], candidates: &[Config], key: &str, value: &str) -> Error {
    let mut values: Vec<&str> = allowed.iter().filter_map(|&i| candidates[i].get(key)).collect();
    values.sort_unstable();
    values.dedup();
    let help = match values[..] {
        [] => format!("its settings are like `{}`", candidates[allowed[0]]),
        _ => format!("`{key}` can be {}", values.join(", ")),
    };
    Error::new(format!("this layer's kernel cannot have `{key} = {value}`")).with_help(help)
}
