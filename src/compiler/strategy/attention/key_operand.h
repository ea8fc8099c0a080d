#pragma once

#include "compiler/strategy/gemm/tma_tile.h"

namespace warpsmith::strategy {

/// Keys or values as TMA reads them. Some of their coordinates may be looked up, as in a page table.
struct KeyOperand {
  TmaOperand operand;
  std::vector<TermId> lookups;
  int64_t page = 0;  // keys that share their lookups; 0 if all do

  /// Whether these values, along `features`, are the first elements of the keys, along `depth`.
  bool is_start_of(const KeyOperand& keys, const Axis& features, const Axis& depth) const;
};

/// An operand that is dense along `dense`: where it lies, with or without lookups, or else packed as `reading` says.
std::optional<KeyOperand> find_key_operand(const Region& region, TmaOperands& operands, TermId term,
                                           const Reading& reading, const Axis& dense, const Target& target);

/// The stages of a tile of keys or values, which is loaded a page at a time.
class KeyTile {
 public:
  /// The key is the shape's side or its depth.
  static bool is_possible(const KeyOperand& source, const TmaTile::Shape& shape, const Axis& key,
                          const TensorUnits& units);

  KeyTile(const Region& region, Builder& builder, std::string_view name, const KeyOperand& source,
          const TmaTile::Shape& shape, int stages);

  /// Starts to read the page table, which is best done before the wait for a free stage.
  schedule::Names find_pages(const Index& tile, const Placement& others);
  /// A page out of range stops the kernel.
  void load(const schedule::Slot& slot, const Index& tile, const Placement& others, const schedule::Names& pages);
  const TmaTile& stages() const { return stages_; }

 private:
  const Region& region_;
  Builder& builder_;
  const KeyOperand& source_;
  Axis key_;
  TmaTile::Shape shape_;
  int64_t keys_;
  Axis piece_;  // of the tile, within one page
  TmaTile stages_;
};

/// Fills a slot with a tile of each of `parts`.
void load_key_tiles(Builder& builder, std::vector<KeyTile>& parts, const schedule::Slot& slot, const Index& tile,
                    const Placement& others);

}  // namespace warpsmith::strategy
