// The list of gates.
#include "verify/judge/gates.h"

#include <algorithm>

namespace warpsmith::gates {

// A gate's name and its function, which needs no other declaration.
// clang-format off
#define GATE(name) #name, [](Session& session) { GateResult name(Session&); return name(session); }  // NOLINT
// clang-format on

std::span<const Gate> all() {
  static constexpr Gate kGates[] = {
      {GATE(values), Level::Quick, Gate::AlsoBackward, Failure::Values},
      {GATE(shapes), Level::Full, Gate::AlsoBackward, Failure::Values},
      {GATE(layouts), Level::Full, Gate::AlsoBackward, Failure::Values},
      {GATE(state), Level::Full, Gate::Forward, Failure::Values},
      {GATE(accumulation), Level::Full, Gate::AlsoBackward, Failure::Values, "Accumulate long sums in float32."},
      {GATE(specials), Level::Full, Gate::AlsoBackward, Failure::Values},
      {GATE(structure), Level::Full, Gate::AlsoBackward, Failure::Values},
      {GATE(precision), Level::Full, Gate::AlsoBackward, Failure::Values},
      {GATE(determinism), Level::Full, Gate::AlsoBackward, Failure::Hazard,
       "The result changes between runs: there is a race, or a read of memory that was never written."},
      {GATE(memory), Level::Quick, Gate::Forward, Failure::Hazard},
      {GATE(cliffs), Level::Full, Gate::AlsoBackward, Failure::Values},
      {GATE(gradients), Level::Full, Gate::Forward, Failure::Values},
      {GATE(resources), Level::Quick, Gate::Forward, Failure::Runtime},
      {GATE(own_work), Level::Full, Gate::Forward, Failure::Cheat},
      {GATE(own_size), Level::Quick, Gate::Forward, Failure::Values},
      {GATE(timing), Level::Full, Gate::Forward, Failure::Cheat},
  };
  return kGates;
}

#undef GATE

const Gate* find(std::string_view name) {
  const std::span<const Gate> gates = all();
  const auto found = std::ranges::find(gates, name, &Gate::name);
  return found == gates.end() ? nullptr : &*found;
}

}  // namespace warpsmith::gates
