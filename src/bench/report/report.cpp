#include "bench/report/report.h"

#include <algorithm>
#include <array>
#include <set>

#include "bench/suite/diff.h"
#include "ir/support/text.h"
#include "warpsmith/embedded.h"

namespace warpsmith {
namespace {

constexpr size_t kLongestCode = size_t{256} << 10;
constexpr size_t kContextLines = 3;
constexpr int kDeepestTree = 200;

std::string time_label(double microseconds) {
  return microseconds >= 1e4 ? fmt::format("{:.2f} ms", microseconds / 1e3) : fmt::format("{:.1f} µs", microseconds);
}

std::string outcome_label(const Record& record) {
  return fmt::format("<span class={0}>{0}</span>", name_of(record.outcome));
}

std::string collapsible(std::string_view heading, std::string_view body, bool open = false) {
  return fmt::format("<details{}><summary>{}</summary>{}</details>", open ? " open" : "", heading, body);
}

/// A browser drops a line end that follows the tag, so one is put there for it.
std::string code_block(std::string_view code) {
  const std::string rest =
      code.size() > kLongestCode ? fmt::format("\n… and {} more bytes", code.size() - kLongestCode) : "";
  return fmt::format("<pre class=code>\n{}{}</pre>", html_text(code.substr(0, kLongestCode)), rest);
}

std::string diff_block(std::string_view before, std::string_view after) {
  const std::vector<DiffLine> edit = diff_lines(before.substr(0, kLongestCode), after.substr(0, kLongestCode));
  std::string body;
  bool skipping = false;
  for (size_t n = 0; n < edit.size(); ++n) {
    const auto first = edit.begin() + static_cast<ptrdiff_t>(n - std::min(n, kContextLines));
    const auto last = edit.begin() + static_cast<ptrdiff_t>(std::min(n + kContextLines + 1, edit.size()));
    const bool shown = std::any_of(first, last, [](const DiffLine& near) { return near.mark != ' '; });
    if (!shown && !skipping) body += "<span class=quiet>⋯</span>\n";
    skipping = !shown;
    if (!shown) continue;
    const std::string text = fmt::format("{} {}", edit[n].mark, html_text(edit[n].text));
    body +=
        edit[n].mark == ' ' ? text + "\n" : fmt::format("<{0}>{1}</{0}>", edit[n].mark == '+' ? "ins" : "del", text);
  }
  return "<pre class=diff>" + body + "</pre>";
}

std::string summary_table(const std::vector<Record>& records) {
  const auto row = [](const auto& cells) {
    return fmt::format("<tr><th>{}<td>{}", html_text(cells.first), html_text(cells.second));
  };
  return "<table>" + join(rows_of(summarize(records)), "", row) + "</table>";
}

/// Each problem's best on each device. Empty if there is only one.
std::string device_table(const std::vector<Attempts>& problems) {
  std::set<std::string> devices;
  for (const Attempts& problem : problems) {
    for (const Record* record : problem.records) devices.insert(record->device);
  }
  devices.erase("");
  if (devices.size() < 2) return "";
  std::string table = "<tr><th>problem<th>" + join(devices, "<th>", html_text);
  for (size_t n = 0; n < problems.size(); ++n) {
    table += fmt::format("\n<tr><td><a href=\"#p{}\">{}</a>", n, html_text(problems[n].best().problem));
    for (const std::string& device : devices) {
      Attempts there = problems[n];
      std::erase_if(there.records, [&](const Record* record) { return record->device != device; });
      table += "<td>";
      if (there.records.empty()) continue;
      const Record& best = there.best();
      table += outcome_label(best) + (best.microseconds ? " " + time_label(*best.microseconds) : "");
    }
  }
  return "<div class=scroll><table>" + table + "</table></div>";
}

std::string gate_cell(const Record& record, const std::string& name) {
  if (!record.verdict) return "<td>";
  const auto gate = std::ranges::find(record.verdict->gates, name, &GateResult::name);
  if (gate == record.verdict->gates.end()) return "<td>";
  constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kLooks = {
      {{"passed", "✓"}, {"failed", "✗"}, {"quiet", "·"}, {"undecided", "?"}}};
  const auto [kind, sign] = kLooks.at(static_cast<size_t>(gate->status));
  return fmt::format("<td class={} title=\"{}\">{}", kind, html_text(gate->detail), sign);
}

std::string gate_matrix(const std::vector<Attempts>& problems) {
  std::vector<std::string> gates;
  for (const Attempts& problem : problems) {
    for (const Record* record : problem.records) {
      for (const GateResult& gate : record->verdict ? record->verdict->gates : std::vector<GateResult>{}) {
        if (std::ranges::count(gates, gate.name) == 0) gates.push_back(gate.name);
      }
    }
  }
  std::string table = "<tr><th>problem<th>candidate<th>outcome<th>loose";
  for (const std::string& gate : gates) table += "<th>" + html_text(gate);
  for (size_t n = 0; n < problems.size(); ++n) {
    for (const Record* record : problems[n].records) {
      table += fmt::format("\n<tr><td><a href=\"#p{}\">{}</a><td>{}<td>{}<td>{}", n, html_text(record->problem),
                           html_text(record->candidate), outcome_label(*record),
                           record->loose ? (*record->loose ? "✓" : "✗") : "");
      for (const std::string& gate : gates) table += gate_cell(*record, gate);
    }
  }
  return "<p class=quiet>✓ passed, ✗ failed, ? undecided, · not run; point at a cell for its detail. Loose is "
         "KernelBench's own test.</p><div class=scroll><table class=gates>" +
         table + "</table></div>";
}

std::string raced_table(const std::vector<Record::Raced>& plans) {
  const auto row = [](const Record::Raced& plan) {
    return fmt::format("<tr><td>{}<td>{}<td>{}", html_text(plan.plan),
                       plan.microseconds ? time_label(*plan.microseconds) : html_text(plan.failure),
                       plan.estimate ? time_label(*plan.estimate) : "");
  };
  return "<table><tr><th>plan<th>measured<th>estimated" + join(plans, "", row) + "</table>";
}

/// A problem's candidates, each under the one that it was made from.
class Tree {
 public:
  explicit Tree(const Attempts& problem) : problem_(problem) {}

