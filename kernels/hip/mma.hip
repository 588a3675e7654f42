// What the kernels on NVIDIA's `mma.sync` share: copies to shared memory, sums, and their finish.

namespace hw {

// Whether a kernel starts while the one before it runs, on the GPU that it is built for.
constexpr bool STARTS_EARLY = __CUDA_ARCH__ >= 900;

// The weights of the steps that follow, which the workgroups bring into the second cache together.
struct Ahead {
  const u8 *first, *end;

  template <class L> DEVICE void warm() const {
    ROLLED for (const u8* at = first + 128 * (u64)item_id<L>(); at < end; at += 128ull * L::THREADS * gridDim.x)
      asm volatile("prefetch.global.L2 [%0];" :: "l"(at));
  }
};
struct NothingAhead {
  template <class L> static DEVICE void warm() {}
};

// 16 bytes on their way to shared memory, in pieces of `PIECE`. Only the first `bytes` are read, and
// the rest are zeros. Unless it is `RAGGED`, that is all of them or none.
template <int PIECE, bool RAGGED, bool CACHED = false> struct Chunk {
  static DEVICE u32 part(u32 bytes, u32 at) { return bytes > at ? lesser<u32>(bytes - at, PIECE) : 0; }

#if __CUDA_ARCH__ >= 800
#define COPY(cache, size)                                                                                   \
  asm volatile("{ .reg .pred due, none; setp.ne.u32 due, %4, 0; setp.eq.u32 none, %3, 0;"                   \
               " @due cp.async." cache ".shared.global [%0], [%1], %2, " size "; }"                         \
               :: "r"(to + at), "l"((const u8*)from + at), "n"(PIECE), "r"(RAGGED ? part(bytes, at) : bytes), "r"((u32)is_due) : "memory")
  // A branch around it would take the address's arithmetic into every turn.
  DEVICE void start(u32 to, const void* from, u32 bytes, bool is_due) {
    UNROLL for (u32 at = 0; at < 16; at += PIECE) {
      if constexpr ((CACHED || PIECE < 16) && RAGGED) COPY("ca", "%3");
      else if constexpr (CACHED || PIECE < 16) COPY("ca", "none");
      else if constexpr (RAGGED) COPY("cg", "%3");
      else COPY("cg", "none");
    }
  }
#undef COPY
  DEVICE void land(u32, bool) const {}
#else
  // Turing carries them in registers, until `land`.
  Pack<u32, 4> held;

  DEVICE void start(u32, const void* from, u32 bytes, bool is_due) {
    UNROLL for (u32 at = 0; at < 4; at += PIECE / 4) {
      Burst<u32, PIECE / 4> piece{};
      if (is_due && (RAGGED ? bytes > 4 * at : bytes != 0)) piece = *(const Burst<u32, PIECE / 4>*)((const u32*)from + at);
      UNROLL for (u32 i = 0; i < PIECE / 4; i++) held.at[at + i] = piece.word[i];
    }
    if constexpr (RAGGED) UNROLL for (u32 i = 0; i < 4; i++)
      if (bytes < 4 * i + 4 && bytes > 4 * i) held.at[i] &= (1u << 8 * (bytes % 4)) - 1;
  }
  DEVICE void land(u32 to, bool is_due) const {
    if (!is_due) return;
    asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};"
                 :: "r"(to), "r"(held.at[0]), "r"(held.at[1]), "r"(held.at[2]), "r"(held.at[3]) : "memory");
  }
#endif
};

// The bytes of a row of `BYTES` that lie in one of its chunks.
template <u32 BYTES> DEVICE u32 bytes_in(u32 chunk) { return chunk < BYTES / 16 ? 16 : chunk == BYTES / 16 ? BYTES % 16 : 0; }

// A lane's part of 16 x 8 sums: a pair in each of two rows.
template <class L> struct Block {
  typedef typename L::Sum Sum;
  static constexpr bool SPLITS = L::TERMS == 3;
  Sum sums[4] = {};
  f32 small[4] = {};

  DEVICE void add_step(const Pack<u32, 4>& a, u32 first, u32 second) {
    if constexpr (!same<typename L::Left, f32>) {
      multiply_step<typename L::Left, typename L::Right>(sums, sums + 2, a, first, second);
    } else if constexpr (!SPLITS) {
      multiply_terms<1>(sums, sums + 2, small, small + 2, a, first, second);
    } else {
      // The cores round towards zero, which a long sum would show.
      f32 large[4] = {};
      multiply_terms<3>(large, large + 2, small, small + 2, a, first, second);
      UNROLL for (int i = 0; i < 4; i++) sums[i] += large[i];
    }
  }
  DEVICE void take(int i, const Block& other) { sums[i] = other.sums[i], small[i] = other.small[i]; }
  DEVICE Sum operator[](int i) const {
    if constexpr (SPLITS) return joined_terms(sums[i], small[i]);
    else return sums[i];
  }
};

