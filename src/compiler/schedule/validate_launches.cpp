#include <algorithm>

#include "compiler/schedule/scope.h"
#include "ir/support/text.h"

namespace warpsmith {
namespace schedule {
namespace {

class LaunchValidator {
 public:
  explicit LaunchValidator(const Schedule& schedule) : schedule_(schedule) {}

  void run() {
    for (const Buffer& buffer : schedule_.buffers) {
      if (!buffers_.emplace(buffer.name, &buffer).second) refuse(buffer.position, buffer.name + " is declared twice");
      if (buffer.kind == Buffer::Kind::Input || buffer.spec.numel() == 0) written_.insert(buffer.name);
    }
    for (const Kernel& kernel : schedule_.kernels) {
      if (!kernels_.emplace(kernel.name, &kernel).second) refuse(kernel.position, kernel.name + " is defined twice");
    }
    for (const Buffer& buffer : schedule_.buffers) {
      if (buffer.kind == Buffer::Kind::Slice) check_slice(buffer);
    }
    if (!schedule_.loops.empty() && !schedule_.sizes.empty())
      refuse(schedule_.loops[0].position, "a schedule with loops has no sizes");
    find_updates();
    for (int n = 0; n < std::ssize(schedule_.launches); ++n) {
      counts_.clear();
      for (const Loop& loop : schedule_.loops) {
        if (loop.first == n && !loop.condition.empty()) check_condition(loop);
        if (loop.has(n)) counts_.push_back(loop.count);
      }
      check(schedule_.launches[n]);
    }
    for (const Buffer& buffer : schedule_.buffers) {
      if (buffer.kind == Buffer::Kind::Output && !written_.contains(buffer.name)) {
        refuse(buffer.position, "no launch writes the output " + buffer.name);
      }
    }
  }

 private:
  [[noreturn]] void refuse(Position position, const std::string& message) const {
    throw InputError(place_text(schedule_.origin, position) + message);
  }

  /// An input is updated in place if it has an output NAME.new in its own layout, which no launch is given.
  void find_updates() {
    std::set<std::string> given;
    for (const Launch& launch : schedule_.launches) {
      for (const std::string& name : launch.arguments) {
        if (buffers_.contains(name)) given.insert(buffers_.at(name)->memory());
      }
    }
    std::map<std::string, const Buffer*> unused;
    for (const Buffer& buffer : schedule_.buffers) {
      if (buffer.kind == Buffer::Kind::Output && !given.contains(buffer.name)) unused[buffer.spec.name] = &buffer;
    }
    for (const Buffer& input : schedule_.buffers) {
      const auto output = unused.find(input.spec.name + ".new");
      if (input.kind != Buffer::Kind::Input || output == unused.end()) continue;
      const SizedTensor& spec = output->second->spec;
      if (spec.dtype == input.spec.dtype && spec.sized_shape() == input.spec.sized_shape() &&
          spec.sized_strides() == input.spec.sized_strides())
        updates_[input.name] = output->second->name;
    }
  }

  void check_slice(const Buffer& slice) const {
    const auto whole = buffers_.find(slice.whole);
    if (whole == buffers_.end() || whole->second->kind == Buffer::Kind::Slice ||
        whole->second->spec.dtype != slice.spec.dtype || !schedule_.sizes.empty()) {
      refuse(slice.position, slice.name + " must lie in an input, output or scratch of its own type, with no sizes");
    }
    const auto is_aligned = [&](int64_t elements) {
      return elements * size_of(slice.spec.dtype) % slice.spec.alignment == 0;
    };
    if (whole->second->spec.alignment < slice.spec.alignment || !is_aligned(slice.offset) ||
        !std::ranges::all_of(slice.steps, is_aligned))
      refuse(slice.position, fmt::format("{} is not always aligned to {}", slice.name, slice.spec.alignment));
  }

