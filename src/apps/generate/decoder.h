#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <tuple>

#include "apps/generate/sampler.h"
#include "runtime/device/device.h"
#include "tune/tune.h"

namespace warpsmith::decode {

using Tokens = std::vector<int64_t>;

/// A step takes `tokens` tokens of each of `batch` sequences, with caches of `span` positions.
struct StepShape {
  int64_t batch = 0;
  int64_t tokens = 0;
  int64_t span = 0;

  bool operator<(const StepShape& other) const {
    return std::tie(batch, tokens, span) < std::tie(other.batch, other.tokens, other.span);
  }
};

/// Its inputs are the i64 tokens [batch, tokens], the i64 position [batch] of each sequence's first, weights,
/// contiguous caches [batch, head, span, feature], in which it writes those positions' rows, and states. With one
/// token, its first output is the f32 logits [batch, vocabulary]. Its other outputs are the caches and the states.
struct Step {
  Tuned tuned;
  std::map<std::string, uintptr_t> weights;  // their addresses, by the inputs' names
  /// The inputs that recurrent and convolutional layers update. They start as zeros, and no span changes their shape.
  /// A sequence whose tokens are -1 keeps its own.
  std::set<std::string> states;
  bool takes_blocks = true;  // whether the model can continue from its states with several tokens at once
};

struct CausalModel {
  int64_t vocabulary = 0;
  int64_t context = 0;
  std::set<int64_t> stop_tokens;
  /// Traces a step, and tunes it with these options.
  std::function<Step(const StepShape&, const TuneOptions&)> compile;
};

struct DecoderOptions {
  Launching launching = Launching::Auto;
  double budget_seconds = 60;  // for tuning each program
  std::function<void(const std::string&)> progress;
};

/// How the steps at positions below `span` run.
struct StepReport {
  int64_t span = 0;
  int64_t launches = 0;
  ChainReport chains;
  std::string verdict;  // as JSON
};

/// Runs a model on one batch of sequences at a time. The weights must outlive it.
class Decoder {
 public:
  Decoder(CausalModel model, std::shared_ptr<Device> device, DecoderOptions options);

  /// Begins sequences, to each of which up to `new_tokens` will be added: compiles what that needs, and fills the
  /// caches. An InputError unless the tokens are the model's, and fit in its context with the new ones.
  void start(const std::vector<Tokens>& prompts, std::optional<int64_t> new_tokens, const Sampling& sampling);
  /// The next token of each sequence that has not ended. It is empty once all have.
  std::vector<std::optional<int64_t>> next();
  /// Those of the last step that was queued, sequence after sequence.
  std::vector<float> logits() const;

  /// For the steps of this batch's size.
  std::vector<StepReport> reports() const;

 private:
  /// What a step reads of the host's and gives to the next. Each step of a run has its own.
  enum Field : uint8_t { kTokens, kPositions, kKeys, kFields };

  int64_t prefill_tokens() const;
  int64_t span_for(int64_t positions) const;
  TuneOptions tune_options() const;
  const Step& step_for(const StepShape& shape);
  void set_batch(int64_t batch);
  void set_span(int64_t span, bool keeps_rows);
  void prepare_sampler(const std::vector<Tokens>& prompts, const Sampling& sampling);
  void prefill(const std::vector<Tokens>& prompts, int64_t length);
  void feed(const std::vector<Tokens>& prompts, int64_t block, const Tokens& ends);
  const StreamWork& run_of(int count);
  void queue_steps();
  void collect_tokens();
  bool has_ended() const;

  int64_t words_per_field() const { return ceil_div(batch_, 2) * 2; }
  int64_t word_of(int slot, Field field) const { return (int64_t{slot} * kFields + field) * words_per_field(); }
  int64_t* field(int slot, Field field) const { return static_cast<int64_t*>(slots_.get()) + word_of(slot, field); }
  StreamWork bound(const Step& step, const void* tokens, const void* positions);
  StreamWork sampling_work(int slot) const;
  StreamWork replayed(const StreamWork& work) const;

  const CausalModel model_;
  const std::shared_ptr<Device> device_;
  const DecoderOptions options_;
  const int steps_at_once_;
  std::map<StepShape, Step> steps_;
  std::map<std::pair<int64_t, std::string>, Tuned> samplers_;

  int64_t batch_ = 0;
  int64_t span_ = 0;
  std::map<std::string, Memory> caches_;  // and states
  Memory slots_, drawn_, logits_, settings_, workspace_;
  std::array<Memory, 2> seen_;
  int64_t workspace_bytes_ = 0;
  const Tuned* sampler_ = nullptr;
  std::map<int, StreamWork> runs_;  // of so many steps, each with its sampling

  Sampling sampling_;
  Tokens last_;       // each sequence's token that has yet to pass through the model
  Tokens positions_;  // of those
  std::vector<bool> ended_;
  int64_t made_ = 0;  // steps that have been queued
  int64_t wanted_ = 0;
  int64_t running_ = 0;                                      // those of them whose tokens the host has yet to read
  std::deque<std::vector<std::optional<int64_t>>> waiting_;  // for `next` to give
};

}  // namespace warpsmith::decode
