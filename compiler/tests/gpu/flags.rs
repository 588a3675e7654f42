//! The product's flags: each changes the code and keeps the results, and wrong ones are refused.

use std::collections::HashMap;

use hardwire_compiler::ir::{Op, WindowAxis};
use hardwire_compiler::{Compiled, Config, Graph, Precision, Result, compile};

use crate::harness::{Case, device, options};
use crate::machine_code::{assert_right, listing, multiplies_on_cores};
use crate::support::{Random, input};

/// A padded convolution and a product of two inputs, with ragged tiles and five or more along K.
fn products() -> Case {
    let mut graph = Graph::new();
    let image = input(&mut graph, "image", &[1, 5, 7, 72]);
    let filters = graph.constant(Random(2).tensor(&[20, 3, 3, 72], 0.1));
    let axis = WindowAxis { size: 3, stride: 1, dilation: 1, before: 1, after: 1 };
    let conv = Op::Conv { window: [axis; 2].into_iter().collect(), groups: 1 };
    let filtered = graph.push(conv, &[image, filters]).unwrap();
    graph.output("filtered", filtered);
    let (a, b) = (input(&mut graph, "a", &[2, 35, 520]), input(&mut graph, "b", &[2, 520, 18]));
    let product = graph.matmul(a, b).unwrap();
    graph.output("product", product);
    Case::new("products", graph, Precision::F16)
}

/// From `key=value` words.
fn config(settings: &str) -> Config {
    let pairs = settings.split_whitespace().map(|setting| setting.split_once('=').unwrap());
    pairs.fold(Config::default(), |config, (key, value)| config.with(key, value))
}

const ON_ANY_GPU: &[&str] = &[
    "",
    "index=u32",
    "index=i64",
    "index=u64",
    "offsets=advanced",
    "pipeline=false",
    "unroll=false",
    "stages=1",
    "stages=3",
    "stages=4 offsets=advanced",
    "tile=64x64",
    "tile=128x64",
    "tile=128x128",
];
const ON_AMD: &[&str] =
    &["addressing=pointer", "addressing=buffer_asm", "cores=asm", "cores=off", "fma=asm"];

#[test]
#[ignore = "needs a GPU"]
fn each_changes_the_machine_code_and_not_the_results() {
    let target = device();
    let (case, amd) = (products(), target.to_string().starts_with("gfx"));
    let mut seen = HashMap::new();
    for settings in ON_ANY_GPU.iter().chain(if amd { ON_AMD } else { &[] }) {
        let config = config(&format!("algorithm=portable tile=32x32 stages=2 {settings}"));
        let compiled = case.compile(&target, config.clone());
        for step in compiled.plans[0].steps.iter().filter(|step| step.kernel == "product") {
            assert!(config.iter().all(|(key, value)| step.choice.config().get(key) == Some(value)));
        }
        assert_right(&case, &compiled);
        let code = if amd { listing(&compiled) } else { compiled.objects_name() };
        if amd {
            assert_eq!(code.contains("buffer_load"), *settings != "addressing=pointer");
            assert_eq!(multiplies_on_cores(&code), !["cores=off", "fma=asm"].contains(settings));
        }
        // Addresses have 64 bits, so at that width the sign need not change an instruction.
        let twin = seen.insert(code, *settings).filter(|other| *other != "index=i64");
        assert_eq!(twin, None, "`{settings}` gives the same code");
    }
}

/// Both factors are transposed, so their loads go across the rows of a tile.
#[test]
#[ignore = "needs a GPU"]
fn each_changes_nothing_about_transposed_factors_whose_loads_are_wide() {
    let (target, mut graph) = (device(), Graph::new());
    let (a, b) = (input(&mut graph, "a", &[72, 264]), input(&mut graph, "b", &[72, 136]));
    let a = graph.swap_axes(a, 0, 1).unwrap();
    let product = graph.matmul(a, b).unwrap();
    graph.output("product", product);
    let case = Case::new("transposed", graph, Precision::F16);
    let tiles: &[&str] = match target.gpu().unwrap().wave {
        _ if !target.to_string().starts_with("gfx") => &["128x64"],
        64 => &["256x128", "32x128"],
        _ => &["128x32", "64x128"],
    };
    for tile in tiles {
        let compiled = case.compile(&target, config(&format!("algorithm=portable tile={tile}")));
        assert_right(&case, &compiled);
        let code = if tiles.len() > 1 { listing(&compiled) } else { String::new() };
        let is_wide = |line: &str| line.contains("_dwordx4") || line.contains("_b128");
        assert!(code.lines().filter(|line| line.starts_with("buffer_load")).all(is_wide), "{tile}");
    }
}

fn compiled(target: &str, settings: &str) -> Result<Compiled> {
    let mut options = options(&target.parse().unwrap(), Precision::F16);
    options.config = config(settings);
    compile(&products().graph, &options)
}

#[test]
fn one_switch_asks_for_assembly_or_bans_it() {
    let chosen = |settings| {
        let compiled = compiled("gfx942", settings).unwrap();
        let step = compiled.plans[0].steps.iter().find(|step| step.kernel == "product").unwrap();
        ["addressing", "cores", "fma"].map(|key| step.choice.config().get(key).unwrap().to_owned())
    };
    assert_eq!(chosen("asm=true"), ["buffer_asm", "asm", "plain"]);
    assert_eq!(chosen("asm=true cores=off"), ["buffer_asm", "off", "asm"]);
    assert_eq!(chosen("asm=false"), ["buffer", "intrinsic", "plain"]);
}

#[test]
fn the_tuner_is_offered_every_value() {
    let compiled = compiled("gfx1100", "").unwrap();
    let step = compiled.plans[0].steps.iter().find(|step| step.kernel == "product").unwrap();
    // Wide offsets are a problem of their own, since they can only be slower.
    let wide = ["index=i64", "index=u64"];
    for settings in ON_ANY_GPU.iter().chain(ON_AMD).filter(|settings| !wide.contains(settings)) {
        let offers = |candidate: &Config| {
            config(settings).iter().all(|(key, value)| candidate.get(key) == Some(value))
        };
        assert!(step.choice.candidates.iter().any(offers), "{settings}");
    }
}

#[test]
fn a_flag_that_cannot_be_had_is_an_error() {
    for (target, settings, words) in [
        ("sm_90", "addressing=buffer", "`addressing = buffer` is a flag that sm_90 lacks"),
        ("sm_90", "asm=false", "`asm = false` is a flag that sm_90 lacks"),
        ("portable", "cores=asm", "no step of this model can have `cores = asm`"),
        ("gfx942", "cores=xdl", "`cores` can be intrinsic, off, asm"),
        ("gfx942", "index=i16", "`index` can be i32, u32, i64 or u64"),
        ("gfx942", "asm=false cores=asm", "is assembly, which `asm = false` bans"),
        ("gfx942", "fma=asm cores=intrinsic", "`cores = intrinsic` needs `fma = plain`"),
        ("gfx942", "unroll=false offsets=advanced", "needs `unroll = true`"),
        ("gfx942", "pipeline=false stages=3", "`stages = 3`"),
        ("gfx942", "stages=9", "`stages` can be 1, 2, 3, 4"),
    ] {
        let error = compiled(target, settings).unwrap_err().to_string();
        assert!(error.contains(words), "{settings}: {error}");
    }
}
