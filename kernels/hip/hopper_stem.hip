// A convolution of an image with few channels, on Hopper, straight from any type and layout.
//
// The pixels of one stride make a *chunk* of 16 bytes. In a line of chunks, each output's window
// starts one chunk after the last one's, which is how the matrix cores step from row to row: so
// they read the windows where they lie. A workgroup has 64 outputs of each of `LINES` lines.
//
// A weight of zero would not keep a NaN out, so no window reads a pixel that it lacks: each line has
// a second copy of the windows' last chunks without such pixels, and an odd chunk pairs with zeros.

namespace hw {

template <class L> DEVICE void hopper_stem(const L& layer, u64* stamp) {
  typedef typename L::H H;
  typedef typename L::W W;
  constexpr u32 ACROSS = divide_up(W::TAPS, W::STRIDE), CHUNKS = H::TAPS * ACROSS, STEPS = divide_up(CHUNKS, 2);
  constexpr u32 LOADED = 64 + ACROSS - 1, ROWS = (L::LINES - 1) * H::STRIDE + (H::TAPS - 1) * H::DILATION + 1, PATCH = ROWS * LOADED;
  constexpr u32 LAST_PIXELS = W::TAPS % W::STRIDE, PITCH = LOADED + (LAST_PIXELS ? 64 : 0), ZEROS = ROWS * PITCH;
  constexpr u32 U = L::UNIT, BANDS = divide_up(L::N, 4 * U), BLOCK_BYTES = BANDS * 4 * U * ROW_BYTES, WEIGHT_BYTES = divide_up(STEPS, 4) * BLOCK_BYTES;
  constexpr u32 STRIPS = divide_up(W::OUTPUTS, 64), BELTS = divide_up(H::OUTPUTS, L::LINES), TURNS = divide_up(PATCH, L::THREADS);
  extern SHARED __align__(1024) u8 memory[];
  const u32 base = shared_address(memory), warp = warp_id();
  const u32 first_w = block_id() % STRIPS * 64, first_h = block_id() / STRIPS % BELTS * L::LINES;
  const Count image = block_id() / STRIPS / BELTS;
  const Gate arrived{base + WEIGHT_BYTES + 16 * (ZEROS + 64)};
  if (warp == 0 && elect()) {
    arrived.create(1);
    publish_gates();
    arrived.expect(WEIGHT_BYTES);
    copy_bytes<false>(base, layer.weights, WEIGHT_BYTES, arrived);
  }
  auto column = [](u32 band) { return lesser<u32>((band * 4 + unit_index()) * U, L::N - U); };
  typename L::Output::template Constants<U> constants[BANDS];
  UNROLL for (u32 band = 0; band < BANDS; band++) constants[band] = layer.output.template constants<U>(column(band));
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
      UNROLL for (int c = 0; c < L::CHANNELS; c++) chunks[turn].at[pixel * L::CHANNELS + c] = (f32)widen(first[c * L::CHANNEL_STEP]) - L::ZERO;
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
  ROLLED for (u32 line = 0; line < L::LINES && first_h + line < H::OUTPUTS; line++) {
    f32 sums[BANDS * 2 * U] = {};
    pin(sums);
    start_products();
    UNROLL for (u32 step = 0; step < STEPS; step++) {
      Factor windows = Factor::overlapping(base + WEIGHT_BYTES + offset(line, 0) - offset(0, 0), offset(line, 2 * step + 1) - offset(line, 2 * step));
      L::multiply(sums, windows + offset(0, 2 * step), Factor::swizzled(base) + (step / 4 * BLOCK_BYTES + step % 4 * STEP_BYTES));
    }
    group_products();
    await_products<0>();
    pin(sums);
    UNROLL for (u32 u = 0; u < 2 * BANDS; u++) {
      u32 w = first_w + unit_row(warp, u % 2), band = u / 2;
      Index row = (image * H::OUTPUTS + first_h + line) * W::OUTPUTS + w;
      if (w >= W::OUTPUTS || (band * 4 + unit_index()) * U >= L::N) continue;
      layer.output.finish(constants[band], layer.output.template operands<U>(row, column(band)), row, column(band), unit<U>(sums, band, u % 2));
    }
  }
}

}  // namespace hw
