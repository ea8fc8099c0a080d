#pragma once

#include "apps/solve/cholesky.h"

namespace warpsmith::solve {

constexpr int64_t kMostIterations = 1 << 20;

/// Why a solve ended. The three after `Running` mean that it converged.
enum class Stop : uint8_t { Running, SmallGain, Rounding, ZeroCost, Stalled, NotFinite };

/// Iterates until it stops or has made the state's `Until` iterations, and can go on from there in another launch.
/// "history" gets the cost after each.
void levenberg_marquardt(Sequence& sequence, const Model& model, const SparseCholesky* factor);

}  // namespace warpsmith::solve
