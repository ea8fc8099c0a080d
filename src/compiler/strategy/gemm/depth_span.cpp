#include "compiler/strategy/gemm/depth_span.h"

#include "compiler/strategy/gemm/tma_operand.h"

namespace warpsmith::strategy {

DepthSpan::DepthSpan(const Gemm& gemm, Emitter emitter)
    : start(emitter(emitter.region().terms.variable(gemm.span.value().start))),
      end(emitter(emitter.region().terms.variable(gemm.span.value().end))) {}

int usual_steps(const Region& region, const Gemm& gemm, int64_t depth) {
  if (!gemm.span) return 0;
  const int64_t rows = volume(axes_used(region, gemm.span->start, region.rows));
  // The last step is half empty on average.
  return static_cast<int>(volume(gemm.depth) / (rows * depth) + 1);
}

Bindings sliding_box(const DepthSpan& span, const Index& step, const Axis& along, int64_t depth, Builder& builder) {
  const Index first = builder.name("first_line", span.start + step * depth);
  const Index lines = builder.name("lines", max(min(span.end - first, depth), 0));
  // The window ends with the step's lines, or starts with them where it would then start before the tensor does.
  const Index is_early = builder.name("is_early", less(first + lines, depth));
  const Index missing = depth - lines;
  return {{TmaOperand::kWindow, first - missing * (1 - is_early)}, {along.name, missing * (1 - is_early * 2)}};
}

}  // namespace warpsmith::strategy
