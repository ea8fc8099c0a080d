#include "bindings.h"

namespace warpsmith::python {

void bind_training(nb::module_& module) {
  module.def(
      "rank_advantages", rank_advantages, "rewards"_a, "tokens"_a = std::vector<int64_t>(),
      "Each rollout's wins less its losses in its group, from -1 to 1. Of two accepted equals, the shorter wins.");
  module.def("turns_to_extend", turns_to_extend, "rewards"_a, "easy"_a = 0.75,
             "Which rollouts of a group get another turn: those that ran and failed, unless `easy` of it is accepted.");
  module.def("anchored_reward", anchored_reward, "turns"_a, "anchor"_a = 0.5, "decay"_a = 0.8,
             "The first turn's reward, plus 1 - `anchor` of the best later gain, times `decay` for each further turn.");
  using Retry = RetryBuffer::Retry;
  nb::class_<Retry>(module, "Retry")
      .def(nb::init<std::string, std::string, std::string, double>(), "problem"_a, "completion"_a, "feedback"_a,
           "reward"_a = 0.0)
      .def_ro("problem", &Retry::problem)
      .def_ro("completion", &Retry::completion)
      .def_ro("feedback", &Retry::feedback)
      .def_ro("reward", &Retry::reward)
      .def_ro("attempt", &Retry::attempt);
  nb::class_<RetryBuffer>(module, "RetryBuffer", "Keeps the nearest miss of each group in which all failed.")
      .def(nb::init<int, int>(), "capacity"_a = 1024, "retries"_a = 2)
      .def("add", &RetryBuffer::add, "group"_a)
      .def("take", &RetryBuffer::take, "count"_a)
      .def("__len__", &RetryBuffer::size);
  module.def("check_reward_options", [](double structure, bool trust) { check_reward_options({structure, trust}); });
  module.def("reward_of", [](const Record& record, const std::vector<double>& lost, double structure, bool trust) {
    return reward_of(record, lost, {structure, trust});
  });
  module.def("code_in_completion", [](std::string_view completion) {
    const explore::Reply reply = explore::read_reply(completion);
    return std::pair(reply.form, reply.text);
  });
  module.def("kernel_prompt", kernel_prompt);
  module.def("repair_prompt", repair_prompt);
  module.def("dataset_rows", [](const std::vector<Record>& records, double test_share, uint64_t seed) {
    return transformed(dataset_rows(records, {test_share, seed}), [](const DatasetRow& row) {
      return std::tuple(name_of(row.kind), row.test, to_json_text(row));
    });
  });
  module.def("report_html", [](std::string_view title, const std::vector<Record>& records) {
    return as_bytes(report_html(title, records));
  });
}

}  // namespace warpsmith::python
