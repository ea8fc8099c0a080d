#include "tune/draft.h"

#include "compiler/codegen/generate.h"
#include "compiler/fuse/graph_passes.h"
#include "compiler/strategy/assemble.h"
#include "ir/support/error.h"
#include "ir/support/parallel.h"
#include "ir/support/ranges.h"
#include "ir/support/text.h"
#include "ir/text.h"
#include "runtime/device/cache.h"
#include "tune/race.h"
#include "tune/records.h"

namespace warpsmith {

Draft::Draft(const std::vector<Graph>& graphs, std::shared_ptr<Device> device, const TuneOptions& options)
    : device_(std::move(device)) {
  const Target& target = device_->target();
  const std::future<void> judge_ready = warm_up(*device_, !options.deterministic);
  options.report(fmt::format("planning {} graphs together", graphs.size()));
  std::vector<Fusion> fusions(graphs.size());
  parallel_for(graphs.size(), [&](size_t n) {
    fusions[n] = cut_graph(options.deterministic ? with_fixed_point_scatters(graphs[n]) : graphs[n], target,
                           options.deterministic);
  });
  Fusion all;
  std::vector<size_t> first_parts;
  for (const Fusion& fusion : fusions) {
    first_parts.push_back(all.parts.size());
    for (Fusion::Loop loop : fusion.loops) {
      loop.first += all.parts.size();
      loop.end += all.parts.size();
      all.loops.push_back(loop);
    }
    all.parts.insert(all.parts.end(), fusion.parts.begin(), fusion.parts.end());
  }
  planning_ = plan_regions(std::move(all), target);
  planning_.whole_estimate = planning_.estimate();

  const RaceRecord record = race_plans(planning_, *device_, options);
  if (!record.candidates.empty()) {
    const std::string key = digest(join(graphs, "", [](const Graph& graph) { return to_text(graph); }));
    record_run({"optimize", options.problem, key, target.name}, record.candidates, options);
  }

  std::vector<Executable> executables(graphs.size());
  parallel_for(graphs.size(), [&](size_t n) {
    executables[n] =
        generate(assemble(fusions[n], planning_.chosen(first_parts[n], fusions[n].parts.size()), target), target);
  });
  compiled_ = compile_all(std::move(executables), device_->compile_options());
}

Tuned Draft::load(size_t graph) const {
  const Compiled& compiled = compiled_.at(graph);
  if (!compiled.error.empty()) throw InputError(compiled.error);
  return {.program = device_->load(compiled)};
}

}  // namespace warpsmith
