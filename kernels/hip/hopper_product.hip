// An `f16` product or convolution with constant weights, on Hopper.
//
// One thread feeds a ring of `STAGES` through the copy engine, and starts on the weights while the
// previous kernel still runs. `GROUPS` warpgroups multiply. Either a workgroup walks over many
// tiles, or a cluster of `SPLIT` shares one, each workgroup taking a part of K.
//
// The weights lie as [K / 64][N][64], swizzled already, so that a tile is one run of bytes. Within
// each 32 columns they are reordered, so that a thread's sums are eight adjacent outputs: a *unit*.

namespace hw {

template <class L> struct HopperProduct {
  static constexpr u32 ROW_BYTES = 128, A_BYTES = L::TILE_M * ROW_BYTES, STAGE_BYTES = A_BYTES + L::TILE_N * ROW_BYTES;
  static constexpr u32 WARPS = 4 * L::GROUPS, SLABS = L::TILE_M / 64 / L::GROUPS;
  static constexpr u32 BANDS = L::TILE_N / 32, LINES = 2 * SLABS, UNITS = BANDS * LINES;
  static constexpr u32 TILES_M = divide_up(L::M, L::TILE_M), TILES_N = divide_up(L::N, L::TILE_N), TILES = TILES_M * TILES_N;
  static constexpr u32 PADDED_N = divide_up(L::N, 32) * 32, TAP_BLOCKS = divide_up(L::CHANNELS, 64);
  static constexpr u32 WALKERS = L::BLOCKS / L::SPLIT;
  static constexpr bool RING_TURNS = divide_up(TILES, WALKERS) * divide_up(L::K_BLOCKS, L::SPLIT) > L::STAGES;
  // Each workgroup of a cluster finishes every `SPLIT`th of the warps' units.
  static constexpr u32 SLOTS = L::SPLIT > 1 ? divide_up(WARPS * UNITS, L::SPLIT) : 0, UNIT_BYTES = 32 * 32;
  static constexpr u32 INBOX = L::STAGES * STAGE_BYTES, GATES = INBOX + SLOTS * L::SPLIT * UNIT_BYTES;
  // A unit is finished in pieces if the rows do not divide into whole units.
  static constexpr int V = dividing(L::N, 8), PIECES = 8 / V;

  typedef Pack<f32, 8> Unit;
  typedef f32 Tile[SLABS][L::TILE_N / 2];

  const L& layer;
  const u8* memory;
  const u32 base = shared_address(memory);
  const u32 rank = block_id() % L::SPLIT, first_tile = block_id() / L::SPLIT;
  const u32 first_k = rank * L::K_BLOCKS / L::SPLIT, end_k = (rank + 1) * L::K_BLOCKS / L::SPLIT;
  // The shuffle tells the compiler that this is the same in every lane.
  const u32 warp = read_lane(thread_id() / WAVE, 0);

  DEVICE Gate filled(u32 stage) const { return {base + GATES + 8 * stage}; }
  DEVICE Gate drained(u32 stage) const { return filled(L::STAGES + stage); }
  DEVICE Gate delivered() const { return filled(2 * L::STAGES); }

  struct Cursor {
    u32 stage = 0, parity = 0;
    DEVICE void advance() {
      if (++stage == L::STAGES) stage = 0, parity ^= 1;
    }
  };

  DEVICE void create_gates() const {
    UNROLL for (u32 stage = 0; stage < L::STAGES; stage++) {
      filled(stage).create(1);
      if constexpr (RING_TURNS) drained(stage).create(WARPS);
    }
    if constexpr (L::SPLIT > 1) {
      delivered().create(1);
      delivered().expect((WARPS * UNITS + L::SPLIT - 1 - rank) / L::SPLIT * L::SPLIT * UNIT_BYTES);
    }
    publish_gates();
  }

  // Feeding the ring.

  static DEVICE u32 weight_bytes(u32 tile) {
    return lesser<u32>(L::TILE_N, PADDED_N - tile % TILES_N * L::TILE_N) * ROW_BYTES;
  }
  DEVICE const f16* weights(u32 tile, u32 k) const {
    return layer.weights + (Count(k) * PADDED_N + tile % TILES_N * L::TILE_N) * 64;
  }

  DEVICE void fetch_weights(u32 tile, u32 k, u32 stage) const {
    filled(stage).expect(A_BYTES + weight_bytes(tile));
    copy_bytes(base + stage * STAGE_BYTES + A_BYTES, weights(tile, k), weight_bytes(tile), filled(stage));
  }

  DEVICE void fetch_rows(const TensorMap& map, u32 tile, u32 k, u32 stage) const {
    u32 to = base + stage * STAGE_BYTES, m = tile / TILES_N * L::TILE_M;
    if constexpr (L::CONVOLUTION) {
      typedef typename L::H H;
      typedef typename L::W W;
      u32 tap = k / TAP_BLOCKS, line = m / W::OUTPUTS;
      copy_taps(to, map, k % TAP_BLOCKS * 64, W::source(m % W::OUTPUTS, 0), H::source(line % H::OUTPUTS, 0),
                line / H::OUTPUTS, tap % W::TAPS * W::DILATION, tap / W::TAPS * H::DILATION, filled(stage));
    } else {
      copy_rows(to, map, k * 64, m, filled(stage));
    }
  }

  DEVICE u32 head_start() const { return lesser<u32>(L::STAGES, end_k - first_k); }

  DEVICE void fetch_first_weights(const TensorMap& map) const {
    prefetch(map);
    for (u32 stage = 0; stage < head_start(); stage++) fetch_weights(first_tile, first_k + stage, stage);
    // The tiles that share these weights divide the rest between them.
    for (u32 k = first_k + head_start() + first_tile / TILES_N; k < end_k; k += TILES_M)
      prefetch(weights(first_tile, k), weight_bytes(first_tile));
  }

  DEVICE void feed(const TensorMap& map) const {
    Cursor at;
    UNROLL for (u32 stage = 0; stage < L::STAGES; stage++) {
      if (stage >= head_start()) break;
      fetch_rows(map, first_tile, first_k + stage, stage);
      at.advance();
    }
    if constexpr (!RING_TURNS && TILES == WALKERS) return;
    u32 k = first_k + head_start();
    ROLLED for (u32 tile = first_tile; tile < TILES; tile += WALKERS, k = first_k) {
      ROLLED for (; k < end_k; k++, at.advance()) {
        if constexpr (RING_TURNS) drained(at.stage).await(at.parity ^ 1);
        fetch_weights(tile, k, at.stage);
        fetch_rows(map, tile, k, at.stage);
      }
    }
  }

  // Multiplying.

  DEVICE void multiply_tile(Tile& sums, Cursor& at) const {
    constexpr int STEPS = lesser<int>(4, divide_up(L::CHANNELS, 16));
    auto release = [&](u32 stage) {
      if (RING_TURNS && lane_id() == 0) drained(stage).arrive();
    };
    u32 previous = 0;
    UNROLL for (u32 slab = 0; slab < SLABS; slab++) pin(sums[slab]);
    ROLLED for (u32 k = first_k; k < end_k; k++, previous = at.stage, at.advance()) {
      u32 stage = base + at.stage * STAGE_BYTES;
      u64 a = swizzled_rows(stage + warp / 4 * SLABS * 64 * ROW_BYTES), b = swizzled_rows(stage + A_BYTES);
      filled(at.stage).await(at.parity);
      start_products();
      // Descriptors count in 16 bytes.
      UNROLL for (int step = 0; step < STEPS; step++) {
        UNROLL for (u32 slab = 0; slab < SLABS; slab++) multiply(sums[slab], a + slab * 4 * ROW_BYTES + 2 * step, b + 2 * step);
      }
      group_products();
      if constexpr (RING_TURNS) {
        await_products<1>();
        if (k > first_k) release(previous);
      }
    }
    await_products<0>();
    release(previous);
    UNROLL for (u32 slab = 0; slab < SLABS; slab++) pin(sums[slab]);
  }

  // Finishing. Unit `u` of a warp is line `u % LINES` of band `u / LINES`.

  static DEVICE Unit unit(const Tile& sums, u32 u) {
    Unit values;
    UNROLL for (int i = 0; i < 8; i++) values.at[i] = sums[u % LINES / 2][u / LINES * 16 + i / 2 * 4 + u % 2 * 2 + i % 2];
    return values;
  }

  struct Place {
    Count row, column;
    DEVICE Place(u32 tile, u32 warp, u32 u)
        : row(Count(tile / TILES_N) * L::TILE_M + (warp / 4 * SLABS + u % LINES / 2) * 64 + warp % 4 * 16 + u % 2 * 8 + lane_id() / 4),
          column(tile % TILES_N * L::TILE_N + u / LINES * 32 + lane_id() % 4 * 8) {}
    // Loads from past the edge go to the edge instead, which takes no branch.
    DEVICE Index safe_row() const { return L::M % L::TILE_M ? lesser<Count>(row, L::M - 1) : row; }
    DEVICE Index safe_column(int piece) const {
      return L::N % L::TILE_N ? lesser<Count>(column + piece * V, L::N - V) : column + piece * V;
    }
    DEVICE bool inside(int piece) const {
      return (L::M % L::TILE_M == 0 || row < L::M) && (L::N % L::TILE_N == 0 || column + piece * V < L::N);
    }
  };

  typedef Pack<typename L::Output::template Constants<V>, PIECES> Constants;
  typedef Pack<typename L::Output::template Operands<V>, PIECES> Operands;

  DEVICE Constants constants(Place at) const {
    Constants pieces;
    UNROLL for (int p = 0; p < PIECES; p++) pieces.at[p] = layer.output.template constants<V>(at.safe_column(p));
    return pieces;
  }
  DEVICE Operands operands(Place at) const {
    Operands pieces;
    UNROLL for (int p = 0; p < PIECES; p++) pieces.at[p] = layer.output.template operands<V>(at.safe_row(), at.safe_column(p));
    return pieces;
  }
  DEVICE void finish(const Constants& constants, const Operands& operands, Place at, const Unit& unit) const {
    UNROLL for (int p = 0; p < PIECES; p++) {
      Pack<f32, V> values;
      UNROLL for (int i = 0; i < V; i++) values.at[i] = unit.at[p * V + i];
      if (at.inside(p)) layer.output.finish(constants.at[p], operands.at[p], at.row, at.column + p * V, values);
    }
  }

  // The epilogue's loads run as far ahead of its stores as the registers allow.
  DEVICE void walk(u64* stamp) const {
    Cursor at;
    if constexpr (TILES > WALKERS) begin(stamp);
    ROLLED for (u32 tile = first_tile; TILES == WALKERS || tile < TILES; tile += WALKERS) {
      Constants bands[BANDS];
      Operands units[UNITS];
      UNROLL for (u32 band = 0; band < L::BANDS_AHEAD; band++) bands[band] = constants({tile, warp, band * LINES});
      if constexpr (TILES == WALKERS) begin(stamp);
      UNROLL for (u32 u = 0; u < L::UNITS_AHEAD; u++) units[u] = operands({tile, warp, u});
      Tile sums = {};
      multiply_tile(sums, at);
      UNROLL for (u32 u = 0; u < UNITS; u++) {
        u32 band = u / LINES + L::BANDS_AHEAD, later = u + L::UNITS_AHEAD;
        if (u % LINES == 0 && band < BANDS) bands[band] = constants({tile, warp, band * LINES});
        if (later < UNITS) units[later] = operands({tile, warp, later});
        finish(bands[u / LINES], units[u], {tile, warp, u}, unit(sums, u));
      }
      if constexpr (TILES == WALKERS) break;
    }
  }

  // Every partial unit goes to the workgroup that finishes it, which adds them in order of rank.
  DEVICE void share(u64* stamp) const {
    constexpr u32 TURNS = divide_up(SLOTS, WARPS), HALF = UNIT_BYTES / 2;
    auto owned = [&](u32 turn) { return (turn * WARPS + warp) * L::SPLIT + rank; };
    auto place = [&](u32 turn) {
      u32 id = lesser(owned(turn), WARPS * UNITS - 1);
      return Place(first_tile, id / UNITS, id % UNITS);
    };
    Constants bands[TURNS];
    Operands units[TURNS];
    UNROLL for (u32 turn = 0; turn < TURNS; turn++) bands[turn] = constants(place(turn));
    begin(stamp);
    UNROLL for (u32 turn = 0; turn < TURNS; turn++) units[turn] = operands(place(turn));
    Cursor at;
    Tile sums = {};
    multiply_tile(sums, at);
    UNROLL for (u32 u = 0; u < UNITS; u++) {
      u32 id = warp * UNITS + u, owner = id % L::SPLIT, gate = in_workgroup(owner, delivered().address);
      u32 to = in_workgroup(owner, base + INBOX + (id / L::SPLIT * L::SPLIT + rank) * UNIT_BYTES + lane_id() * 16);
      Unit values = unit(sums, u);
      send(to, gate, values.at);
      send(to + HALF, gate, values.at + 4);
    }
    delivered().await_cluster();
    UNROLL for (u32 turn = 0; turn < TURNS; turn++) {
      if (owned(turn) >= WARPS * UNITS) break;
      const u8* parts = memory + INBOX + (turn * WARPS + warp) * L::SPLIT * UNIT_BYTES + lane_id() * 16;
      Unit total = {};
      UNROLL for (u32 half = 0; half < 2 * L::SPLIT; half++) {
        auto part = read<4, 1, 4>((const f32*)(parts + half * HALF));
        UNROLL for (int i = 0; i < 4; i++) total.at[half % 2 * 4 + i] += part[i];
      }
      finish(bands[turn], units[turn], place(turn), total);
    }
  }
};

template <class L> DEVICE void hopper_product(const L& layer, const TensorMap& map, u64* stamp) {
  extern SHARED __align__(1024) u8 ring[];
  const HopperProduct<L> product{layer, ring};
  if (product.warp == product.WARPS && elect()) {
    product.create_gates();
    product.fetch_first_weights(map);
  }
  barrier();
  if constexpr (L::SPLIT > 1) cluster_barrier();
  if (product.warp < product.WARPS) {
    if constexpr (L::SPLIT > 1) product.share(stamp);
    else product.walk(stamp);
  } else if (elect()) {
    begin(nullptr);
    product.feed(map);
  }
}

}  // namespace hw
