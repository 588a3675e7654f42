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

// `COUNT` outputs along one dimension that share their inputs. With a dilation, those are `GAP` apart.
template <class S, int COUNT> struct Strip {
  static constexpr int GAP = S::STRIDE == 1 || COUNT == 1 ? S::DILATION : 1, TAP = S::DILATION / GAP;
  static constexpr int SPAN = (COUNT - 1) * S::STRIDE + (S::TAPS - 1) * TAP + 1;
  static constexpr Count STRIPS = COUNT == 1 ? S::OUTPUTS : divide_up(S::OUTPUTS, COUNT * GAP) * GAP;
  const Count first;

  DEVICE Strip(Count strip) : first(strip / GAP * GAP * COUNT + strip % GAP) {}
  DEVICE Count output(int at) const { return first + at * GAP; }
  DEVICE bool has_output(int at) const { return STRIPS * COUNT == S::OUTPUTS || output(at) < S::OUTPUTS; }
  DEVICE Offset start() const { return Offset(first) * S::STRIDE - S::BEFORE; }
  DEVICE bool has_input(int at) const { return Count(start() + at * GAP) < S::INPUTS; }
  // The tap by which an output reads an input, or else -1.
  static CONSTEXPR int tap(int output, int input) {
    int distance = input - output * S::STRIDE;
    return distance >= 0 && distance % TAP == 0 && distance / TAP < S::TAPS ? distance / TAP : -1;
  }
};

// A small flat window, for `LINES` by `PIXELS` outputs. Each input is loaded once, `AHEAD` lines
// before it is used. The weights are constants.
template <class L> DEVICE void small_window(const L& layer, u64* stamp) {
  typedef typename L::Value Value;
  typedef Strip<typename L::H, L::LINES> Down;
  typedef Strip<typename L::W, L::PIXELS> Across;
  constexpr int V = L::VECTOR, TAPS = L::H::TAPS * L::W::TAPS;
  constexpr Count RUNS = L::COLUMNS / V, IMAGES = L::ROWS / L::H::OUTPUTS / L::W::OUTPUTS;
  Count item = item_id<L>(), channel = item % RUNS * V, image = item / RUNS / Across::STRIPS / Down::STRIPS;
  const Across wide(item / RUNS % Across::STRIPS);
  const Down high(item / RUNS / Across::STRIPS % Down::STRIPS);

  decltype(tap_weights(layer, 0, 0)) weights[TAPS];
  UNROLL for (int tap = 0; tap < TAPS; tap++) weights[tap] = tap_weights(layer, tap, channel);
  auto constants = layer.output.template constants<V>(channel);
  auto corner = layer.x.address(0, channel) + (Offset(image) * L::IMAGE_STEP + high.start() * L::LINE_STEP + wide.start() * L::PIXEL_STEP);
  begin_briefly(stamp);
  if (image >= IMAGES) return;

  typedef Stored<typename decltype(layer.x)::Element, V> Run;
  const auto nothing = Pack<Value, V>::of(L::Op::template identity<Value>());
  Run patch[Down::SPAN][Across::SPAN];
  auto fetch = [&](int y) {
    UNROLL for (int x = 0; x < Across::SPAN; x++) {
      const decltype(layer.x) pixel{corner + (y * Down::GAP * L::LINE_STEP + x * Across::GAP * L::PIXEL_STEP)};
      patch[y][x] = Run::of(L::ZERO ? Pack<Value, V>::of(L::ZERO) : nothing);
      if (high.has_input(y) && wide.has_input(x)) patch[y][x] = pixel.template load<V>(0, 0);
    }
  };
  UNROLL for (int y = 0; y < lesser(L::AHEAD, Down::SPAN); y++) fetch(y);
  Pack<Value, V> totals[L::LINES][L::PIXELS];
  UNROLL for (int y = 0; y < Down::SPAN; y++) {
    if (y + L::AHEAD < Down::SPAN) fetch(y + L::AHEAD);
    Value inputs[Across::SPAN][V];
    UNROLL for (int at = 0; at < Across::SPAN * V; at++) inputs[at / V][at % V] = patch[y][at / V][at % V];
    UNROLL for (int line = 0; line < L::LINES; line++) {
      const int down = Down::tap(line, y);
      if (down < 0) continue;
      UNROLL for (int p = 0; p < L::PIXELS; p++) {
        auto& total = totals[line][p];
        if (down == 0) total = nothing;
        UNROLL for (int at = 0; at < L::W::TAPS * V; at++) {
          Value x = inputs[p * L::W::STRIDE + at / V * Across::TAP][at % V];
          total.at[at % V] = absorb<L>(total.at[at % V], x, weights[down * L::W::TAPS + at / V], at % V);
        }
      }
      if (down < L::H::TAPS - 1) continue;
      UNROLL for (int p = 0; p < L::PIXELS; p++) {
        Index pixel = (image * L::H::OUTPUTS + high.output(line)) * L::W::OUTPUTS + wide.output(p);
        if (high.has_output(line) && wide.has_output(p))
          layer.output.finish(constants, layer.output.template operands<V>(pixel, channel), pixel, channel, totals[line][p]);
      }
    }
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
