//! Functions of each element, and reductions.

operations! {
    /// `max(x, 0)`.
    fn relu("x");
    /// `x`, clamped from 0 to 6.
    fn relu6("x");
    /// `x`, times `slope` where it is negative.
    fn leaky_relu("x, slope | negative_slope = 0.01");
    /// `alpha * (exp(x) - 1)` where `x` is negative, and otherwise `x`.
    fn elu("x, alpha = 1");
    /// The self-normalising [`elu`].
    fn selu("x");
    /// `x` times the normal distribution function. `approximate` can be `"tanh"`.
    fn gelu("x, approximate = \"none\"");
    /// `x * sigmoid(x)`.
    fn silu | swish("x");
    /// `x * tanh(softplus(x))`.
    fn mish("x");
    /// `log(1 + exp(x))`.
    fn softplus("x");
    /// `x / 6 + 0.5`, clamped from 0 to 1.
    fn hardsigmoid | hard_sigmoid("x");
    /// `x * hardsigmoid(x)`.
    fn hardswish | hard_swish("x");
    /// `x`, clamped.
    fn hardtanh("x, min | min_val = -1, max | max_val = 1");
    /// The first half of an axis, times the sigmoid of the second.
    fn glu("x, axis | dim = -1");
    /// `1 / (1 + exp(-x))`.
    fn sigmoid("x");
    /// The hyperbolic tangent.
    fn tanh("x");
    /// `x` itself, as in inference.
    fn dropout("x, p?");

    /// The error function.
    fn erf("x");
    /// `e` to the power of `x`.
    fn exp("x");
    /// `exp(x) - 1`, accurate near 0.
    fn expm1("x");
    /// The natural logarithm.
    fn log | ln("x");
    /// `log(1 + x)`, accurate near 0.
    fn log1p("x");
    /// The square root.
    fn sqrt("x");
    /// `1 / sqrt(x)`.
    fn rsqrt("x");
    /// `x * x`.
    fn square("x");
    /// `1 / x`.
    fn reciprocal | recip("x");
    /// `x` to a power.
    fn pow | powf | powi("x, other | exponent");
    /// The sine.
    fn sin("x");
    /// The cosine.
    fn cos("x");
    /// The tangent.
    fn tan("x");
    /// The inverse sine.
    fn asin("x");
    /// The inverse cosine.
    fn acos("x");
    /// The inverse tangent.
    fn atan("x");
    /// The magnitude.
    fn abs("x");
    /// -1, 0 or 1.
    fn sign("x");
    /// Rounds down.
    fn floor("x");
    /// Rounds up.
    fn ceil("x");
    /// Rounds to the nearest integer, with ties to even.
    fn round("x");
    /// The lesser of each pair.
    fn minimum("x, other");
    /// The greater of each pair.
    fn maximum("x, other");
    /// `x` within its bounds, which are numbers or tensors.
    fn clamp | clip("x, min?, max?");
    /// `a` where the condition holds, and otherwise `b`: PyTorch's `where`.
    fn select("condition, a, b");
    /// `value` where the mask holds, and otherwise `x`.
    fn masked_fill("x, mask, value");
    /// Converts the elements, as `x as f32` does.
    fn to | cast("x, dtype");

    /// The total along one axis, a list of them, or by default all. Integers give `i64`.
    fn sum("x, axis | axes | dim?, keepdim = false");
    /// The product.
    fn prod("x, axis | axes | dim?, keepdim = false");
    /// The mean.
    fn mean("x, axis | axes | dim?, keepdim = false");
    /// The greatest value, without its index.
    fn max | amax("x, axis | axes | dim?, keepdim = false");
    /// The least value, without its index.
    fn min | amin("x, axis | axes | dim?, keepdim = false");
    /// Whether any element is not zero.
    fn any("x, axis | axes | dim?, keepdim = false");
    /// Whether no element is zero.
    fn all("x, axis | axes | dim?, keepdim = false");
    /// The `i64` index of the first greatest value along an axis, or among all the elements.
    fn argmax("x, axis | axes | dim?, keepdim = false");
    /// The `i64` index of the first least value.
    fn argmin("x, axis | axes | dim?, keepdim = false");
    /// The variance.
    fn var("x, axis | axes | dim?, keepdim = false, correction = 1");
    /// The standard deviation.
    fn std("x, axis | axes | dim?, keepdim = false, correction = 1");
    /// The Euclidean length or, with `p = 1`, the sum of the magnitudes.
    fn norm("x, p = 2, axis | axes | dim?, keepdim = false");
    /// `x` over its [`norm`].
    fn normalize("x, p = 2, axis | dim = 1, eps = 1e-12");
    /// Exponentials that sum to 1 along an axis.
    fn softmax("x, axis | dim = -1");
    /// The logarithm of [`softmax`].
    fn log_softmax("x, axis | dim = -1");
    /// The running total.
    fn cumsum("x, axis | dim = -1");
    /// The `k` greatest in order, as `(values, indices)`.
    fn topk | top_k("x, k, axis | dim = -1, largest = true");
}
