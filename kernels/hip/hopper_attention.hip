// Attention on Hopper's warpgroup products, with a running softmax. Each warpgroup has 64 queries
// of one head, and the copy engine fetches the keys and values in tiles, with zeros past their ends.
//
// With a `SPLIT` of 2, the workgroups of a cluster each take half of the keys, and finish one line.
// The rows of `mask` are (image, head, query); the output's are (image, query, head).

namespace hw {

template <class L> struct HopperAttention {
  // A head lies in shared memory as blocks of 64 columns.
  static constexpr u32 DEPTH_BLOCKS = divide_up(L::DEPTH, 64), FEATURE_BLOCKS = divide_up(L::FEATURES, 64);
  static constexpr u32 QUERY_BLOCK = L::TILE_QUERIES * ROW_BYTES, KEY_BLOCK = L::TILE_KEYS * ROW_BYTES;
  static constexpr u32 QUERY_BYTES = DEPTH_BLOCKS * QUERY_BLOCK, KEY_BYTES = DEPTH_BLOCKS * KEY_BLOCK;
  static constexpr u32 STAGE_BYTES = KEY_BYTES + FEATURE_BLOCKS * KEY_BLOCK, INBOX = QUERY_BYTES + L::STAGES * STAGE_BYTES;
  // What a thread sends of a line, in fours: its top and its total, and then all that it mixed.
  static constexpr u32 BLOCK_RUNS = L::MIXED_COLUMNS / 16, RUNS = 1 + FEATURE_BLOCKS * BLOCK_RUNS;
  static constexpr u32 INBOX_BYTES = (L::SPLIT - 1) * RUNS * 16 * L::THREADS, GATES = INBOX + INBOX_BYTES;
  static constexpr u32 PARTS = divide_up(L::QUERIES, L::TILE_QUERIES), SCORES = L::TILE_KEYS / 2;
  static constexpr u32 ALL_TILES = divide_up(L::KEYS, L::TILE_KEYS), TILES = divide_up(ALL_TILES, L::SPLIT);
  // A mask may hold the least finite number, so its scores must not be scaled up to base 2.
  static constexpr f32 LOG2_E = 1.44269504f, UNIT = L::MASKED ? LOG2_E : L::SCALE * LOG2_E;

  const L& layer;
  const u32 base, warp = warp_id(), rank = block_id() % L::SPLIT;
  const u32 head = block_id() / L::SPLIT / PARTS, first_query = block_id() / L::SPLIT % PARTS * L::TILE_QUERIES;
  f32 top[2] = {lowest<f32>(), lowest<f32>()}, total[2] = {}, mixed[FEATURE_BLOCKS][L::MIXED_COLUMNS / 2] = {};
  // The keys of the workgroup, and those of a thread's two queries.
  Span all, seen[2];

  DEVICE u32 keys(u32 tile) const { return base + QUERY_BYTES + tile % L::STAGES * STAGE_BYTES; }
  DEVICE Gate keys_arrived(u32 tile) const { return {base + GATES + 24 * (tile % L::STAGES)}; }
  DEVICE Gate values_arrived(u32 tile) const { return {keys_arrived(tile).address + 8}; }
  DEVICE Gate drained(u32 tile) const { return {keys_arrived(tile).address + 16}; }
  DEVICE Gate delivered() const { return {base + GATES + 24 * L::STAGES}; }
  DEVICE Count query(u32 line) const { return first_query + warp / 4 * 64 + unit_row(warp, line); }

  DEVICE u32 first_key(u32 tile) const { return all.first + tile * L::TILE_KEYS; }

  // `GROUP` heads share each of the tensor's.
  template <u32 BLOCKS, u32 BYTES, u32 GROUP> DEVICE void fetch(u32 to, const TensorMap& map, u32 token, Gate gate) const {
    UNROLL for (u32 block = 0; block < BLOCKS; block++) {
      if constexpr (L::IMAGES * L::HEADS == GROUP) copy_rows(to + block * BYTES, map, block * 64, token, gate);
      else copy_rows(to + block * BYTES, map, block * 64, token, head % L::HEADS / GROUP, head / L::HEADS, gate);
    }
  }

  // The queries come through the first keys' gate.
  DEVICE void fetch_tile(const TensorMap& q, const TensorMap& k, const TensorMap& v, u32 tile) const {
    keys_arrived(tile).expect(KEY_BYTES + (tile == 0 ? QUERY_BYTES : 0));
    if (tile == 0) fetch<DEPTH_BLOCKS, QUERY_BLOCK, 1>(base, q, first_query, keys_arrived(0));
    fetch<DEPTH_BLOCKS, KEY_BLOCK, L::GROUP>(keys(tile), k, first_key(tile), keys_arrived(tile));
    values_arrived(tile).expect(STAGE_BYTES - KEY_BYTES);
    fetch<FEATURE_BLOCKS, KEY_BLOCK, L::GROUP>(keys(tile) + KEY_BYTES, v, first_key(tile), values_arrived(tile));
  }

  // Score `i` is of line `i / 2 % 2`, and of this key of the tile.
  static DEVICE u32 key(u32 i) { return i / 4 * 8 + lane_id() % 4 * 2 + i % 2; }

  DEVICE void score(f32 (&scores)[SCORES], u32 tile) const {
    constexpr int V = L::SPANNED ? 1 : dividing(L::KEYS, 2), LAST_KEYS = L::SPANNED ? 0 : L::KEYS - (ALL_TILES - 1) * L::TILE_KEYS;
    f32 bias[SCORES];
    if constexpr (L::MASKED) {
      UNROLL for (u32 i = 0; i < SCORES; i += V) {
        Index row = Count(head) * L::QUERIES + lesser<Count>(query(i / 2 % 2), L::QUERIES - 1), column = first_key(tile) + key(i);
        auto run = layer.mask.template load<V>(row, i / 4 * 8 + 8 > LAST_KEYS ? lesser<Count>(column, L::KEYS - V) : column);
        UNROLL for (int j = 0; j < V; j++) bias[i + j] = run[j];
      }
    }
    const Factor a = Factor::swizzled(base + warp / 4 * 64 * ROW_BYTES), b = Factor::swizzled(keys(tile));
    keys_arrived(tile).await(tile / L::STAGES % 2);
    start_products();
    L::first_score(scores, a, b);
    UNROLL for (u32 step = 1; step < divide_up(L::DEPTH, 16); step++)
      L::score(scores, a + (step / 4 * QUERY_BLOCK + step % 4 * STEP_BYTES), b + (step / 4 * KEY_BLOCK + step % 4 * STEP_BYTES));
    group_products();
    await_products<0>();
    pin(scores);
    UNROLL for (u32 i = 0; i < SCORES; i++) {
      if constexpr (L::MASKED) scores[i] = masked_score<L>(scores[i], L::SCALE, bias[i]);
      if (!L::SPANNED && i / 4 * 8 + 8 > LAST_KEYS && (ALL_TILES == 1 || first_key(tile + 1) > L::KEYS) && key(i) >= LAST_KEYS) scores[i] = lowest<f32>();
    }
    auto sees_all = [&](Span span) { return span.holds(first_key(tile)) && span.holds(first_key(tile + 1) - 1); };
    if (L::SPANNED && !(sees_all(seen[0]) && sees_all(seen[1]))) {
      UNROLL for (u32 i = 0; i < SCORES; i++)
        if (!seen[i / 2 % 2].holds(first_key(tile) + key(i))) scores[i] = lowest<f32>();
    }
  }

  // What a cache holds past the last key may be NaN, which a share of zero would not hide.
  DEVICE void clear_unseen_values(u32 tile) const {
    if (first_key(tile + 1) <= all.end) return;
    u8* values = (u8*)__cvta_shared_to_generic(keys(tile) + KEY_BYTES);
    for (u32 at = (all.end - first_key(tile)) * ROW_BYTES + thread_id() * 16; at < KEY_BLOCK; at += L::THREADS * 16) {
      UNROLL for (u32 block = 0; block < FEATURE_BLOCKS; block++) *(Bytes16*)(values + block * KEY_BLOCK + at) = {};
    }
    publish_shared();
    barrier();
  }

  // Turns scores into shares of the highest so far, and scales what came before to match.
  DEVICE void weigh(f32 (&scores)[SCORES]) {
    UNROLL for (u32 line = 0; line < 2; line++) {
      // Four chains, since each operation waits for the last.
      auto at = [=](u32 n) { return n / 2 * 4 + line * 2 + n % 2; };
      f32 tops[4] = {top[line], top[line], top[line], top[line]}, sums[4] = {};
      UNROLL for (u32 n = 0; n < SCORES / 2; n++) tops[n % 4] = max(tops[n % 4], scores[at(n)]);
      f32 highest = across_lanes<Max, 1, 4>(max(max(tops[0], tops[1]), max(tops[2], tops[3])));
      if (__builtin_expect(is_undefined<L>(highest), false)) {
        UNROLL for (u32 n = 0; n < SCORES / 2; n++) scores[at(n)] = lowest<f32>();
        total[line] = highest - highest, highest = top[line];
      }
      f32 level = finite(highest);
      auto share = [=](f32 score) { return fast_exp2(L::MASKED ? (score - level) * UNIT : fma(score, UNIT, -level * UNIT)); };
      UNROLL for (u32 n = 0; n < SCORES / 2; n++) sums[n % 4] += scores[at(n)] = share(scores[at(n)]);
      if constexpr (TILES > 1) scale(line, share(top[line]));
      total[line] += (sums[0] + sums[1]) + (sums[2] + sums[3]);
      top[line] = highest;
    }
  }

  DEVICE void scale(u32 line, f32 factor) {
    total[line] *= factor;
    UNROLL for (u32 block = 0; block < FEATURE_BLOCKS; block++) {
      UNROLL for (u32 n = 0; n < L::MIXED_COLUMNS / 4; n++) mixed[block][n / 2 * 4 + line * 2 + n % 2] *= factor;
    }
  }

  DEVICE void absorb(u32 tile) {
    f32 scores[SCORES];
    score(scores, tile);
    if (L::QUERIES % L::TILE_QUERIES == 0 || first_query + warp * 16 < L::QUERIES) weigh(scores);
    i32 shares[SCORES / 2];
    UNROLL for (u32 i = 0; i < SCORES / 2; i++) shares[i] = packed(typename L::Element{}, scores + 2 * i);
    const Factor values = Factor::swizzled(keys(tile) + KEY_BYTES);
    values_arrived(tile).await(tile / L::STAGES % 2);
    if constexpr (L::SPANNED) clear_unseen_values(tile);
    pin(shares);
    UNROLL for (u32 block = 0; block < FEATURE_BLOCKS; block++) pin(mixed[block]);
    start_products();
    UNROLL for (u32 step = 0; step < L::TILE_KEYS / 16; step++) {
      UNROLL for (u32 block = 0; block < FEATURE_BLOCKS; block++)
        L::mix(mixed[block], shares + 4 * step, values + (block * KEY_BLOCK + step * 16 * ROW_BYTES));
    }
    group_products();
    await_products<0>();
    UNROLL for (u32 block = 0; block < FEATURE_BLOCKS; block++) pin(mixed[block]);
  }

  // Sends the line that the other workgroup finishes, and leaves the whole of its own as line 0.
  DEVICE void trade() {
    auto slot = [&](u32 run) { return base + INBOX + (run * L::THREADS + thread_id()) * 16; };
    auto pair = [&](u32 run, u32 i) { return mixed[(run - 1) / BLOCK_RUNS] + (run - 1) % BLOCK_RUNS * 8 + i / 2 * 4 + i % 2; };
    auto part_with = [&](f32& first, f32 second) {
      const f32 given = rank ? first : second;
      first = rank ? second : first;
      return given;
    };
    UNROLL for (u32 run = 0; run < RUNS; run++) {
      f32 given[4] = {};
      if (run == 0) given[0] = part_with(top[0], top[1]), given[1] = part_with(total[0], total[1]);
      else UNROLL for (u32 i = 0; i < 4; i++) given[i] = part_with(pair(run, i)[0], pair(run, i)[2]);
      send(in_workgroup(rank ^ 1, slot(run)), in_workgroup(rank ^ 1, delivered().address), given);
    }
    if (rank) seen[0] = seen[1];
    delivered().await_cluster();
    auto received = [&](u32 run) { return read<4, 1, 4>((const f32*)__cvta_shared_to_generic(slot(run))); };
    const auto levels = received(0);
    const f32 level = finite(max(top[0], levels[0]));
    const f32 own = fast_exp2((top[0] - level) * UNIT), theirs = fast_exp2((levels[0] - level) * UNIT);
    total[0] = fma(total[0], own, levels[1] * theirs);
    UNROLL for (u32 run = 1; run < RUNS; run++) {
      const auto values = received(run);
      UNROLL for (u32 i = 0; i < 4; i++) *pair(run, i) = fma(*pair(run, i), own, values[i] * theirs);
    }
  }

  // The four lanes of a line hold every fourth pair of a band. They trade, to hold eight neighbours.
  static DEVICE Pack<f32, 8> gathered(Pack<f32, 8> values) {
    UNROLL for (u32 bit = 1; bit < 4; bit *= 2) {
      UNROLL for (u32 i = 0; i < 8; i++) {
        if (i / 2 & bit) continue;
        bool upper = lane_id() & bit;
        f32 low = values.at[i], high = values.at[i + 2 * bit], other = read_lane(upper ? low : high, lane_id() ^ bit);
        values.at[i] = upper ? other : low, values.at[i + 2 * bit] = upper ? high : other;
      }
    }
    return values;
  }

  DEVICE void finish() {
    if constexpr (L::SPLIT > 1) trade();
    UNROLL for (u32 line = 0; line < 2 / L::SPLIT; line++) {
      f32 sum = across_lanes<Add, 1, 4>(total[line]);
      scale(line, gives_zeros<L>(sum) || seen[line].is_empty() ? 0 : reciprocal(sum));
      Index row = output_row<L>(head, query(line + rank));
      UNROLL for (u32 band = 0; band < divide_up(L::FEATURES, 32); band++) {
        auto values = gathered(unit<8>(mixed[band / 2], band % 2, line));
        u32 column = band * 32 + unit_index() * 8;
        if (query(line + rank) < L::QUERIES && column < L::FEATURES) emit(layer.output, row, column, values);
      }
    }
  }
};

template <class L>
DEVICE void hopper_attention(const L& layer, const TensorMap& q, const TensorMap& k, const TensorMap& v, u64* stamp) {
  extern SHARED __align__(1024) u8 tiles[];
  HopperAttention<L> state{layer, shared_address(tiles)};
  if (state.warp == 0 && elect()) {
    prefetch(q), prefetch(k), prefetch(v);
    UNROLL for (u32 stage = 0; stage < L::STAGES; stage++) {
      state.keys_arrived(stage).create(1), state.values_arrived(stage).create(1);
      if constexpr (state.TILES > L::STAGES) state.drained(stage).create(L::THREADS / WAVE);
    }
    if constexpr (L::SPLIT > 1) state.delivered().create(1), state.delivered().expect(state.INBOX_BYTES);
    publish_gates();
  }
  barrier();
  if constexpr (L::SPLIT > 1) cluster_barrier();
  begin(stamp);
  UNROLL for (u32 line = 0; line < 2; line++) state.seen[line] = span_of(layer, state.head / L::HEADS, state.query(line));
  state.all = hull_of<L::TILE_QUERIES>(layer, state.head / L::HEADS, state.first_query);
  u32 count = (state.all.end - state.all.first + L::TILE_KEYS - 1) / L::TILE_KEYS;
  if constexpr (L::SPLIT > 1) {
    const u32 skipped = state.rank * count / L::SPLIT;
    state.all.first += skipped * L::TILE_KEYS, count = (state.rank + 1) * count / L::SPLIT - skipped;
  }
  if (state.warp == 0 && elect()) {
    UNROLL for (u32 tile = 0; tile < L::STAGES; tile++)
      if (tile < count) state.fetch_tile(q, k, v, tile);
  }
  ROLLED for (u32 tile = 0; tile < count; tile++) {
    __syncwarp();
    state.absorb(tile);
    if (state.TILES <= L::STAGES || tile + L::STAGES >= count) continue;
    // Only the warp that refills waits, so the warpgroups need not keep in step.
    if (lane_id() == 0) state.drained(tile).arrive();
    if (state.warp == 0 && elect()) {
      state.drained(tile).await(tile / L::STAGES % 2);
      state.fetch_tile(q, k, v, tile + L::STAGES);
    }
  }
  state.finish();
}

}  // namespace hw
