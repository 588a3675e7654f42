//! The warpgroup product, written out for one shape and type, since it names each of its sums.

use crate::ir::DType;

/// A function `name(sums, a, b)`, for 64 rows of `a` and `columns` rows of `b`, both in shared memory.
pub(super) fn from_shared(name: &str, dtypes: [DType; 2], columns: usize) -> String {
    let (a, b) = (columns / 2, columns / 2 + 1);
    let options = match dtypes[0] {
        DType::I8 | DType::U8 => "",
        DType::F16 | DType::BF16 => ", 1, 1, 0, 0",
        _ => ", 1, 1",
    };
    let factors = format!("%{a}, %{b}, 1{options}");
    function(name, dtypes, columns, "Factor a", &factors, r#""l"(a.descriptor())"#)
}

/// The same with `a` in four registers, and the summed dimension running down the rows of `b`.
pub(super) fn from_registers(name: &str, dtype: DType, columns: usize) -> String {
    let [a0, a1, a2, a3, b] = std::array::from_fn(|at| columns / 2 + at);
    let factors = format!("{{%{a0}, %{a1}, %{a2}, %{a3}}}, %{b}, 1, 1, 1, 1");
    let registers = r#""r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])"#;
    function(name, [dtype; 2], columns, "const i32* a", &factors, registers)
}

fn function(
    name: &str,
    dtypes: [DType; 2],
    columns: usize,
    parameter: &str,
    factors: &str,
    inputs: &str,
) -> String {
    let (sum, constraint) =
        if dtypes[0].is_float() { (DType::F32, "+f") } else { (DType::I32, "+r") };
    let (count, depth) = (columns / 2, super::STEP_BYTES / dtypes[0].size());
    let types = [sum, dtypes[0], dtypes[1]].map(spelling).join(".");
    let listed =
        |item: &dyn Fn(usize) -> String| (0..count).map(item).collect::<Vec<_>>().join(", ");
    let (names, sums) =
        (listed(&|at| format!("%{at}")), listed(&|at| format!("\"{constraint}\"(d[{at}])")));
    format!(
        "static DEVICE void {name}({sum} (&d)[{count}], {parameter}, Factor b) {{\n    \
         asm volatile(\"wgmma.mma_async.sync.aligned.m64n{columns}k{depth}.{types} \
         {{{names}}}, {factors};\" : {sums} : {inputs}, \"l\"(b.descriptor()));\n  }}"
    )
}

fn spelling(dtype: DType) -> &'static str {
    match dtype {
        DType::I8 => "s8",
        DType::I32 => "s32",
        DType::F8E4M3FN => "e4m3",
        DType::F8E5M2 => "e5m2",
        _ => dtype.name(),
    }
}
