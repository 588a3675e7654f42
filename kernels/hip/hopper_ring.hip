// The main loop of Hopper's product: one thread feeds a ring of `STAGES` through the copy engine,
// and `GROUPS` warpgroups multiply. The weights start to come while the previous kernel still runs.
//
// K is walked in *turns* of 128 bytes. The weights lie as [K / 128 bytes][N][128 bytes], swizzled
// already, so that a tile is one run of memory. Those of `f32` have two `PLANES` to a turn, the high
// and the low parts. The rows come from `First`, and after `First::TURNS` from `Second`, if two
// products were joined.
//
// With `SHIFTS` above 1, a turn fetches a line of the image once for all the window's horizontal
// taps. The rows are then `PITCH` to a line, padding included, and some of them are no output.

namespace hw {

template <class L> struct HopperRing {
  typedef typename L::First First;
  typedef typename L::Second Second;
  typedef typename L::Sum Sum;
  static constexpr u32 SHIFT_BYTES = First::W::DILATION * ROW_BYTES, FETCHED_BYTES = L::TILE_M * ROW_BYTES + (L::SHIFTS - 1) * SHIFT_BYTES;
  static constexpr u32 A_BYTES = divide_up(FETCHED_BYTES, 1024) * 1024, B_BYTES = L::TILE_N * ROW_BYTES;
  static constexpr u32 PLANES = L::TERMS == 3 ? 2 : 1, B_TILES = L::SHIFTS * PLANES;
  static constexpr u32 STAGE_BYTES = A_BYTES + B_TILES * B_BYTES, RING_BYTES = L::STAGES * STAGE_BYTES;
  // A tile of under 64 rows is multiplied with whatever follows it, which its last warps ignore.
  static constexpr u32 WARPS = 4 * L::GROUPS, SLABS = divide_up(L::TILE_M, 64 * L::GROUPS);
  static constexpr u32 TILES_M = divide_up(L::M, L::TILE_M), TILES_N = divide_up(L::N, L::TILE_N), TILES = TILES_M * TILES_N;
  static constexpr u32 BAND = 4 * L::UNIT, PADDED_N = divide_up(L::N, BAND) * BAND, WALKERS = L::BLOCKS / L::SPLIT;
  static constexpr bool REFILLS = divide_up(TILES, WALKERS) * divide_up(L::TURNS, L::SPLIT) > L::STAGES;
  // A workgroup whose tiles all have the same columns may never need to fetch their weights again.
  static constexpr bool SAME_COLUMNS = WALKERS % TILES_N == 0, KEEPS_WEIGHTS = SAME_COLUMNS && L::SPLIT == 1 && L::STAGES % L::TURNS == 0;

  typedef Sum Tile[SLABS][L::TILE_N / 2];

  const L& layer;
  u8* const memory;
  const u32 base = shared_address(memory), warp = warp_id();
  const u32 rank = block_id() % L::SPLIT, first_tile = block_id() / L::SPLIT;
  const u32 first_turn = rank * L::TURNS / L::SPLIT, end_turn = (rank + 1) * L::TURNS / L::SPLIT;

  DEVICE Gate filled(u32 stage) const { return {base + L::GATES + 8 * stage}; }
  DEVICE Gate drained(u32 stage) const { return filled(L::STAGES + stage); }

  struct Cursor {
    u32 stage = 0, parity = 0;
    DEVICE void advance() {
      if (++stage == L::STAGES) stage = 0, parity ^= 1;
    }
  };

  DEVICE void create_gates() const {
    UNROLL for (u32 stage = 0; stage < L::STAGES; stage++) {
      filled(stage).create(1);
      if constexpr (REFILLS) drained(stage).create(WARPS);
    }
  }

  // A walk from the last row starts with what the previous layer left in the cache.
  static DEVICE Count first_row(u32 tile) { return Count(L::BACKWARDS ? TILES_M - 1 - tile / TILES_N : tile / TILES_N) * L::TILE_M; }
  static DEVICE u32 first_column(u32 tile) { return tile % TILES_N * L::TILE_N; }

  static DEVICE u32 weight_bytes(u32 tile) { return lesser<u32>(L::TILE_N, PADDED_N - first_column(tile)) * ROW_BYTES; }
  DEVICE const u8* weights(u32 tile, u32 turn, u32 part) const {
    u32 block = L::SHIFTS == 1 ? turn : (turn / First::TAP_TURNS * L::SHIFTS + part / PLANES) * First::TAP_TURNS + turn % First::TAP_TURNS;
    return layer.weights + (u64(block * PLANES + part % PLANES) * PADDED_N + first_column(tile)) * ROW_BYTES;
  }

  DEVICE void fetch_weights(u32 tile, u32 turn, u32 stage) const {
    filled(stage).expect(FETCHED_BYTES + B_TILES * weight_bytes(tile));
    UNROLL for (u32 part = 0; part < B_TILES; part++)
      copy_bytes<TILES == WALKERS>(base + stage * STAGE_BYTES + A_BYTES + part * B_BYTES, weights(tile, turn, part), weight_bytes(tile), filled(stage));
  }

  template <class Source> DEVICE void fetch_from(const TensorMap& map, u32 row, u32 turn, u32 stage) const {
    typedef typename Source::H H;
    typedef typename Source::W W;
    // The copy engine counts in pairs of bytes, whatever the type.
    constexpr u32 DEPTH = ROW_BYTES / 2, ACROSS = W::TAPS / L::SHIFTS;
    u32 to = base + stage * STAGE_BYTES, tap = turn / Source::TAP_TURNS, line = row / Source::PITCH;
    if constexpr (Source::WINDOWS) {
      copy_taps(to, map, turn % Source::TAP_TURNS * DEPTH, W::source(row % Source::PITCH, 0), H::source(line % H::OUTPUTS, 0),
                line / H::OUTPUTS, tap % ACROSS * W::DILATION, tap / ACROSS * H::DILATION, filled(stage));
    } else {
      copy_rows(to, map, turn * DEPTH, row, filled(stage));
    }
  }

  DEVICE void fetch_rows(const TensorMap& first, const TensorMap& second, u32 tile, u32 turn, u32 stage) const {
    if (L::TURNS == First::TURNS || turn < First::TURNS) fetch_from<First>(first, first_row(tile), turn, stage);
    else fetch_from<Second>(second, first_row(tile), turn - First::TURNS, stage);
  }

  DEVICE u32 head_start() const { return lesser<u32>(L::STAGES, end_turn - first_turn); }

  DEVICE void fetch_first_weights() const {
    for (u32 stage = 0; stage < head_start(); stage++) fetch_weights(first_tile, first_turn + stage, stage);
  }

  // Brings the rest of the weights from memory to the cache. The tiles that share them divide them.
  DEVICE void warm_cache() const {
    for (u32 turn = first_turn + head_start() + first_tile / TILES_N; turn < end_turn; turn += TILES_M) {
      UNROLL for (u32 part = 0; part < B_TILES; part++) prefetch(weights(first_tile, turn, part), weight_bytes(first_tile));
    }
  }

  DEVICE void feed(const TensorMap& first, const TensorMap& second) const {
    Cursor at;
    UNROLL for (u32 stage = 0; stage < L::STAGES; stage++) {
      if (stage >= head_start()) break;
      fetch_rows(first, second, first_tile, first_turn + stage, stage);
      at.advance();
    }
    if constexpr (!REFILLS && TILES == WALKERS) return;
    u32 turn = first_turn + head_start();
    bool lapped = false;
    ROLLED for (u32 tile = first_tile; tile < TILES; tile += WALKERS, turn = first_turn) {
      ROLLED for (; turn < end_turn; turn++, at.advance()) {
        lapped |= at.parity;
        if constexpr (REFILLS) drained(at.stage).await(at.parity ^ 1);
        if (KEEPS_WEIGHTS && lapped) filled(at.stage).expect(FETCHED_BYTES);
        else fetch_weights(tile, turn, at.stage);
        fetch_rows(first, second, tile, turn, at.stage);
      }
    }
  }

  static DEVICE void pin_all(Tile& sums) {
    UNROLL for (u32 slab = 0; slab < SLABS; slab++) pin(sums[slab]);
  }

  DEVICE void release(u32 stage) const {
    if (REFILLS && lane_id() == 0) drained(stage).arrive();
  }

  // Does `between(i)` after each of the first `SPREAD` turns starts, and `meanwhile` as the last ends.
  template <u32 SPREAD, class Between, class Meanwhile>
  DEVICE void multiply(Tile& sums, Cursor& at, Between between, Meanwhile meanwhile) const {
    // A short loop that runs once is faster written out.
    constexpr u32 LEAST = L::TURNS / L::SPLIT, WRITTEN = TILES == WALKERS && LEAST <= 16 ? LEAST : SPREAD;
    const Factor rows = Factor::swizzled(base + warp / 4 * SLABS * 64 * ROW_BYTES), columns = Factor::swizzled(base + A_BYTES);
    u32 previous = 0;
    auto take_turn = [&](u32 turn) {
      Factor a = rows + at.stage * STAGE_BYTES, b = columns + at.stage * STAGE_BYTES;
      filled(at.stage).await(at.parity);
      start_products();
      UNROLL for (u32 part = 0; part < L::SHIFTS * L::STEPS; part++) {
        u32 shift = part / L::STEPS, step = part % L::STEPS * STEP_BYTES;
        UNROLL for (u32 slab = 0; slab < SLABS; slab++)
          L::multiply(sums[slab], a + (slab * 64 * ROW_BYTES + shift * SHIFT_BYTES + step), b + (shift * B_BYTES + step));
      }
      group_products();
      if constexpr (REFILLS) {
        await_products<1>();
        if (turn > 0) release(previous);
      }
      previous = at.stage;
      at.advance();
    };
    pin_all(sums);
    UNROLL for (u32 turn = 0; turn < WRITTEN; turn++) {
      take_turn(turn);
      if (turn < SPREAD) between(turn);
    }
    if constexpr (WRITTEN * L::SPLIT < L::TURNS) {
      ROLLED for (u32 turn = WRITTEN; turn < end_turn - first_turn; turn++) take_turn(turn);
    }
    meanwhile();
    await_products<0>();
    release(previous);
    pin_all(sums);
  }
};

}  // namespace hw
