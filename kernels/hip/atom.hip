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

// `amd.hip` has the matrix cores of AMD.
template <class T> struct Atom : LaneByLane<T> {};

#ifndef __AMDGCN__

template <> struct Atom<f16> {
  static constexpr int DEPTH = 16;
  typedef Pack<u32, 4> Left;
  typedef Pack<u32, 4> Right;

#define LOAD_MATRICES(modifier, row, column)                                          \
  Pack<u32, 4> x;                                                                     \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(x.at[0]), "=r"(x.at[1]), "=r"(x.at[2]), "=r"(x.at[3])           \
               : "r"(shared_address(tile + (row) * PITCH + (column))) : "memory");    \
  return x;

  template <int PITCH> static DEVICE Left left(const f16* tile) {
    LOAD_MATRICES("", lane_id() % 16, lane_id() / 16 * 8)
  }
  template <int PITCH> static DEVICE Right right(const f16* tile) {
    LOAD_MATRICES("", lane_id() % 8 + lane_id() / 16 * 8, lane_id() / 8 % 2 * 8)
  }
  // From a tile with the summed dimension down its columns.
  template <int PITCH> static DEVICE Right right_transposed(const f16* tile) {
    LOAD_MATRICES(".trans", lane_id() % 16, lane_id() / 16 * 8)
  }
  static DEVICE Left left(const Sums<f32>& sums) {
    Left a;
    UNROLL for (int i = 0; i < 4; i++) a.at[i] = pair_to_f16(sums.at[i % 2][i / 2 * 2], sums.at[i % 2][i / 2 * 2 + 1]);
    return a;
  }
  static DEVICE void multiply(Sums<f32>& sums, const Left& a, const Right& b) {
    UNROLL for (int i = 0; i < 4; i += 2)
      asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
          " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
          : "+f"(sums.at[0][i]), "+f"(sums.at[0][i + 1]), "+f"(sums.at[1][i]), "+f"(sums.at[1][i + 1])
          : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b.at[i]), "r"(b.at[i + 1]));
  }
};

#endif

// Finishes one of a lane's rows of sums, whose tile starts at `first` of a product's `COLUMNS`.
// They start at column `shift` of the output.
template <i64 COLUMNS, class Output, class T>
DEVICE void emit_sums(const Output& output, Index row, Count first, Index shift, const T (&sums)[LANE_COLUMNS]) {
  constexpr int V = dividing(COLUMNS, LANE_RUN);
  UNROLL for (int at = 0; at < LANE_COLUMNS; at += V) {
    Count column = first + sum_column(at);
    Pack<T, V> values;
    UNROLL for (int i = 0; i < V; i++) values.at[i] = sums[at + i];
    if (column < COLUMNS) emit(output, row, shift + column, values);
  }
}

}  // namespace hw
