#pragma once

#include <vector>

#include "apps/sparse/profile.h"
#include "compiler/strategy/ragged/layout.h"
#include "ir/support/target.h"

namespace warpsmith::sparse {

using strategy::ragged::Bin;
using strategy::ragged::Form;
using strategy::ragged::Layout;
using strategy::ragged::Mapping;

/// A ragged region whose rows are those of a known structure.
struct Job {
  const Structure& structure;
  const Form& form;
  /// The region's tensor for each of the structure's index arrays, and for the values; -1 for one that it doesn't read.
  std::vector<int> indices;
  int values = -1;

  /// Whether it touches anything else at an entry's own place, and so needs the entry's number.
  bool needs_entries() const;
};

/// How the entries are stored.
struct Format {
  enum class Kind : uint8_t { InPlace, MergePath, Slices, Diagonals, TensorBlocks };
  Kind kind = Kind::InPlace;
  int64_t block_rows = 1;
  int64_t block_columns = 1;
  int64_t run = 1;
  int64_t window = 0;       // rows among which the longer go first; 0 to keep their order
  int64_t patience = 0;     // the most slots of a row for one lane. A longer row gets more lanes, or is cut
  bool uniform = false;     // every slice has as many steps as the longest
  bool narrow = false;      // indices have 8 or 16 bits where a slice's range allows
  bool clustered = false;   // a block takes rows that share columns, wherever they lie
  bool renumbered = false;  // the columns that have most entries come first

  /// The slots of one piece of a cut row. A row of less than two pieces stays whole.
  int64_t piece(const Mapping& mapping) const;
  Parameters parameters() const;
};

struct Choice {
  Format format;
  Mapping mapping;

  Parameters parameters(const Form& form) const { return format.parameters().add(mapping.parameters(form)); }
};

/// Every choice that is legal and could be good, in no order. There is always one.
std::vector<Choice> choices_for(const Job& job, const Target& target);

/// Choices with the prior's microseconds, the least first.
using Ranked = std::vector<std::pair<Choice, double>>;

/// The microseconds of each choice; infinite for one that can't be run.
using TimeChoices = std::function<std::vector<double>(std::span<const Choice>)>;

/// Times about `plans` choices in two heats: the prior's best of each family, and then the winner with one detail
/// changed. `explored` more, drawn at random, join the first heat. Nothing if none can be run.
std::optional<Choice> fastest_choice(const Ranked& ranked, int plans, int explored, const TimeChoices& time);

}  // namespace warpsmith::sparse
