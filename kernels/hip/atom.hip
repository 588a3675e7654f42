// A wave's product of 16 x 16 tiles: on matrix cores where the type allows, or else lane by lane.
//
// Each lane holds `LANE_ROWS` by `LANE_COLUMNS` of the sums. Both factors lie in shared memory
// with the summed dimension along their rows, which are `PITCH` elements apart.

namespace hw {

#ifdef __AMDGCN__
// A lane's columns come in runs of `LANE_RUN`.
constexpr int LANE_ROWS = 1, LANE_COLUMNS = 256 / WAVE, LANE_RUN = LANE_COLUMNS;
DEVICE u32 sum_row(int) { return lane_id() % 16; }
DEVICE u32 sum_column(int i) { return lane_id() / 16 * LANE_COLUMNS + i; }
template <class Op, class T> DEVICE T across_sum_row(T x) { return across_lanes<Op, 16, WAVE>(x); }
#else
constexpr int LANE_ROWS = 2, LANE_COLUMNS = 4, LANE_RUN = 2;
DEVICE u32 sum_row(int h) { return lane_id() / 4 + 8 * h; }
DEVICE u32 sum_column(int i) { return lane_id() % 4 * 2 + i % 2 + i / 2 * 8; }
template <class Op, class T> DEVICE T across_sum_row(T x) { return across_lanes<Op, 1, 4>(x); }
#endif

template <class T> struct Sums { T at[LANE_ROWS][LANE_COLUMNS]; };

struct PlainFma {
  template <class T> static DEVICE T of(T a, T b, T c) { return fma(a, b, c); }
};

template <class T, class Fma = PlainFma> struct LaneByLane {
  static constexpr int DEPTH = 16 / sizeof(T);
  typedef Pack<Stored<T, DEPTH>, LANE_ROWS> Left;
  typedef Pack<Stored<T, DEPTH>, LANE_COLUMNS> Right;

  template <int PITCH> static DEVICE Left left(const T* tile) {
    Left a;
    UNROLL for (int h = 0; h < LANE_ROWS; h++) a.at[h] = read<DEPTH, 1, DEPTH>(tile + sum_row(h) * PITCH);
    return a;
  }
  template <int PITCH> static DEVICE Right right(const T* tile) {
    Right b;
    UNROLL for (int i = 0; i < LANE_COLUMNS; i++) b.at[i] = read<DEPTH, 1, DEPTH>(tile + sum_column(i) * PITCH);
    return b;
  }
  static DEVICE void multiply(Sums<T>& sums, const Left& a, const Right& b) {
    UNROLL for (int k = 0; k < DEPTH; k++) {
      UNROLL for (int h = 0; h < LANE_ROWS; h++) {
        UNROLL for (int i = 0; i < LANE_COLUMNS; i++) sums.at[h][i] = Fma::of(a.at[h][k], b.at[i][k], sums.at[h][i]);
      }
    }
  }
};

// A core of depth 16, whose sums can be its next left factor. `amd.hip` has those of AMD.
template <class T> struct Atom;

// An atom for a type that the cores lack. A lane holds the terms that it would hold as sums. It
// multiplies them by the columns of each lane of its row in turn, and hands that lane the results.
template <class T> struct LaneAtom {
  static constexpr int RUN = lesser(LANE_RUN, 4), PEERS = 16 / LANE_COLUMNS, LANES_APART = LANE_ROWS == 1 ? 16 : 1;
  typedef Sums<f32> Left;
  template <int PITCH, bool TRANSPOSED> struct Right { const T* tile; };

  template <int PITCH> static DEVICE Left left(const T* tile) {
    Left a;
    UNROLL for (int at = 0; at < LANE_ROWS * LANE_COLUMNS; at++)
      a.at[at / LANE_COLUMNS][at % LANE_COLUMNS] = widen(tile[sum_row(at / LANE_COLUMNS) * PITCH + sum_column(at % LANE_COLUMNS)]);
    return a;
  }
  static DEVICE Left left(const Sums<f32>& sums) { return sums; }
  template <int PITCH> static DEVICE Right<PITCH, false> right(const T* tile) { return {tile}; }
  template <int PITCH> static DEVICE Right<PITCH, true> right_transposed(const T* tile) { return {tile}; }

  template <int PITCH, bool TRANSPOSED> static DEVICE void add_for(u32 peer, Sums<f32>& sums, const Left& a, Right<PITCH, TRANSPOSED> b) {
    UNROLL for (int at = 0; at < LANE_COLUMNS * LANE_COLUMNS; at += RUN) {
      const int line = at / LANE_COLUMNS, first = at % LANE_COLUMNS, flip = peer * LANE_RUN;
      const auto run = read<RUN, 1, RUN>(b.tile + (sum_column(line) ^ (TRANSPOSED ? 0 : flip)) * PITCH + (sum_column(first) ^ (TRANSPOSED ? flip : 0)));
      UNROLL for (int i = 0; i < RUN * LANE_ROWS; i++) {
        f32& sum = sums.at[i / RUN][TRANSPOSED ? first + i % RUN : line];
        sum = fma(a.at[i / RUN][TRANSPOSED ? line : first + i % RUN], (f32)run[i % RUN], sum);
      }
    }
  }
  static DEVICE f32 from(u32 peer, f32 sum) { return read_lane(sum, lane_id() ^ peer * LANES_APART); }
};

// The whole of a split product. If its large term is not finite, that is what plain `f32` gives too,
// while the small ones may be an infinity times zero.
DEVICE f32 joined_terms(f32 large, f32 small) { return abs(large) < infinity() ? large + small : large; }

#ifndef __AMDGCN__

// Four matrices of 8 rows by 16 bytes. Each lane names one row, and gets a word of each matrix.
template <bool TRANSPOSED = false> DEVICE Pack<u32, 4> load_matrices(u32 row) {
  Pack<u32, 4> x;
#define LOAD(modifier)                                                                        \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(x.at[0]), "=r"(x.at[1]), "=r"(x.at[2]), "=r"(x.at[3]) : "r"(row) : "memory")
  if constexpr (TRANSPOSED) LOAD(".trans");
  else LOAD("");
#undef LOAD
  return x;
}

// Adds 16 rows of `A` times 8 columns of `B`, over 32 bytes, to a lane's pairs of sums in two rows.
// `mma.sync` lays those bytes out alike for every type. It takes the first 19 bits of an `f32`.
template <class A, class B = A, class Sum>
DEVICE void multiply_step(Sum* upper, Sum* lower, const Pack<u32, 4>& a, u32 first, u32 second) {
#if __CUDA_ARCH__ >= 800
#define MMA(Left, Right, text, constraint)                                                              \
  if constexpr (same<A, Left> && same<B, Right>)                                                        \
    asm("mma.sync.aligned.m16n8" text " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : constraint(upper[0]), constraint(upper[1]), constraint(lower[0]), constraint(lower[1])        \
        : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(first), "r"(second));
  MMA(f32, f32, "k8.row.col.f32.tf32.tf32.f32", "+f")
  MMA(f16, f16, "k16.row.col.f32.f16.f16.f32", "+f")
  MMA(bf16, bf16, "k16.row.col.f32.bf16.bf16.f32", "+f")
  MMA(f8e4m3fn, f8e4m3fn, "k32.row.col.f32.e4m3.e4m3.f32", "+f")
  MMA(f8e5m2, f8e5m2, "k32.row.col.f32.e5m2.e5m2.f32", "+f")
#define INTEGERS(Left, Right, types) MMA(Left, Right, "k32.row.col.s32." types ".s32", "+r")
#else
  // Turing's instructions take half of the bytes, and those for integers half of the rows.
  if constexpr (same<A, f16>) UNROLL for (int half = 0; half < 2; half++)
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
        : "r"(a.at[2 * half]), "r"(a.at[2 * half + 1]), "r"(half ? second : first));
#define INTEGERS(Left, Right, types)                                                          \
  if constexpr (same<A, Left> && same<B, Right>) UNROLL for (int i = 0; i < 4; i++)           \
    asm("mma.sync.aligned.m8n8k16.row.col.s32." types ".s32 {%0, %1}, {%2}, {%3}, {%0, %1};"  \
        : "+r"((i % 2 ? lower : upper)[0]), "+r"((i % 2 ? lower : upper)[1]) : "r"(a.at[i]), "r"(i / 2 ? second : first));
#endif
  INTEGERS(i8, i8, "s8.s8")
  INTEGERS(i8, u8, "s8.u8")
  INTEGERS(u8, i8, "u8.s8")
  INTEGERS(u8, u8, "u8.u8")
#undef INTEGERS
#undef MMA
}

DEVICE u32 nearest_tf32(u32 x) { INSTRUCTION(u32, "=r", "cvt.rna.tf32.f32 %0, %1;", "f"(bit_cast<f32>(x))) }
// What the cores leave out of an `f32`. Cutting, unlike rounding, cannot overflow.
// They cut this too, so it is rounded away from zero. On average that makes up for the product of two
// such parts, which is left out, and for the cutting of sums: losses that would add up over the layers.
DEVICE u32 beyond_tf32(u32 x) { return bit_cast<u32>(bit_cast<f32>(x) - bit_cast<f32>(x & 0xffffe000)) + 0x1fff; }

// `multiply_step` for `f32`. One term rounds the factors to TF32. Three keep their bits, with the two
// small terms in sums of their own.
template <int TERMS>
DEVICE void multiply_terms(f32* upper, f32* lower, f32* small_upper, f32* small_lower, const Pack<u32, 4>& a, u32 first, u32 second) {
  Pack<u32, 4> part;
  UNROLL for (int i = 0; i < 4; i++) part.at[i] = TERMS == 1 ? nearest_tf32(a.at[i]) : beyond_tf32(a.at[i]);
  if constexpr (TERMS == 1) {
    multiply_step<f32>(upper, lower, part, nearest_tf32(first), nearest_tf32(second));
  } else {
    multiply_step<f32>(small_upper, small_lower, part, first, second);
    multiply_step<f32>(upper, lower, a, first, second);
    multiply_step<f32>(small_upper, small_lower, a, beyond_tf32(first), beyond_tf32(second));
  }
}

template <class T> struct MatrixCore {
  static constexpr int DEPTH = 32 / sizeof(T);
  typedef Pack<u32, 4> Left;
  typedef Pack<u32, 4> Right;

  template <int PITCH> static DEVICE u32 address(const T* tile, u32 row, u32 half) {
    return shared_address(tile + row * PITCH + half * (DEPTH / 2));
  }
  template <int PITCH> static DEVICE Left left(const T* tile) {
    return load_matrices(address<PITCH>(tile, lane_id() % 16, lane_id() / 16));
  }
  template <int PITCH> static DEVICE Right right(const T* tile) {
    return load_matrices(address<PITCH>(tile, lane_id() % 8 + lane_id() / 16 * 8, lane_id() / 8 % 2));
  }
  // From a tile of 16-bit elements with the summed dimension down its columns.
  template <int PITCH> static DEVICE Right right_transposed(const T* tile) {
    return load_matrices<true>(address<PITCH>(tile, lane_id() % 16, lane_id() / 16));
  }
  static DEVICE Left left(const Sums<f32>& sums) {
    Left a;
    UNROLL for (int i = 0; i < 4; i++) {
      Pack<f32, 2> pair{{sums.at[i % 2][i / 2 * 2], sums.at[i % 2][i / 2 * 2 + 1]}};
      a.at[i] = Stored<T, 2>::of(pair).word[0];
    }
    return a;
  }

  template <class Sum> static DEVICE void multiply(Sums<Sum>& sums, const Left& a, const Right& b) {
    UNROLL for (int i = 0; i < 4; i += 2) multiply_step<T>(sums.at[0] + i, sums.at[1] + i, a, b.at[i], b.at[i + 1]);
  }
};

template <> struct Atom<f16> : MatrixCore<f16> {};
template <> struct Atom<bf16> : MatrixCore<bf16> {};

// An atom for `f32`, of two steps.
struct Tf32Atom {
  typedef MatrixCore<f32> Step;
  typedef Pack<Pack<u32, 4>, 2> Left;
  typedef Left Right;

