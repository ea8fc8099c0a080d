#pragma once

#include <dlfcn.h>

#include <string>

#include "ir/support/error.h"

namespace warpsmith {

/// A function of a library that is opened at run time. It looks itself up when it is made.
template <class Signature>
class Imported;

template <class Result, class... Parameters>
class Imported<Result(Parameters...)> {
 public:
  using Pointer = Result (*)(Parameters...);

  Imported(void* library, const char* name) : name_(name), function_(reinterpret_cast<Pointer>(dlsym(library, name))) {}

  Result operator()(Parameters... arguments) const {
    if (function_ == nullptr) fail<Undecided>("NVIDIA's libraries here lack {}; CUDA 12 or newer is needed", name_);
    return function_(arguments...);
  }
  /// For destructors.
  void quietly(Parameters... arguments) const noexcept {
    if (function_ != nullptr) function_(arguments...);
  }
  const char* name() const { return name_; }

 private:
  const char* name_;
  Pointer function_;
};

/// The bytes that a library gives in two calls: one for their count, and one that copies them.
template <class Handle>
std::string queried(Handle handle, const Imported<int(Handle, size_t*)>& count,
                    const Imported<int(Handle, char*)>& copy) {
  size_t size = 0;
  if (count(handle, &size) != 0 || size == 0) return "";
  std::string bytes(size + 1, '\0');  // a count may leave out the zero that ends a text
  copy(handle, bytes.data());
  return bytes.erase(size);
}

/// The file from which the code or data at `address` was loaded.
inline std::string file_holding(const void* address) {
  Dl_info info = {};
  return dladdr(address, &info) != 0 && info.dli_fname != nullptr ? info.dli_fname : "";
}

}  // namespace warpsmith
