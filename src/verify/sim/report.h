#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace warpsmith::sim {

/// An instruction's place in the PTX, and in the source if the PTX has `.loc` lines.
struct Site {
  std::string instruction;  // as written, without operands: "ld.shared.f32"
  int ptx_line = 0;
  std::string file;          // the outermost caller, for inlined code
  int line = 0;              // 0 if unknown
  std::string inlined_from;  // "file:line" in the innermost inlined function; empty if there is none
};

/// One thread at one instruction.
struct Access {
  Site site;
  std::array<uint32_t, 3> block = {};
  std::array<uint32_t, 3> thread = {};
  std::string action;  // "reads", "writes", "waits at", ...
};

struct Finding {
  enum class Kind : uint8_t {
    Race,
    AsyncHazard,  // memory or registers touched while an asynchronous operation owns them
    MissingProxyFence,
    Deadlock,
    BarrierMisuse,  // divergent barriers, wrong arrival or byte counts
    OutOfBounds,
    Misaligned,
    ReadOnly,
    Uninitialised,
    Trap,
    IllegalInstruction,  // operands that the manual forbids, such as a bad tensor map
  };
  Kind kind = Kind::Race;
  std::string message;           // what went wrong
  std::string address;           // "out0+128", "shared tile+4"; empty if there is none
  std::vector<Access> accesses;  // the earlier one first
  std::string advice;            // the synchronisation that is missing; may be empty
  uint64_t count = 1;            // how often these instructions met in this way
  bool stray = false;            // the address is near no allocation
};

/// A memory instruction that needed more passes than its bytes do. Counted only when hazards are on.
struct Inefficiency {
  Site site;
  uint64_t requests = 0;  // executions by a warp
  uint64_t actual = 0;    // shared memory wavefronts, or 32-byte global sectors
  uint64_t ideal = 0;
};

struct Report {
  std::vector<Finding> findings;
  /// False if a finding stopped the launch, so that its outputs are incomplete.
  bool finished = true;
  uint64_t blocks_run = 0;
  uint64_t blocks_in_grid = 0;
  uint64_t thread_instructions = 0;
  /// Executions by a warp of each class of instruction: "fma", "ld.global", "wgmma.mma_async", ...
  std::map<std::string, uint64_t> instruction_classes;
  std::vector<Inefficiency> bank_conflicts;
  std::vector<Inefficiency> uncoalesced;
};

/// "race", "out-of-bounds", ...
std::string_view name_of(Finding::Kind kind);
/// The finding as a few lines for a person, without a final newline.
std::string describe(const Finding& finding);

}  // namespace warpsmith::sim
