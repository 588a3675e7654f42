// What every attention kernel does to its scores and their totals, and which keys it reads.

namespace hw {

template <class L, class T> DEVICE T masked_score(T product, T scale, T mask) {
  return L::MASK_FILLS && mask > L::FILLING ? -mask : fma(product, scale, mask);
}

// What to subtract from scores, so that a row that is all minus infinity so far stays zero.
template <class T> DEVICE T finite(T top) { return top == lowest<T>() ? T(0) : top; }

// Whether a row with this greatest score must give zeros, and not NaN. Its scores are then dropped
// and its total made NaN, so that only a NaN among the values can reach what it mixes.
template <class L, class T> DEVICE bool is_undefined(T top) {
  return L::ZERO_UNDEFINED_ROWS && !(top < -lowest<T>());
}

template <class L, class T> DEVICE bool gives_zeros(T total) {
  return L::ZERO_UNDEFINED_ROWS ? !(total > 0) : L::ZERO_MASKED_ROWS && total == 0;
}

template <class L> DEVICE Index output_row(Count head, Count query) {
  return (head / L::HEADS * L::QUERIES + query) * L::HEADS + head % L::HEADS;
}

template <class L, class T> DEVICE T normaliser(T total) { return gives_zeros<L>(total) ? T(0) : 1 / total; }

// The keys that a query sees.
struct Span {
  u32 first, end;
  DEVICE bool is_empty() const { return first >= end; }
  DEVICE bool holds(u32 key) const { return key >= first && key < end; }
};

// A `GUESS` is read while an earlier kernel may still write it.
template <bool GUESS = false, class L> DEVICE Span span_of(const L& layer, Count image, Count query) {
  if constexpr (L::SPANNED) {
    auto side = [&](int at) {
      Either<GUESS, const volatile i32, const i32>* place = layer.spans.address(image * L::QUERIES + lesser<Count>(query, L::QUERIES - 1), at);
      return lesser<u32>(max<i32>(*place, 0), L::KEYS);
    };
    return {side(0), side(1)};
  } else {
    return {0, L::KEYS};
  }
}

// From the first key that any of `COUNT` queries sees to the last. A whole wave must ask.
template <int COUNT, class L> DEVICE Span hull_of(const L& layer, Count image, Count first) {
  if constexpr (!L::SPANNED) return {0, L::KEYS};
  Span all{L::KEYS, 0};
  UNROLL for (int at = 0; at < COUNT; at += WAVE) {
    const Span own = span_of(layer, image, first + lesser<u32>(at + lane_id(), COUNT - 1));
    if (!own.is_empty()) all = {min(all.first, own.first), max(all.end, own.end)};
  }
  all.end = across_lanes<Max, 1, WAVE>(all.end);
  return {min(across_lanes<Min, 1, WAVE>(all.first), all.end), all.end};
}

}  // namespace hw
