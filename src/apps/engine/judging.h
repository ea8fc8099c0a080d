// Judging, checking and profiling kernels from any source.
#pragma once

#include "runtime/confine/process.h"
#include "runtime/confine/view.h"
#include "runtime/device/driver.h"
#include "runtime/device/includes.h"
#include "verify/check/check.h"
#include "verify/judge/gates.h"
#include "verify/judge/isolation.h"
#include "verify/judge/judge.h"
#include "verify/judge/local_candidate.h"
#include "verify/judge/trace.h"
#include "verify/profile/profile.h"
#include "warpsmith/embedded.h"

namespace warpsmith {

/// A candidate that is the text of a schedule or a megakernel.
Submission isolated_schedule(const std::shared_ptr<Device>& device, const Problem& problem, const CandidateFile& file,
                             const Limits& limits);

void record_verdict(const Verdict& verdict, const std::string& problem_key, const std::string& form,
                    const std::string& text, std::optional<double> microseconds, const std::string& source);

using HostTensor = std::tuple<std::string, uintptr_t, int64_t>;  // name, address and bytes

/// Runs Triton's PTX, with launch lines, on the tensors themselves.
CheckReport check_on_tensors(const std::string& name, const std::string& text, const std::vector<HostTensor>& tensors,
                             CheckOptions options);
/// The same within a candidate's limits. `copied_bytes` is 0 unless the tensors are copies of a GPU's.
CheckReport simulate_launch(const std::string& name, const std::string& text, const std::vector<HostTensor>& tensors,
                            int64_t copied_bytes);
/// A KernelFault for a finding, whose message starts with `where`, or else Undecided if the check is.
void raise_unless_clean(const CheckReport& report, const std::string& where);
/// Adds what a Python candidate's Triton launches did on the simulator.
void add_simulated(CallReport& call, const std::vector<CheckReport>& reports, bool beside_gpu);

}  // namespace warpsmith
