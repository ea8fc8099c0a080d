#include "bindings.h"
#include "reference.h"

namespace warpsmith::python {
namespace {

Tuned tune_graph(const Graph& graph, const std::shared_ptr<Device>& device, TuneOptions options, nb::handle reference) {
  set_reference(options, reference, graph, *device);
  const nb::gil_scoped_release released;
  return tune(graph, device, options);
}

void bind_verdict(nb::module_& module) {
  nb::enum_<Level>(module, "Level").value("QUICK", Level::Quick).value("FULL", Level::Full);
  nb::class_<Verdict>(module, "Verdict")
      .def_prop_ro("accepted", &Verdict::accepted)
      .def_prop_ro("outcome", [](const Verdict& verdict) { return name_of(verdict.outcome()); })
      .def_prop_ro("reason", &Verdict::reason)
      .def_ro("domain", &Verdict::domain)
      .def("to_json", [](const Verdict& verdict) { return to_json_text(verdict); });
  nb::class_<InputRule>(module, "InputRule")
      .def_rw("scale", &InputRule::scale)
      .def_prop_rw(
          "weight", [](const InputRule& rule) { return rule.weight; },
          [](InputRule& rule, bool weight) {
            rule.weight = weight;
            // A weight's constants are its own bounds, and a graph's rules hold those of all the code.
            if (weight) rule.constants.clear();
          })
      .def_prop_ro("highest",
                   [](const InputRule& rule) { return rule.range ? std::optional(rule.range->high) : std::nullopt; })
      .def_prop_rw(
          "address", [](const InputRule& rule) { return reinterpret_cast<uintptr_t>(rule.data); },
          [](InputRule& rule, uintptr_t address) { rule.data = reinterpret_cast<const void*>(address); });
  module.def("inputs_to_lend", inputs_to_lend, "inputs"_a, "available"_a);
  module.def("rules_of", rules_of, "graph"_a);
}

}  // namespace

void bind_tune(nb::module_& module) {
  bind_verdict(module);
  bind_declarations(module);
  nb::enum_<Launching>(module, "Launching")
      .value("AUTO", Launching::Auto)
      .value("MEGAKERNEL", Launching::Megakernel)
      .value("GRAPH", Launching::Graph);
  nb::class_<TuneOptions>(module, "TuneOptions")
      .def(nb::init<>())
      .def_rw("problem", &TuneOptions::problem)
      .def_rw("budget_seconds", &TuneOptions::budget_seconds)
      .def_rw("plans_per_region", &TuneOptions::plans_per_region)
      .def_rw("whole", &TuneOptions::whole)
      .def_rw("deterministic", &TuneOptions::deterministic)
      .def_rw("launching", &TuneOptions::launching)
      .def_rw("expiring", &TuneOptions::expiring)
      .def_rw("least_leg_saving", &TuneOptions::least_leg_saving)
      .def_rw("rules", &TuneOptions::rules)
      .def_rw("declared", &TuneOptions::declared)
      .def_rw("level", &TuneOptions::level)
      .def_rw("will_run", &TuneOptions::will_run)
      .def_rw("on_retreat", &TuneOptions::on_retreat)
      .def_rw("progress", &TuneOptions::progress)
      .def("report", &TuneOptions::report, "line"_a);
  nb::class_<TunedRegion>(module, "TunedRegion")
      .def_ro("summary", &TunedRegion::summary)
      .def_ro("plan", &TunedRegion::plan)
      .def_ro("plans_tried", &TunedRegion::plans_tried)
      .def_ro("estimate", &TunedRegion::estimate)
      .def_ro("microseconds", &TunedRegion::microseconds);
  nb::class_<Tuned>(module, "Tuned")
      .def_ro("schedule", &Tuned::schedule)
      .def_ro("verdict", &Tuned::verdict)
      .def_prop_ro("inputs", [](const Tuned& tuned) { return tuned.program->executable().inputs; })
      .def_prop_ro("outputs", [](const Tuned& tuned) { return tuned.program->executable().outputs; })
      .def_prop_ro("updates", [](const Tuned& tuned) { return updates_in_place(tuned.program->executable()); })
      .def_prop_ro("stores_atomically", stores_atomically)
      .def_ro("regions", &Tuned::regions)
      .def_ro("from_cache", &Tuned::from_cache);
  module.def("tune", tune_graph, "graph"_a, "device"_a, "options"_a, "reference"_a.none() = nb::none());
  module.def(
      "race_library",
      [](const std::vector<std::pair<std::string, int64_t>>& calls, const Device& device,
         const decltype(LibraryContest::make)& make, const decltype(LibraryContest::timers)& timers) {
        return race_library(structs_of<LibraryCall>(calls), device.target(), {make, timers});
      },
      "calls"_a, "device"_a, "make"_a, "timers"_a);
  nb::class_<Draft>(module, "Draft")
      .def(nb::init<const std::vector<Graph>&, std::shared_ptr<Device>, const TuneOptions&>(), "graphs"_a, "device"_a,
           "options"_a, Unlocked())
      .def("load", &Draft::load, "graph"_a);
  nb::class_<GradientErrors>(module, "GradientErrors")
      .def(nb::init<double, double, double>(), "size"_a, "ours"_a, "eager"_a);
  module.def("can_run_whole", can_run_whole, "graph"_a, "device"_a);
  module.def("can_judge_passes", can_judge_passes, "elements"_a);
  module.def("count_waves", count_waves, "rows"_a, "width"_a, "depth"_a, "element_bytes"_a,
             "wave_bytes"_a = kWaveBytes);
  module.def("judge_passes", judge_passes, "run"_a, "draws_inputs"_a);
  module.def("first_pick", first_pick, "graph"_a, "device"_a, Unlocked());
}

}  // namespace warpsmith::python
