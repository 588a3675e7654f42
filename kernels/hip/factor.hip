// Carrying the tiles of a product's factors from global to shared memory.

namespace hw {

// What one instruction moves. Small elements travel as whole words, and are never taken apart.
template <int BYTES>
using Bits = Either<BYTES == 1, u8, Either<BYTES == 2, u16, Burst<u32, (BYTES + 3) / 4>>>;

// Reads `COUNT` pieces, `APART` elements from each other, or gives zeros if they are not `valid`.
struct Pointers {
  template <class Piece, int COUNT, i64 APART, class T>
  static DEVICE Pack<Piece, COUNT> load(const T* base, Offset at, bool valid) {
    Pack<Piece, COUNT> run{};
    if (valid) UNROLL for (int i = 0; i < COUNT; i++) run.at[i] = *(const Piece*)(base + at + i * APART);
    return run;
  }
};

#ifdef __AMDGCN__

// The last word of a raw buffer's resource, and the assembly around a load through one. The
// compiler cannot see into assembly, so that carries its own waits.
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

typedef Vector<u32, 4> Resource;

// The intrinsic goes by its name in LLVM, since clang has had a builtin for it only since 19.
#define BUFFER_PIECE(bytes, format, type, Loaded, Register)                                          \
  __attribute__((device)) Loaded intrinsic_##type(Resource, u32 at, u32 shift, u32 caching)          \
      __asm("llvm.amdgcn.raw.buffer.load." #type);                                                   \
  template <bool ASSEMBLY> DEVICE void load_piece(Bits<bytes>& piece, Resource resource, u32 at) {   \
    Register loaded;                                                                                 \
    if constexpr (ASSEMBLY) asm volatile(BUFFER_LOAD(format) : "=&v"(loaded) : "v"(at), "s"(resource)); \
    else loaded = intrinsic_##type(resource, at, 0, 0);                                              \
    piece = bit_cast<Bits<bytes>>((Loaded)loaded);                                                   \
  }
typedef Vector<u32, 2> TwoWords;
typedef Vector<u32, 4> FourWords;
BUFFER_PIECE(1, "ubyte", i8, u8, u32)
BUFFER_PIECE(2, "ushort", i16, u16, u32)
BUFFER_PIECE(4, "dword", i32, u32, u32)
BUFFER_PIECE(8, "dwordx2", v2i32, TwoWords, TwoWords)
BUFFER_PIECE(16, "dwordx4", v4i32, FourWords, FourWords)

// Reads as `Pointers` does, from a matrix of `BYTES`, at most 2 GiB. The hardware gives zeros past
// that, so what is not `valid` needs no branch.
template <u32 BYTES, bool ASSEMBLY> struct Buffers {
  template <class Piece, int COUNT, i64 APART, class T>
  static DEVICE Pack<Piece, COUNT> load(const T* base, Offset at, bool valid) {
    const Resource resource{u32((u64)base), u32((u64)base >> 32), BYTES, RAW_BUFFER};
    const u32 first = valid ? u32(at) * u32(sizeof(T)) : 1u << 31;
    Pack<Piece, COUNT> run;
    UNROLL for (int i = 0; i < COUNT; i++) load_piece<ASSEMBLY>(run.at[i], resource, first + i * APART * sizeof(T));
    return run;
  }
};

#endif

// How a thread reads `VECTOR` columns of a factor: in pieces of `PIECE` that start `APART`. Where the
// rows are adjacent and not the columns, a piece is one column of `ACROSS` rows. The code `ZERO` means zero.
template <class Reader_, int VECTOR_, int PIECE_, int ACROSS_, i64 APART_, int ZERO_> struct Supply {
  typedef Reader_ Reader;
  static constexpr int VECTOR = VECTOR_, PIECE = PIECE_, ACROSS = ACROSS_, ZERO = ZERO_;
  static constexpr i64 APART = APART_;
};

CONSTEXPR u32 in_each_byte(int code) { return u32(u8(code)) * 0x01010101u; }

// One thread's part of `TILE_ROWS` of a factor, for `SLOTS` tiles that are on their way at once.
//
// `locate(k0, row, column)` turns a row and a column of the tile at `k0` into the matrix's, and
// says whether they exist. With `ADVANCE`, each tile's offsets are the last one's plus a constant.
template <class L, class M, class S, int TILE_ROWS, int SLOTS, bool ADVANCE, class Locate> struct Carrier {
  typedef typename M::Element Element;
  typedef typename L::Staged Staged;
  typedef Bits<S::PIECE * S::ACROSS * sizeof(Element)> Piece;
  static constexpr int V = S::VECTOR, RUNS = L::DEPTH / V, ITEMS = TILE_ROWS / S::ACROSS * RUNS, TURNS = divide_up(ITEMS, L::THREADS);
  // Integer matrix cores take signed bytes, so unsigned ones lose 128 on the way.
  static constexpr int SHIFT = same<Staged, i8> && same<Element, u8> ? 128 : 0;
  // The code of zero in shared memory. Wider types have theirs taken off.
  static constexpr int ZERO = same<Staged, i8> ? S::ZERO - SHIFT : 0;
  struct Run {
    Pack<Piece, V / S::PIECE> pieces;
    bool valid;
  };
  const M& matrix;
  Locate locate;
  Count offsets[TURNS];
  Run held[SLOTS][TURNS];

  DEVICE Carrier(const M& matrix, Locate locate) : matrix(matrix), locate(locate) {
    if constexpr (ADVANCE) each([&](int turn, Index row, Index column) {
      locate(0, row, column);
      offsets[turn] = offset(row, column);
    });
  }

  // Neighbouring threads take neighbours in global memory, or in shared memory if their loads are wide.
  template <class Visit> static DEVICE void each(Visit visit) {
    auto step = [&](int turn) {
      u32 item = turn * L::THREADS + thread_id();
      if (ITEMS % L::THREADS && item >= ITEMS) return;
      if constexpr (M::ADJACENT || S::ACROSS > 1) visit(turn, item / RUNS * S::ACROSS, item % RUNS * V);
      else visit(turn, item % TILE_ROWS, item / TILE_ROWS * V);
    };
    if constexpr (L::UNROLLED) {
      UNROLL for (int turn = 0; turn < TURNS; turn++) step(turn);
    } else {
      ROLLED for (int turn = 0; turn < TURNS; turn++) step(turn);
    }
  }

  DEVICE Offset offset(Index row, Index column) const { return matrix.address(row, column) - matrix.data; }

  DEVICE Run load(Count k0, int turn, Index row, Index column) {
    bool valid = locate(k0, row, column);
    Offset at = ADVANCE ? offsets[turn] : offset(row, column);
    if constexpr (ADVANCE) offsets[turn] += offset(0, L::DEPTH);
    return {S::Reader::template load<Piece, V / S::PIECE, S::APART>(matrix.data, at, valid), valid};
  }

  template <int PITCH> static DEVICE void store(Staged* to, const Run& run) {
    if constexpr (S::ACROSS == 1) {
      store_row(to, run);
    } else {
      const auto block = bit_cast<Stored<Element, V * S::ACROSS>>(run.pieces);
      UNROLL for (int row = 0; row < S::ACROSS; row++) {
        struct { Stored<Element, V> pieces; bool valid; } own{{}, run.valid};
        UNROLL for (int i = 0; i < V; i++) own.pieces.set(i, block.element(i * S::ACROSS + row));
        store_row(to + row * PITCH, own);
      }
    }
  }

  template <class Row> static DEVICE void store_row(Staged* to, const Row& run) {
    if constexpr (sizeof(Staged) == 1 || (same<Staged, Element> && same<Staged, typename L::Factor>)) {
      typedef Bits<sizeof run.pieces> Whole;
      auto recoded = [&](u32 word) {
        return (S::ZERO == 0 || run.valid ? word : in_each_byte(S::ZERO)) ^ in_each_byte(SHIFT);
      };
      Whole whole = bit_cast<Whole>(run.pieces);
      if constexpr (sizeof whole < 4) whole = recoded(whole);
      else UNROLL for (u32& word : whole.word) word = recoded(word);
      *(Whole*)to = whole;
    } else {
      const auto elements = bit_cast<Stored<Element, V>>(run.pieces);
      Pack<Wide<typename L::Factor>, V> values;
      UNROLL for (int i = 0; i < V; i++) {
        values.at[i] = rounded<typename L::Factor>(elements[i]);
        if constexpr (S::ZERO != 0) values.at[i] -= run.valid ? S::ZERO : 0;
      }
      write<1, V>(to, Stored<Staged, V>::of(values));
    }
  }

  // A rolled loop cannot index registers, so it leaves its loads to `deliver`.
  DEVICE void fetch(Count k0, int slot) {
    if constexpr (L::UNROLLED) each([&](int turn, u32 row, u32 column) { held[slot][turn] = load(k0, turn, row, column); });
  }

  template <int PITCH> DEVICE void deliver(Count k0, int slot, Staged* tile) {
    each([&](int turn, u32 row, u32 column) {
      if constexpr (L::UNROLLED) store<PITCH>(tile + row * PITCH + column, held[slot][turn]);
      else store<PITCH>(tile + row * PITCH + column, load(k0, turn, row, column));
    });
  }
};

}  // namespace hw
