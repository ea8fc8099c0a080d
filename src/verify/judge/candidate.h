#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "verify/judge/arena.h"

namespace warpsmith {

/// The inputs for which a candidate claims to be right.
struct Domain {
  std::string text;
  /// Gives the tensors the layouts that the candidate asks for, and tells whether it takes them.
  std::function<bool(Signature&)> admit;
  /// Whether it takes any strides for an input.
  std::function<bool(const Signature&, size_t input)> takes_strides;
  /// Whether it is PyTorch code, which runs natively where there is no GPU and may raise an error for a layout.
  bool python = false;
  /// Whether, with no GPU, its kernels run on the simulator, which is slow.
  bool interpreted = true;
};

/// What was seen of one call, beside its outputs.
struct CallReport {
  /// A value that a Python candidate returned.
  struct Returned {
    std::string type;  // "Tensor", unless it is a subclass or something else
    bool on_device = true;
    std::string dtype;
    Extents shape;
    bool aliases_input = false;
    bool aliases_earlier_result = false;
  };
  struct Kernel {
    std::string name;
    bool own = true;          // not launched by a PyTorch operator
    double microseconds = 0;  // 0 if unknown
    int threads = 0;
    int dynamic_shared_bytes = 0;
    std::optional<Resources> resources;
    std::string launched_by;  // the PyTorch operator, if one did
  };
  /// What some blocks of a call on a signature's whole shapes wrote.
  struct Sample {
    static constexpr char kPoison = 0x5a;
    struct Run {
      int output = 0;
      int64_t first = 0;
      std::string bytes;  // poison where nothing was written
    };
    std::string obstacle;  // why there is none
    int64_t blocks = 0;
    int64_t blocks_run = 0;
    std::vector<Run> runs;
  };

  std::optional<std::vector<Returned>> returned;
  std::optional<Sample> sample;
  /// These two are complete only for a closely watched call.
  std::vector<Kernel> kernels;
  std::vector<std::string> instructions;  // classes, such as "wgmma.mma_async"
  bool instructions_ran = false;          // on the simulator, and were not only found in a launched kernel's code
  bool uses_atomics = false;
  bool built_to_flush = false;  // its compiler flushes subnormals, as Triton does in libdevice
  bool has_backward = false;
  bool unconfined = false;  // its process had all of the user's rights
};

/// How a candidate is timed: batches of `calls` calls, each on inputs of its own.
struct TimingPlan {
  int calls = 1;
  bool in_graph = true;  // whether a batch is captured in a CUDA graph, which leaves the host's time out

  /// Of inputs: those of the timed calls, and then as many to lead in. A lone call is long, and needs none.
  int sets() const { return calls == 1 ? 1 : 2 * calls; }
};

/// The code under test, in this process or in another. A candidate's own failure is a KernelFault, an InputError or a
/// ProcessFailure.
class Candidate {
 public:
  virtual ~Candidate() = default;

  /// Fills the outputs of `arena` from its inputs; what it updates in place is copied to the outputs for that. A
  /// closely watched call is profiled, and gets poisoned allocations.
  virtual CallReport call(const Arena& arena, bool watch_closely) = 0;

  /// On a GPU, has the calls from now on run on the simulator too, where there is PTX. A hazard is then a KernelFault.
  virtual void simulate_too(bool /*on*/) {}

  /// Makes the batches, with the weights and fixed inputs of `arena`. False if they can't be captured in a graph.
  virtual bool start_timing(const Arena& arena, const TimingPlan& plan) = 0;
  /// Copies the supplied inputs of `arena` to one of the plan's sets, before a `refill`.
  virtual void supply(int set, const Arena& arena) = 0;
  /// Draws every call's other inputs with `fill_timed_inputs`, gives each the first state again, and empties L2.
  virtual void refill(uint64_t seed) = 0;
  /// Runs one batch to fill the pipeline and times another; gives the microseconds of one call.
  virtual double sample() = 0;
  /// Copies the outputs of a timed call of the last sample to `arena`.
  virtual void fetch(int call, const Arena& arena) = 0;
  /// Runs this many batches with no pause.
  virtual void sustain(int batches) = 0;
  /// Frees the batches; gives the most memory that one call needs beside its inputs.
  virtual int64_t stop_timing() = 0;
};

/// Draws the inputs of a timed call that are not weights, fixed or supplied.
void fill_timed_inputs(Device& device, const Signature& signature, OutputPointers inputs, uint64_t seed, int call);

}  // namespace warpsmith
