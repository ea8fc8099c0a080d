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
    find_updates();
    for (const Launch& launch : schedule_.launches) check(launch);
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
    for (const Launch& launch : schedule_.launches) given.insert(launch.arguments.begin(), launch.arguments.end());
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
      const std::string& name = launch.arguments[n];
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
    if (parameter.space == Array::Space::Read) {
      return written_.contains(argument) ? "" : fmt::format("it reads {} before any launch writes it", argument);
    }
    return buffer.kind == Buffer::Kind::Input && !updates_.contains(argument) ? "it would write the input " + argument
                                                                              : "";
  }

  const Schedule& schedule_;
  std::map<std::string, const Buffer*> buffers_;
  std::map<std::string, const Kernel*> kernels_;
  std::set<std::string> written_;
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
