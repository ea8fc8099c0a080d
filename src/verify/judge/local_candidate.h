#pragma once

#include <map>
#include <memory>

#include "runtime/device/device.h"
#include "verify/judge/candidate.h"

namespace warpsmith {

/// An endless loop on the simulator ends within the time limit of a call.
constexpr uint64_t kCandidateSteps = 20'000'000;
/// Beside a GPU it must not hold a verdict up, so only a few blocks of a call on large tensors run.
constexpr uint64_t kStepsBesideGpu = 1'000'000;
constexpr uint64_t blocks_beside_gpu(int64_t bytes) { return bytes <= (1 << 20) ? 0 : 4; }

/// Some calls, ready to run again and again on the same input memory.
struct Batch {
  StreamWork run;
  /// Copies a call's outputs from the last run.
  std::function<void(size_t call, OutputPointers outputs)> collect;
  int64_t peak_bytes = 0;  // for one call, beside its inputs
};

/// A candidate that runs in this process. A subclass says how to call it; the timing is the same for all.
class LocalCandidate : public Candidate {
 public:
  explicit LocalCandidate(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  bool start_timing(const Arena& arena, const TimingPlan& plan) override;
  void supply(int set, const Arena& arena) override;
  void refill(uint64_t seed) override;
  double sample() override;
  void fetch(int call, const Arena& arena) override;
  void sustain(int batches) override;
  int64_t stop_timing() override;

 protected:
  /// One call for each list of inputs. Nothing if `in_graph` and they can't be captured.
  virtual std::optional<Batch> make_batch(const Signature& signature, const std::vector<std::vector<void*>>& inputs,
                                          bool in_graph, Stopwatch& stopwatch) = 0;

  const std::shared_ptr<Device>& device() const { return device_; }

 private:
  struct Timed {
    Signature signature;
    TimingPlan plan;
    std::unique_ptr<Stopwatch> stopwatch;
    std::vector<Memory> memory;
    std::vector<std::vector<void*>> inputs;  // of the timed calls, and then of those that lead in
    std::map<size_t, Memory> first_state;    // of the weights and buffers that calls update
    Memory flush;
    Batch measured;
    Batch lead_in;
  };

  Timed& timed();

  std::shared_ptr<Device> device_;
  std::unique_ptr<Timed> timed_;
};

/// Device code. `load` gives the program for a signature.
class ProgramCandidate : public LocalCandidate {
 public:
  using Loader = std::function<std::shared_ptr<const Program>(const Signature&)>;
  ProgramCandidate(std::shared_ptr<Device> device, Loader load)
      : LocalCandidate(std::move(device)), load_(std::move(load)) {}

  CallReport call(const Arena& arena, bool watch_closely) override;

 protected:
  std::optional<Batch> make_batch(const Signature& signature, const std::vector<std::vector<void*>>& inputs,
                                  bool in_graph, Stopwatch& stopwatch) override;

 private:
  Loader load_;
};

/// Whether a kernel of this name belongs to PyTorch, to its compiler or to one of NVIDIA's libraries, or is a copy.
bool is_library_kernel(std::string_view name);

/// The classes of instruction in `ptx` that a gate may ask about: in all of it, or in the body of one kernel.
std::vector<std::string> instructions_in(std::string_view ptx, std::string_view kernel = "");
bool has_atomics(const std::vector<std::string>& instructions);

}  // namespace warpsmith
