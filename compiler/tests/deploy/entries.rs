//! A saved plan with several entries.

use hardwire_compiler::{Isa, compile_sized, declared, saved};
use hardwire_loader::ErrorKind;
use hardwire_loader::document::Document;

use crate::instance;
use crate::support::options;

/// `store` keeps two numbers, by which `scale` multiplies up to 4 rows.
pub fn storing() -> Document {
    let file = tempfile::Builder::new().suffix(".rs").tempfile().unwrap();
    let source = "#[model(N = [2, 4])] mod net {
        #[entry] fn store(x: Tensor<f32, 2>, kept: State<f32, 2>) { kept.set(x) }
        #[entry] fn scale(x: Tensor<f32, N, 2>, kept: State<f32, 2>) -> Tensor { x * kept }
    }";
    std::fs::write(&file, source).unwrap();
    let model = declared::load(file.path(), None).unwrap();
    let mut options = options(Isa::named("portable"), 1);
    options.self_test = true;
    let compiled = compile_sized(&model.graphs, &model.entries, &options).unwrap();
    saved::document(&compiled, &options).unwrap()
}

#[test]
fn each_entry_keeps_its_sizes_and_all_share_the_states() {
    for file in [storing().to_binary().concat(), storing().to_json().into()] {
        let mut model = instance(&file);
        assert_eq!(model.plan().entry("scale").unwrap().dimensions, ["N"]);
        model.self_test().unwrap();
        model.select("scale").unwrap();
        model.resize(&[1]).unwrap();
        for kept in [[2f32, 3.0], [4.0, 5.0]] {
            model.select("store").unwrap();
            model.run(&[kept[..].into()]).unwrap();
            model.select("scale").unwrap();
            assert_eq!(model.run(&[[1f32; 2][..].into()]).unwrap().get(0), Ok(&kept[..]));
        }
        let error = model.select("run").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Argument);
        assert_eq!(error.to_string(), "the plan has no entry `run`; it has `store` `scale`");
    }
}
