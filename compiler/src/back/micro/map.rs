//! Elementwise programs whose values all fit a word, also after a table or a reduction.

use std::ops::Range;

use bytes::Bytes;

use super::layer::Argument;
use crate::ir::{BinaryOp, DType, Layout, ReduceOp, Scalar, Tensor, UnaryOp};
use crate::schedule::{BufferId, Elementwise, Expr, Instruction, Kind, Operand, Task};

/// The least and the greatest value.
pub(super) type Bounds = [i128; 2];

pub(super) enum Data {
    Buffer(BufferId),
    Constant(Bytes),
}

/// Elements that are read or written in turn.
pub(super) struct Stream {
    pub data: Data,
    pub dtype: DType,
    pub layout: Layout,
}

impl Stream {
    fn of(operand: &Operand) -> Self {
        let (data, layout) = match operand {
            Operand::View(view) => (Data::Buffer(view.buffer), view.layout.clone()),
            Operand::Constant(tensor) => {
                let distinct = tensor.unbroadcast();
                (
                    Data::Constant(distinct.to_bytes()),
                    Layout::dense(distinct.shape()).broadcast(tensor.shape()),
                )
            }
        };
        Self { data, dtype: operand.dtype(), layout }
    }

    /// The bytes between neighbours along an axis.
    pub fn step(&self, axis: usize) -> isize {
        self.layout.strides[axis] * self.dtype.size() as isize
    }

    pub fn inner_step(&self) -> isize {
        self.step(self.layout.shape.len() - 1)
    }
}

/// What [`Expr::Computed`] makes of the last stream.
pub(super) enum Computed {
    /// The entry of a table at that index.
    Entry(Tensor),
    /// The total of this many elements from that one.
    Total { op: ReduceOp, length: usize, stride: isize },
}

pub(super) struct Map {
    pub instructions: Vec<Instruction>,
    /// The output, and then the operands. All have one shape, whose first axis has the rows.
    pub streams: Vec<Stream>,
    pub computed: Option<Computed>,
    /// Those of each instruction's result.
    pub ranges: Vec<Bounds>,
    /// The same, before it is wrapped to its type.
    exact_ranges: Vec<Bounds>,
}

impl Map {
    pub fn of(task: &Task) -> Option<Self> {
        let bare = Instruction { expr: Expr::Computed, dtype: task.output.dtype };
        let bare = Elementwise { operands: Vec::new(), instructions: vec![bare] };
        let program = task.program.as_ref().map_or(bare, |it| it.up_to(it.instructions.len() - 1));
        let operands = [task.output.clone().into()].into_iter().chain(program.operands.clone());
        let mut streams = Vec::from_iter(operands.map(|operand| Stream::of(&operand)));
        let computed = match (&task.kind, &task.inputs[..]) {
            (Kind::Map, _) => None,
            (Kind::Gather, [Operand::Constant(table), indices])
                if table.shape()[1] == table.elements() =>
            {
                streams.push(Stream::of(&indices.reshaped(&task.output.layout.shape)?));
                Some(Computed::Entry(table.clone()))
            }
            (&Kind::Reduce(op @ (ReduceOp::Sum | ReduceOp::Min | ReduceOp::Max)), [x]) => {
                let mut first = Stream::of(x);
                let (length, stride) =
                    (first.layout.shape.remove(1), first.layout.strides.remove(1));
                streams.push(first);
                Some(Computed::Total { op, length, stride })
            }
            _ => return None,
        };
        let is_word = |dtype: DType| {
            matches!(
                dtype,
                DType::Bool | DType::U8 | DType::I8 | DType::U16 | DType::I16 | DType::I32
            )
        };
        let has_words =
            !matches!(&computed, Some(Computed::Entry(table)) if !is_word(table.dtype()));
        (has_words && streams.iter().all(|it| is_word(it.dtype))).then_some(())?;
        let (instructions, ranges, exact_ranges) =
            (program.instructions.clone(), Vec::new(), Vec::new());
        let mut map = Self { instructions, streams, computed, ranges, exact_ranges };
        for (at, &Instruction { dtype, .. }) in program.instructions.iter().enumerate() {
            let exact = map.range(&program, at)?;
            let room = limits(if dtype == DType::I64 { DType::I32 } else { dtype });
            let fits = room[0] <= exact[0] && exact[1] <= room[1];
            // An `i64` may stand in a word only while it cannot outgrow one.
            (is_word(dtype) && (fits || dtype != DType::Bool) || dtype == DType::I64 && fits)
                .then_some(())?;
            map.ranges.push(if fits { exact } else { room });
            map.exact_ranges.push(exact);
        }
        map.arrange();
        Some(map)
    }

