#pragma once

#include <string_view>

#include "compiler/schedule/statement.h"

namespace warpsmith::schedule {

/// One side of the text form. Each statement's syntax is written once against this, so what prints also parses.
class Syntax {
 public:
  virtual ~Syntax() = default;

  /// The names before the "=". An index variable also has the number of values that it takes.
  virtual void defines(Names& /*names*/) {}
  virtual void variable(const std::string& /*name*/, const Index& /*length*/) {}

  virtual void word(std::string_view /*text*/) {}
  /// A word that may be missing. The printer writes it if `present`; both sides return whether it is there.
  virtual bool optional(std::string_view text, bool present) = 0;
  virtual void name(std::string& name) = 0;
  /// One or more names, with commas between.
  virtual void names(Names& names) = 0;
  virtual void integer(int64_t& /*value*/) {}
  virtual void index(Index& index) = 0;
  virtual void dtype(DType& /*dtype*/) {}
  virtual void constant(DType /*dtype*/, Scalar& /*value*/) {}
  virtual void reducer(Reducer& /*reducer*/) {}
  virtual void block(Block& body) = 0;
};

/// The word that starts a statement, after any "name =".
std::string_view keyword_of(const Action& action);
/// An empty statement of the kind that `keyword` starts.
std::optional<Action> action_for(std::string_view keyword);
/// Walks over everything after the keyword.
void describe(Syntax& syntax, Action& action);
/// For a Syntax that only reads.
void describe(Syntax& syntax, const Action& action);

}  // namespace warpsmith::schedule
