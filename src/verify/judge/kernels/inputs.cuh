// Jobs that read or alter a whole array.
#ifndef WARPSMITH_INPUTS_CUH
#define WARPSMITH_INPUTS_CUH

#ifndef __CUDACC_RTC__
#include "runtime/device/kernels/element.cuh"
#endif

namespace warpsmith::sweeps {

struct Checksum {
  struct Result {
    u64 sum = 0;
    void merge(const Result& other) { sum += other.sum; }
  };

  Array array;
  Layout layout;

  void visit(i64 i, Result& result) const { result.sum += random_bits(array.bits(layout.offset(i)), i); }
};

/// Copies floats, each moved by about `uncertainty` of itself. The move depends only on the value, so ties stay ties.
/// Zero and one stay too, since they serve as masks and labels.
struct Perturbation {
  using Result = Nothing;

  Array from;
  Array to;
  u64 seed = 0;
  double uncertainty = 0;  // negative for the opposite move
  bool replace_specials = false;
  double replacement = 0;
  double factor = 1;  // if not 1, every value is multiplied by it instead

  void visit(i64 i, Result& /*result*/) const {
    const double value = from.real(i);
    if (factor != 1) return to.set_real(i, value * factor);
    if (!is_finite(value)) return to.set_real(i, replace_specials ? replacement : value);
    const u64 bits = random_bits(seed, same_bits<u64>(fabs(value)));
    const double size = fma(static_cast<double>(bits >> 11), 0x1p-54, 0.75) * uncertainty;
    to.set_real(i, fabs(value) == 1 ? value : fma(value, (bits & 1) != 0 ? size : -size, value));
  }
};

}  // namespace warpsmith::sweeps

#endif
