// HCCL's collectives, each as the pieces that a rank sends and receives.
#include <algorithm>
#include <map>
#include <utility>

#include "calls.h"

// In elements.
struct Stretch {
  u64 offset, count;
};

// A piece of the buffer for each rank.
static Pieces cut(const Call& call, char* buffer, std::function<Stretch(u32 peer)> stretch) {
  u64 size = width(element_type(call.dtype));
  Pieces pieces;
  for (u32 peer = 0; peer < call.comm->size; peer++) {
    auto [offset, count] = stretch(peer);
    pieces.push_back({peer, buffer + offset * size, count * size});
  }
  return pieces;
}
static Pieces same_for_all(const Call& call, char* buffer, u64 count) {
  return cut(call, buffer, [=](u32) { return Stretch{0, count}; });
}
static Pieces only_for(const Call& call, char* buffer, u32 root) {
  return cut(call, buffer, [&](u32 peer) { return Stretch{0, peer == root ? call.count : 0}; });
}
static Pieces even_shares(const Call& call, char* buffer, u64 count) {
  return cut(call, buffer, [=](u32 peer) { return Stretch{peer * count, count}; });
}
static Pieces shares(const Call& call, char* buffer, const u64* counts, const u64* offsets) {
  return cut(call, buffer, [=](u32 peer) { return Stretch{offsets[peer], counts[peer]}; });
}
// End to end, with every `step`-th of the counts.
static Pieces packed_shares(const Call& call, char* buffer, const u64* counts, u32 step) {
  u64 end = 0;
  return cut(call, buffer, [&](u32 peer) {
    u64 count = counts[peer * step];
    end += count;
    return Stretch{end - count, count};
  });
}

static u64 bytes_of(u64 count, int dtype) { return count * width(element_type(dtype)); }

static u64 total(const Pieces& pieces) {
  u64 bytes = 0;
  for (const Piece& piece : pieces) bytes += piece.bytes;
  return bytes;
}

// Unless the call says otherwise, the whole buffer is the larger of what this rank sends and receives.
static int move(Call call, Pieces sends, Pieces receives) {
  if (!call.whole_bytes) call.whole_bytes = std::max(total(sends), total(receives));
  for (const Piece& piece : receives)
    if (piece.bytes) call.output = piece;
  return launch(call, [=](double& clock) { transfer(call.comm, sends, receives, call.whole_bytes, clock); });
}

static int move_and_reduce(Call call, Pieces sends, char* to) {
  call.whole_bytes = total(sends);
  call.output = {.data = to, .bytes = sends[call.comm->rank].bytes};
  return launch(call, [=](double& clock) { reduce(call.comm, sends, to, element_type(call.dtype), call.op, call.whole_bytes, clock); });
}

static int no_such_rank(const char* function, u32 rank) {
  return fail(HCCL_E_PARA, std::string("EI0003: In [") + function + "], rank [" + std::to_string(rank) + "] is out of range.");
}

API int HcclAllReduce(char* from, char* to, u64 count, int dtype, Op op, Comm* comm, Stream* stream) {
  u64 bytes = bytes_of(count, dtype);
  Call call{__func__, comm, stream, count, dtype, op, bytes, {.data = to, .bytes = bytes}, from == to};
  return launch(call, [=](double& clock) { all_reduce(comm, from, to, count, element_type(dtype), op, clock); });
}

API int HcclReduce(char* from, char* to, u64 count, int dtype, Op op, u32 root, Comm* comm, Stream* stream) {
  if (root >= comm->size) return no_such_rank(__func__, root);
  Call call{__func__, comm, stream, count, dtype, op};
  call.in_place = from == to;
  return move_and_reduce(call, only_for(call, from, root), to);
}

API int HcclReduceScatter(char* from, char* to, u64 count, int dtype, Op op, Comm* comm, Stream* stream) {
  Call call{__func__, comm, stream, count, dtype, op};
  return move_and_reduce(call, even_shares(call, from, count), to);
}

// An A3 needs as many ranks in each server, and as many servers in each super-pod.
// Before CANN 8.5 the vendor documents only one server of A2s, and the refusal elsewhere is a guess.
static int uneven_refusal(const char* function, Comm* comm) {
  std::map<int, std::map<std::string, int>> pods;
  for (const Place& place : comm->places) pods[place.super_pod][std::string(place.host) + " " + std::to_string(place.server)]++;
  std::set<size_t> servers, ranks;
  for (auto& [pod, own] : pods) {
    servers.insert(own.size());
    for (auto& [server, count] : own) ranks.insert(count);
  }
  bool unequal = family() == A3 && (servers.size() > 1 || ranks.size() > 1);
  bool too_old = atof(setting("VERSION", "8.5.0")) < 8.5 && !(family() == A2 && comm->one_mesh);
  if (!unequal && !too_old) return 0;
  hold_host(number("REPORT_US", 50e3));
  return fail(HCCL_E_NOT_SUPPORT, std::string("EI9999: [") + function + "] not support mode.");
}

