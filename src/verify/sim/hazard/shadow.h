#pragma once

#include <mutex>
#include <vector>

#include "verify/sim/hazard/clock.h"
#include "verify/sim/machine/budget.h"

namespace warpsmith::sim {

/// How an access is made, and so what shows that it is over.
enum class Via : uint8_t {
  Thread,
  CopyGroup,    // cp.async
  RemoteStore,  // st.async, red.async
  Mbarrier,     // this and the rest are in the async proxy
  BulkRead,
  BulkWrite,
  Wgmma,
};
constexpr bool in_async_proxy(Via via) { return via >= Via::Mbarrier; }

enum class Use : uint8_t { Read, Write, Update };

/// One access, by some lanes of an agent, to some bytes of a granule.
struct Record {
  uint32_t cluster = 0;
  uint32_t time = 0;
  Mask lanes = 0;
  uint32_t op = 0;
  uint32_t next = 0;
  Agent agent = 0;
  uint16_t warp = 0;  // in its cluster
  uint16_t bytes = 0;
  Via via : 3 = Via::Thread;
  Use use : 2 = Use::Read;
  Scope scope : 2 = Scope::Block;
  bool strong : 1 = false;
  bool twin : 1 = false;       // an unordered write left the same value, so a reader may follow either
  bool crowded : 1 = false;    // some of its twins were forgotten
  bool undefined : 1 = false;  // so is the value that it wrote

  Stamp stamp() const { return {agent, lanes, time}; }
  bool writes() const { return use != Use::Read; }
};

/// For each granule of a range of memory, the accesses that a later one could still conflict with.
/// Pages appear when they are first touched.
class Shadow {
 public:
  static constexpr uint32_t kPageGranules = 64;

  struct Page {
    /// It is held for a few nanoseconds, far less than a mutex takes to sleep and wake.
    void lock() {
      while (held.exchange(true, std::memory_order_acquire)) wait_a_moment();
    }
    void unlock() { held.store(false, std::memory_order_release); }
    static void wait_a_moment();

    std::atomic<bool> held = false;
    std::array<uint32_t, kPageGranules> heads = {};
    std::vector<Record> records = {Record{}};  // linked lists; index 0 ends one
    uint32_t free = 0;
  };

  /// Granules have 2^shift bytes, 16 at most. `written` is null, or outlives the launch and has a word a granule.
  Shadow(const std::byte* data, uint64_t bytes, int shift, uint16_t* written, Budget& budget);

  int shift() const { return shift_; }
  uint16_t* written() const { return written_; }
  uint64_t offset_of(const std::byte* host) const { return reinterpret_cast<uint64_t>(host) - origin_; }
  Page& page_of(uint64_t granule) {
    Page* page = std::atomic_ref(table_[granule / kPageGranules]).load(std::memory_order_acquire);
    return page ? *page : create_page(granule / kPageGranules);
  }
  void push(Page& page, uint32_t& head, const Record& record);
  void clear();

 private:
  Page& create_page(uint64_t index);

  uint64_t origin_;
  int shift_;
  uint16_t* written_;
  Budget& budget_;
  LazyZeros<Page*> table_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Page>> pages_;
};

}  // namespace warpsmith::sim
