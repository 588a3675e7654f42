//! Dividing the importing options between the files of a model.
//!
//! `ENTRY:NAME` is a name in that entry's file. Any other is for each file that has it.

use hardwire_compiler::import::{DeclaredInput, Dim, ImportOptions, no_caches};
use hardwire_compiler::{Error, Result};

use super::files::File;
use crate::args::ImportArgs;
use crate::terminal::listed;

/// The names that one file has, of each kind.
struct Names<'a> {
    entry: &'a str,
    inputs: Vec<String>,
    dimensions: Vec<String>,
    outputs: Vec<String>,
    ports: Vec<String>,
}

type Kind = (&'static str, for<'a> fn(&'a Names) -> &'a [String]);
const INPUT: Kind = ("input", |names| &names.inputs);
const DIMENSION: Kind = ("open dimension", |names| &names.dimensions);
const OUTPUT: Kind = ("output", |names| &names.outputs);
const PORT: Kind = ("input or output", |names| &names.ports);

struct Scopes<'a>(Vec<Names<'a>>);

/// The options of each file.
pub fn divide(args: &ImportArgs, files: &[File]) -> Result<Vec<ImportArgs>> {
    let mut all = divide_names(args, files)?;
    let mut found = !args.cache;
    for (own, File { model, .. }) in all.iter_mut().zip(files).filter(|_| args.cache) {
        let mut paired = ImportOptions::default();
        paired.feedback.extend(own.state.drain(..));
        paired.held.extend(own.held.drain(..));
        found |= paired.pair_caches(&model.inputs()?, &model.output_names());
        own.state.extend(paired.feedback);
        own.held.extend(paired.held);
        own.stored.extend(paired.stored);
    }
    if found { Ok(all) } else { Err(no_caches()) }
}

fn divide_names(args: &ImportArgs, files: &[File]) -> Result<Vec<ImportArgs>> {
    if let [File { is_named: false, .. }] = files {
        return Ok(vec![args.clone()]);
    }
    let scopes = Scopes(files.iter().map(names).collect::<Result<_>>()?);
    let bare = |names: &[String]| Vec::from_iter(names.iter().map(|name| (name.clone(), ())));
    let own = |index: usize| {
        let words = |names: &[String], kind| -> Result<Vec<String>> {
            Ok(scopes.pick(index, &bare(names), kind)?.into_iter().map(|it| it.0).collect())
        };
        let outputs = args.outputs.as_deref().map(|all| words(all, OUTPUT)).transpose()?;
        let mut ports = Vec::from_iter(args.ports.iter().filter(|it| it.0.is_none()).cloned());
        let named = args.ports.iter().filter_map(|(name, it)| Some((name.clone()?, it.clone())));
        let named = scopes.pick(index, &Vec::from_iter(named), PORT)?;
        ports.extend(named.into_iter().map(|(name, format)| (Some(name), format)));
        let mut own = ImportArgs {
            ports,
            shape: scopes.pick(index, &args.shape, INPUT)?,
            bind: scopes.pick(index, &args.bind, INPUT)?,
            dim: scopes.pick(index, &args.dim, DIMENSION)?,
            pad: words(&args.pad, DIMENSION)?,
            starts: scopes.pick(index, &args.starts, INPUT)?,
            outputs: outputs.filter(|chosen| !chosen.is_empty()),
            state: Vec::new(),
            ..args.clone()
        };
        // A dimension that is padded in one entry may have one size in another.
        let is_open = |name: &String| own.dim.iter().any(|it| it.0 == *name && it.1.is_open());
        own.pad.retain(|name| is_open(name) || !args.pad.contains(name));
        scopes.wire(index, &args.state, &mut own)?;
        // A list for the whole model leaves out the other results of a file that sets a state.
        let is_for_all = args.outputs.iter().flatten().any(|name| scopes.split(name).0.is_none());
        if is_for_all && own.stored.len() + own.state.len() > 0 {
            own.outputs.get_or_insert_default();
        }
        Ok(own)
    };
    let all = (0..files.len()).map(own).collect::<Result<Vec<_>>>()?;
    let is_padded =
        |name: &&String| all.iter().any(|own| own.pad.iter().any(|it| it == scopes.split(name).1));
    match args.pad.iter().find(|name| !is_padded(name)) {
        Some(name) => Err(Error::new(format!("--pad {name} needs --dim {name}=A,B"))),
        None => Ok(all),
    }
}

