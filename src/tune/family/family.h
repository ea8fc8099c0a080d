#pragma once

#include "tune/family/member.h"
#include "tune/optimize.h"

namespace warpsmith {

/// A problem whose sizes vary, as a few schedules that each serve a range of them with the same machine code. An
/// integer argument is a size too.
class Family {
 public:
  struct Size {
    std::string name;
    bool dense = false;     // rows have this length, so its multiples of 8 get members of their own, with wide accesses
    bool is_length = true;  // of some tensor; if not, it has no bearing on the choice of plans
  };

  /// The problem as it is traced at these sizes. An InputError if it does not exist there.
  using Tracer = std::function<family::Source(const Extents& values)>;

  static constexpr int64_t kVectorUnit = 8;

  Family(std::vector<Size> sizes, std::shared_ptr<Device> device, TuneOptions options)
      : sizes_(std::move(sizes)), device_(std::move(device)), options_(std::move(options)) {}

  /// The kernels for these sizes, if a member holds them.
  std::optional<Tuned> find(const Extents& values) const;
  /// The kernels of a new member around the sizes. Irregular, with the reason, if none can be made.
  Tuned grow(const family::Source& source, const Extents& values);
  /// Makes members for as much of the ranges as the problem exists in, and gives the kernels for the example's sizes,
  /// with a verdict on all.
  Tuned cover(const Tracer& trace_at, const std::vector<Range>& ranges, const Extents& example);

  /// After `cover`: the input's dimension from which each size is read, and the kernels for inputs of these shapes.
  const std::vector<Sizing::Place>& places() const { return places_; }
  std::optional<Tuned> find_for(const std::vector<Extents>& shapes) const;

  const std::shared_ptr<Device>& device() const { return device_; }
  const std::vector<family::Member>& members() const { return members_; }

 private:
  /// How far a new member reaches, as factors of the size that it is made for. With `down` of 0, it starts there.
  struct Reach {
    int64_t down;
    int64_t up;
  };

  Tuned load(const family::Member& member, const Extents& values) const;
  /// `steps` is the work at the sizes in question: a tiny program gains nothing from wide accesses.
  int64_t wanted_unit(size_t size, int64_t value, double steps) const;
  family::Span span_around(size_t size, int64_t value, Reach reach, double steps) const;
  int64_t first_reach(const Extents& values, double steps) const;
  std::pair<family::Box, Graph> widest_box(const family::Source& source, const Extents& values) const;
  void add_covering(const family::Source& source, family::Box box, const Extents& example);
  void find_places();

  std::vector<Size> sizes_;
  std::shared_ptr<Device> device_;
  TuneOptions options_;
  std::vector<family::Member> members_;
  std::vector<Sizing::Place> places_;
  std::optional<std::string> rejection_;  // of a member, after which no other is tried
};

/// For a graph that has symbolic sizes, which come in the order of their names.
Family family_of(const Graph& graph, std::shared_ptr<Device> device, TuneOptions options);

/// With all of a family's members. `tuned` is what its `cover` gave.
Export export_of(const Tuned& tuned, const Family& family, const Target& target, const ModelNames& names = {});

}  // namespace warpsmith
