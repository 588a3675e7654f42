// Pools and depthwise convolutions. A thread works on `VECTOR` channels. If the input is
// quantised, `ZERO` is its code for zero.

namespace hw {

template <class L, class Value, class Weights>
DEVICE Value absorb(Value total, Value x, const Weights& weights, int channel) {
  if constexpr (L::WEIGHTED) return fma(L::ZERO ? Value(x - L::ZERO) : x, (Value)weights[channel], total);
  else return L::Op::merge(total, x);
}

template <class L> DEVICE auto tap_weights(const L& layer, Index tap, Index channel) {
  if constexpr (L::WEIGHTED) return layer.weights.template load<L::VECTOR>(tap, channel);
  else return 0;
}

// Any window, one tap at a time.
template <class L> DEVICE void window(const L& layer, u64* stamp) {
  typedef typename L::Value Value;
  constexpr int V = L::VECTOR;
  constexpr Count RUNS = L::COLUMNS / V, TAPS = Count(L::D::TAPS) * L::H::TAPS * L::W::TAPS;
  Count item = item_id<L>(), pixel = item / RUNS, channel = item % RUNS * V;
  begin(stamp);
  if (pixel >= L::ROWS) return;
  auto total = Pack<Value, V>::of(L::Op::template identity<Value>());
  _Pragma("unroll 4") for (Count tap = 0; tap < TAPS; tap++) {
    Index source;
    if (!find_source<L>(pixel, tap, source)) continue;
    auto x = layer.x.template load<V>(source, channel);
    auto weights = tap_weights(layer, tap, channel);
    UNROLL for (int i = 0; i < V; i++) total.at[i] = absorb<L>(total.at[i], (Value)x[i], weights, i);
  }
  emit(layer.output, pixel, channel, total);
}

// A small flat window, for `PIXELS` neighbours in a line. Each input is loaded once, and all the
// loads are in flight together. The weights are constants.
template <class L> DEVICE void small_window(const L& layer, u64* stamp) {
  typedef typename L::Value Value;
  typedef typename L::H H;
  typedef typename L::W W;
  constexpr int V = L::VECTOR, P = L::PIXELS, SPAN = (P - 1) * W::STRIDE + (W::TAPS - 1) * W::DILATION + 1;
  constexpr Count RUNS = L::COLUMNS / V, STRIPS = divide_up(W::OUTPUTS, P), LINES = L::ROWS / W::OUTPUTS;
  Count item = item_id<L>(), channel = item % RUNS * V;
  Count first = item / RUNS % STRIPS * P, line = item / RUNS / STRIPS;

  decltype(tap_weights(layer, 0, 0)) weights[H::TAPS * W::TAPS];
  UNROLL for (int tap = 0; tap < H::TAPS * W::TAPS; tap++) weights[tap] = tap_weights(layer, tap, channel);
  auto constants = layer.output.template constants<V>(channel);
  begin_briefly(stamp);
  if (line >= LINES) return;

  typedef Stored<typename decltype(layer.x)::Element, V> Run;
  const auto nothing = Pack<Value, V>::of(L::Op::template identity<Value>());
  Run patch[H::TAPS][SPAN];
  UNROLL for (int y = 0; y < H::TAPS; y++) {
    Count h = H::source(line % H::OUTPUTS, y);
    Count start = (line / H::OUTPUTS * H::INPUTS + h) * W::INPUTS;
    UNROLL for (int x = 0; x < SPAN; x++) {
      Count w = W::source(first, 0) + x;
      patch[y][x] = Run::of(L::ZERO ? Pack<Value, V>::of(L::ZERO) : nothing);
      if (h < H::INPUTS && w < W::INPUTS) patch[y][x] = layer.x.template load<V>(start + w, channel);
    }
  }
  UNROLL for (int p = 0; p < P; p++) {
    if (W::OUTPUTS % P && first + p >= W::OUTPUTS) break;
    auto total = nothing;
    UNROLL for (int tap = 0; tap < H::TAPS * W::TAPS; tap++) {
      const Run& x = patch[tap / W::TAPS][p * W::STRIDE + tap % W::TAPS * W::DILATION];
      UNROLL for (int i = 0; i < V; i++) total.at[i] = absorb<L>(total.at[i], (Value)x[i], weights[tap], i);
    }
    Index pixel = line * W::OUTPUTS + first + p;
    layer.output.finish(constants, layer.output.template operands<V>(pixel, channel), pixel, channel, total);
  }
}

// Prepares an image of few channels for the copy engine. For each line of outputs, it writes the
// padded input line with the vertical taps of each pixel side by side, `DEPTH` elements in all.
// A whole window is then one run of memory. A thread writes `PIXELS` pixels.
template <class L> DEVICE void unfold(const L& layer, u64* stamp) {
  typedef typename L::H H;
  typedef typename L::W W;
  constexpr int LENGTH = L::PIXELS * L::DEPTH, RUN = dividing(LENGTH, 8);
  constexpr Count STRIPS = L::COLUMNS / LENGTH;
  Count item = item_id<L>(), line = item / STRIPS, strip = item % STRIPS;
  begin(stamp);
  if (line >= L::ROWS) return;
  Pack<f32, RUN> runs[LENGTH / RUN];
  UNROLL for (int at = 0; at < LENGTH; at++) {
    int tap = at % L::DEPTH / L::CHANNELS, channel = at % L::DEPTH % L::CHANNELS;
    Count h = H::source(line % H::OUTPUTS, tap), w = strip * L::PIXELS + at / L::DEPTH - W::BEFORE;
    bool inside = tap < H::TAPS && h < H::INPUTS && w < W::INPUTS;
    Index pixel = (line / H::OUTPUTS * H::INPUTS + h) * W::INPUTS + w;
    runs[at / RUN].at[at % RUN] = inside ? (f32)layer.x(pixel, channel) : 0.f;
  }
  UNROLL for (int run = 0; run < LENGTH / RUN; run++) emit(layer.output, line, strip * LENGTH + run * RUN, runs[run]);
}

}  // namespace hw
