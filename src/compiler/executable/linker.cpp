#include "compiler/executable/linker.h"

#include <algorithm>

#include "ir/support/error.h"

namespace warpsmith {

Linker::Buffer Linker::input(TensorSpec spec, bool updated) {
  if (updated) whole_.outputs.emplace_back(spec).name += ".new";
  whole_.inputs.push_back(std::move(spec));
  return {Buffer::Kind::Input, static_cast<int>(whole_.inputs.size()) - 1};
}

Linker::Buffer Linker::scratch(std::string name, DType dtype) {
  whole_.scratch.push_back({TensorSpec::contiguous(std::move(name), dtype, {1})});
  return {Buffer::Kind::Scratch, static_cast<int>(whole_.scratch.size()) - 1};
}

void Linker::make_room(const Buffer& buffer, int64_t bytes) {
  if (buffer.kind != Buffer::Kind::Scratch)
    return ensure(buffer.offset + bytes <= whole_.spec(buffer).bytes(), "a linked part stays inside its inputs");
  TensorSpec& spec = whole_.scratch[buffer.index].spec;
  spec.shape[0] = std::max(spec.shape[0], ceil_div(buffer.offset + bytes, size_of(spec.dtype)));
}

void Linker::call(const Executable& part, int first_source, std::span<const Buffer> inputs,
                  std::span<const Buffer> outputs) {
  ensure(part.loops.empty() && inputs.size() == part.inputs.size() && outputs.size() == part.outputs.size(),
         "a linked part has no loops, and a buffer for each tensor");
  for (size_t n = 0; n < inputs.size(); ++n) make_room(inputs[n], part.inputs[n].bytes());
  for (size_t n = 0; n < outputs.size(); ++n) make_room(outputs[n], part.outputs[n].bytes());
  if (!parts_workspace_) parts_workspace_ = scratch("workspace", DType::U8);
  std::vector<Buffer> scratches;
  for (const Executable::Scratch& each : part.scratch) {
    Buffer& own = scratches.emplace_back(each.zeroed ? scratch(each.spec.name, each.spec.dtype) : *parts_workspace_);
    each.zeroed ? void(whole_.scratch.back().zeroed = true) : void(own.offset = each.offset);
    make_room(own, each.spec.bytes());
  }
  const auto bind = [&](Buffer& buffer) {
    const int64_t offset = buffer.offset;
    buffer =
        std::array{inputs, outputs, std::span<const Buffer>(scratches)}[static_cast<int>(buffer.kind)][buffer.index];
    buffer.offset += offset;
  };
  for (Executable::Launch launch : part.launches) {
    launch.source += first_source;
    launch.may_overwrite.clear();
    std::ranges::for_each(launch.written, bind);
    for (Executable::Argument& argument : launch.arguments) {
      if (auto* buffer = std::get_if<Buffer>(&argument)) bind(*buffer);
      if (auto* map = std::get_if<Executable::TensorMap>(&argument)) bind(map->buffer);
    }
    whole_.launches.push_back(std::move(launch));
  }
}

void Linker::repeat(const Buffer& condition, int64_t limit, const std::function<void()>& body) {
  const size_t place = whole_.loops.size();
  whole_.loops.push_back({static_cast<int>(whole_.launches.size()), 0, limit, condition});
  body();
  whole_.loops[place].end = static_cast<int>(whole_.launches.size());
}

Executable Linker::finish(std::vector<Executable::Source> sources) {
  whole_.sources = std::move(sources);
  plan_workspace(whole_);
  validate(whole_);
  return std::move(whole_);
}

}  // namespace warpsmith
