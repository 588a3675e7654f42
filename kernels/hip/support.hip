// The kernels that no model changes.

constexpr int THREADS = 256;

// Moves a block of ports between the device and pinned host memory.
KERNEL(THREADS, 1) copy(hw::Bytes16* to, const hw::Bytes16* from, u32 words) {
  hw::begin(nullptr);
  u32 at = hw::block_id() * THREADS + hw::thread_id();
  if (at < words) to[at] = from[at];
}

// Notes when the kernel before it ended.
KERNEL(THREADS, 1) stamp(u64* time) { hw::begin(time); }
