// Graphs in text form, without their first line.
#pragma once

#include <fmt/core.h>

#include <string>

#include "ir/support/target.h"

namespace warpsmith {

/// So few multiprocessors that a small problem has several tiles for each.
inline Target small_gpu() { return {.multiprocessors = 2}; }

/// Defines `y` as x @ w.T, for `x` of [m, k] and `w` of [n, k], which the caller defines.
inline std::string gemm_text(int m, int n, int k, const std::string& y = "y", const std::string& w = "w",
                             const std::string& mode = "") {
  return fmt::format(
      "{3}_x = view [{0}, {1}, {2}] x[i0, i2]\n{3}_w = view [{0}, {1}, {2}] {4}[i1, i2]\n"
      "{3}_terms = mul({3}_x, {3}_w)\n{3} = reduce sum {3}_terms axes[2] {5}\n",
      m, n, k, y, w, mode);
}

/// Defines `x`, `w` and their GEMM `y`. With `transposed`, both inputs are dense along their first axis.
inline std::string linear_text(const std::string& type, int m, int n, int k, bool transposed = false,
                               const std::string& mode = "") {
  const auto input = [&](const char* name, int rows) {
    return fmt::format("{0} = input \"{0}\" {1}[{2}, {3}]{4}\n", name, type, rows, k,
                       transposed ? fmt::format(" strides[1, {}]", rows) : "");
  };
  return input("x", m) + input("w", n) + gemm_text(m, n, k, "y", "w", mode);
}

/// Defines `y` as the softmax of the last axis of `x`, which has the shape [outer..., length].
inline std::string softmax_text(const std::string& shape, const std::string& outer, int axis,
                                const std::string& x = "x", const std::string& y = "y") {
  return fmt::format(
      "top = reduce softmax.max {3} axes[{2}]\ntotal = reduce softmax.sum {3} axes[{2}]\n"
      "tops = view [{0}] top[{1}]\ntotals = view [{0}] total[{1}]\n"
      "shifted = sub({3}, tops)\nraised = exp(shifted)\n{4} = div(raised, totals)\n",
      shape, outer, axis, x, y);
}

inline const std::string kOutputY = "output \"y\" y\n";

/// A GEMM whose operand `x`, of [m, k], comes from a region of its own.
inline std::string computed_operand_text(int m, int n, int k) {
  return fmt::format("scores = input \"scores\" bf16[{0}, {2}]\nw = input \"w\" bf16[{1}, {2}]\n", m, n, k) +
         "x = scan max scores axes[1]\n" + gemm_text(m, n, k) + kOutputY;
}

/// Three maps of one length. The last needs a reduction over another shape.
inline const std::string kMapsAroundAReduction = R"(a = input "a" f32[96]
b = input "b" f16[8, 12]
c = input "c" f32[50]
d = input "d" f32[96]
first = exp(a)
second = neg(b)
most = reduce max c axes[0]
third = sub(d, most)
output "first" first
output "second" second
output "third" third
)";

}  // namespace warpsmith
