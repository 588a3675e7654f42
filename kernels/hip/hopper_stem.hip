// A convolution of an image with few channels, on Hopper, straight from any type and layout.
//
// The pixels of one stride make a *chunk* of 16 bytes. In a line of chunks, each output's window
// starts one chunk after the last one's, which is how the matrix cores step from row to row: so
// they read the windows where they lie. A workgroup has 64 outputs of each of `LINES` lines.
//
// A weight of zero would not keep a NaN out, so no window reads a pixel that it lacks: each line has
// a second copy of the windows' last chunks without such pixels, and an odd chunk pairs with zeros.
//
// A max pool may follow, with the windows `PoolH` and `PoolW`. The lines and the strip are then those
// of the pool. It takes the sums themselves, so the epilogue must keep their order.

namespace hw {

template <class L> DEVICE void hopper_stem(const L& layer, u64* stamp) {
  typedef typename L::H H;
  typedef typename L::W W;
  typedef typename L::PoolH PoolH;
  typedef typename L::PoolW PoolW;
  constexpr bool POOLED = PoolH::TAPS * PoolW::TAPS > 1;
  constexpr u32 STRIP = (64 - PoolW::TAPS) / PoolW::STRIDE + 1, SUMMED_LINES = (L::LINES - 1) * PoolH::STRIDE + PoolH::TAPS;
  constexpr u32 ACROSS = divide_up(W::TAPS, W::STRIDE), CHUNKS = H::TAPS * ACROSS, STEPS = divide_up(CHUNKS, 2);
  constexpr u32 LOADED = 64 + ACROSS - 1, ROWS = (SUMMED_LINES - 1) * H::STRIDE + (H::TAPS - 1) * H::DILATION + 1, PATCH = ROWS * LOADED;
  constexpr u32 LAST_PIXELS = W::TAPS % W::STRIDE, PITCH = LOADED + (LAST_PIXELS ? 64 : 0), ZEROS = ROWS * PITCH;
  constexpr u32 U = L::UNIT, BANDS = divide_up(L::N, 4 * U), BLOCK_BYTES = BANDS * 4 * U * ROW_BYTES, WEIGHT_BYTES = divide_up(STEPS, 4) * BLOCK_BYTES;
  constexpr u32 STRIPS = divide_up(PoolW::OUTPUTS, STRIP), BELTS = divide_up(PoolH::OUTPUTS, L::LINES), TURNS = divide_up(PATCH, L::THREADS);
  extern SHARED __align__(1024) u8 memory[];
  const u32 base = shared_address(memory), warp = warp_id();
  const u32 first_column = block_id() % STRIPS * STRIP, first_line = block_id() / STRIPS % BELTS * L::LINES;
  const Count first_w = PoolW::source(first_column, 0), first_h = PoolH::source(first_line, 0);
  const Count image = block_id() / STRIPS / BELTS;
  const Gate arrived{base + WEIGHT_BYTES + 16 * (ZEROS + 64)};
  if (warp == 0 && elect()) {
    arrived.create(1);
    publish_gates();
    arrived.expect(WEIGHT_BYTES);
    copy_bytes<false>(base, layer.weights, WEIGHT_BYTES, arrived);
  }
  // A thread has a unit of each band, or under a pool the same one of several pixels.
  constexpr u32 UNITS = 4 * BANDS, OWN = POOLED ? 1 : BANDS;
  auto place = [](u32 band) { return (POOLED ? thread_id() % UNITS : band * 4 + unit_index()) * U; };
  auto column = [&](u32 band) { return lesser<u32>(place(band), L::N - U); };
  typename L::Output::template Constants<U> constants[OWN];
  UNROLL for (u32 band = 0; band < OWN; band++) constants[band] = layer.output.template constants<U>(column(band));
  auto put = [](u32 at, const Pack<f32, 8>& chunk) {
    write<1, 8>((typename L::Element*)(memory + WEIGHT_BYTES) + 8 * at, Stored<typename L::Element, 8>::of(chunk));
  };
  if (CHUNKS % 2 && thread_id() < 64) put(ZEROS + thread_id(), {});
  begin(stamp);

  Pack<f32, 8> chunks[TURNS] = {};
  UNROLL for (u32 turn = 0; turn < TURNS; turn++) {
    u32 at = lesser(turn * L::THREADS + thread_id(), PATCH - 1);
    Count h = H::source(first_h, 0) + at / LOADED;
    UNROLL for (u32 pixel = 0; pixel < W::STRIDE; pixel++) {
      Count w = W::source(first_w + at % LOADED, pixel);
      if (h >= H::INPUTS || w >= W::INPUTS) continue;
      auto* first = layer.x.data + Offset(image * L::IMAGE_STEP + h * L::LINE_STEP + w * L::PIXEL_STEP);
      UNROLL for (int c = 0; c < L::CHANNELS; c++) chunks[turn].at[pixel * L::CHANNELS + c] = L::pixel((f32)widen(first[c * L::CHANNEL_STEP]), c);
    }
  }
  UNROLL for (u32 turn = 0; turn < TURNS; turn++) {
    u32 at = turn * L::THREADS + thread_id(), place = at / LOADED * PITCH + at % LOADED;
    if (at >= PATCH) continue;
    put(place, chunks[turn]);
    UNROLL for (u32 i = LAST_PIXELS * L::CHANNELS; i < 8; i++) chunks[turn].at[i] = 0;
    if (LAST_PIXELS && at % LOADED >= ACROSS - 1) put(place + 64, chunks[turn]);
  }
  publish_shared();
  barrier();
  arrived.await(0);

  auto offset = [](u32 line, u32 chunk) {
    u32 along = LAST_PIXELS && chunk % ACROSS == ACROSS - 1 ? LOADED : chunk % ACROSS;
    return 16 * (chunk == CHUNKS ? ZEROS : (line * H::STRIDE + chunk / ACROSS * H::DILATION) * PITCH + along);
  };
  typedef f32 Sums[BANDS * 2 * U];
  auto convolve = [&](Sums& sums, u32 line) {
    start_products();
    UNROLL for (u32 step = 0; step < STEPS; step++) {
      Factor windows = Factor::overlapping(base + WEIGHT_BYTES + offset(line, 0) - offset(0, 0), offset(line, 2 * step + 1) - offset(line, 2 * step));
      Factor a = windows + offset(0, 2 * step), b = Factor::swizzled(base) + (step / 4 * BLOCK_BYTES + step % 4 * STEP_BYTES);
      step ? L::multiply(sums, a, b) : L::restart(sums, a, b);
    }
    group_products();
    await_products<0>();
    pin(sums);
  };
  auto finish = [&](u32 line, u32 w, u32 band, const Pack<f32, U>& values) {
    Index row = (image * PoolH::OUTPUTS + first_line + line) * PoolW::OUTPUTS + first_column + w;
    if (first_column + w >= PoolW::OUTPUTS || place(band) >= L::N) return;
    layer.output.finish(constants[band], layer.output.template operands<U>(row, column(band)), row, column(band), values);
  };
  Sums sums;
  ROLLED for (u32 line = 0; line < L::LINES && first_line + line < PoolH::OUTPUTS; line++) {
    if constexpr (!POOLED) {
      convolve(sums, line);
      UNROLL for (u32 u = 0; u < 2 * BANDS; u++) finish(line, unit_row(warp, u % 2), u / 2, unit<U>(sums, u / 2, u % 2));
    } else {
      // The padding keeps a warp's rows in different banks.
      constexpr u32 WIDTH = UNITS * U + 4, PIXELS = L::THREADS / UNITS;
      f32* strip = (f32*)(memory + WEIGHT_BYTES + 16 * (ZEROS + 128));
      Sums greatest;
      UNROLL for (u32 tap = 0; tap < PoolH::TAPS; tap++) {
        // A window's last line may be the first of the next.
        if (tap > 0 || line == 0 || PoolH::TAPS != PoolH::STRIDE + 1) convolve(sums, line * PoolH::STRIDE + tap);
        bool inside = PoolH::source(first_line + line, tap) < H::OUTPUTS;
        UNROLL for (u32 i = 0; i < BANDS * 2 * U; i++) {
          if (tap == 0) greatest[i] = inside ? sums[i] : lowest<f32>();
          else if (inside) greatest[i] = max(greatest[i], sums[i]);
        }
      }
      if (line > 0) barrier();
      UNROLL for (u32 u = 0; u < 2 * BANDS; u++)
        write<1, 4>(strip + unit_row(warp, u % 2) * WIDTH + (u / 2 * 4 + unit_index()) * U, Stored<f32, U>::of(unit<U>(greatest, u / 2, u % 2)));
      barrier();
      UNROLL for (u32 first = 0; first < STRIP; first += PIXELS) {
        u32 w = first + thread_id() / UNITS;
        if (w >= lesser(STRIP, first + PIXELS)) continue;
        auto values = Pack<f32, U>::of(lowest<f32>());
        UNROLL for (u32 tap = 0; tap < PoolW::TAPS; tap++) {
          if (PoolW::source(first_column + w, tap) >= W::OUTPUTS) continue;
          auto run = read<U, 1, 4>(strip + (w * PoolW::STRIDE + tap) * WIDTH + place(0));
          UNROLL for (u32 i = 0; i < U; i++) values.at[i] = max(values.at[i], run[i]);
        }
        finish(line, w, 0, values);
      }
    }
  }
}

}  // namespace hw
