#pragma once

#include <fmt/core.h>

#include <string>

#include "compiler/schedule/validate.h"

namespace warpsmith::codegen {

/// The CUDA text of one kernel as it grows, with the spelling of its values.
class Writer {
 public:
  Writer(const schedule::Kernel& kernel, const schedule::Facts& facts) : kernel(kernel), facts(facts) {}

  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text += std::string(2 * depth_, ' ') + fmt::format(format, std::forward<Args>(args)...) + "\n";
  }
  /// `head` is followed by a brace, which `close` ends.
  void open(std::string_view head);
  void close(std::string_view after = "");

  /// Writes `body` inside unrolled loops over `axes`. The loop along a vector's axis steps by its width.
  void unrolled(const Axes& axes, const std::function<void()>& body, const schedule::Vector& vector = {});

  /// Declares an array for a value's tile.
  void declare_tile(const std::string& name);
  /// Declares a tile that is held as it lies in memory.
  void declare_packed(const std::string& name);
  /// Marks a value as a plain variable in the loop that is being written.
  void keep_scalar(const std::string& name) { scalars_[name] = true; }

  /// A value, or a looked-up index, at the current point of the register axes, except for those that are `moved`.
  std::string value(const std::string& name, const Bindings& moved = {}) const;
  /// The vector that holds that value, for a packed one.
  std::string packed(const std::string& name, const Bindings& moved = {}) const;
  /// The word with that 16-bit value and the next along a register axis.
  std::string pair(const std::string& name, const std::string& axis, Bindings moved = {}) const;
  std::string state(const std::string& name) const;
  std::string index(const Index& index) const;
  std::string element(const schedule::Element& place) const;
  std::string address(const schedule::Element& place) const { return "&" + element(place); }
  /// "if (guard) ", or nothing where it always holds.
  std::string when(const Index& guard) const;

  const schedule::Symbol& symbol(const std::string& name) const { return facts.symbols.at(name); }

  const schedule::Kernel& kernel;
  const schedule::Facts& facts;
  std::string text;
  std::string helpers;  // functions that go before the kernel

 private:
  int depth_ = 0;
  std::map<std::string, bool> scalars_;
};

}  // namespace warpsmith::codegen
