// Numbers of 8 bits and fewer, one in each byte, with the codes that `narrow.rs` gives them.

namespace hw {

enum Specials { IEEE, FINITE, UNSIGNED_ZERO, NO_SPECIALS, POWER_OF_TWO };

template <u32 SIGN, u32 FRACTION, u32 BIAS, u32 LARGEST, Specials SPECIALS> struct SmallFloat {
  u8 bits;

  DEVICE f32 decode() const {
    u32 magnitude = bits & (SIGN - 1), sign = bits & SIGN ? 0x80000000u : 0;
    u32 wide = (magnitude << (23 - FRACTION)) + ((127 - BIAS) << 23);
    if (magnitude >> FRACTION == 0) {
      if constexpr (SPECIALS == POWER_OF_TWO) wide = 0x00400000;
      else wide = bit_cast<u32>(magnitude * bit_cast<f32>((128 - BIAS - FRACTION) << 23));
    }
    if (magnitude > LARGEST) wide = SPECIALS == IEEE && magnitude == LARGEST + 1 ? 0x7f800000 : 0x7fc00000;
    if (SPECIALS == UNSIGNED_ZERO && bits == SIGN) wide = 0x7fc00000;
    return bit_cast<f32>(wide | sign);
  }

  static DEVICE SmallFloat encode(f32 x) {
    u32 sign = bit_cast<u32>(x) >> 31 ? SIGN : 0, magnitude = bit_cast<u32>(x) & 0x7fffffff;
    if constexpr (SPECIALS == POWER_OF_TWO) {
      u32 nearest = magnitude < 0x00600000 ? 0 : (magnitude + 0x00400000) >> 23;
      return {u8(x > 0.0f && nearest <= LARGEST ? nearest : LARGEST + 1)};
    } else {
      constexpr u32 BEYOND = (127 + 20) << 23, LEAST = 128 - BIAS;
      magnitude = magnitude < BEYOND ? magnitude : BEYOND;
      u32 exponent = magnitude >> 23 < LEAST ? LEAST : magnitude >> 23;
      // The sum's last place is one step, so the addition does the rounding.
      u32 lift = (exponent + 23 - FRACTION) << 23;
      u32 steps = bit_cast<u32>(bit_cast<f32>(magnitude) + bit_cast<f32>(lift)) - lift;
      u32 code = ((exponent - LEAST) << FRACTION) + steps;
      if (SPECIALS == IEEE && x != x) return {u8(sign | 0x7e)};
      if (SPECIALS == NO_SPECIALS && x != x) return {u8(sign ^ SIGN)};
      if (SPECIALS == UNSIGNED_ZERO && (code == 0 || code > LARGEST)) return {u8(code ? SIGN : 0)};
      return {u8(sign | (code <= LARGEST ? code : LARGEST + (SPECIALS != NO_SPECIALS)))};
    }
  }
};

template <class Integer, int BITS> struct SmallInteger {
  static constexpr int LOWEST = Integer(-1) < 0 ? -(1 << (BITS - 1)) : 0;
  static constexpr int HIGHEST = LOWEST + (1 << BITS) - 1;
  u8 bits;

  DEVICE Integer decode() const { return Integer(bits << (8 - BITS)) >> (8 - BITS); }
  // Integers wrap, and floats saturate.
  template <class From> static DEVICE SmallInteger encode(From x) { return {u8((int)x & ((1 << BITS) - 1))}; }
  static DEVICE SmallInteger encode(f64 x) { return encode(x != x ? 0 : x < LOWEST ? LOWEST : x > HIGHEST ? HIGHEST : (int)x); }
  static DEVICE SmallInteger encode(f32 x) { return encode(x != x ? 0 : x < LOWEST ? LOWEST : x > HIGHEST ? HIGHEST : (int)x); }
};

typedef SmallFloat<0x80, 3, 7, 0x7e, FINITE> f8e4m3fn;
typedef SmallFloat<0x80, 3, 8, 0x7f, UNSIGNED_ZERO> f8e4m3fnuz;
typedef SmallFloat<0x80, 2, 15, 0x7b, IEEE> f8e5m2;
typedef SmallFloat<0x80, 2, 16, 0x7f, UNSIGNED_ZERO> f8e5m2fnuz;
typedef SmallFloat<0, 0, 127, 0xfe, POWER_OF_TWO> f8e8m0;
typedef SmallFloat<0x08, 1, 1, 0x07, NO_SPECIALS> f4e2m1;
typedef SmallInteger<i8, 4> i4;
typedef SmallInteger<u8, 4> u4;
typedef SmallInteger<i8, 2> i2;
typedef SmallInteger<u8, 2> u2;

// The type that holds a narrow number's value. Any other type is its own.
template <class T> struct Decoded { typedef T Type; };
template <u32 S, u32 F, u32 B, u32 L, Specials X> struct Decoded<SmallFloat<S, F, B, L, X>> { typedef f32 Type; };
template <class Integer, int BITS> struct Decoded<SmallInteger<Integer, BITS>> { typedef Integer Type; };

}  // namespace hw
