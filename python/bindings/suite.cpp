#include "bindings.h"
#include "reference.h"

namespace warpsmith::python {
namespace {

void bind_results(nb::module_& module) {
  nb::class_<Record>(module, "Record")
      .def_prop_ro("problem", [](const Record& record) { return lossy(record.problem); })
      .def_prop_ro("candidate", [](const Record& record) { return lossy(record.candidate); })
      .def_ro("key", &Record::key)
      .def_prop_ro("reason", [](const Record& record) { return lossy(record.reason); })
      .def_ro("device", &Record::device)
      .def_ro("baselines", &Record::baselines)
      .def_ro("microseconds", &Record::microseconds)
      .def_ro("json", &Record::json)
      .def_prop_ro("outcome", [](const Record& record) { return name_of(record.outcome); })
      .def_prop_ro("failure", [](const Record& record) { return name_of(failure_of(record)); })
      .def_prop_ro("speedups", [](const Record& record) {
        return transformed(record.speedups, [](const Record::Speedup& each) {
          return std::tuple(each.baseline, each.ratio, name_of(each.standing));
        });
      });
  module.def("parse_record", parse_record);
  nb::class_<Results>(module, "Results")
      .def(
          "__init__",
          [](Results* self, std::string path, bool append) {
            new (self) Results(std::move(path), append ? Results::Mode::Append : Results::Mode::Read);
          },
          "path"_a, "append"_a = false)
      .def("add", &Results::add)
      .def("find", &Results::find, nb::rv_policy::copy)
      .def("records", &Results::records)
      .def_prop_ro("warnings", [](const Results& results) { return transformed(results.warnings(), lossy); });
  module.def("summary_json", [](const std::vector<Record>& records) { return to_json_text(summarize(records)); });
  module.def("summary_rows", [](const std::vector<Record>& records) { return rows_of(summarize(records)); });
  module.def("stored_records", stored_records);
  module.def("winners", winners);
  module.def("median_of", [](const std::vector<double>& times) { return estimate_median(times).median; });
  module.def("compare_times", [](const std::vector<double>& ours, const std::vector<double>& theirs) {
    const Estimate ratio = estimate_speedup(ours, theirs);
    return std::tuple(estimate_median(ours).median, estimate_median(theirs).median, ratio.median, ratio.low, ratio.high,
                      name_of(standing_of(ratio)));
  });
  module.def("seeded_order", seeded_order);
  module.def("cache_directory", cache_directory);
}

void bind_stages(nb::module_& module) {
  nb::class_<GpuTurn>(module, "GpuTurn")
      .def("__init__",
           [](GpuTurn* self, const Device& gpu, double share) {
             const nb::gil_scoped_release released;
             new (self) GpuTurn(turns_folder(gpu), share);
           })
      .def("end", &GpuTurn::end);
  module.def("share_to_verify", share_to_verify);
  nb::class_<Store::Candidate>(module, "RacedPlan").def("fields", [](const Store::Candidate& plan) {
    return dict_of("plan"_a = plan.name, "microseconds"_a = plan.microseconds, "estimate"_a = plan.estimate,
                   "failure"_a = plan.failure);
  });
  nb::class_<Rehearsal>(module, "Rehearsal")
      .def(nb::init<const Graph&, std::shared_ptr<Device>, TuneOptions>())
      .def("contenders", [](Rehearsal& rehearsal) { return as_bytes(rehearsal.contenders()); })
      .def("winners", [](const Rehearsal& rehearsal) { return as_bytes(rehearsal.winners()); })
      .def("race", &Rehearsal::race, Unlocked());
  module.def("run_builds", [](const nb::bytes& given) {
    const Builds builds = text_of(given);
    const nb::gil_scoped_release released;
    run_builds(builds);
  });
  module.def("builds_for", [](const CandidateFile& file, const Graph& graph, const Device& device) {
    return as_bytes(builds_for(file, graph, device));
  });
  module.def("roofline_of", [](const Graph& graph, const Device& device) {
    const Roofline limit = roofline(work_of(graph), device.target());
    return dict_of("memory_microseconds"_a = limit.memory_microseconds,
                   "compute_microseconds"_a = limit.compute_microseconds);
  });
  module.def("card_of", [](const Device& device) {
    return std::pair(device.simulated() ? "sim" : device.target().name, device.target().capability);
  });
  module.def("passes_loose_test", [](const Tuned& tuned, const Graph& graph, Device& device, TuneOptions options,
                                     nb::handle reference, const std::vector<uintptr_t>& addresses) {
    set_reference(options, reference, graph, device);
    const nb::gil_scoped_release released;
    return passes_loose_test(*tuned.program, graph, device, options, pointers_at<const void>(addresses));
  });
  module.def("check_instruction_names", gates::check_instruction_names);
}

}  // namespace

void bind_suite(nb::module_& module) {
  bind_results(module);
  bind_stages(module);
}

}  // namespace warpsmith::python
