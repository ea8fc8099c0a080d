// Seeded inputs. Each float step is exact or one correctly rounded operation, so every device makes the same bytes.
#ifndef WARPSMITH_FILL_CUH
#define WARPSMITH_FILL_CUH

#ifndef __CUDACC_RTC__
#include "runtime/device/kernels/element.cuh"
#endif

namespace warpsmith::sweeps {

struct Fill {
  using Result = Nothing;
  enum class Draw : int { Even, Bell, Steps };
  enum class Line : int { Flat, Rising, Falling, Cluster, Impulses, Leading, Rectified };
  static constexpr int kMarks = 4;
  static constexpr int kTable = 32;

  Array array;
  u64 seed = 0;

  // An integer is `low` plus a number below `choices`, where 0 choices stands for 2^64.
  i64 low = 0;
  u64 choices = 0;
  i64 distinct = 0;  // if not 0, each run of this many is the start of a permutation of the choices

  // A float is `offset + scale * draw`.
  Draw draw = Draw::Bell;
  double scale = 1;
  double offset = 0;

  // What happens along each line of `length` elements, which lie `stride` apart.
  Line line = Line::Flat;
  i64 length = 1;
  i64 stride = 1;

  // If not 0, a float keeps this many significant bits; with `scattered`, up to this many, at any of a dozen scales.
  int bits = 0;
  bool scattered = false;

  // These many in 256 come from the table, and floats among them may be moved by `ulp` or more.
  unsigned table_share = 0;
  int table_size = 0;
  double table[kTable] = {};
  double ulp = 0;

  // These many in 256, and all of the first `filler_run`, are `filler` instead.
  unsigned filler_share = 0;
  i64 filler_run = 0;
  double filler = 0;

  // Single elements with values of their own.
  i64 marked[kMarks] = {-1, -1, -1, -1};
  double marks[kMarks] = {};

  double drawn(u64 first, u64 second) const {
    if (draw == Draw::Even) return static_cast<double>(first >> 11) * 0x1p-53;
    if (draw == Draw::Steps) return static_cast<int>((first >> 32) % 5) - 2;
    // The sum of four even draws, scaled to a variance of 1.
    const u64 sum = (first >> 32) + (first & 0xffffffff) + (second >> 32) + (second & 0xffffffff);
    return static_cast<double>(static_cast<i64>(sum) - (1LL << 33)) * (1.7320508075688772 * 0x1p-32);
  }

  /// Each step permutes the numbers below a power of two; those past the choices are stepped again.
  u64 permuted(u64 value, u64 key) const {
    int width = 1;
    while (width < 64 && (choices - 1) >> width != 0) ++width;
    const u64 mask = ~0ULL >> (64 - width);
    do {
      for (int round = 0; round < 4; ++round) {
        const u64 mix = random_bits(key, round);
        value = (value * (mix | 1) + (mix >> 32)) & mask;
        value ^= value >> (width + 1) / 2;
      }
    } while (value >= choices);
    return value;
  }

  i64 place_of(i64 i) const { return line == Line::Falling ? length - 1 - i / stride % length : i / stride % length; }

  i64 number_of(i64 i) const { return i / stride / length * stride + i % stride; }

  u64 integer(i64 i, u64 first) const {
    if (distinct > 0) return permuted(i % distinct, random_bits(~seed, i / distinct));
    if (choices == 0) return first;
    if (line == Line::Rising || line == Line::Falling) {
      const double along = fma(static_cast<double>(first >> 44), 0x1p-20, static_cast<double>(place_of(i)));
      return static_cast<u64>(along / static_cast<double>(length) * static_cast<double>(choices)) % choices;
    }
    if (line == Line::Rectified) {
      const u64 kind = number_of(i) + seed;
      const bool differs = (kind & 2) != 0 && place_of(i) == length - 1;
      return ((kind & 1) != 0) != differs ? choices - 1 : 0;
    }
    return (line == Line::Cluster && first >> 60 != 0 ? seed : first) % choices;
  }