    /// The bounds of an instruction's exact result, if machine code can compute that.
    fn range(&self, program: &Elementwise, at: usize) -> Option<Bounds> {
        let (Instruction { expr, dtype }, ranges) = (self.instructions[at], &self.ranges);
        (dtype.is_integer() || dtype == DType::Bool).then_some(())?;
        let corners = |[a, b]: [usize; 2], op: fn(i128, i128) -> i128| {
            hull(ranges[a].into_iter().flat_map(|a| ranges[b].map(|b| op(a, b))))
        };
        let of_constant =
            |tensor: &Tensor| hull(tensor.unbroadcast().to_i64s().into_iter().map(i128::from));
        Some(match expr {
            Expr::Literal(number) => [number.to_i64().into(); 2],
            Expr::Load(operand) => {
                program.operands[operand].as_constant().map_or(limits(dtype), of_constant)
            }
            Expr::Computed => match self.computed.as_ref()? {
                Computed::Entry(table) => of_constant(table),
                &Computed::Total { op: ReduceOp::Sum, length, .. } => {
                    limits(dtype).map(|it| it * length as i128)
                }
                Computed::Total { .. } => limits(dtype),
            },
            Expr::Cast(x) => ranges[x],
            Expr::Unary(UnaryOp::Neg, x) => [-ranges[x][1], -ranges[x][0]],
            Expr::Unary(UnaryOp::Abs, x) => [0, ranges[x][1].max(-ranges[x][0])],
            Expr::Unary(UnaryOp::Not, _) if dtype == DType::Bool => [0, 1],
            Expr::Select(_, a, b) => hull(ranges[a].into_iter().chain(ranges[b])),
            Expr::Binary(op, a, b) => {
                let is_shift =
                    ranges[b][0] >= 0 && ranges[b][1] < (8 * dtype.size()).min(32) as i128;
                match op {
                    BinaryOp::Add => corners([a, b], |a, b| a + b),
                    BinaryOp::Sub => corners([a, b], |a, b| a - b),
                    BinaryOp::Mul => corners([a, b], |a, b| a * b),
                    BinaryOp::Min => corners([a, b], i128::min),
                    BinaryOp::Max => corners([a, b], i128::max),
                    BinaryOp::Shl if is_shift => corners([a, b], |a, b| a << b),
                    BinaryOp::Shr if is_shift => corners([a, b], |a, b| a >> b),
                    BinaryOp::Shl | BinaryOp::Shr
                        if dtype == DType::I32 && self.literal(b).is_none() =>
                    {
                        limits(dtype)
                    }
                    BinaryOp::And if ranges[b][0] >= 0 => [0, ranges[b][1]],
                    BinaryOp::And | BinaryOp::Or | BinaryOp::Xor if dtype == DType::I64 => {
                        limits(DType::I32)
                    }
                    BinaryOp::And | BinaryOp::Or | BinaryOp::Xor => limits(dtype),
                    _ if op.is_comparison() => [0, 1],
                    _ => return None,
                }
            }
            Expr::Rescale(rescale, x, _, shift) => {
                let left = i128::from(rescale.lift) + ranges[shift][1].clamp(0, 31);
                (left < 32).then_some(())?;
                let lifted = ranges[x].map(|end| (end - i128::from(rescale.from_zero)) << left);
                let reach = lifted[1].max(-lifted[0]) + i128::from(rescale.zero).abs();
                let is_wide = self.instructions[x].dtype == DType::I64 && reach > i32::MAX.into();
                (!is_wide).then_some(())?;
                [-reach, reach].map(|end| end.clamp(rescale.low.into(), rescale.high.into()))
            }
            _ => return None,
        })
    }

    /// Gives the streams as few axes as they allow, but at least two, in the output's order.
    fn arrange(&mut self) {
        /// Short rows let the output follow the input closely.
        const LONGEST_ROW: usize = 64;
        let order = self.streams[0].layout.order_by_stride();
        let layouts = Vec::from_iter(self.streams.iter().map(|it| it.layout.transposed(&order)));
        let mut layouts = Layout::coalesce_all(&Vec::from_iter(&layouts));
        self.copy_words(&mut layouts);
        let (mut shape, elements) = (layouts[0].shape.clone(), layouts[0].elements());
        if shape.len() < 2 {
            let lengths = (1..=LONGEST_ROW).filter(|&length| elements.is_multiple_of(length));
            let length =
                lengths.max_by_key(|length| (length.is_multiple_of(4), *length)).unwrap_or(1);
            shape = vec![elements / length, length];
        }
        for (stream, layout) in self.streams.iter_mut().zip(layouts) {
            stream.layout = layout.reshaped(&shape).expect("an axis can always be split");
        }
    }

