#include "verify/judge/trial.h"

#include <algorithm>
#include <array>

#include "ir/support/text.h"
#include "verify/judge/declarations.h"
#include "verify/judge/jobs.h"
#include "verify/judge/kernels/inputs.cuh"

namespace warpsmith {
namespace {

Pattern pattern_of(const Trial& trial, size_t input, const InputRule& rule) {
  if (trial.focus >= 0) return static_cast<size_t>(trial.focus) == input ? trial.pattern : Pattern::Signed;
  if (trial.pattern == Pattern::Short) return Pattern::Short;
  if (rule.weight) return trial.pattern == Pattern::Halves ? Pattern::Powers : Pattern::Signed;
  return input < trial.shapes.size() ? trial.pattern : Pattern::Signed;
}

}  // namespace

std::string_view name_of(Trial::Layout layout) {
  constexpr std::array<std::string_view, 4> kLayoutNames = {"contiguous", "transposed", "padded", "broadcast"};
  return kLayoutNames.at(static_cast<size_t>(layout));
}

bool is_counter(const Signature& signature, size_t input) {
  const InputRule& rule = signature.rules[input];
  return rule.data != nullptr && !rule.constants.empty() && signature.inputs[input].numel() == 1 &&
         std::ranges::count(signature.updated, static_cast<int>(input)) > 0;
}

void fill_supplied_inputs(const Arena& arena, uint64_t seed) {
  if (!arena.signature().has_supplied()) return;
  arena.device().synchronize();
  arena.signature().declared->draw(arena, seed >> 32);  // NumPy takes no more bits, and PyTorch's CPU reads no more
  arena.device().synchronize();
}

void fill_inputs(const Arena& arena, const Trial& trial) {
  const Signature& signature = arena.signature();
  fill_supplied_inputs(arena, derive_seed(trial.seed, signature.inputs.size()));
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    if (signature.is_supplied(i)) continue;
    const InputRule& rule = signature.rules[i];
    const TensorSpec& spec = signature.inputs[i];
    void* data = arena.writable_inputs()[i];
    const uint64_t seed = derive_seed(rule.weight ? trial.weight_seed : trial.seed, i);
    if (rule.data == nullptr) {
      random_fill(arena.device(), data, spec, rule, pattern_of(trial, i, rule), seed, trial.axes);
    } else if (trial.earlier_calls > 0 && is_counter(signature, i)) {
      const double count = rule.constants.front() + static_cast<double>(trial.earlier_calls);
      random_fill(arena.device(), data, spec, {.range = {{count, count}}}, Pattern::Signed, seed);
    } else if (rule.rescaled) {
      const sweeps::Perturbation scaling = {.from = array_of(rule.data, spec.dtype),
                                            .to = array_of(data, spec.dtype),
                                            .factor = 0.5 + 0x1p-10 * static_cast<double>(seed % 384)};
      sweep(arena.device(), perturbation_code(), scaling, spec.span());
    } else if (!signature.lends(i)) {
      arena.device().copy(data, rule.data, spec.bytes());
    }
  }
}

void restride(TensorSpec& spec, Trial::Layout layout) {
  const size_t rank = spec.shape.size();
  if (layout == Trial::Layout::Contiguous || rank == 0) return;
  Extents stored = spec.shape;
  if (layout == Trial::Layout::Broadcast) {
    spec.strides.assign(rank, 0);
  } else if (rank == 1) {
    spec.strides = {layout == Trial::Layout::Transposed ? 2 : 3};
  } else if (layout == Trial::Layout::Transposed) {
    std::ranges::reverse(stored);
    spec.strides = contiguous_strides(stored);
    std::ranges::reverse(spec.strides);
  } else {
    stored.back() += 8;
    spec.strides = contiguous_strides(stored);
  }
}

std::string_view kind_of_inputs(const Trial& trial, const Signature& signature) {
  return signature.has_supplied() ? "drawn" : name_of(trial.pattern);
}

std::string describe(const Trial& trial, const Signature& signature) {
  std::vector<std::string> types;
  for (size_t i = 0; i < trial.shapes.size(); ++i) {
    TensorSpec spec = signature.inputs[i];
    if (!trial.whole.empty()) spec.shape = trial.whole[i];
    if (!signature.rules[i].weight && signature.rules[i].data == nullptr) types.push_back(spec.type_text());
  }
  std::string text = fmt::format("{} inputs {}", kind_of_inputs(trial, signature), join(types));
  if (trial.layout != Trial::Layout::Contiguous) text = fmt::format("{} {}", name_of(trial.layout), text);
  if (!trial.whole.empty()) text += fmt::format(" whose rows repeat every {}", signature.outputs[0].shape[0]);
  if (trial.calls > 1) text += fmt::format(", in {} calls in a row", trial.calls);
  if (trial.earlier_calls > 0) text += fmt::format(", with counters as after {} calls", trial.earlier_calls);
  if (trial.backward) text += ", in the backward pass";
  if (trial.gradient_layout != Trial::Layout::Contiguous)
    text += fmt::format(" of a {} gradient", name_of(trial.gradient_layout));
  return text;
}

}  // namespace warpsmith
