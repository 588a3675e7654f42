// A product or convolution on `mma.sync`, through a ring of stages in shared memory.
//
// `SLICES` warps share each part of the tile, and divide a stage's depth between them.

namespace hw {

// A warp's part of the tile.
template <class L> struct WarpTile {
  static constexpr u32 ROWS = L::TILE_M / L::WARPS_M / 16, COLUMNS = L::TILE_N / L::WARPS_N / 16, STEPS = L::DEPTH / 32 / L::SLICES;
  typedef Swizzled<L, L::TILE_M> Tile;
  const u32 warp = thread_id() / WAVE, slice = warp / (L::WARPS_M * L::WARPS_N);
  const u32 row = warp % L::WARPS_M * ROWS * 16, column = warp / L::WARPS_M % L::WARPS_N * COLUMNS * 16;
  Block<L> blocks[ROWS][2 * COLUMNS];

  // 16 columns over one step.
  DEVICE Pack<u32, 4> right(const u8* tile, u32 j, u32 step) const {
    constexpr u32 SIZE = sizeof(typename L::Right), PITCH = (L::TILE_N + 8) * SIZE;
    if constexpr (!L::TRANSPOSED) {
      const u32 first = Tile::place(column + lane_id() % 8 + lane_id() / 16 * 8, 2 * slice * STEPS + lane_id() / 8 % 2);
      return load_matrices(shared_address(tile) + (first ^ 32 * step) + 16 * j * L::DEPTH);
    } else if constexpr (SIZE == 2) {
      const u32 line = 16 * (slice * STEPS + step) + lane_id() % 16;
      return load_matrices<true>(shared_address(tile) + line * PITCH + (column + 16 * j) * SIZE + lane_id() / 16 * 16);
    } else {
      const u32* first = (const u32*)(tile + (8 * (slice * STEPS + step) + lane_id() % 4) * PITCH) + column + 16 * j + lane_id() / 4;
      return {{first[0], first[PITCH], first[8], first[PITCH + 8]}};
    }
  }

  // Runs `meanwhile` first, or else each of its parts between two products.
  template <class Meanwhile> DEVICE void multiply(const u8* stage, Meanwhile meanwhile) {
    // A short turn mostly waits for its copies, and Turing's loads must be back by its end.
    constexpr bool SPREADS = __CUDA_ARCH__ >= 800 && STEPS * ROWS * COLUMNS * L::TERMS > 16;
    if (!SPREADS) meanwhile(WHOLE);
    const u32 first = Tile::place(row + lane_id() % 16, 2 * slice * STEPS + lane_id() / 16);
    UNROLL for (u32 step = 0; step < STEPS; step++) {
      Pack<u32, 4> a[ROWS];
      UNROLL for (u32 i = 0; i < ROWS; i++) a[i] = load_matrices(shared_address(stage) + (first ^ 32 * step) + 16 * i * L::DEPTH);
      UNROLL for (u32 j = 0; j < COLUMNS; j++) {
        const Pack<u32, 4> b = right(stage + Tile::BYTES, j, step);
        UNROLL for (u32 i = 0; i < ROWS; i++) {
          blocks[i][2 * j].add_step(a[i], b.at[0], b.at[1]);
          blocks[i][2 * j + 1].add_step(a[i], b.at[2], b.at[3]);
        }
        if (SPREADS) meanwhile(Part{step * COLUMNS + j, STEPS * COLUMNS});
      }
    }
  }
};

// Works out what normalises each row of a tile, with four lanes to a row.
template <class L> struct Normaliser {
  static constexpr u32 DOWN = L::THREADS / 4, TURNS = L::NORMED ? divide_up(L::TILE_M, DOWN) : 0;
  // Where they are few, the parts wait in registers while the sums are made.
  static constexpr bool WAITS = TURNS == 1;
  Parts<L> parts[TURNS + !L::NORMED];

  static DEVICE u32 row(u32 turn) { return turn * DOWN + thread_id() / 4; }
  template <class Locate> DEVICE void fetch(const L& layer, Locate locate) {
    UNROLL for (u32 turn = 0; turn < TURNS; turn++) parts[turn].fetch(layer, locate(lesser<u32>(row(turn), L::TILE_M - 1)).row);
  }
  DEVICE void leave(Moments* moments) const {
    UNROLL for (u32 turn = 0; turn < TURNS; turn++) {
      const Moments found = parts[turn].moments();
      if (row(turn) < L::TILE_M && quad_lane() == 0) moments[row(turn)] = found;
    }
  }
};

template <class L> DEVICE void mma_product(const L& layer, u64* stamp) {
  typedef Feeds<L, typename L::First, 0> First;
  typedef Feeds<L, typename L::Second, First::END> Second;
  constexpr u32 TURNS = L::JOINED ? Second::END : First::END, AHEAD = TURNS <= L::STAGES ? TURNS : L::STAGES - 1, STAGE = First::BYTES;
  // The stages that get their weights before the last kernel ends.
  constexpr u32 EARLY = !L::WEIGHTS ? 0 : STARTS_EARLY ? AHEAD : 1;
  constexpr Count TILES_M = divide_up(L::M, L::TILE_M), TILES_N = divide_up(L::N, L::TILE_N);
  extern SHARED __align__(128) u8 ring[];
  Moments* moments = (Moments*)(ring + L::RING_BYTES);
  const u32 base = shared_address(ring);

  // Workgroups that run together share the larger factor.
  const Count tile = block_id() % (TILES_M * TILES_N), batch = L::BATCH > 1 ? block_id() / (TILES_M * TILES_N) : 0;
  const Count m0 = (L::M < L::N ? tile % TILES_M : tile / TILES_N) * L::TILE_M, n0 = (L::M < L::N ? tile / TILES_M : tile % TILES_N) * L::TILE_N;
  const Count first_row = L::GROUPED ? 0 : batch * L::M, first_column = L::GROUPED ? batch * L::N : 0;
  First first(layer.first, batch, first_row, m0, n0);
  Second second(layer.other(), batch, first_row, m0, n0);
  auto both = [&](auto visit) {
    visit(first);
    if constexpr (L::JOINED) visit(second);
  };
  auto fill = [&](u32 turn, bool lefts, bool rights) {
    both([&](auto& feeds) { feeds.aim(turn, lefts, rights), feeds.start(base + turn * STAGE, WHOLE), feeds.land(base + turn * STAGE); });
  };
  auto locate = [=](u32 row) { return Line{Index(first_row + lesser<Count>(m0 + row, L::M - 1)), L::M % L::TILE_M == 0 || m0 + row < L::M}; };
  Finisher<L, L::TILE_M, L::TILE_N, L::SLICES> finisher{layer, (typename L::Sum*)ring};
  finisher.column = first_column + n0 + 8 * finisher.unit(), finisher.end = first_column + L::N;

  UNROLL for (u32 turn = 0; turn < EARLY; turn++) fill(turn, false, true);
  if (finisher.EARLY) finisher.fetch_constants();
  begin<L::ADMITS>(stamp);
  UNROLL for (u32 turn = 0; turn < AHEAD; turn++) fill(turn, true, turn >= EARLY), group_copies();
  if (finisher.EARLY) finisher.fetch_operands(locate, 0);
  Preparer<L> preparer;
  preparer.fetch(layer, locate, 0);
  Normaliser<L> normaliser;
  normaliser.fetch(layer, locate);
  layer.ahead.template warm<L>();
  if (!normaliser.WAITS) normaliser.leave(moments);

  WarpTile<L> warp;
  u32 full = 0, empty = AHEAD * STAGE;
  ROLLED for (u32 turn = 0; turn < TURNS; turn++) {
    both([&](auto& feeds) { feeds.aim(turn + AHEAD, TURNS > AHEAD, TURNS > AHEAD); });
    await_copies<AHEAD - 1>();
    preparer.apply(layer, ring + full, turn);
    if (turn + 1 < TURNS) preparer.fetch(layer, locate, turn + 1);
    barrier();
    warp.multiply(ring + full, [&](Part part) { both([&](auto& feeds) { feeds.start(base + empty, part); }); });
    group_copies();
    both([&](auto& feeds) { feeds.land(base + empty); });
    empty = full, full = full + STAGE == L::STAGES * STAGE ? 0 : full + STAGE;
  }
  if (normaliser.WAITS) normaliser.leave(moments);
  barrier();
  UNROLL for (u32 i = 0; i < warp.ROWS; i++) {
    UNROLL for (u32 j = 0; j < 2 * warp.COLUMNS; j++) finisher.leave(warp.slice, warp.row + 16 * i, warp.column + 8 * j, warp.blocks[i][j]);
  }
  finisher.finish(locate, moments);
}

}  // namespace hw
