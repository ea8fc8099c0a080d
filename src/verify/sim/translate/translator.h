#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>

#include "verify/sim/translate/program.h"

namespace warpsmith::sim {

class Symbols;
struct Binding;
struct Frame;

/// Turns one instruction into Ops. An entry of the instruction table takes the modifiers that it knows, binds the
/// operands, fills `op` and calls `emit`. A modifier or operand that nobody took makes the instruction unsupported.
class Translator {
 public:
  Translator(Program& program, Symbols& symbols, const Frame& frame, const ptx::Instruction& instruction);

  Op op;
  OpInfo info;
  Program& program;

  /// Translates by the instruction table.
  void translate();

  // Modifiers, without their dots.
  bool take(std::string_view modifier);
  /// The index of the choice that is there, or -1.
  int pick(std::initializer_list<std::string_view> choices);
  int require(std::initializer_list<std::string_view> choices);
  /// The first type that is left.
  Type type();
  Type type(std::initializer_list<Type> allowed);
  std::optional<Type> peek_type() const;
  /// The first state space that is left, or Generic.
  Space space();
  /// .v2, .v4 or .v8, or 1.
  uint32_t vector_length();
  /// .mMnNkK
  std::array<uint32_t, 3> shape();
  /// .rn, .rz, .rm or .rp into `op`.
  bool rounding();
  /// The memory order and scope into `op`.
  void ordering(Order order, Scope scope);
  /// Drops the cache modifiers, and the policy operand that comes last.
  void cache_hints();
  void ignore_rest();

  // Operands.
  size_t operand_count() const { return operand_count_; }
  const ptx::Operand& operand(size_t index);
  Reg source(const ptx::Operand& operand, Type type);
  Reg source(size_t index, Type type) { return source(operand(index), type); }
  Reg result(const ptx::Operand& operand, Type type);
  Reg result(size_t index, Type type) { return result(operand(index), type); }
  /// `d` or `d|p` into r[0] and r[1].
  void result_pair(Type type);
  /// The `count` elements of a vector operand; a single one needs no braces.
  std::span<const ptx::Operand> elements(const ptx::Operand& operand, size_t count);
  /// Append a vector operand to `op.list`.
  void list_sources(size_t index, Type type, size_t count);
  void list_results(size_t index, Type type, size_t count);
  /// Makes `op.list`, of registers of `type`, a list of their rows.
  void split_list_into_rows(Type type);
  /// Binds operand 0 to r[0] and the next to r[1] and on.
  void bind(Type result_type, std::initializer_list<Type> source_types);
  Address address(size_t index, Space space);
  Address address_of(const ptx::Operand& base, Space space);
  /// The space of the variable that `operand` names, or Register.
  Space space_of(const ptx::Operand& operand);
  bool is_predicate(const ptx::Operand& operand);
  int64_t immediate(size_t index, int64_t lowest, int64_t highest);
  Reg constant(uint64_t value, bool wide = false);
  Reg temporary(int rows = 1);
  /// Marks `op` as one that a thread may spin on.
  void polls() { op.poll_slot = program.poll_slots++; }

  /// Appends `op` to the program and starts a new one.
  void emit(Handler handler);
  /// The same for a function of one lane's operands.
  void emit(ScalarFunction function);

  [[noreturn]] void unsupported(std::string_view detail = "") const;
  [[noreturn]] void malformed(Position position, std::string_view message) const;
  Binding lookup(const ptx::Operand& operand);

 private:
  void emit_helper(Handler handler, Reg result, Reg source);

  Symbols& symbols_;
  const Frame& frame_;
  const ptx::Instruction& instruction_;
  std::vector<std::string_view> modifiers_;
  size_t operand_count_;
  size_t operands_used_ = 0;
  bool counted_ = false;
  std::vector<std::pair<Reg, bool>> widened_;  // 64-bit results of a narrower type, and whether it is signed
};

}  // namespace warpsmith::sim
