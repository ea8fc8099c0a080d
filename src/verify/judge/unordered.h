#pragma once

#include <memory>
#include <string>
#include <vector>

#include "verify/judge/arena.h"

namespace warpsmith {

/// Compares unordered outputs by giving each result of a reference the candidate's order. Every row keeps its place
/// from one result to the next, so a row that rounding alone adds or removes excuses no other.
class RowAlignment {
 public:
  /// It clears the padding of the outputs in `arena`.
  explicit RowAlignment(const Arena& arena);
  ~RowAlignment();

  /// The first result that it gives must be for the arena's own inputs.
  Reference aligned(Reference reference);
  /// The rows that only one side has, if `output` is unordered and there are any.
  std::string difference(int output) const;

 private:
  class Group;

  const Arena& arena_;
  std::vector<Group> groups_;
};

}  // namespace warpsmith
