// The main loop of Hopper's product where the left factor passes through registers: to go through
// the layer's `Input` program, if it is `PREPARED`, or to become TF32.
//
// With three `TERMS`, each `f32` is the sum of a high and a low TF32, and all their products but the
// least are taken. The matrix cores cut off what they add, an error that would grow with K. So each
// turn starts from zero, and its total is added with rounding.

namespace hw {

// The nearest finite TF32. An infinity or a NaN is left to the low part, where no zero can meet it.
DEVICE f32 high_part(f32 x) {
  auto bounded = [=] { INSTRUCTION(f32, "=f", "min.xorsign.abs.f32 %0, %1, 0f7f7fe000;", "f"(x)) };
  return bit_cast<f32>(bit_cast<u32>(bounded()) + 0x1000 & 0xffffe000);
}

DEVICE i32 nearest_tf32(i32 bits) { INSTRUCTION(i32, "=r", "cvt.rna.tf32.f32 %0, %1;", "f"(bit_cast<f32>(bits))) }

// The operands of an `Input` program for each word of a row. Those that all rows share wait in
// shared memory, since every turn would otherwise start with a trip to the cache.
template <class L, bool = L::PREPARED> struct Prologue {
  DEVICE Prologue(const HopperRing<L>&) {}
  DEVICE void stock_constants() const {}
  DEVICE void stock_operands() const {}
  DEVICE i32 apply(i32 word, Count, u32) const { return word; }
};

template <class L> struct Prologue<L, true> {
  typedef typename L::Element Element;
  static constexpr u32 V = 4 / sizeof(Element), TURN_WORDS = ROW_BYTES / 4, THREADS = 128 * L::GROUPS;
  static constexpr u32 WORDS = divide_up(L::TURNS, L::SPLIT) * TURN_WORDS;
  typedef typename L::Input::template Constants<V> Constants;
  typedef typename L::Input::template Operands<V> Operands;
  template <class T> struct alignas(dividing(sizeof(T), 16)) Shelved { T item; };
  static_assert(WORDS * (sizeof(Constants) + L::ONE_ROW * sizeof(Operands)) <= L::GATES - L::PANTRY, "the operands have room");

  const HopperRing<L>& ring;
  DEVICE Prologue(const HopperRing<L>& ring) : ring(ring) {}

  DEVICE Shelved<Constants>* constants() const { return (Shelved<Constants>*)(ring.memory + L::PANTRY); }
  DEVICE Shelved<Operands>* operands() const { return (Shelved<Operands>*)(constants() + WORDS); }
  DEVICE u32 column(u32 word) const { return (ring.first_turn * TURN_WORDS + word) * V; }
  DEVICE u32 safe_column(u32 word) const { return L::K % (TURN_WORDS * V) || L::SPLIT > 1 ? lesser<u32>(column(word), L::K - V) : column(word); }

  template <class Each> static DEVICE void each_word(Each each) {
    UNROLL for (u32 first = 0; first < WORDS; first += THREADS) each(lesser(first + thread_id(), WORDS - 1));
  }
  DEVICE void stock_constants() const {
    each_word([&](u32 word) { constants()[word].item = ring.layer.input.template constants<V>(safe_column(word)); });
  }
  DEVICE void stock_operands() const {
    if constexpr (L::ONE_ROW) each_word([&](u32 word) { operands()[word].item = ring.layer.input.template operands<V>(0, safe_column(word)); });
    asm volatile("bar.sync 1, %0;" :: "n"(THREADS) : "memory");
  }

  // `word` counts from the workgroup's first turn.
  DEVICE i32 apply(i32 bits, Count row, u32 word) const {
    Stored<Element, V> x = bit_cast<Stored<Element, V>>(bits);
    Pack<f32, V> values;
    UNROLL for (int i = 0; i < V; i++) values.at[i] = x[i];
    Operands others;
    if constexpr (L::ONE_ROW) others = operands()[word].item;
    else others = ring.layer.input.template operands<V>(lesser<Count>(row, L::M - 1), safe_column(word));
    bits = bit_cast<i32>(Stored<Element, V>::of(ring.layer.input.results(constants()[word].item, others, values, {})));
    return L::K % (TURN_WORDS * V) == 0 || column(word) < L::K ? bits : 0;
  }
};

template <class L> struct Fragments {
  typedef HopperRing<L> Ring;
  typedef typename Ring::Cursor Cursor;
  static constexpr u32 SLABS = Ring::SLABS, WORDS = SLABS * L::STEPS * 4;

  const Ring& ring;
  const u32 tile;
  // Four words for each instruction: a thread's two rows, and then the same 16 bytes further on.
  i32 next[WORDS];

  DEVICE void load(Cursor at, u32 turn, u32 shift) {
    if (shift == 0) ring.filled(at.stage).await(at.parity);
    UNROLL for (u32 part = 0; part < WORDS / 4; part++) {
      u32 first = (ring.warp / 4 * SLABS + part / L::STEPS) * 64, step = part % L::STEPS;
      u32 row = first + ring.warp % 4 * 16 + lane_id() % 16 + shift * L::First::W::DILATION;
      u32 address = ring.base + at.stage * Ring::STAGE_BYTES + row * ROW_BYTES + (2 * step + lane_id() / 16 ^ row % 8) * 16;
      i32* words = next + 4 * part;
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(address));
    }
    UNROLL for (u32 i = 0; i < WORDS; i++) {
      Count row = Ring::first_row(tile) + (ring.warp / 4 * SLABS + i / 4 / L::STEPS) * 64 + unit_row(ring.warp, i % 2);
      next[i] = Prologue<L>(ring).apply(next[i], row, (turn * 4 + i / 4 % L::STEPS) * 8 + i / 2 % 2 * 4 + unit_index());
    }
  }