// Where a row of a tile lies in the output.
struct Line { Index row; bool inside; };

// A tile's sums in shared memory, in `SLICES` parts that are added in order. A thread finishes the
// same *unit* of 8 columns in every row that it takes, so that its loads and stores are wide.
template <class L, u32 ROWS, u32 COLUMNS, u32 SLICES> struct Finisher {
  typedef typename L::Sum Sum;
  static constexpr u32 PITCH = divide_up(COLUMNS, 16) * 16 + 8, ACROSS = COLUMNS / 8, DOWN = L::THREADS / ACROSS;
  static constexpr u32 TURNS = divide_up(ROWS, DOWN), BATCH = lesser<u32>(TURNS, 4);
  static constexpr int V = dividing(L::N, 8), PIECES = 8 / V;
  // Where there are few, the operands come while the sums are made.
  static constexpr bool EARLY = TURNS <= 2;

  const L& layer;
  Sum* sums;
  // The unit's first column in the output, and the end of the columns that it may write.
  Count column, end;
  Pack<typename L::Output::template Constants<V>, PIECES> constants;
  Pack<typename L::Output::template Operands<V>, PIECES> operands[BATCH];

  static DEVICE u32 unit() { return thread_id() % ACROSS; }
  static DEVICE u32 row_at(u32 turn) { return lesser(thread_id() / ACROSS + turn * DOWN, ROWS - 1); }
  static DEVICE bool is_due(u32 thread, u32 turn) { return thread < ACROSS * DOWN && thread / ACROSS + turn * DOWN < ROWS; }
  // Loads from past the edge go to the edge instead, which takes no branch.
  DEVICE Index safe(int piece) const { return lesser<Count>(column + piece * V, end - V); }

  DEVICE void fetch_constants() {
    UNROLL for (int p = 0; p < PIECES; p++) constants.at[p] = layer.output.template constants<V>(safe(p));
  }
  template <class Locate> DEVICE void fetch_operands(Locate locate, u32 first) {
    UNROLL for (u32 turn = 0; turn < BATCH; turn++) {
      const Index row = locate(row_at(first + turn)).row;
      UNROLL for (int p = 0; p < PIECES; p++) operands[turn].at[p] = layer.output.template operands<V>(row, safe(p));
    }
  }

  // Leaves a warp's block, which starts at this row and column of the tile.
  template <class Block> DEVICE void leave(u32 slice, u32 row, u32 first, const Block& block) const {
    Sum* to = sums + (slice * ROWS + row + lane_id() / 4) * PITCH + first + lane_id() % 4 * 2;
    UNROLL for (int h = 0; h < 2; h++) *(Burst<Sum, 2>*)(to + 8 * h * PITCH) = {{block[2 * h], block[2 * h + 1]}};
  }

  // `locate` gives the `Line` of a row of the tile, and `moments` what normalises it.
  template <class Locate> DEVICE void finish(Locate locate, const Moments* moments) {
    if constexpr (!EARLY) fetch_constants(), fetch_operands(locate, 0);
    barrier();
    ROLLED for (u32 first = 0; first < TURNS; first += BATCH) {
      if (first > 0) fetch_operands(locate, first);
      UNROLL for (u32 turn = 0; turn < BATCH; turn++) {
        if (!is_due(thread_id() / WAVE * WAVE, first + turn)) break;
        const u32 row = row_at(first + turn);
        Line line = locate(row);
        line.inside &= is_due(thread_id(), first + turn);
        finish_unit(total(row), line, turn, L::NORMED ? moments[row] : Moments{});
      }
    }
  }

  DEVICE Pack<Sum, 8> total(u32 row) const {
    Pack<Sum, 8> all;
    UNROLL for (u32 slice = 0; slice < SLICES; slice++) {
      const auto part = read<8, 1, 8>(sums + (slice * ROWS + row) * PITCH + 8 * unit());
      UNROLL for (int i = 0; i < 8; i++) all.at[i] = slice ? add(all.at[i], part[i]) : part[i];
    }
    return all;
  }

  DEVICE void finish_unit(const Pack<Sum, 8>& all, Line line, u32 turn, Moments moments) const {
    Measure measure;
    UNROLL for (int p = 0; p < PIECES; p++) {
      Pack<Sum, V> values;
      UNROLL for (int i = 0; i < V; i++) values.at[i] = all.at[p * V + i];
      const auto results = layer.output.results(constants.at[p], operands[turn].at[p], values, moments);
      if (line.inside && column + p * V < end) layer.output.store(line.row, column + p * V, results);
      if constexpr (L::MEASURED) {
        if (L::N % 32 == 0 || column + p * V < end) measure.take(results);
      }
    }
    if constexpr (L::MEASURED) measure.leave(layer.own_sums + 2 * (line.row * u32(divide_up(L::N, 32)) + column / 32), line.inside && column / 32 * 32 < end);
  }
};

}  // namespace hw
