// A norm that has no kernel of its own. The product before it is `MEASURED`: it leaves the sum and
// the sum of squares of some parts of each row. Those after it are `NORMED`: they add the parts up.
// If the norm keeps its kernel for another reader, that leaves the moments `READY` instead.

namespace hw {

// Four lanes share a row.
DEVICE u32 quad_lane() { return lane_id() % 4; }

// A lane's share of one part of a row.
struct Measure {
  f32 sum = 0, squares = 0;

  template <int V> DEVICE void take(const Pack<f32, V>& values) {
    UNROLL for (int i = 0; i < V; i++) sum += values.at[i], squares = fma(values.at[i], values.at[i], squares);
  }
  // Of the row's four lanes, the even ones end with the sum, and the odd ones with the squares.
  DEVICE void leave(f32* part, bool wanted) const {
    bool odd = lane_id() % 2;
    f32 total = across_lanes<Add, 2, 4>((odd ? squares : sum) + read_lane(odd ? sum : squares, lane_id() ^ 1));
    if (wanted && quad_lane() < 2) part[odd] = total;
  }
};

// A lane's quarter of the parts of a row, in flight or added up already.
template <class L, bool = L::NORMED> struct Parts {
  DEVICE void fetch(const L&, Index) {}
  DEVICE Moments moments() const { return {}; }
};

template <class L> struct Parts<L, true> {
  static constexpr int WORDS = 2 * L::NORM_PARTS, RUN = WORDS > 8 ? dividing(WORDS, 4) : 2, TURNS = divide_up(WORDS, 4 * RUN);
  static constexpr int HELD = lesser(TURNS, L::HELD_WORDS / RUN);
  Pack<f32, RUN> held[HELD];

  DEVICE void fetch(const L& layer, Index row) {
    UNROLL for (int turn = 0; turn < TURNS; turn++) {
      u32 word = L::READY ? 0 : (turn * 4 + quad_lane()) * RUN;
      Stored<f32, RUN> part = {};
      if (WORDS % (4 * RUN) == 0 || word < WORDS) part = read<RUN, 1, RUN>(layer.norm_sums + row * WORDS + word);
      UNROLL for (int i = 0; i < RUN; i++) held[turn % HELD].at[i] = turn < HELD ? part[i] : held[turn % HELD].at[i] + part[i];
    }
  }

  DEVICE Moments moments() const {
    if constexpr (L::READY) return {held[0].at[0], held[0].at[1]};
    f32 sums[2] = {held[0].at[0], held[0].at[1]};
    UNROLL for (int i = 2; i < HELD * RUN; i++) sums[i % 2] += held[i / RUN].at[i % RUN];
    UNROLL for (int i = 0; i < 2; i++) sums[i] = across_lanes<Add, 1, 4>(sums[i]) * (1.f / L::NORM_COLUMNS);
    f32 mean = L::CENTRED ? sums[0] : 0, factor = reciprocal_root(max(fma(-mean, mean, sums[1]), 0.f) + L::EPSILON);
    return {factor, -mean * factor};
  }
};

}  // namespace hw
