//! Loops, states and measurements, on a GPU.

use hardwire_compiler::ir::Loop;
use hardwire_compiler::{DType, Graph, Instance, Precision, Result, Tensor, TensorType, compile};

use crate::harness::{device, options};
use crate::support::{floats, input};

/// Doubles `x` as often as it is asked to, up to four times.
pub fn doubling() -> Result<Graph> {
    let mut body = Graph::new();
    body.input("iteration", TensorType::new(DType::I64, []))?;
    let condition = body.input("condition", TensorType::new(DType::Bool, []))?;
    let x = input(&mut body, "x", &[2]);
    let doubled = body.add(x, x)?;
    body.output("condition", condition);
    body.output("x", doubled);
    let mut graph = Graph::new();
    let trips = graph.input("trips", TensorType::new(DType::I64, []))?;
    let (x, always) = (input(&mut graph, "x", &[2]), graph.scalar(DType::Bool, true));
    let results = graph.repeat(Loop { body, carried: 1, capacity: 4 }, &[trips, always, x])?;
    graph.output("x", results[0]);
    Ok(graph)
}

#[test]
#[ignore = "needs a GPU"]
fn a_loop_runs_as_often_as_asked_and_fails_past_its_capacity() -> Result<()> {
    let target = device();
    let compiled = compile(&doubling()?, &options(&target, Precision::F32))?;
    let mut instance = Instance::new(&compiled)?;
    let mut run =
        |trips: i64| instance.run(&[Tensor::new(&[], &[trips]), floats(&[2], &[1.0, -3.0])]);
    assert_eq!(run(3)?, [floats(&[2], &[8.0, -24.0])]);
    assert_eq!(run(5).unwrap_err().message(), compiled.plans[0].failures[0]);
    assert_eq!(run(0)?, [floats(&[2], &[1.0, -3.0])]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_state_lasts_until_it_is_reset_and_each_step_is_timed() -> Result<()> {
    let target = device();
    for first in [0.0, 10.0] {
        let mut graph = Graph::new();
        let (x, total) =
            (input(&mut graph, "x", &[1]), graph.state("total", floats(&[1], &[first]))?);
        let sum = graph.add(x, total)?;
        graph.set_state(total, sum)?;
        graph.output("sum", sum);
        let compiled = compile(&graph, &options(&target, Precision::F32))?;
        let (mut instance, two) = (Instance::new(&compiled)?, [floats(&[1], &[2.0])]);
        instance.run(&two)?;
        assert_eq!(instance.run(&two)?, [floats(&[1], &[first + 4.0])]);
        let (times, profile) = (instance.time(5)?, instance.profile(5)?);
        assert_eq!((times.len(), profile.len()), (5, compiled.plans[0].steps.len()));
        assert!(times.iter().chain(&profile).all(|time| !time.is_zero() && time.as_millis() < 100));
        instance.reset()?;
        assert_eq!(instance.run(&two)?, [floats(&[1], &[first + 2.0])]);
    }
    Ok(())
}
