#include "verify/judge/checks.h"

#include "ir/support/error.h"
#include "verify/judge/declarations.h"

namespace warpsmith {
namespace {

/// The inputs of `arena`, with the outputs that the reference gives at its own precision.
Arena with_eager_outputs(const Arena& arena, const Reference& reference) {
  Signature signature = arena.signature();
  for (TensorSpec& spec : signature.outputs) spec = TensorSpec::contiguous(spec.name, spec.dtype, spec.shape);
  Arena eager(arena.device(), signature);
  arena.device().copy(eager.data(), arena.data(), arena.outputs_offset());
  each_piece(arena, reference, arena.inputs(), {.with_eager = true}, [&](const Expected& piece) {
    if (piece.eager == nullptr) fail("it does not run at its own precision");
    const int64_t size = size_of(signature.outputs[piece.output].dtype);
    arena.device().copy(static_cast<char*>(eager.outputs()[piece.output]) + piece.first * size, piece.eager,
                        piece.count * size);
    arena.device().synchronize();
  });
  return eager;
}

double error_by(const Declarations::Check& check, const Arena& arena) {
  arena.device().synchronize();
  return check.error(arena);
}

}  // namespace

void run_checks(const Arena& arena, const Reference& reference, Comparison& comparison) {
  for (const Declarations::Check& check : arena.signature().declared->checks) {
    const double error = std::fabs(error_by(check, arena));
    if (check.limit > 0) comparison.error = std::max(comparison.error, error / check.limit);
    if (error <= check.limit) continue;
    if (const double own = std::fabs(error_by(check, with_eager_outputs(arena, reference))); !(own <= check.limit)) {
      fail<BrokenReference>("the reference itself fails the check '{}': its error is {:.3g}, and the limit {:g}",
                            check.name, own, check.limit);
    }
    comparison.mismatch =
        fmt::format("the check '{}' fails: its error is {:.3g}, and the limit {:g}", check.name, error, check.limit);
    comparison.diagnosis = {Failure::Values};
    comparison.only_underflow = comparison.only_float32_underflow = false;
    return;
  }
}

}  // namespace warpsmith
