#pragma once

#include <cstdlib>
#include <map>
#include <mutex>

#include "verify/sim/simulator.h"
#include "verify/sim/translate/program.h"

namespace warpsmith::sim {

constexpr uint64_t round_up(uint64_t value, uint64_t step) { return (value + step - 1) / step * step; }

struct Module::Loaded {
  struct Variable {
    std::vector<std::byte> storage;
    Allocation allocation;  // aligned, inside `storage`
  };

  ptx::Module syntax;
  std::vector<Kernel> kernels;
  std::map<std::string, const ptx::Function*, std::less<>> functions;
  std::vector<const ptx::Function*> pointed_to;        // the functions that a pointer may lead to
  std::map<const ptx::Variable*, Variable> variables;  // .global and .const

  /// A number that stands for the function in a pointer.
  uint32_t address_of(const ptx::Function& function) const { return 16 * (&function - syntax.functions.data() + 1); }
  /// Translates the kernel on its first use.
  const Program& program(const Kernel& kernel);

 private:
  std::mutex mutex_;
  std::map<const Kernel*, Program> programs_;
};

/// The bits of a numeric literal as a value of `type`.
uint64_t literal_bits(const ptx::Operand& literal, Type type);

Program lower(const Module::Loaded& module, const Kernel& kernel);
/// Sets each Op's `rank` and `starts_block`.
void rank_for_reconvergence(Program& program);
/// Sets each Op's `watched`.
void watch_wgmma_registers(Program& program);

}  // namespace warpsmith::sim
