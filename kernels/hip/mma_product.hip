// A product or convolution on `mma.sync`, through a ring of stages in shared memory.
//
// A stage has `DEPTH` bytes of each row of both factors. The summed dimension is counted in chunks of
// 16 bytes, and each tap of a window starts a new one. `SLICES` warps divide a stage's chunks.

namespace hw {

// `ROWS` rows of a stage. Their chunks are swizzled, so that any eight rows lie in different banks.
template <class L, u32 ROWS> struct Swizzled {
  static constexpr u32 RUNS = L::DEPTH / 16, DOWN = L::THREADS / RUNS, PASSES = divide_up(ROWS, DOWN), BYTES = ROWS * L::DEPTH;

  static DEVICE u32 place(u32 row, u32 chunk) { return row * L::DEPTH + 16 * (chunk ^ (RUNS < 8 ? row / 2 % 4 : row % 8)); }
  // A thread copies the same chunk of several rows.
  static DEVICE u32 chunk() { return thread_id() % RUNS; }
  static DEVICE u32 row(u32 pass) { return thread_id() / RUNS + pass * DOWN; }
  template <class Visit> static DEVICE void each(u32 tile, Visit visit) {
    UNROLL for (u32 pass = 0; pass < PASSES; pass++)
      if ((pass + 1) * DOWN <= ROWS || row(pass) < ROWS) visit(pass, tile + place(row(pass), chunk()));
  }
};

// Feeds the rows of a matrix, which have `BYTES` each.
template <class L, class M, u32 ROWS, u32 BYTES, int PIECE> struct RowFeed : Swizzled<L, ROWS> {
  typedef Swizzled<L, ROWS> Tile;
  const u8* starts[Tile::PASSES];
  Chunk<PIECE, BYTES % 16 != 0> chunks[Tile::PASSES];

  // Rows past the `last` repeat it.
  DEVICE RowFeed(const M& matrix, Count first, Count last, Count column) {
    UNROLL for (u32 pass = 0; pass < Tile::PASSES; pass++)
      starts[pass] = (const u8*)matrix.address(lesser<Count>(first + Tile::row(pass), last), column) + 16 * Tile::chunk();
  }
  DEVICE void start(u32 turn, u32 tile) {
    const u32 bytes = BYTES % L::DEPTH ? bytes_in<BYTES>(turn * Tile::RUNS + Tile::chunk()) : 16;
    Tile::each(tile, [&](u32 pass, u32 to) { chunks[pass].start(to, starts[pass] + turn * L::DEPTH, bytes); });
  }
  DEVICE void land(u32 tile) const { Tile::each(tile, [&](u32 pass, u32 to) { chunks[pass].land(to); }); }
};

// Feeds the windows of an image. Neighbouring ones overlap, so they go through the first cache.
template <class L, class S> struct WindowFeed : Swizzled<L, L::TILE_M> {
  typedef Swizzled<L, L::TILE_M> Tile;
  typedef typename S::D D;
  typedef typename S::H H;
  typedef typename S::W W;
  static constexpr u32 TAPS = D::TAPS * H::TAPS * W::TAPS, TAP_CHUNKS = divide_up(S::TAP_BYTES, 16);
  struct Corner { Offset at; Count d, h, w; };
  const typename L::Left* image;
  Corner corners[Tile::PASSES];
  Chunk<S::LEFT_PIECE, S::TAP_BYTES % 16 != 0, (TAPS > 1)> chunks[Tile::PASSES];

  static DEVICE Offset offset(Count d, Count h, Count w) { return d * S::PLANE_STEP + h * S::LINE_STEP + w * S::PIXEL_STEP; }
  template <class Axis> static DEVICE bool holds(Count source) {
    constexpr bool PADDED = Axis::BEFORE > 0 || (Axis::OUTPUTS - 1) * Axis::STRIDE + (Axis::TAPS - 1) * Axis::DILATION >= Axis::INPUTS;
    return !PADDED || source < Axis::INPUTS;
  }

  template <class M> DEVICE WindowFeed(const M& matrix, Count first, Count last, Count column) : image(matrix.data + column) {
    UNROLL for (u32 pass = 0; pass < Tile::PASSES; pass++) {
      const Count pixel = lesser<Count>(first + Tile::row(pass), last), line = pixel / W::OUTPUTS, plane = line / H::OUTPUTS;
      const Count d = D::source(plane % D::OUTPUTS, 0), h = H::source(line % H::OUTPUTS, 0), w = W::source(pixel % W::OUTPUTS, 0);
      corners[pass] = {Offset(plane / D::OUTPUTS * S::IMAGE_STEP) + offset(d, h, w), d, h, w};
    }
  }
  DEVICE void start(u32 turn, u32 tile) {
    const u32 chunk = turn * Tile::RUNS + Tile::chunk();
    const u32 tap = TAP_CHUNKS % Tile::RUNS ? chunk / TAP_CHUNKS : turn / u32(divide_up(TAP_CHUNKS, Tile::RUNS)), within = chunk - tap * TAP_CHUNKS;
    const Count d = D::TAPS > 1 ? tap / (H::TAPS * W::TAPS) * D::DILATION : 0;
    const Count h = tap / W::TAPS % H::TAPS * H::DILATION, w = tap % W::TAPS * W::DILATION;
    const Offset shift = offset(d, h, w) + Offset(within * (16 / sizeof *image));
    const u32 bytes = TAPS * TAP_CHUNKS % Tile::RUNS && tap >= TAPS ? 0 : S::TAP_BYTES % 16 ? bytes_in<S::TAP_BYTES>(within) : 16;
    Tile::each(tile, [&](u32 pass, u32 to) {
      const Corner& corner = corners[pass];
      const bool inside = holds<D>(corner.d + d) & holds<H>(corner.h + h) & holds<W>(corner.w + w);
      chunks[pass].start(to, image + (corner.at + shift), inside ? bytes : 0);
    });
  }
  DEVICE void land(u32 tile) const { Tile::each(tile, [&](u32 pass, u32 to) { chunks[pass].land(to); }); }
};

// Feeds a right factor whose rows are the summed dimension, as `LINES` padded lines of the tile's columns.
template <class L, class S> struct ColumnFeed {
  static constexpr u32 SIZE = sizeof(typename L::Right), LINES = L::DEPTH / SIZE, RUNS = L::TILE_N * SIZE / 16;
  static constexpr u32 PITCH = (L::TILE_N + 8) * SIZE, BYTES = LINES * PITCH, PASSES = divide_up(LINES * RUNS, L::THREADS);
  const decltype(S::b)& matrix;
  Count first_line, first_column;
  Chunk<S::RIGHT_PIECE, L::N * SIZE % 16 != 0> chunks[PASSES];

  DEVICE ColumnFeed(const decltype(S::b)& matrix, Count first, Count last, Count)
      : matrix(matrix), first_line(last / L::N * (S::TAP_BYTES / SIZE)), first_column(first - (last + 1 - L::N)) {}
  template <class Visit> static DEVICE void each(u32 tile, Visit visit) {
    UNROLL for (u32 pass = 0; pass < PASSES; pass++) {
      const u32 item = pass * L::THREADS + thread_id(), line = item / RUNS, run = item % RUNS;
      if ((pass + 1) * L::THREADS <= LINES * RUNS || line < LINES) visit(pass, line, run, tile + line * PITCH + 16 * run);
    }
  }
  DEVICE void start(u32 turn, u32 tile) {
    each(tile, [&](u32 pass, u32 line, u32 run, u32 to) {
      const Count k = turn * LINES + line, column = first_column + run * (16 / SIZE);
      chunks[pass].start(to, matrix.address(first_line + k, column), k < S::TAP_BYTES / SIZE ? bytes_in<L::N * SIZE>(column / (16 / SIZE)) : 0);
    });
  }
  DEVICE void land(u32 tile) const { each(tile, [&](u32 pass, u32, u32, u32 to) { chunks[pass].land(to); }); }
};

// Both factors of one product. A batch is of matrices, or else of the groups of a convolution.
template <class L, class S> struct Feeds {
  typedef Either<S::WINDOWS, WindowFeed<L, S>, RowFeed<L, decltype(S::a), L::TILE_M, S::TAP_BYTES, S::LEFT_PIECE>> Left;
  typedef Either<L::TRANSPOSED, ColumnFeed<L, S>, RowFeed<L, decltype(S::b), L::TILE_N, S::ROW_BYTES, S::RIGHT_PIECE>> Right;
  static constexpr u32 TURNS = divide_up(S::ROW_BYTES, L::DEPTH);
  Left left;
  Right right;

  DEVICE Feeds(const S& source, Count batch, Count first_row, Count m0, Count n0)
      : left(source.a, first_row + m0, first_row + L::M - 1, L::GROUPED ? batch * (S::TAP_BYTES / sizeof(typename L::Left)) : 0),
        right(source.b, batch * L::N + n0, batch * L::N + L::N - 1, 0) {}
};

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

