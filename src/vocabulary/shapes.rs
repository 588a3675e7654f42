//! Making tensors, and rearranging them.

operations! {
    /// A number, nested lists of them, or a weight, as a tensor.
    fn tensor("values, dtype?");
    /// A tensor of zeros.
    fn zeros("shape, dtype = f32");
    /// A tensor of ones.
    fn ones("shape, dtype = f32");
    /// A tensor of one value.
    fn full("shape, value, dtype = f32");
    /// Evenly spaced values before `end`: `i64`, unless an argument is a float.
    fn arange("start = 0, end, step = 1, dtype?");
    /// Zeros above a diagonal of the last two axes.
    fn tril("x, diagonal = 0");
    /// Zeros below a diagonal of the last two axes.
    fn triu("x, diagonal = 0");

    /// The sizes, or one of them, at compile time. `dim()` is their number.
    fn shape | size | dim("x, axis | dim?");
    /// The number of elements, at compile time.
    fn numel("x");
    /// The same elements under another shape, in which one size can be -1.
    fn reshape | view("x, shape");
    /// Joins axes. The batch stays by default, as with `nn.Flatten`.
    fn flatten("x, start | start_dim = 1, end | end_dim = -1");
    /// Removes these axes of size 1, or all such.
    fn squeeze("x, axis | dim?");
    /// Adds an axis of size 1.
    fn unsqueeze("x, axis | dim");
    /// Exchanges two axes.
    fn transpose | t("x, a | dim0 = -2, b | dim1 = -1");
    /// Puts the axes in this order.
    fn permute("x, order | dims");
    /// `x` itself: the compiler chooses layouts.
    fn contiguous("x");
    /// Repeats axes of size 1. A size of -1 stays as it is.
    fn expand | broadcast_to("x, shape");
    /// Repeats the whole tensor along each axis.
    fn repeat | tile("x, times");
    /// Repeats each element along an axis.
    fn repeat_interleave("x, times | repeats, axis | dim");
    /// Reverses axes.
    fn flip("x, axis | dims");
    /// Rotates axes.
    fn roll("x, shift | shifts, axis | dims");
    /// Part of an axis. Indexing says more: `x[(.., 0, 1..)]`.
    fn narrow("x, axis | dim, start, length");
    /// Joins a list of tensors along an axis.
    fn concat | cat("parts | tensors, axis | dim = 0");
    /// Joins a list of tensors along a new axis.
    fn stack("parts | tensors, axis | dim = 0");
    /// A list of pieces with one length, or with each of a list.
    fn split("x, sizes, axis | dim = 0");
    /// A list of at most this many pieces.
    fn chunk("x, chunks, axis | dim = 0");
    /// Pads by pairs of sizes, from the last axis backwards. Other modes are `"reflect"`,
    /// `"replicate"` and `"circular"`.
    fn pad("x, pad, mode = \"constant\", value = 0");
    /// One element for each index. An index out of range fails the run.
    fn gather("x, axis | dim, indices | index");
    /// One slice for each index. An index out of range fails the run.
    fn index_select("x, axis | dim, indices | index");
    /// Moves channels into blocks of pixels.
    fn pixel_shuffle("x, factor | upscale_factor");
}
