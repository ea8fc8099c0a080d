#include <utility>

#include "compiler/schedule/validate.h"
#include "ir/bounds.h"
#include "ir/support/error.h"

namespace warpsmith::schedule {
namespace {

class BoundsProver {
 public:
  explicit BoundsProver(Kernel& kernel) : kernel_(kernel) {}

  int run() {
    for (const TensorMap& map : kernel_.maps) {
      Index last = map.offset;
      for (size_t d = 0; d < map.sizes.size(); ++d) last = last + (map.sizes[d] - 1) * map.strides[d];
      if (!never_negative(kernel_.array(map.array)->length() - 1 - last))
        fail("the tensor map {} may pass the end of {}", map.name, map.array);
    }
    visit(kernel_.body, 1);
    return guards_;
  }

  void operator()(Let& x) { meanings_[x.name] = expanded(x.value); }
  void operator()(Load& x) { access(x.from, x.vector, x.guard); }
  void operator()(Store& x) { access(x.to, x.vector, x.guard); }
  void operator()(Copy& x) { access(x.from, x.vector, x.guard); }
  void operator()(For& x) { visit(x.body, less(x.variable(), x.count)); }
  void operator()(If& x) { visit(x.body, x.condition); }
  void operator()(Role& x) { visit(x.body, x.condition); }
  void operator()(auto& /*other*/) {}

 private:
  Index expanded(const Index& index) const { return index.substitute(meanings_); }

  void visit(Block& block, const Index& condition) {
    const Index outer = std::exchange(known_, both(known_, expanded(condition)));
    for (Statement& statement : block) std::visit(*this, statement.action);
    known_ = outer;
  }

  void access(const Element& element, const Vector& vector, Index& guard) {
    const Array& array = *kernel_.array(element.buffer);
    if (!array.sized && !expanded(element.offset).is_sized()) return;
    Index first = element.offset;
    if (const Axis* axis = find_axis(kernel_.registers, vector.axis); axis != nullptr && vector.width > 1)
      first = first.substitute({{axis->name, axis->index() / vector.width * vector.width}});
    const Index given = both(known_, expanded(guard));
    for (const Index& room : {first, array.length() - vector.width - first}) {
      if (never_negative(expanded(room), given)) continue;
      guard = both(guard, less_equal(0, room));
      ++guards_;
    }
  }

  Kernel& kernel_;
  Bindings meanings_;
  Index known_ = 1;
  int guards_ = 0;
};

}  // namespace

int keep_in_bounds(Kernel& kernel) { return BoundsProver(kernel).run(); }

}  // namespace warpsmith::schedule
