//! The promise that a saved plan keeps working: docs/plans.md states it.
//!
//! Nothing in `stored/` may be changed or removed. `HARDWIRE_STORE_PLANS=1` adds what is missing.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use hardwire_compiler::{Graph, Isa, Options, Target};
use hardwire_kernels::params::Form;
use hardwire_loader::format::Step;
use hardwire_loader::internal::{Signature, VERSION, kernels};
use hardwire_loader::{ErrorKind, Instance, Plan};
use serde_json::Value;

use crate::document;
use crate::gallery::{Room, for_gpus, rooms, stateful};
use crate::support::options;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/deploy/stored");
const STORE: &str = "HARDWIRE_STORE_PLANS";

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

/// What a plan puts to the test: each kernel, and on two targets each field that it sets.
fn features(plan: &Plan) -> BTreeSet<String> {
    fn fields(path: &str, value: &Value, all: &mut BTreeSet<String>) {
        match value {
            Value::Object(named) => {
                named
                    .iter()
                    .for_each(|(name, field)| fields(&format!("{path}.{name}"), field, all));
            }
            Value::Array(items) => items.iter().for_each(|item| fields(path, item, all)),
            _ => _ = all.insert(path.to_owned()),
        }
    }
    let mut all = BTreeSet::new();
    for step in &plan.parts().0.steps {
        match step {
            Step::Call { module, kernel, parameters, .. } => {
                all.insert(format!("{module}::{kernel}"));
                if ["portable", "avx2"].contains(&plan.target()) {
                    let name = Signature::find(module, kernel).unwrap().name;
                    fields(&format!("{name} in {}", module.contains("i8")), parameters, &mut all);
                }
            }
            Step::Launch { .. } => _ = all.insert(plan.target().to_owned()),
            _ => _ = all.insert("control".to_owned()),
        }
    }
    all
}

/// Each field and each variant that a plan may name, with its type.
fn names(path: &str, form: &Form, all: &mut BTreeSet<String>) {
    match *form {
        Form::Struct(fields) => {
            fields.iter().for_each(|(field, form)| names(&format!("{path}.{field}"), form, all));
        }
        Form::Array(item, length) => names(&format!("{path}[{length}]"), item, all),
        Form::List(item) => names(&format!("{path}[]"), item, all),
        Form::Tag(variants) => {
            // The first variant is what a plan without the field means.
            all.insert(format!("{path}: {}..", variants[0]));
            all.extend(variants.iter().map(|variant| format!("{}..: {variant}", variants[0])));
        }
        _ => _ = all.insert(format!("{path}: {form:?}")),
    }
}

/// The names in the struct of every kernel.
fn vocabulary() -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    let forms = kernels::kernel_names().filter_map(|(module, name)| Signature::find(module, name));
    forms.for_each(|signature| names(signature.name, &signature.form, &mut all));
    all
}

fn store_what_is_missing() {
    fs::create_dir_all(FOLDER).unwrap();
    let mut known: BTreeSet<String> =
        stored().iter().flat_map(|(_, plan)| features(plan)).collect();
    let mut if_new = |graph: &Graph, mut options: Options| {
        options.self_test = true;
        let (saved, before) = (document(graph, &options), known.len());
        known.extend(features(&Plan::from_bytes(&saved.to_binary()).unwrap()));
        (known.len() > before).then_some(saved)
    };
    let store = |name: &str, contents: Vec<u8>| {
        let mut paths = (1..).map(|n| Path::new(FOLDER).join(format!("v{VERSION}-{n}-{name}")));
        let path = paths.find(|path| !path.exists()).unwrap();
        (!contents.is_empty()).then(|| fs::write(path, contents).unwrap());
    };
    let saved = if_new(&stateful(), options(Isa::Portable, 1));
    store("stateful.json", saved.map_or(Vec::new(), |saved| saved.to_json().into()));
    let gpus = ["gfx942", "sm_90"].map(|gpu| [for_gpus(Target::Gpu(gpu.into()))]);
    let mut all: Vec<&[Room]> = Isa::ALL.iter().copied().map(rooms).collect();
    all.extend(gpus.iter().map(|rooms| &rooms[..]));
    for rooms in all {
        let mut bundle = Vec::new();
        for mut saved in rooms.iter().filter_map(|room| if_new(&room.graph, room.options.clone())) {
            saved.manifest.notes = Value::Null;
            let file = saved.to_binary();
            bundle.extend((file.len() as u32).to_le_bytes().into_iter().chain(file));
        }
        store(&format!("{}.plans", rooms[0].options.target), bundle);
    }
    let path = Path::new(FOLDER).join("names.txt");
    let mut all = vocabulary();
    all.extend(fs::read_to_string(&path).unwrap_or_default().lines().map(String::from));
    fs::write(path, all.into_iter().map(|line| line + "\n").collect::<String>()).unwrap();
}

#[test]
fn every_kernel_and_name_is_stored_and_none_has_gone() {
    if std::env::var_os(STORE).is_some() {
        store_what_is_missing();
    }
    let called: BTreeSet<String> = stored().iter().flat_map(|(_, plan)| features(plan)).collect();
    let shipped = kernels::kernel_names()
        .filter(|(module, _)| *module != "portable16" && !module.ends_with("_emulated"));
    let mut missing: Vec<String> =
        shipped.map(|(module, name)| format!("{module}::{name}")).collect();
    missing.retain(|kernel| !called.contains(kernel));
    assert!(missing.is_empty(), "show {missing:?} in exhibits.rs, and run this with {STORE}=1");

    let listed = fs::read_to_string(Path::new(FOLDER).join("names.txt")).unwrap();
    let (listed, present) = (listed.lines().map(String::from).collect(), vocabulary());
    let [gone, new] = [BTreeSet::difference(&listed, &present), present.difference(&listed)];
    let [gone, new] = [gone, new].map(Vec::from_iter);
    assert!(gone.is_empty(), "saved plans name {gone:#?}, which must stay");
    assert!(new.is_empty(), "run this with {STORE}=1 to list {new:#?}");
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
    assert!(Isa::ALL.iter().all(|isa| !isa.is_present() || !absent.contains(isa.name())));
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
