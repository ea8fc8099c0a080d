#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string>
#include <vector>

#include "verify/ptx/module.h"

namespace warpsmith::sim {

using ptx::Space;
using ptx::Type;

/// One bit a lane.
using Mask = uint32_t;
constexpr int kLanes = 32;
constexpr Mask kAllLanes = ~Mask{0};
constexpr Mask lane_bit(int lane) { return Mask{1} << lane; }
constexpr int first_lane(Mask mask) { return std::countr_zero(mask); }

/// The set bits of a mask, for a range-based loop.
struct LanesOf {
  Mask rest;
  LanesOf begin() const { return *this; }
  LanesOf end() const { return {0}; }
  int operator*() const { return first_lane(rest); }
  void operator++() { rest &= rest - 1; }
  bool operator==(const LanesOf&) const = default;
};

/// 32 bits of a register in every lane. A wider register takes consecutive rows, low bits first; the unused bits of a
/// narrower one are arbitrary; a predicate is all zeros or all ones. Constants have rows too.
struct alignas(64) Row : std::array<uint32_t, kLanes> {};

/// The index of a register's first row.
using Reg = uint32_t;
constexpr Reg kZero = 0;     // 4 rows that an absent operand reads
constexpr Reg kSink = 4;     // 4 rows that `_` writes
constexpr Reg kStaging = 8;  // 6 rows through which lanes at different instructions exchange operands
constexpr Reg kCarry = 14;
constexpr Reg kFirstFreeRow = 15;

enum class Rounding : uint8_t { Nearest, Zero, Down, Up };
enum class Order : uint8_t { Weak, Volatile, Relaxed, Acquire, Release, AcquireRelease };
enum class Scope : uint8_t { Block, Cluster, Grid };
constexpr bool acquires(Order order) { return order == Order::Acquire || order == Order::AcquireRelease; }
constexpr bool releases(Order order) { return order == Order::Release || order == Order::AcquireRelease; }

enum class Flow : uint8_t {
  Next,
  Branch,
  Exit,
  /// Waits for the lanes in the member mask r[5], which may be at another instruction of the same kind.
  /// Only r[0] and r[1] are written and only r[2] to r[5] are read, one row each.
  JoinMembers,
  /// The same, for all live lanes.
  JoinWarp,
  /// Waits for all live lanes to reach this very instruction.
  Aligned,
};

struct Address {
  Reg base = kZero;
  bool wide = true;  // whether the base has 64 bits
  Space space = Space::Generic;
  int64_t offset = 0;
};

struct Warp;
struct Op;
using Handler = void (*)(Warp& warp, const Op& op, Mask lanes);

/// One lane's operands r[1] to r[4]. Bits beyond an operand's type are arbitrary.
struct Values {
  uint64_t a, b, c, d;
};
using ScalarFunction = uint64_t (*)(const Op& op, const Values& in);

/// A translated instruction. Most become one Op.
struct Op {
  Handler run = nullptr;
  Reg guard = kZero;  // kZero means unguarded
  bool guard_negated = false;
  Flow flow = Flow::Next;
  bool starts_block = false;  // of the control flow graph
  bool watched = false;       // touches a register that wgmma may own
  bool counted = false;       // the one Op that stands for its instruction in the statistics
  bool ftz = false;
  bool saturate = false;
  bool wide_result = false;
  bool observes = false;         // an atomic whose result is used
  bool read_only_cache = false;  // ld.global.nc
  std::array<Reg, 6> r = {};     // the result first
  Type type = Type::B32;
  std::array<Type, 3> from = {};
  Rounding rounding = Rounding::Nearest;
  Order order = Order::Weak;
  Scope scope = Scope::Grid;
  uint32_t mode = 0;                   // the handler's own
  uint32_t size = 0;                   // the handler's own: bytes, or a count
  std::array<uint32_t, 3> shape = {};  // M, N and K
  uint32_t target = 0;
  uint32_t rank = 0;  // divergent lanes run lowest rank first
  uint32_t poll_slot = 0;
  ScalarFunction scalar = nullptr;
  std::array<Address, 3> address;
  std::vector<Reg> list;  // vector operands, end to end
};

/// What is known of an Op but not needed to run it.
struct OpInfo {
  enum class Role : uint8_t { Other, Move, Wgmma };
  const ptx::Instruction* instruction = nullptr;
  std::string family;
  Role role = Role::Other;
  std::vector<Reg> reads;
  std::vector<Reg> writes;
};

using SpecialRegister = uint64_t (*)(const Warp& warp, int lane, int axis);

/// Shared addresses start here, as on Hopper.
constexpr uint32_t kSharedStart = 1024;
constexpr uint32_t kMaxSharedBytes = 227 * 1024;

/// A kernel with its calls inlined, ready to run.
struct Program {
  struct Constant {
    Reg row;
    uint32_t value;
  };
  struct Special {
    Reg row;  // two rows
    SpecialRegister value;
    int axis;
  };
  struct SharedVariable {
    std::string name;
    uint32_t address;
    uint32_t bytes;
  };

  const ptx::Module* module = nullptr;
  const ptx::Function* kernel = nullptr;
  std::vector<Op> ops;
  std::vector<OpInfo> info;
  uint32_t rows = kFirstFreeRow;
  std::vector<Constant> constants;
  std::vector<Special> specials;
  std::vector<SharedVariable> shared;
  uint32_t static_shared_bytes = 0;
  uint32_t dynamic_shared_address = kSharedStart;
  std::string dynamic_shared_name = "memory";
  uint32_t local_bytes = 0;
  uint32_t poll_slots = 0;
  bool uses_reserved_shared = false;  // the bytes before kSharedStart
  bool uses_wgmma = false;
  bool uses_tiles = false;  // moves shared memory mostly 16 bytes at a time

  uint32_t index_of(const Op& op) const { return static_cast<uint32_t>(&op - ops.data()); }
  const OpInfo& info_of(const Op& op) const { return info[index_of(op)]; }
};

}  // namespace warpsmith::sim
