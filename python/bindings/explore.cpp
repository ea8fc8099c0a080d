#include "bindings.h"
#include "python_candidate.h"

namespace warpsmith::explore {
namespace {

using namespace python;

/// An open run, which can be asked and told.
struct OpenRun {
  explicit OpenRun(const std::string& path) : run(path) {}
  OpenRun(const std::string& path, const Brief& brief, const Settings& settings) : run(path, brief, settings) {}

  Run run;
  Explorer explorer{run, skills::Library::open()};
};

/// A run with a device to judge on.
struct Search : OpenRun {
  Search(const std::string& path, const Brief& brief, const Settings& settings, Bench bench,
         const nb::callable& progress)
      : OpenRun(path, brief, settings),
        evaluator(std::move(bench)),
        loop(explorer, evaluator, [tell = held(progress)](const std::string& line) {
          const nb::gil_scoped_acquire acquired;
          (*tell)(lossy(line));
        }) {}

  JudgingEvaluator evaluator;
  Loop loop;
};

/// A run that comes back from another machine brings its times, and what they show of skills.
void record_or_warn(const OpenRun& self) try { record(self.run.tree()); } catch (const Undecided& error) {
  nb::module_::import_("warnings")
      .attr("warn")(lossy(fmt::format("the run was not copied to the store: {}", error.what())));
}

void bind_profile(nb::module_& module) {
  nb::class_<Profile>(module, "Profile")
      .def("to_json", [](const Profile& found) { return to_json_text(found); })
      .def("__str__", [](const Profile& found) { return lossy(to_text(found)); });
  module.def(
      "profile",
      [](const std::shared_ptr<Device>& device, const Problem& problem, const CandidateFile& file, bool counters,
         const std::string& keep, const std::function<void(const std::string&)>& progress) {
        const Instance example = example_of(problem);
        return profile(
            device, executable_of(file, problem, device->target()), example.work,
            {.rules = example.signature.rules, .counters = counters, .keep_folder = keep, .progress = progress});
      },
      Unlocked());
}

void bind_skills(nb::module_& module) {
  module.def("find_skills", [](const std::string& words, size_t most) {
    const std::shared_ptr<skills::Library> library = skills::Library::open();
    const std::vector<skills::Skill> found =
        words.empty() ? library->skills() : library->find({.text = words, .most = most, .must_match = true});
    std::string text;
    for (const skills::Skill& skill : found) text += to_text(skill) + "\n\n";
    return std::pair(to_json_text(found), lossy(text));
  });
}

void bind_settings(nb::module_& module) {
  nb::class_<Settings>(module, "SearchSettings")
      .def(nb::init<>())
      .def_rw("policy", &Settings::policy)
      .def_rw("objective", &Settings::objective)
      .def_rw("skills", &Settings::skills)
      .def_rw("seed", &Settings::seed);
  nb::class_<Budget>(module, "Budget")
      .def(nb::init<double, std::optional<int64_t>, std::optional<int64_t>>(), "seconds"_a, "evaluations"_a.none(),
           "tokens"_a.none());
  nb::enum_<Completion::Status>(module, "CallStatus")
      .value("ANSWERED", Completion::Status::Answered)
      .value("TOO_LONG", Completion::Status::TooLong)
      .value("BUSY", Completion::Status::Busy)
      .value("TIMED_OUT", Completion::Status::TimedOut);
  nb::class_<Completion>(module, "Completion")
      .def(nb::init<Completion::Status, std::string, int64_t, double>(), "status"_a, "text"_a, "tokens"_a = 0,
           "retry_after"_a = 0);
  using Complete = std::function<Completion(nb::str, nb::str, int64_t, double)>;
  nb::class_<Model>(module, "LanguageModel")
      .def("__init__",
           [](Model* self, const std::string& name, const Complete& complete) {
             new (self) Model{name, [complete](const Prompt& prompt, int64_t tokens, double seconds) {
                                const nb::gil_scoped_acquire acquired;
                                return complete(lossy(prompt.system), lossy(prompt.user), tokens, seconds);
                              }};
           })
      .def_rw("reply_tokens", &Model::reply_tokens)
      .def_rw("seconds_per_call", &Model::seconds_per_call);
  nb::class_<Brief>(module, "Brief")
      .def("__init__",
           [](Brief* self, const Problem& problem, const std::string& name, const std::string& source,
              const std::string& graph,
              const std::string& ported) { new (self) Brief(brief_of(problem, name, source, graph, ported)); })
      .def_ro("key", &Brief::key);
  nb::class_<Proposal>(module, "Proposal")
      .def(nb::init<std::string, std::string, std::string, std::vector<std::string>>())
      .def_ro("form", &Proposal::form)
      .def_ro("text", &Proposal::text);
  nb::class_<Bench>(module, "Bench")
      .def(nb::init<std::shared_ptr<Device>, Problem, std::vector<std::string>, std::string, std::shared_ptr<Candidate>,
                    std::function<std::string(const std::string&)>>(),
           "device"_a, "problem"_a, "server"_a, "setup"_a, "rival"_a.none(), "ptx_of_python"_a);
}

void bind_runs(nb::module_& module) {
  nb::class_<Shares>(module, "Shares")
      .def_ro("means", &Shares::means)
      .def_ro("values", &Shares::values)
      .def_ro("errors", &Shares::errors);
  nb::class_<Attribution>(module, "Attribution")
      .def_ro("answers", &Attribution::answers)
      .def_ro("waiting", &Attribution::waiting)
      .def_ro("accepted", &Attribution::accepted)
      .def_ro("gain", &Attribution::gain);
  nb::class_<OpenRun>(module, "Run")
      .def(nb::init<std::string>())
      .def_prop_ro("settings", [](const OpenRun& self) { return self.run.tree().settings; })
      .def(
          "ask", [](OpenRun& self, int count) { return self.explorer.ask(count); }, Unlocked())
      .def("prompt",
           [](OpenRun& self, int node) {
             const Prompt prompt = self.explorer.prompt(node);
             return std::pair(lossy(prompt.system), lossy(prompt.user));
           })
      .def(
          "tell",
          [](OpenRun& self, const std::string& text, const std::string& form, const std::string& proposer,
             std::optional<int> ask, std::optional<int> parent, const std::string& note, const std::string& skill) {
            return self.explorer.tell({text, proposer, ask, parent, form, note, skill}, true);
          },
          "text"_a, "form"_a, "proposer"_a, "ask"_a.none(), "parent"_a.none(), "note"_a, "skill"_a)
      .def("add_probes", [](OpenRun& self, int node, int samples) { add_probes(self.explorer, node, samples); })
      .def("attribute", [](const OpenRun& self, int node) { return attribute(self.run.tree(), node); })
      .def("record", record_or_warn)
      .def(
          "to_json", [](const OpenRun& self, std::optional<int> node) { return to_json_text(self.run.tree(), node); },
          "node"_a.none() = nb::none())
      .def("__str__", [](const OpenRun& self) { return lossy(to_text(self.run.tree())); });
  nb::class_<Loop>(module, "SearchLoop")
      .def("judge_pending", &Loop::judge_pending, Unlocked())
      .def("search", &Loop::search, "budget"_a, "model"_a.none(), Unlocked())
      .def("answer_probes", &Loop::answer_probes, Unlocked())
      .def("conclude", &Loop::conclude, Unlocked());
  nb::class_<Search, OpenRun>(module, "Search")
      .def(nb::init<std::string, Brief, Settings, Bench, nb::callable>())
      .def_ro("loop", &Search::loop)
      .def("plant", [](Search& self, const Proposal& root) { self.evaluator.plant(self.run, root); })
      .def("release", [](Search& self) { self.run.release(); });
}

}  // namespace
}  // namespace warpsmith::explore

void warpsmith::python::bind_explore(nb::module_& module) {
  explore::bind_profile(module);
  explore::bind_skills(module);
  explore::bind_settings(module);
  explore::bind_runs(module);
}
