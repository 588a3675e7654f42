// Attention of few queries, which takes as long as reading the keys and values that they see.
//
// `SPLIT` workgroups share a *job*: one query in `BUNCH` heads that have the same keys. Their waves take
// tiles of keys by turns, and the results are merged in order. With `APPENDS`, the kernel also writes
// the newest key and value to the cache.

namespace hw {

// An operand that a map would have written, and that is computed as it is read.
template <class Program, class View, i64 FIRST, i64 COLUMNS> struct Computed {
  Program program;

  DEVICE f32 operator()(Index row, Index column) const {
    const Count at = FIRST + View::offset(row, column), line = at / COLUMNS, place = at % COLUMNS;
    return program.results(program.template constants<1>(place), program.template operands<1>(line, place), Pack<bool, 1>{}, {}).at[0];
  }
};

// One feature's mix over some keys, with their highest score and their total share.
struct alignas(16) Mixed {
  f32 mix, top, total, unused;

  template <int N, class Part> static DEVICE Mixed of(Part part) {
    Mixed all{0, lowest<f32>(), 0, 0}, parts[N];
    UNROLL for (int i = 0; i < N; i++) parts[i] = part(i), all.top = max(all.top, parts[i].top);
    UNROLL for (int i = 0; i < N; i++) {
      const f32 decay = exp(parts[i].top - finite(all.top));
      all.mix = fma(parts[i].mix, decay, all.mix), all.total = fma(parts[i].total, decay, all.total);
    }
    return all;
  }
};

template <class L> struct ThinJob {
  typedef typename L::Element Element;
  typedef Stored<typename decltype(L::k)::Element, 8> KeyRun;
  typedef Stored<typename decltype(L::v)::Element, 8> ValueRun;
  static constexpr u32 BUNCHES = divide_up(L::GROUP, L::BUNCH), KEY_HEADS = L::HEADS / L::GROUP, ITEMS = L::BUNCH * L::FEATURES;
  const L& layer;
  const u32 index;
  const u32 query = index / BUNCHES % L::QUERIES, key_head = index / BUNCHES / L::QUERIES, image = key_head / KEY_HEADS;

  // Counted through all the images. The last bunch of a group may repeat its last head.
  DEVICE u32 head(u32 own) const { return key_head * L::GROUP + lesser<u32>(index % BUNCHES * L::BUNCH + own, L::GROUP - 1); }
  DEVICE Index query_row(u32 own) const { return Count(head(own)) * L::QUERIES + query; }
  DEVICE Index key_row(u32 key) const { return Count(key_head) * L::KEYS + lesser<u32>(key, L::KEYS - 1); }
  DEVICE Span span() const { return span_of(layer, image, query); }

  DEVICE void finish(u32 item, Mixed all, Span seen) const {
    if (index % BUNCHES * L::BUNCH + item / L::FEATURES >= L::GROUP) return;
    const Pack<f32, 1> result{{seen.is_empty() ? 0 : all.mix * normaliser<L>(all.total)}};
    emit(layer.output, output_row<L>(head(item / L::FEATURES), query), item % L::FEATURES, result);
  }
};

// What a workgroup's waves have in common.
template <class L> struct ThinShelf {
  typedef ThinJob<L> Job;
  static constexpr u32 WAVES = L::THREADS / WAVE;
  alignas(16) typename L::Element queries[L::BUNCH][L::DEPTH + 8];
  alignas(16) typename decltype(L::k)::Element key[L::DEPTH];
  alignas(16) typename decltype(L::v)::Element value[L::FEATURES];
  alignas(16) f32 mixed[WAVES][L::BUNCH][L::FEATURES + 4];
  f32 tops[WAVES][L::BUNCH], totals[WAVES][L::BUNCH];
};

// The rows of the cache that the newest key and value go to, or else `KEYS`.
struct Newest { u32 key, value; };

// A thread's share of the queries and the newest rows, on their way to shared memory.
template <class L> struct Arrivals {
  static constexpr u32 QUERY_TURNS = divide_up(L::BUNCH * L::DEPTH, L::THREADS);
  f32 queries[QUERY_TURNS], key, value;
  Newest newest{L::KEYS, L::KEYS};

  DEVICE Arrivals(const ThinJob<L>& job) {
    static_assert(L::DEPTH <= L::THREADS && L::FEATURES <= L::THREADS, "a thread has one element of a new row");
    const L& layer = job.layer;
    UNROLL for (u32 turn = 0; turn < QUERY_TURNS; turn++) {
      const u32 at = turn * L::THREADS + thread_id();
      queries[turn] = layer.q(job.query_row(at / L::DEPTH), at % L::DEPTH);
    }
    if constexpr (L::APPENDS) {
      key = layer.new_key(job.key_head, thread_id() % L::DEPTH), value = layer.new_value(job.key_head, thread_id() % L::FEATURES);
      bool failed = false;
      if constexpr (L::GUARDED) failed = *layer.alarm;
      auto place = [&](const auto& spans) {
        const i32 first = spans(job.image, 0), end = spans(job.image, 1);
        return failed || first >= end ? u32(L::KEYS) : lesser<u32>(first, L::KEYS);
      };
      newest = {place(layer.key_place), place(layer.value_place)};
    }
  }

  DEVICE void shelve(const ThinJob<L>& job, ThinShelf<L>& shelf, bool writes) const {
    UNROLL for (u32 turn = 0; turn < QUERY_TURNS; turn++) {
      const u32 at = turn * L::THREADS + thread_id();
      if (at < L::BUNCH * L::DEPTH) shelf.queries[at / L::DEPTH][at % L::DEPTH] = cast<typename L::Element>(queries[turn]);
    }
    auto append = [&](auto cache, auto* shelved, u32 width, u32 row, f32 element) {
      if (thread_id() >= width) return;
      const auto stored = shelved[thread_id()] = cast<typename decltype(cache)::Element>(element);
      if (writes && row < L::KEYS) *cache.address(job.key_row(row), thread_id()) = stored;
    };
    if constexpr (L::APPENDS) {
      append(job.layer.k, shelf.key, L::DEPTH, newest.key, key);
      append(job.layer.v, shelf.value, L::FEATURES, newest.value, value);
    }
  }
};

// A key of a tile, and where along it a run starts, or else the head of a score.
struct Run { u32 key, column; };

// A lane's part of a tile: runs of eight along `Layout`'s keys, and any mask of its scores.
template <class L, class Layout> struct ThinTile {
  typedef ThinJob<L> Job;
  typename Job::KeyRun k[Layout::KEY_RUNS];
  typename Job::ValueRun v[Layout::VALUE_RUNS];
  f32 bias[Layout::SCORES];

  template <u32 WIDTH, class M> static DEVICE auto load(const Job& job, const M& matrix, u32 first, Run at) {
    return matrix.template load<8>(job.key_row(first + at.key), lesser<u32>(at.column, WIDTH - 8));
  }
  DEVICE void fetch_keys(const Job& job, u32 first) {
    UNROLL for (u32 i = 0; i < Layout::KEY_RUNS; i++) k[i] = load<L::DEPTH>(job, job.layer.k, first, Layout::key_run(i));
    UNROLL for (u32 i = 0; i < Layout::SCORES; i++) {
      if constexpr (L::MASKED) bias[i] = job.layer.mask(job.query_row(Layout::score(i).column), lesser<u32>(first + Layout::score(i).key, L::KEYS - 1));
      else bias[i] = 0;
    }
  }
  DEVICE void fetch_values(const Job& job, u32 first) {
    UNROLL for (u32 i = 0; i < Layout::VALUE_RUNS; i++) v[i] = load<L::FEATURES>(job, job.layer.v, first, Layout::value_run(i));
  }

  // The cache may not have the newest rows yet, and what lies outside the span may be NaN.
  DEVICE void mend_keys(const ThinShelf<L>& shelf, u32 first, u32 newest) {
    if (Layout::PADDED_DEPTH == L::DEPTH && !(L::APPENDS && newest - first < Layout::TILE)) return;
    UNROLL for (u32 i = 0; i < Layout::KEY_RUNS; i++) {
      const Run at = Layout::key_run(i);
      if (L::APPENDS && first + at.key == newest) k[i] = read<8, 1, 8>(shelf.key + lesser<u32>(at.column, L::DEPTH - 8));
      if (Layout::PADDED_DEPTH > L::DEPTH && at.column >= L::DEPTH) k[i] = {};
    }
  }
  DEVICE void mend_values(const ThinShelf<L>& shelf, u32 first, u32 newest, Span seen) {
    if (first + Layout::TILE <= seen.end && !(L::APPENDS && newest - first < Layout::TILE)) return;
    UNROLL for (u32 i = 0; i < Layout::VALUE_RUNS; i++) {
      const Run at = Layout::value_run(i);
      if (L::APPENDS && first + at.key == newest) v[i] = read<8, 1, 8>(shelf.value + lesser<u32>(at.column, L::FEATURES - 8));
      if (first + at.key >= seen.end) v[i] = {};
    }
  }

  DEVICE f32 score(f32 product, u32 i, u32 first, Span seen) const {
    return first + Layout::score(i).key < seen.end ? masked_score<L, f32>(product, L::SCALE, bias[i]) : lowest<f32>();
  }
};

// A wave's running softmax, in any type. `LANES` neighbours share a key.
template <class L> struct LaneMixer {
  static constexpr u32 LANES = L::KEY_LANES, KEY_RUNS = 2, VALUE_RUNS = 2, SCORES = KEY_RUNS * L::BUNCH;
  static constexpr u32 TILE = KEY_RUNS * WAVE / LANES, PADDED_DEPTH = LANES * 8;
  static DEVICE Run key_run(u32 i) { return {i * (WAVE / LANES) + lane_id() / LANES, lane_id() % LANES * 8}; }
  static DEVICE Run value_run(u32 i) { return key_run(i); }
  static DEVICE Run score(u32 i) { return {key_run(i % KEY_RUNS).key, i / KEY_RUNS}; }

  Stored<typename L::Element, 8> q[L::BUNCH] = {};
  f32 top[L::BUNCH], total[L::BUNCH] = {}, mixed[L::BUNCH][8] = {}, shares[L::BUNCH][KEY_RUNS];

  DEVICE LaneMixer(const ThinShelf<L>& shelf) {
    UNROLL for (u32 h = 0; h < L::BUNCH; h++) {
      top[h] = lowest<f32>();
      if (key_run(0).column < L::DEPTH) q[h] = read<8, 1, 8>(shelf.queries[h] + key_run(0).column);
    }
  }

  DEVICE void weigh(const ThinTile<L, LaneMixer>& tile, u32 first, Span seen) {
    UNROLL for (u32 h = 0; h < L::BUNCH; h++) {
      f32 scores[KEY_RUNS] = {}, highest = top[h];
      UNROLL for (u32 run = 0; run < KEY_RUNS; run++) {
        UNROLL for (u32 i = 0; i < 8; i++) scores[run] = fma(q[h][i], tile.k[run][i], scores[run]);
        scores[run] = tile.score(across_lanes<Add, 1, LANES>(scores[run]), h * KEY_RUNS + run, first, seen);
        highest = max(highest, scores[run]);
      }
      highest = across_lanes<Max, LANES, WAVE>(highest);
      const f32 decay = exp(top[h] - finite(highest));
      top[h] = highest, total[h] *= decay;
      UNROLL for (u32 i = 0; i < 8; i++) mixed[h][i] *= decay;
      UNROLL for (u32 run = 0; run < KEY_RUNS; run++) total[h] += shares[h][run] = exp(scores[run] - finite(highest));
    }
  }

  DEVICE void mix(const ThinTile<L, LaneMixer>& tile) {
    UNROLL for (u32 at = 0; at < SCORES; at++) {
      const u32 h = at / KEY_RUNS, run = at % KEY_RUNS;
      UNROLL for (u32 i = 0; i < 8; i++) mixed[h][i] = fma(shares[h][run], tile.v[run][i], mixed[h][i]);
    }
  }

  DEVICE void leave(ThinShelf<L>& shelf, u32 wave) const {
    UNROLL for (u32 h = 0; h < L::BUNCH; h++) {
      const f32 sum = across_lanes<Add, LANES, WAVE>(total[h]);
      Stored<f32, 8> all;
      UNROLL for (u32 i = 0; i < 8; i++) all.set(i, across_lanes<Add, LANES, WAVE>(mixed[h][i]));
      if (lane_id() == 0) shelf.tops[wave][h] = top[h], shelf.totals[wave][h] = sum;
      if (lane_id() < L::FEATURES / 8) write<1, 4>(shelf.mixed[wave][h] + lane_id() * 8, all);
    }
  }
};

// Workgroups that leave their parts in memory, for `merge_attention`.
template <class L> struct SeparateMerge {
  struct Memory {};
  static constexpr bool MAY_WORK_ALONE = L::SPLIT == 1;
  DEVICE SeparateMerge(Memory&) {}
  DEVICE void prepare(const ThinJob<L>&, u32, u32) {}
  static DEVICE Mixed* parts(const L& layer, u32 job, u32 item) { return (Mixed*)layer.parts + (Count(job) * ThinJob<L>::ITEMS + item) * L::SPLIT; }
  DEVICE void give(const ThinJob<L>& job, u32 item, u32 rank, Mixed part) {
    if constexpr (L::SPLIT > 1) parts(job.layer, job.index, item)[rank] = part;
  }
  DEVICE void finish(const ThinJob<L>&, u32, Span) {}
};

template <class L, class Mixer, class Merge> DEVICE void attend_thin(const L& layer, u64* stamp) {
  typedef ThinJob<L> Job;
  constexpr u32 WAVES = L::THREADS / WAVE, TILE = Mixer::TILE, STRIDE = L::SPLIT * WAVES * TILE;
  struct Memory {
    ThinShelf<L> shelf;
    typename Merge::Memory merge;
  };
  static_assert(sizeof(Memory) <= L::SHARED_BYTES, "the launch has room");
  extern SHARED Bytes16 attention_memory[];
  Memory& memory = *(Memory*)attention_memory;
  ThinShelf<L>& shelf = memory.shelf;
  const Job job{layer, block_id() / L::SPLIT};
  const u32 rank = block_id() % L::SPLIT, wave = thread_id() / WAVE, own = (rank * WAVES + wave) * TILE;

  // The span may not be written yet. A right guess lets the first keys come along with it.
  admit_next_kernel();
  const Span guess = span_of<true>(layer, job.image, job.query);
  Merge merge(memory.merge);
  merge.prepare(job, guess.first + own, guess.end);
  begin(stamp);
  const Span seen = job.span();
  const Arrivals<L> arrivals(job);
  ThinTile<L, Mixer> tile;
  auto fetch = [&](u32 first) { tile.fetch_keys(job, first), tile.fetch_values(job, first); };
  const bool is_early = guess.first + own < guess.end;
  if (is_early) fetch(guess.first + own);
  arrivals.shelve(job, shelf, rank == 0 && job.index % Job::BUNCHES == 0);
  const bool is_alone = Merge::MAY_WORK_ALONE && (L::SPLIT == 1 || seen.end <= seen.first + WAVES * TILE);
  if (is_alone && rank > 0) return;
  u32 first = seen.first + own;
  if (first < seen.end && !(is_early && guess.first == seen.first)) fetch(first);
  shared_barrier();

  Mixer mixer(shelf);
  ROLLED for (; first < seen.end; first += STRIDE) {
    const bool goes_on = first + STRIDE < seen.end;
    tile.mend_keys(shelf, first, arrivals.newest.key);
    mixer.weigh(tile, first, seen);
    if (goes_on) tile.fetch_keys(job, first + STRIDE);
    tile.mend_values(shelf, first, arrivals.newest.value, seen);
    mixer.mix(tile);
    if (goes_on) tile.fetch_values(job, first + STRIDE);
  }
  mixer.leave(shelf, wave);
  shared_barrier();

  UNROLL for (u32 turn = 0; turn < divide_up(Job::ITEMS, L::THREADS); turn++) {
    const u32 item = turn * L::THREADS + thread_id(), h = item / L::FEATURES;
    if (item >= Job::ITEMS) break;
    const auto part = Mixed::of<WAVES>([&](int i) { return Mixed{shelf.mixed[i][h][item % L::FEATURES], shelf.tops[i][h], shelf.totals[i][h]}; });
    if (is_alone) job.finish(item, part, seen);
    else merge.give(job, item, rank, part);
  }
  if (!is_alone) merge.finish(job, rank, seen);
}

template <class L> DEVICE void thin_attention(const L& layer, u64* stamp) { attend_thin<L, LaneMixer<L>, SeparateMerge<L>>(layer, stamp); }

template <class L> DEVICE void merge_attention(const L& layer, u64* stamp) {
  const u32 index = item_id<L>() / ThinJob<L>::ITEMS, item = item_id<L>() % ThinJob<L>::ITEMS;
  begin_briefly(stamp);
  if (index >= L::JOBS) return;
  const ThinJob<L> job{layer, index};
  job.finish(item, Mixed::of<L::SPLIT>([&](int rank) { return SeparateMerge<L>::parts(layer, index, item)[rank]; }), job.span());
}

}  // namespace hw
