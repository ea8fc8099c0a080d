#include "apps/solve/stages.h"

#include "ir/support/error.h"
#include "ir/text.h"

namespace warpsmith::solve {

/// The host's evaluator is then the reference. Unlike a GPU's, it shows what rounding leaves of terms that cancel.
constexpr double kMostJudgedSteps = 2e6;

void Tables::add(const std::string& name, std::span<const int32_t> table) {
  starts[name] = std::ssize(numbers);
  numbers.insert(numbers.end(), table.begin(), table.end());
  numbers.resize((numbers.size() + (table.empty() ? 4 : 3)) / 4 * 4);
}

const Stages::Stage& Stages::get(const std::string& name, const Draw& draw, bool takes_slices) {
  if (const auto known = known_.find(name); known != known_.end()) return known->second;
  Sketch sketch(dtype_, takes_slices ? 1 : 16);
  draw(sketch);
  const Graph graph = sketch.finish();
  family::Source source = family::source_of(graph);
  source.identity = to_text(graph);
  source.most_judged_steps = kMostJudgedSteps;
  const family::Box box = transformed(source.domain.ranges, [](Range all) { return family::Span{all.low, all.high}; });
  const Extents example = transformed(graph.sizes(), [](const auto& size) { return usual(size.second) / 512 + 3; });
  TuneOptions options = options_;
  options.problem = name;
  options.progress = [&](const std::string& line) {
    if (line == "planning") options_.report("compiling the stage " + name);
  };
  try {
    family::Member member = make_member(source, graph_over(source, box), box, box, example, device_, options);
    return known_[name] = {name, source.domain.names, std::move(member)};
  } catch (const family::Irregular& error) {
    fail<Undecided>("the kernels of the solver's stage {} were not accepted: {}", name, error.what());
  }
}

Sequence::Sequence(Stages& stages, const Tables& tables, const std::vector<std::pair<TensorSpec, bool>>& inputs)
    : stages_(stages), tables_(tables) {
  for (const auto& [spec, updated] : inputs) buffers_[spec.name] = linker_.input(spec, updated);
}

Executable::Buffer Sequence::buffer_for(const TensorSpec& port, const Binding& binding) {
  const std::string name = port.name.substr(0, port.name.find(".new"));
  const size_t colon = name.find(':');
  Binding::Slice slice{name.substr(0, colon)};
  if (const auto bound = binding.tensors.find(slice.whole); bound != binding.tensors.end()) slice = bound->second;
  if (colon != std::string::npos) slice.first += std::stoi(name.substr(colon + 1));
  if (const auto table = tables_.starts.find(slice.whole); table != tables_.starts.end())
    slice = {"tables", table->second + slice.first};
  const auto [known, is_new] = buffers_.try_emplace(slice.whole);
  if (is_new) known->second = linker_.scratch(slice.whole, port.dtype);
  Executable::Buffer buffer = known->second;
  buffer.offset = slice.first * size_of(port.dtype);
  return buffer;
}

void Sequence::call(const std::string& name, const Stages::Draw& draw, const Binding& binding) {
  const Stages::Stage& stage = stages_.get(name, draw, binding.takes_slices);
  const Compiled part = stage.member.at(transformed(stage.sizes, [&](const std::string& size) {
    return (binding.sizes.contains(size) ? binding.sizes : tables_.sizes).at(size);
  }));
  const auto [first, is_new] = first_sources_.try_emplace(name, code_.binaries.size());
  if (is_new) {
    called_.push_back(&stage);
    std::ranges::copy(part.executable.sources, std::back_inserter(code_.executable.sources));
    std::ranges::copy(part.binaries, std::back_inserter(code_.binaries));
  }
  const auto buffer = [&](const TensorSpec& port) { return buffer_for(port, binding); };
  const auto inputs = transformed(part.executable.inputs, buffer);
  linker_.call(part.executable, first->second, inputs, transformed(part.executable.outputs, buffer));
}

void Sequence::repeat(const std::string& condition, const std::function<void()>& body) {
  linker_.repeat(buffers_.at(condition), INT32_MAX, body);
}

Compiled Sequence::finish() { return {linker_.finish(std::move(code_.executable.sources)), std::move(code_.binaries)}; }

}  // namespace warpsmith::solve
