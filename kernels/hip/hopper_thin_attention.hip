// Attention of few queries on Hopper: on the matrix cores, and with a cluster for each job.

namespace hw {

// A warp's running softmax, in 16 bits. The keys and values go from memory straight into the
// factors. A lane's line is a head while it scores, and eight features while it mixes.
template <class L> struct CoreMixer {
  typedef typename L::Element Element;
  static constexpr u32 DEPTH_RUNS = divide_up(L::DEPTH, 32), FEATURE_RUNS = divide_up(L::FEATURES, 64);
  static constexpr u32 TILE = 16, KEY_RUNS = 2 * DEPTH_RUNS, VALUE_RUNS = 4 * FEATURE_RUNS, SCORES = 4, PADDED_DEPTH = 32 * DEPTH_RUNS;
  static DEVICE u32 line() { return lane_id() / 4; }
  static DEVICE Run key_run(u32 i) { return {i / DEPTH_RUNS * 8 + line(), i % DEPTH_RUNS * 32 + unit_index() * 8}; }
  static DEVICE Run score(u32 i) { return {i / 2 * 8 + unit_index() * 2 + i % 2, line()}; }
  static DEVICE Run value_run(u32 i) { return {score(i % 4).key, i / 4 * 64 + line() * 8}; }

  const ThinShelf<L>& shelf;
  // Feature `64 * run + 8 * line() + j` of head `2 * unit_index() + i` is `mixed[run][j / 2][j % 2 * 2 + i]`.
  f32 top = lowest<f32>(), total = 0, mixed[FEATURE_RUNS][4][4] = {}, decay;
  Pack<u32, 2> shares;

  DEVICE CoreMixer(const ThinShelf<L>& shelf) : shelf(shelf) {}

  DEVICE void weigh(const ThinTile<L, CoreMixer>& tile, u32 first, Span seen) {
    f32 products[2][4] = {}, scores[SCORES], highest = top;
    // Wide heads leave no registers to keep the queries in.
    __syncwarp();
    UNROLL for (u32 run = 0; run < DEPTH_RUNS; run++) {
      const auto q = read<8, 1, 8>(shelf.queries[line() % L::BUNCH] + lesser<u32>(key_run(run).column, L::DEPTH - 8));
      UNROLL for (u32 i = 0; i < 4; i++) {
        const auto& k = tile.k[i % 2 * DEPTH_RUNS + run];
        const u32 word = i / 2 * 2;
        multiply_tiles<Element>(products[i % 2], {{q.word[word], 0, q.word[word + 1], 0}}, {{k.word[word], k.word[word + 1]}});
      }
    }
    UNROLL for (u32 i = 0; i < SCORES; i++) highest = max(highest, scores[i] = tile.score(products[i / 2][i % 2], i, first, seen));
    highest = across_lanes<Max, 1, 4>(highest);
    auto share = [level = finite(highest)](f32 score) { return fast_exp2((score - level) * 1.44269504f); };
    decay = share(top);
    top = highest, total *= decay;
    UNROLL for (u32 i = 0; i < SCORES; i++) total += scores[i] = share(scores[i]);
    shares = {{packed(Element{}, scores), packed(Element{}, scores + 2)}};
  }

  DEVICE void mix(const ThinTile<L, CoreMixer>& tile) {
    const f32 decays[2] = {read_lane(decay, 8 * unit_index()), read_lane(decay, 8 * unit_index() + 4)};
    UNROLL for (u32 at = 0; at < 4 * FEATURE_RUNS; at++) {
      const u32 run = at / 4, word = at % 4;
      Pack<u32, 4> values;
      UNROLL for (u32 i = 0; i < 4; i++) {
        const auto* keys = tile.v + 4 * run + i / 2 * 2;
        values.at[i] = permuted(keys[0].word[word], keys[1].word[word], i % 2 ? 0x7632 : 0x5410);
        mixed[run][word][i] *= decays[i % 2];
      }
      multiply_tiles<Element>(mixed[run][word], values, shares);
    }
  }

  DEVICE void leave(ThinShelf<L>& shelf, u32 wave) const {
    const f32 sum = across_lanes<Add, 1, 4>(total);
    if (line() < L::BUNCH && unit_index() == 0) shelf.tops[wave][line()] = top, shelf.totals[wave][line()] = sum;
    UNROLL for (u32 i = 0; i < 2 * FEATURE_RUNS; i++) {
      const u32 feature = i / 2 * 64 + line() * 8, head = 2 * unit_index() + i % 2;
      Stored<f32, 8> run;
      UNROLL for (u32 j = 0; j < 8; j++) run.set(j, mixed[i / 2][j / 2][j % 2 * 2 + i % 2]);
      if (feature < L::FEATURES && head < L::BUNCH) write<1, 4>(shelf.mixed[wave][head] + feature, run);
    }
  }
};

// Each workgroup of a cluster finishes its own stretch of the items. The others send it their parts.
template <class L, u32 TILE> struct ClusterMerge {
  static constexpr u32 OWN = ThinJob<L>::ITEMS / L::SPLIT;
  static constexpr bool MAY_WORK_ALONE = true;
  struct Memory {
    Mixed inbox[L::SPLIT][OWN];
    u64 gate;
  };
  Memory& memory;
  const Gate delivered{shared_address(&memory.gate)};

  DEVICE ClusterMerge(Memory& memory) : memory(memory) {
    if constexpr (L::SPLIT > 1) {
      if (thread_id() == 0) delivered.create(1), delivered.expect(sizeof memory.inbox), publish_gates();
      cluster_barrier();
    }
  }

  // Brings a warp's first tile to the cache, while the kernels before it still run.
  DEVICE void prepare(const ThinJob<L>& job, u32 first, u32 end) const {
    const u32 key = first + lane_id();
    auto warm = [&](const auto& matrix, u32 width) {
      UNROLL for (u32 at = 0; at < width; at += 128 / sizeof *matrix.data) prefetch(matrix.address(job.key_row(key), at));
    };
    if (lane_id() < TILE && key < end) warm(job.layer.k, L::DEPTH), warm(job.layer.v, L::FEATURES);
  }

  DEVICE void give(const ThinJob<L>&, u32 item, u32 rank, Mixed part) const {
    const u32 owner = item / OWN;
    send(in_workgroup(owner, shared_address(&memory.inbox[rank][item % OWN])), in_workgroup(owner, delivered.address), bit_cast<Pack<f32, 4>>(part).at);
  }

  DEVICE void finish(const ThinJob<L>& job, u32 rank, Span seen) const {
    if (thread_id() >= OWN) return;
    delivered.await_cluster();
    for (u32 at = thread_id(); at < OWN; at += L::THREADS)
      job.finish(rank * OWN + at, Mixed::of<L::SPLIT>([&](int from) { return memory.inbox[from][at]; }), seen);
  }
};

template <class L> DEVICE void hopper_thin_attention(const L& layer, u64* stamp) {
  typedef Either<L::ON_CORES, CoreMixer<L>, LaneMixer<L>> Mixer;
  attend_thin<L, Mixer, ClusterMerge<L, Mixer::TILE>>(layer, stamp);
}

}  // namespace hw
