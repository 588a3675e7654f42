// Decision trees, from the table that `params/forest.rs` describes.

namespace hw {

// The bound of the leaf that a row comes to in one tree.
template <class L> DEVICE auto descend(const L& layer, Index row, Count tree) {
  typedef typename L::Word Word;
  constexpr Word SIGN = ~(~Word(0) >> 1), INFINITE = sizeof(Word) == 4 ? 0x7f800000ull : 0x7ffull << 52;
  const Word* node = layer.nodes.data + tree / 2 * 6 + tree % 2;
  ROLLED for (Count step = 0; step < L::DEPTH && node[2] != 0; step++) {
    const Word probe = node[2], bits = bit_cast<Word>(layer.x(row, Index(probe / 2 - 1)));
    const bool is_above = (bits & ~SIGN) > INFINITE ? probe % 2 : (bits & SIGN ? ~bits : bits | SIGN) > node[0];
    node = layer.nodes.data + node[4] + is_above;
  }
  return node[0];
}

// A row's `LANES` threads each walk a tree, and then each merge those leaves into targets of their own,
// in the order of the trees.
template <class L> DEVICE void forest(const L& layer, u64* stamp) {
  typedef typename L::Value Value;
  typedef typename L::Word Word;
  constexpr int OWN = divide_up(L::TARGETS, L::LANES);
  SHARED Word found[L::THREADS];
  // Threads past the last row repeat it, because they meet the others at the barriers.
  const Count place = item_id<L>() / L::LANES, lane = thread_id() % L::LANES;
  const Index row = lesser<Count>(place, L::ROWS - 1);
  auto totals = Pack<Value, OWN>::of(L::Op::template identity<Value>());
  begin(stamp);
  ROLLED for (Count first = 0; first < L::TREES; first += L::LANES) {
    if (first + lane < L::TREES) found[thread_id()] = descend(layer, row, first + lane);
    barrier();
    const Count count = lane < L::TARGETS ? lesser<Count>(L::LANES, L::TREES - first) : 0;
    for (Count tree = 0; tree < count; tree++) {
      const Word leaf = found[thread_id() - lane + tree];
      if constexpr (L::TARGETS == 1) {
        totals.at[0] = L::Op::merge(totals.at[0], bit_cast<Value>(leaf));
      } else {
        const Word* entry = layer.leaves.data + leaf + 1;
        for (Word left = entry[-1]; left > 0; left--, entry += 2) {
          if (entry[0] % L::LANES != lane) continue;
          Value& total = totals.at[OWN == 1 ? 0 : entry[0] / L::LANES];
          total = L::Op::merge(total, bit_cast<Value>(entry[1]));
        }
      }
    }
    barrier();
  }
  for (Count own = 0; own < OWN; own++) {
    const Count target = own * L::LANES + lane;
    if (place < L::ROWS && target < L::TARGETS) emit(layer.output, row, target, Pack<Value, 1>{{totals.at[own]}});
  }
}

}  // namespace hw
