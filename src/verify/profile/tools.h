// NVIDIA's command-line tools.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/support/system.h"

namespace warpsmith::profiling {

/// On PATH, in the CUDA toolkit, or in Triton's wheel.
std::optional<std::string> find_tool(const std::string& name);

/// A temporary folder, in which tools run.
class Workshop {
 public:
  std::string path(std::string_view name) const;
  /// Gives the file's path.
  std::string write(std::string_view name, std::string_view bytes) const;
  /// Gives what the tool printed. Undecided, with the end of that, if it fails or takes longer.
  std::string run(std::vector<std::string> command, double seconds) const;

 private:
  TemporaryFolder folder_;
};

}  // namespace warpsmith::profiling
