// A convolution whose groups have few channels, on `mma.sync`: a grouped one, or a network's first.
//
// A workgroup reads the patch of the image under `LINES` by `PIXELS` outputs once, for `SPAN` groups,
// and the cores read each window where it lies. A warp keeps `STRIP` blocks of 8 filters in registers.
// Each group has whole chunks of 16 bytes, so that no NaN reaches another group through a zero weight.

namespace hw {

template <class L> struct Patch {
  typedef typename L::H H;
  typedef typename L::W W;
  typedef typename L::Left T;
  static constexpr u32 RUN = 16 / sizeof(T), BYTES = L::CHANNELS * sizeof(T), CHUNKS = divide_up(BYTES, 16), RUNS = L::SPAN * CHUNKS;
  static constexpr u32 HIGH = (L::LINES - 1) * H::STRIDE + (H::TAPS - 1) * H::DILATION + 1;
  static constexpr u32 WIDE = (L::PIXELS - 1) * W::STRIDE + (W::TAPS - 1) * W::DILATION + 1;
  // An odd number of chunks spreads neighbouring pixels over the banks.
  static constexpr u32 PITCH = 16 * (RUNS | 1), SIZE = HIGH * WIDE * PITCH;
  static constexpr u32 WINDOW = H::TAPS * W::TAPS * CHUNKS, STEPS = divide_up(WINDOW, 2);
  // A thread copies the same chunk of several pixels, in batches that registers can hold.
  static constexpr u32 DOWN = L::THREADS / RUNS, PASSES = divide_up(HIGH * WIDE, DOWN), BATCH = lesser<u32>(PASSES, 8);

  // Where the window of one of the tile's outputs starts, and one of its chunks after that.
  static DEVICE u32 corner(u32 output) { return (output / L::PIXELS * H::STRIDE * WIDE + output % L::PIXELS * W::STRIDE) * PITCH; }
  static CONSTEXPR u32 offset(u32 chunk) {
    const u32 tap = chunk / CHUNKS;
    return (tap / W::TAPS * H::DILATION * WIDE + tap % W::TAPS * W::DILATION) * PITCH + 16 * (chunk % CHUNKS);
  }

  // A chunk of an image of any type and layout.
  struct Gathered {
    Stored<typename decltype(L::x)::Element, lesser<u32>(RUN, 4 * divide_up(L::CHANNELS, 4))> held;

    template <class From> DEVICE void start(u32, const From* from, u32 bytes) {
      UNROLL for (u32 i = 0; i < lesser<u32>(RUN, L::CHANNELS); i++) held.set(i, i * sizeof(T) < bytes ? from[i * L::CHANNEL_STEP] : From{});
    }
    DEVICE void land(u32 to) const {
      Stored<T, RUN> run{};
      UNROLL for (u32 i = 0; i < lesser<u32>(RUN, L::CHANNELS); i++) {
        if constexpr (same<T, typename decltype(L::x)::Element>) run.set(i, held.element(i));
        else run.set(i, cast<T>(held[i]));
      }
      write<1, RUN>((T*)__cvta_shared_to_generic(to), run);
    }
  };

  static DEVICE void fetch(const L& layer, u32 base, Count image, Count top, Count left, Count first_group) {
    const u32 run = thread_id() % RUNS, group = first_group + run / CHUNKS;
    const u32 bytes = L::GROUPS % L::SPAN && group >= L::GROUPS ? 0 : BYTES % 16 ? bytes_in<BYTES>(run % CHUNKS) : 16;
    const auto* start = layer.x.data + Offset(image * L::IMAGE_STEP + Count(group * L::CHANNELS + run % CHUNKS * RUN) * L::CHANNEL_STEP);
    if (thread_id() >= DOWN * RUNS) return;
    UNROLL for (u32 first = 0; first < PASSES; first += BATCH) {
      Either<L::PIECE == 0, Gathered, Chunk<L::PIECE ? L::PIECE : 16, BYTES % 16 != 0>> chunks[BATCH];
      auto each = [&](auto visit) {
        UNROLL for (u32 at = 0; at < BATCH; at++) {
          const u32 pixel = thread_id() / RUNS + (first + at) * DOWN;
          if (first + at < PASSES && ((first + at + 1) * DOWN <= HIGH * WIDE || pixel < HIGH * WIDE)) visit(chunks[at], pixel, base + pixel * PITCH + 16 * run);
        }
      };
      each([&](auto& chunk, u32 pixel, u32 to) {
        const Count h = H::source(top, 0) + pixel / WIDE, w = W::source(left, 0) + pixel % WIDE;
        chunk.start(to, start + Offset(h * L::LINE_STEP + w * L::PIXEL_STEP), h < H::INPUTS && w < W::INPUTS ? bytes : 0);
      });
      each([&](auto& chunk, u32, u32 to) { chunk.land(to); });
    }
  }
};

// The sum of blocks that took the steps by turns, so that one did not wait for the last.
template <class L, u32 COUNT> struct Chains {
  Block<L> blocks[COUNT];
  DEVICE typename L::Sum operator[](int i) const { return COUNT > 1 ? add(blocks[0][i], blocks[COUNT - 1][i]) : blocks[0][i]; }
};

template <class L> DEVICE void mma_patch(const L& layer, u64* stamp) {
  typedef Patch<L> P;
  constexpr u32 BLOCKS = divide_up(L::N, 8), STRIPS = L::SPAN * BLOCKS / L::STRIP, PAIRS = divide_up(P::STEPS, 2), CHAINS = L::STRIP > 1 ? 1 : 2;
  constexpr u32 OUTPUTS = L::LINES * L::PIXELS, ROWS = 16 * divide_up(OUTPUTS, 16), SPANS = divide_up(L::GROUPS, L::SPAN);
  constexpr u32 ACROSS = divide_up(L::W::OUTPUTS, L::PIXELS), DOWN = divide_up(L::H::OUTPUTS, L::LINES);
  extern SHARED __align__(128) u8 memory[];
  const u32 base = shared_address(memory), warp = thread_id() / WAVE, first_block = warp % STRIPS * L::STRIP;
  const Count tile = block_id() / SPANS, first_group = block_id() % SPANS * L::SPAN;
  const Count left = tile % ACROSS * L::PIXELS, top = tile / ACROSS % DOWN * L::LINES, image = tile / ACROSS / DOWN;

  Stored<u32, 4> weights[L::STRIP][PAIRS];
  const u32* own = layer.weights + (lesser<Count>(first_group * BLOCKS + first_block, L::GROUPS * BLOCKS - L::STRIP) * PAIRS * WAVE + lane_id()) * 4;
  UNROLL for (u32 at = 0; at < L::STRIP * PAIRS; at++) weights[at / PAIRS][at % PAIRS] = read<4, 1, 4>(own + at * WAVE * 4);
  Finisher<L, ROWS, 8 * L::SPAN * BLOCKS, 1> finisher{layer, (typename L::Sum*)(memory + P::SIZE)};
  const Count group = first_group + finisher.unit() / BLOCKS;
  finisher.column = group * L::N + finisher.unit() % BLOCKS * 8, finisher.end = lesser<Count>(group + 1, L::GROUPS) * L::N;
  auto locate = [=](u32 row) {
    const Count h = top + row / L::PIXELS, w = left + row % L::PIXELS;
    const bool inside = row < OUTPUTS && h < L::H::OUTPUTS && w < L::W::OUTPUTS;
    return Line{Index(inside ? (image * L::H::OUTPUTS + h) * L::W::OUTPUTS + w : 0), inside};
  };
  if constexpr (finisher.EARLY) finisher.fetch_constants();
  begin(stamp);
  P::fetch(layer, base, image, top, left, first_group);
  group_copies();
  if constexpr (finisher.EARLY) finisher.fetch_operands(locate, 0);
  await_copies<0>();
  barrier();

  ROLLED for (u32 row = warp / STRIPS * 16; row < ROWS; row += L::THREADS / WAVE / STRIPS * 16) {
    const u32 window = base + P::corner(lesser(row + lane_id() % 16, OUTPUTS - 1)) + first_block / BLOCKS * P::CHUNKS * 16;
    Chains<L, CHAINS> sums[L::STRIP];
    UNROLL for (u32 step = 0; step < P::STEPS; step++) {
      const bool is_odd = 2 * step + 1 == P::WINDOW;
      const u32 gap = is_odd ? 0 : P::offset(2 * step + 1) - P::offset(2 * step);
      Pack<u32, 4> a = load_matrices(window + lane_id() / 16 * gap + P::offset(2 * step));
      if (is_odd) a.at[2] = a.at[3] = 0;
      UNROLL for (u32 j = 0; j < L::STRIP; j++)
        sums[j].blocks[step % CHAINS].add_step(a, weights[j][step / 2][step % 2 * 2], weights[j][step / 2][step % 2 * 2 + 1]);
    }
    UNROLL for (u32 j = 0; j < L::STRIP; j++) finisher.leave(0, row, 8 * (first_block + j), sums[j]);
  }
  finisher.finish(locate, nullptr);
}

}  // namespace hw
