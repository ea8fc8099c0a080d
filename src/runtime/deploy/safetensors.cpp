#include "runtime/deploy/safetensors.h"

#include <cstring>

#include "ir/support/json.h"
#include "ir/support/system.h"

namespace warpsmith::deploy {
namespace {

/// In the order of DType.
constexpr std::array<std::string_view, 13> kStoredTypes = {
    "BOOL", "U8", "I8", "I16", "I32", "I64", "F8_E4M3", "F8_E4M3FNUZ", "F8_E5M2", "F16", "BF16", "F32", "F64"};
constexpr size_t kLengthBytes = 8;

HostTensor tensor_in(const Json& entry, std::string_view data) {
  const auto* type = std::ranges::find(kStoredTypes, entry.at("dtype").get<std::string>());
  if (type == kStoredTypes.end()) fail("it has the type {}, which no kernel takes", one_line(entry.at("dtype")));
  HostTensor tensor{static_cast<DType>(type - kStoredTypes.begin()), entry.at("shape")};
  const auto [start, end] = entry.at("data_offsets").get<std::pair<uint64_t, uint64_t>>();
  if (start > end || end > data.size()) fail("the file ends before it does");
  double bytes = size_of(tensor.dtype);
  for (const int64_t size : tensor.shape) bytes *= size < 0 ? NAN : static_cast<double>(size);
  if (bytes != static_cast<double>(end - start)) fail("its shape does not fit its {} bytes", end - start);
  tensor.bytes = data.substr(start, end - start);
  return tensor;
}

}  // namespace

std::string safetensors_of(const HostTensors& tensors) {
  Json header = {{"__metadata__", {{"format", "pt"}}}};
  std::string data;
  // The widest come first, so that each is aligned with no gaps.
  for (const int width : {8, 4, 2, 1}) {
    for (const auto& [name, tensor] : tensors) {
      if (size_of(tensor.dtype) != width) continue;
      header[name] = {{"dtype", kStoredTypes.at(static_cast<size_t>(tensor.dtype))},
                      {"shape", tensor.shape},
                      {"data_offsets", {data.size(), data.size() + tensor.bytes.size()}}};
      data += tensor.bytes;
    }
  }
  std::string text = one_line(header);
  text.append((kLengthBytes - text.size() % kLengthBytes) % kLengthBytes, ' ');
  const uint64_t length = text.size();
  return data.insert(0, std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text);
}

HostTensors read_safetensors(const std::string& path) {
  const std::string file = file_bytes(path);
  if (file.empty()) fail("{} is missing or empty", path);
  uint64_t length = UINT64_MAX;
  if (file.size() >= kLengthBytes) std::memcpy(&length, file.data(), kLengthBytes);
  if (file.size() < kLengthBytes || length > file.size() - kLengthBytes)
    fail("{} is cut short, or is no safetensors file", path);
  const std::string_view rest = std::string_view(file).substr(kLengthBytes);
  return reading_json(path + " is damaged", [&] {
    HostTensors tensors;
    for (const auto& [name, entry] : parse_json(rest.substr(0, length)).get<std::map<std::string, Json>>()) {
      try {
        if (name != "__metadata__") tensors[name] = tensor_in(entry, rest.substr(length));
      } catch (const InputError& error) {
        fail("{}: {} can't be read: {}", path, name, error.what());
      }
    }
    return tensors;
  });
}

}  // namespace warpsmith::deploy
