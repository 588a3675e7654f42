// AMD's matrix cores: MFMA on CDNA and WMMA on RDNA, each as an intrinsic and as assembly.

#ifdef __AMDGCN__
namespace hw {

template <class T, int N> using Vector = T __attribute__((ext_vector_type(N)));
template <int N> using Words = Stored<u32, N>;

// Adds a product of `T` to a wave's sums. Where no instruction takes so many words from each lane,
// the halves go one after the other: the order of the terms is free, if both factors keep to it.
template <bool ASSEMBLY, class T, class Total, int N>
DEVICE void matrix_fma(T type, Total& sums, const Words<N>& a, const Words<N>& b) {
  auto x = bit_cast<Pack<Words<N / 2>, 2>>(a), y = bit_cast<Pack<Words<N / 2>, 2>>(b);
  UNROLL for (int half = 0; half < 2; half++) matrix_fma<ASSEMBLY>(type, sums, x.at[half], y.at[half]);
}

// The instruction for factors of `T`, which the intrinsic takes as the type that follows it.
#define MATRIX_INSTRUCTION(T, Sum, assembly, intrinsic, ...)                                 \
  template <bool ASSEMBLY>                                                                   \
  DEVICE void matrix_fma(T, Vector<Sum, LANE_COLUMNS>& sums, const Words<sizeof(__VA_ARGS__) / 4>& a, \
                         const Words<sizeof(__VA_ARGS__) / 4>& b) {                          \
    auto x = bit_cast<__VA_ARGS__>(a), y = bit_cast<__VA_ARGS__>(b);                         \
    if constexpr (ASSEMBLY) asm(assembly : "+&v"(sums) : "v"(x), "v"(y));                    \
    else sums = intrinsic;                                                                   \
  }

#ifdef __GFX9__

// The compiler cannot see into assembly, so that has its own wait states: two after a write of an
// operand, and twelve before a use of the result.
#define MFMA(T, Sum, mnemonic, builtin, ...)                                                 \
  MATRIX_INSTRUCTION(T, Sum, "s_nop 1\nv_mfma_" #Sum "_" mnemonic " %0, %1, %2, %0\ns_nop 11", \
                     __builtin_amdgcn_mfma_##Sum##_##builtin(x, y, sums, 0, 0, 0), __VA_ARGS__)

MFMA(f32, f32, "16x16x4f32", 16x16x4f32, f32)
MFMA(f16, f32, "16x16x16f16", 16x16x16f16, Vector<_Float16, 4>)
MFMA(bf16, f32, "16x16x16bf16_1k", 16x16x16bf16_1k, Vector<i16, 4>)
#if defined(__gfx90a__)
MFMA(i8, i32, "16x16x16i8", 16x16x16i8, i32)
#elif defined(__gfx942__)
MFMA(i8, i32, "16x16x32_i8", 16x16x32_i8, i64)
MFMA(f8e4m3fnuz, f32, "16x16x32_fp8_fp8", 16x16x32_fp8_fp8, i64)
MFMA(f8e5m2fnuz, f32, "16x16x32_bf8_bf8", 16x16x32_bf8_bf8, i64)
#else
MFMA(f16, f32, "16x16x32_f16", 16x16x32_f16, Vector<_Float16, 8>)
MFMA(bf16, f32, "16x16x32_bf16", 16x16x32_bf16, Vector<__bf16, 8>)
MFMA(i8, i32, "16x16x64_i8", 16x16x64_i8, Vector<i32, 4>)
MFMA(f8e4m3fn, f32, "16x16x32_fp8_fp8", 16x16x32_fp8_fp8, i64)
MFMA(f8e5m2, f32, "16x16x32_bf8_bf8", 16x16x32_bf8_bf8, i64)
#endif

// The groups of 16 lanes that divide the summed dimension between them.
constexpr int LANE_GROUPS = 4;

#else

#define WMMA(T, name, suffix, ...)                                                           \
  MATRIX_INSTRUCTION(T, f32, "v_wmma_f32_16x16x16_" #name " %0, %1, %2, %0",                 \
                     __builtin_amdgcn_wmma_f32_16x16x16_##name##suffix(x, y, sums), __VA_ARGS__)
// `neg_lo` marks both factors as signed.
#define INTEGER_WMMA(suffix, ...)                                                            \
  MATRIX_INSTRUCTION(i8, i32, "v_wmma_i32_16x16x16_iu8 %0, %1, %2, %0 neg_lo:[1,1,0]",       \
                     __builtin_amdgcn_wmma_i32_16x16x16_iu8##suffix(true, x, true, y, sums, false), __VA_ARGS__)

#ifdef __GFX11__
WMMA(f16, f16, _w32, Vector<_Float16, 16>)
WMMA(bf16, bf16, _w32, Vector<i16, 16>)
INTEGER_WMMA(_w32, Vector<i32, 4>)
// Each half of the wave holds the whole of both factors.
constexpr int LANE_GROUPS = 1;
#else
WMMA(f16, f16, _w32_gfx12, Vector<_Float16, 8>)
WMMA(bf16, bf16, _w32_gfx12, Vector<i16, 8>)
WMMA(f8e4m3fn, fp8_fp8, _w32_gfx12, Vector<i32, 2>)
WMMA(f8e5m2, bf8_bf8, _w32_gfx12, Vector<i32, 2>)
INTEGER_WMMA(_w32_gfx12, Vector<i32, 2>)
constexpr int LANE_GROUPS = 2;
#endif

#endif

// The factors go in swapped, so that a lane's sums share a row and can be the next left factor.
// The usual depth gives each lane the 16 bytes that one read of shared memory can bring.
template <class T, bool ASSEMBLY = false, int DEPTH_ = LANE_GROUPS == 1 ? 16 : LANE_GROUPS * 16 / sizeof(T)>
struct MatrixCore {
  static constexpr int DEPTH = DEPTH_, LANE_DEPTH = DEPTH / LANE_GROUPS, WORDS = LANE_DEPTH * sizeof(T) / 4;
  typedef Words<WORDS> Left;
  typedef Left Right;

  static DEVICE u32 first_summed() { return lane_id() / 16 % LANE_GROUPS * LANE_DEPTH; }
  // RDNA 3 deals the sums to the halves of the wave by turns. This order leaves each a run.
  static DEVICE u32 right_row() { return LANE_GROUPS == 1 ? sum_row(0) % 2 * 8 + sum_row(0) / 2 : sum_row(0); }
  static DEVICE Left share_of(const T* row) { return read<WORDS, 1, 4>((const u32*)(row + first_summed())); }

  template <int PITCH> static DEVICE Left left(const T* tile) { return share_of(tile + sum_row(0) * PITCH); }
  template <int PITCH> static DEVICE Right right(const T* tile) { return share_of(tile + right_row() * PITCH); }
  // From a tile with the summed dimension down its columns.
  template <int PITCH> static DEVICE Right right_transposed(const T* tile) {
    return bit_cast<Right>(read<LANE_DEPTH, PITCH, 1>(tile + first_summed() * PITCH + right_row()));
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
    return bit_cast<Left>(own);
#endif
  }
  template <class Sum> static DEVICE void multiply(Sums<Sum>& sums, const Left& a, const Right& b) {
    auto total = bit_cast<Vector<Either<same<Sum, f32>, f32, i32>, LANE_COLUMNS>>(sums);
    matrix_fma<ASSEMBLY>(T{}, total, b, a);
    sums = bit_cast<Sums<Sum>>(total);
  }
};

template <> struct Atom<f16> : MatrixCore<f16, false, 16> {};
template <> struct Atom<bf16> : MatrixCore<bf16, false, 16> {};
#ifdef __GFX9__
template <> struct Atom<f32> : MatrixCore<f32, false, 16> {};
#endif

struct AssemblyFma {
  static DEVICE f32 of(f32 a, f32 b, f32 c) {
    asm("v_fmac_f32 %0, %1, %2" : "+v"(c) : "v"(a), "v"(b));
    return c;
  }
};

}  // namespace hw
#endif
