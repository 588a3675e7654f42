// The product of few rows on Hopper, where the weights start to come while earlier kernels still run.

namespace hw {

// Each warp has its own ring of `STAGES` turns, which one of its lanes fills through the copy engine.
template <class L> struct RingFeed {
  static constexpr u32 BYTES = L::Panels::TURN_BYTES, TEAMS = L::THREADS / TEAM;
  static constexpr bool REFILLS = L::STAGES < L::TEAM_TURNS;
  struct Memory {
    alignas(16) u8 turns[TEAMS][L::STAGES][BYTES];
    u64 gates[TEAMS][L::STAGES];
  };
  Memory& memory;
  ThinCursor<L> next{team()};
  u32 stage = 0, parity = 0;

  static DEVICE u32 team() { return warp_id(); }
  DEVICE Gate gate(u32 stage) const { return {shared_address(&memory.gates[next.team][stage])}; }

  DEVICE void fetch(const L& layer, u32 stage) {
    if (next.is_inside() && elect()) {
      gate(stage).expect(BYTES);
      copy_bytes<L::ONCE>(shared_address(memory.turns[next.team][stage]), next.turn(layer).bytes, BYTES, gate(stage));
    }
    next.advance();
  }

  DEVICE RingFeed(const L& layer, Memory& memory) : memory(memory) {
    if (lane_id() < L::STAGES) gate(lane_id()).create(1);
    publish_shared();
    __syncwarp();
    ROLLED for (u32 stage = 0; stage < L::STAGES; stage++) fetch(layer, stage);
  }

  DEVICE Turn take(Turn turn) const {
    gate(stage).await(parity);
    return {memory.turns[next.team][stage], turn.panel, turn.index};
  }

  DEVICE void release(const L& layer) {
    if constexpr (REFILLS) __syncwarp(), fetch(layer, stage);
    if (++stage == L::STAGES) stage = 0, parity ^= 1;
  }
};

// A warp's sums of one panel on the matrix cores, whose left factor is the weights. The order of the
// terms is free, since both factors keep to it.
template <class L> struct CoreSums {
  typedef typename L::Factor Weight;
  // Two chains, since each instruction waits for the last.
  f32 sums[2][4] = {};

  DEVICE void add(const Stored<Weight, RUN> (&weights)[2], const ThinRows<L>& rows, u32 piece) {
    Stored<Weight, RUN> x{};
    if (team_line(0) < L::ROWS) x = rows.run(team_line(0), piece);
    UNROLL for (u32 i = 0; i < RUN / 2; i += 2) {
      const Pack<u32, 4> left{{weights[0].word[i], weights[1].word[i], weights[0].word[i + 1], weights[1].word[i + 1]}};
      multiply_tiles<Weight>(sums[i / 2 % 2], left, {{x.word[i], x.word[i + 1]}});
    }
  }
  DEVICE void leave(f32 (&to)[L::ROWS][LINES]) const {
    UNROLL for (u32 i = 0; i < 4; i++) {
      const u32 row = 2 * team_quarter() + i % 2;
      if (row < L::ROWS) to[row][team_line(i / 2)] = sums[0][i] + sums[1][i];
    }
  }
};

template <class L> DEVICE void hopper_thin_product(const L& layer, u64* stamp) {
  multiply_thin<L, RingFeed<L>, Either<is_half<typename L::Factor>, CoreSums<L>, LaneSums<L>>>(layer, stamp);
}

}  // namespace hw
