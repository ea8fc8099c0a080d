#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/support/lexer.h"
#include "verify/ptx/types.h"

namespace warpsmith::ptx {

struct Operand {
  enum class Kind : uint8_t {
    Name,     // a register, variable, label or function, plus `value` bytes; `_` is the sink
    Integer,  // `value`
    Float32,  // the bits in `value`
    Float64,
    Vector,   // {a, b}
    Address,  // [a + 4], or [map, {x, y}]
    List,     // (a, b) in a call
    Pair,     // a|p
  };
  Kind kind = Kind::Integer;
  bool negated = false;  // !p
  std::string name;
  int64_t value = 0;
  std::vector<Operand> items;
  Position position;
};

/// From `.loc`. Line 0 means unknown.
struct SourceLine {
  int file = 0;
  int line = 0;
};

struct Instruction {
  std::string opcode;  // with its modifiers: "ld.global.f32"
  std::optional<Operand> guard;
  std::vector<Operand> operands;
  int scope = 0;
  Position position;
  SourceLine source;     // in the function that holds the instruction
  SourceLine innermost;  // in the function that was inlined there, if any
};

struct Variable {
  /// One element. An address is a Name; `byte` picks one byte of it, as in `0xFF00(name)`.
  struct Initial {
    Operand value;
    std::optional<int> byte;
  };

  std::string name;
  Space space = Space::Register;
  Type type = Type::B32;
  uint32_t alignment = 1;
  uint32_t vector_length = 1;
  uint64_t elements = 1;  // scalars in all; 0 for an array of unknown size
  bool is_array = false;
  uint32_t numbered = 0;  // %r<N> declares N registers
  std::vector<Initial> initial;
  Position position;

  uint64_t bytes() const { return elements * bytes_of(type); }
};

/// What one pair of braces declares.
struct Scope {
  int parent = -1;
  std::map<std::string, Variable, std::less<>> variables;
  std::map<std::string, size_t, std::less<>> labels;  // the index of the next instruction
  std::map<std::string, std::vector<Operand>, std::less<>> branch_targets;
};

struct Function {
  std::string name;
  bool is_kernel = false;
  std::vector<Variable> results;
  std::vector<Variable> parameters;
  /// Directives such as "maxntid", padded with ones.
  std::map<std::string, std::array<uint32_t, 3>, std::less<>> attributes;
  std::vector<Scope> scopes;  // empty for a declaration without a body
  std::vector<Instruction> instructions;
  Position position;
};

struct Module {
  std::string origin;
  std::string target;
  int address_size = 32;
  std::map<int, std::string> files;
  std::map<std::string, Variable, std::less<>> variables;
  std::vector<Function> functions;
};

}  // namespace warpsmith::ptx
