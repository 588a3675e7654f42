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

// `V` neighbours as memory holds them. Halves stay in pairs until they are used, to save registers.
template <class T, int V> struct Stored {
  static constexpr bool PAIRED = is_half<T> && V > 1;
  typedef Either<PAIRED, u32, T> Word;
  Word word[PAIRED ? V / 2 : V];

  DEVICE Wide<T> operator[](int i) const {
    if constexpr (PAIRED) return widen(T{u16(word[i / 2] >> 16 * (i % 2))});
    else return widen(word[i]);
  }
  // Elements must be set in ascending order.
  DEVICE void set(int i, T x) {
    if constexpr (PAIRED) word[i / 2] = i % 2 ? word[i / 2] | (u32)x.bits << 16 : x.bits;
    else word[i] = x;
  }
  DEVICE T element(int i) const {
    if constexpr (PAIRED) return T{u16(word[i / 2] >> 16 * (i % 2))};
    else return word[i];
  }
  template <class From> static DEVICE Stored of(const Pack<From, V>& values) {
    Stored stored;
    if constexpr (PAIRED && same<T, f16>) {
      UNROLL for (int i = 0; i < V; i += 2) stored.word[i / 2] = pair_to_f16(values.at[i], values.at[i + 1]);
    } else {
      UNROLL for (int i = 0; i < V; i++) stored.set(i, cast<T>(values.at[i]));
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

  DEVICE T* address(Index row, Index column) const {
    return data + Offset(Rows<AXES...>::offset(row) + column * Index(STEP));
  }
  template <int V> DEVICE Stored<T, V> load(Index row, Index column) const {
    return read<V, STEP, ALIGN>(address(row, column));
  }
  DEVICE Wide<T> operator()(Index row, Index column) const { return widen(*address(row, column)); }
  template <class From, int V> DEVICE void store(Index row, Index column, const Pack<From, V>& values) const {
    write<STEP, ALIGN>(address(row, column), Stored<T, V>::of(values));
  }
};

// Each layer has an `Output`, which the compiler writes from the layer's epilogue:
//   constants<V>(column)       the operands that are the same for every row and every run
//   operands<V>(row, column)   the others
//   finish(constants, operands, row, column, values)
// Kernels fetch the first two early where that hides their latency. This does all three at once.
template <class Output, class T, int V>
DEVICE void emit(const Output& output, Index row, Index column, const Pack<T, V>& values) {
  output.finish(output.template constants<V>(column), output.template operands<V>(row, column),
                row, column, values);
}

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
