#include "family/member.h"

#include <algorithm>

#include "codegen/generate.h"
#include "device/worker.h"
#include "family/lift.h"
#include "fuse/order.h"
#include "fuse/ragged.h"
#include "schedule/text.h"
#include "search/default_reference.h"
#include "search/race.h"
#include "support/error.h"
#include "support/text.h"

namespace warpsmith::family {
namespace {

Extents sizes_at(const std::vector<Span>& spans, const std::function<int64_t(size_t)>& steps) {
  Extents sizes;
  for (size_t n = 0; n < spans.size(); ++n) sizes.push_back(spans[n].value(steps(n)));
  return sizes;
}

/// The judge's inputs keep an index in range only if it is read straight from one of them. One that is computed may
/// leave its table at sizes that the caller never uses, and on a GPU that would end the caller's context.
void require_given_indices(const Fusion& fusion) {
  std::vector<bool> computed_tensors(fusion.tensors.size());
  for (const Fusion::Part& part : fusion.parts) {
    const Terms& terms = part.region.terms;
    std::vector<bool> computed(terms.size());
    for (TermId id = 0; id < terms.size(); ++id) {
      const Term& term = terms[id];
      if (term.kind == Term::Kind::Load) {
        computed[id] = computed_tensors[part.tensors[term.tensor]];
      } else if (term.kind >= Term::Kind::Reduce) {
        computed[id] = !finds_index(term.reducer);
      } else {
        computed[id] =
            term.dtype != DType::Bool && (term.kind == Term::Kind::Iota ||
                                          std::ranges::any_of(term.operands, [&](TermId x) { return computed[x]; }));
      }
      if (term.kind == Term::Kind::Lookup && computed[id]) fail<Irregular>("it computes an index");
    }
    for (const Region::Store& store : part.region.stores)
      computed_tensors[part.tensors[store.tensor]] = computed[store.value] || store.fold;
  }
}

bool same_layout(const TensorSpec& a, const TensorSpec& b) {
  if (a.dtype != b.dtype || a.shape != b.shape) return false;
  for (size_t d = 0; d < a.shape.size(); ++d) {
    if (a.shape[d] > 1 && a.strides[d] != b.strides[d]) return false;
  }
  return true;
}

class MemberMaker {
 public:
  MemberMaker(std::vector<Span> spans, const Source& source, const std::shared_ptr<Device>& device,
              const TuneOptions& options)
      : member_{std::move(spans)}, source_(source), device_(device), options_(options) {}

  Member make(const Extents& example) {
    std::vector<Span>& spans = member_.spans;
    spans = from_where_it_exists(spans);
    // With no GPU, code for sizes that are too large to simulate is made to hold for small ones too, and judged there.
    std::vector<Span> planned = spans;
    if (device_->simulated() && !options_.will_run) {
      for (Span& span : planned) span.steps.low = 1;
      planned = from_where_it_exists(planned);
    }
    build(planned);
    judge(affordable(planned, [&](size_t n) { return spans[n].steps.low; }), Level::Quick);
    judge(affordable(planned, [&](size_t n) { return spans[n].steps.high; }), Level::Quick);
    if (member_.holds(example))
      judge(affordable(planned, [&](size_t n) { return example[n] / spans[n].unit; }), options_.level);
    return std::move(member_);
  }

 private:
  std::vector<Span> from_where_it_exists(std::vector<Span> spans) const {
    for (int64_t least = 1;; least *= 2) {
      for (Span& span : spans) {
        span.steps.low = std::max(span.steps.low, least);
        if (span.steps.low >= span.steps.high) fail<Irregular>("it exists at too few of the sizes");
      }
      const std::optional<Graph> graph =
          source_.graph_at(sizes_at(spans, [&](size_t n) { return spans[n].steps.low; }));
      bool whole = graph.has_value();
      for (NodeId id = 0; whole && id < graph->node_count(); ++id) whole = product(graph->extents(id)) > 0;
      if (whole) return spans;
    }
  }

  void build(const std::vector<Span>& spans) {
    Shape sizes;
    for (const Span& span : spans) sizes.push_back(Index::variable(size_name(sizes.size()), span.steps));
    const Samples samples(sizes);
    const Target& target = device_->target();
    std::vector<Fusion> fusions;
    for (const Extents& point : samples.points()) {
      const Extents values = sizes_at(spans, [&](size_t n) { return point[n]; });
      const std::optional<Graph> graph = source_.graph_at(values);
      if (!graph) fail<Irregular>("it does not exist at the sizes ({})", join(values));
      fusions.push_back(fuse_for(*graph, target));
    }
    Fusion fusion = lift(fusions, samples);
    require_given_indices(fusion);
    shorten_lives(fusion);
    for (const Fusion::Part& part : fusion.parts) {
      if (ragged_span(part.region)) fail<Irregular>("its rows are ragged");
      const Terms& terms = part.region.terms;
      for (TermId id = 0; id < terms.size(); ++id) {
        if (!terms[id].own.empty() && !pays_to_nest(part.region, {}, target))
          fail<Irregular>("the tensor cores need a length that is a size");
      }
    }
    Planning planning = plan_regions(std::move(fusion), target);
    const RaceRecord record = race_plans(planning, *device_, options_);
    Schedule schedule = planning.schedule();
    member_.tuned = {to_text(schedule),
                     device_->load(compile(generate(schedule, target, Sources::OneForEachKernel, &member_.sizing),
                                           device_->compile_options()))};
    for (const int task : planning.task_of_part) member_.tuned.regions.push_back(record.tasks[task]);
  }

