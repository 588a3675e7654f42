// Non-maximum suppression, with a workgroup for each class.

namespace hw {

struct Box {
  f32 low[2], high[2], area;

  template <class M> static DEVICE Box at(const M& boxes, Index row) {
    Box box;
    UNROLL for (int axis = 0; axis < 2; axis++) {
      f32 a = boxes(row, axis), b = boxes(row, axis + 2);
      box.low[axis] = min(a, b);
      box.high[axis] = max(a, b);
    }
    box.area = (box.high[0] - box.low[0]) * (box.high[1] - box.low[1]);
    return box;
  }
  DEVICE bool overlaps(const Box& other, f32 limit) const {
    f32 both = 1;
    UNROLL for (int axis = 0; axis < 2; axis++)
      both *= max(min(high[axis], other.high[axis]) - max(low[axis], other.low[axis]), 0.f);
    return both > 0 && both / (area + other.area - both) > limit;
  }
};

// A number that is greater for a better box, and never 0. Its low half is the index, inverted.
DEVICE u64 rank_of(f32 score, u32 index) {
  u32 bits = score == 0 ? 0 : bit_cast<u32>(score);
  return u64(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | u32(~index);
}

// Each thread lists its own candidates in every `THREADS`th key. Each round keeps the best of all,
// and the threads strike what it hides from their lists.
template <class L> DEVICE void suppress(const L& layer, u64* stamp) {
  const Index row = block_id(), first = row / L::CLASSES * L::BOXES;
  Count end = thread_id(), kept = 0;
  u64 best = 0;
  auto list = [&](u64 key) {
    *layer.keys.address(row, end) = key;
    end += L::THREADS;
    best = max(best, key);
  };
  begin(stamp);
  const f32 overlap = layer.overlap(0, 0), least = layer.least(0, 0);
  for (Count at = thread_id(); at < L::BOXES; at += L::THREADS) {
    f32 score = layer.scores(row, at);
    if (score > least) list(rank_of(score, at));
  }
  for (; kept < L::KEEP; kept++) {
    const u64 winner = across_row<Max, L::THREADS>(best);
    if (winner == 0) break;
    if (thread_id() == 0) emit(layer.output, row, kept, Pack<i64, 1>{{i64(u32(~winner))}});
    const Box box = Box::at(layer.boxes, first + u32(~winner));
    const Count listed = end;
    end = thread_id();
    best = 0;
    for (Count at = thread_id(); at < listed; at += L::THREADS) {
      u64 key = *layer.keys.address(row, at);
      if (key != winner && !box.overlaps(Box::at(layer.boxes, first + u32(~key)), overlap)) list(key);
    }
  }
  for (Count at = kept + thread_id(); at < L::KEEP; at += L::THREADS) emit(layer.output, row, at, Pack<i64, 1>{{-1}});
}

}  // namespace hw
