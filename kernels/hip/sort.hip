// A merge sort. Each pass leaves a list for every stretch of a row: the columns of its first `KEEP`
// elements, in order.

namespace hw {

// NaN is the greatest value.
template <class T> DEVICE bool below(T a, T b) { return a < b || (a == a && b != b); }

template <class L, class T> DEVICE bool is_ahead(T other, T own, bool is_earlier) {
  bool less = below(other, own), greater = below(own, other);
  return less || greater ? greater == L::DESCENDING : is_earlier;
}

// A bitonic network in shared memory. A workgroup has two elements for each thread, in whole stretches
// of `SPAN`, which is a power of two.
template <class L> DEVICE void sort(const L& layer, u64* stamp) {
  constexpr Count STRETCHES = divide_up(L::COLUMNS, L::SPAN);
  SHARED decltype(layer.x(0, 0)) values[2 * L::THREADS];
  SHARED Count columns[2 * L::THREADS];
  auto stretch = [](u32 place) { return Count(block_id()) * (2 * L::THREADS / L::SPAN) + place / L::SPAN; };
  begin(stamp);
  UNROLL for (u32 turn = 0; turn < 2; turn++) {
    u32 place = turn * L::THREADS + thread_id();
    Count row = stretch(place) / STRETCHES, column = stretch(place) % STRETCHES * L::SPAN + place % L::SPAN;
    values[place] = layer.x(lesser<Count>(row, L::ROWS - 1), lesser<Count>(column, L::COLUMNS - 1));
    columns[place] = column;
  }
  barrier();
  ROLLED for (u32 run = 2; run <= L::SPAN; run *= 2) {
    ROLLED for (u32 half = run / 2; half > 0; half /= 2) {
      // The first comparison mirrors the run, so that every one puts the same way round.
      u32 first = 2 * thread_id() - (thread_id() & (half - 1)), second = first ^ (2 * half == run ? run - 1 : half);
      auto early = values[first], late = values[second];
      Count from = columns[first], to = columns[second];
      // What lies past the row's end starts last, and stays there.
      if (to < L::COLUMNS && is_ahead<L>(late, early, to < from))
        values[first] = late, values[second] = early, columns[first] = to, columns[second] = from;
      barrier();
    }
  }
  UNROLL for (u32 turn = 0; turn < 2; turn++) {
    u32 place = turn * L::THREADS + thread_id(), rank = place % L::SPAN;
    Count row = stretch(place) / STRETCHES, list = stretch(place) % STRETCHES;
    if (row < L::ROWS && rank < L::KEEP) emit(layer.output, row, list * L::KEEP + rank, Pack<i64, 1>{{(i64)columns[place]}});
  }
}

// Merges the lists of the pass before, `WAYS` at a time. Each has `HELD` of `SPAN` columns.
// A thread finds the place of one element, by bisections that run side by side.
template <class L> DEVICE void merge_sorted(const L& layer, u64* stamp) {
  constexpr Count LISTS = divide_up(L::COLUMNS, L::SPAN);
  constexpr int WAYS = lesser<Count>(L::WAYS, LISTS);
  auto length = [](Count list) { return list < LISTS ? lesser<Count>(L::HELD, L::COLUMNS - list * L::SPAN) : 0; };
  Count item = item_id<L>(), row = item / (LISTS * L::HELD), list = item / L::HELD % LISTS, stretch = list / L::WAYS;
  begin(stamp);
  if (row >= L::ROWS || item % L::HELD >= length(list)) return;
  Count column = layer.lists(row, list * L::HELD + item % L::HELD), ahead[WAYS] = {}, rank = 0;
  auto own = layer.x(row, column);
  ROLLED for (Count step = L::FIRST_STEP; step > 0; step /= 2) {
    UNROLL for (int way = 0; way < WAYS; way++) {
      Count other = stretch * L::WAYS + way, probe = ahead[way] + step - 1;
      bool exists = probe < length(other);
      Count at = layer.lists(row, exists ? other * L::HELD + probe : 0);
      ahead[way] += is_ahead<L>(layer.x(row, at), own, at < column) && exists ? step : 0;
    }
  }
  UNROLL for (int way = 0; way < WAYS; way++) rank += ahead[way];
  if (rank < L::KEEP) emit(layer.output, row, stretch * L::KEEP + rank, Pack<i64, 1>{{(i64)column}});
}

}  // namespace hw
