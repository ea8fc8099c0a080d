#pragma once

#include "ir/support/system.h"
#include "runtime/device/wire.h"
#include "verify/judge/isolation.h"

/// What the judge and a candidate's process say to each other. Tensors cross in a shared file that holds an Arena.
namespace warpsmith {

/// The first byte of a request; the arguments of the Candidate's method follow. Open comes first, and then Load.
enum class Request : uint8_t { Open, Load, Call, StartTiming, Refill, Sample, Fetch, Sustain, StopTiming, Supply };

/// The first byte of a reply; the result follows, or a Complaint.
enum class Reply : uint8_t { Done, Raised, Faulted, Undecided };

struct Complaint {
  Diagnosis diagnosis;
  std::string message;
};

inline auto fields(Complaint& v) { return std::tie(v.diagnosis, v.message); }
inline auto fields(CandidateFile& v) { return std::tie(v.name, v.text, v.setup, v.modules_use_triton); }
inline auto fields(Signature& v) {
  return std::tie(v.inputs, v.outputs, v.rules, v.backward, v.updated, v.whole, v.supplied);
}
inline auto fields(Signature::Whole& v) { return std::tie(v.inputs, v.outputs, v.patient, v.needs_wide_sizes); }
inline auto fields(TimingPlan& v) { return std::tie(v.calls, v.in_graph); }
inline auto fields(CallReport::Sample::Run& v) { return std::tie(v.output, v.first, v.bytes); }
inline auto fields(CallReport::Sample& v) { return std::tie(v.obstacle, v.blocks, v.blocks_run, v.runs); }
inline auto fields(CallReport::Returned& v) {
  return std::tie(v.type, v.on_device, v.dtype, v.shape, v.aliases_input, v.aliases_earlier_result);
}
inline auto fields(CallReport::Kernel& v) {
  return std::tie(v.name, v.own, v.microseconds, v.threads, v.dynamic_shared_bytes, v.resources, v.launched_by);
}
inline auto fields(CallReport& v) {
  return std::tie(v.returned, v.sample, v.kernels, v.instructions, v.instructions_ran, v.uses_atomics, v.built_to_flush,
                  v.has_backward);
}

/// A file in memory that two processes map.
class SharedFile {
 public:
  /// A new, empty one, which can grow and never shrink.
  SharedFile();
  explicit SharedFile(int descriptor) : descriptor_(descriptor) {}
  ~SharedFile();

  int descriptor() const { return descriptor_; }
  /// The first `bytes` of it, valid until the next call.
  void* map(int64_t bytes);

 private:
  Descriptor descriptor_;
  void* data_ = nullptr;
  int64_t mapped_ = 0;
};

}  // namespace warpsmith
