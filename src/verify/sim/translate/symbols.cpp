#include "verify/sim/translate/symbols.h"

#include <charconv>

#include "ir/support/error.h"

namespace warpsmith::sim {
namespace {

constexpr uint64_t kMaxLocalBytes = 512 * 1024;
// Unused bytes after a shared variable turn a small overrun into a fault. A multiple of 1024 keeps the variable's
// alignment as it would be without them, and 24 gaps leave every address within a wgmma descriptor's 18 bits.
constexpr uint32_t kSharedGap = 1024;
constexpr size_t kMaxSharedGaps = 24;

/// Finds `%r12` among declarations such as `%r<20>`.
std::pair<const ptx::Variable*, uint32_t> find_numbered(const ptx::Scope& scope, std::string_view name) {
  for (size_t split = name.find_last_not_of("0123456789") + 1; split < name.size(); ++split) {
    auto found = scope.variables.find(std::string(name.substr(0, split)) + "<");
    uint32_t number = 0;
    if (found == scope.variables.end()) continue;
    if (std::from_chars(name.data() + split, name.data() + name.size(), number).ec != std::errc()) continue;
    if (number < found->second.numbered) return {&found->second, number};
  }
  return {nullptr, 0};
}

}  // namespace

std::optional<Binding> Symbols::find(const Frame& frame, int scope, std::string_view name) {
  for (; scope >= 0; scope = frame.function->scopes[scope].parent) {
    const ptx::Scope& declared = frame.function->scopes[scope];
    if (auto found = declared.variables.find(name); found != declared.variables.end()) return place(found->second);
    if (auto [variable, number] = find_numbered(declared, name); variable) return place(*variable, number);
  }
  if (auto found = frame.parameters.find(name); found != frame.parameters.end()) return found->second;
  const auto& globals = module_.syntax.variables;
  if (auto found = globals.find(name); found != globals.end()) return place(found->second);
  if (auto found = module_.functions.find(name); found != module_.functions.end()) {
    return Binding{.space = Space::Generic, .address = module_.address_of(*found->second)};
  }
  return find_special(name);
}

std::optional<Binding> Symbols::find_special(std::string_view name) {
  auto found = specials_.find(name);
  if (found == specials_.end()) {
    bool has_axis = name.ends_with(".x") || name.ends_with(".y") || name.ends_with(".z");
    SpecialRegister value = special_register(has_axis ? name.substr(0, name.size() - 2) : name);
    if (!value) return std::nullopt;
    program_.uses_reserved_shared |= name.starts_with("%reserved_smem");
    found = specials_.emplace(name, new_rows(2)).first;
    program_.specials.push_back({found->second, value, has_axis ? name.back() - 'x' : 0});
  }
  return Binding{.row = found->second, .bits = name == "%is_explicit_cluster" ? 1 : 64, .special = true};
}

Binding Symbols::place(const ptx::Variable& variable, uint32_t number) {
  if (auto found = placed_.find({&variable, number}); found != placed_.end()) return found->second;
  Binding binding{.space = variable.space, .bytes = variable.bytes()};
  auto where = [&] {
    return fmt::format("{}:{}:{}", module_.syntax.origin, variable.position.line, variable.position.column);
  };
  if (variable.space == Space::Register) {
    if (variable.elements != 1) fail<Undecided>("{}: the simulator does not support vector registers", where());
    binding.bits = bits_of(variable.type);
    binding.row = new_rows((binding.bits + 31) / 32);
  } else if (variable.space == Space::Shared) {
    binding = place_shared(variable);
  } else if (variable.space == Space::Local || variable.space == Space::Param) {
    binding.space = Space::Local;
    binding.address = round_up(program_.local_bytes, variable.alignment);
    if (binding.address + binding.bytes > kMaxLocalBytes) {
      fail("{}: '{}' takes a thread's local memory past {} bytes", where(), variable.name, kMaxLocalBytes);
    }
    program_.local_bytes = binding.address + binding.bytes;
  } else {
    binding.address = reinterpret_cast<uint64_t>(module_.variables.at(&variable).allocation.data);
  }
  return placed_[{&variable, number}] = binding;
}

uint32_t Symbols::next_shared_address(uint32_t alignment) const {
  if (program_.shared.empty()) return round_up(kSharedStart, alignment);
  const auto& last = program_.shared.back();
  return round_up(last.address + last.bytes + (program_.shared.size() <= kMaxSharedGaps ? kSharedGap : 0), alignment);
}

Binding Symbols::place_shared(const ptx::Variable& variable) {
  if (variable.elements == 0) {
    dynamic_alignment_ = std::max(dynamic_alignment_, variable.alignment);
    program_.dynamic_shared_name = variable.name;
    return {.space = Space::Shared, .dynamic = true};
  }
  uint64_t total = round_up(program_.static_shared_bytes, variable.alignment) + variable.bytes();
  if (total > kMaxSharedBytes) {
    fail("{}:{}:{}: '{}' takes a block's shared memory past {} bytes", module_.syntax.origin, variable.position.line,
         variable.position.column, variable.name, kMaxSharedBytes);
  }
  program_.static_shared_bytes = total;
  uint32_t address = next_shared_address(variable.alignment);
  program_.shared.push_back({variable.name, address, static_cast<uint32_t>(variable.bytes())});
  return {.space = Space::Shared, .address = address, .bytes = variable.bytes()};
}

Reg Symbols::new_rows(int count) {
  program_.rows += count;
  return program_.rows - count;
}

Reg Symbols::constant(uint64_t value, bool wide) {
  if (!wide) value = static_cast<uint32_t>(value);
  if (value == 0) return kZero;
  auto [entry, is_new] = constants_.try_emplace({value, wide});
  if (is_new) {
    entry->second = new_rows(wide ? 2 : 1);
    program_.constants.push_back({entry->second, static_cast<uint32_t>(value)});
    if (wide) program_.constants.push_back({entry->second + 1, static_cast<uint32_t>(value >> 32)});
  }
  return entry->second;
}

Reg Symbols::address_of(const Binding& variable, int64_t offset) {
  if (!variable.dynamic) return constant(variable.address + offset, true);
  auto [entry, is_new] = dynamic_addresses_.try_emplace(offset);
  if (is_new) entry->second = new_rows(2);
  return entry->second;
}

void Symbols::finish() {
  program_.dynamic_shared_address = next_shared_address(dynamic_alignment_);
  for (auto [offset, row] : dynamic_addresses_) {
    program_.constants.push_back({row, program_.dynamic_shared_address + static_cast<uint32_t>(offset)});
  }
  program_.local_bytes = round_up(program_.local_bytes, 32);
  new_rows(1);  // scalar functions read 64 bits of every operand
}

}  // namespace warpsmith::sim
