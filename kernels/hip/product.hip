// Any matrix product or convolution, of any type, on either vendor's hardware.
//
// There are `BATCH` products of [M, K] by [N, K] transposed. A convolution is one for each group,
// with its windows as the rows of the left factor. Four waves share a tile of the result.

namespace hw {

// Reads a run of `V` elements at an offset in a matrix, or gives zeros if it is not `valid`.
struct Pointers {
  template <int V, class T, i64 STEP, int ALIGN, i64... AXES>
  static DEVICE Stored<T, V> load(const Matrix<T, STEP, ALIGN, AXES...>& matrix, Offset at, bool valid) {
    Stored<T, V> run{};
    if (valid) run = read<V, STEP, ALIGN>(matrix.data + at);
    return run;
  }
};

// One thread's part of a tile of a factor, on its way from global to shared memory.
//
// `locate(k0, row, column)` turns a row and a column of the tile at `k0` into the matrix's, and
// says whether they exist. With `ADVANCE`, each tile's offsets are the last one's plus a constant.
template <class L, class M, class Reader, int TILE_ROWS, bool ADVANCE, class Locate> struct Carrier {
  static constexpr int V = L::VECTOR, RUNS = L::DEPTH / V, TURNS = divide_up(TILE_ROWS * RUNS, L::THREADS);
  typedef Stored<typename M::Element, V> Run;
  const M& matrix;
  Locate locate;
  Count offsets[TURNS];
  Run held[TURNS];

  DEVICE Carrier(const M& matrix, Locate locate) : matrix(matrix), locate(locate) {
    if constexpr (ADVANCE) each([&](int turn, Index row, Index column) {
      locate(0, row, column);
      offsets[turn] = offset(row, column);
    });
  }

  // Neighbouring threads take elements that are neighbours in global memory.
  template <class Visit> static DEVICE void each(Visit visit) {
    auto step = [&](int turn) {
      u32 item = turn * L::THREADS + thread_id();
      if (TILE_ROWS * RUNS % L::THREADS && item >= TILE_ROWS * RUNS) return;
      if constexpr (M::ADJACENT) visit(turn, item / RUNS, item % RUNS * V);
      else visit(turn, item % TILE_ROWS, item / TILE_ROWS * V);
    };
    if constexpr (L::UNROLLED) {
      UNROLL for (int turn = 0; turn < TURNS; turn++) step(turn);
    } else {
      ROLLED for (int turn = 0; turn < TURNS; turn++) step(turn);
    }
  }

  DEVICE Offset offset(Index row, Index column) const { return matrix.address(row, column) - matrix.data; }

  DEVICE Run load(Count k0, int turn, Index row, Index column) {
    bool valid = locate(k0, row, column);
    Offset at = ADVANCE ? offsets[turn] : offset(row, column);
    if constexpr (ADVANCE) offsets[turn] += offset(0, L::DEPTH);
    return Reader::template load<V>(matrix, at, valid);
  }

  template <class T> static DEVICE void store(T* to, const Run& run) {
    if constexpr (same<T, typename M::Element> && same<T, typename L::Factor>) {
      write<1, V>(to, run);
    } else {
      Pack<Wide<typename L::Factor>, V> values;
      UNROLL for (int i = 0; i < V; i++) values.at[i] = rounded<typename L::Factor>(run[i]);
      write<1, V>(to, Stored<T, V>::of(values));
    }
  }

  // A rolled loop cannot index registers, so it leaves its loads to `deliver`.
  DEVICE void fetch(Count k0) {
    if constexpr (L::UNROLLED) each([&](int turn, u32 row, u32 column) { held[turn] = load(k0, turn, row, column); });
  }

  template <int PITCH, class T> DEVICE void deliver(Count k0, T* tile) {
    each([&](int turn, u32 row, u32 column) {
      if constexpr (L::UNROLLED) store(tile + row * PITCH + column, held[turn]);
      else store(tile + row * PITCH + column, load(k0, turn, row, column));
    });
  }
};

template <class L> DEVICE void product(const L& layer, u64* stamp) {
  typedef Ring<typename L::Factor> Sum;
  typedef typename L::Staged T;
  typedef typename L::Core Core;
  // The padding spreads a column over the banks.
  constexpr int PITCH = L::DEPTH + 16 / sizeof(T), WAVE_M = L::TILE_M / 32, WAVE_N = L::TILE_N / 32;
  constexpr Count TILES_M = divide_up(L::M, L::TILE_M), TILES_N = divide_up(L::N, L::TILE_N);
  struct alignas(16) Stage { T a[L::TILE_M * PITCH], b[L::TILE_N * PITCH]; };
  SHARED Stage stages[L::STAGES];

  const Count n0 = block_id() % TILES_N * L::TILE_N, m0 = block_id() / TILES_N % TILES_M * L::TILE_M;
  const Count batch = block_id() / TILES_N / TILES_M;
  const u32 wave_m = thread_id() / WAVE / 2 * WAVE_M * 16, wave_n = thread_id() / WAVE % 2 * WAVE_N * 16;
  auto locate_a = [=](Count k0, Index& row, Index& column) {
    Count m = m0 + row, k = k0 + column;
    bool inside = m < L::M && k < L::K;
    if constexpr (L::CONVOLUTION) {
      column = batch * L::CHANNELS + k % L::CHANNELS;
      return find_source<L>(m, k / L::CHANNELS, row) && inside;
    } else {
      row = batch * L::M + m, column = k;
      return inside;
    }
  };
  auto locate_b = [=](Count k0, Index& row, Index& column) {
    Count n = n0 + row, k = k0 + column;
    row = batch * L::N + n, column = k;
    return n < L::N && k < L::K;
  };
  constexpr bool ADVANCE_A = L::ADVANCE && !L::CONVOLUTION;
  Carrier<L, decltype(layer.a), typename L::ReadA, L::TILE_M, ADVANCE_A, decltype(locate_a)> a(layer.a, locate_a);
  Carrier<L, decltype(layer.b), typename L::ReadB, L::TILE_N, L::ADVANCE, decltype(locate_b)> b(layer.b, locate_b);

  Sums<Sum> sums[WAVE_M][WAVE_N] = {};
  begin(stamp);
  if constexpr (L::PIPELINE) a.fetch(0), b.fetch(0);
  ROLLED for (Count k0 = 0; k0 < L::K; k0 += L::DEPTH) {
    Stage& stage = stages[k0 / L::DEPTH % L::STAGES];
    if constexpr (!L::PIPELINE) a.fetch(k0), b.fetch(k0);
    if constexpr (L::STAGES == 1) barrier();
    a.template deliver<PITCH>(k0, stage.a);
    b.template deliver<PITCH>(k0, stage.b);
    barrier();
    // The next tile's loads are in flight while this one is multiplied.
    if (L::PIPELINE && k0 + L::DEPTH < L::K) a.fetch(k0 + L::DEPTH), b.fetch(k0 + L::DEPTH);
    UNROLL for (int k = 0; k < L::DEPTH; k += Core::DEPTH) {
      typename Core::Left left[WAVE_M];
      UNROLL for (int i = 0; i < WAVE_M; i++) left[i] = Core::template left<PITCH>(stage.a + (wave_m + 16 * i) * PITCH + k);
      UNROLL for (int j = 0; j < WAVE_N; j++) {
        auto right = Core::template right<PITCH>(stage.b + (wave_n + 16 * j) * PITCH + k);
        UNROLL for (int i = 0; i < WAVE_M; i++) Core::multiply(sums[i][j], left[i], right);
      }
    }
  }

  UNROLL for (int i = 0; i < WAVE_M; i++) {
    UNROLL for (int h = 0; h < LANE_ROWS; h++) {
      Count m = m0 + wave_m + 16 * i + sum_row(h);
      if (m >= L::M) continue;
      Index row = L::CONVOLUTION ? m : batch * L::M + m, shift = L::CONVOLUTION ? batch * L::N : 0;
      UNROLL for (int j = 0; j < WAVE_N; j++) emit_sums<L::N>(layer.output, row, n0 + wave_n + 16 * j, shift, sums[i][j].at[h]);
    }
  }
}

}  // namespace hw
