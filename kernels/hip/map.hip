// Kernels in which each thread moves a few elements: maps, checks, gathers and scatters.

namespace hw {

// The first word of a report, as the runtime reads it.
constexpr i64 INDEX_FAILED = 1, REQUIREMENT_FAILED = 2;

// `ACROSS` neighbouring threads have neighbouring rows, for an operand that lies transposed.
template <class L> DEVICE void map(const L& layer, u64* stamp) {
  constexpr Count RUNS = L::COLUMNS / L::VECTOR;
  Count item = item_id<L>();
  Count row = item / (L::ACROSS * RUNS) * L::ACROSS + item % L::ACROSS, column = item / L::ACROSS % RUNS * L::VECTOR;
  auto constants = layer.output.template constants<L::VECTOR>(column);
  begin(stamp);
  if (row >= L::ROWS) return;
  auto operands = layer.output.template operands<L::VECTOR>(row, column);
  if constexpr (L::GUARDED) {
    if (*layer.alarm) return;
  }
  layer.output.finish(constants, operands, row, column, Pack<bool, L::VECTOR>{});
}

// Tells the host of the first index out of range. Each offender looks back only as far as the one
// before it, so together they read each index once.
template <class L> DEVICE void inspect(const L& layer, Count at) {
  auto fails = [&](Count at) { return (i64)layer.indices(0, at) < L::LEAST || (i64)layer.indices(0, at) > L::MOST; };
  if (!fails(at)) return;
  ROLLED for (Count earlier = at; earlier > 0; earlier--) {
    if (fails(earlier - 1)) return;
  }
  *layer.alarm = 1;
  layer.report[0] = same<decltype(layer.indices(0, at)), bool> ? REQUIREMENT_FAILED : INDEX_FAILED;
  layer.report[1] = layer.indices(0, at);
}

template <class L> DEVICE void check(const L& layer, u64* stamp) {
  begin_briefly(stamp);
  if (item_id<L>() < L::COUNT) inspect(layer, item_id<L>());
}

// A negative index counts from the end.
template <class T> DEVICE i64 from_end(T index, i64 length) {
  if constexpr (same<T, u64>) return lesser<u64>(index, length);
  else return index < T(0) ? index + length : index;
}

template <class L> DEVICE void gather(const L& layer, u64* stamp) {
  constexpr Count RUNS = L::COLUMNS / L::VECTOR;
  Count item = item_id<L>(), row = item / RUNS, column = item % RUNS * L::VECTOR;
  begin(stamp);
  if (item >= L::ROWS * RUNS) return;
  i64 index = from_end(layer.indices(0, row % L::COUNT), L::LENGTH);
  Index source = row / L::COUNT * L::LENGTH + min<i64>(max<i64>(index, 0), L::LENGTH - 1);
  auto run = layer.data.template load<L::VECTOR>(source, column);
  Pack<decltype(run[0]), L::VECTOR> values;
  UNROLL for (int i = 0; i < L::VECTOR; i++) values.at[i] = run[i];
  emit(layer.output, row, column, values);
  if constexpr (L::CHECKED) {
    if (row < L::COUNT && column == 0) inspect(layer, row);
  }
}

struct Replace {
  template <class T> static DEVICE T merge(T, T update) { return update; }
};

// A thread owns one column of every `PARTS`th row, so updates land in order without atomics.
template <class L> DEVICE void scatter(const L& layer, u64* stamp) {
  typedef typename L::Value Value;
  Count item = item_id<L>(), part = item / L::COLUMNS, column = item % L::COLUMNS;
  begin(stamp);
  if (part >= L::PARTS) return;
  for (Index update = 0; update < L::UPDATES; update++) {
    u64 row = from_end(layer.indices(0, update), L::ROWS);
    if (row >= L::ROWS || row % L::PARTS != part) continue;
    Value merged = L::Op::merge((Value)layer.data(row, column), (Value)layer.updates(update, column));
    layer.data.store(row, column, Pack<Value, 1>{{merged}});
  }
}

// Each thread moves one element of the update, if its row has a place.
template <class L> DEVICE void write_rows(const L& layer, u64* stamp) {
  typedef typename L::Value Value;
  Count item = item_id<L>(), row = item / L::COLUMNS, column = item % L::COLUMNS;
  Count table = row / L::COUNT, entry = table / L::TABLES;
  begin(stamp);
  if (entry >= L::ENTRIES) return;
  if constexpr (L::GUARDED) {
    if (*layer.alarm) return;
  }
  i64 place = (i64)layer.spans(entry, 0) + row % L::COUNT;
  if (place < 0 || place >= layer.spans(entry, 1) || place >= L::ROWS) return;
  layer.data.store(table * L::ROWS + (Count)place, column, Pack<Value, 1>{{(Value)layer.update(row, column)}});
}

}  // namespace hw
