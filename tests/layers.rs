//! The top-level modules of each crate import one way.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

const CRATES: [&str; 9] =
    [".", "cli", "compiler", "kernels", "loader", "program", "python", "runtime", "tools/amd-sim"];
/// The compiler's, from the bottom. docs/architecture.md describes them.
const LAYERS: &str =
    "error files limits names graph options front passes reference schedule back plan measure emit";

/// The modules that each imports, with a file that does.
type Imports = BTreeMap<String, BTreeMap<String, PathBuf>>;

fn tokens(file: &Path) -> TokenStream {
    TokenStream::from_str(&fs::read_to_string(file).unwrap()).unwrap()
}

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter((path.extension() == Some("rs".as_ref())).then_some(path)),
    }
}

/// The first name of each path from the crate's root, in a file that is `depth` modules below it.
fn roots(stream: TokenStream, depth: usize, found: &mut BTreeSet<String>) {
    let trees = Vec::from_iter(stream);
    let is =
        |at: usize, word: &str| matches!(trees.get(at), Some(TokenTree::Ident(it)) if it == word);
    for (at, tree) in trees.iter().enumerate() {
        if let TokenTree::Group(group) = tree {
            let is_module = at > 1 && is(at - 2, "mod");
            roots(group.stream(), depth + usize::from(is_module), found);
        }
        let climbs = (0..depth).all(|level| is(at + 3 * level, "super"));
        let next = if is(at, "crate") {
            at + 3
        } else if climbs {
            at + 3 * depth
        } else {
            continue;
        };
        match trees.get(next).filter(|_| trees[next - 1].to_string() == ":") {
            Some(TokenTree::Ident(name)) => _ = found.insert(name.to_string()),
            Some(TokenTree::Group(list)) if list.delimiter() == Delimiter::Brace => {
                let items = Vec::from_iter(list.stream());
                let items = items.split(|tree| tree.to_string() == ",");
                found.extend(items.filter_map(|item| item.first().map(ToString::to_string)));
            }
            _ => {}
        }
    }
}

fn imports(name: &str) -> Imports {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(name).join("src");
    let root =
        ["lib.rs", "main.rs"].map(|it| folder.join(it)).into_iter().find(|it| it.exists()).unwrap();
    let module = |file: &Path| {
        let first = file.strip_prefix(&folder).unwrap().iter().next().unwrap();
        first.to_str().unwrap().trim_end_matches(".rs").to_owned()
    };
    let files = Vec::from_iter(sources(folder.clone()).into_iter().filter(|file| *file != root));
    let mut owners = BTreeMap::from_iter(files.iter().map(|file| (module(file), module(file))));
    // What the root exports belongs to the module that it comes from.
    for statement in tokens(&root).to_string().split(';').filter_map(|it| it.split_once(" use ")) {
        let mut words = statement
            .1
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|it| !it.is_empty());
        if let Some(owner) = words.next().and_then(|first| owners.get(first).cloned()) {
            words.for_each(|word| _ = owners.entry(word.into()).or_insert(owner.clone()));
        }
    }
    let mut all = Imports::new();
    for file in files {
        let (mut found, own) = (BTreeSet::new(), module(&file));
        let depth = file.strip_prefix(&folder).unwrap().iter().filter(|it| *it != "mod.rs").count();
        roots(tokens(&file), depth, &mut found);
        let others = found.iter().filter_map(|name| owners.get(name)).filter(|it| **it != own);
        all.entry(own.clone()).or_default().extend(others.map(|it| (it.clone(), file.clone())));
    }
    all
}

#[test]
fn no_crate_has_a_circle() {
    for name in CRATES {
        let mut left = imports(name);
        while let Some(leaf) = left.iter().find(|it| it.1.keys().all(|it| !left.contains_key(it))) {
            left.remove(&leaf.0.clone());
        }
        assert!(left.is_empty(), "in {name}, these lead to a circle: {left:#?}");
    }
}

#[test]
fn each_layer_of_the_compiler_imports_only_those_below_it() {
    let level = |name: &str| LAYERS.split(' ').position(|it| it == name).expect("it has a layer");
    let all = imports("compiler");
    assert!(all["plan"].contains_key("back") && all["back"].contains_key("graph"), "{all:#?}");
    for (module, used) in &all {
        for (other, file) in used {
            let is_allowed = level(other) < level(module) && (other != "front" || module == "emit");
            assert!(is_allowed, "{} imports `{other}`", file.display());
        }
    }
}
