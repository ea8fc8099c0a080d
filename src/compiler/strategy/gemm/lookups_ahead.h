#pragma once

#include "compiler/strategy/emitter.h"

namespace warpsmith::strategy {

/// Software-pipelines the loads behind a producer's lookups across its tiles. Each link of a chain of lookups is a trip
/// to L2, and a few of those would drain the ring of stages at every tile. So each is loaded a tile before the next.
class LookupsAhead {
 public:
  /// Gives an emitter that is placed at one of the producer's tiles, or at its last if the number is past that.
  using At = std::function<Emitter(const Index& tile)>;

  /// Ahead of the loop over tiles. What depends on `lines` lies along the register axis `along`.
  LookupsAhead(Builder& builder, const Region& region, const std::vector<TermId>& lookups, const Axes& lines,
               const Axis& along, At at);

  /// Tells `now` the loads of tile number `tile`, and starts those of later ones.
  void begin(const Index& tile, Emitter& now);
  /// At the end of the tile.
  void end();

 private:
  struct Carried {
    TermId load;
    schedule::Names states;  // for this tile and the next ones
    schedule::Names values;  // of those, and of the tile after them
  };

  Builder& builder_;
  At at_;
  std::vector<Carried> carried_;  // sources first
  size_t longest_ = 0;
};

}  // namespace warpsmith::strategy
