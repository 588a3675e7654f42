// Filling a stage of `mma_product`, which has `DEPTH` bytes of each row of both factors.
//
// The summed dimension is counted in chunks of 16 bytes, and each tap of a window starts a new one.
// A feed is aimed at a turn. It then starts its copies in parts, between which the warp multiplies.
// Rows past the edge are not copied, since their sums are not used.

namespace hw {

struct Part {
  u32 index, count;
  DEVICE bool has(u32 pass, u32 passes) const { return pass * count / passes == index; }
};
#define WHOLE Part{0, 1}

// `ROWS` rows of a stage. Their chunks are swizzled, so that any eight rows lie in different banks.
template <class L, u32 ROWS> struct Swizzled {
  static constexpr u32 RUNS = L::DEPTH / 16, DOWN = L::THREADS / RUNS, PASSES = divide_up(ROWS, DOWN), BYTES = ROWS * L::DEPTH;
  // Those that are to be copied.
  u32 rows;

  static DEVICE u32 place(u32 row, u32 chunk) { return row * L::DEPTH + 16 * (chunk ^ (RUNS < 8 ? row / 2 % 4 : row % 8)); }
  // A thread copies the same chunk of several rows.
  static DEVICE u32 chunk() { return thread_id() % RUNS; }
  static DEVICE u32 row(u32 pass) { return thread_id() / RUNS + pass * DOWN; }
  template <class Visit> DEVICE void each(u32 tile, Part part, Visit visit) const {
    UNROLL for (u32 pass = 0; pass < PASSES; pass++)
      if (part.has(pass, PASSES)) visit(pass, tile + place(row(pass), chunk()), row(pass) < rows);
  }
};

// Feeds the rows of a matrix, which have `BYTES` each. The first cache joins the loads of short ones.
template <class L, class M, u32 ROWS, u32 BYTES, int PIECE> struct RowFeed : Swizzled<L, ROWS> {
  typedef Swizzled<L, ROWS> Tile;
  const u8* starts[Tile::PASSES];
  Chunk<PIECE, BYTES % 16 != 0, BYTES % 128 != 0> chunks[Tile::PASSES];
  u32 count, shift, bytes;

  DEVICE RowFeed(const M& matrix, Count first, u32 count, Count column) : count(count) {
    UNROLL for (u32 pass = 0; pass < Tile::PASSES; pass++) starts[pass] = (const u8*)matrix.address(first + Tile::row(pass), column) + 16 * Tile::chunk();
  }
  DEVICE void aim(u32 turn, bool is_due) {
    this->rows = is_due ? count : 0, shift = turn * L::DEPTH;
    bytes = BYTES % L::DEPTH ? bytes_in<BYTES>(turn * Tile::RUNS + Tile::chunk()) : 16;
  }
  DEVICE void start(u32 tile, Part part) {
    this->each(tile, part, [&](u32 pass, u32 to, bool is_due) { chunks[pass].start(to, starts[pass] + shift, bytes, is_due); });
  }
  DEVICE void land(u32 tile) const { this->each(tile, WHOLE, [&](u32 pass, u32 to, bool is_due) { chunks[pass].land(to, is_due); }); }
};

// Feeds the windows of an image. Neighbouring ones overlap, so they go through the first cache.
template <class L, class S> struct WindowFeed : Swizzled<L, L::TILE_M> {
  typedef Swizzled<L, L::TILE_M> Tile;
  typedef typename S::D D;
  typedef typename S::H H;
  typedef typename S::W W;
  static constexpr u32 TAPS = D::TAPS * H::TAPS * W::TAPS, TAP_CHUNKS = divide_up(S::TAP_BYTES, 16);
  struct Corner {
    Offset at;
    Count d, h, w;
    DEVICE void move(Offset start) { at = start + d * S::PLANE_STEP + h * S::LINE_STEP + w * S::PIXEL_STEP; }
  };
  const typename L::Left* image;
  Corner corners[Tile::PASSES], shift;
  Chunk<S::LEFT_PIECE, S::TAP_BYTES % 16 != 0, (TAPS > 1)> chunks[Tile::PASSES];
  u32 count, bytes;

  template <class Axis> static DEVICE bool holds(Count source) {
    constexpr bool PADDED = Axis::BEFORE > 0 || (Axis::OUTPUTS - 1) * Axis::STRIDE + (Axis::TAPS - 1) * Axis::DILATION >= Axis::INPUTS;
    return !PADDED || source < Axis::INPUTS;
  }

  template <class M> DEVICE WindowFeed(const M& matrix, Count first, u32 count, Count column) : image(matrix.data + column), count(count) {
    UNROLL for (u32 pass = 0; pass < Tile::PASSES; pass++) {
      const Count pixel = first + Tile::row(pass), line = pixel / W::OUTPUTS, plane = line / H::OUTPUTS;
      corners[pass] = {0, D::source(plane % D::OUTPUTS, 0), H::source(line % H::OUTPUTS, 0), W::source(pixel % W::OUTPUTS, 0)};
      corners[pass].move(plane / D::OUTPUTS * S::IMAGE_STEP);
    }
  }
  DEVICE void aim(u32 turn, bool is_due) {
    const u32 chunk = turn * Tile::RUNS + Tile::chunk();
    const u32 tap = TAP_CHUNKS % Tile::RUNS ? chunk / TAP_CHUNKS : turn / u32(divide_up(TAP_CHUNKS, Tile::RUNS)), within = chunk - tap * TAP_CHUNKS;
    shift = {0, D::TAPS > 1 ? tap / (H::TAPS * W::TAPS) * D::DILATION : 0, tap / W::TAPS % H::TAPS * H::DILATION, tap % W::TAPS * W::DILATION};
    shift.move(within * u32(16 / sizeof *image));
    bytes = TAPS * TAP_CHUNKS % Tile::RUNS && tap >= TAPS ? 0 : S::TAP_BYTES % 16 ? bytes_in<S::TAP_BYTES>(within) : 16;
    this->rows = is_due ? count : 0;
  }
  DEVICE void start(u32 tile, Part part) {
    this->each(tile, part, [&](u32 pass, u32 to, bool is_due) {
      const Corner& corner = corners[pass];
      const bool inside = holds<D>(corner.d + shift.d) & holds<H>(corner.h + shift.h) & holds<W>(corner.w + shift.w);
      chunks[pass].start(to, image + (corner.at + shift.at), inside ? bytes : 0, is_due);
    });
  }
  DEVICE void land(u32 tile) const { this->each(tile, WHOLE, [&](u32 pass, u32 to, bool is_due) { chunks[pass].land(to, is_due); }); }
};

// Feeds a right factor whose rows are the summed dimension, as `LINES` padded lines of the tile's columns.
template <class L, class S> struct ColumnFeed {
  static constexpr u32 SIZE = sizeof(typename L::Right), LINES = L::DEPTH / SIZE, RUNS = L::TILE_N * SIZE / 16, K = S::TAP_BYTES / SIZE;
  static constexpr u32 PITCH = (L::TILE_N + 8) * SIZE, BYTES = LINES * PITCH, PASSES = divide_up(LINES * RUNS, L::THREADS);
  const decltype(S::b)& matrix;
  Count first_line, first_column;
  Chunk<S::RIGHT_PIECE, L::N * SIZE % 16 != 0> chunks[PASSES];
  u32 lines, shift;

  DEVICE ColumnFeed(const decltype(S::b)& matrix, Count first, u32, Count) : matrix(matrix), first_line(first / L::N * K), first_column(first % L::N) {}
  template <class Visit> DEVICE void each(u32 tile, Part part, Visit visit) const {
    UNROLL for (u32 pass = 0; pass < PASSES; pass++) {
      const u32 item = pass * L::THREADS + thread_id(), line = item / RUNS, run = item % RUNS;
      if (part.has(pass, PASSES)) visit(pass, line, run, tile + line * PITCH + 16 * run, line < lines);
    }
  }
  DEVICE void aim(u32 turn, bool is_due) { lines = is_due ? LINES : 0, shift = turn * LINES; }
  DEVICE void start(u32 tile, Part part) {
    each(tile, part, [&](u32 pass, u32 line, u32 run, u32 to, bool is_due) {
      const Count k = shift + line, column = first_column + run * (16 / SIZE);
      chunks[pass].start(to, matrix.address(first_line + k, column), k < K ? bytes_in<L::N * SIZE>(column / (16 / SIZE)) : 0, is_due);
    });
  }
  DEVICE void land(u32 tile) const { each(tile, WHOLE, [&](u32 pass, u32, u32, u32 to, bool is_due) { chunks[pass].land(to, is_due); }); }
};

// Both factors of one product, from turn `FIRST` on. A batch is of matrices, or else of a convolution's groups.
template <class L, class S, u32 FIRST> struct Feeds {
  typedef Either<S::WINDOWS, WindowFeed<L, S>, RowFeed<L, decltype(S::a), L::TILE_M, S::TAP_BYTES, S::LEFT_PIECE>> Left;
  typedef Either<L::TRANSPOSED, ColumnFeed<L, S>, RowFeed<L, decltype(S::b), L::TILE_N, S::ROW_BYTES, S::RIGHT_PIECE>> Right;
  static constexpr u32 TURNS = divide_up(S::ROW_BYTES, L::DEPTH), END = FIRST + TURNS, BYTES = Left::BYTES + Right::BYTES;
  Left left;
  Right right;

  template <Count ALL, u32 TILE> static DEVICE u32 count(Count first) { return ALL % TILE ? lesser<Count>(ALL - first, TILE) : TILE; }
  DEVICE Feeds(const S& source, Count batch, Count first_row, Count m0, Count n0)
      : left(source.a, first_row + m0, count<L::M, L::TILE_M>(m0), L::GROUPED ? batch * (S::TAP_BYTES / sizeof(typename L::Left)) : 0),
        right(source.b, batch * L::N + n0, count<L::N, L::TILE_N>(n0), 0) {}

  DEVICE void aim(u32 turn, bool lefts, bool rights) {
    const bool is_own = turn - FIRST < TURNS;
    left.aim(turn - FIRST, lefts && is_own), right.aim(turn - FIRST, rights && is_own);
  }
  DEVICE void start(u32 stage, Part part) { left.start(stage, part), right.start(stage + Left::BYTES, part); }
  DEVICE void land(u32 stage) const { left.land(stage), right.land(stage + Left::BYTES); }
};

// Runs the layer's `input` program on the left factor. A thread rewrites the chunks that it copied.
template <class L, bool = L::PREPARED> struct Preparer {
  template <class Locate> DEVICE void fetch(const L&, Locate, u32) {}
  DEVICE void apply(const L&, u8*, u32) const {}
};

template <class L> struct Preparer<L, true> {
  typedef Swizzled<L, L::TILE_M> Tile;
  typedef typename L::Left T;
  static constexpr int RUN = 16 / sizeof(T), V = dividing(L::K, RUN), PIECES = RUN / V, ROWS = L::ONE_ROW ? 1 : Tile::PASSES;
  typename L::Input::template Constants<V> constants[PIECES];
  typename L::Input::template Operands<V> operands[ROWS][PIECES];

  static DEVICE Count column(u32 turn, int piece) { return (turn * Tile::RUNS + Tile::chunk()) * RUN + piece * V; }

  template <class Locate> DEVICE void fetch(const L& layer, Locate locate, u32 turn) {
    UNROLL for (int p = 0; p < PIECES; p++) {
      const Index safe = lesser<Count>(column(turn, p), L::K - V);
      constants[p] = layer.input.template constants<V>(safe);
      UNROLL for (int pass = 0; pass < ROWS; pass++) operands[pass][p] = layer.input.template operands<V>(locate(Tile::row(pass)).row, safe);
    }
  }
  // The zeros past a row's end stay.
  DEVICE void apply(const L& layer, u8* stage, u32 turn) const {
    Tile{L::TILE_M}.each(0, WHOLE, [&](u32 pass, u32 place, bool is_due) {
      UNROLL for (int p = 0; p < PIECES; p++) {
        if (!is_due || (L::K * sizeof(T) % L::DEPTH && column(turn, p) >= L::K)) break;
        T* at = (T*)(stage + place) + p * V;
        const auto stored = read<V, 1, V>(at);
        Pack<f32, V> values;
        UNROLL for (int i = 0; i < V; i++) values.at[i] = stored[i];
        write<1, V>(at, Stored<T, V>::of(layer.input.results(constants[p], operands[pass % ROWS][p], values, {})));
      }
    });
  }
};

}  // namespace hw
