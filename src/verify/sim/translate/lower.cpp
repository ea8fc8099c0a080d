// Control flow: labels become indices, and calls are inlined, so that lanes reconverge across them.
#include <algorithm>

#include "ir/support/error.h"
#include "verify/sim/isa/lanewise.h"
#include "verify/sim/isa/table.h"
#include "verify/sim/translate/symbols.h"
#include "verify/sim/translate/translator.h"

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
      Translator d(program_, symbols_, frame, instruction);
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
        d.translate();
      }
    }
    starts.push_back(program_.ops.size());
    for (const Jump& jump : jumps) program_.ops[jump.op].target = starts[jump.instruction];
  }

  void jump(Translator& t, Jumps& jumps, size_t instruction) {
    jumps.push_back({program_.ops.size(), instruction});
    t.op.flow = Flow::Branch;
    t.emit(Handler{});
  }

  static size_t find_label(Translator& t, const Frame& frame, int scope, const ptx::Operand& label) {
    for (; scope >= 0; scope = frame.function->scopes[scope].parent) {
      const auto& labels = frame.function->scopes[scope].labels;
      if (auto found = labels.find(label.name); found != labels.end()) return found->second;
    }
    t.malformed(label.position, fmt::format("there is no label '{}'", label.name));
  }

  void lower_table_jump(Translator& t, const Frame& frame, int scope, Jumps& jumps) {
    const ptx::Operand& table = t.operand(1);
    const std::vector<ptx::Operand>* targets = nullptr;
    for (int at = scope; at >= 0 && !targets; at = frame.function->scopes[at].parent) {
      const auto& tables = frame.function->scopes[at].branch_targets;
      if (auto found = tables.find(table.name); found != tables.end()) targets = &found->second;
    }
    if (!targets) t.malformed(table.position, fmt::format("there is no .branchtargets list '{}'", table.name));
    Reg index = t.source(0, Type::U32);
    Reg chosen = t.temporary();
    for (size_t i = 0; i < targets->size(); ++i) {
      t.op = {.r = {chosen, index, t.constant(i)}};
      t.emit(lanewise([](uint32_t a, uint32_t b) { return a == b; }));
      t.op = {.guard = chosen};
      jump(t, jumps, find_label(t, frame, scope, (*targets)[i]));
    }
    t.op = {};
    translate_trap(t);
  }

  static void copy_register(Translator& t, Reg to, Reg from, Type type) {
    for (int row = 0; row < (bits_of(type) + 31) / 32; ++row) {
      t.op.r = {to + row, from + row};
      t.emit(copy_row);
    }
  }

  /// A parameter in .param space is the caller's own variable; one in a register is copied.
  Binding bind_parameter(Translator& t, const ptx::Variable& formal, const ptx::Operand& actual) {
    if (formal.space == Space::Register) return symbols_.place(formal);
    if (t.space_of(actual) != Space::Local) t.unsupported("an argument that is not a .param variable");
    return t.lookup(actual);
  }

  struct Call {
    std::span<const ptx::Operand> results;
    const ptx::Operand* target = nullptr;
    std::span<const ptx::Operand> arguments;
  };

  static bool is_running(const Frame& caller, const ptx::Function& function) {
    return caller.function == &function || (caller.caller && is_running(*caller.caller, function));
  }

  void lower_call(Translator& t, const Frame& caller, Jumps& jumps, size_t next_instruction) {
    using Kind = ptx::Operand::Kind;
    size_t at = 0;
    Call call;
    if (t.operand(0).kind == Kind::List) call.results = t.operand(at++).items;
    call.target = &t.operand(at++);
    if (at < t.operand_count()) call.arguments = t.operand(at).items;
    if (auto found = module_.functions.find(call.target->name); found != module_.functions.end()) {
      return inline_call(t, caller, call, *found->second);
    }

    // Through a pointer: one test and one inlined copy for each function that it could be.
    auto fits = [&](const ptx::Operand& actual, const ptx::Variable& formal) {
      return formal.space == Space::Register ||
             (t.space_of(actual) == Space::Local && t.lookup(actual).bytes == formal.bytes());
    };
    Reg pointer = t.source(*call.target, Type::U64);
    Reg differs = t.temporary();
    for (const ptx::Function* callee : module_.pointed_to) {
      if (callee->scopes.empty() || is_running(caller, *callee) ||
          !std::equal(call.results.begin(), call.results.end(), callee->results.begin(), callee->results.end(), fits) ||
          !std::equal(call.arguments.begin(), call.arguments.end(), callee->parameters.begin(),
                      callee->parameters.end(), fits)) {
        continue;
      }
      t.op = {.r = {differs, pointer, t.constant(module_.address_of(*callee), true)}};
      t.emit(lanewise([](uint64_t a, uint64_t b) { return a != b; }));
      size_t skip = program_.ops.size();
      t.op = {.guard = differs, .flow = Flow::Branch};
      t.emit(Handler{});
      t.op = {};
      inline_call(t, caller, call, *callee);
      jump(t, jumps, next_instruction);
      program_.ops[skip].target = program_.ops.size();
    }
    t.emit(+[](Warp& warp, const Op& op, Mask) {
      const Program& program = warp.cluster->program;
      fail<Undecided>("{}:{}: a call through a pointer is recursive, or leads to no function of its type",
                      program.module->origin, program.info_of(op).instruction->position.line);
    });
  }

  void inline_call(Translator& t, const Frame& caller, const Call& call, const ptx::Function& callee) {
    auto [results, target, arguments] = call;
    if (callee.scopes.empty()) {
      if (callee.name == "vprintf") return t.emit(do_nothing);
      if (callee.name == "__assertfail") return translate_trap(t);
      t.unsupported(fmt::format("a call to '{}', which has no body", callee.name));
    }
    if (results.size() != callee.results.size() || arguments.size() != callee.parameters.size()) {
      t.malformed(target->position, fmt::format("'{}' has {} parameters and {} results", callee.name,
                                                callee.parameters.size(), callee.results.size()));
    }
    if (is_running(caller, callee) || caller.depth == kMaxCallDepth) t.unsupported("recursive or very deep calls");

    Frame frame{.function = &callee, .caller = &caller, .depth = caller.depth + 1};
    t.emit(do_nothing);
    for (size_t i = 0; i < arguments.size(); ++i) {
      const ptx::Variable& formal = callee.parameters[i];
      const Binding& bound = frame.parameters[formal.name] = bind_parameter(t, formal, arguments[i]);
      if (formal.space == Space::Register)
        copy_register(t, bound.row, t.source(arguments[i], formal.type), formal.type);
    }
    for (size_t i = 0; i < results.size(); ++i) {
      frame.parameters[callee.results[i].name] = bind_parameter(t, callee.results[i], results[i]);
    }
    lower_body(frame);
    for (size_t i = 0; i < results.size(); ++i) {
      const ptx::Variable& formal = callee.results[i];
      if (formal.space != Space::Register) continue;
      copy_register(t, t.result(results[i], formal.type), symbols_.place(formal).row, formal.type);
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
