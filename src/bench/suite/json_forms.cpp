// Every JSON form of this folder, in one file because the JSON library is slow to compile.
#include <cmath>

#include "bench/suite/json_forms.h"
#include "bench/suite/metrics.h"
#include "ir/support/error.h"
#include "ir/support/lexer.h"

namespace warpsmith {
namespace {

using Json = OrderedJson;

template <class T>
std::optional<T> field(const Json& json, const char* name) {
  const auto found = json.find(name);
  return found == json.end() || found->is_null() ? std::nullopt : std::optional(found->get<T>());
}

double positive(const Json& json) {
  const double value = json;
  if (!(value > 0 && std::isfinite(value))) fail("this is no result: {} is no time", value);
  return value;
}

void read_timing(const Json& timing, Record& record) {
  const Json& time = timing.at("microseconds");
  record.interval = {positive(time.at("median")), time.at("low"), time.at("high")};
  record.microseconds = record.interval.median;
  record.roofline_share = timing.at("roofline_share");
  for (const Json& baseline : timing.at("baselines")) {
    const Json& ratio = baseline.at("speedup");
    const Estimate speedup = {positive(ratio.at("median")), ratio.at("low"), ratio.at("high")};
    const std::string name = baseline.at("name");
    record.speedups.push_back({name == "torch.compile" ? "compile" : name,
                               positive(baseline.at("microseconds").at("median")), speedup.median,
                               standing_of(speedup)});
  }
}

Record::Outcome outcome_named(const std::string& name) {
  for (int n = 0; n <= static_cast<int>(Record::Outcome::Pending); ++n) {
    if (name_of(static_cast<Record::Outcome>(n)) == name) return static_cast<Record::Outcome>(n);
  }
  fail("this is no result: '{}' is no outcome", name);
}

Record read_record(const Json& json) {
  if (const int version = json.at("version"); version > Record::kVersion)
    fail<NewerRecord>("this result has version {}, and this warpsmith reads up to {}", version, Record::kVersion);
  const auto text = [&](const char* name) { return field<std::string>(json, name).value_or(""); };
  Record record{.problem = json.at("problem"),
                .candidate = json.at("candidate"),
                .key = json.at("key"),
                .group = text("group"),
                .weight = field<double>(json, "weight").value_or(1),
                .outcome = outcome_named(json.at("outcome")),
                .reason = text("reason"),
                .device = text("device"),
                .baselines = field<std::vector<std::string>>(json, "baselines").value_or(std::vector<std::string>{}),
                .tokens = field<int64_t>(json, "tokens"),
                .finished = text("finished"),
                .problem_text = text("problem_text"),
                .form = text("form"),
                .text = text("text"),
                .loose = field<bool>(json, "loose")};
  if (record.weight < 0) fail("this is no result: its weight is below zero");
  if (const auto limit = field<Json>(json, "roofline"))
    record.roofline = Roofline{limit->at("memory_microseconds"), limit->at("compute_microseconds")};
  for (const Json& plan : field<Json>(json, "raced").value_or(Json::array())) {
    record.raced.push_back(
        {plan.at("plan"), field<double>(plan, "microseconds"), field<double>(plan, "estimate"), plan.at("failure")});
  }
  if (const auto verdict = field<Json>(json, "verdict")) set_verdict(record, json_text(*verdict));
  return record;
}

Json metrics_json(const Metrics& metrics) {
  const auto keyed = [](const auto& pairs) {
    Json object = Json::object();
    for (const auto& [key, value] : pairs) object[fmt::format("{:g}", static_cast<double>(key))] = value;
    return object;
  };
  Json baselines = Json::object();
  for (const Metrics::Against& against : metrics.against) {
    baselines[against.baseline] = {{"problems", against.problems},
                                   {"faster", against.faster},
                                   {"tied", against.tied},
                                   {"slower", against.slower},
                                   {"fast_p", keyed(against.fast_p)},
                                   {"geometric_mean", nullable(against.geometric_mean)},
                                   {"geometric_mean_with_fallback", against.geometric_mean_with_fallback}};
  }
  return {{"problems", metrics.problems},
          {"samples", metrics.samples},
          {"outcomes", metrics.outcomes},
          {"correct", metrics.correct},
          {"quickly_checked", metrics.quickly_checked},
          {"loosely_correct", metrics.loosely_correct},
          {"only_loosely_correct", metrics.only_loosely_correct},
          {"loosely_untested", metrics.loosely_untested},
          {"pass_at_k", keyed(metrics.pass_at_k)},
          {"baselines", baselines},
          {"roofline_share", nullable(metrics.roofline_share)},
          {"own_share", nullable(metrics.own_share)},
          {"tokens", nullable(metrics.tokens)},
          {"tokens_per_success", nullable(metrics.tokens_per_success)}};
}

template <class Read>
void reading_result(Read read) {
  try {
    read();
  } catch (const Json::exception& error) {
    constexpr size_t kLongestCause = 200;
    const std::string_view cause = error.what();
    fail("this is no result: {}", cause.substr(cause.find(' ') + 1, kLongestCause));
  }
}

}  // namespace

Json provenance_json(const Record& record) {
  const Verdict verdict = record.verdict.value_or(Verdict{});
  return {{"source", record.source},
          {"candidate", record.candidate},
          {"proposer", record.proposer},
          {"device", record.device},
          {"domain", verdict.domain},
          {"simulated", verdict.simulated},
          {"seed", std::to_string(verdict.seed)},
          {"judged", record.finished}};
}

void set_verdict(Record& record, std::string_view verdict_json) {
  const Verdict& verdict = record.verdict.emplace(parse_verdict(verdict_json));
  record.outcome = outcome_named(std::string(name_of(verdict.outcome())));
  record.reason = verdict.reason();
  if (verdict.loose) record.loose = verdict.loose;
  if (!verdict.timing.empty()) reading_result([&] { read_timing(Json::parse(verdict.timing), record); });
}

Record parse_record(std::string_view line) {
  const auto limit_depth = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > kMaxNesting) fail("this is no result: it nests deeper than {}", kMaxNesting);
    return true;
  };
  Record record;
  reading_result([&] {
    const Json json = Json::parse(line, limit_depth);
    record = read_record(json);
    record.json = json_text(json);
  });
  return record;
}

std::string to_json_text(const Summary& summary) {
  Json json = {{"version", Record::kVersion}};
  json.update(metrics_json(summary.all));
  json["devices"] = summary.devices;
  json["degenerate"] = summary.degenerate;
  json["without_degenerate"] = summary.without_degenerate ? metrics_json(*summary.without_degenerate) : Json();
  json["groups"] = Json::object();
  for (const auto& [name, metrics] : summary.groups) json["groups"][name] = metrics_json(metrics);
  return json_text(json);
}

}  // namespace warpsmith
