// The kernels of ragged plans, one for each way of storing the entries.
#pragma once

#include "compiler/strategy/emitter.h"
#include "compiler/strategy/ragged/layout.h"
#include "compiler/strategy/strategy.h"

namespace warpsmith::strategy::ragged {

struct Setting {
  const Form& form;
  const Layout& layout;
  const Mapping& mapping;
  int own_tensors = 0;  // of the form's tensors; the layout's tables follow them
  /// The tensor in which the pieces of cut rows store each reduction, by piece and then by feature.
  std::map<TermId, int> partials;
  const Context& context;
};

/// Teams of lanes walk rows, as they lie or in slices.
Plan::Step walking_step(const Setting& setting);

/// Each block takes a tile of the rows as they lie. Its threads compute the entries' elements with dense loads whatever
/// the rows' lengths are, and the rows are then reduced in shared memory.
Plan::Step merge_path_step(const Setting& setting);
bool suits_merge_path(const Form& form);

/// A warp multiplies a row of full blocks on the tensor cores. `values` and `columns` are tensors of the form.
Plan::Step tensor_blocks_step(const Setting& setting);
bool suits_tensor_blocks(const Form& form, int values, int columns);
constexpr int64_t kTensorBlock = 16;

/// An integer in one of the layout's tables, which is below `bound`.
Index table_number(Builder& builder, const Setting& setting, int table, const Index& offset, int64_t bound);
/// Tells `emitter` each entry's element of a tensor, or of one that holds indices which are in range.
void give_elements(const Form& form, Emitter& emitter, int tensor, const std::string& value);
void give_indices(Builder& builder, const Form& form, Emitter& emitter, int tensor, const Index& index);
/// Ends a row, or a piece of a cut one, whose reductions `row` knows: `store` is called for each thing to store.
void store_results(const Setting& setting, const Bin& bin, const Index& block, Emitter& row,
                   const std::function<void(const Region::Store&)>& store);

}  // namespace warpsmith::strategy::ragged
