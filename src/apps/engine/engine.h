// All that the Python bindings may use.
#pragma once

#include "agents/dataset/dataset.h"
#include "agents/explore/attribution.h"
#include "agents/explore/judging.h"
#include "agents/explore/reply.h"
#include "agents/reward/groups.h"
#include "agents/reward/reward.h"
#include "apps/generate/decoder.h"
#include "apps/solve/files.h"
#include "apps/solve/solver.h"
#include "apps/sparse/cusparse.h"
#include "apps/sparse/fit.h"
#include "bench/report/report.h"
#include "bench/suite/results.h"
#include "bench/suite/stages.h"
#include "bench/suite/turn.h"
#include "compiler/codegen/legs.h"
#include "compiler/fuse/waves.h"
#include "frontend/analyses.h"
#include "frontend/control_flow.h"
#include "frontend/lower.h"
#include "ir/derivatives.h"
#include "ir/evaluate.h"
#include "ir/loop.h"
#include "ir/rewrite.h"
#include "ir/support/error.h"
#include "ir/support/ranges.h"
#include "ir/text.h"
#include "runtime/confine/process.h"
#include "runtime/confine/view.h"
#include "runtime/device/cache.h"
#include "runtime/device/doctor.h"
#include "runtime/device/driver.h"
#include "runtime/device/includes.h"
#include "runtime/device/launch_lines.h"
#include "runtime/device/replay.h"
#include "tune/default_reference.h"
#include "tune/deploy.h"
#include "tune/draft.h"
#include "tune/explain.h"
#include "tune/family/family.h"
#include "tune/library_race.h"
#include "tune/passes.h"
#include "verify/check/check.h"
#include "verify/devices/open.h"
#include "verify/judge/gates.h"
#include "verify/judge/isolation.h"
#include "verify/judge/judge.h"
#include "verify/judge/local_candidate.h"
#include "verify/judge/trace.h"
#include "verify/profile/profile.h"
#include "warpsmith/embedded.h"

namespace warpsmith {

/// A schedule's code as one file with launch lines, which is a candidate for the judge.
std::string source_of(const std::string& schedule, const Device& device);
std::string ptx_of(const std::string& schedule, const Device& device);

/// The text of a valid megakernel for the graph.
std::string megakernel_of(const Graph& graph, const Device& device);

/// Whether a kernel stores with atomics, whose order may vary from call to call.
bool stores_atomically(const Tuned& tuned);

/// Whether attention's backward pass can keep its scores out of memory, with heads of this type and size.
bool fuses_attention_gradient(const Device& device, DType type, int64_t features);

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
