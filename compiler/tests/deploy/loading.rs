//! Saving a plan and running it on the loader.

use hardwire_compiler::{DType, Isa, evaluate};
use hardwire_loader::ErrorKind;

use crate::gallery::{rooms, stateful};
use crate::opened::Opened;
use crate::support::{Case, Source, options};
use crate::{document, file, instance, run, run_unsaved};

#[test]
fn both_forms_give_the_bits_of_the_plan_in_memory() {
    for room in [Isa::named("portable"), Isa::host()].into_iter().flat_map(rooms) {
        let mut options = room.divided(2);
        options.self_test = true;
        let saved = document(&room.graph, &options);
        let expected = run_unsaved(&room.graph, &options, &room.inputs);
        for file in [saved.to_binary().concat(), saved.to_json().into()] {
            let mut instance = instance(&file);
            assert!(run(&mut instance, &room.inputs) == expected, "{}", room.name);
            assert_eq!(instance.self_test(), Ok(()), "{}", room.name);
        }
    }
}

#[test]
fn states_loops_and_failures_survive_saving() {
    let mut options = options(Isa::named("portable"), 1);
    options.self_test = true;
    let mut model = instance(&file(&stateful(), &options));
    let step = |model: &mut hardwire_loader::Instance, count: i64| {
        let outputs = model.run(&[[1f32, 2.0][..].into(), [count][..].into()]);
        outputs.map(|outputs| [0, 1].map(|index| outputs.get::<f32>(index).unwrap().to_vec()))
    };
    assert_eq!(step(&mut model, 2).unwrap(), [&[11.0, 12.0][..], &[22.0, 24.0, 44.0, 48.0]]);
    assert_eq!(step(&mut model, 0).unwrap(), [&[12.0, 14.0][..], &[]]);
    assert_eq!(step(&mut model, 5).unwrap_err().kind(), ErrorKind::Failed);
    model.reset().unwrap();
    assert_eq!(step(&mut model, 0).unwrap()[0], [11.0, 12.0]);
    model.self_test().unwrap();
    assert_eq!(step(&mut model, 0).unwrap()[0], [11.0, 12.0]);
}

#[test]
fn a_call_that_does_not_fit_the_ports_is_refused() {
    let mut model = instance(&file(&stateful(), &options(Isa::named("portable"), 1)));
    let (pair, count) = ([1f32, 2.0], [1i64]);
    let mut refusal = |inputs: &[_]| model.run(inputs).unwrap_err().to_string();
    assert_eq!(refusal(&[pair[..].into()]), "the model takes 2 inputs, not 1");
    assert_eq!(refusal(&[count[..].into(), count[..].into()]), "input `x` is f32, not i64");
    assert!(refusal(&[pair[..1].into(), count[..].into()]).ends_with("8 bytes, not 4"));
    let outputs = model.run(&[pair[..].into(), count[..].into()]).unwrap();
    assert_eq!(outputs.get::<i32>(0).unwrap_err().kind(), ErrorKind::Argument);
    assert_eq!(outputs.bytes(3).unwrap_err().kind(), ErrorKind::Argument);
    assert!(model.self_test().unwrap_err().to_string().contains("--self-test"));
}

#[test]
fn the_self_test_finds_changed_weights_and_wrong_arithmetic() {
    let (mut case, mut options) = (Case::default(), options(Isa::named("portable"), 1));
    let (x, w) = (case.floats(&[2, 8], Source::Dense), case.floats(&[8, 8], Source::Constant));
    let y = case.graph.matmul(x, w).unwrap();
    let y = case.graph.relu(y).unwrap();
    case.output(y);
    options.self_test = true;
    let saved = Opened::of(&case.graph, &options);
    let verdict = |file: Vec<u8>| instance(&file).self_test().map_err(|error| error.to_string());
    assert_eq!(verdict(saved.file()), Ok(()));

    // The file's own checksum is made anew, as if the bit had flipped in memory.
    for at in (0..saved.weights.len()).step_by(13) {
        let mut flipped = saved.clone();
        flipped.weights[at] ^= 1 << (at % 8);
        assert!(verdict(flipped.file()).unwrap_err().contains("the weights have changed"));
    }
    // A clamp that is off by a hundredth stands for a faulty processor.
    let mut faulty = saved.clone();
    let call = &mut faulty.program["schedules"][0]["steps"][0]["Call"];
    call["parameters"]["finish"]["low"] = "0.01".into();
    assert!(verdict(faulty.file()).unwrap_err().contains("of output 0 is wrong"));
}

#[test]
fn a_self_test_that_could_not_fail_is_refused() {
    let (mut case, mut options) = (Case::default(), options(Isa::named("portable"), 1));
    let (x, nan) = (case.floats(&[4], Source::Dense), case.graph.scalar(DType::F32, f32::NAN));
    let y = case.graph.add(x, nan).unwrap();
    case.output(y);
    options.self_test = true;
    assert!(evaluate(&case.graph, &case.inputs).unwrap()[0].to_f64s()[0].is_nan());
    let error = hardwire_compiler::compile(&case.graph, &options).unwrap_err();
    assert!(error.message().contains("no finite output"), "{error}");
}
