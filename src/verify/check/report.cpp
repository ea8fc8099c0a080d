#include <algorithm>

#include "ir/support/json.h"
#include "ir/support/ranges.h"
#include "ir/support/text.h"
#include "runtime/device/launch_lines.h"
#include "verify/check/check.h"

namespace warpsmith {
namespace {

constexpr size_t kMostInefficienciesShown = 5;

std::string counted(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : noun.ends_with("ch") ? "es" : "s");
}

std::string inefficiencies_text(std::string_view title, std::vector<sim::Inefficiency> all, std::string_view unit) {
  if (all.empty()) return fmt::format("  {}: none\n", title);
  std::ranges::stable_sort(all, std::greater{}, [](const sim::Inefficiency& one) { return one.actual - one.ideal; });
  std::string text = fmt::format("  {}:\n", title);
  for (size_t i = 0; i < std::min(all.size(), kMostInefficienciesShown); ++i) {
    const auto& [site, requests, actual, ideal] = all[i];
    text += fmt::format("    {}{}, PTX line {}: {} {} where {} would do\n",
                        site.line > 0 ? fmt::format("{}:{}: ", site.file, site.line) : "", site.instruction,
                        site.ptx_line, actual, unit, ideal);
  }
  if (all.size() > kMostInefficienciesShown)
    text += fmt::format("    and {} more\n", all.size() - kMostInefficienciesShown);
  return text;
}

std::string launch_text(const CheckReport::Launch& launch) {
  const sim::Report& report = launch.report;
  std::string text =
      fmt::format("{}<<<{}, {}>>>: {} of {}, {}{}\n", launch.kernel, dimensions_text(launch.grid),
                  dimensions_text(launch.block), report.blocks_run, counted(report.blocks_in_grid, "block"),
                  counted(report.thread_instructions, "thread-instruction"), report.finished ? "" : ", then stopped");
  text +=
      fmt::format("  ran: {}\n", join(report.instruction_classes, ", ", [](const auto& entry) { return entry.first; }));
  text += inefficiencies_text("bank conflicts", report.bank_conflicts, "wavefronts");
  text += inefficiencies_text("uncoalesced accesses", report.uncoalesced, "sectors");
  for (const sim::Finding& finding : report.findings) text += fmt::format("\n{}\n", sim::describe(finding));
  return text;
}

std::string summary_text(const CheckReport& report) {
  const size_t findings = report.count_findings();
  if (findings == 0 && !report.undecided.empty()) return "could not decide: " + report.undecided;
  std::string text = findings == 0 ? "no hazard found" : counted(findings, "hazard") + " found";
  const auto sampled = [](const CheckReport::Launch& launch) {
    return launch.report.finished && launch.report.blocks_run < launch.report.blocks_in_grid;
  };
  if (std::ranges::any_of(report.launches, sampled)) text += " in a sample of the blocks";
  if (report.launches_left > 0) text += fmt::format("; {} not checked", counted(report.launches_left, "launch"));
  return report.undecided.empty() ? text : text + ": " + report.undecided;
}

OrderedJson site_json(const sim::Site& site) {
  const auto unless_empty = [](const std::string& text) { return text.empty() ? OrderedJson() : OrderedJson(text); };
  return {{"instruction", site.instruction},
          {"ptx_line", site.ptx_line},
          {"file", site.line > 0 ? OrderedJson(site.file) : OrderedJson()},
          {"line", site.line > 0 ? OrderedJson(site.line) : OrderedJson()},
          {"inlined_from", unless_empty(site.inlined_from)}};
}

OrderedJson finding_json(const sim::Finding& finding) {
  OrderedJson json = {{"kind", sim::name_of(finding.kind)}, {"message", finding.message}, {"address", finding.address}};
  json["accesses"] = OrderedJson::array();
  for (const sim::Access& access : finding.accesses)
    WARPSMITH_JSON_ADD(json["accesses"].emplace_back(site_json(access.site)), access, action, block, thread);
  WARPSMITH_JSON_ADD(json, finding, advice, count);
  return json;
}

OrderedJson inefficiencies_json(const std::vector<sim::Inefficiency>& all) {
  OrderedJson list = OrderedJson::array();
  for (const sim::Inefficiency& each : all)
    WARPSMITH_JSON_ADD(list.emplace_back(site_json(each.site)), each, requests, actual, ideal);
  return list;
}

OrderedJson launch_json(const CheckReport::Launch& launch) {
  const sim::Report& report = launch.report;
  OrderedJson json;
  WARPSMITH_JSON_ADD(json, launch, kernel, grid, block);
  WARPSMITH_JSON_ADD(json, report, finished, blocks_run, thread_instructions);
  json["findings"] = transformed(report.findings, finding_json);
  json["instruction_classes"] = report.instruction_classes;
  json["bank_conflicts"] = inefficiencies_json(report.bank_conflicts);
  json["uncoalesced"] = inefficiencies_json(report.uncoalesced);
  return json;
}

}  // namespace

size_t CheckReport::count_findings() const {
  return sum_over(launches, [](const Launch& launch) { return launch.report.findings.size(); });
}

std::string_view CheckReport::outcome() const {
  return count_findings() > 0 ? "hazards" : undecided.empty() ? "clean" : "undecided";
}

std::string to_text(const CheckReport& report) {
  std::string text;
  for (const CheckReport::Launch& launch : report.launches) text += launch_text(launch) + "\n";
  return fmt::format("{}{}: {}", text, report.name, summary_text(report));
}

std::string to_json_text(const CheckReport& report) {
  const OrderedJson launches = transformed(report.launches, launch_json);
  const OrderedJson all = {{"version", CheckReport::kVersion},      {"name", report.name},
                           {"outcome", report.outcome()},           {"summary", summary_text(report)},
                           {"launches_left", report.launches_left}, {"launches", launches}};
  return all.dump(-1, ' ', true, OrderedJson::error_handler_t::replace);
}

}  // namespace warpsmith
