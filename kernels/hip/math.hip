// The elementary functions, written out because AMD's compiler has none without a device library.
//
// Those that networks lean on have `f32` versions with errors near 1e-7. The others work in `f64`,
// with errors near 1e-15, and are rounded.

namespace hw {

constexpr f64 PI = 3.14159265358979323846, LN_2 = 0.69314718055994530942, ROOT_2 = 1.41421356237309504880;

template <class T> DEVICE bool is_negative(T x) { return bit_cast<i64>((f64)x) < 0; }
template <class T> DEVICE T with_sign_of(T sign, T magnitude) { return is_negative(sign) ? -magnitude : magnitude; }
DEVICE f32 with_sign_of(f32 sign, f32 magnitude) {
  return bit_cast<f32>(bit_cast<u32>(magnitude) ^ (bit_cast<u32>(sign) & 1u << 31));
}

// The coefficients run from the highest power down.
template <class T, class... Rest> DEVICE T polynomial(T x, T first, Rest... rest) {
  ((first = fma(first, x, (T)rest)), ...);
  return first;
}

// For a normal number.
DEVICE int exponent_of(f64 x) { return int(bit_cast<u64>(x) >> 52 & 0x7ff) - 1023; }
DEVICE f64 two_to(int power) { return bit_cast<f64>(u64(power + 1023) << 52); }
DEVICE f64 scaled(f64 x, int power) { return x * two_to(power / 2) * two_to(power - power / 2); }

DEVICE f64 reciprocal(f64 x) { return 1 / x; }

// For |x| up to a half.
DEVICE f64 small_expm1(f64 x) {
  f64 sum = 1;
  UNROLL for (int n = 15; n > 1; n--) sum = fma(sum * x, 1.0 / n, 1.0);
  return sum * x;
}

DEVICE f64 exp(f64 x) {
  if (x != x) return x;
  x = min(max(x, -750.0), 710.0);
  f64 turns = round(x / LN_2), rest = fma(turns, -2.3190468138462996e-17, fma(turns, -LN_2, x));
  return scaled(1 + small_expm1(rest), (int)turns);
}

DEVICE f64 expm1(f64 x) { return abs(x) < 0.5 ? small_expm1(x) : exp(x) - 1; }

// x + x^3 z / 3 + x^5 z^2 / 5 + ..: atanh if `z` is 1 and atan if it is -1, for |x| up to 0.2.
DEVICE f64 odd_series(f64 x, f64 z) {
  f64 sum = 0;
  UNROLL for (int n = 23; n > 0; n -= 2) sum = fma(sum, x * x * z, 1.0 / n);
  return sum * x;
}

DEVICE f64 log(f64 x) {
  if (!(x > 0 && x < infinity())) return x == 0 ? -infinity() : x < 0 ? not_a_number() : x;
  int lift = x < 1e-300 ? 64 : 0, power = exponent_of(x * two_to(lift) * 0.5 * ROOT_2) + 1 - lift;
  f64 mantissa = scaled(x, -power);
  return fma((f64)power, LN_2, 2 * odd_series((mantissa - 1) / (mantissa + 1), 1));
}

DEVICE f64 log1p(f64 x) { return abs(x) < 0.25 ? 2 * odd_series(x / (2 + x), 1) : log(1 + x); }

// Exact: each step takes away the largest doubling of `b` that fits.
DEVICE f64 rem(f64 a, f64 b) {
  f64 rest = abs(a), part = abs(b);
  if (!(rest < infinity() && part > 0)) return not_a_number();
  while (part <= rest / 2) part *= 2;
  for (; rest >= abs(b); part /= 2)
    if (rest >= part) rest -= part;
  return with_sign_of(a, rest);
}

DEVICE f64 pow(f64 a, f64 b) {
  if (b == 0 || a == 1 || (a == -1 && abs(b) == infinity())) return 1;
  bool whole = b == floor(b), odd = whole && b / 2 != floor(b / 2);
  if (a < 0 && a > -infinity() && !whole) return not_a_number();
  // Small whole powers are exact where they can be.
  f64 size = whole && b > 0 && b <= 64 ? repeated_product(abs(a), (u64)b) : exp(b * log(abs(a)));
  return odd ? with_sign_of(a, size) : size;
}

// sin(x + quarters * pi / 2). Past 2^45 the phase is lost, but the result stays in range.
DEVICE f64 turned_sine(f64 x, int quarters) {
  if (!(abs(x) < 0x1p45)) x = rem(x, 2 * PI);
  if (x != x) return x;
  f64 turns = round(x * (2 / PI));
  f64 rest = fma(turns, 1.4973849048591698e-33, fma(turns, -6.123233995736766e-17, fma(turns, -PI / 2, x)));
  int quadrant = int((i64)turns + quarters) & 3;
  f64 sum = 1;
  UNROLL for (int n = 16; n > 0; n -= 2)
    sum = fma(sum * rest * rest, quadrant % 2 ? -1.0 / (n * (n - 1)) : -1.0 / (n * (n + 1)), 1.0);
  if (quadrant % 2 == 0) sum *= rest;
  return quadrant < 2 ? sum : -sum;
}

DEVICE f64 sin(f64 x) { return turned_sine(x, 0); }
DEVICE f64 cos(f64 x) { return turned_sine(x, 1); }
DEVICE f64 tan(f64 x) { return sin(x) / cos(x); }

DEVICE f64 atan(f64 x) {
  f64 t = abs(x) > 1 ? 1 / abs(x) : abs(x);
  UNROLL for (int halving = 0; halving < 2; halving++) t /= 1 + sqrt(fma(t, t, 1.0));
  f64 angle = 4 * odd_series(t, -1);
  return with_sign_of(x, abs(x) > 1 ? PI / 2 - angle : angle);
}

DEVICE f64 asin(f64 x) { return atan(x / sqrt((1 - x) * (1 + x))); }
DEVICE f64 acos(f64 x) { return 2 * atan(sqrt((1 - x) / (1 + x))); }

DEVICE f64 tanh(f64 x) {
  f64 e = expm1(-2 * abs(x));
  return with_sign_of(x, abs(e / (2 + e)));
}

// The series whose terms are all positive.
DEVICE f64 erf(f64 x) {
  if (!(abs(x) < 6)) return sign(x);
  f64 term = abs(x), sum = term;
  for (int n = 3; term > sum * 1e-17; n += 2) sum += term *= 2 * x * x / n;
  return with_sign_of(x, min(1.12837916709551257390 * exp(-x * x) * sum, 1.0));
}

DEVICE f64 gelu(f64 x) { return x / 2 * (1 + erf(x / ROOT_2)); }

#define IN_F64(name) DEVICE f32 name(f32 x) { return name((f64)x); }
IN_F64(expm1) IN_F64(log) IN_F64(log1p) IN_F64(sin) IN_F64(cos) IN_F64(tan) IN_F64(asin) IN_F64(acos) IN_F64(atan)
DEVICE f32 rem(f32 a, f32 b) { return rem((f64)a, (f64)b); }
DEVICE f32 pow(f32 a, f32 b) { return b == 2 ? a * a : b == 3 ? a * a * a : (f32)pow((f64)a, (f64)b); }

DEVICE f32 reciprocal(f32 x) { return fast_reciprocal(x); }

// Results too small to be normal become zero.
DEVICE f32 exp(f32 x) {
  constexpr f32 LOG2_E = 1 / LN_2, REMAINDER = 1 / LN_2 - LOG2_E;
  if constexpr (FAST_MATH) return fast_exp2(x * LOG2_E);
  x = min(max(x, -128.f), 128.f);
  f32 power = x * LOG2_E, error = fma(x, REMAINDER, fma(x, LOG2_E, -power));
  return fast_exp2(power) * fma(error, (f32)LN_2, 1.f);
}

DEVICE f32 tanh(f32 x) {
  f32 large = fma(-2.f, reciprocal(exp(2 * abs(x)) + 1), 1.f);
  f32 small = x * polynomial(x * x, 62.f / 2835, -17.f / 315, 2.f / 15, -1.f / 3, 1.f);
  return !FAST_MATH && abs(x) < 0.25f ? small : with_sign_of(x, large);
}

// The chance that a standard normal variable exceeds `x`, for 0 to 6: a minimax fit of its logarithm.
// Times the greater of `x` and 1, the fit's error is 1.8e-7.
DEVICE f32 normal_tail(f32 x) {
  return fast_exp2(polynomial(x, 2.38606117e-5f, -6.89334411e-4f, 7.82348681e-3f, -5.30276448e-2f,
                              -0.459041536f, -1.15112185f, -1.f));
}

DEVICE f32 erf(f32 x) {
  f32 large = fma(-2.f, normal_tail(min(abs(x) * (f32)ROOT_2, 6.f)), 1.f);
  f32 small = x * 1.12837917f * polynomial(x * x, -1.f / 1320, 1.f / 216, -1.f / 42, 0.1f, -1.f / 3, 1.f);
  return abs(x) < 0.5f ? small : with_sign_of(x, large);
}

DEVICE f32 gelu(f32 x) {
  f32 size = min(abs(x), 6.f);
  return fma(-size, normal_tail(size), max(x, 0.f));
}

template <class T> DEVICE T sigmoid(T x) { return reciprocal(1 + exp(-x)); }

// Within 6e-6, for results that are stored in 16 bits or fewer.
DEVICE f32 rough_sigmoid(f32 x) { return reciprocal(1 + fast_exp2(x * f32(-1 / LN_2))); }

template <class T> DEVICE T gelu_tanh(T x) {
  constexpr T FACTOR = 2 * 0.79788456080286535588;
  return x * sigmoid(x * fma(x * x, T(0.044715 * FACTOR), FACTOR));
}

}  // namespace hw
