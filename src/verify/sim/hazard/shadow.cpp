#include "verify/sim/hazard/shadow.h"

#include <thread>

namespace warpsmith::sim {

void Shadow::Page::wait_a_moment() { std::this_thread::yield(); }

Shadow::Shadow(const std::byte* data, uint64_t bytes, int shift, uint16_t* written, Budget& budget)
    : origin_(reinterpret_cast<uint64_t>(data) / 16 * 16),
      shift_(shift),
      written_(written),
      budget_(budget),
      table_(lazy_zeros<Page*>(((bytes + 16) >> shift) / kPageGranules + 1)) {}

Shadow::Page& Shadow::create_page(uint64_t index) {
  std::lock_guard lock(mutex_);
  std::atomic_ref slot(table_[index]);
  if (Page* page = slot.load()) return *page;
  budget_.charge(sizeof(Page), "hazard tracking");
  pages_.push_back(std::make_unique<Page>());
  slot.store(pages_.back().get());
  return *pages_.back();
}

void Shadow::push(Page& page, uint32_t& head, const Record& record) {
  uint32_t index = page.free;
  if (index != 0) {
    page.free = page.records[index].next;
    page.records[index] = record;
  } else {
    index = page.records.size();
    if (index == page.records.capacity()) {
      size_t more = std::max<size_t>(index - 1, kPageGranules);
      budget_.charge(more * sizeof(Record), "hazard tracking");
      page.records.reserve(index + more);
    }
    page.records.push_back(record);
  }
  page.records[index].next = head;
  head = index;
}

void Shadow::clear() {
  for (auto& page : pages_) {
    page->heads = {};
    page->records.resize(1);
    page->free = 0;
  }
}

}  // namespace warpsmith::sim
