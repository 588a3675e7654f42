// Hopper's own instructions: transaction barriers, the copy engine, clusters and warpgroup products.
// Shared memory is named by its 32-bit addresses. The product instruction itself names each of its
// registers, so the compiler writes the one that a layer needs.

namespace hw {

// The copy engine's description of a tensor, which the driver encodes.
struct alignas(64) TensorMap { u64 word[16]; };

// A barrier in shared memory that counts arrivals and bytes.
struct Gate {
  u32 address;

  DEVICE void create(u32 arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(address), "r"(arrivals) : "memory");
  }
  DEVICE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(address) : "memory");
  }
  // Arrives, and keeps the gate shut until this many bytes have come too.
  DEVICE void expect(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(address), "r"(bytes) : "memory");
  }
  // Waits for the opening of this parity: the first is 0.
  DEVICE void await(u32 parity) const {
    asm volatile("{ .reg .pred open; again: mbarrier.try_wait.parity.shared::cta.b64 open, [%0], %1;"
                 " @!open bra again; }" :: "r"(address), "r"(parity) : "memory");
  }
  // The same for bytes that other workgroups of the cluster send.
  DEVICE void await_cluster() const {
    asm volatile("{ .reg .pred open; again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64"
                 " open, [%0], 0; @!open bra again; }" :: "r"(address) : "memory");
  }
};

// Makes this thread's writes to shared memory visible to the copy engine and the matrix cores.
DEVICE void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Makes new gates visible to the copy engine and to the cluster.
DEVICE void publish_gates() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  publish_shared();
}

// True in one lane, always the same. The compiler then knows that a copy is issued only once.
DEVICE bool elect() {
  u32 elected;
  asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one; }" : "=r"(elected));
  return elected;
}

DEVICE void cluster_barrier() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// The address of the same place in another workgroup of the cluster.
DEVICE u32 in_workgroup(u32 rank, u32 address) {
  INSTRUCTION(u32, "=r", "mapa.shared::cluster.u32 %0, %1, %2;", "r"(address), "r"(rank))
}

// Writes four values to a workgroup of the cluster, and counts them at its gate.
template <class T> DEVICE void send(u32 to, u32 gate, const T* x) {
  auto word = [&](int i) { return bit_cast<u32>(x[i]); };
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];"
               :: "r"(to), "r"(word(0)), "r"(word(1)), "r"(word(2)), "r"(word(3)), "r"(gate) : "memory");
}

DEVICE void prefetch(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" :: "l"(&map) : "memory"); }

DEVICE void prefetch(const void* line) { asm volatile("prefetch.global.L2 [%0];" :: "l"(line)); }

DEVICE void prefetch(const void* from, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(from), "r"(bytes) : "memory");
}

// Bytes that are needed only `ONCE` are the first to leave the cache.
template <bool ONCE> DEVICE void copy_bytes(u32 to, const void* from, u32 bytes, Gate gate) {
  if constexpr (ONCE) {
    asm volatile("{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
                 " cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], policy; }"
                 :: "r"(to), "l"(from), "r"(bytes), "r"(gate.address) : "memory");
  } else {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 :: "r"(to), "l"(from), "r"(bytes), "r"(gate.address) : "memory");
  }
}

DEVICE void copy_rows(u32 to, const TensorMap& map, i32 column, i32 row, Gate gate) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
               :: "r"(to), "l"(&map), "r"(column), "r"(row), "r"(gate.address) : "memory");
}

DEVICE void copy_rows(u32 to, const TensorMap& map, i32 column, i32 row, i32 head, i32 image, Gate gate) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, %5}], [%6];"
               :: "r"(to), "l"(&map), "r"(column), "r"(row), "r"(head), "r"(image), "r"(gate.address) : "memory");
}

// Copies the tap at (`dw`, `dh`) of successive windows, the first of which starts at (`w`, `h`).
DEVICE void copy_taps(u32 to, const TensorMap& map, i32 channel, i32 w, i32 h, i32 image, u16 dw, u16 dh, Gate gate) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};"
               :: "r"(to), "l"(&map), "r"(channel), "r"(w), "r"(h), "r"(image), "r"(gate.address), "h"(dw), "h"(dh)
               : "memory");
}

// A factor in shared memory, as a warpgroup product takes it.
struct Factor {
  u32 low, high;

  // Rows of 128 bytes, swizzled in groups of eight.
  static DEVICE Factor swizzled(u32 address) { return {(address & 0x3ffff) >> 4 | 64 << 16, 64 | 1 << 30}; }
  // Rows that are 16 bytes apart, with their second halves this many bytes after their first.
  static DEVICE Factor overlapping(u32 address, u32 gap) { return {(address & 0x3ffff) >> 4 | gap >> 4 << 16, 8}; }

  DEVICE Factor operator+(u32 bytes) const { return {low + bytes / 16, high}; }
  DEVICE u64 descriptor() const { INSTRUCTION(u64, "=l", "mov.b64 %0, {%1, %2};", "r"(low), "r"(high)) }
};

// A swizzled row, and the part of it that one instruction multiplies.
constexpr u32 ROW_BYTES = 128, STEP_BYTES = 32;

DEVICE void start_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void group_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> DEVICE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(PENDING) : "memory");
}

// One warp's product of 16 x 16 by 16 x 8, from its registers.
template <class T> DEVICE void multiply_tiles(f32 (&sums)[4], Pack<u32, 4> a, Pack<u32, 2> b) {
#define MMA(factor)                                                                                   \
  if constexpr (same<T, factor>)                                                                      \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." #factor "." #factor ".f32"                           \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                            \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                  \
        : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b.at[0]), "r"(b.at[1]));
  MMA(f16)
  MMA(bf16)
#undef MMA
}

// Stops the compiler from moving a use of the sums across the instructions that order products.
template <int N> DEVICE void pin(f32 (&sums)[N]) {
  UNROLL for (int i = 0; i < N; i++) asm volatile("" : "+f"(sums[i]) :: "memory");
}
template <int N> DEVICE void pin(i32 (&sums)[N]) {
  UNROLL for (int i = 0; i < N; i++) asm volatile("" : "+r"(sums[i]) :: "memory");
}

// Packed weights have the columns of each *band* reordered, so that a thread's sums are `U` adjacent
// outputs: a *unit*. Four units make a band. A warp has 16 rows, and a thread one *line* of each eight.
template <int U, class T, int N> DEVICE Pack<T, U> unit(const T (&sums)[N], u32 band, u32 line) {
  Pack<T, U> values;
  UNROLL for (int i = 0; i < U; i++) values.at[i] = sums[band * 2 * U + i / 2 * 4 + line * 2 + i % 2];
  return values;
}

// A thread's row among its warpgroup's 64, and its unit in a band.
DEVICE u32 unit_row(u32 warp, u32 line) { return warp % 4 * 16 + line * 8 + lane_id() / 4; }
DEVICE u32 unit_index() { return lane_id() % 4; }

// The shuffle tells the compiler that this is the same in every lane.
DEVICE u32 warp_id() { return read_lane(thread_id() / WAVE, 0); }

}  // namespace hw
