#include "apps/solve/files.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <unordered_map>

#include "apps/solve/problem.h"
#include "ir/support/error.h"
#include "ir/support/text.h"

namespace warpsmith::solve {
namespace {

constexpr int kCameraNumbers = 9;

struct RecordForm {
  std::string_view tag;
  int width;
  std::vector<std::string> sets;
  int quaternion = -1;  // where its numbers have one
};

const std::vector<RecordForm>& g2o_forms() {
  static const std::vector<RecordForm> kForms = {{"VERTEX_SE2", 3},
                                                 {"VERTEX_XY", 2},
                                                 {"VERTEX_SE3:QUAT", 7, {}, 3},
                                                 {"EDGE_SE2", 3 + 6, {"VERTEX_SE2", "VERTEX_SE2"}},
                                                 {"EDGE_SE2_XY", 2 + 3, {"VERTEX_SE2", "VERTEX_XY"}},
                                                 {"EDGE_SE3:QUAT", 7 + 21, {"VERTEX_SE3:QUAT", "VERTEX_SE3:QUAT"}, 3}};
  return kForms;
}

/// The words of each line that has any outside its comment.
class Lines {
 public:
  Lines(const std::string& name, std::string_view text) : name_(name), text_(text) {}

  bool next() {
    for (words.clear(); words.empty() && at_ < text_.size(); ++number) {
      const std::string_view whole = text_.substr(at_, text_.find('\n', at_) - at_);
      at_ += whole.size() + 1;
      const auto is_space = [](char c) { return c == ' ' || c == '\t' || c == '\r'; };
      const char* const end = std::ranges::find_if(whole, [](char c) { return c == '#' || c == '%'; });
      for (const char* first = whole.data(); (first = std::find_if_not(first, end, is_space)) != end;)
        first += words.emplace_back(first, std::find_if(first, end, is_space)).size();
    }
    return !words.empty();
  }

  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) const {
    fail("{}:{}: {}", name_, std::max<int64_t>(number, 1), fmt::format(message, std::forward<Args>(args)...));
  }

  template <class Number>
  Number parse(size_t place) const {
    const std::string_view word = words[place];
    Number value = 0;
    const auto [end, error] = std::from_chars(word.data() + (word.starts_with('+') ? 1 : 0), word.end(), value);
    if (error != std::errc() || end != word.end() || !std::isfinite(static_cast<double>(value)))
      refuse("'{}' is not a {} number", word.substr(0, 40), std::is_integral_v<Number> ? "whole" : "finite");
    return value;
  }

  size_t offset_of(const char* place) const { return place - text_.data(); }

  std::vector<std::string_view> words;
  int64_t number = 0;

 private:
  const std::string& name_;
  std::string_view text_;
  size_t at_ = 0;
};

const RecordForm& form_of(const Lines& lines) {
  const auto form = std::ranges::find(g2o_forms(), lines.words[0], &RecordForm::tag);
  if (form == g2o_forms().end()) {
    lines.refuse("'{}' is no record that is known here; those are {} and FIX", lines.words[0].substr(0, 40),
                 join(g2o_forms(), ", ", [](const RecordForm& each) { return std::string(each.tag); }));
  }
  const size_t wanted = std::max<size_t>(form->sets.size(), 1) + form->width;
  if (lines.words.size() - 1 != wanted)
    lines.refuse("{} takes {} numbers, and this line has {}", form->tag, wanted, lines.words.size() - 1);
  return *form;
}

}  // namespace

ProblemFile::ProblemFile(std::string name, std::string text) : name_(std::move(name)), text_(std::move(text)) {
  Lines lines(name_, text_);
  if (!lines.next()) fail("{} is empty", name_);
  std::isalpha(static_cast<unsigned char>(lines.words[0][0])) != 0 ? read_g2o() : read_bal();
}

void ProblemFile::read_bal() {
  Lines lines(name_, text_);
  lines.next();
  if (lines.words.size() != 3) lines.refuse("a BAL file starts with the numbers of cameras, points and observations");
  const std::array counts = {lines.parse<int64_t>(0), lines.parse<int64_t>(1), lines.parse<int64_t>(2)};
  if (std::ranges::min(counts) < 1 || std::max(counts[0], counts[1]) > kMostVariables || counts[2] > kMostFactors)
    lines.refuse("there may be 1 to {} cameras and points, and 1 to {} observations", kMostVariables, kMostFactors);

  Records& seen = records["observation"] = {2, {"camera", "point"}};
  for (int64_t n = 0; n < counts[2]; ++n) {
    if (!lines.next()) lines.refuse("the file ends after {} of its {} observations", n, counts[2]);
    if (lines.words.size() != 4)
      lines.refuse("observation {} of {} takes 4 numbers, and this line has {}", n + 1, counts[2], lines.words.size());
    for (size_t k = 0; k < 2; ++k) {
      const int64_t index = seen.indices.emplace_back(lines.parse<int64_t>(k));
      if (index < 0 || index >= counts.at(k))
        lines.refuse("there is no {} {}, but only {}", seen.sets[k], index, counts.at(k));
      seen.numbers.push_back(lines.parse<double>(2 + k));
    }
    seen.lines.push_back(lines.number);
  }

  Records& cameras = records["camera"] = {kCameraNumbers};
  Records& points = records["point"] = {3};
  const int64_t wanted = counts[0] * cameras.width + counts[1] * points.width;
  int64_t found = 0;
  while (lines.next()) {
    if (found == 0) parameters_ = lines.offset_of(lines.words[0].data());
    for (size_t k = 0; k < lines.words.size(); ++k, ++found) {
      if (found == wanted) lines.refuse("the file goes on after its {} cameras and {} points", counts[0], counts[1]);
      (found < counts[0] * cameras.width ? cameras : points).numbers.push_back(lines.parse<double>(k));
    }
  }
  if (found < wanted) lines.refuse("the file ends after {} of the {} numbers of its cameras and points", found, wanted);
}

