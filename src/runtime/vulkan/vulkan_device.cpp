#include "runtime/vulkan/vulkan_device.h"

#include <sys/mman.h>

#include <cstring>
#include <span>

#include "ir/support/ranges.h"

namespace warpsmith::vulkan {
namespace {

constexpr int64_t kAlignment = 256;
constexpr int64_t kStagingBytes = int64_t{32} << 20;

int64_t past_boundary(const void* pointer) {
  return static_cast<int64_t>(reinterpret_cast<uintptr_t>(pointer) % kAlignment);
}

template <class Blocks>
std::optional<Place> place_in(const Blocks& blocks, const void* pointer, int64_t bytes) {
  const auto* byte = static_cast<const char*>(pointer);
  const auto after = blocks.upper_bound(byte);
  if (after == blocks.begin()) return std::nullopt;
  const auto& [start, block] = *std::prev(after);
  if (byte - start + bytes > block.bytes) return std::nullopt;
  return Place{&block.buffer, block.lead + (byte - start)};
}

}  // namespace

VulkanDevice::VulkanDevice(std::unique_ptr<Context> context, int ordinal, Compiler compiler)
    : context_(std::move(context)),
      ordinal_(ordinal),
      target_(context_->adapter.target),
      build_(std::move(compiler.build)) {
  target_.toolchain =
      fmt::format("{}, {}, subgroups of {}", compiler.version, context_->adapter.driver, target_.subgroup_size());
}

Memory VulkanDevice::entered(Blocks& blocks, const char* pointer, Block block, Memory reservation) {
  const std::lock_guard lock(context_->mutex);
  const auto entry = blocks.emplace(pointer, std::move(block));
  return {const_cast<char*>(pointer),
          [self = shared_from_this(), &blocks, entry, held = std::move(reservation)](void* /*pointer*/) {
            const std::lock_guard ending(self->context_->mutex);
            blocks.erase(entry);
          }};
}

Memory VulkanDevice::allocate(int64_t bytes, Buffer::Kind kind) {
  Block block{context_->allocate(bytes + kAlignment, kind), 0, bytes + 1};
  if (const char* mapped = block.buffer.mapped) {
    block.lead = (kAlignment - past_boundary(mapped)) % kAlignment;
    const char* start = mapped + block.lead;
    return entered(own_, start, std::move(block));
  }
  // Addresses that nothing else has stand for memory that the host can't see.
  void* unused = mmap(nullptr, bytes + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (unused == MAP_FAILED) fail<Undecided>("the host has no addresses for {} MiB more", bytes >> 20);
  return entered(own_, static_cast<char*>(unused), std::move(block),
                 {unused, [bytes](void* own) { munmap(own, bytes + 1); }});
}

std::function<Memory()> VulkanDevice::keep(const void* host, int64_t bytes) {
  const std::lock_guard lock(context_->mutex);
  Block block{context_->allocate(bytes + kAlignment, Buffer::Kind::Private), past_boundary(host), bytes};
  write({&block.buffer, block.lead}, host, bytes);
  return [self = shared_from_this(), host, block] {
    return self->entered(self->kept_, static_cast<const char*>(host), block);
  };
}

int64_t VulkanDevice::free_bytes() {
  const std::lock_guard lock(context_->mutex);
  const VkPhysicalDeviceMemoryProperties& memory = context_->adapter.memory;
  const auto heaps = std::span(memory.memoryHeaps).first(memory.memoryHeapCount);
  const auto room = static_cast<int64_t>(std::ranges::max(heaps, {}, &VkMemoryHeap::size).size);
  const auto bytes_of = [](const auto& entry) { return entry.second.bytes; };
  return room - sum_over(own_, bytes_of) - sum_over(kept_, bytes_of);
}

std::shared_ptr<const Pipeline> VulkanDevice::pipeline(const Binary& binary) {
  std::unique_lock lock(context_->mutex);
  if (auto known = pipelines_[binary.key].lock()) return known;
  lock.unlock();
  auto made = std::make_shared<const Pipeline>(make_pipeline(*context_, binary));
  lock.lock();
  pipelines_[binary.key] = made;
  return made;
}

bool VulkanDevice::sweeps_reach(const void* memory) const {
  const std::lock_guard lock(context_->mutex);
  const std::optional<Place> place = own_place(memory);
  return !place || place->buffer->mapped != nullptr;
}

std::optional<Place> VulkanDevice::own_place(const void* pointer) const { return place_in(own_, pointer, 1); }
std::optional<Place> VulkanDevice::kept_place(const void* host, int64_t bytes) const {
  return place_in(kept_, host, bytes);
}

const Buffer& VulkanDevice::temporary(size_t number, int64_t bytes) {
  Buffer& buffer = temporaries_[number];
  if (buffer.bytes <= bytes) {
    buffer = {};
    buffer = context_->allocate(bytes, Buffer::Kind::Private);
  }
  return buffer;
}

Place VulkanDevice::staging() {
  if (staging_.bytes == 0) staging_ = context_->allocate(kStagingBytes, Buffer::Kind::Mapped);
  return {&staging_};
}

void VulkanDevice::move(Place to, Place from, int64_t bytes) {
  const VkBufferCopy span{VkDeviceSize(from.offset), VkDeviceSize(to.offset), VkDeviceSize(bytes)};
  const auto copy_span = [&](VkCommandBuffer commands) {
    context_->api.vkCmdCopyBuffer(commands, from.buffer->handle.get(), to.buffer->handle.get(), 1, &span);
  };
  context_->run(context_->record(copy_span).get());
}

void VulkanDevice::write(Place to, const void* host, int64_t bytes) {
  if (to.buffer->mapped != nullptr) return void(std::memmove(to.buffer->mapped + to.offset, host, bytes));
  for (int64_t done = 0; done < bytes; done += kStagingBytes) {
    const int64_t piece = std::min(kStagingBytes, bytes - done);
    std::memcpy(staging().buffer->mapped, static_cast<const char*>(host) + done, piece);
    move({to.buffer, to.offset + done}, staging(), piece);
  }
}

void VulkanDevice::read(void* host, Place from, int64_t bytes) {
  if (from.buffer->mapped != nullptr) return void(std::memmove(host, from.buffer->mapped + from.offset, bytes));
  for (int64_t done = 0; done < bytes; done += kStagingBytes) {
    const int64_t piece = std::min(kStagingBytes, bytes - done);
    move(staging(), {from.buffer, from.offset + done}, piece);
    std::memcpy(static_cast<char*>(host) + done, staging_.mapped, piece);
  }
}

void VulkanDevice::copy(void* to, const void* from, int64_t bytes) {
  if (bytes <= 0 || to == from) return;
  const std::lock_guard lock(context_->mutex);
  const auto hidden = [&](const void* pointer) {
    const std::optional<Place> place = own_place(pointer);
    return place && place->buffer->mapped == nullptr ? place : std::nullopt;
  };
  const std::optional<Place> target = hidden(to);
  const std::optional<Place> source = hidden(from);
  if (target && source) return move(*target, *source, bytes);
  if (target) return write(*target, from, bytes);
  source ? read(to, *source, bytes) : void(std::memmove(to, from, bytes));
}

void VulkanDevice::fill(void* to, uint8_t byte, int64_t bytes) {
  const std::lock_guard lock(context_->mutex);
  const std::optional<Place> place = own_place(to);
  if (!place || place->buffer->mapped != nullptr) return void(bytes > 0 && std::memset(to, byte, bytes) != nullptr);
  // vkCmdFillBuffer takes only whole words.
  std::memset(staging().buffer->mapped, byte, std::min(bytes, kStagingBytes));
  for (int64_t done = 0; done < bytes; done += kStagingBytes)
    move({place->buffer, place->offset + done}, staging(), std::min(kStagingBytes, bytes - done));
}

}  // namespace warpsmith::vulkan
