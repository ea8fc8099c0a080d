#include "compiler/strategy/assemble.h"

#include <algorithm>
#include <map>

#include "compiler/fuse/region.h"
#include "compiler/schedule/hoist.h"
#include "compiler/schedule/text.h"
#include "compiler/strategy/cluster_loops.h"
#include "compiler/strategy/in_place.h"
#include "compiler/strategy/rare_branches.h"
#include "compiler/strategy/register_loops.h"
#include "ir/support/error.h"
#include "ir/support/ranges.h"

namespace warpsmith {
namespace {

using BufferKind = schedule::Buffer::Kind;

constexpr int64_t kMostReusedBytes = 16 << 20;  // which stay in the workspace until their last use

class Assembler {
 public:
  std::string add_buffer(const SizedTensor& spec, BufferKind kind) {
    schedule::Buffer buffer{unique(buffer_names_, spec.name), kind, spec};
    if (kind >= BufferKind::Scratch) buffer.spec.name = buffer.name;
    return schedule.buffers.emplace_back(buffer).name;
  }

  /// The buffer of one of a fusion's tensors, which is added when it is first needed.
  const std::string& buffer_of(const Fusion& fusion, int tensor, schedule::Names& names) {
    if (!names[tensor].empty()) return names[tensor];
    const auto slice = fusion.slices.find(tensor);
    if (slice == fusion.slices.end()) return names[tensor] = add_buffer(fusion.tensors[tensor], BufferKind::Scratch);
    const std::string& whole = buffer_of(fusion, slice->second.whole, names);
    names[tensor] = add_buffer(fusion.tensors[tensor], BufferKind::Slice);
    schedule::Buffer& buffer = schedule.buffers.back();
    std::tie(buffer.whole, buffer.offset, buffer.steps) = std::tie(whole, slice->second.offset, slice->second.steps);
    return names[tensor];
  }

  /// What was prepared on one side of a loop's edge may be stale on the other.
  void forget_results() { results_.clear(); }

  /// `buffers` names the region's tensors and then the plan's scratch. Scratch with no name is made when it is needed.
  void add_launches(const Plan& plan, schedule::Names buffers) {
    const size_t first_scratch = buffers.size() - plan.scratch.size();
    for (const Plan::Step& step : plan.steps) {
      bool only_prepares = &step != &plan.steps.back();
      Result result{only_prepares ? code_of(step) : ""};
      if (only_prepares && reuse(step, result.code, buffers)) continue;
      int64_t new_bytes = 0;
      const std::vector<schedule::Array> parameters = step.kernel.parameters();
      for (size_t n = 0; n < parameters.size(); ++n) {
        std::string& buffer = buffers[step.tensors[n]];
        if (buffer.empty()) {
          const SizedTensor& spec = plan.scratch[step.tensors[n] - first_scratch];
          buffer = add_buffer(spec, BufferKind::Scratch);
          new_bytes += spec.bytes();
          // Scratch that no launch has written is a table of the plan's own, which the caller fills.
          only_prepares = only_prepares && parameters[n].space == schedule::Array::Space::Written;
        } else if (parameters[n].space == schedule::Array::Space::Written) {
          only_prepares = false;
          std::erase_if(results_, [&](const Result& each) { return std::ranges::count(each.buffers, buffer) > 0; });
        }
        result.buffers.push_back(buffer);
      }
      if (only_prepares && new_bytes <= kMostReusedBytes) results_.push_back(std::move(result));
      std::string& name = kernels_[&step];
      if (name.empty()) {
        name = unique(kernel_names_, name_for(step, plan, first_scratch));
        schedule.kernels.emplace_back(step.kernel).name = name;
      }
      schedule::Launch& launch = schedule.launches.emplace_back(schedule::Launch{name});
      for (const int tensor : step.tensors) launch.arguments.push_back(buffers[tensor]);
    }
  }

  void add_part(const Fusion& fusion, size_t part, const Plan& plan, schedule::Names& names) {
    const Region& region = fusion.parts[part].region;
    const auto buffers = transformed(fusion.parts[part].tensors, [&](int n) { return buffer_of(fusion, n, names); });
    for (const auto& [read, written] : region.overwrites)
      ensure(strategy::may_overwrite(plan, read, written), "a plan overwrites what it has still to read");
    const size_t known = schedule.kernels.size();
    schedule::Names with_scratch = buffers;
    with_scratch.resize(buffers.size() + plan.scratch.size());
    add_launches(plan, with_scratch);
    add_formula(region, plan, buffers, known);
    schedule.sizes = region.sizes;
  }

  /// `step`'s tensors are the fusion's.
  void add_launch(const Fusion& fusion, const Plan::Step& step, schedule::Names& names) {
    const std::string name = schedule.kernels.emplace_back(step.kernel).name = unique(kernel_names_, step.kernel.name);
    schedule.launches.push_back({name, transformed(step.tensors, [&](int n) { return buffer_of(fusion, n, names); })});
  }

  /// Opens the notes of the kernels that `plan` has just added, which are those from `first` on.
  void add_formula(const Region& region, const Plan& plan, schedule::Names names, size_t first) {
    if (first == schedule.kernels.size()) return;
    schedule::Kernel& last = schedule.kernels.back();
    const std::vector<schedule::Array> parameters = last.parameters();
    names.resize(names.size() + plan.scratch.size());
    for (size_t n = 0; n < parameters.size(); ++n) names[plan.steps.back().tensors[n]] = parameters[n].name;
    last.note =
        (plan.steps.size() > 1 ? "with the steps before it, " : "") + formula_of(region, names) + "\n" + last.note;
    for (size_t n = first; n + 1 < schedule.kernels.size(); ++n)
      schedule.kernels[n].note.insert(0, "computes a step of the formula that " + last.name + " finishes.\n");
  }

