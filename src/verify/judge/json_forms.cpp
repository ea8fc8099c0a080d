// Every JSON form of the judge, in one file because the JSON library is slow to compile.
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "ir/support/error.h"
#include "ir/support/lexer.h"
#include "verify/judge/timing.h"
#include "verify/judge/trial.h"
#include "verify/judge/verdict.h"

namespace warpsmith {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kMostCallsInARow = 100;

/// A candidate's messages may be any bytes.
std::string json_text(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

template <class Read>
auto read_json(std::string_view text, std::string_view what, int newest, Read read) {
  const auto limit_depth = [&](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > kMaxNesting) fail("this is no {}: it nests deeper than {}", what, kMaxNesting);
    return true;
  };
  if (text.size() > kMaxTextBytes) fail("this is no {}: it is larger than {} bytes", what, kMaxTextBytes);
  try {
    const Json json = Json::parse(text, limit_depth);
    const int version = json.at("version");
    if (version > newest) fail("this {} has version {}, and this warpsmith reads up to {}", what, version, newest);
    return read(json);
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    fail("this is no {}: {}", what, cause.substr(cause.find(' ') + 1));
  }
}

/// The enumerator, up to `last`, that has this name.
template <class Enum>
Enum named(const std::string& name, Enum last) {
  for (int i = 0; i <= static_cast<int>(last); ++i) {
    if (name_of(static_cast<Enum>(i)) == name) return static_cast<Enum>(i);
  }
  fail("'{}' has no meaning in a verdict", name);
}

Json nested(const std::string& json) { return json.empty() ? Json() : Json::parse(json); }
std::string flattened(const Json& json) { return json.is_null() ? "" : json_text(json); }

GateResult read_gate(const Json& json) {
  GateResult gate{json.at("name"), named(json.at("status"), GateResult::Status::Undecided), json.at("detail")};
  if (!json.at("error").is_null()) gate.error = json.at("error").get<double>();
  gate.counterexample = flattened(json.at("counterexample"));
  return gate;
}

}  // namespace

std::string to_json_text(const Verdict& verdict) {
  Json gates = Json::array();
  for (const GateResult& gate : verdict.gates) {
    gates.push_back({{"name", gate.name},
                     {"status", name_of(gate.status)},
                     {"detail", gate.detail},
                     {"error", gate.error && std::isfinite(*gate.error) ? Json(*gate.error) : Json()},
                     {"counterexample", nested(gate.counterexample)}});
  }
  return json_text({{"version", Verdict::kVersion},
                    {"outcome", name_of(verdict.outcome())},
                    {"reason", verdict.reason()},
                    {"problem", verdict.problem},
                    {"candidate", verdict.candidate},
                    {"level", verdict.level},
                    {"device", verdict.device},
                    {"domain", verdict.domain},
                    {"simulated", verdict.simulated},
                    {"seed", verdict.seed},
                    {"tolerance_scale", verdict.tolerance_scale},
                    {"gates", gates},
                    {"warnings", verdict.warnings},
                    {"loose", verdict.loose ? Json(*verdict.loose) : Json()},
                    {"timing", nested(verdict.timing)}});
}

Verdict parse_verdict(std::string_view text) {
  return read_json(text, "verdict", Verdict::kVersion, [](const Json& json) {
    Verdict verdict{json.at("problem"), json.at("candidate"), json.at("level"), json.at("device"),
                    json.at("domain"),  json.at("simulated"), json.at("seed"),  json.at("tolerance_scale")};
    for (const Json& gate : json.at("gates")) verdict.gates.push_back(read_gate(gate));
    for (const Json& warning : json.at("warnings")) verdict.warnings.push_back(warning);
    if (!json.at("loose").is_null()) verdict.loose = json.at("loose").get<bool>();
    verdict.timing = flattened(json.at("timing"));
    return verdict;
  });
}

std::string to_json_text(const Trial& trial, const std::string& inputs_digest) {
  return json_text({{"version", Trial::kVersion},
                    {"shapes", trial.shapes},
                    {"pattern", name_of(trial.pattern)},
                    {"focus", trial.focus},
                    {"axes", {trial.axes.first, trial.axes.last}},
                    {"layout", name_of(trial.layout)},
                    {"backward", trial.backward},
                    {"gradient_layout", name_of(trial.gradient_layout)},
                    {"calls", trial.calls},
                    {"earlier_calls", trial.earlier_calls},
                    {"own_terms", trial.own_terms},
                    {"whole", trial.whole},
                    {"poison", trial.poison},
                    {"seed", trial.seed},
                    {"weight_seed", trial.weight_seed},
                    {"inputs", inputs_digest}});
}

std::pair<Trial, std::string> parse_trial(std::string_view text) {
  return read_json(text, "counterexample", Trial::kVersion, [](const Json& json) {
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
    return Json{{"median", estimate.median}, {"low", estimate.low}, {"high", estimate.high}};
  };
  const auto optional = [](const std::optional<double>& value) { return value ? Json(*value) : Json(); };
  Json baselines = Json::array();
  for (const Timing::Baseline& baseline : timing.baselines) {
    baselines.push_back({{"name", baseline.name},
                         {"microseconds", interval(baseline.microseconds)},
                         {"speedup", interval(baseline.speedup)},
                         {"result", name_of(baseline.standing)}});
  }
  return json_text({{"microseconds", interval(timing.microseconds)},
                    {"samples", timing.samples},
                    {"method", timing.in_graph ? "graph" : "calls"},
                    {"roofline_microseconds", timing.roofline_microseconds},
                    {"roofline_share", timing.roofline_microseconds / timing.microseconds.median},
                    {"peak_bytes", timing.peak_bytes},
                    {"joules", optional(timing.joules)},
                    {"baselines", baselines}});
}

}  // namespace warpsmith
