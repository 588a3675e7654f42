//! Tuning a small network on this processor, and building with the result.

use hardwire_compiler::plan::Choice;
use hardwire_compiler::tuning::{Mode, Table, Tuner};
use hardwire_compiler::{DType, Graph, Options, Tensor, TensorType, compile};

fn wave(shape: &[usize]) -> Tensor {
    let count = shape.iter().product();
    Tensor::from_scalars(DType::F32, shape, (0..count).map(|at| (at as f64).sin()))
}

fn network() -> (Graph, [Tensor; 1]) {
    let mut graph = Graph::new();
    let mut x = graph.input("x", TensorType::new(DType::F32, [30, 64])).unwrap();
    for (name, shape) in [("first", [96, 64]), ("second", [48, 96])] {
        graph.set_name(name);
        let weight = graph.constant(wave(&shape));
        x = graph.linear(x, weight, None).unwrap();
    }
    graph.output("y", x);
    (graph, [wave(&[30, 64])])
}

fn with_table(table: Table) -> Options {
    let mut options = Options::default();
    options.tuning = table;
    options
}

/// The choice of the first layer.
fn choice(options: &Options) -> Choice {
    let compiled = compile(&network().0, options).unwrap();
    let choices = compiled.plans[0].steps.iter().map(|step| &step.choice);
    choices.into_iter().find(|choice| choice.candidates.len() > 1).unwrap().clone()
}

fn device() -> String {
    Table::device(&Options::default())
}

#[test]
fn an_entry_decides_and_the_users_own_setting_beats_it() {
    let Choice { id, candidates, chosen } = choice(&Options::default());
    assert_eq!(chosen, 0);
    for (index, config) in candidates.iter().enumerate() {
        let mut table = Table::new();
        table.insert(&device(), &id, config.clone());
        let mut options = with_table(table);
        assert_eq!(choice(&options).chosen, index);
        options.config = candidates[0].clone();
        assert_eq!(choice(&options).chosen, 0);
    }
}

#[test]
fn an_impossible_entry_is_an_error_at_its_line() {
    let id = choice(&Options::default()).id;
    let text = format!("version = 1\n[{}]\n{id:?} = {{ tile = \"999x1\" }}\n", device());
    let error =
        compile(&network().0, &with_table(Table::parse(&text, "t.toml").unwrap())).unwrap_err();
    assert!(
        error.message().contains("t.toml:3: ") && error.message().ends_with("`tile = 999x1`"),
        "{error}"
    );
}

#[test]
fn a_table_for_another_device_is_reported_and_not_applied() {
    let Choice { id, candidates, .. } = choice(&Options::default());
    let mut table = Table::new();
    table.insert("sm_90", &id, candidates[1].clone());
    let options = with_table(table);
    assert_eq!(choice(&options).chosen, 0);
    let warnings = compile(&network().0, &options).unwrap().warnings;
    assert!(warnings.iter().any(|warning| warning.contains("is for sm_90")), "{warnings:?}");
}

#[test]
fn tuning_fills_the_table_once() {
    let (graph, inputs) = network();
    let mut options = Options::default();
    options.require_tuning = true;
    assert!(compile(&graph, &options).unwrap_err().message().contains("has no entry for"));

    let mut tuner = Tuner::new(Mode::Rapid);
    let mut last = None;
    let report = tuner.tune(&graph, &options, &inputs, |progress| last = Some(progress)).unwrap();
    assert!(last.is_some_and(|last| last.done == last.total));
    assert_eq!(report.rejected, [""; 0]);
    assert_eq!(
        report.gains.iter().flat_map(|gain| &gain.layers).collect::<Vec<_>>(),
        ["first", "second"]
    );
    options.tuning = report.table;
    assert_eq!(choice(&options).config(), &report.gains[0].config);

    assert!(tuner.tune(&graph, &options, &inputs, |_| {}).unwrap().gains.is_empty());
    tuner.retune = true;
    assert_eq!(tuner.tune(&graph, &options, &inputs, |_| {}).unwrap().gains.len(), 2);
}

#[test]
fn an_interrupted_search_goes_on_where_it_stopped() {
    let (graph, inputs) = network();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tuning.toml");
    let mut tuner = Tuner::new(Mode::Rapid);
    tuner.save_to = Some(path.clone());

    // What the file holds after the first round is what a kill at that moment would leave.
    let (mut left, mut rounds) = (String::new(), 0);
    let watch = |progress: hardwire_compiler::tuning::Progress| {
        rounds = progress.total;
        if progress.done == 2 {
            left = std::fs::read_to_string(&path).unwrap();
        }
    };
    tuner.tune(&graph, &Options::default(), &inputs, watch).unwrap();
    assert!(left.contains("tried = 2"), "{left}");

    std::fs::write(&path, left).unwrap();
    let options = with_table(Table::open(&path).unwrap());
    tuner
        .tune(&graph, &options, &inputs, |progress| assert_eq!(progress.total, rounds - 1))
        .unwrap();
    assert!(!std::fs::read_to_string(&path).unwrap().contains("tried"));
}

#[test]
fn a_setting_that_no_step_can_take_is_an_error() {
    for (key, value, help) in
        [("tiel", "6x16", "its settings are"), ("tile", "999x1", "`tile` can be")]
    {
        let mut options = Options::default();
        options.config = options.config.with(key, value);
        let error = compile(&network().0, &options).unwrap_err();
        assert!(error.message().contains(&format!("`{key} = {value}`")), "{error}");
        assert!(error.help().unwrap().starts_with(help), "{error}");
    }
}