  template <int PITCH> static DEVICE Left left(const f32* tile) { return {{Step::left<PITCH>(tile), Step::left<PITCH>(tile + 8)}}; }
  template <int PITCH> static DEVICE Right right(const f32* tile) { return {{Step::right<PITCH>(tile), Step::right<PITCH>(tile + 8)}}; }
  // These two take the terms in the order in which a lane holds its sums.
  template <int PITCH> static DEVICE Right right_transposed(const f32* tile) {
    Right b;
    UNROLL for (int i = 0; i < 8; i++) b.at[i / 4].at[i % 4] = bit_cast<u32>(tile[sum_column(i / 4 * 2 + i % 2) * PITCH + sum_row(i / 2 % 2)]);
    return b;
  }
  static DEVICE Left left(const Sums<f32>& sums) {
    Left a;
    UNROLL for (int i = 0; i < 8; i++) a.at[i / 4].at[i % 4] = bit_cast<u32>(sums.at[i % 2][i / 2]);
    return a;
  }
  template <int TERMS> static DEVICE void multiply(Sums<f32>& large, Sums<f32>& small, const Left& a, const Right& b) {
    UNROLL for (int at = 0; at < 8; at += 2) {
      const int step = at / 4, i = at % 4;
      multiply_terms<TERMS>(large.at[0] + i, large.at[1] + i, small.at[0] + i, small.at[1] + i, a.at[step], b.at[step].at[i], b.at[step].at[i + 1]);
    }
  }
  static DEVICE void multiply(Sums<f32>& sums, const Left& a, const Right& b) { multiply<1>(sums, sums, a, b); }
};

#endif

// Finishes one of a lane's rows of sums, if it `exists`, whose tile starts at `first` of `COLUMNS`.
template <i64 COLUMNS, class Output>
DEVICE void emit_sums(const Output& output, Index row, bool exists, Count first, const f32 (&sums)[LANE_COLUMNS]) {
  if constexpr (LANE_RUN == 2 && COLUMNS % 4 == 0) {
    // Neighbours swap a pair, for stores that are twice as wide.
    const bool odd = lane_id() % 2;
    Pack<f32, 4> values;
    UNROLL for (int i = 0; i < 2; i++) {
      const f32 other = read_lane(odd ? sums[i] : sums[i + 2], lane_id() ^ 1);
      values.at[i] = odd ? other : sums[i], values.at[i + 2] = odd ? sums[i + 2] : other;
    }
    const Count column = first + sum_column(0) + (odd ? 6 : 0);
    if (exists && column < COLUMNS) emit(output, row, column, values);
  } else {
    constexpr int V = dividing(COLUMNS, LANE_RUN);
    UNROLL for (int at = 0; at < LANE_COLUMNS; at += V) {
      Count column = first + sum_column(at);
      Pack<f32, V> values;
      UNROLL for (int i = 0; i < V; i++) values.at[i] = sums[at + i];
      if (exists && column < COLUMNS) emit(output, row, column, values);
    }
  }
}

}  // namespace hw