  Schedule schedule;

 private:
  /// A launch that only prepared small scratch tensors, none of whose buffers has been written since.
  struct Result {
    std::string code;
    schedule::Names buffers;
  };

  /// It comes from the plan alone, and differs from other regions', so that the source is the one that was raced.
  static std::string name_for(const Plan::Step& step, const Plan& plan, size_t first_scratch) {
    const auto is_scratch = [&](int tensor) { return static_cast<size_t>(tensor) >= first_scratch; };
    std::string name = step.kernel.name + "_" + step.kernel.parameters().back().name;
    if (!is_scratch(step.tensors.back())) return name;
    const Plan::Step& last = plan.steps.back();
    for (size_t n = last.tensors.size(); n-- > 0;) {
      if (!is_scratch(last.tensors[n])) return name + "_for_" + last.kernel.parameters()[n].name;
    }
    return name;
  }

  const std::string& code_of(const Plan::Step& step) {
    std::string& code = codes_[&step];
    if (code.empty()) code = to_text(step.kernel);
    return code;
  }

  /// Takes a step's scratch from a launch that read the same buffers. Layers thus classify their mask once.
  bool reuse(const Plan::Step& step, const std::string& code, schedule::Names& buffers) const {
    const auto agrees = [&](int tensor, const std::string& name) {
      return buffers[tensor].empty() || buffers[tensor] == name;
    };
    const auto found = std::ranges::find_if(results_, [&](const Result& each) {
      return each.code == code && std::ranges::equal(step.tensors, each.buffers, agrees);
    });
    for (size_t n = 0; found != results_.end() && n < step.tensors.size(); ++n)
      buffers[step.tensors[n]] = found->buffers[n];
    return found != results_.end();
  }

  static std::string unique(std::map<std::string, int>& taken, const std::string& wanted) {
    const std::string stem = identifier(wanted);
    std::string name = stem;
    while (!taken.emplace(name, 0).second) name = stem + "_" + std::to_string(++taken[stem]);
    return name;
  }

  std::map<std::string, int> buffer_names_;
  std::map<std::string, int> kernel_names_;
  std::map<const Plan::Step*, std::string> kernels_;
  std::map<const Plan::Step*, std::string> codes_;
  std::vector<Result> results_;
};

/// The kernels that stand for a loop and all that is in it, unless launches must.
std::optional<std::vector<Plan::Step>> kernels_for_loop(const Fusion& fusion, size_t loop, const Target& target) {
  switch (fusion.loops[loop].form) {
    case Fusion::Loop::Form::RareBranch:
      return strategy::rare_branch_kernels(fusion, loop, target);
    case Fusion::Loop::Form::InRegisters:
      return strategy::register_loop_kernels(fusion, loop, target);
    case Fusion::Loop::Form::InClusters:
      return strategy::cluster_loop_kernels(fusion, loop, target);
    default:
      return {};
  }
}

}  // namespace

Schedule assemble(const Fusion& fusion, std::span<const Plan* const> plans, const Target& target,
                  std::vector<size_t>* parts) {
  Assembler assembler;
  schedule::Names names(fusion.tensors.size());
  for (int n = 0; n < fusion.inputs + fusion.outputs; ++n) {
    names[n] = assembler.add_buffer(fusion.tensors[n], n < fusion.inputs ? BufferKind::Input : BufferKind::Output);
  }
  std::vector<int> firsts = {0};  // each part's first launch
  std::vector<size_t> parts_of_launches;
  std::vector<Fusion::Loop> loops;  // of launches
  size_t next_part = 0;             // that no loop's kernels stand for
  for (size_t part = 0, loop = 0; part < plans.size(); ++part) {
    const auto has_edge = [&](const Fusion::Loop& each) { return each.first == part || each.end == part; };
    if (std::ranges::any_of(fusion.loops, has_edge)) assembler.forget_results();
    for (; loop < fusion.loops.size() && fusion.loops[loop].first == part; ++loop) {
      if (part < next_part) continue;
      if (const std::optional<std::vector<Plan::Step>> kernels = kernels_for_loop(fusion, loop, target)) {
        for (const Plan::Step& kernel : *kernels) assembler.add_launch(fusion, kernel, names);
        next_part = fusion.loops[loop].end;
      } else {
        loops.push_back(fusion.loops[loop]);
      }
    }
    if (part >= next_part) assembler.add_part(fusion, part, *plans[part], names);
    parts_of_launches.resize(assembler.schedule.launches.size(), part);
    firsts.push_back(static_cast<int>(parts_of_launches.size()));
  }
  for (const Fusion::Loop& loop : loops) {
    assembler.schedule.loops.push_back(
        {firsts[loop.first], firsts[loop.end], loop.count, loop.condition < 0 ? "" : names[loop.condition]});
  }
  const std::vector<size_t> order = schedule::hoist_invariant_launches(assembler.schedule);
  if (parts != nullptr) *parts = transformed(order, [&](size_t launch) { return parts_of_launches[launch]; });
  return std::move(assembler.schedule);
}

Schedule stand_alone(const Region& region, const Plan& plan) {
  Assembler assembler;
  schedule::Names buffers;
  for (int n = 0; n < std::ssize(region.tensors); ++n) {
    buffers.push_back(
        assembler.add_buffer(region.tensors[n], region.writes(n) ? BufferKind::Output : BufferKind::Input));
  }
  for (const SizedTensor& spec : plan.scratch) buffers.push_back(assembler.add_buffer(spec, BufferKind::Scratch));
  assembler.add_launches(plan, buffers);
  assembler.schedule.sizes = region.sizes;
  return std::move(assembler.schedule);
}

}  // namespace warpsmith
