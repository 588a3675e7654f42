// Element types, casts and arithmetic, with the meaning that `ops.rs` gives them.

namespace hw {

struct f16 { u16 bits; };
struct bf16 { u16 bits; };

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <bool, class A, class B> struct Choose { typedef A Type; };
template <class A, class B> struct Choose<false, A, B> { typedef B Type; };
template <bool FIRST, class A, class B> using Either = typename Choose<FIRST, A, B>::Type;

template <class T> constexpr bool is_half = same<T, f16> || same<T, bf16>;
template <class T> constexpr bool is_narrow = !same<T, typename Decoded<T>::Type>;
template <class T> constexpr bool is_float = same<T, f32> || same<T, f64>;
template <class T> constexpr bool is_signed = T(-1) < T(0);

// The type that arithmetic on `T` is done in.
template <class T> using Wide = Either<is_half<T>, f32, typename Decoded<T>::Type>;
// The same, but unsigned for integers, so that it wraps.
template <class T> using Ring = Either<is_float<Wide<T>>, Wide<T>, Either<sizeof(T) == 8, u64, u32>>;

template <class T> CONSTEXPR T lesser(T a, T b) { return a < b ? a : b; }
CONSTEXPR i64 divide_up(i64 a, i64 b) { return (a + b - 1) / b; }
// The greatest power of two, up to `limit`, that divides `size`.
CONSTEXPR int dividing(i64 size, int limit) { return size % limit ? dividing(size, limit / 2) : limit; }

DEVICE f32 infinity() { return bit_cast<f32>(0x7f800000u); }
DEVICE f32 not_a_number() { return bit_cast<f32>(0x7fc00000u); }

template <class T> DEVICE T highest() {
  if constexpr (is_float<T>) return infinity();
  else return T(~0ull >> (64 - 8 * sizeof(T) + is_signed<T>));
}
template <class T> DEVICE T lowest() {
  if constexpr (is_float<T>) return -infinity();
  else return is_signed<T> ? T(-1 - (i64)highest<T>()) : T(0);
}

template <class T> DEVICE Wide<T> widen(T x) {
  if constexpr (is_narrow<T>) return x.decode();
  else return x;
}
DEVICE f32 widen(f16 x) { return f16_to_f32(x.bits); }
DEVICE f32 widen(bf16 x) { return bit_cast<f32>((u32)x.bits << 16); }

template <class To, class From> DEVICE To cast(From x) {
  if constexpr (same<To, bool>) {
    return x != From(0);
  } else if constexpr (is_narrow<To>) {
    return To::encode(x);
  } else if constexpr (same<To, f16>) {
    return {f32_to_f16((f32)x)};
  } else if constexpr (same<To, bf16>) {
    u32 bits = bit_cast<u32>((f32)x);
    return {u16(x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
  } else if constexpr (is_float<From> && !is_float<To>) {
    if (x >= (From)highest<To>()) return highest<To>();
    if (x <= (From)lowest<To>()) return lowest<To>();
    return x != x ? To(0) : (To)x;
  } else {
    return (To)x;
  }
}

// The value that `x` has once it is stored as `To`.
template <class To, class From> DEVICE Wide<To> rounded(From x) { return widen(cast<To>(x)); }

template <class T> DEVICE T add(T a, T b) { return T(Ring<T>(a) + Ring<T>(b)); }
template <class T> DEVICE T sub(T a, T b) { return T(Ring<T>(a) - Ring<T>(b)); }
template <class T> DEVICE T mul(T a, T b) { return T(Ring<T>(a) * Ring<T>(b)); }
template <class T> DEVICE T fma(T a, T b, T c) { return add(mul(a, b), c); }
template <class T> DEVICE T min(T a, T b) { return a < b || a != a ? a : b; }
template <class T> DEVICE T max(T a, T b) { return a > b || a != a ? a : b; }
template <class T> DEVICE bool eq(T a, T b) { return a == b; }
template <class T> DEVICE bool lt(T a, T b) { return a < b; }
template <class T> DEVICE bool le(T a, T b) { return a <= b; }
template <class T> DEVICE T bit_and(T a, T b) { return a & b; }
template <class T> DEVICE T bit_or(T a, T b) { return a | b; }
template <class T> DEVICE T bit_xor(T a, T b) { return a ^ b; }
template <class T> DEVICE T bit_not(T x) { return ~x; }
DEVICE bool bit_not(bool x) { return !x; }

template <class T> DEVICE T neg(T x) { return T(-Ring<T>(x)); }
template <class T> DEVICE T abs(T x) { return x < T(0) ? neg(x) : x; }
template <class T> DEVICE T sign(T x) { return x != x ? x : T((x > T(0)) - (x < T(0))); }

template <class T> DEVICE T div(T a, T b) {
  if constexpr (is_float<T>) return a / b;
  else return b == 0 ? T(0) : is_signed<T> && b == T(-1) ? neg(a) : T(a / b);
}
template <class T> DEVICE T rem(T a, T b) {
  return b == 0 || (is_signed<T> && b == T(-1)) ? T(0) : T(a % b);
}
template <class T> DEVICE T shl(T a, T b) { return (u64)b < 8 * sizeof(T) ? T(Ring<T>(a) << b) : T(0); }
template <class T> DEVICE T shr(T a, T b) {
  return (u64)b < 8 * sizeof(T) ? T(a >> b) : a < T(0) ? T(-1) : T(0);
}

template <class T> DEVICE T repeated_product(T base, u64 count) {
  T result = 1;
  for (; count; count /= 2, base = mul(base, base))
    if (count % 2) result = mul(result, base);
  return result;
}
template <class T> DEVICE T pow(T a, T b) {
  if (b < T(0)) return abs(a) != T(1) ? T(0) : b % 2 ? a : T(1);
  return repeated_product(a, (u64)b);
}

// The ways to merge two elements.
#define COMBINE(Name, function, start)                                     \
  struct Name {                                                            \
    template <class T> static DEVICE T identity() { return start; }        \
    template <class T> static DEVICE T merge(T a, T b) { return function(a, b); } \
  };
COMBINE(Add, add, T(0))
COMBINE(Mul, mul, T(1))
COMBINE(Min, min, highest<T>())
COMBINE(Max, max, lowest<T>())

template <class T> DEVICE T read_lane(T x, u32 lane) {
  if constexpr (sizeof(T) == 8) {
    u64 bits = bit_cast<u64>(x);
    return bit_cast<T>(read_lane((u32)bits, lane) | (u64)read_lane(u32(bits >> 32), lane) << 32);
  } else if constexpr (same<T, f32>) {
    return bit_cast<T>(read_lane(bit_cast<u32>(x), lane));
  } else {
    return (T)read_lane((u32)x, lane);
  }
}

// Merges `x` over the lanes that differ only in the bits from `FIRST` to below `END`.
template <class Op, int FIRST, int END, class T> DEVICE T across_lanes(T x) {
  UNROLL for (int bit = FIRST; bit < END; bit *= 2) x = Op::merge(x, read_lane(x, lane_id() ^ bit));
  return x;
}

}  // namespace hw
