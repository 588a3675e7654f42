//! `build --emit c` and `loader`, from C and from Python.

use std::fs;
use std::process::Command;

use crate::{Scene, assert_mentions, has_program};

#[track_caller]
fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    stdout.into_owned()
}

/// The command, with cargo at hand. Optimising would only make the test slower.
fn with_cargo(scene: &Scene, arguments: &str) -> Command {
    let mut command = scene.command(arguments);
    command.env("PATH", std::env::var_os("PATH").unwrap());
    command.env("HARDWIRE_CACHE", concat!(env!("CARGO_TARGET_TMPDIR"), "/cache"));
    command.env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0");
    command
}

fn tool(scene: &Scene, line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).current_dir(&scene.folder).env("LD_LIBRARY_PATH", scene.path("lib"));
    command
}

#[test]
fn libraries_work_from_c_and_from_python() {
    let Some(scene) = Scene::new("counter").filter(|_| has_program("cc")) else { return };
    scene.python("odd_names");
    scene.python("dense");
    scene.expect(0, "build dense/model.onnx --dim N=2,8 --out dense.plan");
    let counter = "counter.onnx --state total=sum --self-test";
    scene.expect(0, &format!("build {counter} --out counter.plan"));
    let entries = "add=counter.onnx peek=counter.onnx --state total=add:sum --outputs peek:sum";
    scene.expect(0, &format!("build {entries} --out entries.plan"));
    let builds = [&format!("build {counter} --emit c"), "build odd --emit c --threads 2", "loader"];
    // All at once, over one cache.
    std::thread::scope(|scope| {
        for build in builds {
            let mut command = with_cargo(&scene, &format!("{build} --out lib"));
            scope.spawn(move || succeed(&mut command));
        }
    });

    fs::write(scene.path("check.c"), include_str!("check.c")).unwrap();
    let compile = "cc -std=c11 -trigraphs -Wall -Wextra -Wpedantic -Werror -Ilib check.c -o check";
    let archives = "lib/libcounter.a lib/libodd.a lib/libhardwire.a -lm -ldl";
    for libraries in [archives, "-Llib -lcounter -lodd -lhardwire"] {
        succeed(&mut tool(&scene, &format!("{compile} {libraries} -lpthread")));
        assert_eq!(succeed(&mut tool(&scene, "./check")), "passed\n");
    }
    succeed(&mut tool(&scene, "c++ -fsyntax-only -Wall -Werror -x c++ lib/odd.h"));
    scene.python("check_ctypes");

    let symbols = |library| succeed(&mut tool(&scene, &format!("nm --demangle lib/{library}")));
    let (own, all) = (symbols("libodd.so"), symbols("libhardwire.so"));
    assert_mentions(&own, &["::softmax", "odd_run"]);
    // Every library has the loader's checks, which are named after the kernels too.
    let has_kernel = |symbols: &str, name| {
        symbols.lines().any(|line| line.contains("hardwire_kernels::cpu::") && line.contains(name))
    };
    for unused in ["::winograd", "::attention", "general::ranking::sort"] {
        assert!(has_kernel(&all, unused) && !has_kernel(&own, unused), "{unused}");
    }
    assert!(all.contains("hardwire_open") && !own.contains("hardwire_open"));
}

#[test]
fn without_cargo_nothing_is_written() {
    let Some(scene) = Scene::new("dense") else { return };
    let mut command = scene.command("build dense --emit c --out lib");
    let output = command.env_remove("CARGO").env("HARDWIRE_CACHE", scene.path("cache")).output();
    assert_mentions(&String::from_utf8(output.unwrap().stderr).unwrap(), &["cannot run cargo"]);
    assert!(!scene.path("lib").exists());
}
