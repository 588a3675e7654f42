//! Kernels that work along one axis.

use super::words::words;
use super::{Footprint, Parameters, Real, Tag, View};
use crate::{Combine, ReduceOp};

words! {
    /// `[outer, length, inner]` to `[outer, inner]`.
    struct Reduce {
        x: View<3>,
        output: View<2>,
        op: Tag<ReduceOp>,
    }

    struct Softmax {
        x: View<2>,
        output: View<2>,
        log: Tag<bool>,
        fast_math: Tag<bool>,
    }

    struct Norm {
        x: View<2>,
        scale: View<1>,
        bias: View<1>,
        output: View<2>,
        /// Whether the mean is removed.
        centred: Tag<bool>,
        epsilon: Real,
    }

    struct Scan {
        x: View<2>,
        output: View<2>,
        op: Tag<Combine>,
    }

    struct Sort {
        x: View<2>,
        output: View<2>,
        descending: Tag<bool>,
        /// `u64 [parts, length]`.
        scratch: View<2>,
    }

    /// `[outer, length, inner]` to `[outer, indices, inner]` of the same type.
    struct Gather {
        data: View<3>,
        indices: View<1>,
        output: View<3>,
    }

    struct Scatter {
        indices: View<1>,
        updates: View<2>,
        output: View<2>,
        /// Whether an update is merged by `op`, or replaces its row.
        merges: Tag<bool>,
        op: Tag<Combine>,
    }
}

macro_rules! footprints {
    ($($type:ty: $($read:ident),* => $($written:ident),*;)*) => {$(
        impl Parameters for $type {
            fn touch(&self, footprint: &mut Footprint<'_>) {
                footprint $(.reads(&self.$read))* $(.writes(&self.$written))*;
            }
        }
    )*};
}

footprints! {
    Reduce: x => output;
    Softmax: x => output;
    Norm: x, scale, bias => output;
    Scan: x => output;
    Sort: x => output, scratch;
    Gather: data, indices => output;
    Scatter: indices, updates => output;
    super::MatMul: a, b => output;
    super::Attention: queries, keys, values, mask => output, scratch;
}
