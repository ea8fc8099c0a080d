#include <cstring>
#include <set>

#include "ir/support/error.h"
#include "ir/support/text.h"
#include "verify/ptx/parse.h"
#include "verify/sim/isa/floats.h"
#include "verify/sim/translate/loaded.h"

namespace warpsmith::sim {
namespace {

constexpr uint64_t kMaxVariableBytes = uint64_t{1} << 30;
constexpr uint64_t kMaxParameterBytes = 32764;

Kernel describe_kernel(const ptx::Module& module, const ptx::Function& function) {
  Kernel kernel{.name = function.name};
  for (const ptx::Variable& variable : function.parameters) {
    uint64_t offset = round_up(kernel.parameter_bytes, variable.alignment);
    if (offset + variable.bytes() > kMaxParameterBytes) {
      fail("{}:{}:{}: a kernel's parameters are limited to {} bytes", module.origin, variable.position.line,
           variable.position.column, kMaxParameterBytes);
    }
    auto kind = variable.is_array         ? Parameter::Kind::Bytes
                : is_float(variable.type) ? Parameter::Kind::Float
                                          : Parameter::Kind::Integer;
    kernel.parameters.push_back(
        {variable.name, kind, static_cast<uint32_t>(variable.bytes()), static_cast<uint32_t>(offset)});
    kernel.parameter_bytes = offset + variable.bytes();
  }
  auto attribute = [&](std::string_view name) -> std::optional<Dim3> {
    auto found = function.attributes.find(name);
    if (found == function.attributes.end()) return std::nullopt;
    return found->second;
  };
  kernel.cluster = attribute("reqnctapercluster");
  kernel.required_block = attribute("reqntid");
  kernel.max_block = attribute("maxntid");
  return kernel;
}

void allocate_variables(Module::Loaded& module) {
  uint64_t total = 0;
  auto allocate = [&](const ptx::Variable& variable) {
    if (variable.space != Space::Global && variable.space != Space::Const) return;
    uint64_t alignment = std::max<uint64_t>(variable.alignment, 256);
    total += variable.bytes() + alignment;
    if (total > kMaxVariableBytes) {
      fail<Undecided>("{}:{}:{}: '{}' takes the module's variables past the simulator's limit of {} MiB",
                      module.syntax.origin, variable.position.line, variable.position.column, variable.name,
                      kMaxVariableBytes >> 20);
    }
    auto& [storage, allocation] = module.variables[&variable];
    storage.resize(variable.bytes() + alignment);
    auto* data = reinterpret_cast<void*>(round_up(reinterpret_cast<uint64_t>(storage.data()), alignment));
    allocation = {variable.name, data, variable.bytes(), variable.space == Space::Const};
  };
  for (const auto& [name, variable] : module.syntax.variables) allocate(variable);
  for (const ptx::Function& function : module.syntax.functions) {
    for (const ptx::Scope& scope : function.scopes) {
      for (const auto& [name, variable] : scope.variables) allocate(variable);
    }
    for (const auto* formals : {&function.parameters, &function.results}) {
      for (const ptx::Variable& formal : *formals) {
        if (formal.space == Space::Param || (formal.space == Space::Register && !function.is_kernel)) continue;
        fail("{}:{}:{}: a parameter can't be in .{} space", module.syntax.origin, formal.position.line,
             formal.position.column, name_of(formal.space));
      }
    }
  }
}

uint64_t initial_bits(const Module::Loaded& module, const ptx::Operand& value, Type type) {
  if (value.kind != ptx::Operand::Kind::Name) return literal_bits(value, type);
  if (auto found = module.functions.find(value.name); found != module.functions.end()) {
    return module.address_of(*found->second);
  }
  auto named = module.syntax.variables.find(value.name);
  if (named == module.syntax.variables.end() || !module.variables.contains(&named->second)) {
    fail("{}:{}:{}: '{}' is not a .global or .const variable", module.syntax.origin, value.position.line,
         value.position.column, value.name);
  }
  return reinterpret_cast<uint64_t>(module.variables.at(&named->second).allocation.data) + value.value;
}

void initialise_variables(Module::Loaded& module) {
  for (auto& [variable, placed] : module.variables) {
    auto* at = static_cast<std::byte*>(placed.allocation.data);
    for (const auto& [value, byte] : variable->initial) {
      uint64_t bits = initial_bits(module, value, variable->type) >> (8 * byte.value_or(0));
      std::memcpy(at, &bits, std::min<size_t>(bytes_of(variable->type), sizeof bits));
      at += bytes_of(variable->type);
    }
  }
}

void find_functions_pointed_to(Module::Loaded& module) {
  std::set<std::string_view> names;
  for (const auto& [variable, placed] : module.variables) {
    for (const auto& initial : variable->initial) names.insert(initial.value.name);
  }
  for (const ptx::Function& function : module.syntax.functions) {
    for (const ptx::Instruction& instruction : function.instructions) {
      if (instruction.opcode.starts_with("call")) continue;
      for (const ptx::Operand& operand : instruction.operands) {
        if (module.functions.contains(operand.name)) names.insert(operand.name);
      }
    }
  }
  for (const ptx::Function& function : module.syntax.functions) {
    if (!function.is_kernel && names.contains(function.name)) module.pointed_to.push_back(&function);
  }
}

}  // namespace

uint64_t literal_bits(const ptx::Operand& literal, Type type) {
  using Kind = ptx::Operand::Kind;
  if (type == Type::Pred) return literal.value != 0 ? kAllLanes : 0;
  if (literal.kind == Kind::Integer) {
    if (type != Type::F32 && type != Type::F64) return literal.value;
    return float_bits(static_cast<double>(literal.value), type);
  }
  Type written = literal.kind == Kind::Float32 ? Type::F32 : Type::F64;
  if (type == Type::B32) type = Type::F32;
  if (type == written || !is_float(type) || is_packed(type)) return literal.value;
  return float_bits(float_value(literal.value, written), type);
}

const Program& Module::Loaded::program(const Kernel& kernel) {
  std::lock_guard lock(mutex_);
  auto found = programs_.find(&kernel);
  if (found == programs_.end()) found = programs_.emplace(&kernel, lower(*this, kernel)).first;
  return found->second;
}

Module::Module(std::string_view ptx, std::string origin) : loaded_(std::make_unique<Loaded>()) {
  loaded_->syntax = ptx::parse(ptx, std::move(origin));
  for (const ptx::Function& function : loaded_->syntax.functions) {
    loaded_->functions[function.name] = &function;
    if (function.is_kernel && !function.scopes.empty()) {
      loaded_->kernels.push_back(describe_kernel(loaded_->syntax, function));
    }
  }
  allocate_variables(*loaded_);
  initialise_variables(*loaded_);
  find_functions_pointed_to(*loaded_);
}

Module::~Module() = default;
Module::Module(Module&&) noexcept = default;
Module& Module::operator=(Module&&) noexcept = default;

const std::vector<Kernel>& Module::kernels() const { return loaded_->kernels; }

const Kernel& Module::kernel(std::string_view name) const {
  for (const Kernel& kernel : kernels()) {
    if (kernel.name == name) return kernel;
  }
  fail("{} has no kernel '{}'; it has {}", loaded_->syntax.origin, name,
       kernels().empty() ? "none" : join(kernels(), ", ", [](const Kernel& kernel) { return kernel.name; }));
}

}  // namespace warpsmith::sim
