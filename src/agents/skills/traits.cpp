#include "agents/skills/traits.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "compiler/schedule/cost.h"
#include "ir/support/ranges.h"

namespace warpsmith::skills {
namespace {

using schedule::Kernel;

struct Trait {
  const char* name;
  bool structural;
};

/// The weightiest first.
constexpr std::array<Trait, 11> kTraits = {{{"tensor_cores", true},
                                            {"launches", true},
                                            {"cluster", true},
                                            {"staged", true},
                                            {"loops", true},
                                            {"turns", true},
                                            {"vector_bytes", false},
                                            {"tile", false},
                                            {"threads", false},
                                            {"stages", false},
                                            {"blocks", false}}};

void raise_to(Facts& facts, const char* name, double value) { facts[name] = std::max(facts[name], value); }

void survey(const Kernel& kernel, const schedule::Block& block, Facts& facts) {
  for (const schedule::Statement& statement : block) {
    const auto moves = [&](const schedule::Element& from, const schedule::Vector& vector) {
      const schedule::Array& array = *kernel.array(from.buffer);
      if (array.space == schedule::Array::Space::Read)
        raise_to(facts, "vector_bytes", vector.width * size_of(array.dtype));
    };
    const schedule::Action& action = statement.action;
    if (const auto* load = std::get_if<schedule::Load>(&action)) moves(load->from, load->vector);
    if (const auto* copy = std::get_if<schedule::Copy>(&action)) moves(copy->from, copy->vector);
    if (std::holds_alternative<schedule::TmaLoad>(action)) raise_to(facts, "vector_bytes", 16);
    if (std::holds_alternative<schedule::WarpMma>(action)) raise_to(facts, "tensor_cores", 1);
    if (std::holds_alternative<schedule::Wgmma>(action)) raise_to(facts, "tensor_cores", 2);
    if (const auto* turn = std::get_if<schedule::NamedBarrier>(&action)) raise_to(facts, "turns", turn->waits ? 0 : 1);
    if (const auto* branch = std::get_if<schedule::If>(&action)) survey(kernel, branch->body, facts);
    if (const auto* role = std::get_if<schedule::Role>(&action)) survey(kernel, role->body, facts);
    if (const auto* loop = std::get_if<schedule::For>(&action)) {
      raise_to(facts, "loops", loop->count.range().high > loop->unroll ? 1 : 0);
      survey(kernel, loop->body, facts);
    }
  }
}

/// Those of the costliest kernel.
Facts traits_of_kernels(const std::vector<const Kernel*>& kernels, size_t launches, const Target& target) {
  Facts facts;
  for (const Trait& trait : kTraits) facts[trait.name] = 0;
  facts["launches"] = static_cast<double>(launches);
  if (kernels.empty()) return facts;
  const Kernel& kernel = **std::ranges::max_element(
      kernels, {}, [&](const Kernel* one) { return schedule::estimate(*one, target).microseconds; });
  facts["cluster"] = kernel.cluster;
  facts["threads"] = static_cast<double>(volume(kernel.threads));
  facts["blocks"] = static_cast<double>(volume(kernel.grid));
  facts["staged"] = kernel.arrays.size() > kernel.parameters().size() ? 1 : 0;
  for (const schedule::Pipeline& pipeline : kernel.pipelines) raise_to(facts, "stages", pipeline.stages);
  for (const auto& [name, symbol] : schedule::validate(kernel, target).symbols)
    raise_to(facts, "tile", static_cast<double>(volume(symbol.axes)));
  survey(kernel, kernel.body, facts);
  return facts;
}

}  // namespace

Facts traits_of(const Schedule& schedule, const Target& target) {
  const auto kernels = transformed(schedule.kernels, [](const Kernel& kernel) { return &kernel; });
  return traits_of_kernels(kernels, schedule.launches.size(), target);
}

Facts traits_of(const Region& region, const Plan& plan, const Target& target) {
  const auto kernels = transformed(plan.steps, [](const Plan::Step& step) { return &step.kernel; });
  Facts facts = traits_of_kernels(kernels, kernels.size(), target);
  facts["folds"] = region.columns.empty() ? 0 : 1;
  facts["products"] = 0;
  for (TermId id = 0; id < region.terms.size(); ++id) raise_to(facts, "products", is_gemm(region, id) ? 1 : 0);
  return facts;
}

Step step_between(const Facts& before, const Facts& after) {
  Step step;
  for (const auto& [name, structural] : kTraits) {
    const double from = before.at(name);
    const double to = after.at(name);
    if (from == to) continue;
    if (step.trait.empty()) step = {name, to > from, structural};
    // The count of blocks follows from the others, so it weighs little.
    const double weight = std::string_view(name) == "blocks" ? 0.25 : 1;
    step.distance += weight * (from == 0 || to == 0 ? 1 : std::abs(std::log2(to / from)));
  }
  return step;
}

}  // namespace warpsmith::skills
