#include "verify/sim/translate/translator.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "ir/support/error.h"
#include "verify/sim/isa/lanewise.h"
#include "verify/sim/isa/table.h"
#include "verify/sim/translate/symbols.h"

namespace warpsmith::sim {
namespace {

using OperandKind = ptx::Operand::Kind;

void note_rows(std::vector<Reg>& rows, Reg first, Type type) {
  for (int i = 0; i < (bits_of(type) + 31) / 32; ++i) rows.push_back(first + i);
}

bool is_clock(std::string_view name) { return name.starts_with("%clock") || name.starts_with("%globaltimer"); }

bool is_unsupported_register(std::string_view name) {
  return name.starts_with("%pm") || name.starts_with("%envreg") || name == "%aggr_smem_size" ||
         name == "%current_graph_exec";
}

void read_clock(Warp& warp, const Op& op, Mask) {
  warp.rows[op.r[0]].fill(static_cast<uint32_t>(warp.steps));
  warp.rows[op.r[0] + 1].fill(static_cast<uint32_t>(warp.steps >> 32));
}

}  // namespace

Translator::Translator(Program& program, Symbols& symbols, const Frame& frame, const ptx::Instruction& instruction)
    : program(program),
      symbols_(symbols),
      frame_(frame),
      instruction_(instruction),
      operand_count_(instruction.operands.size()) {
  info.instruction = &instruction;
  info.family = instruction.opcode.substr(0, instruction.opcode.find('.'));
  if (instruction.guard) {
    if (!is_predicate(*instruction.guard)) malformed(instruction.guard->position, "a guard must be a predicate");
    op.guard = lookup(*instruction.guard).row;
    op.guard_negated = instruction.guard->negated;
  }
}

void Translator::translate() {
  std::string_view rest = instruction_.opcode;
  const auto* entry = find_instruction(rest);
  if (!entry) unsupported();
  info.family = entry->first;
  rest.remove_prefix(entry->first.size());
  while (!rest.empty()) {
    size_t end = std::min(rest.find('.', 1), rest.size());
    modifiers_.push_back(rest.substr(1, end - 1));
    rest.remove_prefix(end);
  }
  entry->second(*this);
  if (!modifiers_.empty()) unsupported(fmt::format("the modifier .{}", modifiers_.front()));
  if (operands_used_ < operand_count_) {
    malformed(instruction_.operands[operands_used_].position,
              fmt::format("'{}' takes {} operands, not {}", instruction_.opcode, operands_used_, operand_count_));
  }
}

bool Translator::take(std::string_view modifier) {
  auto found = std::find(modifiers_.begin(), modifiers_.end(), modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

int Translator::pick(std::initializer_list<std::string_view> choices) {
  for (auto modifier = modifiers_.begin(); modifier != modifiers_.end(); ++modifier) {
    const auto* choice = std::find(choices.begin(), choices.end(), *modifier);
    if (choice == choices.end()) continue;
    modifiers_.erase(modifier);
    return static_cast<int>(choice - choices.begin());
  }
  return -1;
}

int Translator::require(std::initializer_list<std::string_view> choices) {
  int choice = pick(choices);
  if (choice < 0) unsupported(fmt::format("it needs a modifier such as .{}", *choices.begin()));
  return choice;
}

std::optional<Type> Translator::peek_type() const {
  for (std::string_view modifier : modifiers_) {
    if (auto type = ptx::type_named(modifier)) return type;
  }
  return std::nullopt;
}

Type Translator::type() {
  std::optional<Type> type = peek_type();
  if (!type) unsupported("a type is missing or unknown");
  take(name_of(*type));
  return *type;
}

Type Translator::type(std::initializer_list<Type> allowed) {
  Type found = type();
  if (std::find(allowed.begin(), allowed.end(), found) == allowed.end()) {
    unsupported(fmt::format("the type .{}", name_of(found)));
  }
  return found;
}

Space Translator::space() {
  for (std::string_view modifier : modifiers_) {
    auto space = ptx::space_named(modifier);
    if (!space || space == Space::Register) continue;
    take(modifier);
    return *space;
  }
  return Space::Generic;
}

uint32_t Translator::vector_length() { return 1 << (pick({"v2", "v4", "v8"}) + 1); }

std::array<uint32_t, 3> Translator::shape() {
  for (std::string_view modifier : modifiers_) {
    std::array<uint32_t, 3> sizes = {};
    const char* at = modifier.data();
    const char* end = at + modifier.size();
    for (int i = 0; i < 3 && at != end && *at == "mnk"[i]; ++i) at = std::from_chars(at + 1, end, sizes[i]).ptr;
    if (at != end || std::any_of(sizes.begin(), sizes.end(), [](uint32_t n) { return n == 0 || n > 256; })) continue;
    take(modifier);
    return sizes;
  }
  unsupported("a shape is missing or unknown");
}

bool Translator::rounding() {
  int mode = pick({"rn", "rz", "rm", "rp"});
  if (mode >= 0) op.rounding = static_cast<Rounding>(mode);
  return mode >= 0;
}

void Translator::ordering(Order order, Scope scope) {
  int written = pick({"weak", "volatile", "relaxed", "acquire", "release", "acq_rel"});
  op.order = written < 0 ? order : static_cast<Order>(written);
  written = pick({"cta", "cluster", "gpu", "sys"});
  op.scope = written < 0 ? scope : static_cast<Scope>(std::min(written, 2));
}

void Translator::cache_hints() {
  if (take("L2::cache_hint") && operand_count_ > 0) source(instruction_.operands[--operand_count_], Type::B64);
  std::erase_if(modifiers_, [](std::string_view name) { return name.starts_with("L1::") || name.starts_with("L2::"); });
  pick({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
}

void Translator::ignore_rest() {
  modifiers_.clear();
  operands_used_ = operand_count_;
}

const ptx::Operand& Translator::operand(size_t index) {
  if (index >= operand_count_) {
    malformed(instruction_.position,
              fmt::format("'{}' needs more than {} operands", instruction_.opcode, operand_count_));
  }
  operands_used_ = std::max(operands_used_, index + 1);
  return instruction_.operands[index];
}

Binding Translator::lookup(const ptx::Operand& operand) {
  if (operand.kind != OperandKind::Name) malformed(operand.position, "expected a register or a variable");
  if (auto binding = symbols_.find(frame_, instruction_.scope, operand.name)) return *binding;

  if (is_unsupported_register(operand.name)) unsupported(operand.name);
  malformed(operand.position, fmt::format("'{}' is not declared", operand.name));
}

Space Translator::space_of(const ptx::Operand& operand) {
  return operand.kind == OperandKind::Name && !is_clock(operand.name) ? lookup(operand).space : Space::Register;
}

bool Translator::is_predicate(const ptx::Operand& operand) {
  return operand.kind == OperandKind::Name && lookup(operand).bits == 1;
}

Reg Translator::source(const ptx::Operand& operand, Type type) {
  if (operand.kind == OperandKind::Integer || operand.kind == OperandKind::Float32 ||
      operand.kind == OperandKind::Float64) {
    if (type == Type::B128) unsupported("a 128-bit constant");
    return constant(literal_bits(operand, type), bits_of(type) == 64);
  }
  if (operand.kind == OperandKind::Vector && operand.items.size() == 1) return source(operand.items[0], type);
  if (operand.name == "_") return kZero;
  if (is_clock(operand.name) && type != Type::B128) {
    Reg clock = temporary(2);
    emit_helper(read_clock, clock, kZero);
    return clock + (operand.name.ends_with("_hi") && bits_of(type) <= 32 ? 1 : 0);
  }
  Binding binding = lookup(operand);
  if (binding.space != Space::Register && type != Type::B128) return symbols_.address_of(binding, operand.value);
  if (binding.bits < bits_of(type) || (binding.bits == 1) != (type == Type::Pred) ||
      (operand.negated && type != Type::Pred)) {
    malformed(operand.position, fmt::format("'{}' can't hold a .{}", operand.name, name_of(type)));
  }
  if (operand.value != 0) unsupported("an offset on a register");
  note_rows(info.reads, binding.row, type);
  if (!operand.negated) return binding.row;
  Reg inverse = temporary();
  emit_helper(lanewise([](uint32_t a) { return ~a; }), inverse, binding.row);
  return inverse;
}

Reg Translator::result(const ptx::Operand& operand, Type type) {
  if (operand.kind == OperandKind::Vector && operand.items.size() == 1) return result(operand.items[0], type);
  if (operand.name == "_") return kSink;
  Binding binding = lookup(operand);
  if (binding.space != Space::Register || binding.special || binding.bits < bits_of(type) ||
      (binding.bits == 1) != (type == Type::Pred) || operand.negated || operand.value != 0) {
    malformed(operand.position, fmt::format("'{}' can't receive a .{}", operand.name, name_of(type)));
  }
  if (binding.bits == 64 && bits_of(type) <= 32) widened_.emplace_back(binding.row, is_signed(type));
  note_rows(info.writes, binding.row, type);
  return binding.row;
}

void Translator::result_pair(Type type) {
  const ptx::Operand& both = operand(0);
  bool is_pair = both.kind == OperandKind::Pair;
  op.r[0] = result(is_pair ? both.items[0] : both, type);
  op.r[1] = is_pair ? result(both.items[1], Type::Pred) : kSink;
}

std::span<const ptx::Operand> Translator::elements(const ptx::Operand& operand, size_t count) {
  if (operand.kind != OperandKind::Vector && count == 1) return {&operand, 1};
  if (operand.kind == OperandKind::Name) lookup(operand);
  if (operand.kind != OperandKind::Vector || operand.items.size() != count) {
    malformed(operand.position, fmt::format("'{}' needs a vector of {} here", instruction_.opcode, count));
  }
  return operand.items;
}

void Translator::list_sources(size_t index, Type type, size_t count) {
  for (const ptx::Operand& element : elements(operand(index), count)) op.list.push_back(source(element, type));
}

void Translator::list_results(size_t index, Type type, size_t count) {
  for (const ptx::Operand& element : elements(operand(index), count)) op.list.push_back(result(element, type));
}

void Translator::split_list_into_rows(Type type) {
  for (Reg first : std::exchange(op.list, {})) note_rows(op.list, first, type);
}

void Translator::bind(Type result_type, std::initializer_list<Type> source_types) {
  op.r[0] = result(0, result_type);
  op.wide_result = bits_of(result_type) == 64;
  size_t index = 0;
  for (Type type : source_types) {
    ++index;
    op.r[index] = source(index, type);
  }
}

Address Translator::address(size_t index, Space space) {
  const ptx::Operand& brackets = operand(index);
  if (brackets.kind != OperandKind::Address || brackets.items.size() != 1) {
    malformed(brackets.position, "expected an address in brackets");
  }
  return address_of(brackets.items[0], space);
}

Address Translator::address_of(const ptx::Operand& base, Space space) {
  if (base.kind == OperandKind::Integer) return {.space = space, .offset = base.value};
  Binding binding = lookup(base);
  if (binding.space == Space::Register) {
    if (binding.bits < 32) malformed(base.position, fmt::format("'{}' can't hold an address", base.name));
    return {binding.row, binding.bits >= 64, space == Space::Param && frame_.caller ? Space::Local : space, base.value};
  }
  if (space != Space::Generic && space != binding.space && !(space == Space::Param && binding.space == Space::Local)) {
    malformed(base.position, fmt::format("'{}' is not in .{} memory", base.name, name_of(space)));
  }
  if (binding.dynamic) return {symbols_.address_of(binding, 0), true, binding.space, base.value};
  return {kZero, true, binding.space, static_cast<int64_t>(binding.address + base.value)};
}

int64_t Translator::immediate(size_t index, int64_t lowest, int64_t highest) {
  const ptx::Operand& number = operand(index);
  if (number.kind != OperandKind::Integer || number.value < lowest || number.value > highest) {
    malformed(number.position, fmt::format("expected an integer constant from {} to {}", lowest, highest));
  }
  return number.value;
}

Reg Translator::constant(uint64_t value, bool wide) { return symbols_.constant(value, wide); }
Reg Translator::temporary(int rows) { return symbols_.new_rows(rows); }

void Translator::emit_helper(Handler handler, Reg result, Reg source) {
  program.ops.push_back({.run = handler, .guard = op.guard, .guard_negated = op.guard_negated, .r = {result, source}});
  program.info.push_back({.instruction = &instruction_});
}

void Translator::emit(Handler handler) {
  op.run = handler;
  op.counted = !std::exchange(counted_, true);
  Op next{.guard = op.guard, .guard_negated = op.guard_negated};
  program.ops.push_back(std::exchange(op, std::move(next)));
  program.info.push_back(std::exchange(info, {.instruction = &instruction_}));
  for (auto [row, extends_sign] : std::exchange(widened_, {})) {
    emit_helper(lanewise([](int32_t low) { return low >> 31; }), row + 1, extends_sign ? row : kZero);
  }
}

void Translator::emit(ScalarFunction function) {
  op.scalar = function;
  emit(run_scalar);
}

void Translator::unsupported(std::string_view detail) const {
  fail<Undecided>("{}:{}:{}: the simulator does not support '{}'{}", program.module->origin, instruction_.position.line,
                  instruction_.position.column, instruction_.opcode,
                  detail.empty() ? "" : fmt::format(" ({})", detail));
}

void Translator::malformed(Position position, std::string_view message) const {
  fail("{}:{}:{}: {}", program.module->origin, position.line, position.column, message);
}

}  // namespace warpsmith::sim
