// Every JSON form of this folder, in one file because the JSON library is slow to compile.
#include <cmath>

#include "bench/suite/metrics.h"
#include "ir/support/json.h"

namespace warpsmith {
namespace {

template <class T>
std::optional<T> field(const OrderedJson& json, const char* name) {
  return json.contains(name) ? json[name].template get<std::optional<T>>() : std::nullopt;
}

double positive(const OrderedJson& json) {
  const double value = json;
  if (!(value > 0 && std::isfinite(value))) fail("this is no result: {} is no time", value);
  return value;
}

void read_timing(const OrderedJson& timing, Record& record) {
  const OrderedJson& time = timing.at("microseconds");
  record.interval = {positive(time.at("median")), time.at("low"), time.at("high")};
  record.microseconds = record.interval.median;
  record.roofline_share = timing.at("roofline_share");
  for (const OrderedJson& baseline : timing.at("baselines")) {
    const OrderedJson& ratio = baseline.at("speedup");
    const Estimate speedup = {positive(ratio.at("median")), ratio.at("low"), ratio.at("high")};
    const std::string name = baseline.at("name");
    record.speedups.push_back({name == "torch.compile" ? "compile" : name,
                               positive(baseline.at("microseconds").at("median")), speedup.median,
                               standing_of(speedup)});
  }
}

Record::Outcome outcome_named(const std::string& name) {
  return enumerator_named(name, Record::Outcome::Pending, "is no outcome of a result");
}

Record read_record(const OrderedJson& json) {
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
  if (const auto limit = field<OrderedJson>(json, "roofline"))
    record.roofline = Roofline{limit->at("memory_microseconds"), limit->at("compute_microseconds")};
  for (const OrderedJson& plan : field<OrderedJson>(json, "raced").value_or(OrderedJson::array())) {
    record.raced.push_back(
        {plan.at("plan"), field<double>(plan, "microseconds"), field<double>(plan, "estimate"), plan.at("failure")});
  }
  if (const auto verdict = field<OrderedJson>(json, "verdict")) set_verdict(record, one_line(*verdict));
  return record;
}

OrderedJson metrics_json(const Metrics& metrics) {
  const auto keyed = [](const auto& pairs) {
    OrderedJson object = OrderedJson::object();
    for (const auto& [key, value] : pairs) object[fmt::format("{:g}", static_cast<double>(key))] = value;
    return object;
  };
  OrderedJson json;
  WARPSMITH_JSON_ADD(json, metrics, problems, samples, outcomes, correct, quickly_checked, loosely_correct,
                     only_loosely_correct, loosely_untested);
  json["pass_at_k"] = keyed(metrics.pass_at_k);
  json["baselines"] = OrderedJson::object();
  for (const Metrics::Against& against : metrics.against) {
    OrderedJson& baseline = json["baselines"][against.baseline];
    WARPSMITH_JSON_ADD(baseline, against, problems, faster, tied, slower);
    baseline["fast_p"] = keyed(against.fast_p);
    WARPSMITH_JSON_ADD(baseline, against, geometric_mean, geometric_mean_with_fallback);
  }
  WARPSMITH_JSON_ADD(json, metrics, roofline_share, own_share, tokens, tokens_per_success);
  return json;
}

}  // namespace

void set_verdict(Record& record, std::string_view verdict_json) {
  const Verdict& verdict = record.verdict.emplace(parse_verdict(verdict_json));
  record.outcome = outcome_named(std::string(name_of(verdict.outcome())));
  record.reason = verdict.reason();
  if (verdict.loose) record.loose = verdict.loose;
  if (!verdict.timing.empty())
    reading_json("this is no result", [&] { read_timing(OrderedJson::parse(verdict.timing), record); });
}

Record parse_record(std::string_view line) {
  return reading_json("this is no result", [&] {
    const auto json = parse_json<OrderedJson>(line);
    Record record = read_record(json);
    record.json = one_line(json);
    return record;
  });
}

std::string to_json_text(const Summary& summary) {
  OrderedJson json = {{"version", Record::kVersion}};
  json.update(metrics_json(summary.all));
  WARPSMITH_JSON_ADD(json, summary, devices, degenerate);
  json["without_degenerate"] = summary.without_degenerate ? metrics_json(*summary.without_degenerate) : OrderedJson();
  json["groups"] = OrderedJson::object();
  for (const auto& [name, metrics] : summary.groups) json["groups"][name] = metrics_json(metrics);
  return one_line(json);
}

}  // namespace warpsmith
