// Communicators: a mesh of local sockets that really moves the data, and the model of how long a device would take.
#pragma once
#include <atomic>
#include <map>
#include <set>

#include "ai_cpu.h"
#include "elements.h"
#include "faults.h"

struct Comm {
  u32 size, rank;
  int device;
  std::vector<int> sockets;  // by peer
  std::string name;
  u64 buffer_bytes = 0;  // taken from the device at the first call
  Expansion expansion = HOST;
  bool one_server = true, one_mesh = true, over_roce = false;
  std::set<std::string> linked = {};  // the functions that have had their first call
  int captured_links = 0;
  std::map<u32, u64> graph_with_id = {};  // the first graph that it saw under each id
  std::string fused_algorithm = "";  // for which its fused operators' context was built
  AiCpu ai_cpu = {};
  std::vector<Place> places = {};  // by rank
  std::atomic<const std::string*> late_error = nullptr;
};
Comm* comm_named(const char* name);
// For each fused operator, before it is queued. Returns an error if an A2's one context was built for something else.
int use_fused_context(Comm* comm, const char* algorithm);

// Bytes to send to a peer, or room for what it sends.
struct Piece {
  u32 peer;
  char* data;
  u64 bytes;
};
using Pieces = std::vector<Piece>;

double duration(Comm* comm, u64 whole_bytes);

// Each of these is one call. It starts when the last peer that it names arrives, and takes latency + whole_bytes / bandwidth.
// One rank leaves it then, and the others a little sooner.
void transfer(Comm* comm, const Pieces& sends, const Pieces& receives, u64 whole_bytes, double& clock);
// `sends` has a piece for each rank, in order. This rank combines the pieces that are meant for it.
void reduce(Comm* comm, const Pieces& sends, char* to, Type type, Op op, u64 whole_bytes, double& clock);
void all_reduce(Comm* comm, char* from, char* to, u64 count, Type type, Op op, double& clock);
