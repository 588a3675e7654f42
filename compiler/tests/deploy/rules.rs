//! Steps whose tensors all lie in memory, but that would still lead their kernel astray. Most take
//! several changes at once, which the fuzzer does not make.

use hardwire_compiler::Isa;
use hardwire_loader::{ErrorKind, Plan};
use serde_json::{Value, json};

use crate::exhibits::conv;
use crate::gallery::rooms;
use crate::opened::Opened;
use crate::support::{Case, Source, options};

/// A plan with only the first step of the portable gallery that calls this kernel and suits.
fn step(kernel: &str, suits: impl Fn(&Value) -> bool) -> Opened {
    let rooms = rooms(Isa::named("portable")).iter();
    let mut plans = rooms.map(|room| Opened::of(&room.graph, &room.options));
    plans.find_map(|saved| only(saved, kernel, &suits)).expect(kernel)
}

fn only(mut saved: Opened, kernel: &str, suits: impl Fn(&Value) -> bool) -> Option<Opened> {
    let program = &mut saved.program;
    let steps = program["schedules"][0]["steps"].take();
    let step = steps.as_array()?.iter().find(|step| {
        // A manifest leaves out each 0.
        let index = step["Call"]["kernel"].as_u64().unwrap_or(0) as usize;
        let parameters = &step["Call"]["parameters"];
        parameters.is_object() && program["kernels"][index] == kernel && suits(parameters)
    })?;
    program["schedules"] = json!([{ "steps": [step] }]);
    program["self_test"] = Value::Null;
    program["arena_bytes"] = json!(1 << 20);
    Some(saved)
}

fn call(saved: &mut Opened) -> &mut Value {
    &mut saved.program["schedules"][0]["steps"][0]["Call"]
}

/// The plan opens as it is, and breaks this rule once its parameters are changed.
#[track_caller]
fn assert_refused(mut saved: Opened, rule: &str, change: impl FnOnce(&mut Value)) {
    Plan::from_bytes(&saved.file()).unwrap();
    change(&mut call(&mut saved)["parameters"]);
    let error = Plan::from_bytes(&saved.file()).unwrap_err();
    assert!(error.kind() == ErrorKind::Damaged && error.to_string().contains(rule), "{error}");
}

#[test]
fn an_operand_that_is_left_out_has_no_strides() {
    for (kernel, operand, strides) in [
        ("portable::depthwise_3s1", "/finish/residual", json!([8, 1])),
        ("portable::affine", "/factors", json!([8, 1])),
        ("portable::attention", "/mask", json!([0, 8, 8, 1])),
        ("integer::rescale", "/rescaling/fixed_stages/0/residual", json!([0, 8, 1])),
        ("integer::rescale_with_floats", "/rescaling/stages/0/residual", json!([0, 8, 1])),
    ] {
        let saved = step(kernel, |parameters| parameters.pointer(operand).is_some());
        assert_refused(saved, "absent(", |parameters| {
            *parameters.pointer_mut(operand).unwrap() = json!({ "strides": strides });
        });
    }
}

#[test]
fn the_pixels_of_a_run_are_adjacent_even_in_an_image_one_pixel_wide() {
    let joins = |product: &Value| product["patches"][0]["run_pixels"].as_u64() > Some(1);
    assert_refused(step("portable::product", joins), "x.strides[3]", |product| {
        let x = &mut product["patches"][0]["x"];
        (x["shape"][3], x["strides"][3]) = (json!(1), json!(1 << 20));
    });
}

#[test]
fn a_band_in_a_chain_reads_only_the_lines_that_are_held() {
    let (mut case, mut options) = (Case::default(), options(Isa::named("portable"), 1));
    let mut x = case.floats(&[1, 9, 9, 4], Source::Dense);
    for _ in 0..2 {
        x = conv(&mut case, x, [2, 1, 1, 1, 0], 4, 1);
    }
    case.output(x);
    options.config = options.config.with("strip", 2);
    let saved = only(Opened::of(&case.graph, &options), "portable::chain", |_| true).unwrap();
    assert_refused(saved, "window[0].size == 1", |chain| {
        let band = &mut chain["stages"][1]["product"][0]["band"][0];
        (band["window"][0]["size"], band["padded"][0]) = (json!(2), json!(2));
        band["scratch"]["shape"][2] = json!(1 << 12);
    });
}

#[test]
fn each_part_of_a_depthwise_convolution_has_whole_vectors() {
    for (kernel, block, rule) in [
        ("portable::depthwise", 15, "is_multiple_of(lanes)"),
        ("portable::depthwise_3s1", 16, "contains(&rest)"),
    ] {
        let mut saved = step(kernel, |layer| layer["output"]["shape"][4] == 17);
        call(&mut saved)["parts"] = json!(2);
        assert_refused(saved, rule, |layer| {
            (layer["column_parts"], layer["column_block"]) = (json!(2), json!(block));
        });
    }
}

#[test]
fn scratch_space_that_is_borrowed_overlaps_nothing() {
    for (kernel, operand) in [
        ("general::sort", "x"),
        ("general::sort", "output"),
        ("general::suppress", "boxes"),
        ("general::suppress", "output"),
        ("general::attention", "keys"),
        ("general::attention", "output"),
    ] {
        assert_refused(step(kernel, |_| true), "is_apart(", |parameters| {
            parameters["scratch"]["address"] = parameters[operand]["address"].clone();
        });
    }
    assert_refused(step("general::attention", |_| true), "scratch.strides[0]", |attention| {
        attention["scratch"]["strides"][0] = json!(1);
    });
}

#[test]
fn a_walk_through_trees_stays_in_their_table_and_in_its_row() {
    let mut case = Case::default();
    let x = case.floats(&[3, 19], Source::Dense);
    let totals = crate::trees::forest(&mut case.graph, x, 11, 3);
    case.output(totals);
    let keyed = || {
        let saved = Opened::of(&case.graph, &options(Isa::named("avx2"), 1));
        only(saved, "general::forest_keyed", |_| true).unwrap()
    };
    assert_refused(step("general::forest", |_| true), "is_leaf || is_test", |forest| {
        forest["x"]["shape"][1] = json!(2);
    });
    assert_refused(keyed(), "contains(&roots)", |forest| forest["trees"] = json!(1000));
    assert_refused(keyed(), "is_leaf || is_test", |forest| forest["nodes"]["shape"][0] = json!(9));
    assert_refused(keyed(), "is_apart(", |forest| {
        forest["output"]["address"] = forest["keys"]["address"].clone();
    });
}

#[test]
fn the_general_map_is_given_no_grids() {
    assert_refused(step("general::map", |_| true), "!call.set.is_scalar", |map| {
        map["instructions"][1]["opcode"] = json!("Quantise");
    });
}