    /// Has a plain copy move whole words, if its rows are made of aligned ones.
    fn copy_words(&mut self, layouts: &mut [Layout]) {
        let each = 4 / self.streams[0].dtype.size();
        let in_words = |layout: &Layout| {
            let (mut words, last) = (layout.clone(), layout.shape.len().checked_sub(1)?);
            let whole =
                |count: isize| (count % each as isize == 0).then_some(count / each as isize);
            words.shape[last] = whole(layout.shape[last] as isize)? as usize;
            words.offset = whole(layout.offset as isize)? as usize;
            for stride in &mut words.strides[..last] {
                *stride = whole(*stride)?;
            }
            (layout.strides[last] == 1).then_some(words)
        };
        let is_copy = matches!(self.instructions[..], [Instruction { expr: Expr::Load(_), .. }]);
        let words = layouts.iter().map(in_words).collect::<Option<Vec<_>>>();
        if let Some(words) = words.filter(|_| is_copy) {
            layouts.clone_from_slice(&words);
            self.streams.iter_mut().for_each(|stream| stream.dtype = DType::I32);
            self.instructions[0].dtype = DType::I32;
        }
    }

    pub fn shape(&self) -> &[usize] {
        &self.streams[0].layout.shape
    }

    pub fn literal(&self, at: usize) -> Option<i32> {
        let Expr::Literal(number) = self.instructions[at].expr else { return None };
        Some(number.to_i64() as i32)
    }

    /// Whether a result may outgrow a type that is narrower than a word.
    pub fn wraps(&self, at: usize) -> bool {
        self.instructions[at].dtype.size() < 4 && self.ranges[at] != self.exact_ranges[at]
    }

    pub fn last_reader(&self, at: usize) -> usize {
        let reads = |it: &Instruction| {
            let mut reads = false;
            it.expr.renumbered(|argument| {
                reads |= argument == at;
                argument
            });
            reads
        };
        self.instructions.iter().rposition(reads).unwrap_or(usize::MAX)
    }

    pub fn table(&self) -> Option<Vec<u8>> {
        let Some(Computed::Entry(table)) = &self.computed else { return None };
        Some(table.to_bytes().to_vec())
    }

    /// The buffer of a stream, and the bytes of it that these rows take.
    pub fn span(&self, index: usize, rows: &Range<usize>) -> Option<(BufferId, Range<usize>)> {
        let stream = &self.streams[index];
        let (Data::Buffer(buffer), mut layout) =
            (&stream.data, stream.layout.narrowed(0, rows.clone()))
        else {
            return None;
        };
        if let Some(Computed::Total { length, stride, .. }) = self.computed
            && index + 1 == self.streams.len()
        {
            layout.shape.push(length);
            layout.strides.push(stride);
        }
        Some((
            *buffer,
            layout.span().start * stream.dtype.size()..layout.span().end * stream.dtype.size(),
        ))
    }

    pub fn call(&self, rows: Range<usize>) -> Vec<Argument> {
        let start = |(index, stream): (usize, &Stream)| {
            let offset = stream.layout.narrowed(0, rows.clone()).offset * stream.dtype.size();
            match stream.data {
                Data::Buffer(buffer) => Argument::In(buffer, offset as isize),
                Data::Constant(_) => Argument::Constant(index, offset),
            }
        };
        let has_table = matches!(self.computed, Some(Computed::Entry(_)));
        let table = has_table.then_some(Argument::Constant(self.streams.len(), 0));
        let starts = self.streams.iter().enumerate().map(start);
        [Argument::Number(rows.len() as isize)].into_iter().chain(starts).chain(table).collect()
    }
}

fn limits(dtype: DType) -> Bounds {
    [Scalar::lowest(dtype), Scalar::highest(dtype)].map(|end| end.to_i64().into())
}

fn hull(numbers: impl Iterator<Item = i128>) -> Bounds {
    numbers.fold([i128::MAX, i128::MIN], |[low, high], number| [low.min(number), high.max(number)])
}
