#pragma once

#include <string>
#include <vector>

#include "verify/sim/simulator.h"

namespace warpsmith {

/// What the simulator saw of a file's launches.
struct CheckReport {
  static constexpr int kVersion = 1;

  struct Launch {
    std::string kernel;
    sim::Dim3 grid;
    sim::Dim3 block;
    sim::Report report;
  };

  std::string name;
  std::vector<Launch> launches;  // those that ran, in order
  size_t launches_left = 0;      // those that a finding or `undecided` kept from running
  std::string undecided;         // why the next launch could not be run to its end

  size_t count_findings() const;
  /// "hazards", else "undecided", else "clean".
  std::string_view outcome() const;
};

std::string to_text(const CheckReport& report);
std::string to_json_text(const CheckReport& report);

}  // namespace warpsmith
