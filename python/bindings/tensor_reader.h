#pragma once

#include "bindings.h"
#include "dlpack.h"

namespace warpsmith::python {

class TensorReader {
 public:
  explicit TensorReader(const nb::handle& tensor_type) : type_(reinterpret_cast<PyTypeObject*>(tensor_type.ptr())) {
    const nb::object capsule = tensor_type.attr("__dlpack_c_exchange_api__");
    api_ = static_cast<const dlpack::ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), dlpack::kCapsuleName));
    if (api_ == nullptr) throw nb::python_error();
    while (api_ != nullptr && api_->major_version != 1) api_ = api_->previous;
    if (api_ == nullptr || api_->describe == nullptr) fail<Undecided>("this PyTorch does not offer DLPack 1's C API");
  }

  bool is_tensor(nb::handle object) const { return PyObject_TypeCheck(object.ptr(), type_); }

  /// False for a tensor that DLPack can't describe, with a Python error set.
  bool describe(nb::handle object, dlpack::Tensor& tensor) const { return api_->describe(object.ptr(), &tensor) == 0; }

  static void* address_of(const dlpack::Tensor& tensor) { return static_cast<char*>(tensor.data) + tensor.byte_offset; }

  void* address_of(nb::handle object) const {
    dlpack::Tensor tensor{};
    if (!describe(object, tensor)) throw nb::python_error();
    return address_of(tensor);
  }

  Stream current_stream(int gpu) const {
    Stream stream = nullptr;
    if (api_->current_stream(dlpack::kCuda, gpu, &stream) != 0) throw nb::python_error();
    return stream;
  }

 private:
  PyTypeObject* type_;
  const dlpack::ExchangeApi* api_;
};

}  // namespace warpsmith::python
