#include "tune/family/member.h"

#include <algorithm>

#include "compiler/codegen/generate.h"
#include "compiler/schedule/text.h"
#include "compiler/schedule/validate.h"
#include "ir/rewrite.h"
#include "ir/support/error.h"
#include "ir/support/parallel.h"
#include "ir/support/text.h"
#include "tune/default_reference.h"
#include "tune/driver.h"

namespace warpsmith::family {
namespace {

// Element steps above which the float64 reference takes too long, on a GPU and for a caller who waits on the simulator.
constexpr double kMostJudgedSteps = 1e12;
constexpr double kMostStepsWhileWaiting = 0.03 * kMostSimulatedSteps;
constexpr double kJudgedCopies = 24;            // of the tensors' bytes, in the reference's float64 intermediates
constexpr double kMostBorrowedBytes = 1 << 30;  // from a running program, beyond what its own sizes need
constexpr int kStepsTriedFromAnEnd = 8;

/// Leaves the first `count` plans that can be kept in bounds.
void keep_in_bounds(std::vector<Plan>& plans, size_t count) {
  std::vector<Plan> kept;
  for (size_t n = 0; n < plans.size() && kept.size() < count; ++n) {
    try {
      for (Plan::Step& step : plans[n].steps) schedule::keep_in_bounds(step.kernel);
      kept.push_back(std::move(plans[n]));
    } catch (const InputError&) {  // the plain plan has nothing that can't take a guard
    }
  }
  plans = std::move(kept);
}

double bytes_of_ports(const Graph& graph) {
  double bytes = 0;
  for (const Port& port : graph.inputs()) bytes += static_cast<double>(graph.spec(port).bytes());
  for (const Port& port : graph.outputs()) bytes += static_cast<double>(graph.spec(port).bytes());
  return bytes;
}

/// An input that no kernel reads is drawn all the same, and the reference may read it.
double judged_bytes(const Graph& graph) { return bytes_of_ports(graph) * kJudgedCopies; }

class MemberJob : public Job {
 public:
  MemberJob(Member& member, const Source& source, const Extents& example, const std::shared_ptr<Device>& device,
            const TuneOptions& options)
      : Job(device, options), member_(member), source_(source) {
    if (member.holds(example)) example_ = example;
  }

 private:
  Planning plan() override {
    const Target& target = device_->target();
    Planning planning = plan_regions(cut_graph(member_.graph, target, options_.deterministic), target);
    const size_t raced = device_->is_timed() ? std::max(options_.plans_per_region, 1) : 1;
    parallel_for(planning.tasks.size(), [&](size_t n) { keep_in_bounds(planning.tasks[n].plans, raced); });
    return planning;
  }

  Tuned build(const Planning& planning) override {
    return member_.tuned = load_schedule(planning.schedule(), *device_, &member_.sizing);
  }

  std::optional<std::string> cache_key() const override {
    if (source_.identity.empty()) return std::nullopt;
    return fmt::format("{}\n{}\n{}", source_.identity, source_.domain.describe(member_.served),
                       join(example_.value_or(Extents())));
  }

  Verdict verify(const Tuned& /*tuned*/, const Planning& /*planning*/) override {
    // A caller who declares a range says that its indices hold there.
    if (!example_ || !options_.will_run || can_sample(member_.graph)) {
      judge(near_end(&Span::low), Level::Quick);
      judge(near_end(&Span::high), Level::Quick);
    }
    if (example_) judge(options_.will_run ? example_ : affordable(*example_), options_.level);
    if (judged_.empty()) fail<Irregular>("it can be judged at none of its sizes; if they are large, use a GPU");
    return verdict_;
  }

