// The statements of a kernel. Each runs in every thread, once for every point of the register axes that it depends on,
// so a value is a tile held in registers. docs/develop/schedules.md gives their text forms.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "ir/axis.h"
#include "ir/operators.h"
#include "ir/support/lexer.h"

namespace warpsmith::schedule {

using Names = std::vector<std::string>;
struct Statement;
using Block = std::vector<Statement>;

/// An element of a parameter or a shared buffer.
struct Element {
  std::string buffer;
  Index offset;
};

/// One instruction moves `width` neighbours along a register axis.
struct Vector {
  std::string axis;
  int width = 1;
};

struct Constant {
  std::string name;
  DType dtype;
  Scalar value;
};

/// An index expression as a value.
struct Iota {
  std::string name;
  DType dtype;
  Index value;
};

struct Apply {
  std::string name;
  Op op;
  Names operands;
  DType target = DType::F32;  // of a conversion
  std::string paired;         // an axis along which 16-bit values are taken two at a time, and the result is rounded
  Arithmetic arithmetic = Arithmetic::Free;
};

/// Gives 0 where the guard fails.
struct Load {
  std::string name;
  Element from;
  Vector vector;
  Index guard = 1;
};

struct Store {
  Element to;
  std::string value;
  Vector vector;
  Index guard = 1;
  std::optional<Reducer> reducer;  // atomically, into what is there
};

/// A name for an index expression that is never negative and does not vary along a register axis.
struct Let {
  std::string name;
  Index value;

  Index variable() const { return Index::axis(name, value.range().high + 1); }
};

/// A tile read at other places: each of `axes` takes the value beside it, which is known once loops are unrolled.
struct Pick {
  std::string name;
  std::string value;
  Names axes;
  std::vector<Index> places;
};

/// A value held in pairs along `axis`, as an MMA takes it. One of 16 bits is rounded, and has two to a register.
struct Pack {
  std::string name;
  std::string value;
  std::string axis;
};

/// `times` * (the `bits` bits of an integer from bit `at` on) + `plus`, as a 16-bit float that is packed along `axis`.
struct Unpack {
  std::string name;
  std::string word;
  int bits = 0;
  Index at;  // known once loops are unrolled
  bool is_signed = false;
  DType dtype;
  std::string axis;
  Scalar times = {1};
  Scalar plus;
};

/// A value as an index variable. Where the guard holds, one outside [0, bound) stops the kernel; elsewhere it is 0.
struct Lookup {
  std::string name;
  std::string value;
  Index bound;
  Index guard = 1;
  bool trusted = false;  // it is not checked: the value is in range wherever the index is used
};

/// Starts a cp.async from global to shared memory, which writes zeros where the guard fails.
struct Copy {
  static constexpr int kLeastBytes = 4;
  Element to;
  Element from;
  Vector vector;
  Index guard = 1;
};

/// Closes a group of the thread's copies.
struct CommitCopies {};

/// Waits until at most `pending` groups are in flight.
struct AwaitCopies {
  static constexpr int kMostPending = 15;
  Index pending;
};

struct Barrier {
  bool warp = false;        // only the threads of a warp meet
  bool for_copies = false;  // what they wrote to shared memory is then visible to TMA and wgmma
  bool cluster = false;     // all the blocks of the cluster meet
};

/// A reducer's state for each point of `axes`, with nothing accumulated yet.
struct State {
  std::string name;
  Reducer reducer;
  DType dtype;
  Names axes;
  bool last_wins = false;  // among equal extremes
};

/// Accumulates one value, or the fields of another state, into a state, once for each point of the register axes
/// `over`.
struct Accumulate {
  std::string state;
  Names values;
  Names over;
  Index position;  // of the element, for a reducer that finds an index
  Index guard = 1;
};

/// Replaces the value of a state that has one field.
struct Assign {
  std::string state;
  std::string value;
};

/// Reduces the states along one thread axis, and along the cluster if asked, and gives each of them the result.
struct Combine {
  std::string state;
  std::string axis;
  bool cluster = false;
};

struct Field {
  std::string name;
  std::string state;
  std::string field;
};

/// The inclusive scan of `value` in the order of `outer`, `threads` and `inner`, any of which may be empty. It starts
/// from the state and leaves the total there. `names` has a result for each of the reducer's fields.
struct Scan {
  Names names;
  std::string state;
  std::string value;
  std::string outer;
  std::string threads;
  std::string inner;
  Index position;
  Index guard = 1;
};

/// Keeps the `first` smallest integers, in order, in a `min` state. They lie along the register axis `inner`, and on
/// through a run of neighbours along `threads`. With a value, each run takes in its own threads' elements. With none,
/// all the runs along `threads` are merged, and each gets the result.
struct Sort {
  std::string state;
  std::string value;
  std::string outer;  // of the value
  std::string threads;
  std::string inner;
  int64_t first = 1;
  bool fresh = false;  // the state is replaced
};

/// For each of a block's digits, which are looked-up indices, the number of equal ones before it in the order of warps,
/// `over` and lanes. The shared array `counts` gets the number of each, and may be read at once.
struct Rank {
  std::string name;
  std::string digit;
  std::string over;
  std::string counts;
};

struct For {
  std::string name;
  Index count;
  Block body;
  int unroll = 1;
  int usually = 0;  // what the cost model takes for a count that comes from data, unless it is 0

