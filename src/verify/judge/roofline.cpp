#include "verify/judge/roofline.h"

#include <algorithm>

namespace warpsmith {
namespace {

double flops_per_cycle(const Work& work, const Architecture& architecture) {
  const Architecture::Rates& flops = architecture.flops;
  if (is_half(work.gemm_type)) return flops.half;
  if (size_of(work.gemm_type) == 1) return 2.0 * flops.half;
  if (work.gemm_type == DType::F64) return flops.wide;
  return work.tf32 && architecture.bf16_and_tf32 ? flops.half / 2.0 : flops.single;
}

}  // namespace

Roofline roofline(const Work& work, const Target& target) {
  if (!target.knows_rates()) return {};
  const double flops_per_second =
      flops_per_cycle(work, target.features()) * target.multiprocessors * target.cycles_per_second;
  return {1e6 * static_cast<double>(work.bytes) / target.bytes_per_second, 1e6 * work.gemm_flops / flops_per_second};
}

double impossible_below_microseconds(const Work& work, const Target& target, bool reads_everything) {
  if (!target.knows_rates()) return 0;
  const int64_t compulsory = reads_everything ? work.bytes : work.written_bytes;
  return 1e6 * static_cast<double>(std::max<int64_t>(compulsory - target.l2_bytes, 0)) / target.bytes_per_second;
}

}  // namespace warpsmith
