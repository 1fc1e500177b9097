#include "memory.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "faults.h"
#include "streams.h"

static std::atomic<u64> used;
static std::mutex& lock = *new std::mutex;
static std::map<void*, u64>& blocks = *new std::map<void*, u64>;
static std::map<const char*, u64>& pinned_blocks = *new std::map<const char*, u64>;

static u64 capacity() { return number("MEMORY_GIB", 61) * (1 << 30); }

bool take_memory(u64 bytes) {
  if ((used += bytes) <= capacity()) return true;
  used -= bytes;
  return false;
}
void give_back_memory(u64 bytes) { used -= bytes; }

API int aclrtGetMemInfo(int, size_t* free, size_t* total) {
  *total = capacity();
  *free = *total - used;
  return 0;
}
API int aclrtMallocHost(void** block, size_t size) {
  if (posix_memalign(block, 512, size)) return fail(NO_MEMORY, "EL0004: Failed to allocate memory.");
  std::lock_guard held(lock);
  pinned_blocks[(char*)*block] = size;
  return 0;
}
API int aclrtFreeHost(void* block) {
  std::lock_guard held(lock);
  pinned_blocks.erase((char*)block);
  free(block);
  return 0;
}
API int aclrtMalloc(void** block, size_t size) {
  const size_t HUGE_PAGE = 2 << 20;
  if (!take_memory(size)) return fail(NO_MEMORY, "EL0004: Failed to allocate memory.");
  if (posix_memalign(block, size < HUGE_PAGE ? 512 : HUGE_PAGE, size)) abort();
  if (size >= HUGE_PAGE) madvise(*block, size, MADV_HUGEPAGE);
  memset(*block, 0xa5, size);  // a device hands out whatever its last user left
  std::lock_guard held(lock);
  blocks[*block] = size;
  trace("Malloc bytes=%zu used=%lu", size, used.load());
  return 0;
}
API int aclrtMallocAlign32(void** block, size_t size) { return aclrtMalloc(block, size); }
API int aclrtFree(void* block) {
  std::lock_guard held(lock);
  if (auto found = blocks.extract(block)) give_back_memory(found.mapped());
  free(block);
  return 0;
}
API int aclrtMemset(void* to, size_t, int value, size_t size) {
  memset(to, value, size);
  return 0;
}

// ---- Copies, and the link to the host

enum CopyKind { HOST_TO_DEVICE = 1, DEVICE_TO_HOST = 2 };  // in aclrtMemcpyKind

static bool is_pinned(const char* address) {
  std::lock_guard held(lock);
  auto after = pinned_blocks.upper_bound(address);
  return after != pinned_blocks.begin() && address < std::prev(after)->first + std::prev(after)->second;
}

static bool crosses_link(int kind) { return kind == HOST_TO_DEVICE || kind == DEVICE_TO_HOST; }
static bool is_pageable(char* to, char* from, int kind) { return crosses_link(kind) && !is_pinned(kind == HOST_TO_DEVICE ? from : to); }

static double link_us(u64 bytes, int kind, bool pageable) {
  static const double latency = number("COPY_US", 5), pageable_gb_s = number("PAGEABLE_GB_S", 10);
  static const double to_device = number("TO_DEVICE_GB_S", 23), to_host = number("TO_HOST_GB_S", 21);
  double gb_s = (kind == HOST_TO_DEVICE ? to_device : to_host) / (own_place().slow_host_link ? 2 : 1);
  return latency + bytes / (pageable ? std::min(gb_s, pageable_gb_s) : gb_s) / 1e3;
}

static void copy(char* to, char* from, u64 bytes, int kind) {
  static const double corrupted_bytes = number("CORRUPT_COPY_BYTES", -1);
  const u64 LARGER_THAN_A_CHECK = 2 << 20;
  if (crosses_link(kind) && bytes >= LARGER_THAN_A_CHECK && holds_only_zeros(from, bytes)) write_zeros(to, bytes);
  else memmove(to, from, bytes);
  if (crosses_link(kind) && bytes == corrupted_bytes) to[bytes - 1] ^= 0x40;
}

API int aclrtMemcpy(char* to, size_t, char* from, size_t size, int kind) {
  double end = crosses_link(kind) ? now() + link_us(size, kind, is_pageable(to, from, kind)) : 0;
  copy(to, from, size, kind);
  hold_host(end - now());
  return 0;
}

// As in the runtime's ApiErrorDecorator::MemcpyAsync, pageable memory turns this into a wait and a synchronous copy.
API int aclrtMemcpyAsync(char* to, size_t room, char* from, size_t size, int kind, Stream* stream) {
  trace("aclrtMemcpyAsync bytes=%zu kind=%d", size, kind);
  if (is_pageable(to, from, kind)) return aclrtSynchronizeStream(stream) ?: aclrtMemcpy(to, room, from, size, kind);
  double us = crosses_link(kind) ? link_us(size, kind, false) : local_us(size);
  return submit(stream, [=](double& clock) {
    copy(to, from, size, kind);
    clock += us;
  });
}

// ---- Zeros. Pages that were handed back to Linux are read as zeros, and it knows whether any has been touched since.

// The whole pages inside a stretch.
struct Pages {
  inline static const u64 SIZE = getpagesize();
  char *start, *end;

  Pages(char* data, u64 bytes) : start(data + -u64(data) % SIZE), end(std::max(start, data + bytes - u64(data + bytes) % SIZE)) {}
  bool worth_asking() const { return end - start >= 64 << 10; }
  void hand_back() const { madvise(start, end - start, MADV_DONTNEED); }
  bool untouched() const;
};

bool only_zeros(const char* data, u64 bytes) { return !bytes || (!*data && !memcmp(data, data + 1, bytes - 1)); }
static bool scan(const char* start, const char* end) { return only_zeros(start, end - start); }

bool Pages::untouched() const {
  std::vector<char> resident((end - start) / SIZE);
  struct sysinfo system;  // a page in the swap is not resident either
  if (sysinfo(&system) || system.freeswap != system.totalswap) return false;
  return !mincore(start, end - start, (unsigned char*)resident.data()) && scan(resident.data(), resident.data() + resident.size());
}

bool holds_only_zeros(char* data, u64 bytes) {
  Pages pages(data, bytes);
  if (!pages.worth_asking()) return scan(data, data + bytes);
  if (!scan(data, pages.start) || !scan(pages.end, data + bytes)) return false;
  if (pages.untouched()) return true;
  if (!scan(pages.start, pages.end)) return false;
  pages.hand_back();
  return true;
}

void write_zeros(char* data, u64 bytes) {
  Pages pages(data, bytes);
  if (!pages.worth_asking()) return void(memset(data, 0, bytes));
  memset(data, 0, pages.start - data);
  memset(pages.end, 0, data + bytes - pages.end);
  pages.hand_back();
}
