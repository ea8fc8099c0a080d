#pragma once

#include <map>
#include <mutex>
#include <string>

#include "ir/support/error.h"
#include "verify/sim/machine/machine.h"

namespace warpsmith::sim {

/// Thrown after a finding that the launch can't go on from.
struct Stop {};

/// A launch's findings: one for each kind and pair of places in the source.
class Findings {
 public:
  explicit Findings(const Program& program) : program_(program) {}

  /// Counts a finding that is already known, and says whether it was. `earlier` may be null.
  bool repeats(Finding::Kind kind, const Op* earlier, const Op& later);
  void add(const Op* earlier, const Op& later, Finding finding);
  std::vector<Finding> take();

 private:
  using Place = std::pair<int, int>;
  using Key = std::tuple<Finding::Kind, Place, Place>;
  Key key_of(Finding::Kind kind, const Op* earlier, const Op& later) const;

  const Program& program_;
  std::mutex mutex_;
  std::map<Key, size_t> index_;
  std::vector<Finding> findings_;
};

Site site_of(const Program& program, const Op& op);
Access access_of(const Grid& grid, uint32_t cluster, int warp, int lane, const Op& op, std::string action);
Access access_of(const Warp& warp, int lane, const Op& op, std::string action);
/// "out0+128", or "shared tile+4".
std::string address_text(const Region& region, const std::byte* host);

/// Reports a finding about one lane, which is added as its last access.
void flag(const Warp& warp, const Op& op, int lane, Finding finding);
/// The same, and stops the launch.
[[noreturn]] void fault(const Warp& warp, const Op& op, int lane, Finding finding);
template <class... Args>
[[noreturn]] void fault(const Warp& warp, const Op& op, int lane, Finding::Kind kind,
                        fmt::format_string<Args...> message, Args&&... args) {
  fault(warp, op, lane, {kind, fmt::format(message, std::forward<Args>(args)...)});
}
/// Reports what every warp of a stuck cluster waits for, and stops the launch.
[[noreturn]] void deadlock(Cluster& cluster, std::string advice = "");

}  // namespace warpsmith::sim
