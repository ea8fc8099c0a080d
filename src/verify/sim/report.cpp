#include "verify/sim/report.h"

#include <fmt/core.h>

namespace warpsmith::sim {

std::string_view name_of(Finding::Kind kind) {
  constexpr std::string_view kNames[] = {"race",           "async-hazard",  "missing-proxy-fence", "deadlock",
                                         "barrier-misuse", "out-of-bounds", "misaligned",          "read-only",
                                         "uninitialised",  "trap",          "illegal-instruction"};
  return kNames[static_cast<int>(kind)];
}

std::string describe(const Finding& finding) {
  std::string text = fmt::format("{}: {}", name_of(finding.kind), finding.message);
  if (!finding.address.empty()) text += fmt::format(", at {}", finding.address);
  if (finding.count > 1) text += fmt::format(" ({} times)", finding.count);
  for (const auto& [site, block, thread, action] : finding.accesses) {
    text += site.line > 0 ? fmt::format("\n  {}:{}: ", site.file, site.line) : "\n  ";
    text += fmt::format("thread ({}, {}, {}) of block ({}, {}, {}) {}: {}, PTX line {}", thread[0], thread[1],
                        thread[2], block[0], block[1], block[2], action, site.instruction, site.ptx_line);
    if (!site.inlined_from.empty()) text += fmt::format(", inlined from {}", site.inlined_from);
  }
  if (!finding.advice.empty()) text += fmt::format("\n  fix: {}", finding.advice);
  return text;
}

}  // namespace warpsmith::sim
