#include "apps/sparse/fitter.h"

#include <algorithm>
#include <cmath>

#include "compiler/codegen/generate.h"
#include "compiler/schedule/text.h"
#include "compiler/schedule/validate.h"
#include "compiler/strategy/assemble.h"
#include "compiler/strategy/ragged/ragged.h"
#include "ir/support/error.h"
#include "ir/support/ranges.h"
#include "runtime/device/timer.h"
#include "tune/records.h"

namespace warpsmith::sparse {
namespace {

/// Making tables takes most of the time that a large matrix is planned in.
constexpr int64_t kMostRacedBytes = int64_t{4} << 30;

int tensor_of(const Fusion::Part& part, int input) {
  const auto at = std::ranges::find(part.tensors, input);
  return at == part.tensors.end() ? -1 : static_cast<int>(at - part.tensors.begin());
}

/// The region's tensor for a graph input, if the region reads each entry's own element of it.
int entry_tensor(const Fusion::Part& part, const Form& form, int input) {
  const int tensor = tensor_of(part, input);
  const auto reads = [&](TermId id) { return form.loads_entry(id) && form.region.terms[id].tensor == tensor; };
  return std::ranges::any_of(form.live(), reads) ? tensor : -1;
}

Job job_of(const Operator::Matrix& matrix, const Fusion::Part& part, const Form& form) {
  Job job{*matrix.structure, form, {}, entry_tensor(part, form, matrix.values)};
  for (const int input : matrix.indices) job.indices.push_back(entry_tensor(part, form, input));
  return job;
}

Schedule schedule_of(const Region& region, const Candidate& candidate) {
  Schedule schedule = stand_alone(region, candidate.plan);
  for (size_t n = 0; n < candidate.tables.size(); ++n)
    schedule.buffers[region.tensors.size() + n].kind = schedule::Buffer::Kind::Input;
  return schedule;
}

}  // namespace

StreamWork bound_program(Device& device, std::shared_ptr<const Program> program, std::vector<const void*> inputs,
                         std::vector<Memory> outputs) {
  const Executable& executable = program->executable();
  while (outputs.size() < executable.outputs.size())
    outputs.push_back(device.allocate(executable.outputs[outputs.size()].bytes()));
  const std::vector<void*> pointers = transformed(outputs, [](const Memory& output) { return output.get(); });
  const Memory workspace = device.allocate(executable.workspace_bytes);
  return [program = std::move(program), inputs = std::move(inputs), outputs = std::move(outputs), pointers,
          workspace](Stream stream) { program->run(inputs, pointers, workspace.get(), stream); };
}

std::unique_ptr<RegionFitter> RegionFitter::of(const Operator& op, const Fusion::Part& part, const Target& target,
                                               const std::string& prefix) {
  std::optional<Form> form = strategy::ragged::form_of(part.region);
  if (!form) return nullptr;
  const Terms& terms = form->region.terms;
  const Term& start = terms[terms[form->span.start].operands[0]];
  if (start.kind != Term::Kind::Load || start.index != form->row.index()) return nullptr;
  const auto matrix = std::ranges::find(op.matrices, part.tensors[start.tensor], &Operator::Matrix::offsets);
  if (matrix == op.matrices.end()) return nullptr;
  return std::unique_ptr<RegionFitter>(new RegionFitter(*matrix, part, std::move(*form), target, prefix));
}

RegionFitter::RegionFitter(const Operator::Matrix& matrix, const Fusion::Part& part, Form form, const Target& target,
                           const std::string& prefix)
    : matrix(matrix),
      part_(part),
      target_(target),
      form_(std::move(form)),
      job_(job_of(matrix, part, form_)),
      demands_(job_, target),
      arranger_(job_, prefix) {}

void RegionFitter::rank(const FitOptions& options) {
  std::vector<Choice> choices = choices_for(job_, target_);
  if (options.narrow) options.narrow(choices);
  ranked_.resize(choices.size());
  for_runs(std::ssize(choices), 256, [&](int64_t first, int64_t end) {
    for (int64_t n = first; n < end; ++n) ranked_[n] = {choices[n], predicted_microseconds(demands_(choices[n]))};
  });
  std::ranges::stable_sort(ranked_, {}, &Ranked::value_type::second);
}

std::optional<Candidate> RegionFitter::build(const Choice& choice) {
  const auto [entry, is_new] = arranged_.try_emplace(Arranger::key_of(choice));
  if (is_new) entry->second = arranger_.arrange(choice);
  const std::optional<Arranged>& arranged = entry->second;
  if (!arranged) return std::nullopt;
  for (const TensorSpec& table : arranged->layout.tables) table_bytes_ += is_new ? table.bytes() : 0;
  try {
    Candidate candidate{strategy::ragged::plan_with(part_.region, arranged->layout, choice.mapping, {target_}),
                        arranged->tables};
    candidate.plan.estimate = predicted_microseconds(demands_(choice));
    return candidate;
  } catch (const schedule::OverLimit&) {
    return std::nullopt;
  }
}

std::vector<double> RegionFitter::race(Device& device, std::span<const Candidate> candidates,
                                       const MatrixInput& matrix_input) const {
  const Region& region = part_.region;
  std::vector<Memory> held;
  const auto drawn = [&](const TensorSpec& spec) {
    void* data = static_cast<char*>(held.emplace_back(device.allocate(spec.bytes() + 16)).get()) + spec.alignment % 16;
    // An integer that is not a structure's may be an index, and 0 is always a legal one.
    random_fill(device, data, spec, is_float(spec.dtype) ? InputRule{} : InputRule{.range = {{0, 0}}}, Pattern::Signed,
                held.size());
    return data;
  };
  std::vector<const void*> shared_inputs;
  std::vector<Memory> outputs;
  for (int n = 0; n < std::ssize(region.tensors); ++n) {
    if (region.writes(n)) {
      outputs.push_back(device.allocate(region.tensors[n].bytes()));
    } else {
      const void* own = matrix_input(part_.tensors[n]);
      shared_inputs.push_back(own != nullptr ? own : drawn(region.tensors[n]));
    }
  }

  const auto generated = [&](const Candidate& each) { return generate(schedule_of(region, each), target_); };
  std::vector<Compiled> compiled = compile_all(transformed(candidates, generated), device.compile_options());
  std::map<const void*, const void*> copies;
  std::vector<StreamWork> works;
  for (size_t c = 0; c < candidates.size(); ++c) {
    ensure(compiled[c].error.empty(), compiled[c].error);
    std::vector<const void*> inputs = shared_inputs;
    for (size_t n = 0; n < candidates[c].tables.size(); ++n) {
      const Table& table = candidates[c].tables[n];
      const void*& copy = copies[table.data.get()];
      if (copy == nullptr) {
        copy = table.picks_values ? drawn(candidates[c].plan.scratch[n])
                                  : held.emplace_back(uploaded(device, table.data.get(), table.spec.bytes())).get();
      }
      inputs.push_back(copy);
    }
    works.push_back(bound_program(device, device.load(std::move(compiled[c])), std::move(inputs), outputs));
  }
  if (device.is_cuda()) return time_warm(device, works);
  std::vector<double> estimates;
  for (size_t c = 0; c < works.size(); ++c) {
    works[c](nullptr);
    estimates.push_back(candidates[c].plan.estimate);
  }
  return estimates;
}

std::vector<double> RegionFitter::time(Device& device, std::span<const Choice> choices, const MatrixInput& matrix_input,
                                       FittedRegion& result) {
  const int64_t room = std::min(kMostRacedBytes, device.free_bytes() / 3);
  std::vector<Candidate> candidates;
  std::vector<size_t> places;
  for (size_t n = 0; n < choices.size(); ++n) {
    if (table_bytes_ > room && !arranged_.contains(Arranger::key_of(choices[n]))) continue;
    std::optional<Candidate> candidate = build(choices[n]);
    if (!candidate) continue;
    candidates.push_back(std::move(*candidate));
    places.push_back(n);
  }
  std::vector<double> times(choices.size(), INFINITY);
  const std::vector<double> measured = race(device, candidates, matrix_input);
  for (size_t c = 0; c < candidates.size(); ++c) {
    const Choice& choice = choices[places[c]];
    times[places[c]] = measured[c];
    std::erase_if(result.trials, [&](const FittedRegion::Trial& trial) {
      return trial.choice.key() == choice.parameters(form_).key();
    });
    result.trials.push_back({choice.parameters(form_), to_text(schedule_of(part_.region, candidates[c])),
                             demands_(choice), candidates[c].plan.estimate,
                             device.is_cuda() ? std::optional(measured[c]) : std::nullopt});
  }
  return times;
}

FittedRegion RegionFitter::choose(Device& device, const FitOptions& options, const MatrixInput& matrix_input) {
  rank(options);
  FittedRegion result;
  std::optional<Choice> winner;
  const std::string contest =
      fmt::format("{} {}\n{}", options.plans, job_.structure.profile().digest, signature(part_.region));
  const bool is_timed = device.is_cuda() && !options.deterministic;
  if (const auto kept = !is_timed || options.explored > 0 ? std::nullopt : recall_winner(target_, contest)) {
    const auto known =
        std::ranges::find(ranked_, kept->name, [&](const auto& entry) { return entry.first.parameters(form_).key(); });
    if (known != ranked_.end()) winner = known->first;
  }
  // The simulator gives no times, so the prior's pick stands, and the others are run only to look for faults.
  if (!winner && !options.deterministic && (options.explored > 0 || (is_timed && options.plans > 1))) {
    const auto timer = [&](std::span<const Choice> choices) { return time(device, choices, matrix_input, result); };
    winner = fastest_choice(ranked_, options.plans, options.explored, timer);
    if (winner && is_timed) keep_winner(target_, contest, {winner->parameters(form_).key(), options.plans});
  }
  std::optional<Candidate> built = winner ? build(*winner) : std::nullopt;
  for (size_t n = 0; !built && n < ranked_.size(); ++n) built = build(ranked_[n].first);
  if (!built) fail<Undecided>("no plan for the {} fits on the {}", summary(part_.region), target_.name);
  chosen = std::move(*built);
  arranged_.clear();
  for (const FittedRegion::Trial& trial : result.trials) {
    if (winner && trial.choice.key() == winner->parameters(form_).key()) result.microseconds = trial.microseconds;
  }
  return result;
}

}  // namespace warpsmith::sparse
