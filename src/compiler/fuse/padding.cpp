#include <algorithm>
#include <map>

#include "compiler/fuse/digits.h"
#include "compiler/fuse/fuse.h"

namespace warpsmith {
namespace {

constexpr int64_t kShortestPaddedRow = 256;

/// The length of the rows if they are worth padding, and otherwise 0. Float32 operands are packed anyway.
int64_t odd_row_of(const TensorSpec& spec) {
  for (size_t d = 0; d < spec.shape.size() && size_of(spec.dtype) < 4; ++d) {
    const int64_t row = spec.shape[d];
    if (spec.strides[d] == 1 && row >= kShortestPaddedRow && row < spec.numel() && row * size_of(spec.dtype) % 16 != 0)
      return row;
  }
  return 0;
}

bool is_gemm_operand(const Region& region, int tensor) {
  for (TermId id = 0; id < region.terms.size(); ++id) {
    if (region.terms[id].tensor == tensor && uses_any(region.terms[id].index, region.columns)) return has_gemm(region);
  }
  return false;
}

/// Nothing if some access to the tensor would then need a division.
std::optional<Region> with_pitch(const Region& region, int tensor, int64_t row, int64_t pitch) {
  const auto moved = [&](const Index& offset) { return offset / row * pitch + offset % row; };
  Region padded{region.rows, region.columns, {}, {}, region.tensors, {}, region.overwrites};
  for (int64_t& stride : padded.tensors[tensor].strides) stride = moved(stride).constant();
  TermCopier copy(region.terms, padded.terms, {}, [&](TermId, Term& term) {
    if (term.tensor == tensor) term.index = moved(term.index);
    return std::nullopt;
  });
  for (const Region::Store& store : region.stores) {
    Region::Store& own = padded.stores.emplace_back(copy(store));
    if (own.tensor == tensor) own.offset = moved(own.offset);
  }
  padded = with_digit_axes(padded);
  for (TermId id = 0; id < padded.terms.size(); ++id) {
    if (padded.terms[id].tensor == tensor && !padded.terms[id].index.is_linear()) return std::nullopt;
  }
  const auto divides = [&](const Region::Store& store) { return store.tensor == tensor && !store.offset.is_linear(); };
  return std::ranges::any_of(padded.stores, divides) ? std::nullopt : std::optional(padded);
}

void pad_operand(Fusion& fusion, int tensor, int64_t row, int line_bytes) {
  const int64_t unit = line_bytes / size_of(fusion.tensors[tensor].dtype);
  std::map<Fusion::Part*, Region> padded;
  std::optional<SizedTensor> spec;
  for (Fusion::Part& part : fusion.parts) {
    const auto own = static_cast<int>(std::ranges::find(part.tensors, tensor) - part.tensors.begin());
    if (own == std::ssize(part.tensors)) continue;
    std::optional<Region> region = with_pitch(part.region, own, row, ceil_div(row, unit) * unit);
    if (!region) return;
    if (is_gemm_operand(part.region, own)) spec = region->tensors[own];
    padded[&part] = std::move(*region);
  }
  if (!spec) return;
  fusion.tensors[tensor] = *spec;
  for (auto& [part, region] : padded) part->region = std::move(region);
}

}  // namespace

void pad_operands(Fusion& fusion, const Target& target) {
  for (int tensor = fusion.inputs + fusion.outputs; tensor < std::ssize(fusion.tensors); ++tensor) {
    if (const int64_t row = odd_row_of(fusion.tensors[tensor]); row > 0)
      pad_operand(fusion, tensor, row, target.memories().line_bytes);
  }
}

}  // namespace warpsmith
