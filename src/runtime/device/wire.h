#pragma once

#include <cereal/archives/binary.hpp>
#include <cereal/types/array.hpp>
#include <cereal/types/memory.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/variant.hpp>
#include <cereal/types/vector.hpp>
#include <sstream>
#include <tuple>

#include "ir/support/error.h"
#include "runtime/device/compile.h"
#include "runtime/device/random_fill.h"

/// cereal's binary form of values, for the cache and for messages between processes of one build. A struct joins by
/// having a `fields` function that ties its members. None may hold itself, so that a message's depth is bounded.
namespace warpsmith {

/// Raise it when a `fields` function changes.
constexpr int kWireVersion = 5;

inline auto fields(TensorSpec& v) { return std::tie(v.name, v.dtype, v.shape, v.strides, v.alignment); }
inline auto fields(Executable::Scratch& v) { return std::tie(v.spec, v.offset, v.zeroed); }
inline auto fields(Executable::Buffer& v) { return std::tie(v.kind, v.index, v.offset, v.steps); }
inline auto fields(Executable::TensorMap& v) {
  return std::tie(v.buffer, v.offset, v.dtype, v.sizes, v.strides, v.box, v.swizzle, v.element_strides);
}
inline auto fields(Executable::Launch& v) {
  return std::tie(v.source, v.kernel, v.grid, v.block, v.shared_bytes, v.arguments, v.dependent, v.cooperative);
}
inline auto fields(Executable::Loop& v) { return std::tie(v.first, v.end, v.count, v.condition); }
/// Without the text, which is not needed once it is compiled.
inline auto fields(Executable::Source& v) { return std::tie(v.name, v.language); }
inline auto fields(Executable& v) {
  return std::tie(v.sources, v.inputs, v.outputs, v.scratch, v.workspace_bytes, v.launches, v.loops);
}
inline auto fields(InputRule::Range& v) { return std::tie(v.low, v.high); }
inline auto fields(InputRule::Sentinel& v) { return std::tie(v.value, v.share); }
/// What ordinary values are drawn by. The data is in the sender's memory.
inline auto fields(InputRule& v) { return std::tie(v.range, v.scale, v.weight, v.ascending, v.distinct, v.sentinels); }
inline auto fields(Resources& v) { return std::tie(v.registers, v.shared_bytes, v.stack_bytes, v.spill_bytes); }
inline auto fields(KernelInfo::Parameter& v) { return std::tie(v.kind, v.bytes); }
inline auto fields(KernelInfo& v) { return std::tie(v.name, v.symbol, v.parameters, v.resources); }
inline auto fields(Binary& v) { return std::tie(v.name, v.key, v.ptx, v.cubin, v.spirv, v.log, v.kernels); }
inline auto fields(Compiled& v) { return std::tie(v.executable, v.binaries); }

/// Bytes that don't decode.
class WireError : public Error {
 public:
  using Error::Error;
};

class WireReader : private std::istringstream, public cereal::BinaryInputArchive {
 public:
  explicit WireReader(std::string_view bytes)
      : std::istringstream(std::string(bytes)), cereal::BinaryInputArchive(static_cast<std::istream&>(*this)) {}

  template <class T>
  T next() try {
    T value{};
    (*this)(value);
    return value;
  } catch (const cereal::Exception& error) {
    warpsmith::fail<WireError>("a message is malformed: {}", error.what());
  }

  size_t bytes_left() const { return rdbuf()->in_avail(); }
};

template <class... T>
std::string encode(const T&... values) {
  std::ostringstream stream;
  cereal::BinaryOutputArchive{stream}(values...);
  return std::move(stream).str();
}

template <class T>
T decode(std::string_view bytes) {
  return WireReader(bytes).next<T>();
}

}  // namespace warpsmith

namespace cereal {

template <class Archive, class T>
auto serialize(Archive& archive, T& value) -> decltype(void(fields(value))) {
  std::apply(archive, fields(value));
}

// A candidate's process may send anything. Left alone, cereal would allocate for whatever length a message claims, and
// take any byte for a bool.
template <class T>
void epilogue(BinaryInputArchive& archive, const SizeTag<T>& length) {
  if (length.size > static_cast<warpsmith::WireReader&>(archive).bytes_left())
    throw Exception("it is shorter than a length that it states");
}
template <class T>
requires std::is_class_v<T>
void load(BinaryInputArchive& archive, std::vector<T>& items) {
  size_type count = 0;
  for (archive(make_size_tag(count)); count > 0; --count) archive(items.emplace_back());
}
inline void load(BinaryInputArchive& archive, bool& value) {
  uint8_t byte = 0;
  archive(byte);
  value = byte != 0;
}

// cereal's own calls emplace(), which clang refuses for a nested struct whose members have defaults.
template <class T>
void load(BinaryInputArchive& archive, std::optional<T>& value) {
  bool is_empty = true;
  archive(is_empty);
  value = is_empty ? std::nullopt : std::optional(T{});
  if (value) archive(*value);
}

}  // namespace cereal
