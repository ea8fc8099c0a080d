// The text of BAL and g2o files.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace warpsmith::solve {

/// A file's records by their tags. BAL's are "camera", "point" and "observation".
class ProblemFile {
 public:
  struct Records {
    int width = 0;                  // of a record's numbers
    std::vector<std::string> sets;  // the tags of the vertices that an edge joins; none for a vertex
    std::vector<double> numbers;
    std::vector<int64_t> indices;  // of those vertices among their records. A vertex of g2o has its id
    std::vector<int64_t> lines;
    std::vector<int64_t> fixed;  // vertices
  };

  /// An InputError that starts with the name and the line, unless the text is whole and well formed.
  ProblemFile(std::string name, std::string text);

  bool is_bal() const { return records.contains("camera"); }
  /// The text with these numbers for the vertices.
  std::string with_values(const std::map<std::string, std::vector<double>>& values) const;

  std::map<std::string, Records> records;
  /// If a g2o file lists only edges, their vertices are made up, and have no numbers.
  bool lists_vertices = true;

 private:
  void read_bal();
  void read_g2o();

  std::string name_;
  std::string text_;
  /// Where each vertex's numbers lie in the text.
  struct Place {
    size_t first;
    size_t end;
    std::string_view tag;
    int64_t record;
  };
  std::vector<Place> places_;
  size_t parameters_ = 0;  // where BAL's start
};

}  // namespace warpsmith::solve