  DEVICE void multiply(const u8* stage) {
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
      }
    }
  }
};

// Works out what normalises each row of a tile, with four lanes to a row.
template <class L, class Locate> DEVICE void find_moments(const L& layer, Locate locate, Moments* moments) {
  constexpr u32 DOWN = L::THREADS / 4, TURNS = divide_up(L::TILE_M, DOWN);
  Parts<L> parts[TURNS];
  UNROLL for (u32 turn = 0; turn < TURNS; turn++) parts[turn].fetch(layer, locate(turn * DOWN + thread_id() / 4).row);
  UNROLL for (u32 turn = 0; turn < TURNS; turn++) {
    const Moments found = parts[turn].moments();
    if (turn * DOWN + thread_id() / 4 < L::TILE_M && quad_lane() == 0) moments[turn * DOWN + thread_id() / 4] = found;
  }
}

template <class L> DEVICE void mma_product(const L& layer, u64* stamp) {
  typedef Feeds<L, typename L::First> First;
  typedef Feeds<L, typename L::Second> Second;
  constexpr u32 TURNS = First::TURNS + (L::JOINED ? Second::TURNS : 0), AHEAD = TURNS <= L::STAGES ? TURNS : L::STAGES - 1;
  constexpr u32 RIGHT = First::Left::BYTES, STAGE = RIGHT + First::Right::BYTES;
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
  // Visits the feeds of a turn, with the turn as they count it.
  auto at = [&](u32 turn, auto visit) {
    if (!L::JOINED || turn < First::TURNS) visit(first, turn);
    else visit(second, turn - First::TURNS);
  };
  auto locate = [=](u32 row) { return Line{Index(first_row + lesser<Count>(m0 + row, L::M - 1)), L::M % L::TILE_M == 0 || m0 + row < L::M}; };
  Finisher<L, L::TILE_M, L::TILE_N, L::SLICES> finisher{layer, (typename L::Sum*)ring};
  finisher.column = first_column + n0 + 8 * finisher.unit(), finisher.end = first_column + L::N;

  auto fill = [&](u32 turn, bool lefts, bool rights) {
    at(turn, [&](auto& feeds, u32 own) {
      if (rights) feeds.right.start(own, base + turn * STAGE + RIGHT);
      if (lefts) feeds.left.start(own, base + turn * STAGE);
      if (rights) feeds.right.land(base + turn * STAGE + RIGHT);
      if (lefts) feeds.left.land(base + turn * STAGE);
    });
  };
  if constexpr (L::WEIGHTS) UNROLL for (u32 turn = 0; turn < AHEAD; turn++) fill(turn, false, true);
  if constexpr (finisher.EARLY) finisher.fetch_constants();
  begin(stamp);
  UNROLL for (u32 turn = 0; turn < AHEAD; turn++) fill(turn, true, !L::WEIGHTS), group_copies();
  if constexpr (finisher.EARLY) finisher.fetch_operands(locate, 0);
  if constexpr (L::NORMED) find_moments(layer, locate, moments);

  WarpTile<L> warp;
  u32 full = 0, empty = AHEAD * STAGE;
  ROLLED for (u32 turn = 0; turn < TURNS; turn++) {
    await_copies<AHEAD - 1>();
    barrier();
    const bool refills = TURNS > AHEAD && turn + AHEAD < TURNS;
    if (refills) at(turn + AHEAD, [&](auto& feeds, u32 own) { feeds.left.start(own, base + empty), feeds.right.start(own, base + empty + RIGHT); });
    group_copies();
    warp.multiply(ring + full);
    if (refills) at(turn + AHEAD, [&](auto& feeds, u32) { feeds.left.land(base + empty), feeds.right.land(base + empty + RIGHT); });
    empty = full, full = full + STAGE == L::STAGES * STAGE ? 0 : full + STAGE;
  }
  barrier();
  UNROLL for (u32 i = 0; i < warp.ROWS; i++) {
    UNROLL for (u32 j = 0; j < 2 * warp.COLUMNS; j++) finisher.leave(warp.slice, warp.row + 16 * i, warp.column + 8 * j, warp.blocks[i][j]);
  }
  finisher.finish(locate, moments);
}

}  // namespace hw
