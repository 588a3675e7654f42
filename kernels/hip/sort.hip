// A merge sort in which each thread finds the place of one element. Each pass leaves a list for every
// stretch of a row: the columns of its first `KEEP` elements, in order.

namespace hw {

// NaN is the greatest value.
template <class T> DEVICE bool below(T a, T b) { return a < b || (a == a && b != b); }

template <class L, class T> DEVICE bool is_ahead(T other, T own, bool is_earlier) {
  bool less = below(other, own), greater = below(own, other);
  return less || greater ? greater == L::DESCENDING : is_earlier;
}

// Each element counts those among `SPAN` that come before it, and gives up once it is past the kept ones.
template <class L> DEVICE void sort(const L& layer, u64* stamp) {
  constexpr int BATCH = 16;
  Count item = item_id<L>(), row = item / L::COLUMNS, column = item % L::COLUMNS, rank = 0;
  Count stretch = column / L::SPAN, end = lesser<Count>((stretch + 1) * L::SPAN, L::COLUMNS);
  begin(stamp);
  if (row >= L::ROWS) return;
  auto own = layer.x(row, column);
  for (Count first = stretch * L::SPAN; first < end && rank < L::KEEP; first += BATCH) {
    UNROLL for (Count at = first; at < first + BATCH; at++)
      rank += is_ahead<L>(layer.x(row, lesser<Count>(at, end - 1)), own, at < column) && at < end;
  }
  if (rank < L::KEEP) emit(layer.output, row, stretch * L::KEEP + rank, Pack<i64, 1>{{(i64)column}});
}

// Merges the lists of the pass before, `WAYS` at a time. Each has `HELD` of `SPAN` columns.
// The bisections run side by side.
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
