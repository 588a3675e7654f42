//! The warpgroup product, written out for one shape and type, since it names each of its sums.

use crate::ir::DType;

/// What a product does with its earlier sums, and how it takes its right factor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Manner {
    Adding,
    /// It ignores what the sums held.
    Replacing,
    /// It adds, and the summed dimension runs down the rows of `b`.
    Transposed,
}

impl Manner {
    /// The end of the instruction. `shared` factors lie in shared memory, the right one last.
    fn options(self, dtype: DType, shared: usize) -> String {
        let [adds, turns] = [self != Self::Replacing, self == Self::Transposed].map(u8::from);
        match dtype {
            DType::I8 | DType::U8 => adds.to_string(),
            DType::F16 | DType::BF16 => {
                format!("{adds}, 1, 1, {}{turns}", "0, ".repeat(shared - 1))
            }
            _ => format!("{adds}, 1, 1"),
        }
    }
}

/// A function `name(sums, a, b)`, for 64 rows of `a` and `columns` rows of `b`, both in shared memory.
pub(super) fn from_shared(
    name: &str,
    dtypes: [DType; 2],
    columns: usize,
    manner: Manner,
) -> String {
    let (a, b) = (columns / 2, columns / 2 + 1);
    let factors = format!("%{a}, %{b}, {}", manner.options(dtypes[0], 2));
    function(name, dtypes, columns, manner, ["Factor a", &factors, r#""l"(a.descriptor())"#])
}

/// The same with `a` in four registers.
pub(super) fn from_registers(name: &str, dtype: DType, columns: usize, manner: Manner) -> String {
    let [a0, a1, a2, a3, b] = std::array::from_fn(|at| columns / 2 + at);
    let factors = format!("{{%{a0}, %{a1}, %{a2}, %{a3}}}, %{b}, {}", manner.options(dtype, 1));
    let registers = r#""r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])"#;
    function(name, [dtype; 2], columns, manner, ["const i32* a", &factors, registers])
}

fn function(
    name: &str,
    dtypes: [DType; 2],
    columns: usize,
    manner: Manner,
    [parameter, factors, inputs]: [&str; 3],
) -> String {
    let (sum, register) = if dtypes[0].is_float() { (DType::F32, 'f') } else { (DType::I32, 'r') };
    let constraint = format!("{}{register}", if manner == Manner::Replacing { '=' } else { '+' });
    let (count, depth) = (columns / 2, super::STEP_BYTES / dtypes[0].size());
    let [left, right] = dtypes.map(|it| if it == DType::F32 { "tf32" } else { spelling(it) });
    let types = [spelling(sum), left, right].join(".");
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
