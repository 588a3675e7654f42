//! Running each entry of a declaration at each of its sizes, and joining their states.

use std::collections::BTreeMap;

use syn::Ident;

use super::identifier::entry_names;
use super::interpreter::{Interpreter, Sources};
use super::module::{Parameter, find};
use super::settings::DeclaredDimension;
use super::{Declaration, refusal, spanned};
use crate::graph::entries::{self, Clash, Entry, FORWARD};
use crate::graph::sizes::{self, Interface, Open};
use crate::limits::MAX_SCHEDULES;
use crate::{Error, Graph};

impl Declaration {
    /// The graphs of all the entries, and the entries.
    pub(super) fn run_entries(
        &self,
        sources: &mut Sources,
    ) -> syn::Result<(Vec<Graph>, Vec<Entry>)> {
        let (marked, mut graphs, mut all) = (&self.module.entries, Vec::new(), Vec::new());
        let signatures = self.signature_entries(sources);
        let has_forward = self.module.functions.contains_key(FORWARD)
            || signatures.iter().any(|name| name == FORWARD)
            || signatures.is_empty() && (self.settings.file.is_some() || marked.is_empty());
        let written = marked.iter().filter(|name| !signatures.contains(name));
        let others =
            signatures.iter().chain(written).map(String::as_str).filter(|name| *name != FORWARD);
        for name in has_forward.then_some(FORWARD).into_iter().chain(others) {
            let first = graphs.len();
            let interface = self.run_entry(name, sources, &mut graphs)?;
            all.push(Entry { name: name.into(), graphs: first..graphs.len(), interface });
        }
        let is_used = |it: &&DeclaredDimension| {
            it.is_fixed()
                || all.iter().flat_map(|entry| entry.interface.names()).any(|name| it.name == name)
        };
        if let Some(unused) = self.settings.dimensions.iter().find(|it| !is_used(it)) {
            let message = format!("no entry has the dimension `{}`", unused.name);
            let help = "use it in the type of an input, or remove it";
            return Err(spanned(&unused.name, &refusal(message, help)));
        }
        self.share_states(&mut graphs, &all).map(|()| (graphs, all))
    }

    /// The entries that the module's file has of its own, unless the declaration takes it as one.
    fn signature_entries(&self, sources: &mut Sources) -> Vec<String> {
        let is_one =
            self.settings.signature.is_some() || self.module.functions.contains_key(FORWARD);
        let Some((front, path)) =
            self.settings.file.as_ref().filter(|it| it.0.has_signatures && !is_one)
        else {
            return Vec::new();
        };
        // A fault in the file is reported when it is imported.
        let signatures =
            sources.read(&path.value(), |path| front.open(path)).map(|it| it.signatures());
        let names = entry_names(&signatures.ok().filter(|all| all.len() > 1).unwrap_or_default());
        self.module
            .implied
            .get_or_init(|| names.iter().map(|it| Ident::new(it, path.span())).collect());
        names
    }

    /// Adds an entry's graphs.
    fn run_entry(
        &self,
        name: &str,
        sources: &mut Sources,
        all: &mut Vec<Graph>,
    ) -> syn::Result<Interface> {
        let declared = &self.settings.dimensions;
        let mut forward = |open: &[&DeclaredDimension], sizes: &[usize]| {
            let fixed = declared.iter().filter(|it| it.is_fixed()).map(|it| (it, it.least));
            let given = fixed.chain(open.iter().copied().zip(sizes.iter().copied()));
            let given = given.map(|(it, size)| (it.name.to_string(), size));
            Interpreter::new(self, name, sources, given.collect()).forward()
        };
        let mut open: Vec<_> = declared.iter().filter(|it| !it.is_fixed()).collect();
        let first = forward(&open, &Vec::from_iter(open.iter().map(|it| it.sizes[0])))?;
        if !self.module.entries.is_empty() {
            open.retain(|it| first.sizes_read.contains(&it.name.to_string()));
        }
        check_schedules(&open)?;
        let mut given = Vec::from_iter(open.iter().map(|it| match it.is_bounded {
            true => Open::bounded(it.name.to_string(), it.sizes[0]),
            false => Open {
                name: it.name.to_string(),
                least: it.least,
                sizes: it.sizes.clone(),
                is_range: it.is_range,
                may_pad: self.settings.pad.contains(&it.name),
                is_bounded: false,
            },
        }));
        sizes::fit_rungs(&mut given, |sizes| forward(&open, sizes).is_ok());
        let locate = |at: Option<usize>, error: Error| match at {
            Some(at) if name == FORWARD => spanned(&open[at].name, &error),
            Some(at) => spanned(&open[at].name, &error.at(name)),
            None if name == FORWARD => spanned(&self.module.name, &error),
            None => self.module.error_at(name, &error),
        };
        let combinations = sizes::combinations(given.iter().map(|it| &it.sizes[..]));
        let mut first = Some(first).filter(|_| open.iter().all(|it| !it.is_bounded));
        let (mut graphs, mut fills) = (Vec::new(), BTreeMap::new());
        for sizes in &combinations.map_err(|error| locate(None, error))? {
            let run = first.take().map_or_else(|| forward(&open, sizes), Ok)?;
            graphs.push(run.graph);
            fills = run.fills;
        }
        let make = &mut |sizes: &[usize]| forward(&open, sizes).map(|run| run.graph);
        let interface = Interface::of(&given, &graphs, make, locate)?;
        all.append(&mut graphs);
        Ok(Interface { fills, ..interface })
    }

    fn share_states(&self, graphs: &mut [Graph], all: &[Entry]) -> syn::Result<()> {
        let parameter = |entry: usize, state: &str| -> Option<&Parameter> {
            self.module
                .functions
                .get(&all[entry].name)?
                .parameters
                .iter()
                .find(|it| it.name == state)
        };
        let insists = |entry: usize, state: &str| {
            parameter(entry, state).is_some_and(|it| find(&it.syntax.attrs, "initial").is_some())
        };
        let states = entries::states(graphs, all, insists).map_err(|clash| {
            let Clash { state, entries: [earlier, later], error } = *clash;
            let at = |entry: usize, error: &Error| match parameter(entry, &state) {
                Some(it) => spanned(&it.syntax.pat, error),
                None => spanned(&self.module.name, error),
            };
            let mut both = at(later, &error);
            both.combine(at(earlier, &Error::new(format!("the other `{state}` is here"))));
            both
        })?;
        entries::share(graphs, all, &states).map_err(|error| spanned(&self.module.name, &error))
    }
}

fn check_schedules(open: &[&DeclaredDimension]) -> syn::Result<()> {
    let mut schedules = 1usize;
    for dimension in open {
        schedules = schedules.saturating_mul(dimension.sizes.len());
        if schedules > MAX_SCHEDULES {
            let message = format!("the sizes need over {MAX_SCHEDULES} schedules");
            return Err(spanned(&dimension.name, &refusal(message, "list fewer sizes")));
        }
    }
    Ok(())
}
