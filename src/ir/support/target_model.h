// The parts of a target that only the compiler reads. target.cpp has their values.
#pragma once

#include "ir/support/target.h"

namespace warpsmith {

/// How the result of a subgroup's MMA lies in its registers. Its row is (register, lane), and its column (lane,
/// register), with the second of each fastest. A wgmma's result is such fragments, stacked by warp and side by side.
struct FragmentLayout {
  int row_lanes = 0;
  int column_lanes = 0;  // the faster in a lane's number
  int row_registers = 0;
  int column_registers = 0;

  constexpr int rows() const { return row_registers * row_lanes; }
  constexpr int columns() const { return column_lanes * column_registers; }
};

/// The tensor cores, and the TMA that feeds them. Architecture says which of these a GPU has.
struct TensorUnits {
  struct Wgmma {
    int warps = 0;  // a warpgroup
    int most_columns = 0;
    int most_pending = 0;     // groups in flight
    int least_registers = 0;  // that setmaxnreg may leave a thread
    int most_registers = 0;
  };

  struct Tma {
    int dimensions = 0;
    int longest_box = 0;
    int longest_step = 0;
    int global_alignment = 0;  // bytes, of a tensor's start and strides
    int shared_alignment = 0;
    int narrowest_swizzle = 0;  // bytes in a row
    int widest_swizzle = 0;
    int swizzle_rows = 0;  // after which the pattern repeats
  };

  FragmentLayout fragment;
  int depth_bytes = 0;  // of each operand's row, in one instruction
  Wgmma wgmma;
  Tma tma;

  constexpr int warpgroup_threads() const { return wgmma.warps * fragment.row_lanes * fragment.column_lanes; }
  constexpr int wgmma_rows() const { return wgmma.warps * fragment.rows(); }
};

/// The cost model's constants, for one multiprocessor and one cycle unless they say otherwise.
struct Costs {
  double launch_microseconds = 0;
  double cluster_microseconds = 0;  // to start together and to end together
  double block_nanoseconds = 0;     // the whole GPU starts one block at a time
  double bandwidth_share = 0;       // of the data sheet's, that a copy reaches
  double cluster_share = 0;         // of the multiprocessors, since a cluster must lie within a group of them
  double l1_resident_bytes = 0;     // a tensor up to this size stays in L1
  double l2_bytes = 0;
  double l2_slices = 0;
  double tma_request_bytes = 0;  // what a TMA request for a line costs, in `l2_bytes`
  double multiply_adds = 0;      // of 16 bits, by wgmma
  double warp_mma_share = 0;     // of those, that a warp's own MMA reaches
  double issued_warps = 0;
  double load_cycles = 0;  // from memory that is busy
  double block_start_cycles = 0;
  double barrier_cycles = 0;
  double cluster_barrier_cycles = 0;
  double shuffle_cycles = 0;
  double atomic_cycles = 0;
};

}  // namespace warpsmith