fn names(file: &File) -> Result<Names<'_>> {
    let declared = file.model.inputs()?;
    let dims = declared.iter().flat_map(|input| input.shape.iter().flatten());
    let named = |dim: &Dim| if let Dim::Named(name) = dim { Some(name.clone()) } else { None };
    let ports = declared.iter().map(|input| input.name.clone()).chain(file.model.output_names());
    Ok(Names {
        ports: ports.collect(),
        entry: &file.entry,
        dimensions: dims.filter_map(named).collect(),
        inputs: declared.into_iter().map(|DeclaredInput { name, .. }| name).collect(),
        outputs: file.model.output_names(),
    })
}

impl Scopes<'_> {
    /// The file that a name starts by naming, if it does, and the rest of it.
    fn split<'n>(&self, name: &'n str) -> (Option<usize>, &'n str) {
        let rest = |(at, file): (usize, &Names)| {
            Some((Some(at), name.strip_prefix(file.entry)?.strip_prefix(':')?))
        };
        self.0.iter().enumerate().find_map(rest).unwrap_or((None, name))
    }

    /// What a name is called in one file, if it is for that file.
    fn within<'n>(&self, index: usize, name: &'n str, (noun, of): Kind) -> Result<Option<&'n str>> {
        let has = |file: &Names| of(file).iter().any(|known| known == name);
        match self.split(name) {
            (Some(at), rest) => Ok((at == index).then_some(rest)),
            (None, _) if self.0.iter().any(has) => Ok(has(&self.0[index]).then_some(name)),
            (None, _) => {
                let entries = Vec::from_iter(self.0.iter().map(|it| it.entry.to_owned()));
                let help = format!(
                    "`ENTRY:NAME` is a name in one entry, and the entries are {}",
                    listed(&entries)
                );
                Err(Error::new(format!("no file has the {noun} `{name}`")).with_help(help))
            }
        }
    }

    /// The settings for one file. One that names the file replaces one for all.
    fn pick<T: Clone>(
        &self,
        index: usize,
        all: &[(String, T)],
        kind: Kind,
    ) -> Result<Vec<(String, T)>> {
        let mut own = Vec::new();
        for (name, value) in all {
            let is_replaced = all.iter().any(|(other, _)| self.split(other) == (Some(index), name));
            let name = self.within(index, name, kind)?.filter(|_| !is_replaced);
            own.extend(name.map(|name| (name.to_owned(), value.clone())));
        }
        Ok(own)
    }

    /// A state has the name of its input. A file reads it if it has that, and writes it if it has
    /// the output.
    fn wire(&self, index: usize, states: &[(String, String)], own: &mut ImportArgs) -> Result<()> {
        for (input, output) in states {
            own.held.extend(self.within(index, input, INPUT)?.map(String::from));
            let (state, next) = (self.split(input).1, self.within(index, output, OUTPUT)?);
            let Some(next) = next else { continue };
            if own.stored.iter().any(|known| known.0 == state && known.1 != next) {
                let message = format!("two outputs of `{}` set `{state}`", self.0[index].entry);
                return Err(Error::new(message).with_help("write each as ENTRY:OUTPUT"));
            }
            own.stored.push((state.to_owned(), next.to_owned()));
        }
        own.state = own.stored.extract_if(.., |(state, _)| own.held.contains(state)).collect();
        own.held.retain(|name| own.state.iter().all(|(state, _)| state != name));
        Ok(())
    }
}
