// Hopper's own instructions: transaction barriers, the copy engine, clusters and warpgroup products.
// Shared memory is named by its 32-bit addresses.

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

// Makes new gates visible to the copy engine and to the cluster.
DEVICE void publish_gates() {
  asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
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
DEVICE void send(u32 to, u32 gate, const f32* x) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];"
               :: "r"(to), "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3]), "r"(gate) : "memory");
}

DEVICE void prefetch(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" :: "l"(&map) : "memory"); }

DEVICE void prefetch(const void* from, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(from), "r"(bytes) : "memory");
}

DEVICE void copy_bytes(u32 to, const void* from, u32 bytes, Gate gate) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               :: "r"(to), "l"(from), "r"(bytes), "r"(gate.address) : "memory");
}

DEVICE void copy_rows(u32 to, const TensorMap& map, i32 column, i32 row, Gate gate) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
               :: "r"(to), "l"(&map), "r"(column), "r"(row), "r"(gate.address) : "memory");
}

// Copies the tap at (`dw`, `dh`) of successive windows, the first of which starts at (`w`, `h`).
DEVICE void copy_taps(u32 to, const TensorMap& map, i32 channel, i32 w, i32 h, i32 image, u16 dw, u16 dh, Gate gate) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};"
               :: "r"(to), "l"(&map), "r"(channel), "r"(w), "r"(h), "r"(image), "r"(gate.address), "h"(dw), "h"(dh)
               : "memory");
}

// Describes a factor whose rows take 128 bytes and are swizzled in groups of eight.
DEVICE u64 swizzled_rows(u32 address) {
  return (address & 0x3ffff) >> 4 | 1ull << 16 | (1024ull >> 4) << 32 | 1ull << 62;
}

DEVICE void start_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void group_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> DEVICE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(PENDING) : "memory");
}

// Stops the compiler from moving a use of the sums across the instructions that order products.
template <int N> DEVICE void pin(f32 (&sums)[N]) {
  UNROLL for (int i = 0; i < N; i++) asm volatile("" : "+f"(sums[i]) :: "memory");
}

#define NAMES_0 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define NAMES_1 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_2 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define NAMES_3 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define NAMES_4 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define NAMES_5 ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define NAMES_6 ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111"
#define NAMES_7 ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define SUMS_4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_32(i) SUMS_16(i), SUMS_16(i + 16)
#define SUMS_64(i) SUMS_32(i), SUMS_32(i + 32)

// Four warps start to add a [64, 16] by [columns, 16] transposed product to their sums.
#define WARPGROUP_PRODUCT(columns, names, factors, ...)                            \
  DEVICE void multiply(f32 (&d)[columns / 2], u64 a, u64 b) {                      \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32.f16.f16 {" names "}, " \
                 factors ", 1, 1, 1, 0, 0;" : __VA_ARGS__ : "l"(a), "l"(b));       \
  }
WARPGROUP_PRODUCT(32, NAMES_0, "%16, %17", SUMS_16(0))
WARPGROUP_PRODUCT(64, NAMES_0 NAMES_1, "%32, %33", SUMS_32(0))
WARPGROUP_PRODUCT(96, NAMES_0 NAMES_1 NAMES_2, "%48, %49", SUMS_32(0), SUMS_16(32))
WARPGROUP_PRODUCT(128, NAMES_0 NAMES_1 NAMES_2 NAMES_3, "%64, %65", SUMS_64(0))
WARPGROUP_PRODUCT(160, NAMES_0 NAMES_1 NAMES_2 NAMES_3 NAMES_4, "%80, %81", SUMS_64(0), SUMS_16(64))
WARPGROUP_PRODUCT(192, NAMES_0 NAMES_1 NAMES_2 NAMES_3 NAMES_4 NAMES_5, "%96, %97", SUMS_64(0), SUMS_32(64))
WARPGROUP_PRODUCT(256, NAMES_0 NAMES_1 NAMES_2 NAMES_3 NAMES_4 NAMES_5 NAMES_6 NAMES_7, "%128, %129",
                  SUMS_64(0), SUMS_64(64))

}  // namespace hw
