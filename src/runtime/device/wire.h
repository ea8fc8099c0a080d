#pragma once

#include <array>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <variant>
#include <vector>

#include "ir/support/error.h"
#include "runtime/device/compile.h"
#include "runtime/device/random_fill.h"

/// A compact binary form of values, for the cache and for messages between processes of one build. A struct joins by
/// having a `fields` function that ties its members.
namespace warpsmith {

/// Raise it when a `fields` function changes.
constexpr int kWireVersion = 2;

inline auto fields(TensorSpec& v) { return std::tie(v.name, v.dtype, v.shape, v.strides, v.alignment); }
inline auto fields(Executable::Scratch& v) { return std::tie(v.spec, v.offset, v.zeroed); }
inline auto fields(Executable::Buffer& v) { return std::tie(v.kind, v.index); }
inline auto fields(Executable::TensorMap& v) {
  return std::tie(v.buffer, v.offset, v.dtype, v.sizes, v.strides, v.box, v.swizzle, v.element_strides);
}
inline auto fields(Executable::Launch& v) {
  return std::tie(v.source, v.kernel, v.grid, v.block, v.shared_bytes, v.arguments, v.dependent);
}
/// Without the text, which is not needed once it is compiled.
inline auto fields(Executable::Source& v) { return std::tie(v.name, v.language); }
inline auto fields(Executable& v) {
  return std::tie(v.sources, v.inputs, v.outputs, v.scratch, v.workspace_bytes, v.launches);
}
inline auto fields(InputRule::Range& v) { return std::tie(v.low, v.high); }
inline auto fields(InputRule::Sentinel& v) { return std::tie(v.value, v.share); }
/// What ordinary values are drawn by. The data is in the sender's memory.
inline auto fields(InputRule& v) { return std::tie(v.range, v.scale, v.weight, v.ascending, v.distinct, v.sentinels); }
inline auto fields(Resources& v) { return std::tie(v.registers, v.shared_bytes, v.stack_bytes, v.spill_bytes); }
inline auto fields(KernelInfo::Parameter& v) { return std::tie(v.kind, v.bytes); }
inline auto fields(KernelInfo& v) { return std::tie(v.name, v.symbol, v.parameters, v.resources); }
inline auto fields(Binary& v) { return std::tie(v.name, v.key, v.ptx, v.cubin, v.log, v.kernels); }
inline auto fields(Compiled& v) { return std::tie(v.executable, v.binaries); }

/// Bytes that don't decode.
class WireError : public Error {
 public:
  using Error::Error;
};

class WireWriter {
 public:
  template <class T>
  void put(const T& value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else {
      std::apply([&](const auto&... field) { (put(field), ...); }, fields(const_cast<T&>(value)));
    }
  }
  void put(const std::string& text) {
    put(uint64_t{text.size()});
    bytes += text;
  }
  template <class T>
  void put(const std::vector<T>& items) {
    put(uint64_t{items.size()});
    for (const T& item : items) put(item);
  }
  template <class T, size_t N>
  void put(const std::array<T, N>& items) {
    for (const T& item : items) put(item);
  }
  template <class T>
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }
  template <class T>
  void put(const std::shared_ptr<const T>& value) {
    put(*value);
  }
  template <class... T>
  void put(const std::variant<T...>& value) {
    put(static_cast<uint8_t>(value.index()));
    std::visit([&](const auto& held) { put(held); }, value);
  }

  std::string bytes;
};

class WireReader {
 public:
  explicit WireReader(std::string_view bytes) : rest_(bytes) {}

  template <class T>
  T next() {
    T value{};
    get(value);
    return value;
  }

 private:
  template <class T>
  void get(T& value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      std::memcpy(&value, take(sizeof value).data(), sizeof value);
    } else {
      std::apply([&](auto&... field) { (get(field), ...); }, fields(value));
    }
  }
  void get(bool& value) { value = next<uint8_t>() != 0; }
  void get(std::string& text) { text = take(next<uint64_t>()); }
  template <class T>
  void get(std::vector<T>& items) {
    for (auto count = next<uint64_t>(); count > 0; --count) items.push_back(next<T>());
  }
  template <class T, size_t N>
  void get(std::array<T, N>& items) {
    for (T& item : items) get(item);
  }
  template <class T>
  void get(std::optional<T>& value) {
    if (next<bool>()) value = next<T>();
  }
  template <class T>
  void get(std::shared_ptr<const T>& value) {
    value = std::make_shared<const T>(next<T>());
  }
  template <class... T>
  void get(std::variant<T...>& value) {
    int skip = next<uint8_t>();
    if (!((skip-- == 0 && (value = next<T>(), true)) || ...)) fail<WireError>("a message is malformed");
  }

  std::string_view take(uint64_t count) {
    if (count > rest_.size()) fail<WireError>("a message is cut short");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::string_view rest_;
};

template <class... T>
std::string encode(const T&... values) {
  WireWriter writer;
  (writer.put(values), ...);
  return std::move(writer.bytes);
}

template <class T>
T decode(std::string_view bytes) {
  return WireReader(bytes).next<T>();
}

}  // namespace warpsmith
