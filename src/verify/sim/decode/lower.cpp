// Control flow: labels become indices, and calls are inlined, so that lanes reconverge across them.
#include <algorithm>

#include "ir/support/error.h"
#include "verify/sim/decode/decoder.h"
#include "verify/sim/decode/symbols.h"
#include "verify/sim/isa/lanewise.h"
#include "verify/sim/isa/table.h"

namespace warpsmith::sim {
namespace {

constexpr size_t kMaxOps = size_t{1} << 21;
constexpr int kMaxCallDepth = 64;

class Lowering {
 public:
  Lowering(const Module::Loaded& module, Program& program)
      : module_(module), program_(program), symbols_(module, program) {}

  void lower_kernel(const Kernel& kernel) {
    Frame frame{.function = program_.kernel};
    for (const Parameter& parameter : kernel.parameters) {
      frame.parameters[parameter.name] = {.space = Space::Param, .address = parameter.offset, .bytes = parameter.size};
    }
    lower_body(frame);
    static const ptx::Instruction end{.opcode = "ret"};
    program_.ops.push_back({.flow = Flow::Exit});
    program_.info.push_back({.instruction = &end});
    symbols_.finish();
  }

 private:
  struct Jump {
    size_t op;
    size_t instruction;
  };
  using Jumps = std::vector<Jump>;

  void lower_body(const Frame& frame) {
    const auto& instructions = frame.function->instructions;
    std::vector<uint32_t> starts;
    Jumps jumps;
    for (const ptx::Instruction& instruction : instructions) {
      starts.push_back(program_.ops.size());
      Decoder d(program_, symbols_, frame, instruction);
      if (program_.ops.size() > kMaxOps)
        d.unsupported(fmt::format("with calls inlined, over {} instructions", kMaxOps));
      std::string family = d.info.family;
      if (family == "bra") {
        jump(d, jumps, find_label(d, frame, instruction.scope, d.operand(0)));
      } else if (family == "ret" && frame.caller) {
        jump(d, jumps, instructions.size());
      } else if (family == "ret" || family == "exit") {
        d.op.flow = Flow::Exit;
        d.emit(Handler{});
      } else if (family == "brx" || family == "call") {
        if (d.op.guard != kZero) {
          d.op.guard_negated = !d.op.guard_negated;
          jump(d, jumps, starts.size());
          d.op = {};
        }
        family == "brx" ? lower_table_jump(d, frame, instruction.scope, jumps)
                        : lower_call(d, frame, jumps, starts.size());
      } else {
        d.decode();
      }
    }
    starts.push_back(program_.ops.size());
    for (const Jump& jump : jumps) program_.ops[jump.op].target = starts[jump.instruction];
  }

  void jump(Decoder& d, Jumps& jumps, size_t instruction) {
    jumps.push_back({program_.ops.size(), instruction});
    d.op.flow = Flow::Branch;
    d.emit(Handler{});
  }

  static size_t find_label(Decoder& d, const Frame& frame, int scope, const ptx::Operand& label) {
    for (; scope >= 0; scope = frame.function->scopes[scope].parent) {
      const auto& labels = frame.function->scopes[scope].labels;
      if (auto found = labels.find(label.name); found != labels.end()) return found->second;
    }
    d.malformed(label.position, fmt::format("there is no label '{}'", label.name));
  }

  void lower_table_jump(Decoder& d, const Frame& frame, int scope, Jumps& jumps) {
    const ptx::Operand& table = d.operand(1);
    const std::vector<ptx::Operand>* targets = nullptr;
    for (int at = scope; at >= 0 && !targets; at = frame.function->scopes[at].parent) {
      const auto& tables = frame.function->scopes[at].branch_targets;
      if (auto found = tables.find(table.name); found != tables.end()) targets = &found->second;
    }
    if (!targets) d.malformed(table.position, fmt::format("there is no .branchtargets list '{}'", table.name));
    Reg index = d.source(0, Type::U32);
    Reg chosen = d.temporary();
    for (size_t i = 0; i < targets->size(); ++i) {
      d.op = {.r = {chosen, index, d.constant(i)}};
      d.emit(lanewise([](uint32_t a, uint32_t b) { return a == b; }));
      d.op = {.guard = chosen};
      jump(d, jumps, find_label(d, frame, scope, (*targets)[i]));
    }
    d.op = {};
    decode_trap(d);
  }

  static void copy_register(Decoder& d, Reg to, Reg from, Type type) {
    for (int row = 0; row < (bits_of(type) + 31) / 32; ++row) {
      d.op.r = {to + row, from + row};
      d.emit(copy_row);
    }
  }

  /// A parameter in .param space is the caller's own variable; one in a register is copied.
  Binding bind_parameter(Decoder& d, const ptx::Variable& formal, const ptx::Operand& actual) {
    if (formal.space == Space::Register) return symbols_.place(formal);
    if (d.space_of(actual) != Space::Local) d.unsupported("an argument that is not a .param variable");
    return d.lookup(actual);
  }

  struct Call {
    std::span<const ptx::Operand> results;
    const ptx::Operand* target = nullptr;
    std::span<const ptx::Operand> arguments;
  };

  static bool is_running(const Frame& caller, const ptx::Function& function) {
    return caller.function == &function || (caller.caller && is_running(*caller.caller, function));
  }

