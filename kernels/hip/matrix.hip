// How kernels see an operand: rows and columns, over any strides.

namespace hw {

// `V` values in registers.
template <class T, int V> struct Pack {
  T at[V];
  static DEVICE Pack of(T value) {
    Pack pack;
    UNROLL for (int i = 0; i < V; i++) pack.at[i] = value;
    return pack;
  }
};

// `V` neighbours as memory holds them. Small ones stay packed until they are used, to save registers.
template <class T, int V> struct Stored {
  static constexpr int PACKED = sizeof(T) < 4 && V * sizeof(T) >= 4 && (is_half<T> || is_code<T>) ? 4 / sizeof(T) : 1;
  typedef Either<(PACKED > 1), u32, T> Word;
  typedef Either<sizeof(T) == 1, u8, u16> Bits;
  Word word[V / PACKED];

  DEVICE Wide<T> operator[](int i) const { return widen(element(i)); }
  // Elements must be set in ascending order.
  DEVICE void set(int i, T x) {
    if constexpr (PACKED > 1) word[i / PACKED] = (i % PACKED ? word[i / PACKED] : 0) | (u32)bit_cast<Bits>(x) << 32 / PACKED * (i % PACKED);
    else word[i] = x;
  }
  DEVICE T element(int i) const {
    if constexpr (PACKED > 1) return bit_cast<T>(Bits(word[i / PACKED] >> 32 / PACKED * (i % PACKED)));
    else return word[i];
  }
  // A code less its zero. As the last byte of 2^23, it needs no conversion, which is slow.
  template <int ZERO> DEVICE f32 steps(int i) const {
    if constexpr (PACKED == 4 && !is_narrow<T>) {
      constexpr u32 FLIP = same<T, i8> ? 0x80 : 0;
      return bit_cast<f32>(with_byte(0x4b000000, word[i / 4] ^ FLIP * 0x01010101, i % 4)) - f32(0x800000 + (int)FLIP + ZERO);
    } else {
      return f32((*this)[i] - ZERO);
    }
  }
  template <class From> static DEVICE Stored of(const Pack<From, V>& values) {
    Stored stored;
    if constexpr (PACKED > 1 && packs_at_once<T, From>) {
      UNROLL for (int i = 0; i < V; i += PACKED) stored.word[i / PACKED] = packed(T{}, values.at + i);
    } else {
      UNROLL for (int i = 0; i < V; i++) stored.set(i, converted<T>(values.at[i]));
    }
    return stored;
  }
};

// `N` words that one instruction moves.
template <class Word, int N> struct alignas(N * sizeof(Word)) Burst { Word word[N]; };

// Reads `V` elements, `STRIDE` apart, from a multiple of `ALIGN` elements.
template <int V, i64 STRIDE, int ALIGN, class T> DEVICE Stored<T, V> read(const T* from) {
  typedef typename Stored<T, V>::Word Word;
  constexpr int N = lesser<int>(lesser(V, ALIGN) * sizeof(T), 16) / sizeof(Word);
  Stored<T, V> run;
  if constexpr (STRIDE == 1 && N > 0) {
    UNROLL for (int at = 0; at < (int)(sizeof run / sizeof(Word)); at += N) {
      Burst<Word, N> burst = ((const Burst<Word, N>*)from)[at / N];
      UNROLL for (int i = 0; i < N; i++) run.word[at + i] = burst.word[i];
    }
  } else {
    UNROLL for (int i = 0; i < V; i++) run.set(i, from[i * STRIDE]);
  }
  return run;
}

template <i64 STRIDE, int ALIGN, class T, int V> DEVICE void write(T* to, const Stored<T, V>& run) {
  typedef typename Stored<T, V>::Word Word;
  constexpr int N = lesser<int>(lesser(V, ALIGN) * sizeof(T), 16) / sizeof(Word);
  if constexpr (STRIDE == 1 && N > 0) {
    UNROLL for (int at = 0; at < (int)(sizeof run / sizeof(Word)); at += N) {
      Burst<Word, N> burst;
      UNROLL for (int i = 0; i < N; i++) burst.word[i] = run.word[at + i];
      ((Burst<Word, N>*)to)[at / N] = burst;
    }
  } else {
    UNROLL for (int i = 0; i < V; i++) to[i * STRIDE] = run.element(i);
  }
}

// Each instantiation defines `Index`, which holds every count and offset of its layer.
typedef Either<sizeof(Index) == 8, u64, u32> Count;
typedef Either<sizeof(Index) == 8, i64, i32> Offset;

// The dimensions that make up the rows, as sizes and strides, innermost first.
template <i64... AXES> struct Rows {
  static DEVICE Index offset(Count) { return 0; }
};
template <i64 SIZE, i64 STRIDE, i64... OUTER> struct Rows<SIZE, STRIDE, OUTER...> {
  static DEVICE Index offset(Count row) {
    if constexpr (sizeof...(OUTER) == 0) return Index(row) * Index(STRIDE);
    else return Index(row % Count(SIZE)) * Index(STRIDE) + Rows<OUTER...>::offset(row / Count(SIZE));
  }
};

// Columns are `STEP` apart, and every row starts at a multiple of `ALIGN` elements.
// A run of `V` columns must start at a multiple of `V`, and end inside the row.
template <class T, i64 STEP, int ALIGN, i64... AXES> struct Matrix {
  typedef T Element;
  static constexpr bool ADJACENT = STEP == 1;
  T* data;

  static DEVICE Offset offset(Index row, Index column) { return Rows<AXES...>::offset(row) + column * Index(STEP); }
  DEVICE T* address(Index row, Index column) const { return data + offset(row, column); }
  template <int V> DEVICE Stored<T, V> load(Index row, Index column) const {
    return read<V, STEP, ALIGN>(address(row, column));
  }
  DEVICE Wide<T> operator()(Index row, Index column) const { return widen(*address(row, column)); }
  template <class From, int V> DEVICE void store(Index row, Index column, const Pack<From, V>& values) const {
    write<STEP, ALIGN>(address(row, column), Stored<T, V>::of(values));
  }
};

// What an epilogue takes from the kernel's registers: what normalises a row of an earlier layer, for a
// norm that has no kernel of its own, and the sum of a product that has none.
struct Moments { f32 factor, shift, partner; };

// Each layer has an `Output`, which the compiler writes from the layer's epilogue:
//   constants<V>(column)       the operands that are the same for every row and every run
//   operands<V>(row, column)   the others
//   finish(constants, operands, row, column, values)
// Kernels fetch the first two early where that hides their latency. This does all three at once.
// `finish` is `store(row, column, results(constants, operands, values, moments))`.
template <class Output, class T, int V>
DEVICE void emit(const Output& output, Index row, Index column, const Pack<T, V>& values) {
  output.finish(output.template constants<V>(column), output.template operands<V>(row, column),
                row, column, values);
}

// A matrix whose elements a map's program computes as they are loaded.
template <class Program, class T> struct Computing {
  Program program;
  template <int V> DEVICE Stored<T, V> load(Index row, Index column) const {
    return Stored<T, V>::of(program.results(program.template constants<V>(column), program.template operands<V>(row, column), Pack<bool, V>{}, {}));
  }
};

// How a window moves along one dimension.
template <int INPUTS_, int OUTPUTS_, int TAPS_, int STRIDE_, int DILATION_, int BEFORE_> struct Slide {
  static constexpr int INPUTS = INPUTS_, OUTPUTS = OUTPUTS_, TAPS = TAPS_;
  static constexpr int STRIDE = STRIDE_, DILATION = DILATION_, BEFORE = BEFORE_;
  // The input that a tap reads. In the padding, it is not less than `INPUTS`.
  static DEVICE Count source(Count output, Count tap) { return output * STRIDE + tap * DILATION - BEFORE; }
};

// Finds the input pixel that a tap of an output pixel reads, and says whether it is inside.
template <class L> DEVICE bool find_source(Count pixel, Count tap, Index& source) {
  typedef typename L::D D;
  typedef typename L::H H;
  typedef typename L::W W;
  Count line = pixel / W::OUTPUTS, plane = line / H::OUTPUTS;
  Count w = W::source(pixel % W::OUTPUTS, tap % W::TAPS);
  Count h = H::source(line % H::OUTPUTS, tap / W::TAPS % H::TAPS);
  Count d = D::source(plane % D::OUTPUTS, tap / W::TAPS / H::TAPS % D::TAPS);
  source = ((plane / D::OUTPUTS * D::INPUTS + d) * H::INPUTS + h) * W::INPUTS + w;
  return w < W::INPUTS && h < H::INPUTS && d < D::INPUTS;
}

template <class L> DEVICE Count item_id() { return Count(block_id()) * L::THREADS + thread_id(); }

}  // namespace hw
