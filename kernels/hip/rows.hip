// Kernels that combine many elements: softmax, norms, scans and reductions. Each merges in a fixed
// order, so that a run always gives the same bits.

namespace hw {

// Merges `x` over the `LANES` threads of a row. A row of more than one wave has its own workgroup.
template <class Op, int LANES, class T> DEVICE T across_row(T x) {
  x = across_lanes<Op, 1, lesser(LANES, WAVE)>(x);
  if constexpr (LANES > WAVE) {
    SHARED T parts[LANES / WAVE];
    barrier();
    if (lane_id() == 0) parts[thread_id() / WAVE] = x;
    barrier();
    x = parts[0];
    UNROLL for (int wave = 1; wave < LANES / WAVE; wave++) x = Op::merge(x, parts[wave]);
  }
  return x;
}

// One thread's share of a row: every `LANES`th run of `VECTOR` columns.
template <class L> struct Share {
  static constexpr Count STEP = L::LANES * L::VECTOR, RUNS = divide_up(L::COLUMNS, STEP);
  // Whether the share stays in registers. A longer one is read again on each pass.
  static constexpr bool HELD = RUNS * L::VECTOR <= 32;

  // Threads past the last row repeat it, because they take part in the merges.
  const Count place = item_id<L>() / L::LANES;
  const Index row = lesser<Count>(place, L::ROWS - 1);

  template <class Visit> DEVICE void each(Visit visit) const {
    auto step = [&](Count run) {
      Count column = run * STEP + thread_id() % L::LANES * L::VECTOR;
      if (L::COLUMNS % STEP == 0 || column < L::COLUMNS) visit(run, column);
    };
    if constexpr (HELD) {
      UNROLL for (int run = 0; run < (int)RUNS; run++) step(run);
    } else {
      _Pragma("unroll 4") for (Count run = 0; run < RUNS; run++) step(run);
    }
  }

  // Gives a function of (run, column) for what `fetch(column)` gives, fetched now if it is held.
  template <class Fetch> DEVICE auto hold(Fetch fetch) const {
    if constexpr (HELD) {
      Pack<decltype(fetch(0)), RUNS> held{};
      each([&](Count run, Index column) { held.at[run] = fetch(column); });
      return [held](Count run, Index) { return held.at[run]; };
    } else {
      return [fetch](Count, Index column) { return fetch(column); };
    }
  }

  template <class M> DEVICE auto hold_row(const M& matrix, Index at) const {
    return hold([matrix, at](Index column) { return matrix.template load<L::VECTOR>(at, column); });
  }

  // Merges `function` of each element over the whole row.
  template <class Op, class Runs, class Function> DEVICE auto fold(const Runs& x, Function function) const {
    typedef typename L::Value Value;
    auto totals = Pack<Value, L::VECTOR>::of(Op::template identity<Value>());
    each([&](Count run, Index column) {
      auto values = x(run, column);
      UNROLL for (int i = 0; i < L::VECTOR; i++) totals.at[i] = Op::merge(totals.at[i], function((Value)values[i]));
    });
    UNROLL for (int half = L::VECTOR / 2; half > 0; half /= 2) {
      UNROLL for (int i = 0; i < half; i++) totals.at[i] = Op::merge(totals.at[i], totals.at[i + half]);
    }
    return across_row<Op, L::LANES>(totals.at[0]);
  }
};

template <class L> DEVICE void softmax(const L& layer, u64* stamp) {
  typedef typename L::Value Value;
  Share<L> share;
  begin(stamp);
  auto x = share.hold_row(layer.x, share.row);
  Value top = share.template fold<Max>(x, [](Value x) { return x; });
  Value total = share.template fold<Add>(x, [=](Value x) { return exp(x - top); });
  Value correction = L::LOG ? log(total) : 1 / total;
  if (share.place >= L::ROWS) return;
  share.each([&](Count run, Index column) {
    auto values = x(run, column);
    Pack<Value, L::VECTOR> result;
    UNROLL for (int i = 0; i < L::VECTOR; i++) {
      Value shifted = (Value)values[i] - top;
      result.at[i] = L::LOG ? shifted - correction : exp(shifted) * correction;
    }
    emit(layer.output, share.row, column, result);
  });
}

template <class L> DEVICE void norm(const L& layer, u64* stamp) {
  typedef typename L::Value Value;
  constexpr Value SHARE = Value(1) / L::COLUMNS;
  Share<L> share;
  if constexpr (!L::CONSTANT_WEIGHTS) begin(stamp);
  auto scale = share.hold_row(layer.scale, 0);
  auto bias = share.hold_row(layer.bias, 0);
  if constexpr (L::CONSTANT_WEIGHTS) begin(stamp);
  auto x = share.hold_row(layer.x, share.row);
  Value mean = 0;
  if constexpr (L::CENTRED) mean = share.template fold<Add>(x, [](Value x) { return x; }) * SHARE;
  Value squares = share.template fold<Add>(x, [=](Value x) { return (x - mean) * (x - mean); });
  Value factor = reciprocal(sqrt(fma(squares, SHARE, (Value)L::EPSILON)));
  if (share.place >= L::ROWS) return;
  if constexpr (L::MEASURED) {
    if (thread_id() % L::LANES == 0) write<1, 2>(layer.moments + 2 * share.row, Stored<f32, 2>{{f32(factor), f32(-mean * factor)}});
  }
  share.each([&](Count run, Index column) {
    auto values = x(run, column);
    auto scales = scale(run, column);
    auto biases = bias(run, column);
    Pack<Value, L::VECTOR> result;
    UNROLL for (int i = 0; i < L::VECTOR; i++)
      result.at[i] = fma(((Value)values[i] - mean) * factor, (Value)scales[i], (Value)biases[i]);
    emit(layer.output, share.row, column, result);
  });
}

// A wave walks along each row.
template <class L> DEVICE void scan(const L& layer, u64* stamp) {
  typedef typename L::Value Value;
  typedef typename L::Op Op;
  Count row = item_id<L>() / WAVE;
  begin(stamp);
  if (row >= L::ROWS) return;
  Value carry = Op::template identity<Value>();
  for (Count first = 0; first < L::COLUMNS; first += WAVE) {
    Count column = first + lane_id();
    Value x = column < L::COLUMNS ? (Value)layer.x(row, column) : Op::template identity<Value>();
    UNROLL for (u32 distance = 1; distance < WAVE; distance *= 2) {
      Value earlier = read_lane(x, (lane_id() - distance) % WAVE);
      if (lane_id() >= distance) x = Op::merge(earlier, x);
    }
    x = Op::merge(carry, x);
    carry = read_lane(x, WAVE - 1);
    if (column < L::COLUMNS) emit(layer.output, row, column, Pack<Value, 1>{{x}});
  }
}

// A partial result of a reduction: the total so far, and where it was first met.
template <class L> struct Partial {
  typedef typename L::Value Value;
  Value total;
  Count place;

  DEVICE void merge(Value other, Count at) {
    Value merged = L::Op::merge(total, other);
    if constexpr (L::INDEX) {
      auto wins = [=](Value x) { return x == merged || x != x; };
      place = !wins(other) ? place : wins(total) ? lesser(place, at) : at;
    }
    total = merged;
  }
  DEVICE auto result() const {
    if constexpr (L::INDEX) return (i64)place;
    else if constexpr (L::MEAN) return Value(total / Value(L::LENGTH));
    else return total;
  }
};

// `LANES` threads share each run of outputs. They are neighbours if their elements are.
template <class L> DEVICE void reduce(const L& layer, u64* stamp) {
  typedef typename L::Value Value;
  constexpr int V = L::VECTOR, OUTPUTS = L::THREADS / L::LANES, APART = L::ALONG ? 1 : OUTPUTS;
  constexpr Count RUNS = L::COLUMNS / V;
  SHARED Partial<L> parts[V][L::THREADS];
  u32 lane = thread_id() / APART % L::LANES;
  Count item = Count(block_id()) * OUTPUTS + (L::ALONG ? thread_id() / L::LANES : thread_id() % OUTPUTS);
  Count row = item / RUNS, column = item % RUNS * V;
  auto own = Pack<Partial<L>, V>::of({L::Op::template identity<Value>(), ~Count(0)});
  begin_briefly(stamp);
  _Pragma("unroll 8") for (Count turn = 0; turn < divide_up(L::LENGTH, L::LANES); turn++) {
    Count at = turn * L::LANES + lane;
    auto x = layer.x.template load<V>(lesser<Count>(row, L::ROWS - 1) * L::LENGTH + lesser<Count>(at, L::LENGTH - 1), column);
    UNROLL for (int i = 0; i < V; i++)
      if (at < L::LENGTH) own.at[i].merge(x[i], at);
  }
  UNROLL for (u32 half = L::LANES / 2; half > 0; half /= 2) {
    UNROLL for (int i = 0; i < V; i++)
      if (lane / half == 1) parts[i][thread_id()] = own.at[i];
    barrier();
    UNROLL for (int i = 0; i < V; i++) {
      if (lane >= half) continue;
      const Partial<L>& other = parts[i][thread_id() + half * APART];
      own.at[i].merge(other.total, other.place);
    }
  }
  if (lane != 0 || row >= L::ROWS) return;
  Pack<decltype(own.at[0].result()), V> results;
  UNROLL for (int i = 0; i < V; i++) results.at[i] = own.at[i].result();
  emit(layer.output, row, column, results);
}

}  // namespace hw
