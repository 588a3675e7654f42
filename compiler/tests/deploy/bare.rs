//! The loader that firmware links, on this machine. The firmware example runs it on a Cortex-M.

use hardwire_compiler::{Isa, Precision};
use hardwire_loader::bare::{Kernel, Model};
use hardwire_loader::{ErrorKind, Input, kernels};
use memmap2::MmapMut;

use crate::gallery::{rooms, stateful};
use crate::opened::Opened;
use crate::support::options;
use crate::{entries, file, run_unsaved, sizes};

static PORTABLE: &[Kernel] = kernels!["general", "portable", "integer"];

fn flash(file: &[u8]) -> MmapMut {
    let mut flash = MmapMut::map_anon(file.len()).unwrap();
    flash.copy_from_slice(file);
    flash
}

fn load<'a>(
    file: &'a [u8],
    kernels: &[Kernel],
    ram: &'a mut [u8],
) -> Result<Model<'a>, (ErrorKind, String)> {
    // SAFETY: the compiler wrote it.
    unsafe { Model::new(file, kernels, ram) }.map_err(|error| (error.kind(), error.to_string()))
}

#[test]
fn it_gives_the_bits_of_the_plan_in_memory() {
    let mut ram = vec![0xff; 1 << 20];
    let wanted = |precision| [Precision::F32, Precision::I8].contains(precision);
    for room in rooms(Isa::named("portable")).iter().filter(|room| wanted(&room.options.precision))
    {
        let plan = flash(&file(&room.graph, &room.divided(2)));
        let inputs = Vec::from_iter(room.inputs.iter().map(|input| input.to_bytes()));
        let inputs = Vec::from_iter(inputs.iter().map(|bytes| Input::from_bytes(bytes)));
        let mut model = load(&plan, PORTABLE, &mut ram[1..]).unwrap();
        let outputs = model.run(&inputs).unwrap();
        let expected = run_unsaved(&room.graph, &room.divided(2), &room.inputs);
        for (index, expected) in expected.iter().enumerate() {
            assert!(outputs.bytes(index).unwrap() == expected, "{}", room.name);
        }
    }
}

#[test]
fn it_keeps_states_and_takes_other_sizes() {
    let (mut options, mut ram) = (options(Isa::named("portable"), 1), vec![0; 1 << 16]);
    options.self_test = true;
    let plan = flash(&file(&stateful(), &options));
    let mut model = load(&plan, PORTABLE, &mut ram).unwrap();
    model.self_test().unwrap();
    for total in [11.0, 12.0] {
        let outputs = model.run(&[[1f32; 2][..].into(), [0i64][..].into()]).unwrap();
        assert_eq!(outputs.get::<f32>(0), Ok(&[total; 2][..]));
    }

    let plan = flash(&sizes::doubling().to_binary().concat());
    let mut model = load(&plan, PORTABLE, &mut ram).unwrap();
    model.resize(&[3]).unwrap();
    let outputs = model.run(&[[1f32, 2.0, 3.0, 4.0, 5.0, 6.0][..].into()]).unwrap();
    assert_eq!(outputs.get::<f32>(0), Ok(&[2.0, 4.0, 6.0, 8.0, 10.0, 12.0][..]));
}

#[test]
fn it_runs_any_entry() {
    let (plan, mut ram) = (flash(&entries::storing().to_binary().concat()), vec![0; 1 << 16]);
    let mut model = load(&plan, PORTABLE, &mut ram).unwrap();
    model.run(&[[2f32, 3.0][..].into()]).unwrap();
    model.select("scale").unwrap();
    assert_eq!(model.run(&[[2f32; 4][..].into()]).unwrap().get(0), Ok(&[4f32, 6.0, 4.0, 6.0][..]));
}

#[test]
fn it_says_what_it_lacks() {
    let (options, mut ram) = (options(Isa::named("portable"), 1), vec![0; 1 << 16]);
    let plan = flash(&file(&stateful(), &options));
    let mut refusal =
        |plan: &[u8], kernels, bytes| load(plan, kernels, &mut ram[..bytes]).unwrap_err();
    let (kind, message) = refusal(&plan, kernels!["general::copy"], 1 << 16);
    assert!(kind == ErrorKind::Newer && message.contains("does not link"), "{message}");
    let (kind, message) = refusal(&plan, PORTABLE, 100);
    assert!(kind == ErrorKind::Resources && message.ends_with("not 100"), "{message}");
    assert_eq!(refusal(&plan[..plan.len() - 1], PORTABLE, 1 << 16).0, ErrorKind::Damaged);
    assert_eq!(refusal(&plan[1..], PORTABLE, 1 << 16).0, ErrorKind::Argument);
    let wordless = flash(&Opened::of(&stateful(), &options).file());
    assert!(refusal(&wordless, PORTABLE, 1 << 16).1.contains("save it again"));
}
