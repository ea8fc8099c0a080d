#include "verify/judge/protocol.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

namespace warpsmith {

SharedFile::SharedFile() : descriptor_(memfd_create("warpsmith", MFD_CLOEXEC | MFD_ALLOW_SEALING)) {
  if (descriptor_ < 0) fail<Undecided>("cannot share memory with the candidate's process: {}", std::strerror(errno));
  // Otherwise the other process could cut it short, and this one would crash on reading it.
  fcntl(descriptor_, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL);
}

SharedFile::~SharedFile() {
  if (data_ != nullptr) munmap(data_, mapped_);
}

void* SharedFile::map(int64_t bytes) {
  if (bytes <= mapped_) return data_;
  if (data_ != nullptr) munmap(data_, mapped_);
  data_ = nullptr;
  mapped_ = 0;
  struct stat status = {};
  void* data = MAP_FAILED;
  if (fstat(descriptor_, &status) == 0 && (status.st_size >= bytes || ftruncate(descriptor_, bytes) == 0)) {
    data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, descriptor_, 0);
  }
  if (data == MAP_FAILED)
    fail<Undecided>("cannot share {} MiB with the candidate's process: {}", bytes >> 20, std::strerror(errno));
  mapped_ = bytes;
  return data_ = data;
}

}  // namespace warpsmith
