// What can be read without running anything: the assembler's report, the machine code, and else the PTX.
#include <algorithm>
#include <cstdlib>

#include "ir/support/error.h"
#include "ir/support/text.h"
#include "runtime/device/signatures.h"
#include "verify/profile/figures.h"
#include "verify/profile/tools.h"
#include "verify/ptx/parse.h"

namespace warpsmith::profiling {
namespace {

using Kind = Instruction::Kind;

constexpr double kToolSeconds = 120;

bool has_part(std::string_view opcode, std::string_view part) {
  return fmt::format("{}.", opcode).find(fmt::format(".{}.", part)) != std::string::npos;
}

int machine_load_bytes(std::string_view opcode) {
  if (has_part(opcode, "U8") || has_part(opcode, "S8")) return 1;
  if (has_part(opcode, "U16") || has_part(opcode, "S16")) return 2;
  return has_part(opcode, "256") ? 32 : has_part(opcode, "128") ? 16 : has_part(opcode, "64") ? 8 : 4;
}

Instruction ptx_instruction(const std::string& opcode, Place place) {
  Instruction instruction{.opcode = opcode, .place = std::move(place)};
  if (opcode.starts_with("wgmma.mma") || opcode.starts_with("tcgen05.mma")) instruction.kind = Kind::Wgmma;
  if (opcode.starts_with("mma.") || opcode.starts_with("wmma.mma")) instruction.kind = Kind::WarpMma;
  if (opcode.starts_with("cp.async") && has_part(opcode, "global")) instruction.kind = Kind::AsyncCopy;
  if ((opcode.starts_with("ld.") || opcode.starts_with("st.")) && has_part(opcode, "local"))
    instruction.kind = Kind::Local;
  if (opcode.starts_with("ld.") && has_part(opcode, "global")) {
    const int bits = std::atoi(opcode.c_str() + opcode.find_last_not_of("0123456789") + 1);
    instruction.kind = Kind::GlobalLoad;
    instruction.bytes = bits / 8 *
                        (has_part(opcode, "v8")   ? 8
                         : has_part(opcode, "v4") ? 4
                         : has_part(opcode, "v2") ? 2
                                                  : 1);
  }
  return instruction;
}

std::vector<Instruction> ptx_code(const ptx::Module& module, const std::string& symbol, bool is_source) {
  std::vector<Instruction> code;
  for (const ptx::Function& function : module.functions) {
    if (function.name != symbol) continue;
    for (const ptx::Instruction& instruction : function.instructions) {
      const auto file = module.files.find(instruction.source.file);
      Place place;
      if (is_source) {
        place = {module.origin, instruction.position.line};
      } else if (file != module.files.end()) {
        place = {file->second, instruction.source.line};
      }
      code.push_back(ptx_instruction(instruction.opcode, place));
    }
  }
  return code;
}

/// A source's machine code, as far as the tools on this machine show it.
struct Assembly {
  std::string log;
  std::map<std::string, std::vector<Instruction>> functions;
};

Assembly assembly_of(const Binary& binary, const Target& target) {
  const Workshop workshop;
  const std::string cubin = workshop.write("code.cubin", binary.cubin);
  Assembly assembly{binary.log};
  if (binary.cubin.empty()) {
    const auto assembler = find_tool("ptxas");
    if (!assembler) return assembly;
    assembly.log = workshop.run({*assembler, "-v", "-lineinfo", "-arch", target.architecture(), "-o", cubin,
                                 workshop.write("code.ptx", binary.ptx)},
                                kToolSeconds);
  }
  const auto disassembler = find_tool("nvdisasm");
  if (!disassembler) return assembly;
  // The source lines of PTX are its own.
  const char* lines = binary.cubin.empty() ? "-gp" : "-gi";
  assembly.functions = read_disassembly(workshop.run({*disassembler, "-c", lines, cubin}, kToolSeconds));
  for (auto& [symbol, code] : assembly.functions) {
    for (Instruction& instruction : code)
      instruction.place.file = binary.cubin.empty() ? binary.name : instruction.place.file;
  }
  return assembly;
}

}  // namespace

bool KernelFigures::has(Kind kind) const { return std::ranges::count(code, kind, &Instruction::kind) > 0; }

Instruction machine_instruction(std::string_view text) {
  const auto next_word = [&] {
    text.remove_prefix(std::min(text.find_first_not_of(" \t{"), text.size()));
    const std::string_view word = text.substr(0, text.find_first_of(" ;"));
    text.remove_prefix(word.size());
    return word;
  };
  std::string_view opcode = next_word();
  if (opcode.starts_with('@')) opcode = next_word();
  const std::string_view stem = opcode.substr(0, opcode.find('.'));
  Instruction instruction{std::string(opcode)};
  if (stem == "LDG") instruction = {instruction.opcode, Kind::GlobalLoad, machine_load_bytes(opcode)};
  if (stem == "LDGSTS" || stem == "UTMALDG" || stem == "UBLKCP") instruction.kind = Kind::AsyncCopy;
  if (stem == "LDL" || stem == "STL") instruction.kind = Kind::Local;
  if (stem.ends_with("MMA")) instruction.kind = stem.size() > 4 ? Kind::Wgmma : Kind::WarpMma;
  return instruction;
}

std::map<std::string, std::vector<Instruction>> read_disassembly(std::string_view listing) {
  constexpr std::string_view kFunction = ".text.";
  constexpr std::string_view kFile = "//## File \"";
  constexpr std::string_view kLine = "\", line ";
  std::map<std::string, std::vector<Instruction>> functions;
  std::vector<Instruction>* code = nullptr;
  Place place;
  for (std::string_view line : lines_in(listing)) {
    line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
    if (line.starts_with(kFunction) && line.ends_with(':')) {
      code = &functions[std::string(line.substr(kFunction.size(), line.size() - kFunction.size() - 1))];
      place = {};
    } else if (const size_t end = line.find(kLine); line.starts_with(kFile) && end != std::string_view::npos) {
      // Inlined code has a line for each caller, and the outermost comes last.
      place = {std::string(line.substr(kFile.size(), end - kFile.size())), std::atoi(line.data() + end + kLine.size())};
    } else if (code != nullptr && line.starts_with("/*") && line.find(';') != std::string_view::npos) {
      code->push_back(machine_instruction(line.substr(line.find("*/") + 2)));
      code->back().place = place;
    }
  }
  return functions;
}

bool read_code(const Compiled& compiled, Figures& figures) {
  bool disassembled = false;
  for (int source = 0; source < std::ssize(compiled.binaries); ++source) {
    const Binary& binary = *compiled.binaries[source];
    const bool is_ptx = compiled.executable.sources[source].language == Executable::Source::Language::Ptx;
    std::optional<ptx::Module> module;
    Assembly assembly{binary.log};
    try {
      assembly = assembly_of(binary, figures.target);
    } catch (const Undecided&) {  // a tool that is older than the code; the PTX serves
    }
    for (KernelFigures& kernel : figures.kernels) {
      const Executable::Launch& launch = compiled.executable.launches[kernel.first_launch];
      if (launch.source != source) continue;
      const std::string& symbol = compiled.kernel(launch).symbol;
      kernel.resources = read_resources(assembly.log, symbol);
      kernel.code = assembly.functions[symbol];
      kernel.has_machine_code = !kernel.code.empty();
      disassembled = disassembled || kernel.has_machine_code;
      if (kernel.has_machine_code) continue;
      if (!module) module = ptx::parse(binary.ptx, binary.name);
      kernel.code = ptx_code(*module, symbol, is_ptx);
    }
  }
  return disassembled;
}

}  // namespace warpsmith::profiling