void ProblemFile::read_g2o() {
  struct Vertex {
    std::string_view tag;
    int64_t record;
  };
  std::unordered_map<int64_t, Vertex> vertices;
  const auto add_vertex = [&](int64_t id, std::string_view tag, int64_t line) {
    Records& own = records[std::string(tag)];
    own.width = std::ranges::find(g2o_forms(), tag, &RecordForm::tag)->width;
    vertices[id] = {tag, std::ssize(own.indices)};
    own.indices.push_back(id);
    own.lines.push_back(line);
  };
  const auto add_numbers = [&](const Lines& lines, const RecordForm& form) {
    std::vector<double>& numbers = records[std::string(form.tag)].numbers;
    for (size_t k = lines.words.size() - form.width; k < lines.words.size(); ++k)
      numbers.push_back(lines.parse<double>(k));
    if (form.quaternion >= 0 &&
        std::ranges::count(std::span(numbers).last(form.width).subspan(form.quaternion, 4), 0) == 4)
      lines.refuse("its quaternion is all zeros");
  };
  for (Lines lines(name_, text_); lines.next();) {
    if (lines.words[0] == "FIX" || !form_of(lines).sets.empty()) continue;
    const RecordForm& form = form_of(lines);
    const auto id = lines.parse<int64_t>(1);
    if (vertices.contains(id)) lines.refuse("vertex {} is listed twice", id);
    add_vertex(id, form.tag, lines.number);
    add_numbers(lines, form);
    places_.push_back({lines.offset_of(lines.words[2].data()), lines.offset_of(lines.words.back().end()), form.tag,
                       vertices[id].record});
  }
  lists_vertices = !vertices.empty();

  const auto find = [&](const Lines& lines, size_t place) {
    const auto vertex = vertices.find(lines.parse<int64_t>(place));
    if (vertex == vertices.end()) lines.refuse("there is no vertex {}", lines.words[place]);
    return vertex->second;
  };
  Lines edges(name_, text_);
  while (edges.next()) {
    if (edges.words[0] == "FIX" || form_of(edges).sets.empty()) continue;
    const RecordForm& form = form_of(edges);
    Records& own = records.try_emplace(std::string(form.tag), Records{form.width, form.sets}).first->second;
    for (size_t k = 0; k < form.sets.size(); ++k) {
      const auto id = edges.parse<int64_t>(k + 1);
      if (!lists_vertices && form.sets[0] == form.sets[1] && !vertices.contains(id))
        add_vertex(id, form.sets[k], edges.number);
      const auto [tag, record] = find(edges, k + 1);
      if (tag != form.sets[k]) edges.refuse("vertex {} is a {}, where {} needs a {}", id, tag, form.tag, form.sets[k]);
      own.indices.push_back(record);
    }
    add_numbers(edges, form);
    own.lines.push_back(edges.number);
  }
  if (std::ranges::all_of(records, [](const auto& each) { return each.second.sets.empty(); }))
    edges.refuse("the file ends before its first edge");
  for (Lines lines(name_, text_); lines.next();) {
    for (size_t k = 1; lines.words[0] == "FIX" && k < lines.words.size(); ++k)
      records[std::string(find(lines, k).tag)].fixed.push_back(find(lines, k).record);
  }
}

std::string ProblemFile::with_values(const std::map<std::string, std::vector<double>>& values) const {
  if (is_bal()) {
    return fmt::format("{}{}\n{}\n", std::string_view(text_).substr(0, parameters_),
                       fmt::join(values.at("camera"), "\n"), fmt::join(values.at("point"), "\n"));
  }
  const auto numbers_of = [&](const std::string& tag, int64_t record) {
    const int width = records.at(tag).width;
    return join(std::span(values.at(tag)).subspan(record * width, width), " ");
  };
  std::string text;
  for (const auto& [tag, own] : records) {
    for (int64_t n = 0; !lists_vertices && own.sets.empty() && n < std::ssize(own.indices); ++n)
      text += fmt::format("{} {} {}\n", tag, own.indices[n], numbers_of(tag, n));
  }
  size_t copied = 0;
  for (const auto& [first, end, tag, record] : places_) {
    text.append(text_, copied, first - copied).append(numbers_of(std::string(tag), record));
    copied = end;
  }
  return text.append(text_, copied);
}

}  // namespace warpsmith::solve
