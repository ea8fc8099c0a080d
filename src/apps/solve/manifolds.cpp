#include "apps/solve/manifolds.h"

#include <cmath>
#include <numbers>

namespace warpsmith::solve {
namespace {

/// The spaces are products of these, as far as steps go.
enum class Piece : uint8_t { Real, Angle, Quaternion, Scale };

struct PlacedPiece {
  Piece piece;
  int in_point;
  int in_step;
};

struct Pieces {
  std::vector<PlacedPiece> all;
  int storage = 0;
  int freedom = 0;

  explicit Pieces(const Manifold& manifold) {
    using enum Piece;
    static const std::vector<Piece> kOfSpace[] = {{Real},
                                                  {Angle},
                                                  {Quaternion},
                                                  {Real, Real, Angle},
                                                  {Real, Real, Real, Quaternion},
                                                  {Real, Real, Real, Quaternion, Scale}};
    for (const Space space : manifold) {
      for (const Piece piece : kOfSpace[static_cast<int>(space)]) {
        all.push_back({piece, storage, freedom});
        storage += piece == Quaternion ? 4 : 1;
        freedom += piece == Quaternion ? 3 : 1;
      }
    }
  }
};

/// The product of `q` and a quaternion with no real part is this times the other's vector.
SmallMatrix times_vector(const SmallMatrix& q) {
  const auto &x = q(0), &y = q(1), &z = q(2), &w = q(3);
  return SmallMatrix({w, -z, y, z, w, -x, -y, x, w, -x, -y, -z}).part(0, 4, 3);
}

SmallMatrix turned(const SmallMatrix& q, const SmallMatrix& step) {
  const Value angle = map(Op::Sqrt, dot(step, step));
  const Value sine = where(angle < 1e-9, 0.5, map(Op::Sin, angle * 0.5) / angle);
  const SmallMatrix product = map(Op::Cos, angle * 0.5) * q + times_vector(q) * (sine * step);
  return map(Op::Rsqrt, dot(product, product)) * product;
}

double length_of(std::span<const double> q) { return std::hypot(std::hypot(q[0], q[1]), std::hypot(q[2], q[3])); }

}  // namespace

int storage_of(const Manifold& manifold) { return Pieces(manifold).storage; }
int freedom_of(const Manifold& manifold) { return Pieces(manifold).freedom; }

std::optional<std::pair<int64_t, std::string_view>> fault_in(const Manifold& manifold, std::span<const double> points) {
  const Pieces pieces(manifold);
  for (int64_t n = 0; n < std::ssize(points) / pieces.storage; ++n) {
    for (const auto& [piece, at, unused] : pieces.all) {
      const std::span<const double> own = points.subspan(n * pieces.storage + at);
      if (piece == Piece::Quaternion && length_of(own) == 0) return {{n, "a quaternion of zeros"}};
      if (piece == Piece::Scale && own[0] <= 0) return {{n, "a scale that is not positive"}};
    }
  }
  return std::nullopt;
}

void normalize(const Manifold& manifold, std::span<double> points) {
  const Pieces pieces(manifold);
  for (const auto& [piece, at, unused] : pieces.all) {
    for (size_t first = at; piece == Piece::Quaternion && first < points.size(); first += pieces.storage) {
      const double length = length_of(points.subspan(first));
      for (double& element : points.subspan(first, 4)) element /= length;
    }
  }
}

SmallMatrix magnitudes(const Manifold& manifold, const SmallMatrix& point) {
  std::vector<Value> sizes;
  for (const auto& [piece, at, by] : Pieces(manifold).all)
    sizes.resize(by + (piece == Piece::Quaternion ? 3 : 1), piece == Piece::Real ? point(at) : point(at).constant(1));
  return SmallMatrix(sizes);
}

SmallMatrix retract(const Manifold& manifold, const SmallMatrix& point, const SmallMatrix& step) {
  constexpr double kTurn = 2 * std::numbers::pi;
  std::vector<SmallMatrix> moved;
  for (const auto& [piece, at, by] : Pieces(manifold).all) {
    if (piece == Piece::Quaternion) {
      moved.push_back(turned(point.part(at, 4), step.part(by, 3)));
      continue;
    }
    const Value next = piece == Piece::Scale ? point(at) * map(Op::Exp, step(by)) : point(at) + step(by);
    moved.push_back(SmallMatrix({piece == Piece::Angle ? next - map(Op::Round, next / kTurn) * kTurn : next}));
  }
  return stacked(moved);
}

SmallMatrix retraction_jacobian(const Manifold& manifold, const SmallMatrix& point) {
  const Pieces pieces(manifold);
  SmallMatrix jacobian = SmallMatrix().padded(pieces.storage, pieces.freedom);
  for (const auto& [piece, at, by] : pieces.all) {
    const SmallMatrix block = piece == Piece::Quaternion
                                  ? times_vector(point(at).constant(0.5) * point.part(at, 4))
                                  : SmallMatrix({piece == Piece::Scale ? point(at) : point(at).constant(1)});
    for (int n = 0; n < std::ssize(block.elements); ++n)
      jacobian.elements[(at + n / block.columns) * pieces.freedom + by + n % block.columns] = block.elements[n];
  }
  return jacobian;
}

}  // namespace warpsmith::solve
