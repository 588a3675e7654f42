//! Each format of block in each kernel that reads it.

use hardwire_compiler::ir::Op;
use hardwire_compiler::{DType, Isa, Precision, Tensor, Value, compile, evaluate};

use crate::support::{Case, isas, options};
use crate::{PACKED, types};

/// Every set of block kernels that can run here.
fn all_isas() -> impl Iterator<Item = Isa> {
    isas().chain(
        [Isa::named("avx512vnni"), Isa::named("neondot")]
            .into_iter()
            .filter(|isa| isa.is_present()),
    )
}

/// A matrix of 37 rows, from those of the file's.
fn matrix(case: &mut Case, name: &str) -> Value {
    let stored = types().tensor(name).unwrap();
    let rows = (0..37).map(|at| at * at / 5 % 3).map(|row| stored.narrowed(0, row..row + 1));
    let rows = Vec::from_iter(rows.map(|row| case.graph.constant(row)));
    case.graph.concat(&rows, 0).unwrap()
}

/// Rows that lose nothing when they are rounded to 8 bits, in groups of 16 or 32.
fn on_the_grid(case: &mut Case, rows: usize) -> Value {
    let codes = case.random(DType::I8, &[rows, 512]).to_f64s().into_iter().enumerate();
    let step = |at: usize| 0.5f64.powi(7 + at as i32 / 32 % 3);
    let values =
        codes.map(|(at, code)| if at % 16 == 5 { 127.0 } else { code.max(-127.0) } * step(at));
    case.input(Tensor::from_scalars(DType::F32, &[rows, 512], values))
}

/// A matrix unit takes both factors as `bf16`.
#[test]
fn many_rows_on_a_matrix_unit() {
    let units = ["amx_emulated", "amx"].map(Isa::named);
    for (index, name) in PACKED.into_iter().enumerate() {
        let mut case = Case::default();
        let (weights, x) = (matrix(&mut case, name), on_the_grid(&mut case, 32 + 5 * index));
        let y = case.graph.linear(x, weights, None).unwrap();
        case.finish(y, index % 2 * 3);
        for isa in units {
            let mut options = options(isa, 1 + index % 2);
            options.precision = Precision::I8Dynamic;
            let steps = compile(&case.graph, &options).unwrap().plans.remove(0).steps;
            assert!(steps[0].kernel.contains("block_product_narrowed"), "{steps:?}");
            if isa.is_present() {
                case.compare(&options, &evaluate(&case.graph, &case.inputs).unwrap(), Some(1e-2));
            }
        }
    }
}

#[test]
fn products_and_lookups_read_one_packed_copy() {
    for (index, name) in PACKED.into_iter().enumerate() {
        let [case, plain] = [name, &format!("{name}.answer")].map(|name| {
            let mut case = Case::default();
            let weights = matrix(&mut case, name);
            for rows in [1, 2 + 3 * index] {
                let x = on_the_grid(&mut case, rows);
                let y = case.graph.linear(x, weights, None).unwrap();
                case.finish(y, [0, 3, 2][index % 3]);
            }
            let indices = case.input(Tensor::new(&[3], &[36i64, 0, 17]));
            case.apply(Op::Gather { axis: 0 }, &[weights, indices]);
            case
        });
        let expected = evaluate(&plain.graph, &plain.inputs).unwrap();
        for isa in all_isas() {
            for (precision, kernel) in [
                (Precision::F32, "block_product_1x"),
                (Precision::I8Dynamic, "block_product_rounded"),
            ] {
                let mut options = options(isa, 1 + index % 3);
                options.precision = precision;
                options.config = options.config.with("split", options.threads.min(2));
                let compiled = compile(&case.graph, &options).unwrap();
                let steps = &compiled.plans[0].steps;
                assert!(steps.iter().any(|step| step.kernel.contains(kernel)), "{name}: {steps:?}");
                // The rows are padded to 64 at most. Scales take up to 1.2 bits for each weight.
                let bits = match name.as_bytes()[1] {
                    b'2'..=b'4' => 4,
                    digit @ (b'5' | b'6') if !isa.is_small => usize::from(digit - b'0'),
                    _ => 8,
                };
                let bytes = compiled.weights.len();
                let addends = 4 * 37 * (3 + 3 * index) + 1024;
                assert!(bytes < 64 * (64 * bits + 72) + addends, "{name} on {}: {bytes}", isa.name);
                case.compare(&options, &expected, None);
            }
        }
    }
}
