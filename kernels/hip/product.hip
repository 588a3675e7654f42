// Any matrix product or convolution, of any type, on either vendor's hardware.
//
// There are `BATCH` products of [M, K] by [N, K] transposed. A convolution is one for each group,
// with its windows as the rows of the left factor. Four waves share a tile of the result.

namespace hw {

// A wave's `ROWS` by `COLUMNS` blocks of sums, of factors whose zeros have these codes.
template <class Core, class Sum, int ROWS, int COLUMNS, int ZERO_A, int ZERO_B> struct Blocks {
  Sums<Sum> sums[ROWS][COLUMNS];
  // What the zeros add to them: each factor times a matrix that is full of the other's zero.
  Sums<Sum> by_row[ROWS], by_column[COLUMNS];

  template <class Fragment> static DEVICE Fragment full_of(int code) {
    return bit_cast<Fragment>(Pack<u32, sizeof(Fragment) / 4>::of(in_each_byte(code)));
  }

  template <int DEPTH, int PITCH, class T> DEVICE void add_product(const T* a, const T* b) {
    UNROLL for (int k = 0; k < DEPTH; k += Core::DEPTH) {
      typename Core::Left left[ROWS];
      UNROLL for (int i = 0; i < ROWS; i++) {
        left[i] = Core::template left<PITCH>(a + 16 * i * PITCH + k);
        if constexpr (ZERO_B != 0) Core::multiply(by_row[i], left[i], full_of<typename Core::Right>(ZERO_B));
      }
      UNROLL for (int j = 0; j < COLUMNS; j++) {
        auto right = Core::template right<PITCH>(b + 16 * j * PITCH + k);
        UNROLL for (int i = 0; i < ROWS; i++) Core::multiply(sums[i][j], left[i], right);
        if constexpr (ZERO_A != 0) Core::multiply(by_column[j], full_of<typename Core::Left>(ZERO_A), right);
      }
    }
  }

  // Turns sums of `terms` products of codes into those of the codes less their zeros.
  DEVICE void centre(Sum terms) {
    if constexpr (ZERO_A != 0 || ZERO_B != 0) UNROLL for (int at = 0; at < ROWS * COLUMNS * LANE_ROWS; at++) {
      const int h = at % LANE_ROWS, j = at / LANE_ROWS % COLUMNS, i = at / LANE_ROWS / COLUMNS;
      UNROLL for (int c = 0; c < LANE_COLUMNS; c++)
        sums[i][j].at[h][c] += terms * Sum(ZERO_A * ZERO_B) - by_row[i].at[h][0] - by_column[j].at[0][c];
    }
  }
};

// Finishes a wave's sums, which start at `m0` and `n0` of one of the batch's products.
//
// A load cannot pass a store, so each run of columns does its loads for every row first.
template <class L, class Sum, int ROWS, int COLUMNS>
DEVICE void finish_blocks(const L& layer, const Sums<Sum> (&sums)[ROWS][COLUMNS], Count batch, Count m0, Count n0) {
  constexpr int V = dividing(L::N, LANE_RUN), LINES = ROWS * LANE_ROWS;
  const Count first_row = L::CONVOLUTION ? 0 : batch * L::M, first_column = L::CONVOLUTION ? batch * L::N : 0;
  auto m = [=](int line) { return m0 + line / LANE_ROWS * 16 + sum_row(line % LANE_ROWS); };
  UNROLL for (int at = 0; at < COLUMNS * LANE_COLUMNS; at += V) {
    const Count n = n0 + at / LANE_COLUMNS * 16 + sum_column(at % LANE_COLUMNS);
    if (L::N % L::TILE_N && n >= L::N) continue;
    const Index column = first_column + n;
    const auto constants = layer.output.template constants<V>(column);
    decltype(layer.output.template operands<V>(0, 0)) operands[LINES];
    UNROLL for (int line = 0; line < LINES; line++)
      operands[line] = layer.output.template operands<V>(first_row + lesser<Count>(m(line), L::M - 1), column);
    UNROLL for (int line = 0; line < LINES; line++) {
      if (L::M % L::TILE_M && m(line) >= L::M) continue;
      Pack<Sum, V> values;
      UNROLL for (int i = 0; i < V; i++)
        values.at[i] = sums[line / LANE_ROWS][at / LANE_COLUMNS].at[line % LANE_ROWS][at % LANE_COLUMNS + i];
      layer.output.finish(constants, operands[line], first_row + m(line), column, values);
    }
  }
}

template <class L> DEVICE void product(const L& layer, u64* stamp) {
  typedef Ring<typename L::Factor> Sum;
  typedef typename L::Staged T;
  // The padding spreads a column over the banks.
  constexpr int PITCH = L::DEPTH + 16 / sizeof(T), WAVE_M = L::TILE_M * L::WAVES_N / 64, WAVE_N = L::TILE_N / L::WAVES_N / 16;
  constexpr Count TILES_M = divide_up(L::M, L::TILE_M), TILES_N = divide_up(L::N, L::TILE_N);
  constexpr Count TILES_K = divide_up(L::K, L::DEPTH);
  // Two tiles lie in shared memory. Any further stage is one more tile on its way to registers.
  constexpr int BUFFERS = lesser(L::STAGES, 2), SLOTS = L::STAGES - BUFFERS + 1;
  struct alignas(16) Stage { T a[L::TILE_M * PITCH], b[L::TILE_N * PITCH]; };
  SHARED Stage stages[lesser<Count>(BUFFERS, TILES_K)];

  const Count n0 = block_id() % TILES_N * L::TILE_N, m0 = block_id() / TILES_N % TILES_M * L::TILE_M;
  const Count batch = block_id() / TILES_N / TILES_M;
  const u32 wave_m = thread_id() / WAVE / L::WAVES_N * WAVE_M * 16, wave_n = thread_id() / WAVE % L::WAVES_N * WAVE_N * 16;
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
  Carrier<L, decltype(layer.a), typename L::SupplyA, L::TILE_M, SLOTS, ADVANCE_A, decltype(locate_a)> a(layer.a, locate_a);
  Carrier<L, decltype(layer.b), typename L::SupplyB, L::TILE_N, SLOTS, L::ADVANCE, decltype(locate_b)> b(layer.b, locate_b);
  auto fetch = [&](Count tile, int slot) { a.fetch(tile * L::DEPTH, slot), b.fetch(tile * L::DEPTH, slot); };

  Blocks<typename L::Core, Sum, WAVE_M, WAVE_N, decltype(a)::ZERO, decltype(b)::ZERO> blocks{};
  begin(stamp);
  if constexpr (L::PIPELINE) UNROLL for (int slot = 0; slot < SLOTS; slot++) fetch(slot, slot);
  ROLLED for (Count first = 0; first < TILES_K; first += SLOTS) {
    UNROLL for (int slot = 0; slot < SLOTS; slot++) {
      const Count tile = first + slot;
      if (TILES_K % SLOTS && tile == TILES_K) break;
      Stage& stage = stages[tile % BUFFERS];
      if constexpr (!L::PIPELINE) fetch(tile, slot);
      if constexpr (BUFFERS == 1) shared_barrier();
      a.template deliver<PITCH>(tile * L::DEPTH, slot, stage.a);
      b.template deliver<PITCH>(tile * L::DEPTH, slot, stage.b);
      shared_barrier();
      // Later tiles' loads are in flight while this one is multiplied. With several slots, loads
      // past the end are issued too, or the compiler could not count them and would wait for all.
      if (L::PIPELINE && (SLOTS > 1 || tile + 1 < TILES_K)) fetch(tile + SLOTS, slot);
      blocks.template add_product<L::DEPTH, PITCH>(stage.a + wave_m * PITCH, stage.b + wave_n * PITCH);
    }
  }
  blocks.centre(TILES_K * L::DEPTH);

  finish_blocks(layer, blocks.sums, batch, m0 + wave_m, n0 + wave_n);
}

}  // namespace hw
