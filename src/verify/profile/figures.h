// What the instruments say of a program's kernels. Each fills in what it can see, and diagnose.cpp reads the result.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "verify/profile/profile.h"

namespace warpsmith::profiling {

struct Place {
  std::string file;
  int line = 0;  // 0 if unknown

  bool operator<(const Place& other) const { return line != other.line ? line < other.line : file < other.file; }
};

/// One instruction of machine code, or of PTX where there is no disassembler.
struct Instruction {
  enum class Kind : uint8_t { Other, GlobalLoad, AsyncCopy, Local, WarpMma, Wgmma };

  std::string opcode;
  Kind kind = Kind::Other;
  int bytes = 0;  // that one thread loads
  Place place;
  double executions = 1;                 // by a warp; only Nsight Compute counts them
  std::map<std::string, double> stalls;  // samples, by reason
};

/// Global sectors or shared wavefronts of one whole launch.
struct Traffic {
  struct Excess {
    Place place;
    std::string opcode;
    double actual = 0;
    double ideal = 0;
  };

  std::vector<Excess> excesses;
  double total = 0;
};

/// All launches of one kernel with one grid and block. Counts are of one launch.
struct KernelFigures {
  std::string name;
  size_t first_launch = 0;  // in Executable::launches
  int launches = 1;
  int64_t blocks = 0;
  int threads = 0;
  int dynamic_shared_bytes = 0;
  std::optional<Resources> resources;
  std::vector<Instruction> code;
  bool has_machine_code = false;

  double warp_instructions = 0;  // 0 if it was not run
  Traffic global;
  Traffic shared;
  std::optional<double> microseconds;

  bool has(Instruction::Kind kind) const;
};

struct Figures {
  Target target;
  Work work;
  std::optional<double> microseconds;
  std::vector<KernelFigures> kernels;
};

/// The kind and width of an instruction of machine code, such as "LDG.E.128".
Instruction machine_instruction(std::string_view text);
/// The instructions of each function in the output of `nvdisasm -gi`, by symbol.
std::map<std::string, std::vector<Instruction>> read_disassembly(std::string_view listing);
/// Fills in resources and code. False if no machine code could be read.
bool read_code(const Compiled& compiled, Figures& figures);

/// Runs a few blocks of each kernel on the simulator, on zeros. Gives a note for each that it could not run.
std::vector<std::string> sample_blocks(const Compiled& compiled, Figures& figures);

/// Runs the program once under Nsight Compute. Undecided, with the cause, if that is missing or gives no counters.
void count_events(const Compiled& compiled, const std::string& device, const ProfileOptions& options, Figures& figures);
/// Takes in Nsight Compute's raw page and source page, as CSV. They cover the first launch of each kernel, in order.
void read_counters(std::string_view raw_page, std::string_view source_page, Figures& figures);
/// The worker's side of `count_events`.
void run_for_counters(const std::string& device, const std::string& request_file);

/// Classifies by roofline, and runs the analyses that fit.
Profile diagnose(const Figures& figures);

}  // namespace warpsmith::profiling