  /// The sizes at those steps, or if the simulator can't afford them, the first that it can as they halve.
  Extents affordable(const std::vector<Span>& planned, const std::function<int64_t(size_t)>& steps) {
    Extents previous;
    for (int halvings = 0;; ++halvings) {
      Extents sizes = sizes_at(planned, [&](size_t n) { return std::max(steps(n) >> halvings, planned[n].steps.low); });
      const std::optional<Graph> graph = source_.graph_at(sizes);
      if (!graph) fail<Irregular>("it does not exist at the sizes ({})", join(sizes));
      if (!device_->simulated() || options_.will_run || element_steps(*graph) <= kMostSimulatedSteps / 4) return sizes;
      if (sizes == previous) fail<Irregular>("it is too large to simulate at any size; use a GPU");
      previous = sizes;
      shrank_ = true;
    }
  }

  void judge(const Extents& sizes, Level level) {
    if (level == Level::Quick && std::ranges::count(judged_, sizes) > 0) return;
    if (options_.progress) options_.progress(fmt::format("verifying at the sizes ({})", join(sizes)));
    const Case at = source_.case_at(sizes);
    const auto program = device_->load(member_.at(sizes));
    const auto lies_as = [&](const TensorSpec& spec, const Port& port) {
      return same_layout(spec, at.graph.spec(port));
    };
    if (!std::ranges::equal(program->executable().inputs, at.graph.inputs(), lies_as) ||
        !std::ranges::equal(program->executable().outputs, at.graph.outputs(), lies_as))
      fail<Irregular>("its tensors follow another rule at the sizes ({})", join(sizes));
    const std::vector<InputRule> rules = at.rules.empty() ? rules_of(at.graph) : at.rules;
    // Below the samples, the problem may do something else than they showed, and this code may then stray.
    if (!device_->simulated() && judged_.empty()) {
      const Measurement trial =
          Worker::shared(device_->name()).race({&program->compiled(), 1}, {rules_of(at.graph)})[0];
      if (!trial.ran()) fail<Irregular>("at the sizes ({}): {}", join(sizes), trial.failure);
    }
    Verdict verdict = verify(device_, *program, at.reference ? at.reference : default_reference(at.graph, device_),
                             {rules, precision_of(at.graph), level});
    if (!verdict.accepted()) fail<Irregular>("at the sizes ({}): {}", join(sizes), verdict.reason());
    judged_.push_back(sizes);
    const std::string where = join(judged_, ", ", [](const Extents& each) { return "(" + join(each) + ")"; });
    std::ranges::find(verdict.gates, "values", &GateResult::name)->detail += "; at the sizes " + where;
    if (shrank_) verdict.warnings.push_back("some sizes are too large to simulate, so the same code ran at " + where);
    verdict.problem = options_.problem;
    verdict.candidate = "compiler";
    member_.tuned.verdict = std::move(verdict);
  }

  Member member_;
  const Source& source_;
  const std::shared_ptr<Device>& device_;
  const TuneOptions& options_;
  std::vector<Extents> judged_;
  bool shrank_ = false;
};

}  // namespace

bool Member::holds(const Extents& sizes) const {
  return std::ranges::equal(spans, sizes, [](const Span& span, int64_t size) { return span.holds(size); });
}

Compiled Member::at(const Extents& sizes) const {
  Bindings steps;
  for (size_t n = 0; n < spans.size(); ++n) steps[size_name(n)] = sizes[n] / spans[n].unit;
  Compiled compiled = tuned.program->compiled();
  sizing.apply(compiled.executable, steps);
  return compiled;
}

std::string size_name(size_t number) { return fmt::format("size{}", number); }

std::string text_of(const std::vector<Span>& spans, const std::vector<std::string>& names) {
  std::vector<std::string> parts;
  for (const Span& span : spans) {
    parts.push_back(fmt::format("{} from {} to {}{}", names[parts.size()], span.value(span.steps.low),
                                span.value(span.steps.high),
                                span.unit == 1 ? "" : fmt::format(" in steps of {}", span.unit)));
  }
  return join(parts, " and ");
}

Member make_member(std::vector<Span> spans, const Extents& example, const Source& source,
                   const std::shared_ptr<Device>& device, const TuneOptions& options) {
  return MemberMaker(std::move(spans), source, device, options).make(example);
}

}  // namespace warpsmith::family