API int HcclReduceScatterV(char* from, u64* counts, u64* offsets, char* to, u64 count, int dtype, Op op, Comm* comm, Stream* stream) {
  if (int error = uneven_refusal(__func__, comm)) return error;
  Call call{__func__, comm, stream, count, dtype, op};
  return move_and_reduce(call, shares(call, from, counts, offsets), to);
}

API int HcclAllGather(char* from, char* to, u64 count, int dtype, Comm* comm, Stream* stream) {
  Call call{__func__, comm, stream, count, dtype};
  return move(call, same_for_all(call, from, count), even_shares(call, to, count));
}

API int HcclAllGatherV(char* from, u64 count, char* to, u64* counts, u64* offsets, int dtype, Comm* comm, Stream* stream) {
  if (int error = uneven_refusal(__func__, comm)) return error;
  Call call{__func__, comm, stream, count, dtype};
  Pieces receives = shares(call, to, counts, offsets);
  call.whole_bytes = total(receives);
  return move(call, same_for_all(call, from, count), receives);
}

API int HcclBroadcast(char* data, u64 count, int dtype, u32 root, Comm* comm, Stream* stream) {
  if (root >= comm->size) return no_such_rank(__func__, root);
  Call call{__func__, comm, stream, count, dtype, NO_OP, bytes_of(count, dtype)};
  return move(call, same_for_all(call, data, comm->rank == root ? count : 0), only_for(call, data, root));
}

API int HcclScatter(char* from, char* to, u64 count, int dtype, u32 root, Comm* comm, Stream* stream) {
  if (root >= comm->size) return no_such_rank(__func__, root);
  Call call{__func__, comm, stream, count, dtype, NO_OP, bytes_of(count * comm->size, dtype)};
  return move(call, even_shares(call, from, comm->rank == root ? count : 0), only_for(call, to, root));
}

API int HcclAlltoAll(char* from, u64 count, int dtype, char* to, u64, int, Comm* comm, Stream* stream) {
  Call call{__func__, comm, stream, count, dtype};
  return move(call, even_shares(call, from, count), even_shares(call, to, count));
}

// The count of these two is all that this rank sends.
static int move_unevenly(Call call, Pieces sends, Pieces receives) {
  call.count = total(sends) / bytes_of(1, call.dtype);
  return move(call, sends, receives);
}

API int HcclAlltoAllV(char* from, u64* send_counts, u64* send_offsets, int dtype, char* to, u64* receive_counts, u64* receive_offsets,
                      int, Comm* comm, Stream* stream) {
  Call call{__func__, comm, stream, 0, dtype};
  return move_unevenly(call, shares(call, from, send_counts, send_offsets), shares(call, to, receive_counts, receive_offsets));
}

API int HcclAlltoAllVC(char* from, u64* matrix, int dtype, char* to, int, Comm* comm, Stream* stream) {
  Call call{__func__, comm, stream, 0, dtype};
  u64 *row = matrix + comm->rank * comm->size, *column = matrix + comm->rank;
  return move_unevenly(call, packed_shares(call, from, row, 1), packed_shares(call, to, column, comm->size));
}

// HcclSendRecvItem
struct BatchItem {
  int is_receive;
  char* data;
  u64 count;
  int dtype;
  u32 peer;
};

API int HcclBatchSendRecv(BatchItem* items, u32 count, Comm* comm, Stream* stream) {
  Pieces sends, receives;
  for (BatchItem* item = items; item < items + count; item++) {
    if (item->peer >= comm->size) return no_such_rank(__func__, item->peer);
    (item->is_receive ? receives : sends).push_back({item->peer, item->data, bytes_of(item->count, item->dtype)});
  }
  return move({__func__, comm, stream, items->count, items->dtype}, sends, receives);
}

// Between HcclGroupStart and HcclGroupEnd, sends and receives are only noted. The end launches them as one batch.
static struct {
  int depth;
  std::vector<BatchItem> items;
  Comm* comm;
  Stream* stream;
} group;

static int point_to_point(const char* function, BatchItem item, Comm* comm, Stream* stream) {
  if (item.peer >= comm->size) return no_such_rank(function, item.peer);
  if (group.depth) {
    group.items.push_back(item);
    group.comm = comm;
    group.stream = stream;
    return 0;
  }
  Pieces one{{item.peer, item.data, bytes_of(item.count, item.dtype)}}, none;
  return move({function, comm, stream, item.count, item.dtype}, item.is_receive ? none : one, item.is_receive ? one : none);
}

API int HcclSend(char* data, u64 count, int dtype, u32 peer, Comm* comm, Stream* stream) {
  return point_to_point(__func__, {false, data, count, dtype, peer}, comm, stream);
}
API int HcclRecv(char* data, u64 count, int dtype, u32 peer, Comm* comm, Stream* stream) {
  return point_to_point(__func__, {true, data, count, dtype, peer}, comm, stream);
}
API int HcclGroupStart() {
  trace("HcclGroupStart");
  group.depth++;
  return 0;
}
API int HcclGroupEnd() {
  if (--group.depth || group.items.empty()) return 0;
  std::vector<BatchItem> items = std::exchange(group.items, {});
  return HcclBatchSendRecv(items.data(), items.size(), group.comm, group.stream);
}