  bool can_afford(const Extents& values) const {
    const Graph graph = member_.graph_at(values);
    const double steps = element_steps(graph);
    if (steps > source_.most_judged_steps) return false;
    const auto room = static_cast<double>(device_->free_bytes());
    if ((device_->is_cuda() ? judged_bytes(graph) : bytes_of_ports(graph)) > room) return false;
    if (!options_.will_run || !example_)
      return steps <= (device_->is_cuda() ? kMostJudgedSteps : kMostSimulatedSteps / 4);
    const Graph own = member_.graph_at(*example_);
    return steps <= std::max(device_->is_cuda() ? kMostJudgedSteps : kMostStepsWhileWaiting, element_steps(own)) &&
           judged_bytes(graph) <= judged_bytes(own) + kMostBorrowedBytes;
  }

  /// The values themselves, or the first that can be judged as they halve.
  std::optional<Extents> affordable(Extents values) {
    while (!source_.domain.holds(values) || !can_afford(values)) {
      Extents halved;
      for (const Span& span : member_.built) halved.push_back(span.nearest(values[halved.size()] / 2));
      if (halved == values) return std::nullopt;
      shrank_ = shrank_ || source_.domain.holds(values);
      values = std::move(halved);
    }
    return values;
  }

  /// One end of every span, or the nearest sizes that meet the conditions and can be judged.
  std::optional<Extents> near_end(int64_t Span::*end) {
    const Extents corner = transformed(member_.served, end);
    for (int steps = 0; steps <= kStepsTriedFromAnEnd; ++steps) {
      for (size_t n = 0; n < corner.size(); ++n) {
        Extents values = corner;
        values[n] += member_.served[n].unit * (end == &Span::low ? steps : -steps);
        if (member_.holds(values)) return affordable(values);
      }
    }
    return std::nullopt;
  }

  void judge(const std::optional<Extents>& values, Level level) {
    if (!values || (level == Level::Quick && std::ranges::count(judged_, *values) > 0)) return;
    const Graph graph = member_.graph_at(*values);
    const std::optional<Case> at = source_.case_at(*values, graph);
    if (!at) return;
    options_.report(fmt::format("verifying at the sizes ({})", join(*values)));
    Verdict verdict = verify_graph(graph, *device_->load(member_.at(*values)), device_,
                                   {.reference = at->reference, .rules = at->rules, .level = level});
    if (!verdict.accepted()) fail<Irregular>("at the sizes ({}): {}", join(*values), verdict.reason());
    if (std::ranges::count(judged_, *values) == 0) judged_.push_back(*values);
    const std::string where = join(judged_, ", ", [](const Extents& each) { return "(" + join(each) + ")"; });
    std::ranges::find(verdict.gates, "values", &GateResult::name)->detail += "; at the sizes " + where;
    if (shrank_) verdict.warnings.push_back("some sizes are too large to judge here, so the same code ran at " + where);
    verdict.domain = source_.domain.describe(member_.served);
    verdict_ = std::move(verdict);
  }

  Member& member_;
  const Source& source_;
  Verdict verdict_;
  std::optional<Extents> example_;
  std::vector<Extents> judged_;
  bool shrank_ = false;
};

}  // namespace

bool Member::holds(const Extents& values) const {
  if (!family::holds(served, values)) return false;
  const Bindings steps = steps_at(built, values);
  return std::ranges::all_of(conditions, [&](const Condition& each) { return usual(each.holds, steps) != 0; });
}

Graph Member::graph_at(const Extents& values) const { return with_sizes(graph, steps_at(built, values)); }

Compiled Member::at(const Extents& values) const {
  Compiled compiled = tuned.program->compiled();
  sizing.apply(compiled.executable, steps_at(built, values));
  return compiled;
}

Member make_member(const Source& source, const Graph& graph, Box served, Box built, const Extents& example,
                   const std::shared_ptr<Device>& device, const TuneOptions& options) {
  options.report("planning for " + source.domain.describe(served));
  std::vector<Condition> conditions = source.domain.open_in(built);
  Member member{std::move(served), std::move(built), std::move(conditions), graph};
  member.tuned = MemberJob(member, source, example, device, options).run();
  if (member.tuned.from_cache)
    generate(parse_schedule(member.tuned.schedule), device->target(), Sources::OneForEachKernel, &member.sizing);
  return member;
}

}  // namespace warpsmith::family
