// A nonlinear least-squares problem: half the sum over all factors of loss(|residual|^2).
#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace warpsmith::solve {

/// A vector's element, an angle, a quaternion (x, y, z, w), a translation and then one of those, or that and a scale.
enum class Space : uint8_t { Real, SO2, SO3, SE2, SE3, Sim3 };
/// The product of its spaces.
using Manifold = std::vector<Space>;

/// Variables on one manifold. The spans are the caller's, and are read while a solver is made.
struct Variables {
  std::string name;
  Manifold manifold;
  std::span<const double> values;
  std::span<const bool> fixed;  // one for each variable

  int64_t count() const { return std::ssize(fixed); }
};

struct Loss {
  enum class Kind : uint8_t { Squared, Huber, Cauchy };
  Kind kind = Kind::Squared;
  double scale = 1;  // the residual's norm at which it departs from the square
};

/// Factors with one residual.
struct Factors {
  /// An argument of the residual.
  struct Slot {
    int set = 0;  // among the problem's variables
    std::span<const int64_t> indices;
  };

  std::string name;
  /// For one factor. It takes each slot's variable, the factor's row of `data`, and then `constants`.
  Graph residual;
  std::vector<Slot> slots;
  std::span<const double> data;
  std::vector<std::vector<double>> constants;
  Loss loss;

  int64_t count() const { return std::ssize(slots[0].indices); }
  int64_t data_width() const { return product(residual.extents(residual.inputs()[slots.size()].node)); }
};

struct Problem {
  std::vector<Variables> variables;
  std::vector<Factors> factors;
  DType dtype = DType::F64;
};

constexpr int64_t kMostFactors = 1 << 28;    // of one kind
constexpr int64_t kMostVariables = 1 << 26;  // of one set
constexpr int kMostFreedom = 18;             // of one variable, whose block of the Hessian a thread holds
constexpr int kMostResiduals = 32;
constexpr int kMostSlots = 8;

/// An InputError that names the factor or the variable, unless the problem is whole and within those limits.
void validate(const Problem& problem);

}  // namespace warpsmith::solve
