#pragma once

#include <map>
#include <optional>

#include "verify/sim/translate/loaded.h"

namespace warpsmith::sim {

/// What a name stands for.
struct Binding {
  Space space = Space::Register;  // a device function's parameters are Local
  Reg row = kZero;
  int bits = 0;
  uint64_t address = 0;
  uint64_t bytes = 0;
  bool dynamic = false;  // `address` counts from the start of dynamic shared memory
  bool special = false;  // a register that only the machine writes
};

/// One inlined copy of a function.
struct Frame {
  const ptx::Function* function = nullptr;
  const Frame* caller = nullptr;
  int depth = 0;
  std::map<std::string, Binding, std::less<>> parameters;
};

/// Gives registers, constants and variables their places in a Program, each on its first use.
/// With no recursion, all copies of a function can share them.
class Symbols {
 public:
  Symbols(const Module::Loaded& module, Program& program) : module_(module), program_(program) {}

  std::optional<Binding> find(const Frame& frame, int scope, std::string_view name);
  Binding place(const ptx::Variable& variable, uint32_t number = 0);
  Reg new_rows(int count);
  Reg constant(uint64_t value, bool wide);
  /// A 64-bit constant that holds the address of a variable, plus `offset`.
  Reg address_of(const Binding& variable, int64_t offset);
  /// Places dynamic shared memory, once every static variable is known.
  void finish();

 private:
  Binding place_shared(const ptx::Variable& variable);
  std::optional<Binding> find_special(std::string_view name);
  uint32_t next_shared_address(uint32_t alignment) const;

  const Module::Loaded& module_;
  Program& program_;
  std::map<std::pair<const ptx::Variable*, uint32_t>, Binding> placed_;
  std::map<std::pair<uint64_t, bool>, Reg> constants_;
  std::map<std::string, Reg, std::less<>> specials_;
  std::map<int64_t, Reg> dynamic_addresses_;
  uint32_t dynamic_alignment_ = 16;
};

/// The register named `name` without its ".x", or null.
SpecialRegister special_register(std::string_view name);

}  // namespace warpsmith::sim
