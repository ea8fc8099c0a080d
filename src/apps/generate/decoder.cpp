#include "apps/generate/decoder.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "apps/generate/step_job.h"
#include "compiler/megakernel/megakernel.h"
#include "compiler/schedule/text.h"
#include "ir/support/error.h"
#include "ir/support/parallel.h"
#include "runtime/device/gpu.h"
#include "runtime/device/timer.h"

namespace warpsmith::decode {
namespace {

/// Attention works on a whole span, so past this, where that starts to count, spans grow by half at most.
constexpr int64_t kLongestCheapSpan = 1024;
/// The position comes first, and the tokens at the next multiple of 16 bytes, so that one copy sets both.
constexpr int64_t kFirstToken = 4;

std::vector<float> rotations_of(const Llama& model, int64_t positions) {
  std::vector<float> table;
  for (int64_t position = 0; position < positions; ++position) {
    for (const bool sine : {false, true}) {
      for (const float frequency : model.frequencies) {
        const float angle = static_cast<float>(position) * frequency;
        table.push_back(sine ? std::sin(angle) : std::cos(angle));
      }
    }
  }
  return table;
}

/// The same statements run in both, but the assembler may contract them otherwise, and a bf16 may then round otherwise.
void require_agreement(const std::vector<float>& expected, const std::vector<float>& found) {
  double size = 0;
  double error = 0;
  for (size_t n = 0; n < expected.size(); ++n) {
    size += std::pow(expected[n], 2);
    error += std::pow(found[n] - expected[n], 2);
  }
  if (std::isnan(error) || std::sqrt(error) > 4 * epsilon_of(DType::BF16) * std::sqrt(size))
    fail("the megakernel's logits are not those of the graph");
}

/// The first is used where nothing can be timed.
std::vector<megakernel::Prefetching> ways_to_prefetch(const Target& target) {
  const int64_t usual = megakernel::usual_prefetching(target).window;
  std::vector<megakernel::Prefetching> ways;
  for (const int64_t step : {usual, usual * 3 / 4, usual / 2, usual * 3 / 8}) {
    for (const int64_t steps : {1, 2, 3}) ways.push_back({step, steps * step, true});
  }
  ways.insert(ways.end(), {{usual, usual}, {}});
  return ways;
}

}  // namespace

void check_prompt(const Llama& model, const std::vector<int32_t>& prompt, int64_t new_tokens) {
  const int64_t length = std::ssize(prompt);
  if (prompt.empty()) fail("the prompt has no tokens");
  if (new_tokens < 0) fail("the number of new tokens must be 0 or more, not {}", new_tokens);
  if (length > model.context)
    fail("the prompt has {} tokens, past the model's context length of {}", length, model.context);
  if (new_tokens > model.context - length) {
    fail("the prompt's {} tokens and {} new ones go past the model's context length of {}; ask for at most {}", length,
         new_tokens, model.context, model.context - length);
  }
  for (const int32_t token : prompt) {
    if (token < 0 || token >= model.vocabulary)
      fail("the token {} is outside the model's vocabulary of {}", token, model.vocabulary);
  }
}

Decoder::Decoder(Llama model, std::shared_ptr<Device> device, DecoderOptions options)
    : model_(std::move(model)),
      device_(std::move(device)),
      launching_(options.launching),
      options_{.budget_seconds = options.budget_seconds,
               .plans_per_region = 16,
               .spares_small_regions = false,
               .progress = std::move(options.progress)} {
  for (const auto& [name, address] : model_.weights) addresses_[name] = reinterpret_cast<void*>(address);
  addresses_["tokens"] =
      static_cast<int32_t*>(allocate("position", 4 * (kFirstToken + prefill_tokens()))) + kFirstToken;
  allocate("logits", 4 * model_.vocabulary);
  allocate("best", 8);
}

// The simulator pays for every element, where a GPU pays for every program.
int64_t Decoder::prefill_tokens() const { return device_->simulated() ? 16 : 128; }

int64_t Decoder::span_for(int64_t positions) const {
  int64_t span = 2 * prefill_tokens();
  while (span < positions)
    span += span < kLongestCheapSpan ? 3 * span : static_cast<int64_t>(std::bit_floor(uint64_t(span)) / 2);
  const int64_t whole_context = std::max(ceil_div(model_.context, 128) * 128, 2 * prefill_tokens());
  return std::min(span, whole_context);
}

void* Decoder::allocate(const std::string& name, int64_t bytes) {
  memory_[name].reset();
  memory_[name] = device_->allocate(bytes);
  device_->fill(memory_[name].get(), 0, bytes);
  return addresses_[name] = memory_[name].get();
}

void Decoder::reserve(int64_t positions) {
  const int64_t capacity = span_for(positions);
  if (capacity <= capacity_) return;
  // The programs hold the old addresses.
  steps_.clear();
  prefills_.clear();
  capacity_ = 0;
  for (int64_t layer = 0; layer < model_.layers; ++layer)
    allocate(cache_name(layer), 2 * capacity * model_.cache_row());
  const std::vector<float> rotations = rotations_of(model_, capacity);
  device_->upload(allocate("rotations", 4 * std::ssize(rotations)), rotations.data(), 4 * std::ssize(rotations));
  capacity_ = capacity;
}

void Decoder::set_inputs(std::span<const int32_t> tokens, int64_t position) {
  std::vector<int32_t> words(kFirstToken + prefill_tokens());
  words[0] = static_cast<int32_t>(position);
  std::ranges::copy(tokens, words.begin() + kFirstToken);
  device_->upload(addresses_.at("position"), words.data(), 4 * std::ssize(words));
}

StreamWork Decoder::bound(std::shared_ptr<const Program> program) {
  const Executable& executable = program->executable();
  const auto address_of = [&](const TensorSpec& spec) {
    if (!addresses_.contains(spec.name)) fail("the model has no weight {}", spec.name);
    return addresses_.at(spec.name);
  };
  std::vector<const void*> inputs;
  std::vector<void*> outputs;
  std::ranges::transform(executable.inputs, std::back_inserter(inputs), address_of);
  std::ranges::transform(executable.outputs, std::back_inserter(outputs), address_of);
  const Memory workspace = device_->allocate(executable.workspace_bytes);
  return [program = std::move(program), workspace, inputs, outputs](Stream stream) {
    program->run(inputs, outputs, workspace.get(), stream);
  };
}

StreamWork Decoder::replayed(const StreamWork& work) {
  if (device_->simulated()) return work;
  // The graph needs what `work` holds. The default stream is that of the current context, and the caller's thread may
  // have none, or another GPU's.
  return [work, context = dynamic_cast<Gpu&>(*device_).context(),
          replay = Stopwatch(*device_).capture(work)](Stream stream) {
    const cuda::ContextScope scope(context);
    replay(stream);
  };
}

Tuned Decoder::tuned(Fusion fusion, bool as_tasks) {
  Tuned tuned = tune_step(std::move(fusion), as_tasks, device_, options_);
  if (!device_->simulated()) require_accepted(tuned.verdict, "run");
  return tuned;
}

Decoder::Step Decoder::make_step(int64_t span) {
  options_.report(fmt::format("compiling the step for up to {} positions", span));
  const Tuned graph = tuned(decode_step(model_, span), true);
  StepReport report{.span = span,
                    .launches = static_cast<int>(graph.program->executable().launches.size()),
                    .schedule = graph.schedule};
  std::vector<Step> steps = {{bound(graph.program), report}};
  const bool forced = launching_ == Launching::Megakernel;
  if (device_->simulated()) return forced ? megakernels_of(graph, report)[0] : steps[0];

  set_inputs({}, span * 3 / 4);
  try {
    if (launching_ != Launching::Graph) {
      const std::vector<float> expected = logits_of(steps[0].run);
      for (Step& variant : megakernels_of(graph, report)) {
        require_agreement(expected, logits_of(variant.run));
        steps.push_back(std::move(variant));
      }
    }
  } catch (const InputError& error) {
    if (forced) throw;
    steps.resize(1);
    steps[0].report.refusal = error.what();
  }
  std::vector<StreamWork> works;
  for (const Step& step : steps) works.push_back(step.run);
  const std::vector<double> times = time_warm(*device_, works);
  const auto fastest = std::min_element(times.begin() + 1, times.end());
  const bool has_megakernel = fastest != times.end();
  Step& chosen = steps[has_megakernel && (forced || *fastest < times[0]) ? fastest - times.begin() : 0];
  chosen.report.graph_microseconds = times[0];
  if (has_megakernel) {
    chosen.report.megakernel_microseconds = *fastest;
    chosen.report.prefetch_bytes = steps[fastest - times.begin()].report.prefetch_bytes;
  }
  return {replayed(chosen.run), chosen.report};
}

std::vector<Decoder::Step> Decoder::megakernels_of(const Tuned& tuned, const StepReport& report) {
  const Target& target = device_->target();
  options_.report("compiling the megakernel");
  const std::vector<megakernel::Prefetching> ways = ways_to_prefetch(target);
  std::vector<megakernel::Megakernel> variants(device_->simulated() ? 1 : ways.size(),
                                               megakernel::lower(parse_schedule(tuned.schedule), target));
  std::vector<Compiled> compiled(variants.size());
  parallel_for(variants.size(), [&](size_t n) {
    megakernel::plan_prefetches(variants[n], target, ways[n]);
    compiled[n] = compile(megakernel::generate(variants[n], target), device_->compile_options());
  });
  std::vector<Step> steps;
  for (size_t n = 0; n < variants.size(); ++n) {
    StepReport& own = steps.emplace_back(Step{bound(device_->load(std::move(compiled[n]))), report}).report;
    own.megakernel = true;
    own.prefetch_bytes = ways[n].window;
    own.schedule = megakernel::to_text(variants[n]);
  }
  return steps;
}

std::vector<float> Decoder::logits_of(const StreamWork& step) {
  device_->fill(addresses_.at("logits"), 0xff, 4 * model_.vocabulary);
  const StreamWork replay = replayed(step);
  replay(nullptr);
  return logits();
}

void Decoder::start(const std::vector<int32_t>& prompt, int64_t new_tokens) {
  const int64_t length = std::ssize(prompt);
  check_prompt(model_, prompt, new_tokens);
  end_ = position_ = 0;
  if (new_tokens == 0) return;
  const int64_t end = length - 1 + new_tokens;
  reserve(end);
  for (int64_t position = length - 1; position < end; position = span_for(position + 1)) {
    const int64_t span = span_for(position + 1);
    if (!steps_.contains(span)) steps_.emplace(span, make_step(span));
  }
  // A prefill gives hidden positions a weight of 0, which would not undo a NaN that an earlier sequence left.
  for (int64_t layer = 0; layer < model_.layers; ++layer)
    device_->fill(addresses_.at(cache_name(layer)), 0, 2 * capacity_ * model_.cache_row());
  prefill(std::span(prompt).first(length - 1));
  position_ = length - 1;
  end_ = end;
  token_ = prompt.back();
}

/// The last block is padded. Nothing looks at the rows of the padding until a later step has written them again.
void Decoder::prefill(std::span<const int32_t> tokens) {
  if (tokens.empty()) return;
  const int64_t block = prefill_tokens();
  const int64_t span = span_for(std::ssize(tokens));
  if (!prefills_.contains(span)) {
    options_.report(fmt::format("compiling the prefill for up to {} positions", span));
    prefills_.emplace(span,
                      replayed(bound(tuned(prefill_step(model_, block, span, device_->target()), false).program)));
  }
  for (int64_t first = 0; first < std::ssize(tokens); first += block) {
    set_inputs(tokens.subspan(first, std::min(block, std::ssize(tokens) - first)), first);
    prefills_.at(span)(nullptr);
  }
}

int32_t Decoder::next(Sampler& sampler) {
  if (position_ >= end_) fail("the sequence has all the tokens that it was started for");
  set_inputs({&token_, 1}, position_);
  steps_.at(span_for(position_ + 1)).run(nullptr);
  ++position_;
  if (!sampler.is_greedy()) return token_ = sampler.draw(logits());
  int64_t best = 0;
  device_->download(&best, addresses_.at("best"), sizeof best);
  if (best < 0) fail<Undecided>("the model's logits are not finite");
  return token_ = static_cast<int32_t>(best);
}

std::vector<float> Decoder::logits() const {
  std::vector<float> values(model_.vocabulary);
  device_->download(values.data(), addresses_.at("logits"), 4 * model_.vocabulary);
  return values;
}

std::vector<StepReport> Decoder::reports() const {
  std::vector<StepReport> all;
  for (const auto& entry : steps_) all.push_back(entry.second.report);
  return all;
}

}  // namespace warpsmith::decode
