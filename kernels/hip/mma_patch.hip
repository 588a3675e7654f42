// A convolution on `mma.sync` that reads the patch of the image under a tile once, and each window
// where it lies. It suits groups, images of few channels, and small layers.
//
// A workgroup has `LINES` by `PIXELS` outputs, and `SHARE` blocks of 8 filters of each of `SPAN` groups.
// A warp keeps `STRIP` of those blocks in registers, for one of `SLICES` parts of the channels.
// Each group has whole chunks of 16 bytes, so that no NaN reaches another through a weight of zero,
// unless it is `PAIRED`: two narrow groups that pass for one.

namespace hw {

// The sum of blocks that took the steps by turns, so that one did not wait for the last.
template <class L> struct Chains {
  static constexpr u32 COUNT = L::STRIP * L::ABREAST > 1 ? 1 : 2;
  Block<L> blocks[COUNT];
  DEVICE typename L::Sum operator[](int i) const { return COUNT > 1 ? add(blocks[0][i], blocks[COUNT - 1][i]) : blocks[0][i]; }
};
template <class L> using Strips = Pack<Pack<Chains<L>, L::STRIP>, L::ABREAST>;

// The place of a workgroup, and of a warp in it.
template <class L> struct Post {
  typedef typename L::First S;
  static constexpr u32 BLOCKS = divide_up(L::N, 8), STRIPS = L::SPAN * L::SHARE / L::STRIP, SHARES = divide_up(BLOCKS, L::SHARE);
  static constexpr u32 OUTPUTS = L::LINES * L::PIXELS, ROWS = 16 * divide_up(OUTPUTS, 16), PARTS = L::THREADS / WAVE / STRIPS / L::SLICES;
  static constexpr u32 ACROSS = divide_up(S::W::OUTPUTS, L::PIXELS), DOWN = divide_up(S::H::OUTPUTS, L::LINES), SPANS = divide_up(L::GROUPS, L::SPAN);
  const Count tile = block_id() / (SPANS * SHARES), first_group = block_id() / SHARES % SPANS * L::SPAN, first_block = block_id() % SHARES * L::SHARE;
  const Count left = tile % ACROSS * L::PIXELS, top = tile / ACROSS % DOWN * L::LINES, image = tile / ACROSS / DOWN;
  const u32 warp = thread_id() / WAVE, block = warp % STRIPS * L::STRIP, slice = warp / STRIPS % L::SLICES, part = warp / STRIPS / L::SLICES;

  DEVICE Line operator()(u32 row) const {
    const Count h = top + row / L::PIXELS, w = left + row % L::PIXELS;
    const bool inside = row < OUTPUTS && h < S::H::OUTPUTS && w < S::W::OUTPUTS;
    return {Index(inside ? (image * S::H::OUTPUTS + h) * S::W::OUTPUTS + w : 0), inside};
  }
};

// The patch of one convolution at `base`, and a warp's weights for it.
template <class L, class S> struct Patch {
  typedef typename S::H H;
  typedef typename S::W W;
  typedef typename L::Left T;
  typedef typename decltype(S::x)::Element Element;
  static constexpr u32 RUN = 16 / sizeof(T), BYTES = S::CHANNELS * sizeof(T), CHUNKS = divide_up(BYTES, 16), RUNS = L::SPAN * CHUNKS;
  // `FOLD` pixels of few channels share a chunk, and then count as one.
  static constexpr u32 ACROSS = divide_up(W::TAPS, S::FOLD), LAST_BYTES = W::TAPS % S::FOLD * BYTES;
  // Along an axis with one tap, the patch leaves out what the stride skips.
  static constexpr u32 SKIP_H = H::TAPS > 1 ? 1 : H::STRIDE, SKIP_W = W::TAPS > 1 ? S::FOLD : W::STRIDE;
  static constexpr u32 HIGH = (L::LINES - 1) * H::STRIDE / SKIP_H + (H::TAPS - 1) * H::DILATION + 1;
  static constexpr u32 WIDE = (L::PIXELS - 1) * W::STRIDE / SKIP_W + (ACROSS - 1) * W::DILATION + 1;
  // An odd number of chunks spreads neighbouring pixels over the banks.
  static constexpr u32 PITCH = 16 * (RUNS | 1), SIZE = HIGH * WIDE * PITCH;
  static constexpr u32 SLICE = CHUNKS / L::SLICES, WINDOW = H::TAPS * ACROSS * SLICE, STEPS = divide_up(WINDOW, 2), PAIRS = divide_up(STEPS, 2);
  // A thread copies the same chunk of several pixels, in batches that registers can hold.
  static constexpr u32 DOWN = L::THREADS / RUNS, PASSES = divide_up(HIGH * WIDE, DOWN), BATCH = lesser<u32>(PASSES, 8);

  const S& source;
  const Post<L>& post;
  u32 base;
  Stored<u32, 4> weights[L::STRIP][PAIRS];

  // A chunk of an image of any type and layout.
  struct Gathered {
    static constexpr u32 COUNT = lesser<u32>(RUN, S::CHANNELS);
    Element held[S::FOLD * COUNT];
    bool is_inside[S::FOLD];

    DEVICE void start(u32 pixel, const Element* from, u32 bytes) {
      is_inside[pixel] = bytes > 0;
      UNROLL for (u32 i = 0; i < COUNT; i++) held[pixel * COUNT + i] = i * sizeof(T) < bytes ? from[Offset(i * S::CHANNEL_STEP)] : Element{};
    }
    DEVICE void land(u32 to, bool is_due) const {
      Stored<T, RUN> run{};
      UNROLL for (u32 i = 0; i < S::FOLD * COUNT; i++) {
        if constexpr (S::SCALES) run.set(i, cast<T>(is_inside[i / COUNT] ? S::pixel((f32)widen(held[i]), i % COUNT) : 0.f));
        else if constexpr (same<T, Element>) run.set(i, held[i]);
        else run.set(i, cast<T>(widen(held[i])));
      }
      if (is_due) write<1, RUN>((T*)__cvta_shared_to_generic(to), run);
    }
  };

  DEVICE void fetch_weights() {
    const Count group = lesser<Count>(post.first_group + post.block / L::SHARE, L::GROUPS - 1);
    const Count block = group * post.BLOCKS + lesser<Count>(post.first_block + post.block % L::SHARE, post.BLOCKS - L::STRIP);
    const u32* own = source.weights + ((block * L::SLICES + post.slice) * PAIRS * WAVE + lane_id()) * 4;
    UNROLL for (u32 pair = 0; pair < PAIRS; pair++) {
      UNROLL for (u32 j = 0; j < L::STRIP; j++) weights[j][pair] = read<4, 1, 4>(own + (j * L::SLICES * PAIRS + pair) * WAVE * 4);
    }
  }

  // Runs `meanwhile` once the first loads are on their way.
  template <class Meanwhile> DEVICE void fetch(Meanwhile meanwhile) const {
    const u32 run = thread_id() % RUNS, group = post.first_group + run / CHUNKS;
    const u32 bytes = L::GROUPS % L::SPAN && group >= L::GROUPS ? 0 : BYTES % 16 ? bytes_in<BYTES>(run % CHUNKS) : 16;
    const Element* start = source.x.data + Offset(post.image * S::IMAGE_STEP + Count(group * S::CHANNELS + run % CHUNKS * RUN) * S::CHANNEL_STEP);
    const bool takes_part = L::THREADS % RUNS == 0 || thread_id() < DOWN * RUNS;
    UNROLL for (u32 first = 0; first < PASSES; first += BATCH) {
      Either<S::PIECE == 0, Gathered, Chunk<S::PIECE ? S::PIECE : 16, BYTES % 16 != 0, RUNS % 8 != 0>> chunks[BATCH];
      auto each = [&](auto visit) {
        UNROLL for (u32 at = 0; at < lesser(BATCH, PASSES - first); at++) {
          const u32 pixel = thread_id() / RUNS + (first + at) * DOWN;
          visit(chunks[at], pixel, base + pixel * PITCH + 16 * run, takes_part && ((first + at + 1) * DOWN <= HIGH * WIDE || pixel < HIGH * WIDE));
        }
      };
      each([&](auto& chunk, u32 pixel, u32 to, bool is_due) {
        const Count h = H::source(post.top, 0) + pixel / WIDE * SKIP_H, w = W::source(post.left, 0) + pixel % WIDE * SKIP_W;
        UNROLL for (u32 i = 0; i < S::FOLD; i++) {
          const Element* from = start + Offset(h * S::LINE_STEP + (w + i) * S::PIXEL_STEP);
          const u32 inside = h < H::INPUTS && w + i < W::INPUTS ? bytes : 0;
          if constexpr (S::PIECE == 0) chunk.start(i, from, is_due ? inside : 0);
          else chunk.start(to, from, inside, is_due);
        }
      });
      if (first + BATCH >= PASSES) meanwhile();
      each([&](auto& chunk, u32, u32 to, bool is_due) { chunk.land(to, is_due); });
    }
  }

  // Where a chunk of a slice lies after the start of its window.
  static CONSTEXPR u32 offset(u32 chunk) {
    const u32 tap = chunk / SLICE;
    return (tap / ACROSS * H::DILATION * WIDE + tap % ACROSS * W::DILATION) * PITCH + 16 * (chunk % SLICE);
  }

  // Adds the windows of the outputs from `row` on, with only the bits of `mask` of a lane's words.
  DEVICE void multiply(Strips<L>& sums, u32 row, u32 mask) const {
    // The last chunk of a line may hold pixels that the window lacks.
    const u32 trim = u32((1ull << 8 * Chunk<4, true>::part(LAST_BYTES, 4 * quad_lane())) - 1);
    u32 windows[L::ABREAST];
    UNROLL for (u32 i = 0; i < L::ABREAST; i++) {
      const u32 output = lesser(row + 16 * i + lane_id() % 16, post.OUTPUTS - 1);
      const u32 pixel = output / L::PIXELS * (H::STRIDE / SKIP_H) * WIDE + output % L::PIXELS * (W::STRIDE / SKIP_W);
      windows[i] = base + pixel * PITCH + 16 * (post.block / L::SHARE * CHUNKS + post.slice * SLICE);
    }
    UNROLL for (u32 at = 0; at < STEPS * L::ABREAST; at++) {
      const u32 step = at / L::ABREAST, i = at % L::ABREAST, is_odd = 2 * step + 1 == WINDOW;
      const u32 gap = is_odd ? 0 : offset(2 * step + 1) - offset(2 * step);
      Pack<u32, 4> a = load_matrices(windows[i] + lane_id() / 16 * gap + offset(2 * step));
      UNROLL for (u32 word = 0; word < 4; word++) {
        const bool is_last = LAST_BYTES > 0 && (2 * step + word / 2) % ACROSS == ACROSS - 1;
        a.at[word] &= is_odd && word >= 2 ? 0 : is_last ? trim : mask;
      }
      UNROLL for (u32 j = 0; j < L::STRIP; j++) {
        const auto& pair = weights[j][step / 2];
        sums.at[i].at[j].blocks[step % Chains<L>::COUNT].add_step(a, pair[step % 2 * 2], pair[step % 2 * 2 + 1]);
      }
    }
  }
};

// If a pair of groups gave a NaN, it may be one's times the other's zero. Each is then summed alone.
template <class L, class P> DEVICE void part_pair(const P& patch, Strips<L>& sums, u32 row) {
  auto each = [](auto visit) {
    UNROLL for (u32 at = 0; at < 4 * L::ABREAST * L::STRIP; at++) visit(at / 4 / L::STRIP, at / 4 % L::STRIP, at % 4);
  };
  f32 total = 0;
  each([&](u32 i, u32 j, u32 at) { total += sums.at[i].at[j][at]; });
  if (!__any_sync(~0u, total != total)) return;
  ROLLED for (u32 half = 0; half < 2; half++) {
    Strips<L> own;
    patch.multiply(own, row, quad_lane() / 2 == half ? ~0u : 0);
    each([&](u32 i, u32 j, u32 at) {
      const u32 filter = 8 * (patch.post.first_block + patch.post.block % L::SHARE + j) + 2 * quad_lane() + at % 2;
      if (filter / (L::N / 2) != half) return;
      UNROLL for (u32 chain = 0; chain < Chains<L>::COUNT; chain++) sums.at[i].at[j].blocks[chain].take(at, own.at[i].at[j].blocks[chain]);
    });
  }
}

template <class L> DEVICE void mma_patch(const L& layer, u64* stamp) {
  extern SHARED __align__(128) u8 memory[];
  const Post<L> post;
  Patch<L, typename L::First> first{layer.first, post, shared_address(memory)};
  Patch<L, typename L::Second> second{layer.other(), post, first.base + first.SIZE};
  Finisher<L, post.ROWS, 8 * L::SPAN * L::SHARE, L::SLICES> finisher{layer, (typename L::Sum*)(memory + first.SIZE + (L::JOINED ? second.SIZE : 0))};
  const Count group = post.first_group + finisher.unit() / L::SHARE;
  finisher.column = group * L::N + 8 * (post.first_block + finisher.unit() % L::SHARE), finisher.end = lesser<Count>(group + 1, L::GROUPS) * L::N;

  auto fetch_constants = [&] {
    first.fetch_weights();
    if constexpr (L::JOINED) second.fetch_weights();
    if (finisher.EARLY) finisher.fetch_constants();
  };
  if constexpr (STARTS_EARLY) fetch_constants();
  begin<L::ADMITS>(stamp);
  if constexpr (L::JOINED) second.fetch([] {});
  first.fetch([&] {
    group_copies();
    if constexpr (!STARTS_EARLY) fetch_constants();
  });
  if (finisher.EARLY) finisher.fetch_operands(post, 0);
  layer.ahead.template warm<L>();
  await_copies<0>();
  barrier();

  ROLLED for (u32 row = 16 * L::ABREAST * post.part; row < post.ROWS; row += 16 * L::ABREAST * post.PARTS) {
    Strips<L> sums;
    first.multiply(sums, row, ~0u);
    if constexpr (L::JOINED) second.multiply(sums, row, ~0u);
    if constexpr (L::PAIRED && same<typename L::Sum, f32>) part_pair<L>(first, sums, row);
    UNROLL for (u32 at = 0; at < L::ABREAST * L::STRIP; at++)
      finisher.leave(post.slice, row + at / L::STRIP * 16, 8 * (post.block + at % L::STRIP), sums.at[at / L::STRIP].at[at % L::STRIP]);
  }
  finisher.finish(post, nullptr);
}

}  // namespace hw
