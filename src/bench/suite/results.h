#pragma once

#include <map>
#include <string>
#include <vector>

#include "bench/suite/record.h"
#include "ir/support/system.h"

namespace warpsmith {

/// A results file: JSON Lines, only ever appended to. The last line for a problem and a candidate is the one that
/// counts. A damaged line is skipped with a warning, so that its job is run again.
class Results {
 public:
  enum class Mode : uint8_t {
    Read,
    Append,  // creates the file, cuts off a line that a kill tore, and keeps other writers out
  };

  /// An InputError if the file holds something else, or is from a later version.
  Results(std::string path, Mode mode);

  /// The lines are on disk when it returns. If they can't all be, none is, and it is Undecided.
  std::vector<Record> add(const std::vector<std::string>& lines);

  const Record* find(const std::string& problem, const std::string& candidate) const;
  /// In the order of their first lines.
  std::vector<Record> records() const;
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  void load(Mode mode);
  void keep(Record record);
  void append(std::string_view text);

  std::string path_;
  Descriptor file_;
  std::vector<Record> records_;
  std::map<std::pair<std::string, std::string>, size_t> places_;
  std::vector<std::string> warnings_;
};

}  // namespace warpsmith