  std::string html() {
    std::string items;
    for (const Record* record : problem_.records) {
      if (record->parent.empty()) items += node(*record, nullptr, 0);
    }
    // Those whose parent is missing, or lies too deep.
    for (const Record* record : problem_.records) items += node(*record, nullptr, 0);
    return "<ul class=tree>" + items + "</ul>";
  }

 private:
  std::string node(const Record& record, const Record* parent, int depth) {
    if (depth > kDeepestTree || !shown_.insert(&record).second) return "";
    std::string children;
    for (const Record* child : problem_.records) {
      if (!child->parent.empty() && child->parent == record.candidate) children += node(*child, &record, depth + 1);
    }
    return fmt::format("\n<li>{}{}", collapsible(heading(record), details(record, parent)),
                       children.empty() ? "" : "<ul>" + children + "</ul>");
  }

  std::string heading(const Record& record) const {
    std::vector<std::string> facts;
    if (record.microseconds) facts.push_back(time_label(*record.microseconds));
    for (const Record::Speedup& speedup : record.speedups)
      facts.push_back(fmt::format("{:.2f}x {}", speedup.ratio, speedup.baseline));
    for (const std::string& fact : {record.action, record.proposer, record.note}) {
      if (!fact.empty()) facts.push_back(fact);
    }
    if (const GateResult* gate = failed_gate(record)) facts.push_back("at " + gate->name);
    const bool wins = problem_.records.size() > 1 && record.microseconds && &record == &problem_.best();
    return fmt::format("{} {}{} <span class=quiet>{}</span>", html_text(record.candidate), outcome_label(record),
                       wins ? " <b>fastest</b>" : "", html_text(join(facts, " · ")));
  }

