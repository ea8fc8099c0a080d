#pragma once

#include <map>
#include <memory>

#include "apps/sparse/choice.h"

namespace warpsmith::sparse {

/// Integers on the host that a plan reads.
struct Table {
  /// All zero.
  Table(std::string name, DType dtype, int64_t count);

  void set(int64_t place, int64_t value) const {
    // clang-format off
    switch (spec.dtype) {
      case DType::U8: static_cast<uint8_t*>(data.get())[place] = static_cast<uint8_t>(value); break;
      case DType::I16: static_cast<int16_t*>(data.get())[place] = static_cast<int16_t>(value); break;
      case DType::I32: static_cast<int32_t*>(data.get())[place] = static_cast<int32_t>(value); break;
      default: static_cast<int64_t*>(data.get())[place] = value;
    }
    // clang-format on
  }

  TensorSpec spec;
  std::shared_ptr<void> data;
  /// The plan reads values in its stead: these are their entries. So new values need no new plan.
  bool picks_values = false;
};

struct Arranged {
  Layout layout;
  std::vector<Table> tables;  // for each of the layout's
};

/// Makes the tables of a job's choices, and keeps what several of them need.
class Arranger {
 public:
  /// The tables' names start with `prefix`.
  Arranger(const Job& job, std::string prefix) : job_(job), prefix_(std::move(prefix)) {}

  /// Text that is the same for choices that have the same tables.
  static std::string key_of(const Choice& choice);
  /// Nothing if the tables would be too large.
  std::optional<Arranged> arrange(const Choice& choice);

  /// Compressed rows of blocks.
  struct Blocks {
    std::vector<int32_t> offsets;
    std::vector<int32_t> columns;
    std::vector<int32_t> entries;  // for each element of each block; -1 where there is none
  };

 private:
  const Job& job_;
  std::string prefix_;
  std::map<std::pair<int64_t, int64_t>, Blocks> blocks_;
  std::vector<int32_t> by_heat_;
};

}  // namespace warpsmith::sparse
