//! The promise that a saved plan keeps working: docs/plans.md states it.
//!
//! Nothing in `stored/` that was released may be changed or removed.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use hardwire_compiler::{Graph, Isa, Options};
use hardwire_loader::document::Document;
use hardwire_loader::{ErrorKind, Instance, Plan};
use serde_json::Value;

use crate::gallery::{Room, for_gpus, rooms, stateful};
use crate::support::options;
use crate::{document, sizes};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/deploy/stored");

/// A `.plans` file holds several binary plans, each after its length as a `u32`.
fn stored() -> Vec<(PathBuf, Plan)> {
    let mut all = Vec::new();
    for path in fs::read_dir(FOLDER).unwrap().map(|entry| entry.unwrap().path()) {
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("json") => all.push((path.clone(), Plan::open(&path).unwrap())),
            Some("plans") => {
                let bundle = fs::read(&path).unwrap();
                let mut rest = &bundle[..];
                while let Some((length, tail)) = rest.split_first_chunk() {
                    let file;
                    (file, rest) = tail.split_at(u32::from_le_bytes(*length) as usize);
                    let plan = Plan::from_bytes(file).unwrap_or_else(|e| panic!("{path:?}: {e}"));
                    all.push((path.clone(), plan));
                }
            }
            _ => {}
        }
    }
    all
}

fn manifest(document: &Document) -> Value {
    serde_json::from_str::<Value>(&document.to_json()).unwrap()["plan"].take()
}

/// What a plan puts to the test: its target, each kernel, and each field that it sets.
fn features(document: &Document) -> BTreeSet<String> {
    fn add(path: &str, value: &Value, all: &mut BTreeSet<String>) {
        match value {
            Value::Object(named) => {
                named.iter().for_each(|(name, it)| add(&format!("{path}.{name}"), it, all))
            }
            Value::Array(items) => items.iter().for_each(|item| add(path, item, all)),
            _ if [".target", ".kernels"].contains(&path) => _ = all.insert(value.to_string()),
            _ => _ = all.insert(path.to_owned()),
        }
    }
    let mut all = BTreeSet::new();
    add("", &manifest(document)["program"], &mut all);
    all
}

#[test]
#[ignore = "it writes the fixtures of a release"]
fn store_what_is_missing() {
    let version = sizes::doubling().to_binary()[0][8];
    let store = |name: &str, contents: &[u8]| {
        let mut paths = (1..).map(|n| Path::new(FOLDER).join(format!("v{version}-{n}-{name}")));
        let path = paths.find(|path| !path.exists()).unwrap();
        (!contents.is_empty()).then(|| fs::write(path, contents).unwrap());
    };
    let tested = |graph: &Graph, options: &Options| {
        let mut options = options.clone();
        options.self_test = true;
        document(graph, &options)
    };
    let (gpus, looping) =
        (["gfx942", "sm_90"].map(|gpu| [for_gpus(gpu.parse().unwrap())]), stateful());
    let mut known: BTreeSet<String> =
        stored().iter().flat_map(|it| features(it.1.document())).collect();
    let mut bundle = |documents: Vec<Document>, always: bool| {
        let mut bundle = Vec::new();
        for Document { program, code, .. } in documents {
            let (document, before) = (Document::new(program, code, Value::Null), known.len());
            known.extend(features(&document));
            if always || known.len() > before {
                let file = document.to_binary().concat();
                bundle.extend((file.len() as u32).to_le_bytes().into_iter().chain(file));
            }
        }
        bundle
    };
    if !Path::new(FOLDER).join(format!("v{version}-1-sizes.json")).exists() {
        store("sizes.json", sizes::doubling().to_json().as_bytes());
        let stateful = tested(&looping, &options(Isa::named("portable"), 1));
        let on_gpu = tested(&gpus[0][0].graph, &gpus[0][0].options);
        store("format.plans", &bundle(vec![stateful, sizes::doubling(), on_gpu], true));
    }
    let mut all: Vec<&[Room]> = Isa::all().map(rooms).collect();
    all.extend(gpus.iter().map(|rooms| &rooms[..]));
    for rooms in all {
        let documents = rooms.iter().map(|room| tested(&room.graph, &room.options)).collect();
        store(&format!("{}.plans", rooms[0].options.target), &bundle(documents, false));
    }
}

#[test]
fn every_stored_plan_is_saved_again_without_a_change() {
    for (path, plan) in stored() {
        let again = Plan::from_bytes(&plan.document().to_binary().concat()).unwrap();
        assert!(manifest(again.document()) == manifest(plan.document()), "{path:?}");
        assert!(again.document().program.weights() == plan.document().program.weights());
    }
}

#[test]
fn every_stored_plan_that_suits_this_machine_gives_its_answer() {
    let (mut ran, mut absent) = (BTreeSet::new(), BTreeSet::new());
    for (path, plan) in stored() {
        // SAFETY: an earlier release of the compiler wrote it.
        match unsafe { Instance::new(&plan) } {
            Ok(mut model) => assert_eq!(model.self_test(), Ok(()), "{path:?}"),
            Err(error) if error.kind() == ErrorKind::WrongTarget => {
                absent.insert(plan.target().to_owned());
                continue;
            }
            Err(error) => panic!("{path:?}: {error}"),
        }
        ran.insert(plan.target().to_owned());
    }
    println!("only opened, since this machine lacks them: {absent:?}");
    let expected = std::env::var("AMD_SIM_GPU").into_iter().chain(["portable".to_owned()]);
    assert!(ran.is_superset(&expected.collect()), "{ran:?}");
    assert!(Isa::all().all(|isa| !isa.is_present() || !absent.contains(isa.name)));
}

#[test]
fn the_stored_gpu_plan_gives_its_answer_in_the_simulator() {
    if std::env::var_os("HARDWIRE_CLANG").is_none() {
        let why = "HARDWIRE_CLANG is not set; ./test sets it";
        assert!(std::env::var_os("CI").is_none(), "{why}");
        _ = writeln!(std::io::stderr(), "skipped: {why}");
        return;
    }
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tools/amd-sim/run"));
    command.arg("gfx942").arg(std::env::current_exe().unwrap()).arg("that_suits_this_machine");
    let output = command.env("AMD_SIM_LEAKS", "1").output().unwrap();
    let log = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && log.contains("1 passed"), "{log}");
}
