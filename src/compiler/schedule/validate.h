#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "compiler/schedule/schedule.h"
#include "ir/support/target.h"
#include "warpsmith/error.h"

namespace warpsmith {
namespace schedule {

/// A kernel that is well formed, but needs more than the target has.
class OverLimit : public InputError {
 public:
  using InputError::InputError;
};

/// What a name in a kernel stands for.
struct Symbol {
  enum class Kind : uint8_t { Array, Grid, Thread, Register, Loop, Lookup, Value, State, Let, Map, Pipeline, Size };
  Kind kind = Kind::Value;
  DType dtype = DType::I32;
  Axes axes;           // the register axes that it varies along, in the kernel's order
  int64_t extent = 0;  // of an index variable
  Reducer reducer = Reducer::Sum;
  bool wide_index = false;  // a state's index needs 64 bits
  bool unrolled = false;    // a loop counter that is a constant in each copy of the body
  Vector packed;            // how a value lies in its registers
  Index meaning;            // of a named index, in variables that are not named indices
  int64_t agreeing = 1;     // a value or looked-up index is the same in each run of this many threads
  bool combined = false;    // a state that threads combine
  bool saturates = false;   // a running product of floats that is not combined, whose state has one more number
};

/// What the validator works out about a kernel, for the code generator and the cost model.
struct Facts {
  std::unordered_map<std::string, Symbol> symbols;
  /// Byte offsets in shared memory: of each shared array and pipeline by name, and of the space that a statement
  /// exchanges through.
  std::map<std::string, int64_t> array_offsets;
  std::map<const Statement*, int64_t> exchange_offsets;
  int64_t shared_bytes = 0;
  bool combines_cluster = false;
  int subgroup = 0;          // the target's
  int launch_registers = 0;  // that each thread starts with, when roles share them out
  Axes registers;
  Bindings sizes;  // that the kernel uses, and takes as its last parameters

  /// `index` with each named index replaced by its meaning.
  Index expanded(const Index& index) const;
  /// The register axes that expressions and values vary along.
  Axes axes_of(const std::vector<Index>& indices, const Names& values = {}) const;
};

/// Why `offset` can't be moved as `vector` in an array of this type and alignment; empty if it can.
std::string vector_obstacle(const Array& array, const Index& offset, const Index& guard, const Axis& axis, int width,
                            const Target& target);

/// The most that each thread may have, with as many blocks resident as the kernel asks for.
int register_limit(const Kernel& kernel, const Target& target, int unit = 1);

/// The distance in thread numbers between neighbours along a thread axis.
int64_t thread_stride(const Kernel& kernel, std::string_view axis);

/// Throws an InputError that points at the line and says what would be legal. The result refers to `kernel`.
Facts validate(const Kernel& kernel, const Target& target, const std::string& origin = "schedule");

/// Runs the waits and arrivals of the first block, to find wrong counts and cycles of waits.
void check_waits(const Kernel& kernel, const Facts& facts, const std::string& origin);

/// Makes sure that a kernel stays inside its arrays at every value of its sizes. Each access that depends on a size is
/// proved to be in bounds, under the conditions around it, or gets a guard that makes it so. Gives the number of those
/// guards. An InputError for an access that can take no guard, as a tensor map can't.
int keep_in_bounds(Kernel& kernel);

}  // namespace schedule

/// Checks the kernels, and that the launches suit them and write every buffer before it is read.
std::vector<schedule::Facts> validate(const Schedule& schedule, const Target& target);

}  // namespace warpsmith