  template <bool FRESH> static DEVICE void term(typename Ring::Tile& sums, const i32* a, Factor b) {
    UNROLL for (u32 part = 0; part < WORDS / 4; part++) {
      u32 slab = part % SLABS, step = part / SLABS;
      if (FRESH && step == 0) L::restart(sums[slab], a + 4 * L::STEPS * slab, b);
      else L::multiply(sums[slab], a + 4 * (L::STEPS * slab + step), b + step * STEP_BYTES);
    }
  }

  // Multiplies the words that were loaded last, and calls `meanwhile` to load the next.
  template <class Meanwhile> DEVICE void take(typename Ring::Tile& sums, Factor weights, Meanwhile meanwhile) {
    typename Ring::Tile fresh;
    i32 high[WORDS], low[WORDS];
    // The assembler would drop a plain copy, and load the next words while the cores still read these.
    const i32 unknown_zero = u64(ring.layer.weights) & 1;
    UNROLL for (u32 i = 0; i < WORDS; i++) {
      f32 x = bit_cast<f32>(next[i]);
      high[i] = L::TERMS == 3 ? bit_cast<i32>(high_part(x)) : same<typename L::Element, f32> ? nearest_tf32(next[i]) : next[i] ^ unknown_zero;
      low[i] = bit_cast<i32>(x - bit_cast<f32>(high[i]));
    }
    auto& target = L::TERMS == 3 ? fresh : sums;
    auto hold = [&] {
      pin(high);
      if constexpr (L::TERMS == 3) pin(low);
    };
    hold();
    if constexpr (L::TERMS != 3) Ring::pin_all(sums);
    start_products();
    if constexpr (L::TERMS == 3) term<true>(target, low, weights), term<false>(target, high, weights + Ring::B_BYTES);
    term<false>(target, high, weights);
    group_products();
    meanwhile();
    await_products<0>();
    hold(), Ring::pin_all(target);
    if constexpr (L::TERMS == 3) {
      UNROLL for (u32 slab = 0; slab < SLABS; slab++) {
        UNROLL for (u32 i = 0; i < L::TILE_N / 2; i++) sums[slab][i] += fresh[slab][i];
      }
    }
  }

  DEVICE void multiply(typename Ring::Tile& sums, Cursor& at) {
    const u32 turns = ring.end_turn - ring.first_turn;
    load(at, 0, 0);
    ROLLED for (u32 turn = 0; turn < turns; turn++) {
      const Cursor now = at;
      at.advance();
      UNROLL for (u32 shift = 0; shift < L::SHIFTS; shift++) {
        u32 weights = ring.base + now.stage * Ring::STAGE_BYTES + Ring::A_BYTES + shift * Ring::PLANES * Ring::B_BYTES;
        take(sums, Factor::swizzled(weights), [&] {
          if (shift + 1 < L::SHIFTS) load(now, turn, shift + 1);
          else if (turn + 1 < turns) load(at, turn + 1, 0);
        });
      }
      ring.release(now.stage);
    }
  }
};

}  // namespace hw
