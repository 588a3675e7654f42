// A product of few rows with constant weights, which takes as long as reading those does.
//
// A workgroup keeps `ROWS` rows in shared memory, and walks over every `WALKERS`th panel. Its *teams*
// of 32 lanes take `ABREAST` panels at a time, and `SPLIT` of them divide a panel's turns. A lane has
// the same quarter of two lines. With two `MATRICES`, the epilogue gets a sum from each.

namespace hw {

constexpr u32 TEAM = 32;
DEVICE u32 team_line(u32 half) { return thread_id() % TEAM / 4 + 8 * half; }
DEVICE u32 team_quarter() { return thread_id() % 4; }

// The rows, as the factors' type, with zeros past their ends. A norm is applied on the way.
template <class L> struct ThinRows {
  typedef typename L::Factor Factor;
  static constexpr int V = dividing(L::K, 8);
  // The last 16 bytes move each row to other banks.
  static constexpr u32 PADDED = divide_up(L::K, PIECE) * PIECE, PITCH = PADDED + 16 / sizeof(Factor);
  static constexpr u32 RUNS = divide_up(L::K, L::THREADS * V), WAVES = L::THREADS / WAVE;
  alignas(16) Factor at[L::ROWS * PITCH];
  alignas(16) f32 totals[2][L::ROWS][WAVES];

  // Threads past the end read the last run again, which takes no branch.
  static DEVICE u32 column(u32 run) { return lesser<u32>((run * L::THREADS + thread_id()) * V, L::K - V); }
  static DEVICE bool owns(u32 run) { return (run + 1) * L::THREADS * V <= L::K || (run * L::THREADS + thread_id()) * V < L::K; }
  static DEVICE auto load(const L& layer, u32 row, u32 run) { return layer.x.template load<V>(lesser<u32>(row, L::M - 1), column(run)); }

  template <class Values> DEVICE void keep(u32 row, u32 run, const Values& values) {
    if (owns(run)) write<1, V>(at + row * PITCH + column(run), values);
  }

  DEVICE void copy(const L& layer, u32 first, u64* stamp) {
    constexpr u32 BATCH = lesser<u32>(L::ROWS * RUNS, 8);
    begin(stamp);
    ROLLED for (u32 done = 0; done < L::ROWS * RUNS; done += BATCH) {
      auto item = [=](u32 i) { return lesser(done + i, L::ROWS * RUNS - 1); };
      decltype(load(layer, 0, 0)) x[BATCH];
      UNROLL for (u32 i = 0; i < BATCH; i++) x[i] = load(layer, first + item(i) / RUNS, item(i) % RUNS);
      UNROLL for (u32 i = 0; i < BATCH; i++) keep(item(i) / RUNS, item(i) % RUNS, recast<Factor>(x[i]));
    }
  }

  // The mean of `term(row, run, i)` over each row.
  template <class Term> DEVICE Pack<f32, L::ROWS> means(u32 pass, Term term) {
    UNROLL for (u32 row = 0; row < L::ROWS; row++) {
      f32 sums[2] = {};
      UNROLL for (u32 i = 0; i < RUNS * V; i++) sums[i % 2] += owns(i / V) ? term(row, i / V, i % V) : 0;
      f32 sum = across_lanes<Add, 1, WAVE>(sums[0] + sums[1]);
      if (lane_id() == 0) totals[pass][row][thread_id() / WAVE] = sum;
    }
    shared_barrier();
    Pack<f32, L::ROWS> all{};
    UNROLL for (u32 i = 0; i < L::ROWS * WAVES; i++) all.at[i / WAVES] = fma(totals[pass][i / WAVES][i % WAVES], 1.f / L::K, all.at[i / WAVES]);
    return all;
  }

  DEVICE void normalise(const L& layer, u32 first, u64* stamp) {
    Stored<f32, V> scale[RUNS] = {}, bias[RUNS] = {};
    decltype(layer.after_norm.template constants<V>(0)) constants[RUNS];
    UNROLL for (u32 run = 0; run < RUNS; run++) {
      constants[run] = layer.after_norm.template constants<V>(column(run));
      if constexpr (L::SCALED) scale[run] = layer.scale.template load<V>(0, column(run));
      if constexpr (L::BIASED) bias[run] = layer.bias.template load<V>(0, column(run));
    }
    begin(stamp);
    decltype(load(layer, 0, 0)) x[L::ROWS][RUNS];
    UNROLL for (u32 i = 0; i < L::ROWS * RUNS; i++) x[i / RUNS][i % RUNS] = load(layer, first + i / RUNS, i % RUNS);
    Pack<f32, L::ROWS> mean{};
    auto centred = [&](u32 row, u32 run, u32 i) { return x[row][run][i] - mean.at[row]; };
    if constexpr (L::CENTRED) mean = means(0, centred);
    const auto variance = means(1, [&](u32 row, u32 run, u32 i) { return centred(row, run, i) * centred(row, run, i); });
    UNROLL for (u32 at = 0; at < L::ROWS * RUNS; at++) {
      const u32 row = at / RUNS, run = at % RUNS;
      const f32 factor = reciprocal_root(variance.at[row] + L::EPSILON);
      Pack<f32, V> values;
      UNROLL for (int i = 0; i < V; i++) values.at[i] = fma(centred(row, run, i) * factor, L::SCALED ? scale[run][i] : 1.f, bias[run][i]);
      keep(row, run, Stored<Factor, V>::of(layer.after_norm.results(constants[run], {}, values, {})));
    }
  }

  // Waits for the previous kernel, once all that is constant is on its way.
  DEVICE void fill(const L& layer, u32 first, u64* stamp) {
    if constexpr (PADDED > L::K) {
      for (u32 i = thread_id(); i < L::ROWS * (PADDED - L::K); i += L::THREADS) at[i % L::ROWS * PITCH + L::K + i / L::ROWS] = {};
    }
    if constexpr (L::NORMED) normalise(layer, first, stamp);
    else copy(layer, first, stamp);
  }

  DEVICE Stored<Factor, RUN> run(u32 row, u32 piece) const {
    return read<RUN, 1, 16 / sizeof(Factor)>(at + row * PITCH + piece * PIECE + team_quarter() * RUN);
  }
};

// A team's sums of one panel, where each lane multiplies by itself.
template <class L> struct LaneSums {
  typedef typename L::Panels::Exact Weight;
  f32 sums[L::ROWS][2] = {};

  DEVICE void add(const Stored<Weight, RUN> (&weights)[2], const ThinRows<L>& rows, u32 piece) {
    UNROLL for (u32 row = 0; row < L::ROWS; row++) {
      const auto x = rows.run(row, piece);
      UNROLL for (u32 i = 0; i < 2 * RUN; i++) sums[row][i % 2] = fma(weights[i % 2][i / 2], x[i / 2], sums[row][i % 2]);
    }
  }
  DEVICE void leave(f32 (&to)[L::ROWS][LINES]) const {
    UNROLL for (u32 i = 0; i < 2 * L::ROWS; i++) {
      f32 sum = across_lanes<Add, 1, 4>(sums[i / 2][i % 2]);
      if (team_quarter() == 0) to[i / 2][team_line(i % 2)] = sum;
    }
  }
};

// Where a team is among its turns.
template <class L> struct ThinCursor {
  static constexpr u32 GROUPS = divide_up(L::M, L::ROWS), WALKERS = L::BLOCKS / GROUPS;
  u32 team, panel = block_id() / GROUPS + team / L::SPLIT * WALKERS, matrix = 0, index = team % L::SPLIT;

  DEVICE bool is_inside() const { return panel < L::PANELS; }
  DEVICE Turn turn(const L& layer) const {
    return matrix == 0 ? layer.weights[0].turn(L::FIRST_PANEL + panel, index) : layer.weights[L::MATRICES - 1].turn(L::SECOND_PANEL + panel, index);
  }
  // Says whether the sums that it was adding to go on.
  DEVICE bool advance() {
    if ((index += L::SPLIT) < L::Panels::TURNS) return true;
    index = team % L::SPLIT;
    if (++matrix == L::MATRICES) matrix = 0, panel += L::ABREAST * WALKERS;
    return false;
  }
};

// Weights that go straight from memory to the registers. Many waves hide each other's waits.
template <class L> struct DirectFeed {
  struct Memory {};
  DEVICE DirectFeed(const L&, Memory&) {}
  static DEVICE u32 team() { return thread_id() / TEAM; }
  DEVICE Turn take(Turn turn) { return turn; }
  DEVICE void release(const L&) {}
};

// After each `ROUND` of panels, a thread adds up the parts of some outputs in order, and finishes them.
template <class L, class Feed, class Sums> DEVICE void multiply_thin(const L& layer, u64* stamp) {
  typedef typename L::Panels Panels;
  typedef ThinCursor<L> Cursor;
  constexpr u32 OUTPUTS = L::ROUND * L::ROWS * LINES, SHARES = divide_up(OUTPUTS, L::THREADS);
  constexpr u32 ROUNDS = divide_up(L::PANELS, Cursor::WALKERS * L::ROUND);
  struct Memory {
    typename Feed::Memory feed;
    ThinRows<L> rows;
    f32 parts[L::ROUND][L::MATRICES][L::SPLIT][L::ROWS][LINES];
  };
  static_assert(sizeof(Memory) <= L::SHARED_BYTES, "the launch has room");
  extern SHARED Bytes16 thin_memory[];
  Memory& memory = *(Memory*)thin_memory;
  const u32 first_row = block_id() % Cursor::GROUPS * L::ROWS;

  struct Place {
    u32 slot, row, column;
    bool inside;
  };
  auto place = [&](u32 round, u32 share) {
    const u32 at = share * L::THREADS + thread_id(), slot = at / (L::ROWS * LINES), row = first_row + at / LINES % L::ROWS;
    const u32 column = Panels::column_of((block_id() / Cursor::GROUPS + (round * L::ROUND + slot) * Cursor::WALKERS) * LINES + at % LINES);
    return Place{slot, lesser<u32>(row, L::M - 1), lesser<u32>(column, L::N - 1), at < OUTPUTS && row < L::M && column < L::N};
  };
  decltype(layer.output.template constants<1>(0)) constants[SHARES];
  decltype(layer.output.template operands<1>(0, 0)) operands[SHARES];
  auto fetch_constants = [&](u32 round) {
    UNROLL for (u32 i = 0; i < SHARES; i++) constants[i] = layer.output.template constants<1>(place(round, i).column);
  };

  admit_next_kernel();
  Feed feed(layer, memory.feed);
  Cursor at{Feed::team()};
  fetch_constants(0);
  memory.rows.fill(layer, first_row, stamp);
  ROLLED for (u32 round = 0; round < ROUNDS; round++) {
    if (round > 0) fetch_constants(round);
    UNROLL for (u32 i = 0; i < SHARES; i++) operands[i] = layer.output.template operands<1>(place(round, i).row, place(round, i).column);
    shared_barrier();
    ROLLED for (u32 done = 0; done < L::ROUND / L::ABREAST * L::MATRICES && at.is_inside(); done++) {
      Sums sums;
      _Pragma("unroll 1") do {
        const Turn turn = feed.take(at.turn(layer));
        Stored<typename Sums::Weight, RUN> weights[Panels::PIECES][2];
        UNROLL for (u32 i = 0; i < 2 * Panels::PIECES; i++)
          weights[i / 2][i % 2] = Panels::template run<typename Sums::Weight>(turn, i / 2, team_line(i % 2), team_quarter());
        UNROLL for (u32 piece = 0; piece < Panels::PIECES; piece++) sums.add(weights[piece], memory.rows, turn.index * Panels::PIECES + piece);
        feed.release(layer);
      } while (at.advance());
      sums.leave(memory.parts[done / L::MATRICES * L::ABREAST + at.team / L::SPLIT][done % L::MATRICES][at.team % L::SPLIT]);
    }
    shared_barrier();
    UNROLL for (u32 i = 0; i < SHARES; i++) {
      const Place own = place(round, i);
      if (!own.inside) continue;
      f32 totals[2] = {};
      UNROLL for (u32 part = 0; part < L::MATRICES * L::SPLIT; part++)
        totals[part / L::SPLIT] += memory.parts[own.slot][part / L::SPLIT][part % L::SPLIT][own.row - first_row][thread_id() % LINES];
      layer.output.store(own.row, own.column, layer.output.results(constants[i], operands[i], Pack<f32, 1>{{totals[0]}}, {0, 0, totals[1]}));
    }
  }
}

template <class L> DEVICE void thin_product(const L& layer, u64* stamp) { multiply_thin<L, DirectFeed<L>, LaneSums<L>>(layer, stamp); }

}  // namespace hw
