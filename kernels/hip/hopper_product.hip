// A product or convolution with constant weights, on Hopper. Either a workgroup walks over many
// tiles, or a cluster of `SPLIT` shares one, each workgroup taking a part of K.

namespace hw {

template <class L> struct HopperProduct : HopperRing<L> {
  typedef HopperRing<L> Base;
  using Base::layer, Base::memory, Base::base, Base::warp, Base::rank, Base::first_tile;
  using Base::WARPS, Base::SLABS, Base::TILES, Base::WALKERS, Base::BAND;
  using typename Base::Cursor, typename Base::First, typename Base::Sum, typename Base::Tile;
  // Unit `u` of a warp is line `u % LINES` of band `u / LINES`.
  static constexpr u32 BANDS = L::TILE_N / BAND, LINES = 2 * SLABS, UNITS = BANDS * LINES;
  static constexpr u32 BUSY_WARPS = lesser<u32>(WARPS, L::TILE_M / 16), ALL_UNITS = BUSY_WARPS * UNITS, UNIT_BYTES = 32 * 32;
  // A unit is finished in pieces if the rows do not divide into whole units.
  static constexpr int U = L::UNIT, V = dividing(L::N, U), PIECES = U / V;

  typedef Pack<typename L::Output::template Constants<V>, PIECES> Constants;
  typedef Pack<typename L::Output::template Operands<V>, PIECES> Operands;

  // Loads from past the edge go to the edge instead, which takes no branch.
  struct Place {
    Count row, column;
    bool inside;
    DEVICE Place(u32 tile, u32 warp, u32 u) : column(Base::first_column(tile) + u / LINES * BAND + unit_index() * U) {
      row = Base::first_row(tile) + (warp / 4 * SLABS + u % LINES / 2) * 64 + unit_row(warp, u % 2);
      inside = L::M % L::TILE_M == 0 || row < L::M;
      if (!inside) row = L::M - 1;
      if constexpr (L::SHIFTS > 1) {
        constexpr Count WIDTH = First::W::OUTPUTS;
        inside &= row % First::PITCH < WIDTH;
        row = row / First::PITCH * WIDTH + lesser<Count>(row % First::PITCH, WIDTH - 1);
      }
    }
  };

  static DEVICE Index safe(Count column) { return L::N % L::TILE_N ? lesser<Count>(column, L::N - V) : column; }

  DEVICE Constants constants(Count column) const {
    Constants pieces;
    UNROLL for (int p = 0; p < PIECES; p++) pieces.at[p] = layer.output.template constants<V>(safe(column + p * V));
    return pieces;
  }
  DEVICE Operands operands(Place at) const {
    Operands pieces;
    UNROLL for (int p = 0; p < PIECES; p++) pieces.at[p] = layer.output.template operands<V>(at.row, safe(at.column + p * V));
    return pieces;
  }

  DEVICE void finish(const Constants& constants, const Operands& operands, Moments moments, Place at, const Pack<Sum, U>& unit,
                     Measure& measure) const {
    UNROLL for (int p = 0; p < PIECES; p++) {
      Pack<Sum, V> values;
      UNROLL for (int i = 0; i < V; i++) values.at[i] = unit.at[p * V + i];
      auto results = layer.output.results(constants.at[p], operands.at[p], values, moments);
      bool exists = L::N % L::TILE_N == 0 || at.column + p * V < L::N;
      if (at.inside && exists) layer.output.store(at.row, at.column + p * V, results);
      if constexpr (L::MEASURED) {
        if (exists) measure.take(results);
      }
    }
  }

  // A part of a row is `COLUMNS` wide.
  template <u32 COLUMNS> DEVICE void leave(const Measure& measure, Place at) const {
    if constexpr (L::MEASURED)
      measure.leave(layer.own_sums + 2 * (at.row * u32(divide_up(L::N, COLUMNS)) + at.column / COLUMNS), at.inside && at.column / COLUMNS * COLUMNS < L::N);
  }

  DEVICE void start(u64* stamp) const {
    Prologue<L>(*this).stock_constants();
    begin(stamp);
    Prologue<L>(*this).stock_operands();
  }

  template <u32 SPREAD, class Between, class Meanwhile>
  DEVICE void sum(Tile& sums, Cursor& at, u32 tile, Between between, Meanwhile meanwhile) const {
    if constexpr (L::TERMS == 0) this->template multiply<SPREAD>(sums, at, between, meanwhile);
    else Fragments<L>{*this, tile}.multiply(sums, at), meanwhile();
  }

  static DEVICE Pack<Sum, U> unit_of(const Tile& sums, u32 u) { return unit<U>(sums[u % LINES / 2], u / LINES, u % 2); }

  // Each lane fetches the constants of one unit, and lends them to its warp through shared memory.
  // The other operands' loads run as far ahead of the stores as the registers allow.
  DEVICE void walk(u64* stamp) const {
    struct alignas(16) Shelved { Constants constants; };
    static_assert(!L::SHELF || Base::RING_BYTES + WARPS * 4 * BANDS * sizeof(Shelved) <= L::PANTRY, "the shelf has room");
    Shelved* shelf = (Shelved*)(memory + Base::RING_BYTES) + warp * 4 * BANDS;
    auto shelve = [&](u32 tile) {
      __syncwarp();
      if (L::SHELF && lane_id() < 4 * BANDS) shelf[lane_id()] = {constants(Base::first_column(tile) + lane_id() * U)};
      __syncwarp();
    };
    // Too many loads at once would hold up the first products.
    constexpr bool CROWDED = L::TERMS == 0 && sizeof(Operands) > PIECES && L::UNITS_AHEAD * WARPS > 24 && L::TURNS >= 4;
    constexpr u32 SPREAD = CROWDED ? lesser<u32>(L::TURNS - 1, 8) : 0;
    const u32 own_warp = warp % BUSY_WARPS;
    Cursor at;
    if constexpr (Base::SAME_COLUMNS) shelve(first_tile);
    start(stamp);
    ROLLED for (u32 tile = first_tile; TILES == WALKERS || tile < TILES; tile += WALKERS) {
      Operands units[UNITS];
      Parts<L> parts[LINES];
      Moments lines[LINES];
      UNROLL for (u32 line = 0; line < LINES; line++) parts[line].fetch(layer, Place(tile, own_warp, line).row);
      auto load_ahead = [&](u32 batch) {
        UNROLL for (u32 u = 0; u < L::UNITS_AHEAD; u++)
          if (SPREAD == 0 || u * SPREAD / L::UNITS_AHEAD == batch) units[u] = operands({tile, own_warp, u});
      };
      if constexpr (SPREAD == 0) load_ahead(0);
      if constexpr (!Base::SAME_COLUMNS) shelve(tile);
      Tile sums = {};
      sum<SPREAD>(sums, at, tile, load_ahead, [&] {
        UNROLL for (u32 line = 0; line < LINES; line++) lines[line] = parts[line].moments();
      });
      if (BUSY_WARPS == WARPS || warp < BUSY_WARPS) {
        Constants band;
        Measure measures[LINES];
        UNROLL for (u32 u = 0; u < UNITS; u++) {
          if (L::SHELF && u % LINES == 0) band = shelf[u / LINES * 4 + unit_index()].constants;
          if (u + L::UNITS_AHEAD < UNITS) units[u + L::UNITS_AHEAD] = operands({tile, own_warp, u + L::UNITS_AHEAD});
          finish(band, units[u], lines[u % LINES], {tile, own_warp, u}, unit_of(sums, u), measures[u % LINES]);
        }
        UNROLL for (u32 line = 0; line < LINES; line++) leave<L::TILE_N>(measures[line], {tile, own_warp, line});
      }
      if constexpr (TILES == WALKERS) break;
    }
  }

  DEVICE Gate delivered() const { return this->filled(2 * L::STAGES); }

  DEVICE void expect_sums() const {
    delivered().create(1);
    delivered().expect((ALL_UNITS + L::SPLIT - 1 - rank) / L::SPLIT * L::SPLIT * UNIT_BYTES);
  }

  // Each workgroup finishes every `SPLIT`th unit. The others send it their parts of those, which
  // it adds in order of rank.
  DEVICE void share(u64* stamp) const {
    static_assert(U == 8, "a unit is sent in two halves");
    constexpr u32 TURNS = divide_up(ALL_UNITS, L::SPLIT * WARPS), HALF = UNIT_BYTES / 2;
    auto owned = [&](u32 turn) { return (turn * WARPS + warp) * L::SPLIT + rank; };
    auto place = [&](u32 turn) {
      u32 id = lesser(owned(turn), ALL_UNITS - 1);
      return Place(first_tile, id / UNITS, id % UNITS);
    };
    Constants bands[TURNS];
    Operands units[TURNS];
    Parts<L> parts[TURNS];
    Moments lines[TURNS];
    UNROLL for (u32 turn = 0; turn < TURNS; turn++) bands[turn] = constants(place(turn).column);
    start(stamp);
    UNROLL for (u32 turn = 0; turn < TURNS; turn++) units[turn] = operands(place(turn));
    UNROLL for (u32 turn = 0; turn < TURNS; turn++) parts[turn].fetch(layer, place(turn).row);
    Cursor at;
    Tile sums = {};
    sum<0>(sums, at, first_tile, [](u32) {}, [] {});
    if (BUSY_WARPS == WARPS || warp < BUSY_WARPS) {
      UNROLL for (u32 u = 0; u < UNITS; u++) {
        u32 id = warp * UNITS + u, owner = id % L::SPLIT, gate = in_workgroup(owner, delivered().address);
        u32 to = in_workgroup(owner, base + Base::RING_BYTES + (id / L::SPLIT * L::SPLIT + rank) * UNIT_BYTES + lane_id() * 16);
        auto values = unit_of(sums, u);
        send(to, gate, values.at);
        send(to + HALF, gate, values.at + 4);
      }
    }
    UNROLL for (u32 turn = 0; turn < TURNS; turn++) lines[turn] = parts[turn].moments();
    delivered().await_cluster();
    UNROLL for (u32 turn = 0; turn < TURNS; turn++) {
      if (owned(turn) >= ALL_UNITS) break;
      const u8* inbox = memory + Base::RING_BYTES + (turn * WARPS + warp) * L::SPLIT * UNIT_BYTES + lane_id() * 16;
      Pack<Sum, U> total = {};
      UNROLL for (u32 half = 0; half < 2 * L::SPLIT; half++) {
        auto part = read<4, 1, 4>((const Sum*)(inbox + half * HALF));
        UNROLL for (int i = 0; i < 4; i++) total.at[half % 2 * 4 + i] = add(total.at[half % 2 * 4 + i], part[i]);
      }
      Measure measure;
      finish(bands[turn], units[turn], lines[turn], place(turn), total, measure);
      leave<BAND>(measure, place(turn));
    }
  }
};

template <class L> DEVICE void hopper_product(const L& layer, const TensorMap& first, const TensorMap& second, u64* stamp) {
  extern SHARED __align__(1024) u8 ring[];
  const HopperProduct<L> product{{layer, ring}};
  if (product.warp == product.WARPS && elect()) {
    prefetch(first);
    if constexpr (L::TURNS > L::First::TURNS) prefetch(second);
    product.create_gates();
    if constexpr (L::SPLIT > 1) product.expect_sums();
    publish_gates();
    if constexpr (L::UNPACKED) await_previous_kernel();
    product.fetch_first_weights();
    product.warm_cache();
  }
  barrier();
  if constexpr (L::SPLIT > 1) cluster_barrier();
  if (product.warp < product.WARPS) {
    if constexpr (L::BORROWS_REGISTERS) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    if constexpr (L::SPLIT > 1) product.share(stamp);
    else product.walk(stamp);
  } else {
    if constexpr (L::BORROWS_REGISTERS) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (product.warp > product.WARPS || !elect()) return;
    begin(nullptr);
    product.feed(first, second);
  }
}

template <class L> DEVICE void hopper_product(const L& layer, const TensorMap& map, u64* stamp) {
  hopper_product(layer, map, map, stamp);
}

}  // namespace hw
