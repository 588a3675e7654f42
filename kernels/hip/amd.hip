// What only AMD's GPUs have: MFMA and WMMA, and buffer addressing. Each comes as an intrinsic and
// as assembly. The compiler cannot see into assembly, so that carries its own waits.

namespace hw {

template <class T, int N> using Vector = T __attribute__((ext_vector_type(N)));

#ifdef __GFX9__

// The elements of a factor that a lane holds.
constexpr int LANE_DEPTH = 4;

// Two wait states after a write of an operand, and twelve before a use of the result.
#define MFMA_WAITS(instructions) "s_nop 1\n" instructions "s_nop 11"

template <bool ASSEMBLY>
DEVICE void matrix_fma(Vector<f32, 4>& sums, const Stored<f16, 4>& a, const Stored<f16, 4>& b) {
  auto x = bit_cast<Vector<_Float16, 4>>(a), y = bit_cast<Vector<_Float16, 4>>(b);
  if constexpr (ASSEMBLY) asm(MFMA_WAITS("v_mfma_f32_16x16x16f16 %0, %1, %2, %0\n") : "+&v"(sums) : "v"(x), "v"(y));
  else sums = __builtin_amdgcn_mfma_f32_16x16x16f16(x, y, sums, 0, 0, 0);
}

template <bool ASSEMBLY>
DEVICE void matrix_fma(Vector<f32, 4>& sums, const Stored<f32, 4>& a, const Stored<f32, 4>& b) {
  UNROLL for (int k = 0; k < 4; k++) {
    if constexpr (ASSEMBLY) asm(MFMA_WAITS("v_mfma_f32_16x16x4f32 %0, %1, %2, %0\n") : "+&v"(sums) : "v"(a[k]), "v"(b[k]));
    else sums = __builtin_amdgcn_mfma_f32_16x16x4f32(a[k], b[k], sums, 0, 0, 0);
  }
}

#else

// On RDNA 3, each half of the wave holds the whole of both factors.
#ifdef __GFX11__
constexpr int LANE_DEPTH = 16;
#define WMMA __builtin_amdgcn_wmma_f32_16x16x16_f16_w32
#else
constexpr int LANE_DEPTH = 8;
#define WMMA __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12
#endif

template <bool ASSEMBLY>
DEVICE void matrix_fma(Vector<f32, 8>& sums, const Stored<f16, LANE_DEPTH>& a, const Stored<f16, LANE_DEPTH>& b) {
  auto x = bit_cast<Vector<_Float16, LANE_DEPTH>>(a), y = bit_cast<Vector<_Float16, LANE_DEPTH>>(b);
  if constexpr (ASSEMBLY) asm("v_wmma_f32_16x16x16_f16 %0, %1, %2, %0" : "+&v"(sums) : "v"(x), "v"(y));
  else sums = WMMA(x, y, sums);
}

#endif

// The factors go in swapped, so that a lane's sums share a row and can be the next left factor.
template <class T, bool ASSEMBLY = false> struct MatrixCore {
  static constexpr int DEPTH = 16, ALIGN = lesser(LANE_DEPTH, 8);
  static constexpr bool WHOLE = LANE_DEPTH == DEPTH;
  typedef Stored<T, LANE_DEPTH> Left;
  typedef Left Right;

  static DEVICE u32 first_summed() { return WHOLE ? 0 : sum_column(0); }
  // RDNA 3 deals the sums to the halves of the wave by turns. This order leaves each a run.
  static DEVICE u32 right_row() { return WHOLE ? sum_row(0) % 2 * 8 + sum_row(0) / 2 : sum_row(0); }

  template <int PITCH> static DEVICE Left left(const T* tile) {
    return read<LANE_DEPTH, 1, ALIGN>(tile + sum_row(0) * PITCH + first_summed());
  }
  template <int PITCH> static DEVICE Right right(const T* tile) {
    return read<LANE_DEPTH, 1, ALIGN>(tile + right_row() * PITCH + first_summed());
  }
  // From a tile with the summed dimension down its columns.
  template <int PITCH> static DEVICE Right right_transposed(const T* tile) {
    return read<LANE_DEPTH, PITCH, 1>(tile + first_summed() * PITCH + right_row());
  }
  static DEVICE Left left(const Sums<f32>& sums) {
    auto own = Stored<T, LANE_COLUMNS>::of(bit_cast<Pack<f32, LANE_COLUMNS>>(sums));
#ifdef __GFX11__
    Left whole;
    UNROLL for (int i = 0; i < 4; i++) {
      u32 other = __builtin_amdgcn_permlanex16(0, own.word[i], 0x76543210, 0xfedcba98, false, false);
      whole.word[i] = lane_id() < 16 ? own.word[i] : other;
      whole.word[i + 4] = lane_id() < 16 ? other : own.word[i];
    }
    return whole;
#else
    return own;
#endif
  }
  static DEVICE void multiply(Sums<f32>& sums, const Left& a, const Right& b) {
    auto total = bit_cast<Vector<f32, LANE_COLUMNS>>(sums);
    matrix_fma<ASSEMBLY>(total, b, a);
    sums = bit_cast<Sums<f32>>(total);
  }
};

template <> struct Atom<f16> : MatrixCore<f16> {};

struct AssemblyFma {
  static DEVICE f32 of(f32 a, f32 b, f32 c) {
    asm("v_fmac_f32 %0, %1, %2" : "+v"(c) : "v"(a), "v"(b));
    return c;
  }
};

// The last word of a raw buffer's resource, and the assembly around a load through one.
#if defined(__GFX9__)
constexpr u32 RAW_BUFFER = 0x00020000;
#define BUFFER_LOAD(format) "s_nop 4\nbuffer_load_" format " %0, %1, %2, 0 offen\ns_waitcnt vmcnt(0)"
#elif defined(__GFX11__)
constexpr u32 RAW_BUFFER = 0x31004000;
#define BUFFER_LOAD(format) "buffer_load_" format " %0, %1, %2, 0 offen\ns_waitcnt vmcnt(0)"
#else
constexpr u32 RAW_BUFFER = 0x31004000;
#define BUFFER_LOAD(format) "buffer_load_" format " %0, %1, %2, null offen\ns_wait_loadcnt 0"
#endif

// Reads a matrix of `BYTES`, at most 2 GiB. The hardware gives zeros past that, so what is not
// `valid` needs no branch.
template <u32 BYTES, bool ASSEMBLY> struct Buffers {
  template <class Bits> static DEVICE Bits load_bits(const void* base, u32 at) {
#define LOAD(size, Narrow, Register, format, bits)                                                      \
    if constexpr (sizeof(Bits) == size && ASSEMBLY) {                                                   \
      Vector<u32, 4> resource{u32((u64)base), u32((u64)base >> 32), BYTES, RAW_BUFFER};                 \
      Register loaded;                                                                                  \
      asm volatile(BUFFER_LOAD(format) : "=&v"(loaded) : "v"(at), "s"(resource));                       \
      return bit_cast<Bits>((Narrow)loaded);                                                            \
    } else if constexpr (sizeof(Bits) == size) {                                                        \
      auto resource = __builtin_amdgcn_make_buffer_rsrc((void*)base, 0, BYTES, RAW_BUFFER);             \
      return bit_cast<Bits>(__builtin_amdgcn_raw_buffer_load_b##bits(resource, at, 0, 0));              \
    }
    typedef Vector<u32, 2> Two;
    typedef Vector<u32, 4> Four;
    LOAD(1, u8, u32, "ubyte", 8)
    LOAD(2, u16, u32, "ushort", 16)
    LOAD(4, u32, u32, "dword", 32)
    LOAD(8, Two, Two, "dwordx2", 64)
    LOAD(16, Four, Four, "dwordx4", 128)
#undef LOAD
  }

  template <int V, class T, i64 STEP, int ALIGN, i64... AXES>
  static DEVICE Stored<T, V> load(const Matrix<T, STEP, ALIGN, AXES...>& matrix, Offset at, bool valid) {
    constexpr int N = STEP == 1 ? lesser<int>(lesser(V, ALIGN), 16 / sizeof(T)) : 1;
    const u32 first = valid ? u32(at) * u32(sizeof(T)) : 1u << 31;
    Burst<T, N> bursts[V / N];
    UNROLL for (int i = 0; i < V / N; i++) bursts[i] = load_bits<Burst<T, N>>(matrix.data, first + i * N * STEP * sizeof(T));
    return __builtin_bit_cast(Stored<T, V>, bursts);
  }
};

}  // namespace hw
