// Any matrix product or convolution, of any type, on either vendor's hardware.
//
// There are `BATCH` products of [M, K] by [N, K] transposed. A convolution is one for each group,
// with its windows as the rows of the left factor. Four waves share a tile of the result.

namespace hw {

// One thread's part of a tile of a factor, on its way from global to shared memory.
template <class L, class M, int TILE_ROWS, int V> struct Carrier {
  static constexpr int RUNS = L::DEPTH / V, TURNS = divide_up(TILE_ROWS * RUNS, L::THREADS);
  Stored<typename M::Element, V> held[TURNS];

  // Neighbouring threads take elements that are neighbours in global memory.
  template <class Visit> static DEVICE void each(Visit visit) {
    UNROLL for (int turn = 0; turn < TURNS; turn++) {
      u32 item = turn * L::THREADS + thread_id();
      if (TILE_ROWS * RUNS % L::THREADS && item >= TILE_ROWS * RUNS) break;
      if constexpr (M::ADJACENT) visit(turn, item / RUNS, item % RUNS * V);
      else visit(turn, item % TILE_ROWS, item / TILE_ROWS * V);
    }
  }

  // `locate` turns a row and a column of the tile into the matrix's, and says whether they exist.
  template <class Locate> DEVICE void fetch(const M& matrix, Locate locate) {
    each([&](int turn, Index row, Index column) {
      held[turn] = {};
      if (locate(row, column)) held[turn] = matrix.template load<V>(row, column);
    });
  }

  template <int PITCH, class T> DEVICE void deliver(T* tile) const {
    each([&](int turn, u32 row, u32 column) {
      if constexpr (same<T, typename M::Element> && same<T, typename L::Factor>) {
        write<1, V>(tile + row * PITCH + column, held[turn]);
      } else {
        Pack<Wide<typename L::Factor>, V> values;
        UNROLL for (int i = 0; i < V; i++) values.at[i] = rounded<typename L::Factor>(held[turn][i]);
        write<1, V>(tile + row * PITCH + column, Stored<T, V>::of(values));
      }
    });
  }
};

template <class L> DEVICE void product(const L& layer, u64* stamp) {
  typedef Ring<typename L::Factor> Sum;
  typedef Either<same<typename L::Factor, f16>, f16, Sum> T;
  // The padding spreads a column over the banks.
  constexpr int PITCH = L::DEPTH + 16 / sizeof(T), WAVE_M = L::TILE_M / 32, WAVE_N = L::TILE_N / 32;
  constexpr Count TILES_M = divide_up(L::M, L::TILE_M), TILES_N = divide_up(L::N, L::TILE_N);
  struct alignas(16) Stage { T a[L::TILE_M * PITCH], b[L::TILE_N * PITCH]; };
  SHARED Stage stages[L::STAGES];

  const Count n0 = block_id() % TILES_N * L::TILE_N, m0 = block_id() / TILES_N % TILES_M * L::TILE_M;
  const Count batch = block_id() / TILES_N / TILES_M;
  const u32 wave_m = thread_id() / WAVE / 2 * WAVE_M * 16, wave_n = thread_id() / WAVE % 2 * WAVE_N * 16;
  Carrier<L, decltype(layer.a), L::TILE_M, L::VECTOR> a;
  Carrier<L, decltype(layer.b), L::TILE_N, L::VECTOR> b;
  auto fetch = [&](Count k0) {
    a.fetch(layer.a, [&](Index& row, Index& column) {
      Count m = m0 + row, k = k0 + column;
      bool inside = m < L::M && k < L::K;
      if constexpr (L::CONVOLUTION) {
        column = batch * L::CHANNELS + k % L::CHANNELS;
        return find_source<L>(m, k / L::CHANNELS, row) && inside;
      } else {
        row = batch * L::M + m, column = k;
        return inside;
      }
    });
    b.fetch(layer.b, [&](Index& row, Index& column) {
      Count n = n0 + row, k = k0 + column;
      row = batch * L::N + n, column = k;
      return n < L::N && k < L::K;
    });
  };

  Sums<Sum> sums[WAVE_M][WAVE_N] = {};
  begin(stamp);
  fetch(0);
  ROLLED for (Count k0 = 0; k0 < L::K; k0 += L::DEPTH) {
    Stage& stage = stages[k0 / L::DEPTH % L::STAGES];
    if constexpr (L::STAGES == 1) barrier();
    a.template deliver<PITCH>(stage.a);
    b.template deliver<PITCH>(stage.b);
    barrier();
    if (k0 + L::DEPTH < L::K) fetch(k0 + L::DEPTH);
    UNROLL for (int k = 0; k < L::DEPTH; k += Atom<T>::DEPTH) {
      typename Atom<T>::Left left[WAVE_M];
      UNROLL for (int i = 0; i < WAVE_M; i++) left[i] = Atom<T>::template left<PITCH>(stage.a + (wave_m + 16 * i) * PITCH + k);
      UNROLL for (int j = 0; j < WAVE_N; j++) {
        auto right = Atom<T>::template right<PITCH>(stage.b + (wave_n + 16 * j) * PITCH + k);
        UNROLL for (int i = 0; i < WAVE_M; i++) Atom<T>::multiply(sums[i][j], left[i], right);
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