  /// At every step of the loops around the present launch.
  bool stays_inside(const Buffer& slice) const {
    if (slice.steps.size() > counts_.size()) return false;
    const int64_t room = buffers_.at(slice.whole)->spec.span();
    Range reach = {slice.offset, slice.offset + slice.spec.span()};
    for (size_t n = 0; n < slice.steps.size(); ++n) {
      if (counts_[n] > 1 && std::abs(slice.steps[n]) > room / (counts_[n] - 1)) return false;
      (slice.steps[n] < 0 ? reach.low : reach.high) += slice.steps[n] * (counts_[n] - 1);
    }
    return reach.low >= 0 && reach.high <= room;
  }

  void check_condition(const Loop& loop) const {
    const auto found = buffers_.find(loop.condition);
    if (found == buffers_.end() || found->second->kind == Buffer::Kind::Slice ||
        found->second->spec.dtype != DType::Bool || found->second->spec.numel() != 1 ||
        !written_.contains(loop.condition))
      refuse(loop.position, loop.condition + " must be a buffer of one bool, which is written before the loop");
  }

  void check(const Launch& launch) {
    if (!kernels_.contains(launch.kernel)) refuse(launch.position, "there is no kernel " + launch.kernel);
    const std::vector<Array> parameters = kernels_.at(launch.kernel)->parameters();
    if (parameters.size() != launch.arguments.size()) {
      refuse(launch.position, fmt::format("{} takes ({}), but is given {} arguments", launch.kernel,
                                          join(parameters, ", ", std::mem_fn(&Array::name)), launch.arguments.size()));
    }
    for (size_t n = 0; n < parameters.size(); ++n) {
      const std::string problem = mismatch(parameters[n], launch.arguments[n]);
      if (!problem.empty())
        refuse(launch.position, fmt::format("{} of {}: {}", parameters[n].name, launch.kernel, problem));
    }
    for (size_t n = 0; n < parameters.size(); ++n) {
      if (parameters[n].space != Array::Space::Written) continue;
      const std::string& name = buffers_.at(launch.arguments[n])->memory();
      written_.insert(updates_.contains(name) ? updates_.at(name) : name);
    }
  }

  std::string mismatch(const Array& parameter, const std::string& argument) const {
    if (!buffers_.contains(argument)) return "there is no buffer " + argument;
    const Buffer& buffer = *buffers_.at(argument);
    const TensorSpec& spec = buffer.spec;
    if (spec.dtype != parameter.dtype || spec.span() < parameter.elements || spec.alignment < parameter.alignment) {
      return fmt::format("it needs {}[{}] aligned to {}, but {} is {} aligned to {}", name_of(parameter.dtype),
                         parameter.elements, parameter.alignment, argument, spec.type_text(), spec.alignment);
    }
    const std::string& memory = buffer.memory();
    if (buffer.kind == Buffer::Kind::Slice && !stays_inside(buffer))
      return fmt::format("{} leaves {}, or has more steps than there are loops here", argument, memory);
    if (parameter.space == Array::Space::Read) {
      return written_.contains(memory) ? "" : fmt::format("it reads {} before any launch writes it", argument);
    }
    const bool is_input = buffers_.at(memory)->kind == Buffer::Kind::Input;
    return is_input && !updates_.contains(memory) ? "it would write the input " + memory : "";
  }

  const Schedule& schedule_;
  std::map<std::string, const Buffer*> buffers_;
  std::map<std::string, const Kernel*> kernels_;
  std::set<std::string> written_;
  Extents counts_;                              // of the loops around the present launch
  std::map<std::string, std::string> updates_;  // the output of each input that is updated in place
};

}  // namespace
}  // namespace schedule

std::vector<schedule::Facts> validate(const Schedule& schedule, const Target& target) {
  std::vector<schedule::Facts> facts;
  for (const auto& kernel : schedule.kernels) {
    facts.push_back(validate(kernel, target, schedule.origin));
    check_waits(kernel, facts.back(), schedule.origin);
  }
  schedule::LaunchValidator(schedule).run();
  return facts;
}

}  // namespace warpsmith