  Index variable() const { return Index::axis(name, count.range().high); }
};

struct If {
  Index condition;
  Block body;
};

/// The work of the warpgroups for which the condition holds. With `registers`, setmaxnreg makes that their share.
struct Role {
  Index condition;
  Block body;
  int registers = 0;
};

/// One use of a pipeline's stage. Uses are numbered from 0, and use n has stage n % stages.
struct Slot {
  std::string pipeline;
  Index number;
};

/// One thread waits until the slot is free, and says how many bytes will fill it.
struct Acquire {
  Slot slot;
  int64_t bytes = 0;
};

/// A warp that copies into the slot waits until it is free.
struct AwaitFree {
  Slot slot;
};

/// The slot is not full until this warp's copies so far have arrived.
struct CopiesFill {
  Slot slot;
};

/// Waits until the slot is full.
struct Consume {
  Slot slot;
};

/// Says that this warp has done with the slot.
struct Release {
  Slot slot;
};

/// A box of a tensor map, by the coordinates of its first element.
struct Box {
  std::string map;
  std::vector<Index> coordinates;
};

struct TmaLoad {
  Element to;
  Box from;
  Slot slot;
  bool multicast = false;  // to the same place in every block of the cluster
};

struct TmaStore {
  Box to;
  Element from;
  std::optional<Reducer> reducer;  // atomically, into what is there
};

/// Waits until at most `pending` of the thread's TMA stores have yet to read shared memory.
struct AwaitStores {
  int pending = 0;
};

/// A barrier for `threads` threads, at which some wait and others only arrive, as warpgroups in ping-pong do.
struct NamedBarrier {
  Index number;
  int threads = 0;
  bool waits = false;
};

/// A matrix in a swizzled shared array, or a packed value. A shared matrix is cut into panels as wide as the swizzle.
struct Matrix {
  Element start;
  bool in_registers = false;
  bool transposed = false;  // the panels' rows run along the depth, so their width is across it
  int64_t panel = 0;        // elements from one panel to the next
};

/// The axes of a packed matrix of 64 rows. With a depth of 8 it has none for the eights.
constexpr size_t packed_rank(int64_t depth) { return depth > 8 ? 3 : 2; }

/// Starts a warpgroup's state += a * b^T, 64 rows at a time. The state's last three axes are the columns in eights, the
/// row's half and the pair of columns.
struct Wgmma {
  std::string state;
  Matrix a;
  Matrix b;
  int64_t depth = 0;
  bool fresh = false;  // the state is replaced
  bool open = false;   // the next one joins its group
};

/// Waits until at most `pending` groups are in flight; `states` may then be used.
struct AwaitWgmma {
  int pending = 0;
  Names states;
};

/// A warp's state += a * b^T on 16 x 8 tiles. The state's last two axes are the row's half and the pair of columns, and
/// the four threads of a quad hold different parts of the depth, each along the register axis `along`.
struct WarpMma {
  std::string state;
  std::string a;
  std::string b;
  std::string along;
  bool exact = false;  // f32 operands are not rounded to TF32, and the state is rounded to nearest
};

using Action = std::variant<Constant, Iota, Apply, Load, Store, Let, Pick, Pack, Unpack, Lookup, Copy, CommitCopies,
                            AwaitCopies, Barrier, State, Accumulate, Assign, Combine, Field, Scan, For, If, Role,
                            Acquire, Consume, Release, TmaLoad, TmaStore, AwaitStores, NamedBarrier, Wgmma, AwaitWgmma,
                            WarpMma, Sort, Rank, AwaitFree, CopiesFill>;

struct Statement {
  Action action;
  Position position;  // in the text that it was read from
};

using UseCounts = std::unordered_map<std::string, int>;

/// Counts each mention of a name in the statements and their bodies, other than before an "=".
void count_uses(std::span<const Statement> statements, UseCounts& counts);

}  // namespace warpsmith::schedule
