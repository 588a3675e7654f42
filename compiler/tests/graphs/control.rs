//! Branches, loops and state.

use hardwire_compiler::ir::{BinaryOp, Loop, ReduceOp};
use hardwire_compiler::{
    DType, Graph, Instance, Options, Result, Tensor, TensorType, compile, compile_all, evaluate,
};

use crate::support::{assert_gives, floats, input};

fn scalar_input(graph: &mut Graph, name: &str, dtype: DType) -> Result<hardwire_compiler::Value> {
    graph.input(name, TensorType::new(dtype, []))
}

#[test]
fn a_branch_follows_its_condition() -> Result<()> {
    let arm = |scale: f64| -> Result<Graph> {
        let mut arm = Graph::new();
        let x = input(&mut arm, "x", &[2]);
        let y = arm.affine(x, scale, 1.0)?;
        arm.output("y", y);
        Ok(arm)
    };
    let mut graph = Graph::new();
    let x = input(&mut graph, "x", &[2]);
    let sum = graph.reduce(ReduceOp::Sum, x, &[0], false)?;
    let negative = graph.binary_scalar(BinaryOp::Lt, sum, 0)?;
    let y = graph.branch(negative, &[x], arm(-1.0)?, arm(10.0)?)?[0];
    let y = graph.add(y, x)?;
    graph.output("y", y);
    assert_gives(&graph, &[floats(&[2], &[1.0, -3.0])], &[floats(&[2], &[1.0, 1.0])], 1);
    assert_gives(&graph, &[floats(&[2], &[1.0, 2.0])], &[floats(&[2], &[12.0, 23.0])], 2);
    Ok(())
}

/// Fibonacci numbers, times a captured factor. The carried pair is swapped in every iteration.
fn fibonacci(capacity: usize) -> Result<Graph> {
    let mut body = Graph::new();
    scalar_input(&mut body, "iteration", DType::I64)?;
    let condition = scalar_input(&mut body, "condition", DType::Bool)?;
    let [a, b, factor] = ["a", "b", "factor"].map(|name| input(&mut body, name, &[1]));
    let (sum, row) = (body.add(a, b)?, body.mul(a, factor)?);
    for (name, value) in [("condition", condition), ("a", b), ("b", sum), ("row", row)] {
        body.output(name, value);
    }
    let mut graph = Graph::new();
    let trips = scalar_input(&mut graph, "trips", DType::I64)?;
    let factor = input(&mut graph, "factor", &[1]);
    let factor = graph.affine(factor, 2.0, 0.0)?;
    let (always, one) = (graph.scalar(DType::Bool, true), graph.full(DType::F32, &[1], 1)?);
    graph.set_name("fibonacci");
    let results =
        graph.repeat(Loop { body, carried: 2, capacity }, &[trips, always, one, one, factor])?;
    graph.output("next", results[0]);
    graph.stacked_output("rows", results[2], results[3]);
    Ok(graph)
}

#[test]
fn a_loop_stacks_only_the_rows_that_it_made() -> Result<()> {
    let rows = [10.0, 10.0, 20.0, 30.0, 50.0, 80.0];
    for (trips, next) in [(0, 1.0), (4, 5.0), (6, 13.0)] {
        let inputs = [Tensor::new(&[], &[trips as i64]), floats(&[1], &[5.0])];
        assert_gives(
            &fibonacci(6)?,
            &inputs,
            &[floats(&[1], &[next]), floats(&[trips, 1], &rows[..trips])],
            1,
        );
    }
    Ok(())
}

#[test]
fn a_loop_that_outruns_its_capacity_fails_by_name() -> Result<()> {
    let (graph, inputs) = (fibonacci(6)?, [Tensor::new(&[], &[7i64]), floats(&[1], &[5.0])]);
    let compiled = compile(&graph, &Options::default())?;
    for error in [
        Instance::new(&compiled)?.run(&inputs).unwrap_err(),
        evaluate(&graph, &inputs).unwrap_err(),
    ] {
        let text = error.to_string();
        assert!(text.contains("fibonacci") && text.contains("capacity of 6"), "{text}");
    }
    Ok(())
}

/// Shifts its input into a window of three, and gives the window as it was.
fn delay_line(window: usize) -> Result<Graph> {
    let mut graph = Graph::new();
    let x = input(&mut graph, "x", &[1]);
    let past = graph.state("past", Tensor::from_scalars(DType::F32, &[window], 1..=window))?;
    let joined = graph.concat(&[past, x], 0)?;
    let next = graph.narrow(joined, 0, 1..window + 1)?;
    graph.set_state(past, next)?;
    graph.output("before", past);
    Ok(graph)
}

#[test]
fn a_state_changes_at_the_end_of_a_run_until_it_is_reset() -> Result<()> {
    let compiled = compile(&delay_line(3)?, &Options::default())?;
    let mut instance = Instance::new(&compiled)?;
    for (x, before) in [(7.0, [1.0, 2.0, 3.0]), (8.0, [2.0, 3.0, 7.0]), (9.0, [3.0, 7.0, 8.0])] {
        assert_eq!(instance.run(&[floats(&[1], &[x])])?, [floats(&[3], &before)]);
    }
    instance.reset()?;
    assert_eq!(instance.run(&[floats(&[1], &[0.0])])?, [floats(&[3], &[1.0, 2.0, 3.0])]);
    Ok(())
}

#[test]
fn two_states_can_swap() -> Result<()> {
    let mut graph = Graph::new();
    let (a, b) = (
        graph.state("a", floats(&[2], &[1.0, 2.0]))?,
        graph.state("b", floats(&[2], &[3.0, 4.0]))?,
    );
    let flipped = graph.flip(b, 0)?;
    graph.set_state(a, flipped)?;
    graph.set_state(b, a)?;
    graph.output("a", a);
    let compiled = compile(&graph, &Options::default())?;
    let mut instance = Instance::new(&compiled)?;
    for expected in [[1.0, 2.0], [4.0, 3.0], [2.0, 1.0], [3.0, 4.0]] {
        assert_eq!(instance.run(&[])?, [floats(&[2], &expected)]);
    }
    Ok(())
}

#[test]
fn plans_that_share_an_arena_need_the_same_states() -> Result<()> {
    let error = compile_all(&[delay_line(3)?, delay_line(4)?], &Options::default()).unwrap_err();
    assert!(error.message().contains("shape of a state"), "{error}");
    Ok(())
}
