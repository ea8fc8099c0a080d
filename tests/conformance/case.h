#pragma once

#include <fmt/core.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "conformance/values.h"
#include "runtime/device/device.h"

namespace warpsmith::conformance {

/// The error that the manual states for an instruction. The largest of the three applies.
struct Tolerance {
  double ulps = 0;
  double relative = 0;
  double absolute = 0;

  bool exact() const { return ulps == 0 && relative == 0 && absolute == 0; }
};

/// One kernel in PTX, with its input. The body has these at hand:
///   %in, %out   the two buffers              %t      the thread's index in the grid
///   %tile       shared memory's address      %lane   its index in the block
///   %barrier    room for two mbarriers       %map    the tensor map's address
///   %h0-3, %r0-15, %d0-7, %p0-3              free registers of 16, 32 and 64 bits, and predicates
struct Case {
  std::string name;
  std::string body;
  std::function<std::string(Random&)> input;
  int output_bytes = 0;
  std::string result = "b32";  // the type of the output's elements; all NaNs of a float type are equal
  Tolerance tolerance;
  int threads = 128;
  int blocks = 1;
  std::string attributes;  // of the kernel
  int shared_bytes = 16;
  std::string functions;
  std::vector<Executable::TensorMap> maps;  // at most one

  std::string entry(std::string_view kernel) const;
  std::string input_bytes() const;
  /// Changes with anything that could change the output.
  uint64_t fingerprint() const;
  std::string run(Device& device) const;
};

using Cases = std::vector<Case>;

constexpr std::string_view kModuleHead = ".version 8.7\n.target sm_90a\n.address_size 64\n";

/// Adds a case for each opcode of `pattern` and each of `types`, in which every thread makes `d` of its `a`, `b`, `c`
/// and `e`. `signature` has the type of the result and then the kinds of the operands (see `operand_values`), with "T"
/// for the type. In `body`, $0 is the opcode and $1 the type; %slot and %cell are the thread's own global and shared
/// memory. Without a body, the opcode is applied to the operands.
void add_lanewise(Cases& cases, std::string_view pattern, std::string_view types, std::string_view signature,
                  std::string_view body = "", Tolerance tolerance = {});

/// "a(.b|).c" gives "a.b.c" and "a.c".
std::vector<std::string> expand(std::string_view pattern);
std::vector<std::string> words(std::string_view text);
std::string substitute(std::string_view text, const std::vector<std::string>& values);

/// `text` with the values in place of $0 to $9, since PTX is full of braces.
template <class... Values>
std::string ptx(std::string_view text, const Values&... values) {
  return substitute(text, {fmt::format("{}", values)...});
}

/// "{NAME0, NAME1, ...}"
std::string register_list(std::string_view name, int count);
/// The block copies `bytes` from the input to shared memory, or to the output, and then may use them in any way.
std::string stage_input(int bytes);
std::string copy_input_to_output(int bytes);
/// Each block copies its shared memory to its part of the output.
std::string dump_tile(int bytes);
/// Makes the first mbarrier, for `arrivals`, and shows it to the whole cluster.
std::string make_barrier(int arrivals);
/// Waits for a phase of the first mbarrier, and traps rather than hang a GPU.
std::string wait_for_phase(int parity);

void add_scalar_cases(Cases& cases);
void add_cooperative_cases(Cases& cases);
void add_matrix_cases(Cases& cases);
void add_copy_cases(Cases& cases);

}  // namespace warpsmith::conformance
