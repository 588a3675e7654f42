// Squeeze-and-excitation in two kernels. The first layer is linear, so `squeeze` applies it to the
// sum of each workgroup's own pixels and channels. Each workgroup of `excite` adds those parts up,
// and computes the gates of its own channels.
//
// A workgroup has `LANES` runs of channels. Its other threads divide the pixels among them, and also
// the hidden units.

namespace hw {

template <class L> struct Slab {
  static constexpr int V = L::VECTOR, LINES = L::THREADS / L::LANES, UNITS = divide_up(L::HIDDEN, LINES);
  static constexpr Count SLABS = divide_up(L::CHANNELS, L::LANES * V), CHUNKS = divide_up(L::LENGTH, L::TURNS * LINES);

  const u32 lane = thread_id() % L::LANES, line = thread_id() / L::LANES;
  const Count part = block_id() % (SLABS * CHUNKS), image = block_id() / (SLABS * CHUNKS);
  // Threads past the last channel repeat it, because they take part in the sums.
  const Count own = (part % SLABS * L::LANES + lane) * V, channel = lesser<Count>(own, L::CHANNELS - V);

  DEVICE Count pixel(Count turn) const { return (part / SLABS * L::TURNS + turn) * LINES + line; }
  DEVICE Index row(Count turn) const { return image * L::LENGTH + lesser<Count>(pixel(turn), L::LENGTH - 1); }
  DEVICE bool has_pixel(Count turn) const { return own < L::CHANNELS && pixel(turn) < L::LENGTH; }
  DEVICE Count unit(int turn) const { return lesser<Count>(turn * LINES + line, L::HIDDEN - 1); }
  DEVICE bool has_unit(int turn) const { return turn * LINES + line < L::HIDDEN; }

  DEVICE auto weights(const L& layer) const {
    Pack<decltype(layer.weights.template load<V>(0, 0)), UNITS> all;
    UNROLL for (int turn = 0; turn < UNITS; turn++) all.at[turn] = layer.weights.template load<V>(unit(turn), channel);
    return all;
  }

  // Gives each thread the sums over all those that have its channels.
  DEVICE Pack<f32, V> across_lines(Pack<f32, V> sums) const {
    constexpr int WAVES = L::THREADS / WAVE;
    SHARED Burst<f32, V> parts[WAVES][L::LANES];
    Burst<f32, V> mine;
    UNROLL for (int i = 0; i < V; i++) mine.word[i] = across_lanes<Add, L::LANES, WAVE>(sums.at[i]);
    if (lane_id() < L::LANES) parts[thread_id() / WAVE][lane] = mine;
    shared_barrier();
    UNROLL for (int wave = 0; wave < WAVES; wave++) {
      UNROLL for (int i = 0; i < V; i++) sums.at[i] = (wave ? sums.at[i] : 0) + parts[wave][lane].word[i];
    }
    return sums;
  }
};

// The rows of `parts` are (image, hidden unit).
template <class L> DEVICE void squeeze(const L& layer, u64* stamp) {
  constexpr int V = L::VECTOR;
  const Slab<L> slab;
  const auto weights = slab.weights(layer);
  begin_briefly(stamp);
  Pack<f32, V> sums = {};
  _Pragma("unroll 16") for (Count turn = 0; turn < L::TURNS; turn++) {
    auto x = layer.x.template load<V>(slab.row(turn), slab.channel);
    UNROLL for (int i = 0; i < V; i++) sums.at[i] += slab.has_pixel(turn) ? x[i] : 0;
  }
  sums = slab.across_lines(sums);
  UNROLL for (int turn = 0; turn < slab.UNITS; turn++) {
    f32 total = 0;
    UNROLL for (int i = 0; i < V; i++) total = fma(sums.at[i] * L::SHARE, weights.at[turn][i], total);
    total = across_lanes<Add, 1, L::LANES>(slab.own < L::CHANNELS ? total : 0);
    if (slab.lane == 0 && slab.has_unit(turn))
      layer.parts.store(slab.image * L::HIDDEN + slab.unit(turn), slab.part, Pack<f32, 1>{{total}});
  }
}

// `hidden` and `gates` are the epilogues of the two layers. That of the output takes the gates.
template <class L> DEVICE void excite(const L& layer, u64* stamp) {
  constexpr int V = L::VECTOR, UNITS = Slab<L>::UNITS, RUN = L::PARTS > L::LANES ? 4 : 1, RUNS = divide_up(L::PARTS, RUN * L::LANES);
  const Slab<L> slab;
  const auto weights = slab.weights(layer);
  decltype(layer.hidden.template constants<1>(0)) biases[UNITS];
  UNROLL for (int turn = 0; turn < UNITS; turn++) biases[turn] = layer.hidden.template constants<1>(slab.unit(turn));
  const auto gate_constants = layer.gates.template constants<V>(slab.channel);
  const auto constants = layer.output.template constants<V>(slab.channel);
  begin_briefly(stamp);

  f32 totals[UNITS] = {};
  UNROLL for (int at = 0; at < UNITS * RUNS; at++) {
    Count first = (at % RUNS * L::LANES + slab.lane) * RUN, last = (L::PARTS - 1) / RUN * RUN;
    auto parts = layer.parts.template load<RUN>(slab.image * L::HIDDEN + slab.unit(at / RUNS), lesser(first, last));
    UNROLL for (int i = 0; i < RUN; i++) totals[at / RUNS] += first + i < L::PARTS ? parts[i] : 0;
  }
  decltype(layer.output.template operands<V>(0, 0)) operands[L::TURNS];
  UNROLL for (int turn = 0; turn < L::TURNS; turn++) operands[turn] = layer.output.template operands<V>(slab.row(turn), slab.channel);

  Pack<f32, V> sums = {};
  UNROLL for (int turn = 0; turn < UNITS; turn++) {
    Pack<f32, 1> total{{across_lanes<Add, 1, L::LANES>(totals[turn])}};
    f32 unit = layer.hidden.results(biases[turn], {}, total, {}).at[0];
    UNROLL for (int i = 0; i < V; i++)
      if (slab.has_unit(turn)) sums.at[i] = fma(unit, weights.at[turn][i], sums.at[i]);
  }
  const auto gates = layer.gates.results(gate_constants, {}, slab.across_lines(sums), {});
  UNROLL for (int turn = 0; turn < L::TURNS; turn++)
    if (slab.has_pixel(turn)) layer.output.finish(constants, operands[turn], slab.row(turn), slab.channel, gates);
}

}  // namespace hw
