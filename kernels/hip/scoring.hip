// What every attention kernel does to its scores and their totals.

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

}  // namespace hw
