#pragma once

#include <cstdint>
#include <string_view>

namespace warpsmith {

// Hashes that are the same on every machine, because they order the terms of generated code.

constexpr uint64_t mix(uint64_t hash, uint64_t value) {
  uint64_t x = (hash * 0x9E3779B97F4A7C15U) ^ (value + 0x632BE59BD9B4E019U);
  x = (x ^ (x >> 32)) * 0xD6E8FEB86659FD93U;
  x = (x ^ (x >> 32)) * 0xD6E8FEB86659FD93U;
  return x ^ (x >> 32);
}

constexpr uint64_t hash_text(std::string_view text) {
  uint64_t hash = text.size();
  for (const char c : text) hash = mix(hash, static_cast<unsigned char>(c));
  return hash;
}

}  // namespace warpsmith
