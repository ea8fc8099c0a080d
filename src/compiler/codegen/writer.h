#pragma once

#include <fmt/core.h>

#include <set>
#include <string>

#include "compiler/codegen/generate.h"
#include "compiler/codegen/spelling.h"
#include "compiler/schedule/validate.h"

namespace warpsmith::codegen {

/// What a kernel tells its reader, beside its note.
struct Legend {
  ModelNames names;
  std::vector<std::string> tensors;  // a remark on each of the first parameters
};

/// The text of one kernel as it grows, with the names and subscripts of its values.
class Writer {
 public:
  Writer(const schedule::Kernel& kernel, const schedule::Facts& facts, const Spelling& spelling, ModelNames names)
      : kernel(kernel), facts(facts), spelling(spelling), model_names_(std::move(names)) {}

  /// The note without its last line, which is the plan.
  std::string summary();

 protected:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text += std::string(2 * depth_, ' ') + fmt::format(format, std::forward<Args>(args)...) + "\n";
  }
  /// `head` is followed by a brace, which `close` ends.
  void open(std::string_view head);
  void close(std::string_view after = "");
  /// Any text as lines of comment, with the model's names in it.
  void comment(std::string_view remark);

  /// Writes `body` inside unrolled loops over `axes`. The loop along a vector's axis steps by its width.
  void unrolled(const Axes& axes, const std::function<void()>& body, const schedule::Vector& vector = {});

  /// Declares an array for a value's tile.
  void declare_tile(const std::string& name);
  /// Declares a tile that is held as it lies in memory.
  void declare_packed(const std::string& name);

  /// What the code calls a name of the schedule.
  std::string named(const std::string& name) const;
  /// A value, or an index variable, at the current point of the register axes, except for those that are `moved`.
  std::string value(const std::string& name, const Bindings& moved = {}) const;
  /// The vector that holds that value, for a packed one.
  std::string packed(const std::string& name, const Bindings& moved = {}) const;
  std::string state(const std::string& name) const;
  std::string index(const Index& index) const;
  std::string condition(const Index& index) const;
  /// "if (guard) ", or nothing where it always holds.
  std::string when(const Index& guard) const { return guard.is(1) ? "" : "if (" + condition(guard) + ") "; }

  const schedule::Symbol& symbol(const std::string& name) const { return facts.symbols.at(name); }
  int64_t extent(const std::string& axis) const { return axis.empty() ? 1 : symbol(axis).extent; }
  std::string stored_type(const std::string& name) const { return std::string(spelling.type(symbol(name).dtype)); }

  const schedule::Kernel& kernel;
  const schedule::Facts& facts;
  const Spelling& spelling;
  std::string text;
  std::map<std::string, std::string> stand_ins;  // expressions for names that have no array: scalars, and constants
  mutable std::set<std::string> mentioned;       // by `named`

 private:
  std::string model_name(const std::string& name) const;

  int depth_ = 0;
  ModelNames model_names_;
  mutable std::map<std::string, std::string> renamed_;
  mutable std::set<std::string> new_names_;
};

}  // namespace warpsmith::codegen
