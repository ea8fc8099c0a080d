#include "apps/generate/decoder.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "ir/support/error.h"
#include "runtime/device/gpu.h"
#include "runtime/device/launch_lines.h"

namespace warpsmith::decode {
namespace {

constexpr int64_t kUsualNewTokens = 128;
/// Attention may work on a whole span, so past this, where that starts to count, spans grow by half at most.
constexpr int64_t kLongestCheapSpan = 1024;
constexpr int64_t kBatchUnit = 8;
/// The steps in one CUDA graph, whose tokens the host reads together. It is even, for the two sets of seen tokens.
constexpr int kStepsAtOnce = 8;

/// Batches of nearly one size share their programs, with idle sequences at the end.
int64_t padded_batch(size_t sequences) {
  return std::min<int64_t>(std::bit_ceil(sequences),
                           ceil_div(static_cast<int64_t>(sequences), kBatchUnit) * kBatchUnit);
}

/// Gives the length of the longest.
int64_t check_prompts(const CausalModel& model, const std::vector<Tokens>& prompts) {
  if (prompts.empty()) fail("there are no prompts");
  int64_t longest = 0;
  for (size_t n = 0; n < prompts.size(); ++n) {
    const std::string name = prompts.size() == 1 ? "the prompt" : fmt::format("prompt {}", n + 1);
    const int64_t length = std::ssize(prompts[n]);
    if (length == 0) fail("{} has no tokens", name);
    if (length > model.context)
      fail("{} has {} tokens, past the model's context length of {}", name, length, model.context);
    for (const int64_t token : prompts[n]) {
      if (token < 0 || token >= model.vocabulary)
        fail("the token {} is outside the model's vocabulary of {}", token, model.vocabulary);
    }
    longest = std::max(longest, length);
  }
  return longest;
}

void check_room(const CausalModel& model, int64_t length, int64_t new_tokens) {
  if (new_tokens < 0) fail("the number of new tokens must be 0 or more, not {}", new_tokens);
  if (new_tokens > model.context - length) {
    fail("the prompt's {} tokens and {} new ones go past the model's context length of {}; ask for at most {}", length,
         new_tokens, model.context, model.context - length);
  }
}

/// Whether it is a cache or a state.
bool is_updated(const Step& step, size_t input) {
  return input > 1 && !step.weights.contains(step.tuned.program->executable().inputs[input].name);
}

bool has_caches(const Step& step) {
  size_t updated = 0;
  for (size_t n = 0; n < step.tuned.program->executable().inputs.size(); ++n) updated += is_updated(step, n);
  return updated > step.states.size();
}

}  // namespace

Decoder::Decoder(CausalModel model, std::shared_ptr<Device> device, DecoderOptions options)
    : model_(std::move(model)),
      device_(std::move(device)),
      options_(std::move(options)),
      steps_at_once_(device_->is_cuda() ? kStepsAtOnce : 1) {}

// The simulator pays for every element, where a GPU pays for every program.
int64_t Decoder::prefill_tokens() const { return device_->simulated() ? 16 : 128; }

int64_t Decoder::span_for(int64_t positions) const {
  int64_t span = 2 * prefill_tokens();
  while (span < positions)
    span += span < kLongestCheapSpan ? 3 * span : static_cast<int64_t>(std::bit_floor(uint64_t(span)) / 2);
  const int64_t whole_context = std::max(ceil_div(model_.context, 128) * 128, 2 * prefill_tokens());
  return std::min(span, whole_context);
}

TuneOptions Decoder::tune_options() const {
  // The simulator judges a large step on smaller shapes, or that would take longer than the text does.
  return {.problem = "generate",
          .budget_seconds = options_.budget_seconds,
          .plans_per_region = 16,
          .will_run = false,
          .progress = options_.progress};
}

const Step& Decoder::step_for(const StepShape& shape) {
  // A step with no cache is the same for every span.
  const StepShape any_span = {shape.batch, shape.tokens, model_.context};
  if (const auto known = steps_.find(shape); known != steps_.end()) return known->second;
  if (const auto known = steps_.find(any_span); known != steps_.end() && !has_caches(known->second))
    return known->second;
  TuneOptions options = tune_options();
  options.report(
      fmt::format("compiling the {} for up to {} positions", shape.tokens == 1 ? "step" : "prefill", shape.span));
  if (shape.tokens == 1) {
    options.launching = options_.launching;
    options.spares_small_regions = false;
  }
  Step step = model_.compile(shape, options);
  require_accepted(step.tuned.verdict, "run");
  const StepShape served = has_caches(step) ? shape : any_span;
  return steps_.emplace(served, std::move(step)).first->second;
}

void Decoder::set_batch(int64_t batch) {
  if (batch == batch_) return;
  runs_.clear();
  caches_.clear();
  span_ = 0;
  batch_ = batch;
  slots_ = device_->allocate_private(8 * word_of(steps_at_once_ + 1, kTokens));
  drawn_ = device_->allocate_private(8 * steps_at_once_ * words_per_field());
  logits_ = device_->allocate_private(4 * batch * model_.vocabulary);
  settings_ = device_->allocate_private(sizeof(Sampling::Settings));
  for (Memory& each : seen_) each = device_->allocate_private(batch * model_.vocabulary);
}

/// Attention gives hidden positions a weight of 0, which would not undo a NaN, so the rows that are not kept are zeros.
void Decoder::set_span(int64_t span, bool keeps_rows) {
  const Step& step = step_for({batch_, 1, span});
  const std::vector<TensorSpec>& inputs = step.tuned.program->executable().inputs;
  const int64_t old_span = std::exchange(span_, 0);
  if (span != old_span) runs_.clear();
  for (size_t n = 0; n < inputs.size(); ++n) {
    const TensorSpec& spec = inputs[n];
    if (!is_updated(step, n) || (keeps_rows && step.states.contains(spec.name))) continue;
    Memory& cache = caches_[spec.name];
    const Memory old = keeps_rows ? cache : nullptr;
    if (span != old_span) {
      cache.reset();
      cache = device_->allocate_private(spec.bytes());
    }
    device_->fill(cache.get(), 0, spec.bytes());
    if (!keeps_rows) continue;
    const int64_t row_bytes = spec.shape[3] * size_of(spec.dtype);
    for (int64_t head = 0; head < spec.shape[0] * spec.shape[1]; ++head) {
      device_->copy(static_cast<char*>(cache.get()) + head * span * row_bytes,
                    static_cast<char*>(old.get()) + head * old_span * row_bytes, old_span * row_bytes);
    }
    device_->synchronize();
  }
  span_ = span;
}

StreamWork Decoder::bound(const Step& step, const void* tokens, const void* positions) {
  const Executable& executable = step.tuned.program->executable();
  std::vector<const void*> inputs = {tokens, positions};
  std::vector<void*> outputs;
  for (size_t n = inputs.size(); n < executable.inputs.size(); ++n) {
    const std::string& name = executable.inputs[n].name;
    inputs.push_back(is_updated(step, n) ? caches_.at(name).get()
                                         : reinterpret_cast<const void*>(step.weights.at(name)));
  }
  for (const TensorSpec& output : executable.outputs) {
    const std::optional<size_t> input = updated_input(executable.inputs, output);
    outputs.push_back(input ? caches_.at(executable.inputs[*input].name).get() : logits_.get());
  }
  if (executable.workspace_bytes >= workspace_bytes_) {
    workspace_bytes_ = executable.workspace_bytes + 1;
    workspace_ = device_->allocate_private(workspace_bytes_);
  }
  return [program = step.tuned.program, workspace = workspace_, inputs, outputs](Stream stream) {
    program->run(inputs, outputs, workspace.get(), stream);
  };
}

StreamWork Decoder::sampling_work(int slot) const {
  const std::map<std::string, void*> addresses = {
      {"logits", logits_.get()},
      {"settings", settings_.get()},
      {"keys", field(slot, kKeys)},
      {"seen", seen_[slot % 2].get()},
      {"tokens", field(slot + 1, kTokens)},
      {"drawn", static_cast<int64_t*>(drawn_.get()) + slot * words_per_field()},
      {"seen_next", seen_[1 - slot % 2].get()}};
  const Executable& executable = sampler_->program->executable();
  std::vector<const void*> inputs;
  std::vector<void*> outputs;
  for (const TensorSpec& spec : executable.inputs) inputs.push_back(addresses.at(spec.name));
  for (const TensorSpec& spec : executable.outputs) outputs.push_back(addresses.at(spec.name));
  return [program = sampler_->program, workspace = device_->allocate_private(executable.workspace_bytes), inputs,
          outputs](Stream stream) { program->run(inputs, outputs, workspace.get(), stream); };
}

StreamWork Decoder::replayed(const StreamWork& work) const {
  if (!device_->is_cuda()) return work;
  // The graph needs what `work` holds. The default stream is that of the current context, and the caller's thread may
  // have none, or another GPU's.
  return [work, context = dynamic_cast<Gpu&>(*device_).context(),
          replay = device_->stopwatch()->capture(work)](Stream stream) {
    const cuda::ContextScope scope(context);
    replay(stream);
  };
}

void Decoder::prepare_sampler(const std::vector<Tokens>& prompts, const Sampling& sampling) {
  const std::pair key(batch_, sampling.form());
  if (!samplers_.contains(key)) {
    Tuned tuned = tune_sampler(sampling, batch_, model_.vocabulary, device_, tune_options());
    require_accepted(tuned.verdict, "run");
    samplers_.emplace(key, std::move(tuned));
  }
  if (std::exchange(sampler_, &samplers_.at(key)) != &samplers_.at(key)) runs_.clear();
  const Sampling::Settings settings = sampling.settings();
  device_->upload(settings_.get(), settings.data(), sizeof settings);
  sampling_ = sampling;
  if (!sampling.penalizes()) return;
  std::vector<uint8_t> seen(batch_ * model_.vocabulary);
  for (size_t row = 0; row < prompts.size(); ++row) {
    for (const int64_t token : prompts[row]) seen[row * model_.vocabulary + token] = 1;
  }
  device_->upload(seen_[0].get(), seen.data(), std::ssize(seen));
}

void Decoder::start(const std::vector<Tokens>& prompts, std::optional<int64_t> new_tokens, const Sampling& sampling) {
  sampling.check();
  const int64_t longest = check_prompts(model_, prompts);
  const int64_t wanted = new_tokens.value_or(std::clamp<int64_t>(model_.context - longest, 1, kUsualNewTokens));
  check_room(model_, longest, wanted);
  if (running_ > 0) device_->synchronize();
  made_ = wanted_ = running_ = 0;
  waiting_.clear();
  if (wanted == 0) return;
  const int64_t batch = padded_batch(prompts.size());
  for (int64_t position = longest - 1; position < longest - 1 + wanted; position = span_for(position + 1))
    step_for({batch, 1, span_for(position + 1)});
  set_batch(batch);
  prepare_sampler(prompts, sampling);
  set_span(span_for(longest), false);
  prefill(prompts, longest - 1);
  last_.assign(batch_, 0);
  for (size_t row = 0; row < prompts.size(); ++row) last_[row] = prompts[row].back();
  ended_.assign(prompts.size(), false);
  wanted_ = wanted;
}

/// Takes each prompt but for its last token. A few tokens are not worth a program of their own, and go one at a time.
void Decoder::prefill(const std::vector<Tokens>& prompts, int64_t length) {
  const Step& single = step_for({batch_, 1, span_});
  const int64_t block = single.takes_blocks && 2 * length > prefill_tokens() ? prefill_tokens() : 1;
  Tokens ends(batch_), whole_blocks(batch_);
  for (size_t row = 0; row < prompts.size(); ++row) {
    ends[row] = std::ssize(prompts[row]) - 1;
    whole_blocks[row] = ends[row] / block * block;
  }
  positions_.assign(batch_, 0);
  if (single.states.empty()) {
    // Nothing looks at the rows of the padding until a later step has written them again.
    feed(prompts, block, Tokens(batch_, length));
  } else {
    // A state would keep what padding does to it.
    feed(prompts, block, whole_blocks);
    feed(prompts, 1, ends);
  }
  positions_ = ends;
}

/// Takes each sequence from its position to its end, in blocks. One that is there waits for the others.
void Decoder::feed(const std::vector<Tokens>& prompts, int64_t block, const Tokens& ends) {
  const auto is_done = [&] { return std::ranges::equal(positions_, ends, std::greater_equal()); };
  if (is_done()) return;
  const Step& step = step_for({batch_, block, span_});
  Tokens words(words_per_field() + batch_ * block);
  const Memory given = device_->allocate_private(8 * std::ssize(words));
  const StreamWork work = replayed(bound(step, static_cast<int64_t*>(given.get()) + words_per_field(), given.get()));
  while (!is_done()) {
    std::ranges::copy(positions_, words.begin());
    for (int64_t row = 0; row < batch_; ++row) {
      const bool waits = positions_[row] >= ends[row];
      for (int64_t n = 0; n < block && row < std::ssize(prompts); ++n) {
        const int64_t place = std::min(positions_[row] + n, std::ssize(prompts[row]) - 1);
        words[words_per_field() + row * block + n] = waits ? -1 : prompts[row][place];
      }
      if (!waits) positions_[row] += block;
    }
    device_->upload(given.get(), words.data(), 8 * std::ssize(words));
    work(nullptr);
  }
  device_->synchronize();
}

/// Each step takes its tokens from the one before it on the device, so the GPU does not wait for the host between them.
const StreamWork& Decoder::run_of(int count) {
  if (const auto known = runs_.find(count); known != runs_.end()) return known->second;
  std::vector<StreamWork> works;
  for (int slot = 0; slot < count; ++slot) {
    works.push_back(bound(step_for({batch_, 1, span_}), field(slot, kTokens), field(slot, kPositions)));
    works.push_back(sampling_work(slot));
  }
  return runs_[count] = replayed([works](Stream stream) {
           for (const StreamWork& work : works) work(stream);
         });
}

void Decoder::queue_steps() {
  const int64_t furthest = std::ranges::max(positions_);
  if (furthest >= span_) set_span(span_for(furthest + 1), true);
  const bool has_room = std::min(wanted_ - made_, span_ - furthest) >= steps_at_once_;
  const int count = made_ > 0 && has_room ? steps_at_once_ : 1;
  Tokens words(word_of(count, kTokens));
  std::ranges::copy(last_, words.begin());
  for (int slot = 0; slot < count; ++slot) {
    for (int64_t row = 0; row < batch_; ++row) {
      words[word_of(slot, kPositions) + row] = positions_[row] + slot;
      words[word_of(slot, kKeys) + row] = sampling_.key(row, made_ + slot);
    }
  }
  device_->upload(slots_.get(), words.data(), 8 * std::ssize(words));
  run_of(count)(nullptr);
  if (sampling_.penalizes() && count == 1) device_->copy(seen_[0].get(), seen_[1].get(), batch_ * model_.vocabulary);
  for (int64_t& position : positions_) position += count;
  made_ += count;
  running_ = count;
}

void Decoder::collect_tokens() {
  Tokens drawn(running_ * words_per_field());
  device_->download(drawn.data(), drawn_.get(), 8 * std::ssize(drawn));
  for (auto first = drawn.begin(); running_ > 0; --running_, first += words_per_field()) {
    for (int64_t row = 0; row < batch_; ++row) last_[row] = std::max<int64_t>(first[row], 0);
    if (has_ended()) continue;
    std::vector<std::optional<int64_t>>& tokens = waiting_.emplace_back(ended_.size());
    for (int64_t row = 0; row < std::ssize(tokens); ++row) {
      if (ended_[row]) continue;
      tokens[row] = first[row];
      ended_[row] = first[row] < 0 || model_.stop_tokens.contains(first[row]);
    }
  }
}

bool Decoder::has_ended() const { return std::ranges::count(ended_, false) == 0; }

std::vector<std::optional<int64_t>> Decoder::next() {
  const auto goes_on = [&] { return made_ < wanted_ && !has_ended(); };
  if (waiting_.empty()) {
    if (running_ == 0 && goes_on()) queue_steps();
    if (running_ == 0) return {};
    collect_tokens();
    // A GPU works on while the caller takes these tokens.
    if (device_->is_cuda() && goes_on()) queue_steps();
  }
  std::vector<std::optional<int64_t>> tokens = std::move(waiting_.front());
  waiting_.pop_front();
  if (std::ranges::count(tokens, std::optional<int64_t>(-1)) > 0) fail<Undecided>("the model's logits are not finite");
  return tokens;
}

std::vector<float> Decoder::logits() const {
  std::vector<float> values(made_ == 0 ? 0 : ended_.size() * model_.vocabulary);
  if (made_ > 0) device_->download(values.data(), logits_.get(), 4 * std::ssize(values));
  return values;
}

std::vector<StepReport> Decoder::reports() const {
  std::vector<StepReport> all;
  for (const auto& [shape, step] : steps_) {
    if (shape.batch != batch_ || shape.tokens != 1) continue;
    all.push_back({shape.span, std::ssize(step.tuned.program->executable().launches), step.tuned.chains,
                   to_json_text(step.tuned.verdict)});
  }
  return all;
}

}  // namespace warpsmith::decode
