// Every JSON form of the judge, in one file because the JSON library is slow to compile.
#include <algorithm>

#include "verify/judge/diagnosis_json.h"
#include "verify/judge/migration.h"
#include "verify/judge/timing.h"
#include "verify/judge/trial.h"
#include "verify/judge/verdict.h"

namespace warpsmith {
namespace {

constexpr int kMostCallsInARow = 100;

template <class Read>
auto read_json(std::string_view text, std::string_view what, int newest, Read read) {
  if (text.size() > kMaxTextBytes) fail("this is no {}: it is larger than {} bytes", what, kMaxTextBytes);
  return reading_json(fmt::format("this is no {}", what), [&] {
    const auto json = parse_json<OrderedJson>(text);
    const int version = json.at("version");
    if (version > newest) fail("this {} has version {}, and this warpsmith reads up to {}", what, version, newest);
    return read(json);
  });
}

template <class Enum>
Enum named(const std::string& name, Enum last) {
  return enumerator_named(name, last, "has no meaning in a verdict");
}

OrderedJson nested(const std::string& json) { return json.empty() ? OrderedJson() : OrderedJson::parse(json); }
std::string flattened(const OrderedJson& json) { return json.is_null() ? "" : one_line(json); }

GateResult read_gate(const OrderedJson& json) {
  return {json.at("name"),
          named(json.at("status"), GateResult::Status::Undecided),
          json.at("detail"),
          json.at("error").get<std::optional<double>>(),
          flattened(json.at("counterexample")),
          json.value("diagnosis", Diagnosis{})};
}

}  // namespace

std::string to_json_text(const Verdict& verdict) {
  OrderedJson gates = OrderedJson::array();
  for (const GateResult& gate : verdict.gates) {
    gates.push_back({{"name", gate.name},
                     {"status", name_of(gate.status)},
                     {"detail", gate.detail},
                     {"error", gate.error},
                     {"counterexample", nested(gate.counterexample)},
                     {"diagnosis", diagnosis_of(gate)}});
  }
  OrderedJson json = {{"version", Verdict::kVersion},
                      {"outcome", name_of(verdict.outcome())},
                      {"reason", verdict.reason()},
                      {"diagnosis", verdict.diagnosis()}};
  WARPSMITH_JSON_ADD(json, verdict, problem, candidate, level, device, domain, simulated, seed, tolerance_scale);
  json["gates"] = gates;
  WARPSMITH_JSON_ADD(json, verdict, warnings, degenerate, own_share, loose);
  json["timing"] = nested(verdict.timing);
  return one_line(json);
}

Verdict parse_verdict(std::string_view text) {
  return read_json(text, "verdict", Verdict::kVersion, [](const OrderedJson& json) {
    Verdict verdict{json.at("problem"), json.at("candidate"), json.at("level"), json.at("device"),
                    json.at("domain"),  json.at("simulated"), json.at("seed"),  json.at("tolerance_scale")};
    for (const OrderedJson& gate : json.at("gates")) verdict.gates.push_back(read_gate(gate));
    json.at("warnings").get_to(verdict.warnings);
    json.at("loose").get_to(verdict.loose);
    verdict.timing = flattened(json.at("timing"));
    verdict.degenerate = json.value("degenerate", false);
    verdict.own_share = json.value("own_share", std::optional<double>());
    if (!json.contains("diagnosis")) migration::add_codes(verdict);
    return verdict;
  });
}

std::string to_json_text(const Trial& trial, const std::string& inputs_digest) {
  OrderedJson json = {{"version", Trial::kVersion},
                      {"shapes", trial.shapes},
                      {"pattern", name_of(trial.pattern)},
                      {"focus", trial.focus},
                      {"axes", {trial.axes.first, trial.axes.last}},
                      {"layout", name_of(trial.layout)},
                      {"backward", trial.backward},
                      {"gradient_layout", name_of(trial.gradient_layout)}};
  WARPSMITH_JSON_ADD(json, trial, calls, earlier_calls, own_terms, whole, poison, seed, weight_seed);
  json["inputs"] = inputs_digest;
  return one_line(json);
}

std::pair<Trial, std::string> parse_trial(std::string_view text) {
  return read_json(text, "counterexample", Trial::kVersion, [](const OrderedJson& json) {
    const auto axes = json.value("axes", std::array{-1, -1});
    const Trial trial{.shapes = json.at("shapes"),
                      .pattern = named(json.at("pattern"), kLastPattern),
                      .focus = json.at("focus"),
                      .axes = {axes[0], axes[1]},
                      .layout = named(json.at("layout"), Trial::Layout::Padded),
                      .backward = json.at("backward"),
                      .gradient_layout = named(json.value("gradient_layout", "contiguous"), Trial::Layout::Broadcast),
                      .calls = std::clamp(json.value("calls", 1), 1, kMostCallsInARow),
                      .earlier_calls = json.value("earlier_calls", int64_t{0}),
                      .own_terms = json.value("own_terms", false),
                      .whole = json.value("whole", std::vector<Extents>{}),
                      .poison = json.at("poison"),
                      .seed = json.at("seed"),
                      .weight_seed = json.at("weight_seed")};
    return std::pair<Trial, std::string>(trial, json.at("inputs"));
  });
}

std::string to_json_text(const Timing& timing) {
  const auto interval = [](const Estimate& estimate) {
    return OrderedJson{{"median", estimate.median}, {"low", estimate.low}, {"high", estimate.high}};
  };
  OrderedJson baselines = OrderedJson::array();
  for (const Timing::Baseline& baseline : timing.baselines) {
    baselines.push_back({{"name", baseline.name},
                         {"microseconds", interval(baseline.microseconds)},
                         {"speedup", interval(baseline.speedup)},
                         {"result", name_of(baseline.standing)}});
  }
  return one_line({{"microseconds", interval(timing.microseconds)},
                   {"samples", timing.samples},
                   {"method", timing.in_graph ? "graph" : "calls"},
                   {"roofline_microseconds", timing.roofline_microseconds},
                   {"roofline_share", timing.roofline_microseconds / timing.microseconds.median},
                   {"peak_bytes", timing.peak_bytes},
                   {"joules", timing.joules},
                   {"baselines", baselines}});
}

}  // namespace warpsmith
