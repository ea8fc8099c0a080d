#include <fmt/core.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

#include "runtime/device/cache.h"

namespace warpsmith {
namespace {

/// FIPS 180-4 defines its constants as the leading fraction bits of roots of the first primes.
struct ShaConstants {
  std::array<uint32_t, 8> initial = {};
  std::array<uint32_t, 64> rounds = {};

  ShaConstants() {
    const auto fraction = [](double root) { return static_cast<uint32_t>((root - std::floor(root)) * 0x1p32); };
    size_t found = 0;
    for (int n = 2; found < rounds.size(); ++n) {
      int divisor = 2;
      while (n % divisor != 0) ++divisor;
      if (divisor < n) continue;
      if (found < initial.size()) initial[found] = fraction(std::sqrt(n));
      rounds[found++] = fraction(std::cbrt(n));
    }
  }
};

void absorb(std::array<uint32_t, 8>& state, const char* block, const ShaConstants& constants) {
  using std::rotr;
  std::array<uint32_t, 64> w = {};
  for (int i = 0; i < 64; ++i) w[i / 4] = w[i / 4] << 8 | static_cast<uint8_t>(block[i]);
  for (int i = 16; i < 64; ++i) {
    w[i] = w[i - 16] + w[i - 7] + (rotr(w[i - 15], 7) ^ rotr(w[i - 15], 18) ^ w[i - 15] >> 3) +
           (rotr(w[i - 2], 17) ^ rotr(w[i - 2], 19) ^ w[i - 2] >> 10);
  }
  std::array<uint32_t, 8> next = state;
  for (int i = 0; i < 64; ++i) {
    const auto [a, b, c, d, e, f, g, h] = next;
    const uint32_t t1 =
        h + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25)) + ((e & f) ^ (~e & g)) + constants.rounds[i] + w[i];
    const uint32_t t2 = (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    next = {t1 + t2, a, b, c, d + t1, e, f, g};
  }
  for (size_t i = 0; i < state.size(); ++i) state[i] += next[i];
}

}  // namespace

std::string digest(std::string_view bytes) {
  static const ShaConstants constants;
  std::array<uint32_t, 8> state = constants.initial;
  const uint64_t bits = uint64_t{bytes.size()} * 8;
  for (; bytes.size() >= 64; bytes.remove_prefix(64)) absorb(state, bytes.data(), constants);

  std::string tail = std::string(bytes) + '\x80';
  while (tail.size() % 64 != 56) tail += '\0';
  for (int shift = 56; shift >= 0; shift -= 8) tail += static_cast<char>(bits >> shift);
  for (size_t at = 0; at < tail.size(); at += 64) absorb(state, tail.data() + at, constants);

  std::string text;
  for (const uint32_t word : state) text += fmt::format("{:08x}", word);
  return text;
}

}  // namespace warpsmith