  void lower_call(Decoder& d, const Frame& caller, Jumps& jumps, size_t next_instruction) {
    using Kind = ptx::Operand::Kind;
    size_t at = 0;
    Call call;
    if (d.operand(0).kind == Kind::List) call.results = d.operand(at++).items;
    call.target = &d.operand(at++);
    if (at < d.operand_count()) call.arguments = d.operand(at).items;
    if (auto found = module_.functions.find(call.target->name); found != module_.functions.end()) {
      return inline_call(d, caller, call, *found->second);
    }

    // Through a pointer: one test and one inlined copy for each function that it could be.
    auto fits = [&](const ptx::Operand& actual, const ptx::Variable& formal) {
      return formal.space == Space::Register ||
             (d.space_of(actual) == Space::Local && d.lookup(actual).bytes == formal.bytes());
    };
    Reg pointer = d.source(*call.target, Type::U64);
    Reg differs = d.temporary();
    for (const ptx::Function* callee : module_.pointed_to) {
      if (callee->scopes.empty() || is_running(caller, *callee) ||
          !std::equal(call.results.begin(), call.results.end(), callee->results.begin(), callee->results.end(), fits) ||
          !std::equal(call.arguments.begin(), call.arguments.end(), callee->parameters.begin(),
                      callee->parameters.end(), fits)) {
        continue;
      }
      d.op = {.r = {differs, pointer, d.constant(module_.address_of(*callee), true)}};
      d.emit(lanewise([](uint64_t a, uint64_t b) { return a != b; }));
      size_t skip = program_.ops.size();
      d.op = {.guard = differs, .flow = Flow::Branch};
      d.emit(Handler{});
      d.op = {};
      inline_call(d, caller, call, *callee);
      jump(d, jumps, next_instruction);
      program_.ops[skip].target = program_.ops.size();
    }
    d.emit(+[](Warp& warp, const Op& op, Mask) {
      const Program& program = warp.cluster->program;
      fail<Undecided>("{}:{}: a call through a pointer is recursive, or leads to no function of its type",
                      program.module->origin, program.info_of(op).instruction->position.line);
    });
  }

  void inline_call(Decoder& d, const Frame& caller, const Call& call, const ptx::Function& callee) {
    auto [results, target, arguments] = call;
    if (callee.scopes.empty()) {
      if (callee.name == "vprintf") return d.emit(do_nothing);
      if (callee.name == "__assertfail") return decode_trap(d);
      d.unsupported(fmt::format("a call to '{}', which has no body", callee.name));
    }
    if (results.size() != callee.results.size() || arguments.size() != callee.parameters.size()) {
      d.malformed(target->position, fmt::format("'{}' has {} parameters and {} results", callee.name,
                                                callee.parameters.size(), callee.results.size()));
    }
    if (is_running(caller, callee) || caller.depth == kMaxCallDepth) d.unsupported("recursive or very deep calls");

    Frame frame{.function = &callee, .caller = &caller, .depth = caller.depth + 1};
    d.emit(do_nothing);
    for (size_t i = 0; i < arguments.size(); ++i) {
      const ptx::Variable& formal = callee.parameters[i];
      const Binding& bound = frame.parameters[formal.name] = bind_parameter(d, formal, arguments[i]);
      if (formal.space == Space::Register)
        copy_register(d, bound.row, d.source(arguments[i], formal.type), formal.type);
    }
    for (size_t i = 0; i < results.size(); ++i) {
      frame.parameters[callee.results[i].name] = bind_parameter(d, callee.results[i], results[i]);
    }
    lower_body(frame);
    for (size_t i = 0; i < results.size(); ++i) {
      const ptx::Variable& formal = callee.results[i];
      if (formal.space != Space::Register) continue;
      copy_register(d, d.result(results[i], formal.type), symbols_.place(formal).row, formal.type);
    }
  }

  const Module::Loaded& module_;
  Program& program_;
  Symbols symbols_;
};

/// Compilers write `atom` for an atomicAdd whose result is dropped, and that tells its thread nothing.
void keep_observers_that_are_used(Program& program) {
  std::vector<bool> is_read(program.rows);
  for (size_t i = 0; i < program.ops.size(); ++i) {
    for (Reg row : program.info[i].reads) is_read[row] = true;
  }
  for (size_t i = 0; i < program.ops.size(); ++i) {
    const std::vector<Reg>& results = program.info[i].writes;
    program.ops[i].observes &= !results.empty() && is_read[results[0]];
  }
}

/// Gives each collective Op a copy that works on the staging rows, as its `target`.
void add_staged_copies(Program& program) {
  for (size_t i = 0, count = program.ops.size(); i < count; ++i) {
    if (program.ops[i].flow != Flow::JoinMembers && program.ops[i].flow != Flow::JoinWarp) continue;
    program.ops[i].target = program.ops.size();
    Op staged = program.ops[i];
    for (Reg operand = 0; operand < staged.r.size(); ++operand) staged.r[operand] = kStaging + operand;
    program.ops.push_back(std::move(staged));
    program.info.push_back({.instruction = program.info[i].instruction, .family = program.info[i].family});
  }
}

}  // namespace

Program lower(const Module::Loaded& module, const Kernel& kernel) {
  if (module.syntax.address_size != 64) {
    fail<Undecided>("{}: the simulator supports only '.address_size 64'", module.syntax.origin);
  }
  Program program{.module = &module.syntax, .kernel = module.functions.at(kernel.name)};
  Lowering(module, program).lower_kernel(kernel);
  rank_for_reconvergence(program);
  keep_observers_that_are_used(program);
  add_staged_copies(program);
  if (program.uses_wgmma) watch_wgmma_registers(program);
  return program;
}

}  // namespace warpsmith::sim
