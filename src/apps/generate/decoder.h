#pragma once

#include <map>
#include <optional>

#include "apps/generate/llama.h"
#include "apps/generate/sampler.h"
#include "runtime/device/stopwatch.h"
#include "tune/tune.h"

namespace warpsmith::decode {

enum class Launching : uint8_t { Auto, Megakernel, Graph };

struct DecoderOptions {
  /// Auto times both on a GPU, and takes the graph on the simulator.
  Launching launching = Launching::Auto;
  double budget_seconds = 60;  // for tuning each program
  std::function<void(const std::string&)> progress;
};

/// How the steps at positions below `span` run.
struct StepReport {
  int64_t span = 0;
  int launches = 0;  // as a graph
  bool megakernel = false;
  std::optional<double> graph_microseconds;
  std::optional<double> megakernel_microseconds;
  int64_t prefetch_bytes = 0;  // how far ahead each queue reads
  std::string refusal;         // why there is no megakernel
  std::string schedule;        // in text form
};

/// An InputError unless the tokens are the model's, and fit in its context with the new ones.
void check_prompt(const Llama& model, const std::vector<int32_t>& prompt, int64_t new_tokens);

/// Runs a model on one sequence at a time. The weights must outlive it.
class Decoder {
 public:
  Decoder(Llama model, std::shared_ptr<Device> device, DecoderOptions options);

  /// Begins a sequence to which up to `new_tokens` will be added: compiles what that needs, and fills the caches.
  void start(const std::vector<int32_t>& prompt, int64_t new_tokens);
  /// Runs one step, and adds the token that it gives.
  int32_t next(Sampler& sampler);
  /// Those of the last step.
  std::vector<float> logits() const;

  std::vector<StepReport> reports() const;

 private:
  struct Step {
    StreamWork run;
    StepReport report;
  };

  int64_t span_for(int64_t positions) const;
  int64_t prefill_tokens() const;
  void reserve(int64_t positions);
  void* allocate(const std::string& name, int64_t bytes);
  void set_inputs(std::span<const int32_t> tokens, int64_t position);
  StreamWork bound(std::shared_ptr<const Program> program);
  StreamWork replayed(const StreamWork& work);
  Tuned tuned(Fusion fusion, bool as_tasks);
  Step make_step(int64_t span);
  /// One for each way to prefetch that is tried.
  std::vector<Step> megakernels_of(const Tuned& tuned, const StepReport& report);
  std::vector<float> logits_of(const StreamWork& step);
  void prefill(std::span<const int32_t> tokens);

  const Llama model_;
  const std::shared_ptr<Device> device_;
  const Launching launching_;
  const TuneOptions options_;
  std::map<std::string, Memory> memory_;
  std::map<std::string, void*> addresses_;
  int64_t capacity_ = 0;
  std::map<int64_t, Step> steps_;  // by span, as are the prefills
  std::map<int64_t, StreamWork> prefills_;
  int64_t position_ = 0;  // of `token_`, which has yet to pass through the model
  int64_t end_ = 0;
  int32_t token_ = 0;
};

}  // namespace warpsmith::decode
