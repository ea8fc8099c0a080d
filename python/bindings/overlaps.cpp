// Finds the arguments of a call that may share memory with one that it writes. An optimizer's step has thousands.

#include <algorithm>

#include "bindings.h"
#include "tensor_reader.h"

namespace warpsmith::python {
namespace {

class OverlapFinder {
 public:
  OverlapFinder(const nb::handle& tensor_type, std::vector<bool> written)
      : reader_(tensor_type), written_(std::move(written)) {}

  /// The places of each two tensors whose spans of memory meet, if either is written. A written tensor whose own
  /// elements may meet is paired with itself.
  std::vector<std::pair<size_t, size_t>> find(const nb::tuple& arguments) const {
    std::vector<Span> spans;
    for (size_t place = 0; place < arguments.size(); ++place) {
      if (const std::optional<Span> span = span_of(arguments[place], place)) spans.push_back(*span);
    }
    std::ranges::sort(spans, {}, &Span::begin);
    std::vector<std::pair<size_t, size_t>> pairs;
    for (auto low = spans.begin(); low != spans.end(); ++low) {
      if (low->may_repeat && written_.at(low->place)) pairs.emplace_back(low->place, low->place);
      for (auto high = low + 1; high != spans.end() && high->begin < low->end; ++high) {
        if (written_.at(low->place) || written_.at(high->place)) pairs.emplace_back(low->place, high->place);
      }
    }
    return pairs;
  }

 private:
  struct Span {
    size_t place;
    intptr_t begin;
    intptr_t end;
    bool may_repeat;
  };

  std::optional<Span> span_of(nb::handle argument, size_t place) const {
    if (!reader_.is_tensor(argument)) return std::nullopt;
    dlpack::Tensor tensor{};
    if (!reader_.describe(argument, tensor)) {
      PyErr_Clear();
      return std::nullopt;
    }
    int64_t elements = 1;
    bool may_repeat = false;
    for (int d = 0; d < tensor.rank; ++d) {
      if (tensor.shape[d] == 0) return std::nullopt;
      elements += (tensor.shape[d] - 1) * tensor.strides[d];
      may_repeat = may_repeat || (tensor.shape[d] > 1 && tensor.strides[d] <= reach_below(tensor, d));
    }
    const auto begin = reinterpret_cast<intptr_t>(TensorReader::address_of(tensor));
    const int64_t element_bytes = ceil_div(int64_t{tensor.dtype >> 8 & 0xff} * (tensor.dtype >> 16), 8);
    if (begin == 0) return std::nullopt;
    return Span{place, begin, begin + elements * element_bytes, may_repeat};
  }

  /// The furthest offset along the other axes whose strides are no larger than that of `axis`.
  static int64_t reach_below(const dlpack::Tensor& tensor, int axis) {
    int64_t reach = 0;
    for (int d = 0; d < tensor.rank; ++d) {
      if (d != axis && tensor.strides[d] <= tensor.strides[axis]) reach += (tensor.shape[d] - 1) * tensor.strides[d];
    }
    return reach;
  }

  TensorReader reader_;
  std::vector<bool> written_;
};

}  // namespace

void bind_overlaps(nb::module_& module) {
  nb::class_<OverlapFinder>(module, "OverlapFinder")
      .def(nb::init<nb::handle, std::vector<bool>>(), "tensor_type"_a, "written"_a)
      .def("find", &OverlapFinder::find, "arguments"_a);
}

}  // namespace warpsmith::python
