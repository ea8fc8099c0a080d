#pragma once

#include <string>
#include <vector>

#include "compiler/executable/executable.h"
#include "ir/support/lexer.h"
#include "ir/support/target.h"

namespace warpsmith {

/// The `launch:`, `requires:`, `scratch:` and `layout:` comments of a candidate; see docs/judge/launch-lines.md. Every
/// error is an InputError that starts with "name:line:column: ".
class LaunchLines {
 public:
  /// Finds the lines that start with `comment`. Their meaning is checked when they meet tensors.
  explicit LaunchLines(Executable::Source source, std::string_view comment = "//");

  /// The conditions of the `requires:` lines, as written.
  std::vector<std::string> requirements() const;
  /// Whether the tensors meet every one.
  bool admits(const std::vector<TensorSpec>& inputs, const std::vector<TensorSpec>& outputs) const;

  /// Whether a launch is told a stride of this input, which may then have any.
  bool takes_strides(const std::vector<TensorSpec>& inputs, const std::vector<TensorSpec>& outputs, size_t input) const;
  /// Gives each tensor the strides of its `layout:` line; without one it becomes contiguous, unless it takes strides
  /// or is the new value of an input, whose strides it gets.
  void lay_out(std::vector<TensorSpec>& inputs, std::vector<TensorSpec>& outputs) const;

  /// The launches for these tensors, as they lie. A kernel that is checked alone has none but its own buffers.
  Executable bind(std::vector<TensorSpec> inputs = {}, std::vector<TensorSpec> outputs = {},
                  const Target& target = {}) const;

  struct Line {
    enum class Kind : uint8_t { Launch, Requires, Scratch, Layout };
    Kind kind;
    std::string text;  // after the colon
    Position start;
  };

 private:
  Executable::Source source_;
  std::vector<Line> lines_;
};

/// A `.ptx` name makes it PTX; a `.comp` or `.glsl` name or a `#version` line makes it GLSL; any other is CUDA.
Executable::Source source_named(std::string name, std::string text);

/// The comment lines that make a file with all of `executable`'s kernels a candidate for exactly its tensors.
std::string launch_lines_of(const Executable& executable);

/// The text of a file with all of its kernels. Each of several shaders is under its macro.
std::string whole_source(const Executable& executable);

/// A grid or a block as a launch line has it.
std::string dimensions_text(const std::array<uint32_t, 3>& sizes);

}  // namespace warpsmith
