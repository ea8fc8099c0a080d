#include <algorithm>
#include <map>

#include "ir/support/error.h"
#include "ir/support/text.h"
#include "verify/judge/gates.h"

namespace warpsmith::gates {
namespace {

/// What may be required, and how the classes of instruction that satisfy it start.
const std::map<std::string, std::vector<std::string_view>>& requirable() {
  static const std::map<std::string, std::vector<std::string_view>> table = {
      {"wgmma", {"wgmma.mma_async"}},
      {"tma", {"cp.async.bulk.tensor", "cp.reduce.async.bulk.tensor"}},
      {"mma", {"mma", "wmma.mma", "wgmma.mma_async"}},
      {"cp.async", {"cp.async"}},
      {"ldmatrix", {"ldmatrix"}},
      {"stmatrix", {"stmatrix"}},
      {"mbarrier", {"mbarrier"}},
      {"shfl", {"shfl"}},
  };
  return table;
}

std::string check_instructions(Session& session) {
  const CallReport& report = session.first_report;
  const std::vector<std::string>& required = session.options().required_instructions;
  if (required.empty()) return "";
  if (session.device().target().features().glsl) fail("instructions can be required only of CUDA and PTX");
  if (report.instructions.empty() && session.submission().domain.python) {
    fail<Undecided>("the instructions of a Python candidate can be seen only in Triton kernels");
  }
  for (const std::string& name : required) {
    const auto satisfies = [&](const std::string& seen) {
      return std::ranges::any_of(requirable().at(name),
                                 [&](std::string_view start) { return seen.starts_with(start); });
    };
    if (std::ranges::none_of(report.instructions, satisfies)) {
      throw GateFailure{.detail = fmt::format("{} is required, and no such instruction ran", name)};
    }
  }
  return fmt::format("; {} {}", join(required),
                     report.instructions_ran ? "ran" : "found in the kernels that were launched");
}

}  // namespace

void check_instruction_names(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (requirable().contains(name)) continue;
    fail("'{}' can't be required; choose from {}", name,
         join(requirable(), ", ", [](const auto& row) { return row.first; }));
  }
}

GateResult own_work(Session& session) {
  const std::string instructions = check_instructions(session);
  if (!session.submission().domain.python) {
    session.verdict().own_share = 1;
    return passed("every launch is its own" + instructions);
  }
  if (session.device().simulated()) {
    if (session.options().least_own_share > 0) fail<Undecided>("a share of GPU time can't be measured without a GPU");
    if (session.first_report.instructions_ran) {
      session.warn("without a GPU it is not known how much of the work is in its own kernels");
      return passed("it launches kernels of its own" + instructions);
    }
    session.warn("without a GPU it is not known whether the candidate does its own work or calls PyTorch");
    return not_run("it needs a GPU");
  }
  double own = 0;
  double total = 0;
  for (const CallReport::Kernel& kernel : session.first_report.kernels) {
    total += kernel.microseconds;
    own += kernel.own ? kernel.microseconds : 0;
  }
  if (total == 0) fail<Undecided>("the profiler saw no work on the GPU");
  session.verdict().own_share = own / total;
  if (own == 0) throw GateFailure{.detail = "it launches no kernel of its own: all its work is PyTorch's"};
  const std::string share = fmt::format("{:.1f}% of its GPU time is in its own kernels", 100 * own / total);
  if (own < session.options().least_own_share * total) {
    throw GateFailure{.detail =
                          fmt::format("{}, and {:g}% is required", share, 100 * session.options().least_own_share)};
  }
  if (2 * own < total) session.warn("only " + share);
  return passed(share + instructions);
}

}  // namespace warpsmith::gates
