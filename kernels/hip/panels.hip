// The layouts of a product's constant weights, `N` columns of `K` each, as `panels.rs` packs them.
//
// Sixteen *lines*, one for each column, make a *panel*. A panel is cut into *pieces* of 64 weights a
// line, and `PIECES` of those are a *turn*. A *run* is a quarter of a piece's line.

namespace hw {

constexpr u32 LINES = 16, PIECE = 64, RUN = 16;

// The bytes of a turn, which may be a copy in shared memory, and which one it is.
struct Turn {
  const u8* bytes;
  u32 panel, index;
};

template <class To, class From, int V> DEVICE Stored<To, V> recast(const Stored<From, V>& from) {
  if constexpr (same<To, From>) {
    return from;
  } else {
    Pack<Wide<From>, V> values;
    UNROLL for (int i = 0; i < V; i++) values.at[i] = from[i];
    return Stored<To, V>::of(values);
  }
}

template <i64 N> struct InOrder {
  static constexpr u32 PANELS = divide_up(N, LINES);
  u8* data;

  // Lines are counted through all the panels.
  static DEVICE u32 column_of(u32 line) { return line; }
  static DEVICE u32 line_of(u32 column) { return column; }
};

// A dense `[N, K]`, as the portable product reads it. Its rows are whole bursts of 16 bytes.
template <class T, i64 N, i64 K> struct PlainPanels : InOrder<N> {
  static constexpr u32 PIECES = 1, TURNS = divide_up(K, PIECE);
  typedef T Exact;
  using InOrder<N>::data;

  DEVICE Turn turn(u32 panel, u32 index) const { return {data + (u64(panel) * LINES * K + index * PIECE) * sizeof(T), panel, index}; }

  static DEVICE const T* start(Turn turn, u32 line) {
    return (const T*)turn.bytes + (N % LINES ? lesser<u32>(line, N - 1 - turn.panel * LINES) : line) * u64(K);
  }
  template <class To> static DEVICE Stored<To, RUN> run(Turn turn, u32, u32 line, u32 quarter) {
    constexpr int V = 16 / sizeof(T);
    Pack<Stored<T, V>, RUN / V> bursts{};
    UNROLL for (u32 i = 0; i < RUN / V; i++) {
      u32 at = quarter * RUN + i * V;
      if (K % PIECE == 0 || turn.index * PIECE + at < K) bursts.at[i] = read<V, 1, V>(start(turn, line) + at);
    }
    return recast<To>(bit_cast<Stored<T, RUN>>(bursts));
  }
  DEVICE void store(u32 line, u32 first, const Stored<T, RUN>& run) const {
    static_assert(K % PIECE == 0, "what is unpacked is padded");
    if (line < N) write<1, RUN>((T*)data + line * u64(K) + first, run);
  }
};

// 16-bit weights as Hopper's product reads them: `[K / 64][N][128 bytes]`, with the columns of each
// 32 reordered, and each line's bursts swizzled.
template <class T, i64 N, i64 K> struct SwizzledPanels {
  static constexpr u32 PANELS = divide_up(N, 32) * 2, PIECES = 1, TURNS = divide_up(K, PIECE), TURN_BYTES = LINES * PIECE * 2;
  typedef T Exact;
  u8* data;

  // The order is its own inverse.
  static DEVICE u32 column_of(u32 line) { return (line & ~30u) | (line & 6) << 2 | (line & 24) >> 2; }
  static DEVICE u32 line_of(u32 column) { return column_of(column); }

  DEVICE Turn turn(u32 panel, u32 index) const { return {data + (u64(index) * PANELS + panel) * TURN_BYTES, panel, index}; }

  static DEVICE T* burst(Turn turn, u32 line, u32 at) { return (T*)turn.bytes + line * PIECE + (at ^ line % 8) * 8; }
  template <class To> static DEVICE Stored<To, RUN> run(Turn turn, u32, u32 line, u32 quarter) {
    Pack<Stored<T, 8>, 2> bursts;
    UNROLL for (u32 i = 0; i < 2; i++) bursts.at[i] = read<8, 1, 8>(burst(turn, line, 2 * quarter + i));
    return recast<To>(bit_cast<Stored<T, RUN>>(bursts));
  }
  static DEVICE f32 weight(Turn turn, u32 line, u32 k) { return widen(burst(turn, line, k / 8)[k % 8]); }
  DEVICE void store(u32 line, u32 first, const Stored<T, RUN>& run) const {
    const auto bursts = bit_cast<Pack<Stored<T, 8>, 2>>(run);
    UNROLL for (u32 i = 0; i < 2; i++)
      write<1, 8>(burst(turn(line / LINES, first / PIECE), line % LINES, first % PIECE / 8 + i), bursts.at[i]);
  }
};

// What a group of codes has besides its scale.
enum Shift { FIXED_ZERO, OWN_ZERO, OWN_OFFSET };

// Unsigned codes of `BITS`, each `GROUP` of which has its own `Number`s: a weight is
// `(code - zero) * scale + offset`. A piece is `[line][64 codes]`, and then `[group][line][numbers]`.
// A word of 4-bit codes has the even ones in its low half, so that one mask gives two neighbours.
template <class Number, i64 N, i64 K, u32 BITS, u32 GROUP, Shift SHIFT, int ZERO, u32 PIECES_> struct BlockPanels : InOrder<N> {
  static constexpr u32 NUMBERS = SHIFT == FIXED_ZERO ? 1 : 2, WORDS = RUN * BITS / 32, PER_WORD = 32 / BITS;
  static constexpr u32 CODE_BYTES = LINES * PIECE * BITS / 8, PIECE_BYTES = CODE_BYTES + PIECE / GROUP * LINES * NUMBERS * sizeof(Number);
  static constexpr u32 PIECES = PIECES_, TURNS = divide_up(K, PIECE) / PIECES, TURN_BYTES = PIECES * PIECE_BYTES;
  typedef f32 Exact;
  typedef Stored<Number, NUMBERS> Numbers;
  using InOrder<N>::data;

  DEVICE Turn turn(u32 panel, u32 index) const { return {data + (u64(panel) * TURNS + index) * TURN_BYTES, panel, index}; }

  static DEVICE const u32* words(Turn turn, u32 piece, u32 line) { return (const u32*)(turn.bytes + piece * PIECE_BYTES) + line * 4 * WORDS; }
  static DEVICE Numbers numbers(Turn turn, u32 piece, u32 line, u32 k) {
    return read<NUMBERS, 1, NUMBERS>((const Number*)(turn.bytes + piece * PIECE_BYTES + CODE_BYTES) + (k / GROUP * LINES + line) * NUMBERS);
  }
  static DEVICE f32 decoded(u32 word, u32 i, const Numbers& numbers) {
    f32 code = word >> (BITS == 4 ? i / 2 * 4 + i % 2 * 16 : i * 8) & ((1 << BITS) - 1);
    f32 steps = code - (SHIFT == OWN_ZERO ? numbers[NUMBERS - 1] : f32(ZERO));
    return SHIFT == OWN_OFFSET ? fma(steps, numbers[0], numbers[NUMBERS - 1]) : steps * numbers[0];
  }

#ifndef __AMDGCN__
  // Two weights at once. As the last bits of 1024, or bits 4 to 7 of 64, a code needs no conversion.
  static DEVICE u32 decoded_pair(u32 word, u32 pair, const Numbers& numbers) {
    auto twice = [&](int i) { return permuted(numbers.element(i).bits, 0, 0x1010); };
    const bool high = BITS == 4 && pair % 2;
    const u32 base = high ? 0x54005400 : 0x64006400;
    u32 codes = BITS == 4 ? masked_into(word >> pair / 2 * 8, high ? 0x00f000f0 : 0x000f000f, base) : permuted(word, base, pair ? 0x5352 : 0x5150);
    u32 zero = pair_add(base, SHIFT == OWN_ZERO ? twice(NUMBERS - 1) : pair_to_f16(ZERO, ZERO));
    u32 steps = pair_subtract(codes, zero);
    return SHIFT == OWN_OFFSET ? pair_fma(steps, twice(0), twice(NUMBERS - 1)) : pair_multiply(steps, twice(0));
  }
#endif

  template <class To> static DEVICE Stored<To, RUN> run(Turn turn, u32 piece, u32 line, u32 quarter) {
    const auto codes = read<WORDS, 1, WORDS>(words(turn, piece, line) + quarter * WORDS);
    const Numbers own = numbers(turn, piece, line, quarter * RUN);
#ifndef __AMDGCN__
    if constexpr (same<To, f16> && same<Number, f16>) {
      Stored<f16, RUN> pairs;
      UNROLL for (u32 i = 0; i < RUN; i += 2) pairs.word[i / 2] = decoded_pair(codes[i / PER_WORD], i % PER_WORD / 2, own);
      return pairs;
    }
#endif
    Pack<f32, RUN> values;
    UNROLL for (u32 i = 0; i < RUN; i++) values.at[i] = decoded(codes[i / PER_WORD], i % PER_WORD, own);
    return Stored<To, RUN>::of(values);
  }
  static DEVICE f32 weight(Turn turn, u32 line, u32 k) {
    return decoded(words(turn, k / PIECE, line)[k % PIECE / PER_WORD], k % PER_WORD, numbers(turn, k / PIECE, line, k % PIECE));
  }
};

// A table for `gather` whose rows are the columns of some weights.
template <class Panels> struct PanelRows {
  Panels panels;

  template <int V> DEVICE Stored<f32, V> load(u32 row, u32 first) const {
    constexpr u32 DEPTH = Panels::PIECES * PIECE;
    const u32 line = Panels::line_of(row);
    const Turn turn = panels.turn(line / LINES, first / DEPTH);
    Stored<f32, V> values;
    UNROLL for (int i = 0; i < V; i++) values.set(i, Panels::weight(turn, line % LINES, first % DEPTH + i));
    return values;
  }
};

// Writes the columns of packed weights from `FIRST` on in the layout of a product of many rows.
template <class L> DEVICE void unpack(const L& layer, u64* stamp) {
  typedef decltype(layer.from) From;
  typedef decltype(layer.to) To;
  constexpr u32 PIECES = From::TURNS * From::PIECES;
  const Count item = item_id<L>();
  const u32 quarter = item % 4, piece = item / (4 * LINES) % PIECES, line = item / (4 * LINES * PIECES) * LINES + item / 4 % LINES;
  const u32 column = lesser<u32>(L::FIRST + To::column_of(line), From::PANELS * LINES - 1);
  const Turn turn = layer.from.turn(column / LINES, piece / From::PIECES);
  const auto run = From::template run<typename To::Exact>(turn, piece % From::PIECES, column % LINES, quarter);
  begin(stamp);
  if (line < To::PANELS * LINES) layer.to.store(line, piece * PIECE + quarter * RUN, run);
}

}  // namespace hw
