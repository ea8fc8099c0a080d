#include "agents/dataset/dataset.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <set>

#include "bench/suite/diff.h"
#include "ir/support/json.h"
#include "runtime/device/cache.h"

namespace warpsmith {
namespace {

/// Less alike than this, the right kernel is a rewrite and teaches no repair.
constexpr double kLeastSimilarity = 0.5;
constexpr double kLeastSpeedRatio = 1.05;
constexpr int kMostAncestors = 64;

/// In Python an indent has meaning, so only blank lines and the spaces at the ends of lines go.
std::string respaced(std::string_view text, bool keeps_indents) {
  std::string result;
  std::string gap;
  for (const char character : text) {
    if (std::isspace(static_cast<unsigned char>(character)) != 0) {
      gap = character == '\n' ? "\n" : keeps_indents ? gap + character : gap.empty() ? " " : gap;
      continue;
    }
    if (!result.empty()) result += gap;
    gap.clear();
    result += character;
  }
  return result;
}

/// The words of a problem outside its comments and strings.
std::string vocabulary(std::string_view text) {
  std::set<std::string_view> words;
  const auto is_word = [](char character) { return std::isalnum(static_cast<unsigned char>(character)) != 0; };
  while (!text.empty()) {
    size_t length = std::find_if_not(text.begin(), text.end(), is_word) - text.begin();
    if (length > 0 && std::isalpha(static_cast<unsigned char>(text[0])) != 0) words.insert(text.substr(0, length));
    if (text[0] == '#') length = text.find('\n');
    if (text[0] == '"' || text[0] == '\'') {
      const std::string_view quote = text.substr(0, text.starts_with(std::string(3, text[0])) ? 3 : 1);
      length = std::min(text.find(quote, quote.size()), text.size()) + quote.size();
    }
    text.remove_prefix(std::clamp<size_t>(length, 1, text.size()));
  }
  std::string joined;
  for (const std::string_view word : words) joined.append(word) += ' ';
  return joined;
}

bool is_verified(const Record& record) {
  return record.accepted() && record.verdict && record.verdict->level == "full" &&
         record.verdict->tolerance_scale <= 1 && record.own_share() >= 0.5;
}

/// Code as a model's answer.
std::string fenced(std::string_view code, std::string_view form) {
  return fmt::format("```{}\n{}{}```", form, code, code.ends_with('\n') ? "" : "\n");
}

/// Where a result came from.
OrderedJson provenance_json(const Record& record) {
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

/// The rows of one problem.
class Miner {
 public:
  Miner(const std::string& key, const std::vector<const Record*>& records, const DatasetOptions& options,
        std::vector<DatasetRow>& rows)
      : key_(key), records_(records), rows_(rows) {
    const std::string draw = digest(fmt::format("{} {}", options.seed, vocabulary(records[0]->problem_text)));
    test_ = static_cast<double>(std::stoul(draw.substr(0, 8), nullptr, 16)) < options.test_share * 0x1p32;
    for (const Record* record : records) {
      codes_[record] = digest(respaced(record->text, record->form == "python"));
      if (record->outcome == Record::Outcome::Rejected) rejected_.try_emplace(codes_[record], record);
    }
    for (const Record* record : records) {
      if (!is_verified(*record) || rejected_.contains(codes_[record])) continue;
      const Record*& kept = verified_[codes_[record]];
      if (kept == nullptr || (record->microseconds && !kept->microseconds)) kept = record;
    }
  }

  void run() {
    for (const auto& [code, record] : verified_) add(DatasetRow::Kind::Kernel, record, nullptr);
    add_repairs();
    add_preferences();
  }

 private:
  void add(DatasetRow::Kind kind, const Record* good, const Record* bad) {
    const std::string id =
        digest(fmt::format("{} {} {} {}", name_of(kind), key_, codes_[good], bad ? codes_[bad] : "")).substr(0, 16);
    if (ids_.insert(id).second) rows_.push_back({kind, test_, id, good, bad, bad && descends(good, bad)});
  }

  const Record* parent_of(const Record* child) const {
    const auto found = std::ranges::find_if(records_, [&](const Record* record) {
      return !child->parent.empty() && record->problem == child->problem && record->candidate == child->parent;
    });
    return found == records_.end() ? nullptr : *found;
  }

  bool descends(const Record* record, const Record* ancestor) const {
    for (int step = 0; step < kMostAncestors && record != nullptr && record != ancestor; ++step)
      record = parent_of(record);
    return record == ancestor;
  }

  void add_repairs() {
    std::set<std::string> fixed;
    for (const Record* record : records_) {
      if (!is_verified(*record) || !verified_.contains(codes_[record])) continue;
      const Record* failed = parent_of(record);
      for (int step = 0; step < kMostAncestors && failed && failed->outcome == Record::Outcome::Rejected; ++step) {
        add(DatasetRow::Kind::Repair, record, failed);
        fixed.insert(codes_[failed]);
        failed = parent_of(failed);
      }
    }
    for (const auto& [code, failed] : rejected_) {
      if (fixed.contains(code)) continue;
      const Record* nearest = nullptr;
      double most = kLeastSimilarity;
      for (const auto& [other, record] : verified_) {
        const double alike = record->form == failed->form ? similarity(failed->text, record->text) : 0;
        if (alike >= most) std::tie(nearest, most) = std::pair(record, alike);
      }
      if (nearest != nullptr) add(DatasetRow::Kind::Repair, nearest, failed);
    }
  }

  /// Each against the fastest in its form on its card, if their intervals are clear of each other.
  void add_preferences() {
    std::map<std::pair<std::string, std::string>, std::vector<const Record*>> fields;
    for (const Record* record : records_) {
      if (record->microseconds && is_verified(*record) && verified_.contains(codes_[record]))
        fields[{record->device, record->form}].push_back(record);
    }
    for (const auto& [where, field] : fields) {
      const Record* fastest = *std::ranges::min_element(field, {}, &Record::microseconds);
      for (const Record* slower : field) {
        if (codes_[slower] != codes_[fastest] && slower->interval.low > fastest->interval.high &&
            *slower->microseconds >= kLeastSpeedRatio * *fastest->microseconds) {
          add(DatasetRow::Kind::Preference, fastest, slower);
        }
      }
    }
  }

  const std::string& key_;
  const std::vector<const Record*>& records_;
  std::vector<DatasetRow>& rows_;
  bool test_ = false;
  std::map<const Record*, std::string> codes_;
  std::map<std::string, const Record*> rejected_;
  std::map<std::string, const Record*> verified_;
  std::set<std::string> ids_;
};

}  // namespace

std::vector<DatasetRow> dataset_rows(const std::vector<Record>& records, const DatasetOptions& options) {
  if (!(options.test_share >= 0 && options.test_share <= 1))
    fail("the test split's share must be from 0 to 1, not {}", options.test_share);
  std::map<std::string, std::vector<const Record*>> problems;
  for (const Record& record : records) {
    if (!record.problem_text.empty() && !record.text.empty())
      problems[digest(respaced(record.problem_text, true))].push_back(&record);
  }
  std::vector<DatasetRow> rows;
  for (const auto& [key, members] : problems) Miner(key, members, options, rows).run();
  return rows;
}

std::string_view name_of(DatasetRow::Kind kind) {
  return std::array<std::string_view, 3>{"kernels", "repairs", "preferences"}.at(static_cast<size_t>(kind));
}

std::string kernel_prompt(std::string_view problem, std::string_view form) {
  constexpr std::string_view kLaunchLines =
      ", with a line `// launch: NAME<<<GRID, BLOCK>>>(ARGUMENTS)` for each launch. The tensors are in0, in1, ..., "
      "out0, ... and the weights by name; T.size(d) and T.numel() give their sizes";
  const std::map<std::string_view, std::string> wanted = {
      {"cuda", fmt::format("CUDA device code{}", kLaunchLines)},
      {"ptx", fmt::format("PTX{}", kLaunchLines)},
      {"glsl",
       fmt::format("GLSL for Vulkan{}. The arguments are the members of a uniform block at binding 0", kLaunchLines)},
      {"python", "a Python file whose class ModelNew is called as Model is, and launches kernels of its own"},
      {"schedule", "a warpsmith schedule"}};
  if (!wanted.contains(form)) fail("the form is cuda, ptx, glsl, python or schedule, not '{}'", form);
  return fmt::format("{}\n\nWrite a fast GPU kernel for this problem. Answer with one code block of {}.",
                     fenced(problem, problem.starts_with("warpsmith graph") ? "graph" : "python"), wanted.at(form));
}

std::string repair_prompt(std::string_view feedback) {
  return fmt::format("The judge did not accept it: {}\n\nMend it, and answer with the whole code again.", feedback);
}

std::string to_json_text(const DatasetRow& row) {
  const Record& good = *row.good;
  const auto message = [](const char* role, const std::string& text) {
    return OrderedJson{{"role", role}, {"content", text}};
  };
  const auto answer = [&](const Record& record) { return message("assistant", fenced(record.text, record.form)); };
  OrderedJson json = {{"version", DatasetRow::kVersion},
                      {"id", row.id},
                      {"problem_name", good.problem},
                      {"problem", good.problem_text},
                      {"form", good.form},
                      {"code", good.text},
                      {"microseconds", good.microseconds},
                      {"provenance", provenance_json(good)},
                      {"prompt", OrderedJson::array({message("user", kernel_prompt(good.problem_text, good.form))})}};
  json[row.kind == DatasetRow::Kind::Preference ? "chosen" : "completion"] = OrderedJson::array({answer(good)});
  if (row.bad == nullptr) return one_line(json);
  json["other_code"] = row.bad->text;
  json["other_provenance"] = provenance_json(*row.bad);
  json["descends"] = row.descends;
  if (row.kind == DatasetRow::Kind::Repair) {
    json["feedback"] = row.bad->reason;
    json["prompt"].push_back(answer(*row.bad));
    json["prompt"].push_back(message("user", repair_prompt(row.bad->reason)));
  } else {
    json["other_microseconds"] = *row.bad->microseconds;
    json["rejected"] = OrderedJson::array({answer(*row.bad)});
  }
  return one_line(json);
}

}  // namespace warpsmith