  /// A place on either side of the boundary between two tiles: the first, the last or any.
  i64 tile_edge(u64 choice) const {
    int sizes = 0;
    while (sizes < 10 && 8LL << sizes < length) ++sizes;
    if (sizes == 0) return static_cast<i64>(choice % length);
    const i64 tile = 8LL << (choice >> 8 & 0xff) % sizes;
    const i64 boundaries = (length - 1) / tile;
    const i64 nth = (choice & 6) == 0 ? 1 : (choice & 6) == 2 ? boundaries : 1 + (choice >> 16) % boundaries;
    return nth * tile - static_cast<i64>(choice & 1);
  }

  bool in_cluster(i64 place, i64 number, u64 own) const {
    if (number % 4 == 0) return place == length - 1;
    i64 step = number % 4 == 1 ? 1 : number % 4 == 2 ? 32 : 128LL << (own >> 63);
    while (step > 1 && 8 * step > length) step /= 2;
    const i64 count = length / step > 48 ? 24 : step > 1 ? length / step : (length + 1) / 2;
    const i64 from = place - static_cast<i64>(own % (length - (count - 1) * step));
    return from >= 0 && from % step == 0 && from / step < count;
  }

  /// The value at unit scale, given an ordinary one.
  double along_line(i64 i, double ordinary, u64 first) const {
    const i64 place = place_of(i);
    const i64 number = number_of(i);
    const u64 own = random_bits(~seed, number);
    const double even = static_cast<double>(first >> 44) * 0x1p-20;
    const double sign = (number & 4) == 0 ? 1 : -1;
    if (line == Line::Cluster) return in_cluster(place, number, own) ? fma(sign, 128.0, ordinary) : ordinary;
    if (line == Line::Rectified) return ordinary <= 0 || number % 4 == 3 ? 0 : number % 2 == 0 ? -ordinary : ordinary;
    if (line == Line::Leading) {
      return place < (number % 3 == 1   ? length - 1
                      : number % 3 == 0 ? length / 2
                                        : tile_edge(own))
                 ? -infinity()
                 : ordinary;
    }
    if (line == Line::Impulses) {
      bool hit = place == 0 || place == length - 1;
      for (int n = 0; n < 3; ++n) hit = hit || place == tile_edge(random_bits(own, n));
      return hit ? sign * (8 + even) : ordinary * 0x1p-8;
    }
    const double along = fma(even, 0.5, static_cast<double>(place)) / static_cast<double>(length);
    return fma(along, 256.0, -64.0) * (number % 4 == 3 ? 0x1p-6 : 1);
  }

  double shortened(double value, u64 choice) const {
    const int kept = scattered ? 1 + static_cast<int>((choice & 0xff) % bits) : bits;
    if (scattered) value *= static_cast<double>(1 << (choice >> 8) % 12) * 0x1p-8;
    return same_bits<double>(same_bits<u64>(value) >> (53 - kept) << (53 - kept));
  }

  double from_table(u64 choice) const {
    const double value = table[(choice >> 16 & 0xffff) % table_size];
    const u64 move = choice >> 8 & 7;
    if (ulp == 0 || move < 2) return value;
    if (move < 6) return value * (1 + ((move & 1) != 0 ? 1 : -1) * (move < 4 ? ulp : 0x1p-5));
    return value * (move == 6 ? 1.5 : -1);
  }

  void visit(i64 i, Result& /*result*/) const {
    const u64 first = random_bits(seed, 2 * i);
    const u64 third = table_share > 0 || scattered ? random_bits(seed + 1, i) : 0;
    const bool tabled = (third & 255) < table_share;
    if (!array.is_float())
      return array.set_bits(i, tabled ? static_cast<i64>(from_table(third)) : low + integer(i, first));
    const u64 second = random_bits(seed, 2 * i + 1);
    double value = drawn(first, second);
    if (line != Line::Flat) value = along_line(i, value, first);
    value = fma(scale, value, offset);
    if (bits > 0) value = shortened(value, third >> 32);
    if (tabled) value = from_table(third);
    if ((second & 255) < filler_share || i < filler_run) value = filler;
    for (int m = 0; m < kMarks; ++m) {
      if (i == marked[m]) value = marks[m];
    }
    array.set_real(i, value);
  }
};

}  // namespace warpsmith::sweeps

#endif
