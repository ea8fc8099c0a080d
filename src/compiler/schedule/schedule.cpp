#include "compiler/schedule/schedule.h"

#include <algorithm>

namespace warpsmith::schedule {

namespace {

template <class Item>
const Item* item_named(const std::vector<Item>& items, std::string_view name) {
  const auto found = std::ranges::find(items, name, &Item::name);
  return found == items.end() ? nullptr : &*found;
}

}  // namespace

void Array::set_length(const Index& length) {
  elements = usual(length);
  if (!length.is_constant()) sized = length;
}

const Array* Kernel::array(std::string_view array_name) const { return item_named(arrays, array_name); }
const TensorMap* Kernel::map(std::string_view map_name) const { return item_named(maps, map_name); }
const Pipeline* Kernel::pipeline(std::string_view pipeline_name) const { return item_named(pipelines, pipeline_name); }

std::vector<Array> Kernel::parameters() const {
  std::vector<Array> result = arrays;
  std::erase_if(result, [](const Array& each) { return each.space == Array::Space::Shared; });
  return result;
}

}  // namespace warpsmith::schedule
