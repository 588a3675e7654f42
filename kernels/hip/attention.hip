// Attention in one kernel, with a running softmax, so that the scores never reach memory.
//
// The rows of `q`, `k`, `v` and `mask` are (image, head, token); the output's are (image, token, head).

namespace hw {

// Any type and any layout. A wave takes a query: its lanes score keys, and then mix features.
template <class L> DEVICE void attention(const L& layer, u64* stamp) {
  typedef typename L::Value Value;
  constexpr int V = L::VECTOR, TURNS = divide_up(L::FEATURES, WAVE);
  const Count row = item_id<L>() / WAVE, head = row / L::QUERIES;
  begin(stamp);
  if (head >= L::IMAGES * L::HEADS) return;
  Value top = lowest<Value>(), total = 0, mixed[TURNS] = {};
  const Count shared = head / L::GROUP;
  const auto [start, end] = span_of(layer, head / L::HEADS, row % L::QUERIES);
  for (Count first = start; first < end; first += WAVE) {
    Count key = lesser<Count>(first + lane_id(), end - 1);
    Value score = 0;
    _Pragma("unroll 8") for (Count at = 0; at < L::DEPTH; at += V) {
      auto q = layer.q.template load<V>(row, at);
      auto k = layer.k.template load<V>(shared * L::KEYS + key, at);
      UNROLL for (int i = 0; i < V; i++) score = fma((Value)q[i], (Value)k[i], score);
    }
    if constexpr (L::MASKED) score = masked_score<L, Value>(score, L::SCALE, layer.mask(row, key));
    else score *= L::SCALE;
    if (first + lane_id() >= end) score = lowest<Value>();
    Value new_top = max(top, across_lanes<Max, 1, WAVE>(score));
    if (is_undefined<L>(new_top)) total = new_top - new_top, new_top = top, score = lowest<Value>();
    Value decay = exp(top - finite(new_top)), share = exp(score - finite(new_top));
    top = new_top;
    total = fma(total, decay, across_lanes<Add, 1, WAVE>(share));
    UNROLL for (int turn = 0; turn < TURNS; turn++) mixed[turn] *= decay;
    _Pragma("unroll 8") for (u32 lane = 0; lane < lesser<Count>(WAVE, end - first); lane++) {
      Value weight = read_lane(share, lane);
      UNROLL for (int turn = 0; turn < TURNS; turn++) {
        Count feature = lesser<Count>(turn * WAVE + lane_id(), L::FEATURES - 1);
        mixed[turn] = fma(weight, (Value)layer.v(shared * L::KEYS + first + lane, feature), mixed[turn]);
      }
    }
  }
  UNROLL for (int turn = 0; turn < TURNS; turn++) {
    Count feature = turn * WAVE + lane_id();
    Pack<Value, 1> result{{start < end ? mixed[turn] * normaliser<L>(total) : Value(0)}};
    if (feature < L::FEATURES) emit(layer.output, output_row<L>(head, row % L::QUERIES), feature, result);
  }
}

// `ROWS` tokens of one head in shared memory, with zeros from token `end` on and past the last column.
template <class L, int ROWS, int COLUMNS> struct alignas(16) Tokens {
  typedef typename L::Element T;
  static constexpr int BLOCKS = divide_up(COLUMNS, 16), PITCH = BLOCKS * 16 + 16 / sizeof(T);
  T at[ROWS * PITCH];

  template <i64 TOKENS, class M> DEVICE void fetch(const M& matrix, Count head, Count first, Count end) {
    constexpr int THREADS = L::THREADS, RUN = L::PIECE / sizeof(T), RUNS = BLOCKS * 16 / RUN;
    const T* start = matrix.address(head * TOKENS, 0);
    const Offset step = TOKENS > 1 ? matrix.address(1, 0) - matrix.address(0, 0) : 0;
    UNROLL for (int turn = 0; turn < divide_up(ROWS * RUNS, THREADS); turn++) {
      u32 item = turn * THREADS + thread_id(), row = item / RUNS, column = item % RUNS * RUN;
      if (ROWS * RUNS % THREADS && row >= ROWS) break;
      bool valid = first + row < end && column < COLUMNS;
      start_copy<L::PIECE>(at + row * PITCH + column, start + (valid ? Offset(first + row) * step + Offset(column) : 0), valid);
    }
  }
  DEVICE const T* tile(int row, int block) const { return at + row * PITCH + block * 16; }
};

// The running state of one wave's 16 queries.
template <class L> struct Flash {
  typedef typename L::Core Core;
  typedef Tokens<L, L::TILE_QUERIES, L::DEPTH> Queries;
  typedef Tokens<L, L::TILE_KEYS, L::DEPTH> Keys;
  typedef Tokens<L, L::TILE_KEYS, L::FEATURES> Values;
  // A mask may hold the least finite number, so its scores must not be scaled up to base 2.
  static constexpr f32 LOG2_E = 1.44269504f, UNIT = L::MASKED ? LOG2_E : 1, SCALE = L::SCALE * (LOG2_E / UNIT);
  // Shares are this many powers of 2 too large, as is their total: gfx90a takes a subnormal `f16` as zero.
  static constexpr f32 HEADROOM = same<typename L::Element, f16> ? 15 : 0;
  struct Mix {
    f32 top[LANE_ROWS], total[LANE_ROWS];
    Sums<f32> mixed[Values::BLOCKS];
  };

  typename Core::Left q[Keys::BLOCKS];
  Mix mix;
  Span seen[LANE_ROWS];

  // Adds each of `left` times `right(k, j)` to `sums[j]`.
  template <int WIDTH, int DEPTH, class Right>
  static DEVICE void multiply(Sums<f32> (&sums)[WIDTH], const typename Core::Left (&left)[DEPTH], Right right) {
    if constexpr (L::TERMS == 0) {
      ROLLED for (u32 peer = 0; peer < Core::PEERS; peer++) {
        UNROLL for (int j = 0; j < WIDTH; j++) {
          Sums<f32> part{};
          UNROLL for (int k = 0; k < DEPTH; k++) Core::add_for(peer, part, left[k], right(k, j));
          each<1>([&](int, int h, int i) { sums[j].at[h][i] += Core::from(peer, part.at[h][i]); });
        }
      }
    } else if constexpr (L::TERMS == 3) {
      // The cores round towards zero, so they only get short sums.
      UNROLL for (int j = 0; j < WIDTH; j++) {
        Sums<f32> large{}, small{};
        UNROLL for (int k = 0; k < DEPTH; k++) Core::template multiply<3>(large, small, left[k], right(k, j));
        each<1>([&](int, int h, int i) { sums[j].at[h][i] += joined_terms(large.at[h][i], small.at[h][i]); });
      }
    } else {
      UNROLL for (int at = 0; at < DEPTH * WIDTH; at++) Core::multiply(sums[at % WIDTH], left[at / WIDTH], right(at / WIDTH, at % WIDTH));
    }
  }

  // Takes in `BLOCKS` times 16 keys from `row` of the tiles, which are the head's from `first`.
  template <int BLOCKS, bool RAGGED>
  DEVICE void absorb(const L& layer, const Keys& keys, const Values& values, int row, Count head, Count query, Count first) {
    Sums<f32> scores[BLOCKS] = {}, bias[BLOCKS] = {};
    if constexpr (L::MASKED) each<BLOCKS>([&](int j, int h, int i) {
      Count line = head * L::QUERIES + lesser<Count>(query + sum_row(h), L::QUERIES - 1), key = first + 16 * j + sum_column(i);
      bias[j].at[h][i] = layer.mask(line, RAGGED || L::SPANNED ? lesser<Count>(key, L::KEYS - 1) : key);
    });
    multiply(scores, q, [&](int k, int j) { return Core::template right<Keys::PITCH>(keys.tile(row + 16 * j, k)); });
    f32 top[LANE_ROWS];
    UNROLL for (int h = 0; h < LANE_ROWS; h++) top[h] = mix.top[h];
    each<BLOCKS>([&](int j, int h, int i) {
      f32& score = scores[j].at[h][i];
      score = masked_score<L>(score, SCALE, bias[j].at[h][i]);
      if (RAGGED && first + 16 * j + sum_column(i) >= L::KEYS) score = lowest<f32>();
      if (L::SPANNED && !seen[h].holds(first + 16 * j + sum_column(i))) score = lowest<f32>();
      top[h] = max(top[h], score);
    });
    bool dropped[LANE_ROWS];
    UNROLL for (int h = 0; h < LANE_ROWS; h++) {
      top[h] = across_sum_row<Max>(top[h]);
      if ((dropped[h] = is_undefined<L>(top[h]))) mix.total[h] = top[h] - top[h], top[h] = mix.top[h];
      raise(h, top[h]);
    }
    each<BLOCKS>([&](int j, int h, int i) {
      scores[j].at[h][i] = dropped[h] ? 0 : weight(scores[j].at[h][i], h, HEADROOM);
      mix.total[h] += scores[j].at[h][i];
    });
    typename Core::Left shares[BLOCKS];
    UNROLL for (int j = 0; j < BLOCKS; j++) shares[j] = Core::left(scores[j]);
    multiply(mix.mixed, shares, [&](int j, int e) { return Core::template right_transposed<Values::PITCH>(values.tile(row + 16 * j, e)); });
  }

  // Takes in another wave's share of the keys.
  DEVICE void merge(const Mix& other) {
    UNROLL for (int h = 0; h < LANE_ROWS; h++) {
      raise(h, max(mix.top[h], other.top[h]));
      f32 decay = weight(other.top[h], h);
      mix.total[h] = fma(other.total[h], decay, mix.total[h]);
      UNROLL for (int e = 0; e < Values::BLOCKS; e++) {
        UNROLL for (int i = 0; i < LANE_COLUMNS; i++) mix.mixed[e].at[h][i] = fma(other.mixed[e].at[h][i], decay, mix.mixed[e].at[h][i]);
      }
    }
  }

  DEVICE f32 weight(f32 score, int h, f32 power = 0) const { return fast_exp2(fma(score - finite(mix.top[h]), UNIT, power)); }

  DEVICE void raise(int h, f32 top) {
    f32 old = mix.top[h];
    mix.top[h] = top;
    scale(h, weight(old, h));
  }

  DEVICE void scale(int h, f32 factor) {
    mix.total[h] *= factor;
    UNROLL for (int e = 0; e < Values::BLOCKS; e++) {
      UNROLL for (int i = 0; i < LANE_COLUMNS; i++) mix.mixed[e].at[h][i] *= factor;
    }
  }

  template <int BLOCKS, class Visit> static DEVICE void each(Visit visit) {
    UNROLL for (int at = 0; at < BLOCKS * LANE_ROWS * LANE_COLUMNS; at++)
      visit(at / LANE_COLUMNS / LANE_ROWS, at / LANE_COLUMNS % LANE_ROWS, at % LANE_COLUMNS);
  }
};

// On matrix cores, unless it has no `TERMS`. `SPLIT` waves share each 16 queries, and divide each tile of keys.
template <class L> DEVICE void flash_attention(const L& layer, u64* stamp) {
  typedef Flash<L> State;
  constexpr int GROUPS = L::TILE_QUERIES / 16, BLOCKS = L::TILE_KEYS / 16 / L::SPLIT;
  constexpr Count PARTS = divide_up(L::QUERIES, L::TILE_QUERIES), TILES = divide_up(L::KEYS, L::TILE_KEYS);
  struct Tiles {
    typename State::Queries queries;
    typename State::Keys keys[L::STAGES];
    typename State::Values values[L::STAGES];
  };
  extern SHARED Bytes16 memory[];
  Tiles& tiles = *(Tiles*)memory;

  const Count head = block_id() / PARTS, first = block_id() % PARTS * L::TILE_QUERIES;
  const u32 group = thread_id() / WAVE % GROUPS, part = thread_id() / WAVE / GROUPS, row = part * BLOCKS * 16;
  const Count query = first + 16 * group;
  State state{};
  UNROLL for (int h = 0; h < LANE_ROWS; h++) state.mix.top[h] = lowest<f32>();
  begin(stamp);
  tiles.queries.template fetch<L::QUERIES>(layer.q, head, first, L::QUERIES);
  UNROLL for (int h = 0; h < LANE_ROWS; h++) state.seen[h] = span_of(layer, head / L::HEADS, query + sum_row(h));
  const Span all = hull_of<L::TILE_QUERIES>(layer, head / L::HEADS, first);
  const Count count = (all.end - all.first + L::TILE_KEYS - 1) / L::TILE_KEYS;
  // The spans mask what a last tile lacks.
  constexpr Count WHOLE = L::SPANNED ? TILES : L::KEYS / L::TILE_KEYS;
  auto fetch = [&](Count tile) {
    if (tile < count) {
      const Count key = all.first + tile * L::TILE_KEYS;
      tiles.keys[tile % L::STAGES].template fetch<L::KEYS>(layer.k, head / L::GROUP, key, all.end);
      tiles.values[tile % L::STAGES].template fetch<L::KEYS>(layer.v, head / L::GROUP, key, all.end);
    }
    group_copies();
  };
  UNROLL for (int tile = 0; tile < L::STAGES; tile++) fetch(tile);

  auto arrive = [&] {
    await_copies<L::STAGES - 1>();
    barrier();
  };
  arrive();
  UNROLL for (int k = 0; k < State::Keys::BLOCKS; k++) state.q[k] = L::Core::template left<State::Queries::PITCH>(tiles.queries.tile(16 * group, k));
  ROLLED for (Count tile = 0; tile < lesser(WHOLE, count); tile++) {
    int stage = tile % L::STAGES;
    if (query < L::QUERIES)
      state.template absorb<BLOCKS, false>(layer, tiles.keys[stage], tiles.values[stage], row, head, query, all.first + tile * L::TILE_KEYS + row);
    if (tile + 1 == count) break;
    if constexpr (TILES > L::STAGES) barrier();
    fetch(tile + L::STAGES);
    arrive();
  }
  if constexpr (WHOLE < TILES) {
    constexpr int STAGE = WHOLE % L::STAGES, REST = lesser<int>(BLOCKS, divide_up(L::KEYS % L::TILE_KEYS, 16));
    if (query < L::QUERIES)
      state.template absorb<REST, true>(layer, tiles.keys[STAGE], tiles.values[STAGE], row, head, query, WHOLE * L::TILE_KEYS + row);
  }

  if constexpr (L::SPLIT > 1) {
    auto* mixes = (typename State::Mix*)&tiles;
    barrier();
    if (part > 0) mixes[thread_id() - GROUPS * WAVE] = state.mix;
    barrier();
    if (part > 0) return;
    UNROLL for (int other = 1; other < L::SPLIT; other++) state.merge(mixes[(other - 1) * GROUPS * WAVE + thread_id()]);
  }
  UNROLL for (int h = 0; h < LANE_ROWS; h++) {
    const f32 factor = normaliser<L>(across_sum_row<Add>(state.mix.total[h]));
    state.scale(h, state.seen[h].is_empty() ? 0 : factor);
  }
  UNROLL for (int h = 0; h < LANE_ROWS; h++) {
    const Count own = query + sum_row(h);
    UNROLL for (int e = 0; e < State::Values::BLOCKS; e++)
      emit_sums<L::FEATURES>(layer.output, output_row<L>(head, own), own < L::QUERIES, 16 * e, state.mix.mixed[e].at[h]);
  }
}

}  // namespace hw