  std::string details(const Record& record, const Record* parent) const {
    std::string body;
    if (!record.reason.empty()) body += "<pre class=reason>" + html_text(record.reason) + "</pre>";
    if (record.verdict) {
      std::vector<std::string> notes = {record.verdict->device, record.verdict->simulated, record.verdict->domain};
      notes.insert(notes.end(), record.verdict->warnings.begin(), record.verdict->warnings.end());
      std::erase(notes, "");
      body += "<p class=quiet>" + join(notes, "<br>", html_text) + "</p>";
    }
    if (!record.raced.empty())
      body += collapsible(fmt::format("{} plans raced", record.raced.size()), raced_table(record.raced));
    const Record& base = parent != nullptr ? *parent : problem_.best();
    const bool has_diff = !record.text.empty() && base.form == record.form && !base.text.empty() &&
                          base.text != record.text && (parent != nullptr || base.accepted());
    if (has_diff)
      body += collapsible("changes from " + html_text(base.candidate), diff_block(base.text, record.text), true);
    if (!record.text.empty()) body += collapsible(html_text(record.form), code_block(record.text), !has_diff);
    return body;
  }

  const Attempts& problem_;
  std::set<const Record*> shown_;
};

std::string problem_sections(const std::vector<Attempts>& problems) {
  std::string sections;
  for (size_t n = 0; n < problems.size(); ++n) {
    const Record& best = problems[n].best();
    sections += fmt::format("\n<h3 id=p{}>{}{}</h3>", n, html_text(best.problem),
                            problems[n].degenerate() ? " <span class=quiet>degenerate</span>" : "");
    if (!best.problem_text.empty())
      sections += collapsible("<span class=quiet>the problem</span>", code_block(best.problem_text));
    sections += Tree(problems[n]).html();
  }
  return sections;
}

}  // namespace

std::string html_text(std::string_view text) {
  std::string escaped;
  for (const char character : text) {
    const auto code = static_cast<unsigned char>(character);
    if (std::string_view("&<>\"'").find(character) != std::string_view::npos) {
      escaped += fmt::format("&#{};", code);
    } else if (code < ' ' && character != '\n' && character != '\t' && character != '\r') {
      escaped += "\uFFFD";
    } else {
      escaped += character;
    }
  }
  return escaped;
}

std::string report_html(std::string_view title, const std::vector<Record>& records) {
  const std::vector<Attempts> problems = by_problem(records);
  std::vector<std::array<std::string, 3>> sections = {{"summary", "Summary", summary_table(records)},
                                                      {"roofline", "Roofline", roofline_plot(problems)},
                                                      {"speedups", "Speed-ups", speedup_plot(problems)},
                                                      {"gates", "Gates", gate_matrix(problems)},
                                                      {"code", "Search and code", problem_sections(problems)}};
  if (const std::string devices = device_table(problems); !devices.empty())
    sections.insert(sections.begin() + 1, {"devices", "Devices", devices});
  const auto link = [](const auto& section) { return fmt::format("<a href=\"#{}\">{}</a>", section[0], section[1]); };
  const auto whole = [](const auto& section) {
    return fmt::format("<section id={}><h2>{}</h2>{}</section>", section[0], section[1], section[2]);
  };
  return fmt::format(
      "<!doctype html>\n<html lang=en><meta charset=utf-8>\n"
      "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
      "<meta name=viewport content=\"width=device-width, initial-scale=1\">\n"
      "<title>{0}</title>\n<style>\n{1}</style>\n<h1>{0}</h1>\n<nav>{2}</nav>\n{3}\n</html>\n",
      html_text(title), embedded::report_style(), join(sections, " ", link), join(sections, "\n", whole));
}

}  // namespace warpsmith
