#include "verify/judge/lines.h"

#include <algorithm>

namespace warpsmith {

std::vector<Line> lines_of(const Signature& signature, const std::vector<Extents>& example, bool merged) {
  constexpr int64_t kShortestLine = 4;
  std::vector<Line> lines;
  if (signature.has_supplied()) return lines;
  for (int i = 0; i < std::ssize(signature.inputs); ++i) {
    const InputRule& rule = signature.rules[i];
    const TensorSpec& spec = signature.inputs[i];
    if (rule.weight || rule.data != nullptr || (is_float(spec.dtype) && rule.range)) continue;
    const Extents& shape = i < std::ssize(example) ? example[i] : spec.shape;
    int64_t inner = 1;
    for (int axis = -1; axis >= -std::ssize(shape); --axis) {
      const int64_t size = shape.end()[axis];
      if (size >= kShortestLine) lines.push_back({i, {axis, axis}, size});
      if (merged && size > 1 && inner > 1) lines.push_back({i, {axis, -1}, size * inner});
      inner *= size;
    }
  }
  std::ranges::stable_sort(lines, std::greater{},
                           [](const Line& line) { return std::pair(line.axes == LineAxes{}, line.length); });
  return lines;
}

bool takes_patterns(const Signature& signature, size_t input) {
  return is_float(signature.inputs[input].dtype) && !signature.rules[input].range &&
         signature.rules[input].data == nullptr && !signature.has_supplied();
}

bool draws_every_float(const Signature& signature) {
  if (signature.has_supplied()) return false;
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    if (is_float(signature.inputs[i].dtype) && signature.rules[i].data != nullptr) return false;
  }
  return true;
}

}  // namespace warpsmith
